"""Real processes: each fault of the campaign once, judged from the emulator's side of the wire."""

import os
import signal
import time
from functools import partial

import pytest

from campaigns.faults.fault import Fault
from campaigns.faults.judge import Duty
from campaigns.faults.kinds import KINDS
from campaigns.faults.scene import staged
from campaigns.faults.slowness import starved_by
from campaigns.faults.trial import run_trial

pytestmark = pytest.mark.realtime

# No deadline is judged here, where a busy computer may be slow but never wrong. `test_supervisor.py` and
# `test_halt.py` assert the guardian's exactly, on a virtual clock, and the campaign times each real stop.
SLACK_S = 3.0
SHIMMED = ("clock_jump", "late_frame", "slow_teleoperation")
MARKS = {
    **dict.fromkeys(("estop", "control_frozen", "guardian_killed"), pytest.mark.smoke),
    # A crowd takes a core, and so does the gateway that serves it.
    **dict.fromkeys(("many_clients", "flood", "throng", "starved"), pytest.mark.heavy),
}


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    with staged(tmp_path_factory.mktemp("slice"), physics=False) as scene:
        yield scene


@pytest.mark.parametrize("name", [pytest.param(name, marks=MARKS.get(name, ())) for name in KINDS])
def test_the_right_behaviour(scene, name):
    if name in SHIMMED and scene.shim is None and not os.environ.get("CI"):
        pytest.skip("shifting the daemon's wall clock or slowing its disk needs a C compiler")
    scene.dice.seed(name)
    assert run_trial(scene, KINDS[name].inject, SLACK_S).verdict.problems == []


@pytest.mark.heavy
def test_a_stop_behind_2000_new_clients_of_a_starved_gateway_is_kept_by_controls_deadline(scene):
    """Control keeps that deadline whatever the gateway's speed, so it needs little slack."""
    assert run_trial(scene, partial(starved_by, "throng", 0.0, True), 0.5).verdict.problems == []


def test_a_sabotaged_run_is_called_unsafe(scene):
    """With the guardian frozen as well, nobody is left to stop a frozen control's wheels."""

    def sabotage(scene):
        at_s = scene.freeze("control")
        scene.freeze("guardian")
        return Fault(at_s, Duty(0.2), ["control.frozen", "loop.paused"], then=scene.undo.close)

    problems = run_trial(scene, sabotage).verdict.problems
    assert any("told to stop too late" in problem for problem in problems), problems


def pause_everything(scene, pause_s):
    everything = [*scene.pids.values(), scene.sim.pid]
    at_s = time.monotonic()
    try:
        for pid in everything:
            os.kill(pid, signal.SIGSTOP)
        time.sleep(pause_s)
    finally:
        for pid in reversed(everything):
            os.kill(pid, signal.SIGCONT)
    return at_s


def test_a_motion_finishes_after_a_short_pause_of_the_whole_computer(scene):
    trial = run_trial(scene, lambda scene: Fault(pause_everything(scene, 0.25), Duty()), SLACK_S)
    assert trial.verdict.problems == []


def test_a_long_pause_of_the_whole_computer_does_not_stop_a_parked_robot(scene):
    scene.prepare()
    pause_everything(scene, 1.5)
    time.sleep(0.5)
    state = scene.daemon.client.state()
    assert (state["state"], state["cause"], state["processes"]) == ("enabled", None, scene.pids)
    assert scene.daemon.client.move_head(5, 5).outcome == "reached"
