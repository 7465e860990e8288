"""Which servos each robot has, on which bus, and where its parts are, as its drawings give them.

`sim.found` makes of one of these a robot as it would be found.
"""

import math
import random
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from sim import geometry
from sim.geometry import Vector

MIDDLE_TICK, LAST_TICK = 2047, 4095

# Folded against the shoulder's and the elbow's stops with the fingers up, where a limp arm stays put.
# Pan and roll are the left arm's; the right arm mirrors them.
_TUCKED_DEG = {
    "shoulder_pan": -15.0,
    "shoulder_lift": -99.8,
    "elbow_flex": 96.6,
    "wrist_flex": -79.0,
    "wrist_roll": -87.2,
    "gripper": 0.0,
}
_MIRRORED_TUCKED_DEG = _TUCKED_DEG | {"shoulder_pan": 15.0, "wrist_roll": 92.8}


@dataclass(frozen=True)
class Joint:
    """Angles are the true ones, which are the URDF's."""

    name: str
    bus: str
    id: int
    stops_rad: tuple[float, float] | None = None  # a wheel has none
    swept_rad: tuple[float, float] | None = None  # what calibration recorded; None is the whole turn
    rest_deg: float = 0.0
    forward: int = 1  # of a wheel: -1 if it is mirrored
    homing_offset: int = 0
    zero_tick: float = LAST_TICK / 2  # what the position register reads at an angle of 0
    residual_deg: float = 0.0  # what a measurement of that zero errs by
    gearing: float = 1.0  # turns of the servo for each of the joint

    @property
    def is_wheel(self) -> bool:
        return self.stops_rad is None

    @property
    def ticks_per_rad(self) -> float:
        """LeRobot's degrees, which divide a turn by 4095, are taken to be a joint's true scale."""
        return (4096 if self.is_wheel else 4095) / math.tau * self.gearing

    @property
    def range_ticks(self) -> tuple[int, int]:
        """The least and the greatest reading of its sweep. One across the seam passes through them all."""
        if self.swept_rad is None:
            return 0, LAST_TICK
        low, high = (round(self.zero_tick + end * self.ticks_per_rad) for end in self.swept_rad)
        return (low, high) if low >= 0 and high <= LAST_TICK else (0, LAST_TICK)

    @property
    def zero_error_deg(self) -> float:
        """LeRobot's degrees, which count from the middle of the range, less the true angle."""
        return math.degrees((self.zero_tick - sum(self.range_ticks) / 2) / self.ticks_per_rad)

    def calibration(self) -> dict[str, int]:
        low, high = self.range_ticks
        offset = self.homing_offset
        return {"id": self.id, "drive_mode": 0, "homing_offset": offset, "range_min": low, "range_max": high}

    def ticks(self, angle_deg: float) -> float:
        """What the position register reads at this angle, but for whole turns."""
        return self.zero_tick + math.radians(angle_deg) * self.ticks_per_rad

    def homed(self, dice: random.Random, crooked_ticks: int) -> "Joint":
        """With the middle of its sweep exactly at the middle of its range, which is arbitrary."""
        offset = dice.choice((-1, 1)) * dice.randint(100, 1900)
        if self.swept_rad is None:
            return replace(self, homing_offset=offset)
        span = round((self.swept_rad[1] - self.swept_rad[0]) * self.ticks_per_rad)
        low = MIDDLE_TICK - span // 2 + dice.randint(-crooked_ticks, crooked_ticks)
        zero = low + span / 2 - sum(self.swept_rad) / 2 * self.ticks_per_rad
        return replace(self, homing_offset=offset, zero_tick=zero)


@dataclass(frozen=True)
class Arm:
    name: str
    prefix: str
    mount_m: Vector
    yaw_rad: float = 0.0

    @property
    def side(self) -> str:
        """What the daemon calls it, and its camera. A lone arm is the left."""
        return "left" if self.name == "arm" else self.name


@dataclass(frozen=True)
class Head:
    pan_m: Vector = (0.022, 0, 0.73)  # on the pan axis
    tilt_m: Vector = (0.031, 0, 0.438)  # from there
    camera_m: Vector = geometry.CAMERAS["head"].position_m  # from the tilt axis


