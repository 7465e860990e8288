"""Skills that move the base."""

from typing import Annotated

from msgspec import Meta

from robotd.dispatch.handles import Hands, unasked
from robotd.dispatch.registry import SLOWEST, Moving, Waitable, actuate
from robotd.dispatch.replies import Report
from robotd.envelope.grant import Grant
from robotd.envelope.messages import Snapshot
from robotd.motion.plan import Clamp, Plan
from robotd.motion.planner import Planner

_USUAL_SPEED_MPS = 0.3  # The sidecar's default.

Floor = Annotated[float, Meta(description="Metres, in the floor frame.")]
Speed = Annotated[float, Meta(ge=SLOWEST, description="m/s; clamped to the grant. 0.3 if left out.")]


class MoveBase(Waitable, frozen=True, kw_only=True):
    x: Floor
    y: Floor
    heading: Annotated[float, Meta(description="Radians anticlockwise from +x, to end facing.")] | None = None
    speed: Speed | None = None
    reverse: Annotated[bool, Meta(description="Drive there backwards.")] = False


class BaseVelocity(Moving, frozen=True, kw_only=True):
    vx: Annotated[float, Meta(description="m/s forward.")] = 0.0
    vy: Annotated[float, Meta(description="m/s to the left; omniwheels only.")] = 0.0
    omega: Annotated[float, Meta(description="rad/s anticlockwise.")] = 0.0
    duration_s: Annotated[float, Meta(gt=0, description="How long it lasts; at most 0.25.")] | None = None


@actuate(moves="base")
async def move_base(hands: Hands, args: MoveBase) -> Report:
    """Turn, drive straight to a point on the floor, then turn to the heading if one is given."""

    def planning(planner: Planner, grant: Grant, now: Snapshot) -> Plan:
        speed = args.speed or _USUAL_SPEED_MPS
        plan = planner.drive_to(grant, now, args.x, args.y, args.heading, speed, args.reverse)
        return unasked(plan, "speed") if args.speed is None else plan

    return await hands.move(planning)


@actuate(moves="base")
async def set_base_velocity(hands: Hands, args: BaseVelocity) -> Report:
    """Drive at this velocity for 250 ms. Repeat it to keep going; silence stops the base."""

    def planning(planner: Planner, grant: Grant, now: Snapshot) -> Plan:
        plan = planner.drive_velocity(grant, now, args.vx, args.vy, args.omega, hands.caller.operator)
        asked_s = args.duration_s or plan.timeout_s
        if asked_s <= plan.timeout_s:
            return Plan(plan.motion, plan.clamped, asked_s, asked_s)
        clamp = Clamp(asked_s, plan.timeout_s, "the lifetime of a streamed command")
        return Plan(plan.motion, plan.clamped | {"duration_s": clamp}, plan.expected_s, plan.timeout_s)

    return await hands.move(planning, inline=True)


SKILLS = (move_base, set_base_velocity)
