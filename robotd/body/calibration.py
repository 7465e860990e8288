"""A servo's calibration, and the map between its ticks and a joint's angle."""

import math
from collections.abc import Iterable

import msgspec

from firmware_limits.jaws import gearing
from robotd.body.description import Motor

MAX_TICK = 4095
MAX_OFFSET = 2047  # From the register table: the homing offset is 11 bits and a sign.
# A turn is 4096 ticks, but LeRobot divides by 4095, and its degrees are the ones callers record and replay.
RAD_PER_TICK = math.tau / MAX_TICK
JAW_SHUT_RAD = math.radians(-10)  # The lower limit of the jaw in the SO-101's URDF.


class MotorCalibration(msgspec.Struct, frozen=True):
    """The servo itself applies `homing_offset`: it is here to be compared with the servo's, not added."""

    id: int
    drive_mode: int
    homing_offset: int
    range_min: int
    range_max: int


class Scale(msgspec.Struct, frozen=True):
    """rad = (tick - zero_tick) * rad_per_tick. That is a joint's true angle, or a gripper's jaw's.

    The true angle is `offset_rad` more than LeRobot's, which callers see.
    """

    zero_tick: float
    rad_per_tick: float
    min_tick: int
    max_tick: int
    offset_rad: float = 0.0

    def to_rad(self, tick: float) -> float:
        return (tick - self.zero_tick) * self.rad_per_tick

    def to_tick(self, rad: float) -> int:
        """The nearest tick, which may lie outside the calibrated range."""
        return round(self.zero_tick + rad / self.rad_per_tick)

    def to_percent(self, rad: float) -> float:
        """LeRobot's gripper reading: 0 shut, 100 open, and clamped to those."""
        share = (self.zero_tick + rad / self.rad_per_tick - self.min_tick) / (self.max_tick - self.min_tick)
        return 100.0 * min(1.0, max(0.0, share if self.rad_per_tick > 0 else 1.0 - share))

    def from_percent(self, percent: float) -> float:
        travel = min(1.0, max(0.0, percent / 100.0)) * (self.max_tick - self.min_tick)
        return self.to_rad(self.min_tick + travel if self.rad_per_tick > 0 else self.max_tick - travel)


def scale_for(motor: Motor, calibration: MotorCalibration, zero_tick: float | None = None) -> Scale:
    """Without the tick of a joint's true zero, it is LeRobot's scale."""
    low, high = calibration.range_min, calibration.range_max
    if motor.role != "gripper":
        middle, rad_per_tick = (low + high) / 2, motor.sign * RAD_PER_TICK
        zero_tick = middle if zero_tick is None else zero_tick
        return Scale(zero_tick, rad_per_tick, low, high, (middle - zero_tick) * rad_per_tick)
    shut_tick, sign = (high, -1) if calibration.drive_mode else (low, 1)
    rad_per_tick = sign * RAD_PER_TICK / gearing((low, high))
    return Scale(shut_tick - JAW_SHUT_RAD / rad_per_tick, rad_per_tick, low, high)


def span_deg(calibration: MotorCalibration) -> float:
    return math.degrees((calibration.range_max - calibration.range_min) * RAD_PER_TICK)


def to_degrees(angles_rad: Iterable[float], offsets_rad: Iterable[float]) -> list[float]:
    """From true angles to LeRobot's degrees, for as many joints as have an offset."""
    return [math.degrees(angle - offset) for angle, offset in zip(angles_rad, offsets_rad, strict=False)]


def from_degrees(degrees: float, offset_rad: float) -> float:
    """From LeRobot's degrees to a true angle."""
    return math.radians(degrees) + offset_rad
