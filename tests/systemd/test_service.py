"""The shipped unit, unchanged, under real systemd and against the emulator."""

import contextlib
import json
import shutil
import threading
import time
from urllib.request import urlopen

import pytest

from robotd.client import RobotError
from sim.harness.daemon import free_port, wait_for
from sim.harness.drivers import UNRULY, granting
from sim.harness.files import capsule
from tests.systemd.container import REPO, SERVOS, Container

pytestmark = pytest.mark.realtime


@pytest.fixture
def box(container):
    """A fresh robot and a config, with the service not yet started."""
    container.start_emulator()
    container.configure()
    yield container
    print(container.journal())
    container.systemctl("stop")
    container.systemctl("reset-failed", check=False)
    container.sim.close()
    container.run("systemctl", "stop", "emulator.service")
    shutil.rmtree(container.root / "var/lib/robotd")


@pytest.fixture
def robot(box):
    box.systemctl("start")
    with box.operator() as client:
        client.enable()
        yield client


def wheel_speed(box):
    return max(map(abs, box.sim.truth()["wheels_mps"].values()))


@contextlib.contextmanager
def driving(box):
    done = threading.Event()

    def stream():
        with box.operator() as client, contextlib.suppress(RobotError):
            while not done.wait(0.05):
                client.set_base_velocity(vx=0.1)

    thread = threading.Thread(target=stream)
    thread.start()
    try:
        wait_for("the wheels to turn", lambda: wheel_speed(box) > 0.08)
        yield
    finally:
        done.set()
        thread.join()


def holding(box):
    return all(servo["torque_on"] for name, servo in box.sim.truth()["servos"].items() if "_arm_" in name)


def test_it_answers_once_ready_and_status_shows_the_state_and_cause(box):
    box.systemctl("start")
    with box.operator() as robot:
        state = robot.state()
        assert (state["ok"], state["state"]) == (True, "disabled")
        assert str(state["processes"]["guardian"]) == box.show("MainPID")
        robot.enable()
        wait_for("the status", lambda: "enabled" in box.show("StatusText").lower())
        robot.estop()
        wait_for("the cause", lambda: "estop" in box.show("StatusText"))
    fed = box.show("WatchdogTimestampMonotonic")
    wait_for("four watchdog periods", lambda: int(box.show("WatchdogTimestampMonotonic")) > int(fed) + 3e6)
    assert box.show("NRestarts") == "0"


