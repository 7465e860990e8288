"""The description file format (version 1), and the `[body]` overrides that a config lays over it."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from robotd.body.description import (
    BUILT_IN,
    CAMERA_M,
    HEAD_MOUNT_M,
    TILT_AXIS_M,
    Arm,
    Base,
    Description,
    Head,
    Motor,
    Post,
    Role,
    Solid,
)
from robotd.body.so101 import JOINTS
from robotd.common import files
from robotd.common.errors import SetupError
from robotd.common.schema import printable, suggest

# These bounds are guesses, wide for any robot on these servos. They catch millimetres given for metres.
Coordinate = Annotated[float, Meta(ge=-5, le=5)]
Span = Annotated[float, Meta(ge=0.02, le=2)]
Radius = Annotated[float, Meta(ge=0.005, le=0.5)]
Degrees = Annotated[float, Meta(ge=-360, le=360)]
Point = tuple[Coordinate, Coordinate, Coordinate]
Sign = Literal[-1, 1]
ServoId = Annotated[int, Meta(ge=0, le=253)]  # From the protocol: 254 is the broadcast id.
Label = Annotated[str, Meta(min_length=1, max_length=64)]
_FEW = Meta(max_length=16)  # A choice: each solid is checked against every link on every tick.
# Kits that go by this name have had 4-inch and 5-inch wheels, from 0.25 to 0.45 m apart.
_VARYING = {"xlerobot": ("wheel_radius_m", "track_m")}
_NAME = r"[a-z][a-z0-9_]{0,47}"


class _Servo(Struct):
    name: str
    id: ServoId
    sign: Sign = 1


class _Arm(Struct):
    bus: str
    mount_m: Point
    mount_yaw_deg: Degrees = 0.0
    prefix: str = ""
    ids: tuple[ServoId, ServoId, ServoId, ServoId, ServoId, ServoId] = (1, 2, 3, 4, 5, 6)
    signs: tuple[Sign, Sign, Sign, Sign, Sign] = (1, 1, 1, 1, 1)


class _Head(Struct):
    bus: str
    motors: tuple[_Servo, _Servo]
    pan_limits_deg: tuple[Degrees, Degrees]
    tilt_limits_deg: tuple[Degrees, Degrees]
    mount_m: Point = HEAD_MOUNT_M
    tilt_axis_m: Point = TILT_AXIS_M
    camera_m: Point = CAMERA_M


class _Base(Struct):
    kind: Literal["differential", "omni"]
    bus: str
    motors: tuple[_Servo, ...]
    wheel_radius_m: Radius
    mass_kg: Annotated[float, Meta(gt=0, le=500)]
    axle_x_m: Coordinate = 0.0
    track_m: Span | None = None
    omni_radius_m: Span | None = None
    omni_angles_deg: tuple[Degrees, Degrees, Degrees] | None = None


class _Box(Struct):
    name: Label
    low_m: Point
    high_m: Point
    touchable: bool = False


class _Post(Struct):
    name: Label
    a_m: Point
    b_m: Point
    radius_m: Radius


class _Placement(Struct):
    mount_m: Point | None = None
    mount_yaw_deg: Degrees | None = None


class _Mount(Struct):
    arms: dict[str, _Placement] = {}
    posts: Annotated[tuple[_Post, ...], _FEW] | None = None
    head_mount_m: Point | None = None


class _File(Struct):
    version: Literal[1]
    name: Label
    arms: Annotated[dict[str, _Arm], Meta(max_length=4)] = {}
    head: _Head | None = None
    base: _Base | None = None
    boxes: Annotated[tuple[_Box, ...], _FEW] = ()
    posts: Annotated[tuple[_Post, ...], _FEW] = ()
    mounts: dict[str, _Mount] = {}


class _Overrides(Struct):
    mount: str | None = None
    arms: dict[str, _Placement] = {}
    track_m: Span | None = None
    axle_x_m: Coordinate | None = None
    wheel_radius_m: Radius | None = None
    omni_radius_m: Span | None = None
    signs: dict[str, Sign] = {}


def load_description(
    robot: str | os.PathLike[str],
    overrides: Mapping[str, object] | None = None,
    folder: str | os.PathLike[str] = ".",
    *,
    source: str = "config",
) -> Description:
    """A built-in robot, or an owner's file found from `folder`, with a config's `[body]` table applied.

    Raises SetupError. `source` is how messages name the place that the name and overrides came from.
    """
    path = _locate(os.fspath(robot), folder, source)
    label = files.describe("robot description", path)
    file = files.load(path, _File, "robot description")
    body = files.convert(dict(overrides or {}), _Overrides, source, "body")
    file = _with_mount(file, body.mount, label, source)
    file = _with_placements(file, body.arms, f"{source}: `body.arms")
    file = _with_wheels(file, body, source)
    description = _resolve(file, label)
    _check(description, label)
    if description.base and (varying := _VARYING.get(os.fspath(robot))):
        unstated = tuple(key for key in varying if getattr(body, key) is None)
        description = replace(description, base=replace(description.base, unstated=unstated))
    return _with_signs(description, body.signs, source)


def _locate(robot: str, folder: str | os.PathLike[str], source: str) -> Path:
    if robot in BUILT_IN:
        return Path(__file__).with_name("robots") / f"{robot}.toml"
    if "." not in robot and "/" not in robot:
        raise SetupError(
            f'{source}: `robot` is "{printable(robot)}", which is neither a built-in robot nor the path of '
            f"a .toml or .json description. {suggest(robot, BUILT_IN)}"
        )
    return files.resolve(robot, folder, f"{source}: `robot`")


def _with_mount(file: _File, name: str | None, label: str, source: str) -> _File:
    if name is None:
        return file
    if name not in file.mounts:
        raise SetupError(
            f'{source}: `body.mount` is "{printable(name)}", but this robot has no such mount. '
            f"{suggest(name, file.mounts)}"
        )
    mount = file.mounts[name]
    file = _with_placements(file, mount.arms, f"{label}: `mounts.{printable(name)}.arms")
    if file.head and mount.head_mount_m:
        file = replace(file, head=replace(file.head, mount_m=mount.head_mount_m))
    return file if mount.posts is None else replace(file, posts=mount.posts)


def _with_placements(file: _File, placements: dict[str, _Placement], where: str) -> _File:
    arms = dict(file.arms)
    for name, placement in placements.items():
        if name not in arms:
            raise SetupError(f"{where}.{printable(name)}` is not an arm of this robot. {suggest(name, arms)}")
        arms[name] = replace(arms[name], **{k: v for k, v in asdict(placement).items() if v is not None})
    return replace(file, arms=arms)


def _with_wheels(file: _File, body: _Overrides, source: str) -> _File:
    for key in ("track_m", "axle_x_m", "wheel_radius_m", "omni_radius_m"):
        if (value := getattr(body, key)) is None:
            continue
        if file.base is None or getattr(file.base, key) is None:
            has = "no wheels" if file.base is None else f"{file.base.kind} wheels"
            raise SetupError(f"{source}: `body.{key}` does not apply to a robot with {has}. Remove it.")
        file = replace(file, base=replace(file.base, **{key: value}))
    return file


def _with_signs(description: Description, signs: dict[str, Sign], source: str) -> Description:
    motors = {motor.name: motor for motor in description.motors}
    for name, sign in signs.items():
        where = f"{source}: `body.signs.{printable(name)}`"
        if name not in motors:
            raise SetupError(f"{where} is not a motor of this robot. {suggest(name, motors)}")
        if motors[name].role == "gripper":
            raise SetupError(f"{where}: a gripper takes no sign. Set its drive_mode in the calibration.")
        motors[name] = replace(motors[name], sign=sign)
    return replace(description, motors=tuple(motors.values()))


def _resolve(file: _File, label: str) -> Description:
    motors: list[Motor] = []
    arms = {}
    for name, arm in file.arms.items():
        names = tuple(arm.prefix + joint for joint in JOINTS)
        for motor, servo_id, sign in zip(names, arm.ids, (*arm.signs, 1), strict=True):
            motors.append(Motor(motor, arm.bus, servo_id, "gripper" if motor == names[-1] else "joint", sign))
        arms[name] = Arm(name, arm.mount_m, math.radians(arm.mount_yaw_deg), names)
    parts: tuple[tuple[_Head | _Base | None, Role], ...] = ((file.head, "head"), (file.base, "wheel"))
    for part, role in parts:
        if part is not None:
            motors += [Motor(servo.name, part.bus, servo.id, role, servo.sign) for servo in part.motors]
    return Description(
        name=file.name,
        motors=tuple(motors),
        arms=arms,
        head=None if file.head is None else _head(file.head, label),
        base=None if file.base is None else _base(file.base, label),
        boxes=tuple(Solid(box.name, box.low_m, box.high_m, box.touchable) for box in file.boxes),
        posts=tuple(Post(post.name, post.a_m, post.b_m, post.radius_m) for post in file.posts),
    )


def _head(head: _Head, label: str) -> Head:
    limits = []
    for axis, (low, high) in (("pan", head.pan_limits_deg), ("tilt", head.tilt_limits_deg)):
        if low >= high:
            raise SetupError(f"{label}: `head.{axis}_limits_deg` is [{low:g}, {high:g}]. Give [low, high].")
        limits.append((math.radians(low), math.radians(high)))
    motors = head.motors[0].name, head.motors[1].name
    return Head(motors, limits[0], limits[1], head.mount_m, head.tilt_axis_m, head.camera_m)


def _base(base: _Base, label: str) -> Base:
    omni = base.kind == "omni"
    for key, needed in (("track_m", not omni), ("omni_radius_m", omni), ("omni_angles_deg", omni)):
        if (getattr(base, key) is not None) != needed:
            raise SetupError(f"{label}: {'add' if needed else 'remove'} `base.{key}` for {base.kind} wheels.")
    if len(base.motors) != (3 if omni else 2):
        wanted = "three, in the order of omni_angles_deg" if omni else "two: left, then right"
        raise SetupError(f"{label}: `base.motors` lists {len(base.motors)} wheels. List {wanted}.")
    angles = tuple(math.radians(angle) for angle in base.omni_angles_deg or ())
    # This sum is the determinant of the wheel equations: 2.6 when evenly spread, 0 when they cannot steer.
    if omni and abs(sum(math.sin(angles[i] - angles[i - 1]) for i in range(3))) < 0.1:
        raise SetupError(f"{label}: `base.omni_angles_deg` are too alike to steer by. Check each direction.")
    names = tuple(servo.name for servo in base.motors)
    track, radius = base.track_m or 0.0, base.omni_radius_m or 0.0
    return Base(base.kind, names, base.wheel_radius_m, track, base.axle_x_m, radius, angles, base.mass_kg)


def _check(robot: Description, label: str) -> None:
    if not robot.motors:
        raise SetupError(f"{label} has no motors. Add an arm, a head or a base.")
    for name in (*robot.arms, *robot.buses, *(motor.name for motor in robot.motors)):
        if not re.fullmatch(_NAME, name):
            raise SetupError(
                f'{label}: "{printable(name)}" cannot name an arm, bus or motor. Start with a lower-case '
                "letter, and use up to 48 lower-case letters, digits and underscores."
            )
    for name in ("head", "base"):
        if name in robot.arms:
            raise SetupError(f"{label}: `arms.{name}` takes the name of another limb. Rename the arm.")
    for name in (robot.name, *(box.name for box in robot.boxes), *(post.name for post in robot.posts)):
        if not name.isprintable():
            raise SetupError(f'{label}: the name "{printable(name)}" holds a control character. Retype it.')
    for index, motor in enumerate(robot.motors):
        for other in robot.motors[:index]:
            if other.name == motor.name:
                raise SetupError(f"{label}: two motors are named {motor.name}. Give each arm its own prefix.")
            if (other.bus, other.id) == (motor.bus, motor.id):
                raise SetupError(
                    f'{label}: {other.name} and {motor.name} both have id {motor.id} on bus "{motor.bus}". '
                    "Give each its own."
                )
    for box in robot.boxes:
        if any(low > high for low, high in zip(box.low_m, box.high_m, strict=True)):
            raise SetupError(f'{label}: box "{box.name}" has low_m above high_m on an axis. Swap them.')
