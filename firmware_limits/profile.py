"""The registers that robotd writes into each servo and reads back before it enables.

They are written with the EEPROM locked, so they apply until power-off and wear nothing.
"""

from typing import Literal, NamedTuple

from firmware_limits.floors import TICKS_PER_DEGREE, Floors
from firmware_limits.registers import MODE, PHASE, Feedback

POSITION_MODE, WHEEL_MODE = 0, 1
WheelControl = Literal["lead", "speed"]
# The default, and the range of the config's `position_gain`. LeRobot and XLeRobot use 16, since arms
# tremble at the factory's 32. Under 12, the longest lead cannot carry an outstretched arm.
POSITION_GAIN, POSITION_GAINS = 16, (12, 32)
# Bit 2 keeps the speed unit, bit 3 the meaning of speed 0, and bit 4 (multi-turn) must be clear.
_PHASE_SET, _PHASE_CLEAR, _ZERO_IS_UNLIMITED = 0b01100, 0b10000, 0b01000
# A led wheel has the factory's gain, since at 16 it would trail its target by 20 mm more. Its goals count
# in steps of 16 ticks, which is about a millimetre, so that they reach 128 turns.
LEAD_GAIN, LEAD_MULTIPLIER = 32, 16


class Setting(NamedTuple):
    name: str
    address: int
    size: int
    value: int

    def found_in(self, registers: bytes) -> int:
        return int.from_bytes(registers[self.address : self.address + self.size], "little")


# This caps register 41, and batches leave the factory with as little as 50. It lies beyond the settings
# that are audited, but 41 reads back capped, and so shows it on every tick.
ACCELERATION_CAP = Setting("acceleration cap", 85, 1, 254)


def profile(
    floors: Floors, travel: tuple[int, int] | None, phase: int, gain: int = POSITION_GAIN, led: bool = False
) -> list[Setting]:
    """The settings for a joint with this calibrated travel in ticks, or for a wheel (None).

    `phase` is the servo's own value: its other bits describe the motor's wiring and must stay.
    `led` matters only to a wheel, whose settings must then never be saved: a restart has to undo them.
    """
    led = led and travel is None
    if led:
        travel, gain = (0, 0), LEAD_GAIN  # equal limits are none
    settings = [
        Setting("reply delay", 7, 1, 0),
        Setting("max temperature", 13, 1, int(floors.max_temperature_c) + 5),
        Setting("phase", 18, 1, (phase | _PHASE_SET) & ~(_PHASE_CLEAR | led * _ZERO_IS_UNLIMITED)),
        Setting("faults that unload", 19, 1, 44),  # heat, current, overload
        Setting("trip current", 28, 2, 310),
        Setting("angle multiplier", 30, 1, LEAD_MULTIPLIER if led else 1),
        Setting("mode", 33, 1, WHEEL_MODE if travel is None else POSITION_MODE),
        Setting("overload threshold", 36, 1, 80),
    ]
    if travel is None:
        return [*settings, Setting("wheel P gain", 37, 1, 10), Setting("wheel I gain", 39, 1, 200)]
    return [
        *settings,
        Setting("min position", 9, 2, travel[0]),
        Setting("max position", 11, 2, travel[1]),
        Setting("P gain", 21, 1, gain),
        Setting("D gain", 22, 1, 32),
        Setting("I gain", 23, 1, 0),
    ]


def is_led(settings: bytes | None) -> bool:
    """Of a wheel: it follows a goal, and speed 0 is a ramped stop."""
    return (
        settings is not None and settings[MODE] == POSITION_MODE and not settings[PHASE] & _ZERO_IS_UNLIMITED
    )


def stops_at_zero(settings: bytes | None) -> bool:
    """Of a wheel. One that has restarted does not: to it, speed 0 is unlimited."""
    return settings is not None and (settings[MODE] == WHEEL_MODE or is_led(settings))


def has_restarted(seen: Feedback, power_up_effort: int) -> bool:
    """Of a servo that was set up and commanded. A restart is silent, and loses the profile."""
    return not seen.acceleration or (not seen.torque and seen.effort == power_up_effort)


def brakes_as_planned(floors: Floors, seen: Feedback) -> bool:
    """Of a wheel that was set up. Every stopping distance and deadline counts on its whole ramp."""
    return seen.acceleration >= acceleration_register(floors, wheel=True)


def acceleration_register(floors: Floors, wheel: bool) -> int:
    """Register 41, in 100 tick/s². Never 0, which means unlimited and is what a restart leaves.

    A wheel's ramp is the steepest that does not skid (about 1.9 m/s², a guess): it is what brakes
    the base in a stop. The gate holds ordinary driving to the gentler floor.
    """
    return 250 if wheel else int(floors.max_joint_accel_dps2 * TICKS_PER_DEGREE / 100)
