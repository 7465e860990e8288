"""From a pixel to a ray in the room, and back. Plain Python, since the config holds a `Lens`.

Pixels are OpenCV's: (0, 0) is the centre of the top left one. Every frame here, a camera's own
included, has x forward, y left and z up.
"""

from collections.abc import Sequence
from math import asin, atan2, cos, degrees, hypot, pi, radians, sin, tan
from typing import NamedTuple, Self

from msgspec import Struct
from msgspec.structs import replace

from firmware_limits.latch import Cause
from robotd.body import so101
from robotd.body.description import CAMERA_M, Arm, Head, Vec3

Rotation = tuple[Vec3, Vec3, Vec3]  # rows

_UNDISTORT_STEPS = 20


class Transform(NamedTuple):
    """Where a frame stands in its parent. `a @ b` is b's place in a's parent."""

    rotation: Rotation
    origin: Vec3

    @classmethod
    def of(cls, origin: Vec3 = (0, 0, 0), roll: float = 0, pitch: float = 0, yaw: float = 0) -> Self:
        """Radians. Positive pitch is down, and positive yaw is left."""
        cr, sr, cp, sp, cy, sy = cos(roll), sin(roll), cos(pitch), sin(pitch), cos(yaw), sin(yaw)
        rows = (
            (cy * cp, cy * sp * sr - sy * cr, cy * sp * cr + sy * sr),
            (sy * cp, sy * sp * sr + cy * cr, sy * sp * cr - cy * sr),
            (-sp, cp * sr, cp * cr),
        )
        return cls(rows, origin)

    def angles(self) -> Vec3:
        """Roll, pitch and yaw."""
        x, y, z = self.rotation
        return atan2(z[1], z[2]), asin(max(-1.0, min(1.0, -z[0]))), atan2(y[0], x[0])

    def turn(self, vector: Sequence[float]) -> Vec3:
        x, y, z = (row[0] * vector[0] + row[1] * vector[1] + row[2] * vector[2] for row in self.rotation)
        return x, y, z

    def apply(self, point: Sequence[float]) -> Vec3:
        x, y, z = self.turn(point)
        return x + self.origin[0], y + self.origin[1], z + self.origin[2]

    def inverse(self) -> "Transform":
        back = Transform(_transposed(self.rotation), (0, 0, 0))
        return Transform(back.rotation, back.turn([-each for each in self.origin]))

    def __matmul__(self, other: "Transform") -> "Transform":
        x, y, z = map(self.turn, _transposed(other.rotation))
        return Transform(_transposed((x, y, z)), self.apply(other.origin))


def _transposed(rows: Rotation) -> Rotation:
    x, y, z = zip(*rows, strict=True)
    return x, y, z


class Intrinsics(Struct, frozen=True):
    """A pinhole, with OpenCV's distortion: k1, k2, p1, p2, k3."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, float, float, float, float] = (0, 0, 0, 0, 0)

    @classmethod
    def ideal(cls, width: int, height: int, vertical_fov_deg: float) -> Self:
        focal = height / 2 / tan(radians(vertical_fov_deg) / 2)
        return cls(width, height, focal, focal, (width - 1) / 2, (height - 1) / 2)

    def resized(self, width: int, height: int) -> Self | None:
        """None for another shape of picture, which a camera makes by cropping in a way of its own."""
        if width * self.height != height * self.width:
            return None
        k = width / self.width
        cx, cy = (self.cx + 0.5) * k - 0.5, (self.cy + 0.5) * k - 0.5
        return replace(self, width=width, height=height, fx=self.fx * k, fy=self.fy * k, cx=cx, cy=cy)

    def direction(self, u: float, v: float) -> Vec3:
        """The unit vector through a pixel, in the camera's frame."""
        seen_x, seen_y = x, y = (u - self.cx) / self.fx, (v - self.cy) / self.fy
        for _ in range(_UNDISTORT_STEPS if any(self.distortion) else 0):
            scale, dx, dy = self._bend(x, y)
            x, y = (seen_x - dx) / scale, (seen_y - dy) / scale
        length = hypot(1, x, y)
        return 1 / length, -x / length, -y / length

    def pixel(self, point: Vec3) -> tuple[float, float] | None:
        """Where a point in the camera's frame appears, perhaps off the picture. None if it cannot."""
        if point[0] <= 1e-6:
            return None
        x, y = -point[1] / point[0], -point[2] / point[0]
        (k1, k2, _, _, k3), r2 = self.distortion, x * x + y * y
        # Far from the axis the polynomial folds back, and would put the point in the picture again.
        if any(1 + r * (3 * k1 + r * (5 * k2 + r * 7 * k3)) <= 0 for r in (r2 / 4, r2 / 2, r2)):
            return None
        scale, dx, dy = self._bend(x, y)
        return self.cx + self.fx * (x * scale + dx), self.cy + self.fy * (y * scale + dy)

    def _bend(self, x: float, y: float) -> Vec3:
        (k1, k2, p1, p2, k3), r2 = self.distortion, x * x + y * y
        dx, dy = 2 * p1 * x * y + p2 * (r2 + 2 * x * x), p1 * (r2 + 2 * y * y) + 2 * p2 * x * y
        return 1 + r2 * (k1 + r2 * (k2 + r2 * k3)), dx, dy


