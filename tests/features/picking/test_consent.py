"""The consent demo, as far as the start of its fetch."""

import pytest

from sim.demos import consent, watch
from sim.demos.story import Story

pytestmark = [pytest.mark.realtime, pytest.mark.heavy]


@pytest.mark.usefixtures("gl")
def test_a_no_moves_nothing_and_a_yes_starts_the_fetch(tmp_path, capsys):
    story = Story()
    with consent.staged(tmp_path, "colour") as stage:
        picking = consent.be_allowed(story, stage, consent.be_refused(story, stage))
        watch.await_speed(stage.daemon.sim, 0.02)
        assert stage.screen.post("sign-in", show=True)["code"] == "operator.required"
        assert stage.agent.job(picking).cancel().outcome == "killed"
    assert "display.not_screen" in capsys.readouterr().out
