"""Which servos each robot has, on which bus, and how LeRobot left them calibrated."""

import math
import random
from dataclasses import dataclass
from functools import cached_property

from sim import geometry
from sim.geometry import Vector

# Folded against the shoulder's and the elbow's stops with the fingers up, where a limp arm stays put.
# Pan and roll are the left arm's; the right arm mirrors them.
_REST_DEG = {
    "shoulder_pan": -15.0,
    "shoulder_lift": -99.8,
    "elbow_flex": 96.6,
    "wrist_flex": -79.0,
    "wrist_roll": -87.2,
    "gripper": 0.0,
}
_MIRRORED_REST_DEG = _REST_DEG | {"shoulder_pan": 15.0, "wrist_roll": 92.8}


@dataclass(frozen=True)
class Joint:
    name: str
    bus: str
    id: int
    stops_rad: tuple[float, float] | None = None  # a wheel has none
    swept_rad: tuple[float, float] | None = None  # what calibration recorded; None is the whole turn
    rest_deg: float = 0.0
    forward: int = 1  # of a wheel: -1 if it is mirrored

    @property
    def is_wheel(self) -> bool:
        return self.stops_rad is None

    @property
    def ticks_per_rad(self) -> float:
        """LeRobot's degrees, which divide a turn by 4095, are taken to be a joint's true angle."""
        return (4096 if self.is_wheel else 4095) / math.tau

    def calibration(self) -> dict[str, int]:
        """Arbitrary like a real robot's, but the same on every run."""
        dice = random.Random(self.name)
        offset = 0 if self.is_wheel else dice.choice((-1, 1)) * dice.randint(100, 1900)
        low, high = 0, 4095
        if self.swept_rad:
            span = round((self.swept_rad[1] - self.swept_rad[0]) * self.ticks_per_rad)
            low = 2047 - span // 2 + dice.randint(-60, 60)
            high = low + span
        return {"id": self.id, "drive_mode": 0, "homing_offset": offset, "range_min": low, "range_max": high}

    def ticks(self, angle_deg: float) -> float:
        """What the position register reads at this angle."""
        calibration = self.calibration()
        middle_rad = sum(self.swept_rad) / 2 if self.swept_rad else 0.0
        middle = (calibration["range_min"] + calibration["range_max"]) / 2
        return middle + (math.radians(angle_deg) - middle_rad) * self.ticks_per_rad


@dataclass(frozen=True)
class Arm:
    name: str
    prefix: str
    mount_m: Vector


@dataclass(frozen=True)
class Layout:
    joints: tuple[Joint, ...]
    arms: tuple[Arm, ...]

    @cached_property
    def wheels(self) -> list[Joint]:
        return [joint for joint in self.joints if joint.is_wheel]

    @property
    def buses(self) -> list[str]:
        return list(dict.fromkeys(joint.bus for joint in self.joints))


def _arm(prefix: str, bus: str) -> tuple[Joint, ...]:
    rest = _MIRRORED_REST_DEG if bus == "right" else _REST_DEG
    return tuple(
        Joint(
            prefix + link.joint,
            bus,
            servo_id,
            link.limits_rad,
            None if link.joint == "wrist_roll" else link.limits_rad,
            rest[link.joint],
        )
        for servo_id, link in enumerate(geometry.ARM, 1)
    )


def _omni_wheels(bus: str) -> tuple[Joint, ...]:
    return tuple(Joint(f"base_{side}_wheel", bus, i) for i, side in enumerate(("left", "back", "right"), 7))


_LEFT, _RIGHT = _arm("left_arm_", "left"), _arm("right_arm_", "right")
_HEAD = (
    Joint("head_motor_1", "left", 7, (-1.57, 1.57), (-1.57, 1.57)),
    Joint("head_motor_2", "left", 8, (-0.76, 1.45), (-0.76, 0.76)),
)
_TWO_WHEELS = (Joint("base_left_wheel", "right", 9, forward=-1), Joint("base_right_wheel", "right", 10))
_BOTH = (Arm("left", "left_arm_", geometry.LEFT_MOUNT_M), Arm("right", "right_arm_", geometry.RIGHT_MOUNT_M))

LAYOUTS = {
    "xlerobot": Layout(_LEFT + _HEAD + _RIGHT + _TWO_WHEELS, _BOTH),
    "xlerobot-omni": Layout(_LEFT + _HEAD + _RIGHT + _omni_wheels("right"), _BOTH),
    # The LeKiwi's mount is a guess.
    "lekiwi": Layout(_arm("arm_", "main") + _omni_wheels("main"), (Arm("arm", "arm_", (0.0, 0.0, 0.1)),)),
    "so101": Layout(_arm("", "main"), (Arm("arm", "", geometry.LEFT_MOUNT_M),)),
    "so101-dual": Layout(_LEFT + _RIGHT, _BOTH),
}
