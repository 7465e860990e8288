"""Set-up and commissioning with the hardware stop fitted. The lines are a mock's, and switch the emulator."""

import os
import sys
import threading
import time
from itertools import groupby

import pytest

from campaigns.harness.person import Person
from robotd.common.errors import SetupError
from robotd.config.load import load_config
from robotd.guardian.gpio import Pin
from robotd.setup import relay, stops
from robotd.setup.commission import commission
from robotd.setup.doctor import examine
from robotd.setup.home import Home
from robotd.setup.owner import Unattended
from robotd.setup.report import Report
from sim.harness.daemon import wait_for
from sim.harness.files import write_config
from tests.guardian.service.rigs import MOCK, Chip, keeping
from tests.setup.running import set_up

pytestmark = pytest.mark.realtime

RELAY_S = 0.7


@pytest.fixture
def chip(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", MOCK["PYTHONPATH"])
    monkeypatch.syspath_prepend(MOCK["PYTHONPATH"])
    for name in ("gpiod", "gpiod.line"):
        monkeypatch.setitem(sys.modules, name, None)  # so that the mock is forgotten afterwards
        del sys.modules[name]
    chip = Chip(tmp_path / "chip")
    (chip.folder / "1.written").touch()
    return chip


@pytest.fixture
def sim(start):
    return start("lekiwi")


@pytest.fixture
def switched(sim, chip):
    """The servos have power only while the line toggles. Gives each position that the relay has taken."""
    done, closed = threading.Event(), []

    def follow():
        while True:
            beating = bool(chip.edges(time.monotonic() - RELAY_S))
            if closed[-1:] != [beating]:
                sim.inject("supply", volts=12 * beating)
                closed.append(beating)
            if done.wait(0.05):
                return

    (thread := threading.Thread(target=follow)).start()
    wait_for("the relay", lambda: closed)
    yield closed
    done.set()
    thread.join()


def fitted(sim, chip, folder, lines="stop_button = 0\nheartbeat = 1"):
    extra = f'[gpio]\nchip = "chip"\n{lines}'
    return Home(write_config(folder, sim.ports, sim.calibration_path, robot="lekiwi", extra=extra))


def turning(sim):
    return max(map(abs, sim.truth()["wheels_mps"].values())) > 0.005


def when_turning(sim, act):
    thread = threading.Thread(target=lambda: (wait_for("a wheel", lambda: turning(sim), 60), act()))
    thread.start()
    return thread


def writers(chip):
    return [pid for pid, _ in groupby(pid for _, _, pid in chip.edges())]


def test_set_up_closes_the_relay_commissioning_proves_both_and_the_standby_carries_on(
    sim, chip, switched, tmp_path, monkeypatch
):
    monkeypatch.setattr(stops.Stops, "_try", lambda *_: None)  # the box of parts goes through those
    home = fitted(sim, chip, tmp_path)

    class Presser(Person):
        def say(self, text, level=""):
            super().say(text, level)
            if "Press the stop button" in text:
                assert turning(sim)
                chip.press()

    def release():
        assert not turning(sim)
        chip.release()

    with keeping(home.config, tmp_path / "state") as standby:
        with monkeypatch.context() as open_already:
            open_already.setattr(relay, "_OPEN_S", 0)
            set_up(tmp_path, sim, Unattended(Person(sim)))
        wait_for("the standby", lambda: writers(chip) == [os.getpid(), standby.pid])
        owner = Presser(sim, {"button.release": release, "relay": "yes"})
        report = commission(home, owner, ["stops"])
        wait_for("the standby", lambda: writers(chip) == [os.getpid(), standby.pid] * 2)
    assert {check.code: check.level for check in report.checks} == dict.fromkeys(
        ("stop.button", "stop.halt", "stop.relay"), "ok"
    ), owner.transcript
    assert switched[:4] == [False, True, False, True]


def test_a_bridged_relay_fails_and_a_turning_wheel_is_not_handed_on(sim, chip, tmp_path, monkeypatch):
    monkeypatch.setattr(relay, "_OPEN_S", 0.2)
    monkeypatch.setattr(relay, "_BOOT_S", 0)
    handed = []
    monkeypatch.setattr(relay.heartbeat, "hand_over", lambda *_: handed.append(True))
    home, owner = fitted(sim, chip, tmp_path), Person(sim, {"relay": "yes"})
    with relay.borrowed(home, owner) as power:
        relay.prove(power, load_config(home.config), owner, report := Report(owner))
        power.at_rest = lambda: False
    assert [check.level for check in report.checks] == ["fail"] and "bridged" in owner.transcript

    deaf = when_turning(sim, lambda: sim.inject("mute", motor="base_left_wheel"))
    with pytest.raises(SetupError, match="cannot be confirmed at rest, so cut the power: base_left_wheel"):
        commission(home, owner, ["wheels"])
    deaf.join()
    assert turning(sim) and not handed
    Pin(str(chip.folder), 1).release()


def test_the_doctor_does_not_close_the_relay_and_says_that_it_is_open(sim, chip, switched, tmp_path):
    findings = examine(fitted(sim, chip, tmp_path), [], dict, tmp_path)
    causes = [each.cause for each in findings if each.code == "bus.unpowered"]
    assert "relay is open" in causes[-1] and not chip.edges()


@pytest.mark.parametrize("part", ["wheels", "stops"])
def test_a_press_ends_commissioning_for_good(sim, chip, tmp_path, part):
    home = fitted(sim, chip, tmp_path, "stop_button = 0")
    chip.press()
    with pytest.raises(SetupError, match="stop button was pressed"):
        commission(home, Person(sim), [part])
    assert not any(packet["writes"] for packet in sim.wire_log())

    chip.release()
    finger = when_turning(sim, chip.tap)
    with pytest.raises(SetupError, match="stop button was pressed"):
        commission(home, Person(sim), [part])
    finger.join()
    assert not turning(sim)
