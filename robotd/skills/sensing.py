"""Skills that read the robot's own body and the caller's own grant."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from firmware_limits.latch import Cause, State
from robotd.dispatch.battery import Battery, Gauge
from robotd.dispatch.handles import Senses
from robotd.dispatch.registry import Arguments, Side, sense
from robotd.dispatch.replies import NoReading
from robotd.envelope.capsule import to_capsule
from robotd.envelope.messages import Snapshot
from robotd.skills import readings
from robotd.skills.readings import ArmPose, BasePose, HeadPose, Joints, LostBase, MarkerSighting


class OneArm(Arguments, frozen=True, kw_only=True):
    arm: Side = "left"


class GrantReading(Struct, frozen=True):
    """The caller's grant, already within the owner's ceiling, in the terms of a grant file."""

    ok: bool
    arms: dict[str, Any]
    grippers: dict[str, float]
    bases: dict[str, Any]
    head: dict[str, Any] | None
    keep_out: list[dict[str, Any]]
    skills: list[str]
    name: str


class Observation(Struct, frozen=True):
    """Every limb at one instant. `base` and `head` are null on a robot without them.

    `denied` has the limbs that may not move until they are calibrated, each with the step that does it.
    """

    ok: bool
    state: State
    cause: Cause | None
    joints: dict[str, Joints | NoReading]
    arms: dict[str, ArmPose | NoReading]
    base: BasePose | LostBase | NoReading | None
    head: HeadPose | NoReading | None
    busy: dict[str, str]
    battery: Battery | None
    denied: dict[str, Cause]


@dataclass
class Landmarks:
    """A feature that corrects the pose sets `last`, for `read_base` to tell of it."""

    last: Callable[[], MarkerSighting | None] = lambda: None


def observation(snapshot: Snapshot, battery: Battery | None = None) -> Observation:
    return Observation(
        ok=True,
        state=snapshot.state,
        cause=snapshot.cause,
        joints=readings.every_arm(snapshot, readings.joints),
        arms=readings.every_arm(snapshot, readings.arm_pose),
        base=readings.attempt(lambda: readings.base(snapshot)) if snapshot.base else None,
        head=readings.attempt(lambda: readings.head(snapshot)) if snapshot.head else None,
        busy=snapshot.busy,
        battery=battery,
        denied=snapshot.denied,
    )


@sense
async def read_joints(senses: Senses, args: OneArm) -> Joints:
    """An arm's six joints: measured angles in degrees, and the gripper from 0 to 100."""
    return readings.joints(senses.snapshot(), args.arm)


@sense
async def read_arm_pose(senses: Senses, args: OneArm) -> ArmPose:
    """Where an arm's gripper is, in metres in that arm's own base frame."""
    return readings.arm_pose(senses.snapshot(), args.arm)


@sense
async def read_base(senses: Senses, args: Arguments, landmarks: Landmarks) -> BasePose | LostBase:
    """Where the base is on the floor, by its wheel encoders and any markers, and how sure that is."""
    reading, marker = readings.base(senses.snapshot()), landmarks.last()
    return replace(reading, marker=marker) if marker else reading


@sense
async def read_grant(senses: Senses, args: Arguments) -> GrantReading:
    """What this caller may do: skills, boxes, keep-outs, speeds and forces."""
    grant = senses.caller.grant
    given = to_capsule(grant)["actuation"]
    return GrantReading(
        ok=True,
        arms=given["arms"],
        grippers=grant.grippers,
        bases=given["bases"],
        head=given.get("head"),
        keep_out=given["keep_out"],
        skills=given["skills"],
        name=grant.name,
    )


@sense
async def observe(senses: Senses, args: Arguments, battery: Gauge) -> Observation:
    """The robot's state, its battery and every limb, at one instant."""
    return observation(senses.snapshot(), battery.reading)


SKILLS = (read_joints, read_arm_pose, read_base, read_grant, observe)
