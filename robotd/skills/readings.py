"""A snapshot in public units. Each reader raises Refusal rather than give a stale or unknown value."""

from collections.abc import Callable, Sequence
from math import degrees
from typing import Literal, TypeVar

from msgspec import UNSET, Struct, UnsetType

from robotd.body import kinematics, so101
from robotd.body.calibration import to_degrees
from robotd.common.errors import Refusal
from robotd.dispatch.replies import NoReading, no_reading
from robotd.envelope.messages import ArmView, Grip, Snapshot

_JOINT_NAMES = (*so101.JOINTS[:5], "gripper")

T = TypeVar("T")


class Joints(Struct, frozen=True):
    """LeRobot's degrees, and degrees a second; the gripper, last, runs from 0 (closed) to 100."""

    names: list[str]
    positions: list[float]
    velocities: list[float]


class ArmPose(Struct, frozen=True):
    """The gripper frame, in metres in the arm's own base frame. Forces are estimates, not measurements.

    The doubt in the joints' zeros may put it `doubt_mm` from there. Unless `roll_known`, the roll counts from
    wherever the wrist was held in calibration.
    """

    ok: bool
    x: float
    y: float
    z: float
    pitch: float
    roll: float
    gripper: float
    grip: Grip
    estimated_force_n: float
    estimated_grip_force_n: float
    doubt_mm: int
    roll_known: bool


class MarkerSighting(Struct, frozen=True):
    """What the markers last seen did to the pose, and how far from odometry's they put the robot."""

    result: Literal["confirmed", "corrected", "placed", "disputed"]
    ids: tuple[int, ...]
    offset_m: float
    age_s: float


class BasePose(Struct, frozen=True):
    """Odometry in the floor frame, and velocity in the robot's."""

    ok: bool
    x: float
    y: float
    heading: float
    known: bool
    uncertainty_m: float
    uncertainty_rad: float
    vx: float
    vy: float
    omega: float
    moving: bool
    wheel_temps_c: dict[str, int]
    marker: MarkerSighting | UnsetType = UNSET


class LostBase(Struct, frozen=True):
    """A base that does not know where it is. It has no x or y, so nobody can mistake it for a place."""

    ok: bool
    error: str
    code: str
    detail: str
    known: bool
    vx: float
    vy: float
    omega: float
    moving: bool
    marker: MarkerSighting | UnsetType = UNSET


class HeadPose(Struct, frozen=True):
    """Degrees from straight and level. `positions` has the same two in LeRobot's degrees."""

    pan: float
    tilt: float
    positions: list[float]


def attempt(read: Callable[[], T]) -> T | NoReading:
    try:
        return read()
    except Refusal as refusal:
        return no_reading(refusal.code, refusal.detail)


def joints(snapshot: Snapshot, arm: str) -> Joints:
    view = _arm(snapshot, arm)
    return Joints(
        [f"{arm}_{joint}" for joint in _JOINT_NAMES],
        [*positions(view.joints_rad, view.offsets_rad), _tidy(view.gripper_percent, 2)],
        [*(_angle(q) for q in view.speeds_radps[:5]), _tidy(view.gripper_percent_per_s, 2)],
    )


def arm_pose(snapshot: Snapshot, arm: str) -> ArmPose:
    view = _arm(snapshot, arm)
    x, y, z = (_tidy(value) for value in kinematics.tip(view.joints_rad))
    return ArmPose(
        ok=True,
        x=x,
        y=y,
        z=z,
        pitch=_angle(kinematics.pitch(view.joints_rad)),
        roll=_angle(view.joints_rad[4]),
        gripper=_tidy(view.gripper_percent, 2),
        grip=view.grip,
        estimated_force_n=_tidy(view.estimated_force_n, 1),
        estimated_grip_force_n=_tidy(view.estimated_grip_force_n, 1),
        doubt_mm=round(view.doubt_m * 1000),
        roll_known=view.roll_known,
    )


def base(snapshot: Snapshot) -> BasePose | LostBase:
    view, pose = snapshot.base, snapshot.pose
    if view is None:
        raise _absent("base")
    if not view.fresh:
        raise _stale("base")
    velocity = _tidy(view.vx), _tidy(view.vy), _tidy(view.omega)
    if not pose.known:
        detail = "The robot does not know where it is. The operator can say: `robotd pose X Y HEADING`."
        return LostBase(False, detail, "pose.unknown", detail, False, *velocity, view.moving)
    temperatures = {
        name.removeprefix("base_").removesuffix("_wheel"): servo.temperature_c
        for name, servo in snapshot.servos.items()
        if name.endswith("_wheel")
    }
    place = _tidy(pose.x), _tidy(pose.y), _tidy(pose.heading)
    doubt = _tidy(pose.uncertainty_m), _tidy(pose.uncertainty_rad)
    return BasePose(True, *place, True, *doubt, *velocity, view.moving, temperatures)


def head(snapshot: Snapshot) -> HeadPose:
    if snapshot.head is None:
        raise _absent("head")
    if not snapshot.head.fresh:
        raise _stale("head")
    return head_pose((snapshot.head.pan_rad, snapshot.head.tilt_rad), snapshot.head.offsets_rad)


def head_pose(angles_rad: Sequence[float], offsets_rad: Sequence[float]) -> HeadPose:
    return HeadPose(_angle(angles_rad[0]), _angle(angles_rad[1]), positions(angles_rad, offsets_rad))


def positions(angles_rad: Sequence[float], offsets_rad: Sequence[float]) -> list[float]:
    return [_tidy(angle, 2) for angle in to_degrees(angles_rad, offsets_rad)]


def every_arm(snapshot: Snapshot, read: Callable[[Snapshot, str], T]) -> dict[str, T | NoReading]:
    def one(arm: str) -> T | NoReading:
        return attempt(lambda: read(snapshot, arm))

    return {arm: one(arm) for arm in snapshot.arms}


def _arm(snapshot: Snapshot, arm: str) -> ArmView:
    view = snapshot.arms.get(arm)
    if view is None:
        raise _absent(f"{arm} arm")
    if not view.fresh:
        raise _stale(f"{arm} arm")
    return view


def _absent(limb: str) -> Refusal:
    return Refusal("limb.unknown", f"This robot has no {limb}.")


def _stale(limb: str) -> Refusal:
    return Refusal("reading.stale", f"A servo of the {limb} is not answering. `robotd status` says which.")


def _angle(radians: float) -> float:
    return _tidy(degrees(radians), 2)


def _tidy(value: float, digits: int = 4) -> float:
    """Finer than any encoder here, and never -0.0."""
    return round(value, digits) + 0.0
