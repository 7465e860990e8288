"""Real processes: what outlives a daemon, what keeps one from starting, and `robotd halt`."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from robotd.client import Conflict
from robotd.common.processes import IMPORT_ROOT
from sim.harness.daemon import Daemon, wait_for
from tests.guardian.stopping.rigs import ELBOW, GOAL, HEAD

WHEELS = ("base_left_wheel", "base_right_wheel")


def robotd(command, daemon):
    done = subprocess.run(
        [sys.executable, "-m", "robotd", command, "--config", daemon.config_path],
        cwd=IMPORT_ROOT,
        capture_output=True,
        text=True,
        timeout=60,
    )
    said = " ".join((done.stdout + done.stderr).split())
    assert "Traceback" not in said
    return done.returncode, said


def drive(daemon):
    daemon.client.move_base(2.0, 1.0, wait=False).check()
    wait_for("the base to move", lambda: daemon.sim.truth()["base"]["speed_mps"] > 0.1)


def spin_wheels(sim):
    for wheel in WHEELS:
        for address, value in ((33, 1), (46, 1000)):
            sim.inject("write_register", motor=wheel, address=address, value=value)
    wait_for("the wheels to turn", lambda: all(sim.truth()["wheels_mps"].values()))


def assert_parked(sim):
    wait_for("rest", lambda: max(map(abs, sim.truth()["wheels_mps"].values())) < 0.002)
    assert [sim.truth()["servos"][wheel]["goal_speed"] for wheel in WHEELS] == [0, 0]


def written(sim, since_s=0.0):
    return [write for packet in sim.wire_log(since_s) for write in packet["writes"]]


def kill_all(daemon):
    os.killpg(daemon.process.pid, signal.SIGKILL)
    daemon.process.wait()


@pytest.mark.parametrize("end", [Daemon.end, kill_all])
def test_a_stop_its_first_cause_and_the_pose_outlive_the_daemon(daemon, end):
    sim = daemon.sim
    drive(daemon)
    sim.inject("fault_bits", motor=ELBOW, bits=2)
    cause = daemon.await_state("stopped")["cause"]
    sim.clear()
    assert_parked(sim)
    wait_for("the base to be reported at rest", lambda: not daemon.client.state()["base"]["moving"])
    daemon.client.estop()
    wait_for(
        "the pose to be saved", lambda: b'"driving":false' in (daemon.state_dir / "runtime.json").read_bytes()
    )
    began_s = time.monotonic()
    end(daemon)
    daemon.start()

    state, truth = daemon.await_state("stopped"), sim.truth()
    assert state["cause"] == cause
    assert state["pose"]["x"] == pytest.approx(truth["base"]["x"], abs=0.003)
    assert truth["base"]["x"] > 1.01
    assert daemon.client.move_head(10, 0).code == "state.stopped"
    with pytest.raises(Conflict):
        daemon.client.enable()
    assert daemon.client.reset() == "disabled"
    assert daemon.client.move_head(10, 0).code == "state.disabled"
    assert not [write for write in written(sim, began_s) if GOAL in write["registers"]]
    daemon.client.enable()
    assert daemon.client.move_head(10, 0).outcome == "reached"
    assert not any(servo["eeprom_writes"] for servo in sim.truth()["servos"].values())


def test_sigterm_to_every_process_parks_the_robot_and_the_next_start_is_disabled(daemon):
    drive(daemon)
    os.killpg(daemon.process.pid, signal.SIGTERM)
    assert daemon.process.wait(20) == 0
    assert_parked(daemon.sim)
    assert all(servo["torque_on"] for servo in daemon.sim.truth()["servos"].values())
    daemon.start()
    pose = daemon.await_state("disabled")["pose"]
    assert pose["x"] == pytest.approx(daemon.sim.truth()["base"]["x"], abs=0.003)


@pytest.mark.skipif(os.geteuid() != 0, reason="locking this much memory needs root")
def test_the_processes_that_stop_the_robot_cannot_be_paged_out(daemon):
    processes = daemon.client.state()["processes"]
    for name in ("control", "guardian"):
        status = Path(f"/proc/{processes[name]}/status").read_text()
        assert int(status.partition("VmLck:")[2].split()[0]) > 0


def test_the_pose_survives_control_dying_in_mid_drive(daemon):
    drive(daemon)
    os.kill(daemon.pids()["control"], signal.SIGKILL)
    daemon.await_state("stopped")
    assert_parked(daemon.sim)
    true_x = daemon.sim.truth()["base"]["x"]
    wait_for("the pose", lambda: daemon.client.state()["pose"]["x"] == pytest.approx(true_x, abs=0.003))


def test_halt_stops_what_a_dead_daemon_left_and_the_next_knows_it_is_lost(daemon):
    drive(daemon)
    wait_for(
        "the drive to be saved", lambda: b'"driving":true' in (daemon.state_dir / "runtime.json").read_bytes()
    )
    kill_all(daemon)
    assert daemon.sim.truth()["base"]["speed_mps"] > 0.05
    status, said = robotd("halt", daemon)
    assert (status, "Halted" in said) == (0, True)
    assert_parked(daemon.sim)
    assert all(servo["torque_on"] for servo in daemon.sim.truth()["servos"].values())
    daemon.start()
    state = daemon.await_state("stopped")
    assert (state["cause"]["code"], state["pose"]["known"]) == ("daemon.died", False)


def test_halt_holds_another_programs_move_and_sends_limp_joints_nothing(idle):
    spin_wheels(idle.sim)
    for address, value in ((46, 50), (42, 3000)):
        idle.sim.inject("write_register", motor=HEAD, address=address, value=value)
    (idle.config_path.parent / "ceiling.json").write_text("broken")
    assert robotd("halt", idle)[0] == 0
    assert_parked(idle.sim)
    head = idle.sim.truth()["servos"][HEAD]
    assert abs(head["goal"] - head["position"]) < 10
    assert head["goal"] < 2900
    assert {write["motor"] for write in written(idle.sim)} == {HEAD, *WHEELS}


def test_halt_says_what_it_could_not_reach_and_stops_the_rest(idle):
    spin_wheels(idle.sim)
    idle.sim.inject("unplug", bus="left")
    status, said = robotd("halt", idle)
    assert status == 1
    assert all(part in said for part in ("buses.left", "does not exist", ELBOW, "cut the power"))
    assert_parked(idle.sim)


def test_an_absent_port_is_named_and_the_other_bus_is_still_halted(idle):
    spin_wheels(idle.sim)
    idle.sim.inject("unplug", bus="left")
    status, said = robotd("run", idle)
    assert status == 2
    assert all(part in said for part in ("buses.left", "does not exist", "Plug the adapter in"))
    assert_parked(idle.sim)


def test_a_port_in_use_is_named_with_its_holder_and_nothing_is_written(idle):
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, os.open(idle.sim.ports["right"], os.O_RDWR | os.O_NOCTTY))
        status, said = robotd("run", idle)
    assert status == 2
    assert all(part in said for part in ("buses.right", f"in use by process {os.getpid()}"))
    assert not written(idle.sim)


@pytest.mark.parametrize("command", ["run", "halt"])
def test_a_second_robotd_leaves_the_first_alone(daemon, command):
    status, said = robotd(command, daemon)
    assert status
    assert "already in use" in said
    assert daemon.client.health().state == "enabled"


def test_an_unreadable_state_file_is_a_stop(idle):
    idle.state_dir.mkdir(mode=0o700)
    (idle.state_dir / "runtime.json").write_text('{"version": 1, "sta')
    with idle:
        assert idle.await_state("stopped")["cause"]["code"] == "daemon.state_lost"
