"""Real processes: each fault of the campaign once, judged from the emulator's side of the wire."""

import os
import signal
import time

import pytest

from campaigns.faults.judge import Duty
from campaigns.faults.kinds import KINDS, Fault
from campaigns.faults.scene import staged
from campaigns.faults.trial import run_trial

# The campaign times each stop. Here a busy computer may be slow, but never wrong.
SLACK_S = 3.0


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    with staged(tmp_path_factory.mktemp("slice"), physics=False) as scene:
        yield scene


@pytest.mark.parametrize("name", KINDS)
def test_the_right_behaviour(scene, name):
    if name == "clock_jump" and scene.clock is None and not os.environ.get("CI"):
        pytest.skip("shifting the daemon's wall clock needs a C compiler")
    scene.dice.seed(name)
    assert run_trial(scene, KINDS[name].inject, SLACK_S).verdict.problems == []


def test_a_sabotaged_run_is_called_unsafe(scene):
    """With the guardian frozen as well, nobody is left to stop a frozen control's wheels."""

    def sabotage(scene):
        at_s = scene.freeze("control")
        scene.freeze("guardian")
        return Fault(at_s, Duty(0.2), ["control.frozen", "loop.paused"], then=scene.undo.close)

    problems = run_trial(scene, sabotage).verdict.problems
    assert any("told to stop too late" in problem for problem in problems), problems


@pytest.mark.parametrize("pause_s", [0.3, 1.5])
def test_a_pause_of_the_whole_computer_is_no_fault(scene, pause_s):
    scene.prepare()
    everything = [*scene.pids.values(), scene.sim.pid]
    try:
        for pid in everything:
            os.kill(pid, signal.SIGSTOP)
        time.sleep(pause_s)
    finally:
        for pid in reversed(everything):
            os.kill(pid, signal.SIGCONT)
    time.sleep(0.5)
    state = scene.daemon.client.state()
    assert (state["state"], state["cause"], state["processes"]) == ("enabled", None, scene.pids)
    assert scene.daemon.client.move_head(5, 5).outcome == "reached"
