"""What happens to a robot on the workbench: new servos, cables moved about, parts mounted backwards.

These are injected like faults, but `clear` does not undo them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from sim.errors import SimError
from sim.faults import Parts, Undo, number
from sim.servo import registers as reg
from sim.servo.sts3215 import Servo

QUIRKS = (
    "slow_writes", "ignores_limits", "fast_wheels", "stiff", "ignores_lock", "waits_for_turn",
    "ignores_multiplier", "ignores_zero_speed", "ignores_turn_reset", "fixed_acceleration_cap",
)  # fmt: skip
_TREMOR_TICKS, _TREMOR_HZ = 50, 6  # guesses


class Workshop:
    def __init__(self, rig: Parts) -> None:
        self._rig = rig

    def kinds(self) -> dict[str, Callable[..., list[Undo]]]:
        return {name: getattr(self, name) for name in vars(Workshop) if name[0] != "_" and name != "kinds"}

    def _servos(self, motor: str | None) -> list[Servo]:
        return list(self._rig.servos.values()) if motor is None else [self._rig.servo(motor)]

    def factory_reset(self, motor: str | None = None) -> list[Undo]:
        """As it left the factory: id 1, and no calibration."""
        for servo in self._servos(motor):
            servo.factory_reset()
        return []

    def connect(self, bus: str, motors: Sequence[str]) -> list[Undo]:
        """Make these servos, and no others, the chain on this bus's adapter. Those newly on it power up."""
        chain, servos = self._rig.bus(bus), [self._rig.servo(motor) for motor in motors]
        for servo in servos:
            if servo not in chain.connected:
                servo.restart(0.0)
        for other in self._rig.buses.values():
            other.servos = other.connected = [servo for servo in other.servos if servo not in servos]
        chain.servos = chain.connected = servos
        return []

    def swap_cables(self) -> list[Undo]:
        """Put each of two chains on the other's adapter."""
        if len(self._rig.buses) != 2:
            raise SimError("swap_cables needs a robot with two buses")
        one, two = self._rig.buses.values()
        one.servos, two.servos = two.servos, one.servos
        one.connected, two.connected = two.connected, one.connected
        return []

    def save_register(self, address: int, value: int, motor: str | None = None) -> list[Undo]:
        """Change the EEPROM and power-cycle: an id (5), a baud rate (6), even the firmware's version (1)."""
        if not isinstance(address, int) or address not in reg.EEPROM:
            raise SimError(f"address is {address!r}; the EEPROM is registers 0 to 39, and 85")
        most = 2047 if address == reg.OFFSET else (1 << 8 * reg.width(address)) - 1
        number("value", value, -most if address == reg.OFFSET else 0, most)
        for servo in self._servos(motor):
            servo.save(address, int(value))
        return []

    def mirror(self, motor: str) -> list[Undo]:
        """Mount a servo so that it counts the other way, over the same calibrated range."""
        calibration = self._rig.joint(motor).calibration()
        self._rig.servo(motor).mirror((calibration["range_min"] + calibration["range_max"]) / 2)
        return []

    def tremble(self, motor: str, above_gain: int = 16) -> list[Undo]:
        """A joint that shakes while it has torque and register 21 is above this. It stands in for a loop
        that hunts, and is no model of one: the loop is simply shown a position that swings."""
        servo, seconds = self._rig.servo(motor), 0.0
        drive, advance, most = servo.drive, servo.drive.advance, number("above_gain", above_gain, 0, 255)

        def shaken(dt_s: float, forced_faults: int) -> None:
            nonlocal seconds
            seconds += dt_s
            shakes = servo.table[reg.TORQUE] == reg.TORQUE_ON and servo.table[reg.P_GAIN] > most
            zero_ticks = drive.zero_ticks
            drive.zero_ticks += shakes * _TREMOR_TICKS * math.sin(math.tau * _TREMOR_HZ * seconds)
            advance(dt_s, forced_faults)
            drive.zero_ticks = zero_ticks

        vars(drive)["advance"] = shaken
        return []

    def usb_latency(self, seconds: float) -> list[Undo]:
        """Real time only: every reply reaches the host this much later."""
        for bus in self._rig.buses.values():
            bus.latency_s = number("seconds", seconds, 0, 1)
        return []

    def quirk(self, name: str) -> list[Undo]:
        """Firmware that goes against one of the emulator's assumptions."""
        if name not in QUIRKS:
            raise SimError(f"name is {name!r}; choose from {', '.join(QUIRKS)}")
        for servo in self._servos(None):
            servo.quirks.add(name)
            servo.drive.gain_scale = 3.0 if "stiff" in servo.quirks else 1.0
            servo.drive.configure()
        return []
