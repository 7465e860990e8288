"""Skills that move the arms, the grippers and the head."""

from typing import Annotated

import msgspec
from msgspec import Meta

from robotd.dispatch.handles import Hands, unasked
from robotd.dispatch.ports import Rejected
from robotd.dispatch.registry import SLOWEST, Arguments, Side, Waitable, actuate
from robotd.dispatch.replies import Report
from robotd.envelope.grant import Grant
from robotd.envelope.messages import Snapshot
from robotd.envelope.speeds import LEAST_FORCE_N
from robotd.motion.plan import Plan
from robotd.motion.planner import Planner

_USUAL_FORCE_N = 10.0  # The sidecar's default.

Metres = Annotated[float, Meta(description="Metres, in the arm's own base frame: x forward, y left, z up.")]
Degrees = Annotated[float, Meta(description="Degrees.")]
ToolSpeed = Annotated[float, Meta(ge=SLOWEST, description="The gripper's m/s; clamped to the grant.")]
TurnSpeed = Annotated[float, Meta(ge=SLOWEST, description="Degrees a second; clamped to the grant.")]
Force = Annotated[float, Meta(ge=0, description="Newtons; clamped to the grant. 0 opens; 10 if left out.")]
Push = Annotated[
    float, Meta(ge=LEAST_FORCE_N, description="The most newtons to press with; clamped to the grant.")
]
Ignored = Annotated[float, Meta(description="Accepted for existing clients, and ignored.")]


class OneLimb(Waitable, frozen=True, kw_only=True):
    arm: Side = "left"


class MoveArm(OneLimb, frozen=True, kw_only=True):
    x: Metres
    y: Metres
    z: Metres
    pitch: Annotated[float, Meta(description="Degrees that the fingers point below level.")] | None = None
    roll: Annotated[float, Meta(description="The wrist's roll in degrees.")] | None = None
    speed: ToolSpeed | None = None
    force: Push | None = None
    rx: Ignored | None = None
    ry: Ignored | None = None
    rz: Ignored | None = None


class JointGoals(Arguments, frozen=True, kw_only=True, omit_defaults=True):
    """At least one joint. The others stay where they are."""

    shoulder_pan: Degrees | None = None
    shoulder_lift: Degrees | None = None
    elbow_flex: Degrees | None = None
    wrist_flex: Degrees | None = None
    wrist_roll: Degrees | None = None


class MoveArmJoints(OneLimb, frozen=True, kw_only=True):
    joints: JointGoals
    speed: ToolSpeed | None = None


class MoveHead(Waitable, frozen=True, kw_only=True):
    pan: Degrees
    tilt: Degrees
    speed: TurnSpeed | None = None


class Grasp(OneLimb, frozen=True, kw_only=True):
    force: Force | None = None


class SetGripper(OneLimb, frozen=True, kw_only=True):
    position: Annotated[float, Meta(description="0 is closed and 100 is open.")]


@actuate("move_to", "move_arm_ee", moves="arm")
async def move_arm(hands: Hands, args: MoveArm) -> Report:
    """Move an arm's gripper to a point in that arm's own base frame."""
    return await hands.move(
        lambda planner, grant, now: planner.arm_to_point(
            grant, now, args.arm, args.x, args.y, args.z, args.pitch, args.roll, args.speed, args.force
        )
    )


@actuate(moves="arm")
async def move_arm_joints(hands: Hands, args: MoveArmJoints) -> Report:
    """Move some or all of an arm's five joints to angles in degrees."""
    goals: dict[str, float] = msgspec.to_builtins(args.joints)
    if not goals:
        names = ", ".join(JointGoals.__struct_fields__)
        raise Rejected(400, "request.argument", f"move_arm_joints: `joints` is empty. Give any of {names}.")
    return await hands.move(
        lambda planner, grant, now: planner.arm_to_joints(grant, now, args.arm, goals, args.speed)
    )


@actuate(moves="head")
async def move_head(hands: Hands, args: MoveHead) -> Report:
    """Turn the head to a pan and tilt in degrees."""
    return await hands.move(
        lambda planner, grant, now: planner.head_to(grant, now, args.pan, args.tilt, args.speed), inline=True
    )


@actuate("grasp", moves="gripper")
async def grasp_arm(hands: Hands, args: Grasp) -> Report:
    """Close a gripper until it touches something, then hold with this force."""
    seen = hands.expected_load

    def planning(planner: Planner, grant: Grant, now: Snapshot) -> Plan:
        if args.force is None:
            return unasked(planner.grasp(grant, now, args.arm, _USUAL_FORCE_N, seen), "force")
        return planner.grasp(grant, now, args.arm, args.force, seen)

    return await hands.move(planning)


@actuate(moves="gripper")
async def release_arm(hands: Hands, args: OneLimb) -> Report:
    """Open a gripper, as far as the grant's keep-outs permit."""
    return await hands.move(
        lambda planner, grant, now: planner.gripper_to(grant, now, args.arm, 100.0, release=True)
    )


@actuate(moves="gripper")
async def set_gripper(hands: Hands, args: SetGripper) -> Report:
    """Move a gripper to a position from 0 (closed) to 100 (open)."""
    return await hands.move(
        lambda planner, grant, now: planner.gripper_to(grant, now, args.arm, args.position)
    )


SKILLS = (move_arm, move_arm_joints, move_head, grasp_arm, release_arm, set_gripper)
