"""Real processes: what the guardian gives a child, and a child that cannot stay alive."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from robotd.common.processes import IMPORT_ROOT
from sim.harness.daemon import running, wait_for
from sim.harness.files import capsule
from tests.guardian.stopping.test_restarts import WHEELS, assert_parked, drive, robotd

pytestmark = pytest.mark.realtime

DIE_AT_START = """
import os, signal, sys
if "robotd.control" in sys.orig_argv:
    with open(os.environ["STARTS"], "a") as starts:
        starts.write(".")
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture
def patient(tmp_path):
    """Its guardian waits while a test freezes control, breaks something, and only then kills it."""
    with running(tmp_path, {"physics": False}, extra='watchdog_ms = 500\nwheel_control = "speed"') as daemon:
        yield daemon


def replace_control(daemon, old):
    os.kill(old, signal.SIGKILL)
    wait_for("a new control", lambda: daemon.pids()["control"] not in (None, old))
    return daemon.await_state("stopped")


def test_a_control_that_dies_by_a_signal_at_start_is_given_up_with_the_reason(idle, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(DIE_AT_START)
    starts = tmp_path / "starts"
    starts.touch()
    command = [sys.executable, "-m", "robotd", "run", "--config", idle.config_path]
    env = os.environ | {"PYTHONPATH": str(tmp_path), "STARTS": str(starts)}
    with (
        idle.log_path.open("w") as log,
        subprocess.Popen(command, cwd=IMPORT_ROOT, env=env, stderr=log) as guardian,
    ):
        try:
            wait_for("its end", lambda: guardian.poll() is not None or starts.stat().st_size > 20, 60)
        finally:
            guardian.terminate()
    assert (starts.stat().st_size, guardian.returncode) == (8, 1)
    assert "control process failed 8 times in a row, and last died (signal 9: Killed)" in idle.log()


def test_control_dying_while_the_wheels_cable_is_loose_loses_the_pose_for_good(patient):
    daemon = patient
    drive(daemon)
    control = daemon.pids()["control"]
    os.kill(control, signal.SIGSTOP)  # so that it cannot notice the cable for itself
    daemon.sim.inject("break_chain", bus="right", after_id=6)
    state = replace_control(daemon, control)
    assert daemon.sim.truth()["base"]["speed_mps"] > 0.05
    assert state["pose"]["known"] is False
    assert f"cut the power: {', '.join(WHEELS)}." in state["cause"]["detail"]
    daemon.sim.clear()
    assert_parked(daemon.sim)
    daemon.end()
    daemon.start()
    assert daemon.await_state("stopped")["pose"]["known"] is False


def test_a_wheel_that_is_unconfirmed_as_the_daemon_ends_loses_the_pose_until_it_is_set(daemon):
    daemon.client.disable()
    daemon.sim.inject("mute", motor=WHEELS[0])
    assert daemon.end() == 0
    daemon.sim.clear()
    daemon.start()
    assert daemon.await_state("disabled")["pose"]["known"] is False
    daemon.client.set_pose(1, 1, 0)
    daemon.end()
    daemon.start()
    assert daemon.await_state("disabled")["pose"]["known"] is True


def configs_of(pid):
    fds = Path(f"/proc/{pid}/fd").iterdir()
    return [fd for fd in fds if fd.exists() and "robotd-config" in str(fd.readlink())]


def test_control_is_given_only_its_own_settings_and_cannot_change_them(daemon):
    def given(pid):
        (path,) = configs_of(pid)
        with pytest.raises(PermissionError), path.open("r+b", buffering=0) as file:
            file.write(b"x")
        assert str(daemon.state_dir).encode() not in path.read_bytes()
        return msgspec.msgpack.decode(path.read_bytes())

    keys = {"path", "description", "calibration", "buses", "grant", "rate_hz", "watchdog_ms", "floors"}
    keys |= {"position_gain", "variants", "zeros", "wheel_control"}
    pids = daemon.pids()
    assert given(pids["control"]).keys() <= keys
    assert "state_dir" in msgspec.msgpack.decode(configs_of(pids["gateway"])[0].read_bytes())

    (daemon.config_path.parent / "ceiling.json").write_text(json.dumps(capsule(base_mps=0.07)))
    assert robotd("reload", daemon)[0] == 0
    reloaded = given(replace_control(daemon, pids["control"])["processes"]["control"])
    assert reloaded.keys() <= keys
    assert reloaded["grant"]["base"]["max_speed_mps"] == 0.07
