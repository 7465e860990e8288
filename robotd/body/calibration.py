"""A servo's calibration, and the map between its ticks and a joint's angle."""

import math

import msgspec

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
    """rad = (tick - zero_tick) * rad_per_tick. For a gripper that is the jaw's angle."""

    zero_tick: float
    rad_per_tick: float
    min_tick: int
    max_tick: int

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


def scale_for(motor: Motor, calibration: MotorCalibration) -> Scale:
    low, high = calibration.range_min, calibration.range_max
    if motor.role != "gripper":
        return Scale((low + high) / 2, motor.sign * RAD_PER_TICK, low, high)
    shut_tick, rad_per_tick = (high, -RAD_PER_TICK) if calibration.drive_mode else (low, RAD_PER_TICK)
    return Scale(shut_tick - JAW_SHUT_RAD / rad_per_tick, rad_per_tick, low, high)
