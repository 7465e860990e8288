"""Keeping the motors' relay closed while set-up or commissioning has the robot, and proving that it opens."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator

from msgspec import Struct

from robotd.common import files
from robotd.common.errors import SetupError
from robotd.common.processes import HEADER_CHIP
from robotd.config.model import Config, Gpio
from robotd.guardian import heartbeat
from robotd.guardian.gpio import LineBusyError, Pin
from robotd.guardian.hardware import TOGGLE_S
from robotd.setup import config_file
from robotd.setup.chain import Chain
from robotd.setup.home import Home
from robotd.setup.owner import Owner, confirm, uninterrupted
from robotd.setup.report import Report

_OPEN_S = 1.5  # three times the delay of the documented timer
_BOOT_S = 2.5  # a servo that was just powered is mute for 2 s
_RECALL_S = 1.0


class _Keys(Struct):
    """Set-up is what mends a config, so the rest of it may be wrong."""

    gpio: Gpio = Gpio()
    state_dir: str = "state"


class Relay:
    """With no line it does nothing. The beat ends with this process, however that ends."""

    def __init__(self, pin: Pin | None = None) -> None:
        self.pin = pin
        self.withheld = False
        self.at_rest: Callable[[], bool] = lambda: True  # whoever turns a wheel replaces this
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._beat, daemon=True)
        self._thread.start()

    def _beat(self) -> None:
        with contextlib.suppress(OSError):
            while self.pin and not self._done.is_set():
                if not self.withheld:
                    self.pin.toggle()
                self._done.wait(TOGGLE_S)

    def leave(self, state_dir: str) -> None:
        """As a guardian does: the standby gets the line only if the wheels are read at rest."""
        at_rest = self.pin and self.at_rest()
        self._done.set()
        self._thread.join()
        if self.pin and at_rest:
            heartbeat.hand_over(state_dir, self.pin)
        elif self.pin:
            self.pin.release()
            time.sleep(_OPEN_S)  # or a service that starts would close the relay before it had opened


@contextlib.contextmanager
def borrowed(home: Home, owner: Owner) -> Iterator[Relay]:
    """The ports and the heartbeat, taken from the service and given back."""
    document = config_file.read(home.config) if os.path.lexists(home.config) else {}
    own = {key: document[key] for key in _Keys.__struct_fields__ if key in document}
    keys = files.convert(own, _Keys, files.describe("config", home.config))
    state_dir = str(files.resolve(keys.state_dir, home.folder, "`state_dir`"))
    with home.service_paused(owner):
        pin, was_closed = _take(home, owner, keys.gpio, state_dir)
        relay = Relay(pin)
        try:
            if pin and not was_closed:
                time.sleep(_BOOT_S)
            yield relay
        finally:
            with uninterrupted():
                relay.leave(state_dir)


def _take(home: Home, owner: Owner, gpio: Gpio, state_dir: str) -> tuple[Pin | None, bool]:
    """The line, and whether the standby was beating on it."""
    if gpio.heartbeat is None:
        return None, False
    chip = (
        gpio.chip if gpio.chip == HEADER_CHIP else str(files.resolve(gpio.chip, home.folder, "`gpio.chip`"))
    )
    try:
        try:
            Pin(chip, gpio.heartbeat).release()
        except LineBusyError:
            return heartbeat.take_back(state_dir, chip, gpio.heartbeat, _RECALL_S), True
        owner.say("Closing the heartbeat relay, which gives the servos power.", "note")
        time.sleep(_OPEN_S)  # a guardian may just have ended the beat to stop a wheel
        return heartbeat.take_back(state_dir, chip, gpio.heartbeat, _RECALL_S), False
    except SetupError as error:
        owner.say(f"The heartbeat relay cannot be worked from here. {error}", "warn")
        return None, False


def wheels_rest(config: Config) -> bool:
    try:
        for wheel in (motor for motor in config.description.motors if motor.role == "wheel"):
            with Chain(config.buses[wheel.bus], wheel.bus) as chain:
                seen = chain.table(wheel.id).feedback
            if seen.torque and (seen.goal_speed or abs(seen.speed) > 50):
                return False
    except SetupError:
        return False
    return True


def prove(relay: Relay, config: Config, owner: Owner, report: Report) -> None:
    if not relay.pin:
        report.add("stop.relay", "fail", "The heartbeat's line could not be had, so the relay was not tried.")
        return
    question = "Try the relay? It cuts the servos' power, so the arms fall unless they are folded."
    if not confirm(owner, "relay", question):
        report.add("stop.relay", "warn", "The relay was not tried.")
        return
    with contextlib.ExitStack() as stack:
        probes = {motor.bus: motor.id for motor in config.description.motors}
        chains = {bus: stack.enter_context(Chain(config.buses[bus], bus)) for bus in probes}

        def powered() -> list[str]:
            time.sleep(0.02)
            return [bus for bus, chain in chains.items() if chain.read(probes[bus])]

        for bus, chain in chains.items():
            chain.table(probes[bus])  # silence proves nothing of a servo that was silent already
        relay.withheld, began_s = True, time.monotonic()
        try:
            while (left := powered()) and time.monotonic() < began_s + _OPEN_S:
                pass
        finally:
            relay.withheld = False
        taken_s = time.monotonic() - began_s
        while len(powered()) < len(chains) and time.monotonic() < began_s + _OPEN_S + 2 * _BOOT_S:
            pass
        back = len(powered()) == len(chains)
    if left:
        detail = f"After {_OPEN_S:g} s without a heartbeat, the {' and '.join(left)} bus still had power."
        report.add("stop.relay", "fail", f"{detail} Check the timer, and that the relay is not bridged.")
    elif not back:
        report.add("stop.relay", "fail", "The relay opened, but the servos' power did not come back.")
    else:
        report.add("stop.relay", "ok", f"The relay cuts the servos' power within {taken_s * 1000:.0f} ms.")
