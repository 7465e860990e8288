"""The real daemon with a button and a relay. The lines are a mock's; the image's tests use gpio-sim."""

import os
import signal
import sys
import time
from itertools import pairwise

import psutil
import pytest

from robotd.client import Conflict
from robotd.common.errors import SetupError
from robotd.config.load import load_config
from robotd.guardian.gpio import Button, Pin
from sim.harness.daemon import Daemon, wait_for
from sim.process import SimProcess
from tests.guardian.service.rigs import MOCK, Chip, keeping, robotd

pytestmark = pytest.mark.realtime

RELAY_S = 0.5


@pytest.fixture
def chip(tmp_path):
    return Chip(tmp_path / "chip")


@pytest.fixture
def daemon(tmp_path, chip):
    extra = f'wheel_control = "speed"\n[gpio]\nchip = "{chip.folder}"\nstop_button = 0\nheartbeat = 1'
    with SimProcess(tmp_path / "servos", physics=False) as sim:
        daemon = Daemon(tmp_path, sim, env=MOCK, extra=extra)
        yield daemon
        daemon.end()


@pytest.fixture
def standby(daemon):
    with keeping(daemon.config_path, daemon.state_dir) as process:
        yield process


def drive(daemon):
    daemon.recover()
    daemon.client.set_pose(1, 1, 0)
    daemon.client.move_base(2.0, 1.0, wait=False).check()
    wait_for("the base to move", lambda: daemon.sim.truth()["base"]["speed_mps"] > 0.1)


def await_rest(daemon):
    wait_for("rest", lambda: daemon.sim.truth()["base"]["speed_mps"] < 0.002)


def test_the_button_stops_the_robot_with_no_gateway_and_holds_the_stop(daemon, chip):
    daemon.start()
    drive(daemon)
    pids = daemon.pids()
    os.kill(pids["gateway"], signal.SIGSTOP)
    chip.press()
    await_rest(daemon)
    os.kill(pids["gateway"], signal.SIGCONT)
    assert daemon.await_state("stopped")["cause"]["code"] == "stop.button"

    os.kill(pids["control"], signal.SIGKILL)
    wait_for("a new control", lambda: daemon.pids()["control"] not in (None, pids["control"]))

    def refusal():
        with pytest.raises(Conflict) as refused:
            daemon.client.reset()
        return refused.value.code == "stop.button"

    wait_for("the refusal", refusal)
    now_s = time.monotonic()
    edges = wait_for("heartbeats", lambda: chip.edges(now_s)[3:])
    assert edges[0][2] == pids["guardian"]
    assert all(before[1] != after[1] for before, after in pairwise(chip.edges()))
    assert psutil.Process(pids["guardian"]).memory_info().rss < 30 * 2**20

    chip.release()
    daemon.recover()
    chip.tap()
    assert daemon.await_state("stopped")["cause"]["code"] == "stop.button"

    daemon.recover()
    (chip.folder / "removed").touch()
    assert daemon.await_state("stopped")["cause"]["code"] == "gpio.lost"
    with pytest.raises(Conflict, match="restart robotd"):
        daemon.client.reset()


@pytest.mark.parametrize("who_stops", ["control", "guardian"])
def test_wheels_that_cannot_be_stopped_lose_their_power(daemon, chip, who_stops):
    daemon.start()
    drive(daemon)
    if who_stops == "guardian":
        os.kill(daemon.pids()["control"], signal.SIGSTOP)
    began_s = time.monotonic()
    daemon.sim.inject("mute", motor="base_left_wheel")
    wait_for("the cut", lambda: "The heartbeat is withheld" in daemon.log())
    wait_for("the relay to open", lambda: chip.longest_gap_s(began_s) > 2 * RELAY_S)
    assert daemon.sim.truth()["wheels_mps"]["base_left_wheel"]
    daemon.sim.clear()
    await_rest(daemon)
    now_s = time.monotonic()
    wait_for("the heartbeat", lambda: chip.edges(now_s))


def test_a_restart_hands_the_heartbeat_on_unless_a_wheel_may_be_turning(daemon, chip, standby):
    daemon.start()
    drive(daemon)
    first = daemon.process.pid
    assert daemon.end() == 0
    daemon.start()
    second = daemon.process.pid
    edges = chip.edges()
    handovers = [(before, after) for before, after in pairwise(edges) if before[2] != after[2]]
    assert [(before[2], after[2]) for before, after in handovers] == [
        (first, standby.pid),
        (standby.pid, second),
    ]
    print("handovers, ms:", [round(1000 * (after[0] - before[0])) for before, after in handovers])
    assert all(servo["torque_on"] for servo in daemon.sim.truth()["servos"].values())

    drive(daemon)
    daemon.sim.inject("mute", motor="base_left_wheel")
    daemon.end()
    assert "a wheel may be turning" in daemon.log()
    assert chip.edges()[-1][2] == second


def test_a_line_that_cannot_be_had_prevents_the_start(daemon):
    daemon.config_path.write_text(daemon.config_path.read_text().replace("heartbeat = 1", "heartbeat = 9"))
    status, said = robotd("run", "--config", daemon.config_path, env=MOCK)
    assert (status, "gpio.heartbeat = 9" in said, "lines 0 to 3" in said) == (2, True, True)


@pytest.mark.parametrize("kind", [Button, Pin])
def test_the_real_library_s_refusals_are_explained(tmp_path, kind, monkeypatch):
    with pytest.raises(SetupError, match="does not exist"):
        kind(str(tmp_path / "absent"), 3)
    (tmp_path / "plain").touch()
    with pytest.raises(SetupError, match="cannot be used as a GPIO chip"):
        kind(str(tmp_path / "plain"), 3)
    monkeypatch.setitem(sys.modules, "gpiod", None)
    with pytest.raises(SetupError, match="`pi` extra"):
        kind(str(tmp_path / "plain"), 3)


def test_a_bad_gpio_table_is_refused(daemon):
    good = daemon.config_path.read_text()
    for old, new, words in (
        ("heartbeat = 1", "heartbeat = 0", "line 0 twice"),
        ("heartbeat = 1", "heartbeat = -1", "heartbeat"),
        ("heartbeat = 1", "heartbeat = true", "heartbeat"),
        ("stop_button = 0", "stop_buton = 0", "stop_buton"),
        ("stop_button = 0\nheartbeat = 1", "", "names no line"),
    ):
        daemon.config_path.write_text(good.replace(old, new))
        with pytest.raises(SetupError, match=words):
            load_config(daemon.config_path)