def test_it_runs_confined(box, robot):
    pid = box.show("MainPID")
    lines = box.run("cat", f"/proc/{pid}/status").stdout.splitlines()
    status = {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
    assert status["Uid"].split()[0] == box.run("id", "-u", "robotd").stdout.strip() != "0"
    assert (int(status["CapBnd"], 16), status["NoNewPrivs"], status["Seccomp"]) == (0, "1", "2")
    assert "Read-only" in box.run("nsenter", f"-t{pid}", "-m", "touch", "/etc/robotd/x", check=False).stderr


def test_a_driver_runs_as_its_own_user_and_stops_its_device_when_the_service_is_lost(box):
    shutil.copytree(UNRULY, box.root / "opt/unruly")
    box.run("chmod", "-R", "a+rX", "/opt/unruly")
    tables = (
        '[drivers.mock_arm]\n[drivers.unruly]\nsource = "/opt/unruly"\npython = "/opt/robotd/bin/python"\n'
    )
    box.configure(tables + 'socket = "/run/robotd-drivers/unruly.sock"', granting({"unruly": {}}))
    box.run("systemctl", "start", "robotd-driver@unruly.socket")
    box.systemctl("start")
    with box.operator() as robot:
        robot.enable()
        wait_for(
            "the drivers", lambda: all(it["state"] == "ready" for it in robot.state()["drivers"].values())
        )
        owners = {
            name: box.run("stat", "-c%u", f"/proc/{it['pid']}").stdout.strip()
            for name, it in robot.state()["drivers"].items()
        }
        assert owners["mock_arm"] == box.run("id", "-u", "robotd").stdout.strip()
        assert owners["unruly"] not in ("0", owners["mock_arm"])
        paths = ["/opt/unruly/driver.py", "/var/lib/robotd/operator.token", f"{SERVOS}/left"]
        assert robot.call("read_unruly", paths=paths)["opened"] == paths[:1]
        assert robot.call("misbehave", how="crash")["code"] == "driver.crashed"
        wait_for("a new process", lambda: robot.call("misbehave", how="wait", wait=False).get("job"))
    box.systemctl("kill", "--signal=KILL")
    stops = box.root / "var/lib/private/robotd-drivers/unruly/stops"
    wait_for("the stop", lambda: "shutdown" in stops.read_text())
    box.run("systemctl", "stop", "robotd-driver@unruly.socket", "robotd-driver@unruly.service")


def test_without_landlock_a_driver_is_refused_until_the_packages_drop_in_lets_it_be_confined(box):
    shutil.copytree(UNRULY, box.root / "opt/plain")
    box.run("chmod", "-R", "a+rX", "/opt/plain")
    box.configure('[drivers.unruly]\nsource = "/opt/plain"', granting({"unruly": {}}))
    drop_ins = "etc/systemd/system/robotd.service.d"

    def driver_after(name, text, ready):
        box.write(f"{drop_ins}/{name}", text)
        box.run("systemctl", "daemon-reload")
        box.systemctl("restart")
        with box.operator() as robot:
            wait_for("the driver", lambda: ready(robot.state()["drivers"]["unruly"]))
            return robot.call("read_unruly", paths=paths)

    paths = ["/opt/plain/driver.py", "/var/lib/robotd/operator.token", f"{SERVOS}/left"]
    try:
        hidden = "[Service]\nSystemCallFilter=~landlock_create_ruleset\n"
        assert "opened" not in driver_after("a.conf", hidden, lambda it: "confine" in str(it["problem"]))
        shipped = (REPO / "systemd/no-landlock.conf").read_text()
        assert driver_after("b.conf", shipped, lambda it: it["state"] == "ready")["opened"] == paths[:1]
    finally:
        for name in ("a.conf", "b.conf"):
            (box.root / drop_ins / name).unlink(missing_ok=True)
        box.run("systemctl", "daemon-reload")


def test_the_arbiter_runs_as_its_own_user_and_keeps_its_claims_when_it_is_killed(container):
    unit, address = "robotd-fleet.service", f"127.0.0.1:{free_port()}"
    container.write("etc/robotd/fleet.options", f"OPTIONS=--listen {address}\n")

    def claim(name):
        params = {"secret": name * 16, "id": name, "name": name, "cells": [[0, 0]], "duration_s": 600}
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "fleet/claim", "params": params})
        with contextlib.suppress(OSError), urlopen(f"http://{address}", body.encode(), 10) as reply:
            return json.load(reply)["result"]

    container.run("systemctl", "start", unit)
    assert wait_for("the arbiter", lambda: claim("red"), 30, 0.1) == {"granted": True}
    owner = container.run("stat", "-c%u", f"/proc/{container.show('MainPID', unit)}").stdout.strip()
    assert owner not in ("0", container.run("id", "-u", "robotd").stdout.strip())
    container.run("systemctl", "kill", "--signal=KILL", unit)
    wait_for("a restart", lambda: container.show("NRestarts", unit) == "1", 30, 0.1)
    assert wait_for("the next arbiter", lambda: claim("blue"), 30, 0.1)["code"] == "claim.taken"
    container.run("systemctl", "stop", unit)
    assert container.show("Result", unit) == "success"


def test_reload_swaps_the_grant_and_keeps_it_when_the_next_is_bad(box, robot):
    def top_speed():
        return robot.read_grant()["bases"]["base"]["max_speed_mps"]

    pid, grant = box.show("MainPID"), box.config_folder / "ceiling.json"
    grant.write_text(json.dumps(capsule(base_mps=0.07)))
    box.systemctl("reload")
    assert top_speed() == 0.07

    grant.write_text(json.dumps(capsule(base_mps=0.2)).replace("max_speed_mps", "max_sped_mps"))
    assert box.systemctl("reload", check=False).returncode != 0
    assert "max_sped_mps" in box.journal()
    assert (top_speed(), box.show("ActiveState"), box.show("MainPID")) == (0.07, "active", pid)


def test_stop_while_driving_rests_the_wheels_and_keeps_the_arms_up(box, robot):
    with driving(box):
        box.systemctl("stop")
    assert (box.show("ActiveState"), box.show("Result")) == ("inactive", "success")
    assert wheel_speed(box) < 0.005
    assert holding(box)


def test_a_gateway_that_is_slow_to_leave_does_not_trip_the_watchdog(box, robot):
    """A feed that arrives during a stop arms systemd's watchdog again. A slow control makes sure of one."""
    processes = robot.state()["processes"]
    gateway, control = processes["gateway"], processes["control"]
    box.run("sh", "-c", f"kill -STOP {gateway} {control}; systemctl stop robotd")
    assert (box.show("ActiveState"), box.show("Result")) == ("inactive", "success")


