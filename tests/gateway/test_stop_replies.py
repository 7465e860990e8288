"""No way of stopping says that the robot is at rest unless feedback has shown it."""

import os
import signal

import pytest

from sim.harness.daemon import wait_for

pytestmark = pytest.mark.realtime

WHEELS = {"base_left_wheel", "base_right_wheel"}


def set_off(daemon):
    daemon.client.set_pose(1, 1, 0)
    daemon.client.move_base(3, 1, wait=False).check()
    wait_for("the base to be at speed", lambda: daemon.sim.truth()["base"]["speed_mps"] > 0.15)


@pytest.mark.parametrize("path", ["/estop", "/disable", "/skill/stop_motion"])
def test_with_the_wheels_adapter_unplugged_a_stop_names_them_and_says_to_cut_the_power(daemon, web, path):
    set_off(daemon)
    daemon.sim.inject("unplug", bus=daemon.client.state()["servos"]["base_left_wheel"]["bus"])
    try:
        answer = web("POST", path)
        assert daemon.sim.truth()["base"]["speed_mps"] > 0.15
    finally:
        daemon.sim.clear()
    assert (answer.status, answer.json.get("outcome") != "reached") == (200, True)
    assert set(answer.json.get("unconfirmed", ())) >= WHEELS
    assert all(words in answer.json["detail"] for words in (*WHEELS, "cut the power"))


@pytest.mark.parametrize(("path", "state"), [("/estop", "stopped"), ("/disable", "disabled")])
def test_wheels_that_are_heard_braking_are_waited_for_and_are_no_alarm(daemon, web, path, state):
    set_off(daemon)
    assert web("POST", path).json == {"state": state}
    assert daemon.sim.truth()["base"]["speed_mps"] < 0.01


def test_stop_motion_answers_once_a_streamed_drive_is_at_rest(daemon, operator):
    wait_for(
        "the base to be at speed",
        lambda: operator.set_base_velocity(-0.2) and daemon.sim.truth()["base"]["speed_mps"] > 0.15,
    )
    assert operator.stop_motion().outcome == "reached"
    assert daemon.sim.truth()["base"]["speed_mps"] < 0.01


def test_a_stop_that_control_never_answers_confirms_no_servo(daemon, web):
    state = daemon.client.state()
    pids = [state["processes"][name] for name in ("guardian", "control")]
    try:
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        answer = web("POST", "/estop")
    finally:
        for pid in reversed(pids):
            os.kill(pid, signal.SIGCONT)
    assert (answer.status, set(answer.json.get("unconfirmed", ()))) == (200, set(state["servos"]))
    daemon.await_state("stopped")
