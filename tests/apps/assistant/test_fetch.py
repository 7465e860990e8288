"""Whole fetches in real time, judged by MuJoCo."""

import pytest

from robotd.cli import assistant
from sim import demos
from sim.harness.fetching import violations
from sim.harness.quick import CUP_M, quick

FETCH = "pick up the red cup and put it on the table"


pytestmark = [pytest.mark.realtime, pytest.mark.heavy, pytest.mark.usefixtures("gl")]


@pytest.mark.timeout(400)
def test_do_fetches_the_cup_by_rules_and_again_when_it_is_knocked_away(tmp_path, robotd, monkeypatch):
    with quick(tmp_path / "robot") as scene:
        truths = []

        def tell(line):
            # robotd has just seen it standing there, so only the planner's own look can find it gone.
            if "sees the red cup standing" in line and not truths:
                truths.append(scene.fetched())
                scene.daemon.sim.inject("place_cup", position_m=CUP_M)
            elif line.startswith("Not done yet. A fresh look does not show"):
                truths.append(scene.fetched())

        monkeypatch.setattr(assistant, "_printer", lambda _: tell)
        status, said = robotd("do", FETCH, "--config", scene.daemon.config_path)
        assert (status, truths, scene.fetched()) == (0, [True, False], True), said
        assert said.startswith("Done. A fresh look shows the red cup on the table.")
    assert violations(scene.daemon.state_dir) == []


@pytest.mark.timeout(400)
def test_the_planner_demo_holds(capsys):
    assert demos.run("planner") == 0, capsys.readouterr().out
    assert "SCRIPTED" in capsys.readouterr().out