def test_restart_never_lets_an_arm_go(box, robot):
    began_s = time.monotonic()
    box.systemctl("restart")
    assert robot.state()["state"] == "disabled"
    writes = [write for packet in box.sim.wire_log(began_s) for write in packet["writes"]]
    assert all(write["torque_on"] for write in writes if "_arm_" in write["motor"])
    assert holding(box)


@pytest.mark.parametrize("child", ["control", "gateway"])
def test_the_guardian_replaces_a_child_without_the_watchdog_firing(box, robot, child):
    old = robot.state()["processes"]
    box.run("sh", "-c", f"kill -KILL {old[child]}")
    wait_for("a new one", lambda: (now := robot.state())["ok"] and now["processes"][child] != old[child])
    assert robot.state()["processes"]["guardian"] == old["guardian"]


def lose(box, processes, signal):
    """Frozen first, or a process that outlived another by a millisecond would make the stop itself.

    Once the first is dead, systemd may kill the others before the shell does.
    """
    box.run("sh", "-c", f"kill -STOP {processes} && {{ kill -{signal} {processes} || true; }}")


@pytest.mark.parametrize(("signal", "result"), [("KILL", "signal"), ("STOP", "watchdog")])
def test_the_whole_service_lost_while_driving(box, robot, signal, result):
    old, processes = box.show("MainPID"), " ".join(box.processes())
    with driving(box):
        began_s = time.monotonic()
        lose(box, processes, signal)
        wait_for("the wheels to stop", lambda: wheel_speed(box) < 0.005)
        stopped_s = time.monotonic() - began_s
    print(f"The wheels were at rest {stopped_s:.2f} s after SIG{signal}.")
    assert stopped_s < 2

    wait_for("a new daemon", lambda: box.show("ActiveState") == "active" and box.show("MainPID") != old)
    state = robot.state()
    assert (state["state"], state["cause"]["code"]) == ("stopped", "daemon.died")
    assert robot.set_base_velocity(vx=0.1).outcome == "denied"
    assert wheel_speed(box) < 0.005
    assert holding(box)
    assert f"Failed with result '{result}'" in box.journal()


def test_a_state_folder_that_systemd_cannot_set_up_does_not_leave_the_wheels_turning(box, robot):
    folder, processes = box.root / "var/lib/robotd", " ".join(box.processes())
    with driving(box):
        aside = folder.rename(folder.with_name("aside"))
        try:
            folder.touch()
            lose(box, processes, "KILL")
            wait_for("the wheels to stop", lambda: wheel_speed(box) < 0.005)
            assert (box.show("ActiveState"), box.show("ExecMainStatus")) == ("failed", "238")
        finally:
            folder.unlink()
            aside.rename(folder)
    assert holding(box)


@pytest.mark.parametrize(
    ("config", "advice"), [(None, "robotd setup"), ("listne = 1\n", "listne")], ids=["missing", "bad"]
)
def test_without_a_good_config_it_says_what_to_do_and_does_not_loop(box, config, advice):
    path = box.config_folder / "robotd.toml"
    path.write_text(config) if config else path.unlink()
    assert box.systemctl("start", check=False).returncode != 0
    wait_for("it to give up", lambda: box.show("ActiveState") == "failed")
    assert box.show("NRestarts") == "0"
    box.journal()
    assert advice in box.status()


def test_it_waits_for_an_adapter(box):
    box.sim.inject("unplug", bus="right")
    box.systemctl("start", "--no-block")
    wait_for("a retry", lambda: int(box.show("NRestarts")) >= 1, 30, 0.2)
    box.sim.inject("replug", bus="right")
    wait_for("it to start", lambda: box.show("ActiveState") == "active", 30, 0.2)
    with box.operator() as robot:
        assert robot.enable() == "enabled"


@pytest.mark.timeout(400)
def test_setup_as_root_leaves_files_that_the_confined_service_can_use(nspawn, tmp_path):
    # Set-up opens the usual port on every address, so this container has a network of its own.
    with Container(tmp_path, "--private-network") as box:
        box.start_emulator()
        robotd = "/opt/robotd/bin/robotd"
        ports = [f"--port={bus}={SERVOS}/{bus}" for bus in ("left", "right")]
        box.run(robotd, "setup", "--yes", *ports, f"--calibration={SERVOS}/calibration.json")
        assert box.show("ActiveState") == "active", box.journal()
        box.run(robotd, "enable")
        assert holding(box)
        box.systemctl("reload")