class Mount(Struct, frozen=True):
    """The camera's place on the head's tilt link, or on a hand.

    `pan_zero_deg` is how far left the head really points when it reads a pan of zero.
    """

    position_m: Vec3
    rpy_deg: Vec3 = (0, 0, 0)
    pan_zero_deg: float = 0.0

    def transform(self) -> Transform:
        return Transform.of(self.position_m, *map(radians, self.rpy_deg))

    @classmethod
    def at(cls, place: Transform, pan_zero_deg: float = 0.0) -> Self:
        roll, pitch, yaw = map(degrees, place.angles())
        return cls(place.origin, (roll, pitch, yaw), pan_zero_deg)

    def rezeroed(self, pan_deg: float, tilt_deg: float) -> Self:
        """The same camera on a head whose angles now read this much more. An unmeasured pan stays so."""
        place = Transform.of(pitch=-radians(tilt_deg)) @ self.transform()
        return self.at(place, self.pan_zero_deg and self.pan_zero_deg - pan_deg)


# From XLeRobot's URDF. The hand's forward offset and pitch are guesses.
HEAD_MOUNT = Mount(CAMERA_M)
HAND_MOUNT = Mount((0.02, 0.0, 0.05), (0.0, 25.0, 0.0))


def drawn_mount(head: Head | None) -> Mount:
    """Of a camera that looks ahead, until it is fitted."""
    return Mount(head.camera_m) if head else HEAD_MOUNT


class Lens(Struct, frozen=True):
    """`error_deg` is how far a ray may be off, as one standard deviation in the robot's frame.

    A head's mount that was fitted has taken up any error in the head's zeros. `head_offsets_deg` then has
    those zeros: the true pan and tilt, less LeRobot's. `denied` is why it is not known where the lens points.
    """

    intrinsics: Intrinsics
    mount: Mount
    error_deg: float
    calibrated: bool = False
    head_offsets_deg: tuple[float, float] | None = None
    denied: Cause | None = None
    rotation: int = 0  # clockwise, of the pictures that it describes


def head_link(head: Head, pan_rad: float, tilt_rad: float) -> Transform:
    """The tilt link, in the robot's frame."""
    return Transform.of(head.mount_m, yaw=pan_rad) @ Transform.of(head.tilt_axis_m, pitch=tilt_rad)


def on_head(head: Head, mount: Mount, pan_rad: float, tilt_rad: float) -> Transform:
    """The head's camera, in the robot's frame."""
    return head_link(head, pan_rad + radians(mount.pan_zero_deg), tilt_rad) @ mount.transform()


def on_hand(arm: Arm, mount: Mount, q: Sequence[float]) -> Transform:
    """A wrist camera, in the robot's frame. The hand's x is along the fingers; z is up at roll -87.2°."""
    return (
        Transform.of(arm.mount_m, yaw=arm.mount_yaw_rad)
        @ Transform.of((so101.PAN_X, 0, 0), yaw=-q[0])
        @ Transform.of((so101.LIFT_U, 0, so101.LIFT_Z), pitch=q[1])
        @ Transform.of((so101.UPPER_ARM[0], 0, so101.UPPER_ARM[1]), pitch=q[2])
        @ Transform.of((so101.FOREARM[0], 0, so101.FOREARM[1]), pitch=q[3])
        @ Transform.of((so101.ROLL_F, so101.ROLL_V, 0), roll=so101.ROLL_ZERO_RAD - q[4] - pi / 2)
        @ mount.transform()
    )


def aim(head: Head, mount: Mount, point: Vec3) -> tuple[float, float]:
    """The pan and tilt, in radians, that centre a point of the robot's frame. No limit is applied."""
    dx, dy, dz = (a - b for a, b in zip(point, head_link(head, 0, 0).origin, strict=True))
    pan, tilt = atan2(dy, dx), atan2(-dz, hypot(dx, dy))
    for _ in range(10):
        x, y, z = on_head(head, mount, pan, tilt).inverse().apply(point)
        pan, tilt = pan + atan2(y, x), tilt + atan2(-z, hypot(x, y))
    return pan, tilt


class Ray(NamedTuple):
    origin: Vec3
    direction: Vec3  # of unit length

    def at(self, distance_m: float) -> Vec3:
        x, y, z = (a + distance_m * b for a, b in zip(self.origin, self.direction, strict=True))
        return x, y, z

    def at_height(self, z_m: float) -> Vec3 | None:
        """Where it meets a level plane, if it ever does."""
        rise, slope = z_m - self.origin[2], self.direction[2]
        return self.at(rise / slope) if rise * slope > 0 else None


class View(NamedTuple):
    """A camera at one instant. `error_rad` is the lens's alone: the base's pose has its own uncertainty."""

    intrinsics: Intrinsics
    camera: Transform
    error_rad: float

    def ray(self, u: float, v: float) -> Ray:
        return Ray(self.camera.origin, self.camera.turn(self.intrinsics.direction(u, v)))

    def ray_at(self, across: float, down: float) -> Ray:
        """For a place given from 0 to 1, as a detector gives it."""
        return self.ray(across * self.intrinsics.width - 0.5, down * self.intrinsics.height - 0.5)

    def pixel(self, point: Sequence[float]) -> tuple[float, float] | None:
        """Where a point appears, perhaps off the picture. None if it cannot."""
        return self.intrinsics.pixel(self.camera.inverse().apply(point))

    def sees(self, point: Sequence[float]) -> bool:
        """Whether the point is in the field of view. Something may still hide it."""
        pixel, size = self.pixel(point), (self.intrinsics.width, self.intrinsics.height)
        return pixel is not None and all(-0.5 <= at <= end - 0.5 for at, end in zip(pixel, size, strict=True))
