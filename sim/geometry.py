"""The SO-101 chain as its maker's URDF gives it, and where the XLeRobot carries two of them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

Vector = tuple[float, float, float]
Pose = tuple[float, float, float]  # x and y in metres, heading in radians
_PI, _HALF = math.pi, math.pi / 2


class Link(NamedTuple):
    """A joint, which turns about its own z, and the link it carries."""

    joint: str
    xyz_m: Vector
    rpy_rad: Vector
    limits_rad: tuple[float, float]
    mass_kg: float
    centre_m: Vector  # estimated: most of a link's mass is the next joint's servo


ARM = (
    Link(
        "shoulder_pan",
        (0.0388353, 0, 0.0624),
        (_PI, 0, -_PI),
        (-1.91986, 1.91986),
        0.100,
        (-0.031, 0, -0.025),
    ),
    Link(
        "shoulder_lift",
        (-0.0303992, -0.0182778, -0.0542),
        (-_HALF, -_HALF, 0),
        (-1.74533, 1.74533),
        0.103,
        (-0.090, -0.008, 0.018),
    ),
    Link("elbow_flex", (-0.11257, -0.028, 0), (0, 0, _HALF), (-1.69, 1.69), 0.104, (-0.098, 0.003, 0.018)),
    Link("wrist_flex", (-0.1349, 0.0052, 0), (0, 0, -_HALF), (-1.65806, 1.65806), 0.079, (0, -0.039, 0.028)),
    Link(
        "wrist_roll",
        (0, -0.0611, 0.0181),
        (_HALF, 0.0486795, _PI),
        (-2.74385, 2.84121),
        0.087,
        (0, 0, -0.025),
    ),
    Link(
        "gripper",
        (0.0202, 0.0188, -0.0234),
        (_HALF, 0, 0),
        (-0.174533, 1.74533),
        0.012,
        (-0.002, -0.030, 0.019),
    ),
)
GRIPPER_FRAME_M: Vector = (-0.0079, -0.000218, -0.0981274)  # on the wrist_roll link
# The lowest parts of a hand that hangs down: how many joints carry each, its centre, and its radius.
FINGERTIPS: tuple[tuple[int, Vector, float], ...] = (
    (5, (-0.0114, 0, -0.0995), 0.0075),
    (6, (-0.0088, -0.078, 0.019), 0.0065),
)

LEFT_MOUNT_M: Vector = (0.065, 0.133, 0.760)
OMNI_RADIUS_M = 0.125
OMNI_ROLLING_DEG = (150, -90, 30)  # where the left, back and right wheels roll towards
# What the arms stand on, as ranges of x, y and z in the robot frame. LeKiwi's is a guess.
DECKS_M = {
    "cart": ((-0.1575, 0.1575), (-0.2025, 0.2025), (0.10, 0.76)),
    "plates": ((-0.12, 0.12), (-0.12, 0.12), (0.03, 0.11)),
    "table": ((-0.45, 0.62), (-0.72, 0.69), (0.72, 0.76)),
}


class Camera(NamedTuple):
    """On the head's tilt link, or on a hand whose x is along the fingers and whose z is the roll link's y."""

    position_m: Vector
    pitch_deg: float
    fov_deg: float  # vertical


CAMERAS = {"head": Camera((0.055, 0.02, 0.0225), 0, 70), "hand": Camera((0.02, 0, 0.05), 25, 80)}


def _turn(a: float, b: float, angle_rad: float) -> tuple[float, float]:
    cos, sin = math.cos(angle_rad), math.sin(angle_rad)
    return a * cos - b * sin, a * sin + b * cos


def to_arm_frame(angles_rad: Sequence[float], point_m: Vector = GRIPPER_FRAME_M) -> Vector:
    """A point on the link after the last of these joints, in the arm's base frame."""
    x, y, z = point_m
    for link, angle in reversed(list(zip(ARM, angles_rad, strict=False))):
        x, y = _turn(x, y, angle)
        y, z = _turn(y, z, link.rpy_rad[0])
        z, x = _turn(z, x, link.rpy_rad[1])
        x, y = _turn(x, y, link.rpy_rad[2])
        x, y, z = x + link.xyz_m[0], y + link.xyz_m[1], z + link.xyz_m[2]
    return x, y, z


def to_robot_frame(mount_m: Vector, yaw_rad: float, point_m: Vector) -> Vector:
    """From the base frame of an arm that is mounted so."""
    x, y = _turn(point_m[0], point_m[1], yaw_rad)
    return mount_m[0] + x, mount_m[1] + y, mount_m[2] + point_m[2]


def to_floor_frame(pose: Pose, point_m: Vector) -> Vector:
    x, y = _turn(point_m[0], point_m[1], pose[2])
    return pose[0] + x, pose[1] + y, point_m[2]
