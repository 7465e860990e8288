"""Real processes: `robotd run` halts the robot before it looks at anything else that may be wrong."""

import os
import shutil
import signal
import socket

import pytest

from robotd.guardian import last_run
from sim.harness.daemon import running, wait_for
from tests.guardian.stopping.test_restarts import WHEELS, assert_parked, drive, robotd, spin_wheels


@pytest.fixture
def daemon(tmp_path):
    """Only wheels that are driven by speed are left turning."""
    with running(tmp_path, {"physics": False}, extra='wheel_control = "speed"') as daemon:
        yield daemon


def kill_at_speed(daemon):
    """Frozen first, or a process that outlived another by a millisecond would make the stop itself."""
    drive(daemon)
    for number in (signal.SIGSTOP, signal.SIGKILL):
        os.killpg(daemon.process.pid, number)
    daemon.process.wait()
    assert daemon.sim.truth()["base"]["speed_mps"] > 0.05


def assert_halted(sim):
    assert [sim.truth()["servos"][wheel]["goal_speed"] for wheel in WHEELS] == [0, 0]
    assert_parked(sim)


def prepend(daemon, text):
    daemon.config_path.write_text(text + "\n" + daemon.config_path.read_text())


def break_grant(daemon):
    (daemon.config_path.parent / "ceiling.json").write_text("{")
    return "ceiling.json"


def break_calibration(daemon):
    daemon.sim.calibration_path.write_text("{}")
    return "calibration"


def add_unknown_key(daemon):
    prepend(daemon, "listne = 1")
    return "listne"


def break_tls(daemon):
    prepend(daemon, 'tls_certificate = "ceiling.json"\ntls_key = "ceiling.json"')
    return "ceiling.json"


def block_state_dir(daemon):
    shutil.rmtree(daemon.state_dir, ignore_errors=True)
    daemon.state_dir.touch()
    return "state_dir"


def break_toml(daemon):
    prepend(daemon, "[[[")
    return "not valid TOML"


def delete_config(daemon):
    daemon.config_path.unlink()
    return "does not exist"


def misspell_the_wheels_port(daemon):
    port = str(daemon.sim.ports["right"])
    daemon.config_path.write_text(daemon.config_path.read_text().replace(port, f"{port}-typo"))
    return "-typo does not exist"


@pytest.mark.parametrize("spoil", [break_grant, break_toml, delete_config, misspell_the_wheels_port])
def test_wheels_that_a_dead_daemon_left_turning_are_halted_by_a_start_that_fails(daemon, spoil):
    kill_at_speed(daemon)
    fault = spoil(daemon)
    status, said = robotd("run", daemon)
    assert_halted(daemon.sim)
    assert (status, fault in said) == (2, True), said
    assert all(servo["torque_on"] for servo in daemon.sim.truth()["servos"].values())


@pytest.mark.parametrize("spoil", [break_calibration, add_unknown_key, break_tls, block_state_dir])
def test_with_no_record_of_a_daemon_the_configs_buses_are_enough(idle, spoil):
    spin_wheels(idle.sim)
    fault = spoil(idle)
    status, said = robotd("run", idle)
    assert_halted(idle.sim)
    assert (status, fault in said, "wheels were turning" in said) == (2, True, True), said


def test_a_taken_address_and_a_program_that_has_the_port_open_do_not_prevent_the_halt(daemon):
    kill_at_speed(daemon)
    with socket.socket() as rival, os.fdopen(os.open(daemon.sim.ports["right"], os.O_NOCTTY)):
        rival.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        wait_for("the address", lambda: can_listen(rival, daemon.port))
        status, said = robotd("run", daemon)
    assert_halted(daemon.sim)
    assert (status, "already in use" in said) == (2, True), said


def can_listen(rival, port):
    try:
        rival.bind(("127.0.0.1", port))
    except OSError:
        return False
    rival.listen()
    return True


def test_halt_needs_no_config_after_a_crash_and_says_which_wheels_it_cannot_reach(daemon):
    kill_at_speed(daemon)
    delete_config(daemon)
    daemon.sim.inject("mute", motor=WHEELS[0])
    for command, expected in (("run", 2), ("halt", 1)):
        status, said = robotd(command, daemon)
        assert (status, f"cut the power: {WHEELS[0]}." in said) == (expected, True), said
    daemon.sim.clear()
    assert robotd("halt", daemon)[0] == 0
    assert_halted(daemon.sim)


def test_a_start_that_fails_leaves_a_healthy_daemon_driving(daemon):
    drive(daemon)
    for spoil in (break_grant, break_toml):
        fault = spoil(daemon)
        status, said = robotd("run", daemon)
        assert (status, fault in said, "cut the power" in said) == (2, True, False), said
    state = daemon.client.state()
    assert (state["state"], state["cause"]) == ("enabled", None)
    wait_for("the drive's end", lambda: daemon.sim.truth()["base"]["x"] > 1.97)


def test_wheels_that_turned_through_a_boot_are_not_at_the_start_pose(idle):
    spin_wheels(idle.sim)
    with idle:
        assert idle.await_state("disabled")["pose"]["known"] is False
    assert_halted(idle.sim)


@pytest.mark.parametrize("damage", ["", "[]", '{"buses": {}, "servos": [["a", "b", 999, "wheel"]]}'])
def test_a_damaged_record_is_ignored(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    config, run = tmp_path / "robotd.toml", last_run.LastRun({"b": "/port"}, [("a", "b", 9, "wheel")], "lost")
    last_run.remember(str(config), run)
    assert (last_run.recall(config), last_run.recall(tmp_path / "other.toml")) == (run, None)
    (record,) = tmp_path.rglob("*.json")
    record.write_text(damage)
    assert last_run.recall(config) is None