@dataclass(frozen=True)
class Layout:
    """`stands_on` is what carries the arms: XLeRobot's cart, LeKiwi's plates, or a table."""

    joints: tuple[Joint, ...]
    arms: tuple[Arm, ...]
    stands_on: Literal["cart", "plates", "table"]
    head: Head | None = None
    wheel_radius_m: float = 0.05
    track_m: float = 0.45  # of two wheels
    axle_x_m: float = 0.0
    residual_deg: float = 0.0  # the most that any of `measured_zeros` errs by

    @cached_property
    def wheels(self) -> list[Joint]:
        return [joint for joint in self.joints if joint.is_wheel]

    @property
    def buses(self) -> list[str]:
        return list(dict.fromkeys(joint.bus for joint in self.joints))

    def calibration(self) -> dict[str, dict[str, int]]:
        """What LeRobot's calibration file for this robot holds."""
        return {joint.name: joint.calibration() for joint in self.joints}

    def zeros(self) -> dict[str, float]:
        """The tick at which each joint's true angle is 0."""
        return {joint.name: joint.zero_tick for joint in self.joints if not joint.is_wheel}

    def measured_zeros(self) -> dict[str, float]:
        """The same, as `robotd calibrate arm` would leave them."""
        return {joint.name: joint.ticks(joint.residual_deg) for joint in self.joints if not joint.is_wheel}


def _drawn(joint: Joint) -> Joint:
    return joint.homed(random.Random(joint.name), 60)


def _arm(prefix: str, bus: str) -> tuple[Joint, ...]:
    rest, joints = _MIRRORED_TUCKED_DEG if bus == "right" else _TUCKED_DEG, []
    for servo_id, link in enumerate(geometry.ARM, 1):
        swept = None if link.joint == "wrist_roll" else link.limits_rad
        joints.append(Joint(prefix + link.joint, bus, servo_id, link.limits_rad, swept, rest[link.joint]))
    return tuple(map(_drawn, joints))


def _omni_wheels(bus: str) -> tuple[Joint, ...]:
    return tuple(Joint(f"base_{side}_wheel", bus, i) for i, side in enumerate(("left", "back", "right"), 7))


def _both(left_m: Vector, apart_m: float) -> tuple[Arm, Arm]:
    x, y, z = left_m
    return Arm("left", "left_arm_", left_m), Arm("right", "right_arm_", (x, y - apart_m, z))


_LEFT, _RIGHT = _arm("left_arm_", "left"), _arm("right_arm_", "right")
_HEAD = (
    _drawn(Joint("head_motor_1", "left", 7, (-1.57, 1.57), (-1.57, 1.57))),
    _drawn(Joint("head_motor_2", "left", 8, (-0.76, 1.45), (-0.76, 0.76))),
)
_UPPER_BODY = _LEFT + _HEAD + _RIGHT
_TWO_WHEELS = (Joint("base_left_wheel", "right", 9, forward=-1), Joint("base_right_wheel", "right", 10))
_ON_THE_CART = _both(geometry.LEFT_MOUNT_M, 0.266)

LAYOUTS = {
    "xlerobot": Layout(_UPPER_BODY + _TWO_WHEELS, _ON_THE_CART, "cart", Head()),
    "xlerobot-0.4": Layout(
        _UPPER_BODY + _TWO_WHEELS,
        _both((0.09, 0.11, 0.775), 0.22),
        "cart",
        Head((0.103, 0, 1.053), (0, 0, 0.098), (0.025, 0, 0.03)),
        wheel_radius_m=0.0635,
        track_m=0.30,
        axle_x_m=0.15,
    ),
    "xlerobot-omni": Layout(_UPPER_BODY + _omni_wheels("right"), _ON_THE_CART, "cart", Head()),
    # The LeKiwi's mount is a guess.
    "lekiwi": Layout(
        _arm("arm_", "main") + _omni_wheels("main"), (Arm("arm", "arm_", (0.02, 0.0, 0.11)),), "plates"
    ),
    "so101": Layout(_arm("", "main"), (Arm("arm", "", geometry.LEFT_MOUNT_M),), "table"),
    "so101-dual": Layout(_LEFT + _RIGHT, _both(geometry.LEFT_MOUNT_M, 0.30), "table"),
}
