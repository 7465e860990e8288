"""What a robot is made of: motors, arms, head, base and the solids of its own body.

Lengths are in the robot frame, which starts on the floor under the robot's centre: x forward, y left, z up.
"""

from typing import Literal

import msgspec

Vec3 = tuple[float, float, float]
Role = Literal["joint", "gripper", "head", "wheel"]

BUILT_IN = ("xlerobot", "xlerobot-omni", "lekiwi", "so101", "so101-dual")
HEAD_MOUNT_M = (0.022, 0.0, 0.73)


class Motor(msgspec.Struct, frozen=True):
    """One servo. `sign` is -1 where its ticks count against the model's positive direction."""

    name: str
    bus: str
    id: int
    role: Role
    sign: int = 1


class Arm(msgspec.Struct, frozen=True):
    """An SO-101. `motors` has six names, from shoulder_pan to gripper."""

    name: str
    mount_m: Vec3
    mount_yaw_rad: float
    motors: tuple[str, ...]


class Head(msgspec.Struct, frozen=True):
    """`motors` is (pan, tilt). `mount_m` is on the pan axis, where XLeRobot's URDF puts that joint."""

    motors: tuple[str, str]
    pan_limits_rad: tuple[float, float]
    tilt_limits_rad: tuple[float, float]
    mount_m: Vec3 = HEAD_MOUNT_M


class Base(msgspec.Struct, frozen=True):
    """The wheels: (left, right) if differential, or three that roll towards `omni_angles_rad`.

    `axle_x_m` is how far the axle, or the omniwheels' centre, lies ahead of the robot's centre.
    The other kind's figures are zero or empty.
    """

    kind: Literal["differential", "omni"]
    motors: tuple[str, ...]
    wheel_radius_m: float
    track_m: float
    axle_x_m: float
    omni_radius_m: float
    omni_angles_rad: tuple[float, ...]
    mass_kg: float


class Solid(msgspec.Struct, frozen=True):
    """A box that no link may enter."""

    name: str
    low_m: Vec3
    high_m: Vec3


class Post(msgspec.Struct, frozen=True):
    """A capsule that no link may enter."""

    name: str
    a_m: Vec3
    b_m: Vec3
    radius_m: float


class Description(msgspec.Struct, frozen=True):
    """A whole robot. `motors` is in LeRobot's order: arms, head, wheels."""

    name: str
    motors: tuple[Motor, ...]
    arms: dict[str, Arm]
    head: Head | None
    base: Base | None
    boxes: tuple[Solid, ...]
    posts: tuple[Post, ...]

    @property
    def buses(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(motor.bus for motor in self.motors))
