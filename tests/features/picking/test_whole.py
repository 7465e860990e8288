"""A whole fetch with the real detector, and real processes that die in the middle of one."""

import time

import pytest

from sim import demos
from sim.harness import virtual
from sim.harness.daemon import wait_for
from sim.harness.fetching import fetch, violations
from sim.harness.seeing import seeing
from sim.harness.vision import serving
from sim.scene import seeded

pytestmark = [pytest.mark.heavy, pytest.mark.usefixtures("gl")]


@pytest.mark.timeout(1200)  # the first run downloads the model
def test_the_real_detector_fetches_the_cup_among_distractors(tmp_path):
    with serving("transformers") as url:
        run = virtual.run(fetch(tmp_path, url, *seeded(0)))
    assert run.fetched, run
    assert run.error_m < 0.015
    assert (run.false_claim, run.breaches, run.bump_n) == (False, [], 0)


@pytest.mark.realtime
def test_the_fridge_demo_holds(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert demos.run("fridge") == 0, capsys.readouterr().out
    assert (tmp_path / "robotd-fridge.jpg").read_bytes().startswith(b"\xff\xd8")


@pytest.mark.realtime
def test_killing_the_vision_service_or_the_camera_ends_a_pick_with_the_robot_still(tmp_path):
    world = {"start_pose": (1.5, 1.0, 0.0)}
    with seeing(tmp_path, world=world) as (daemon, cameras, vision):
        robot, sim = daemon.client, daemon.sim
        for victim, family in ((vision, "vision."), (cameras, "camera.")):
            job = robot.job(robot.pick("red cup", speed=0.15, wait=False))
            wait_for("the drive", lambda: sim.truth()["base"]["speed_mps"] > 0.03)
            victim.kill()
            ended = job.wait(60)
            assert ended.outcome == "stalled" and ended.code.startswith(family), ended

            before = sim.truth()
            assert robot.pick("red cup").code.startswith(family)
            time.sleep(0.3)
            after, state = sim.truth(), robot.state()
            assert after["joints_deg"] == pytest.approx(before["joints_deg"], abs=0.3)
            assert after["base"]["x"] == pytest.approx(before["base"]["x"], abs=0.002)
            assert (state["state"], state["busy"], robot.leases()) == ("enabled", {}, [])
            if victim is vision:
                vision.start()
                robot.move_base(1.75, 1.0, reverse=True).check()
    assert "Traceback" not in daemon.log()
    assert violations(daemon.state_dir) == []
