"""What a robot is made of: motors, arms, head, base and the solids of its own body.

Lengths are in the robot frame, which starts on the floor under the robot's centre: x forward, y left, z up.
"""

from typing import Literal

import msgspec

Vec3 = tuple[float, float, float]
Role = Literal["joint", "gripper", "head", "wheel"]

BUILT_IN = ("xlerobot", "xlerobot-0.4", "xlerobot-omni", "lekiwi", "so101", "so101-dual")
HEAD_MOUNT_M = (0.022, 0.0, 0.73)
TILT_AXIS_M = (0.031, 0.0, 0.438)
CAMERA_M = (0.055, 0.02, 0.0225)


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
    """`motors` is (pan, tilt). `mount_m` is on the pan axis, where XLeRobot's URDF puts that joint.

    `tilt_axis_m` is from there, and turns with the pan. `camera_m` is from that, and turns with the tilt.
    """

    motors: tuple[str, str]
    pan_limits_rad: tuple[float, float]
    tilt_limits_rad: tuple[float, float]
    mount_m: Vec3 = HEAD_MOUNT_M
    tilt_axis_m: Vec3 = TILT_AXIS_M
    camera_m: Vec3 = CAMERA_M


class Base(msgspec.Struct, frozen=True):
    """The wheels: (left, right) if differential, or three that roll towards `omni_angles_rad`.

    `axle_x_m` is how far the axle, or the omniwheels' centre, lies ahead of the robot's centre.
    The other kind's figures are zero or empty. `unstated` names those that differ between kits, and that the
    config has not given.
    """

    kind: Literal["differential", "omni"]
    motors: tuple[str, ...]
    wheel_radius_m: float
    track_m: float
    axle_x_m: float
    omni_radius_m: float
    omni_angles_rad: tuple[float, ...]
    mass_kg: float
    unstated: tuple[str, ...] = ()

    @property
    def how_to_state(self) -> str:
        keys = " and ".join(f"`{key}`" for key in self.unstated)
        return f"add {keys} under [body] in the config, or run `robotd setup`"


class Solid(msgspec.Struct, frozen=True):
    """A box that no link may enter. If it is `touchable`, as a table is, calibrated fingers may touch it."""

    name: str
    low_m: Vec3
    high_m: Vec3
    touchable: bool = False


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
