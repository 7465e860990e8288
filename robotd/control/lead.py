"""From where an arm should be to the goals that put it there.

A servo only pushes in proportion to its error, so the goal on the wire leads the reference by the
sag that the load causes. The goal is checked against the grant too: the arm would go there if its
load fell away. These loops run for every joint on every tick, hence comparisons in place of calls.
"""

import math
from collections.abc import Sequence

from robotd.control import force
from robotd.control.context import Context
from robotd.control.state import ArmState, Servo
from robotd.envelope.bounds import allowance_for, worsened

TICK_RAD = math.tau / 4096
_LEARNING_PER_S = 3.0  # faster than about 6 rings with a loaded arm's own resonance
_LEAD_SPEED_RADPS = 0.25
_MAX_LEARNED_RAD = 0.2
_FREE_RAD = math.radians(1.5)
_UNLOADED_S = 0.3


def learn(arm: ArmState, servos: Sequence[Servo], errors: Sequence[float], worst: float, dt_s: float) -> None:
    """Lean on each joint until its error is gone, but never wind up against an obstacle."""
    threshold_n = force.contact_threshold_n(arm.max_force_n, moving=False)
    idle = arm.job is None or arm.job.limp  # one that is about to go limp has a hand on it
    if idle and arm.force_n > 0.6 * threshold_n:
        return
    deadband = (3.5 if idle else 1.5) * TICK_RAD
    # An arm that keeps up while it pulls straight upward is carrying something, however heavy.
    light = arm.force_n < 3.0 or arm.force_n < 0.35 * threshold_n
    free = worst < _FREE_RAD and (light or arm.force[2] > 0.8 * arm.force_n)
    learned, unloaded, gain = arm.learned, arm.unloaded, _LEARNING_PER_S * dt_s
    for joint, error in enumerate(errors):
        if not -deadband <= error <= deadband:
            servo = servos[joint]
            assert servo.feedback is not None
            if servo.feedback.load < servo.effort - 5 or error * arm.lead[joint] < 0:
                grown = learned[joint] + gain * error
                if -_MAX_LEARNED_RAD < grown < _MAX_LEARNED_RAD or grown * error < 0:
                    learned[joint] = grown
        if free:
            unloaded[joint] += (learned[joint] - unloaded[joint]) * dt_s / _UNLOADED_S


def goals(ctx: Context, name: str, servos: Sequence[Servo], moved: bool) -> list[int]:
    """Reference plus lead, in ticks, exactly as the filter will let it out and inside the grant."""
    robot, arm = ctx.robot, ctx.state.arms[name]
    if arm.grant is None and not arm.yielding_s:
        return [servo.goal for servo in servos]
    step = math.inf if arm.yielding_s else _LEAD_SPEED_RADPS * robot.period_s
    scales, next_goal = robot.arm_scales[name], robot.steps.next_goal
    for share in (1.0, 0.9, 0.6, 0.0) if moved else (1.0,):
        ticks, leads, q, changed = [], [], [], False
        for joint, servo in enumerate(servos):
            scale, lead = scales[joint], arm.lead[joint]
            change = arm.models[joint].sag_rad + arm.learned[joint] - lead
            lead = share * (lead + (step if change > step else -step if change < -step else change))
            goal = next_goal(
                servo, round(scale.zero_tick + (arm.reference[joint] + lead) / scale.rad_per_tick)
            )
            changed = changed or goal != servo.goal
            ticks.append(goal)
            leads.append(lead)
            q.append((goal - scale.zero_tick) * scale.rad_per_tick)
        if changed and not arm.yielding_s and not _granted(ctx, name, q):
            continue
        arm.lead = leads
        if share < 1:
            forget_unused(arm)
        return ticks
    # No new goal is inside the grant. The last one stands, and a path that outruns it will stall.
    adopt(ctx, name, servos)
    return [servo.goal for servo in servos]


def _granted(ctx: Context, name: str, q: list[float]) -> bool:
    arm, world = ctx.state.arms[name], ctx.world(ahead=False)
    assert arm.grant is not None
    q.append(world.arms[name][5])
    breaches = ctx.envelopes.get(arm.grant).arm_breaches(name, q, world, "goal", 0.0)
    if breaches or arm.goal_allowance:
        if worsened(breaches, arm.goal_allowance):
            return False
        arm.goal_allowance = allowance_for(breaches, arm.goal_allowance)
    return True


def adopt(ctx: Context, name: str, servos: Sequence[Servo]) -> None:
    """Take the lead to be whatever the goals now have, so that nothing moves."""
    arm, scales = ctx.state.arms[name], ctx.robot.arm_scales[name]
    arm.lead = [k.to_rad(servo.goal) - q for servo, k, q in zip(servos, scales, arm.reference, strict=True)]
    forget_unused(arm)


def forget_unused(arm: ArmState) -> None:
    arm.learned = [lead - model.sag_rad for lead, model in zip(arm.lead, arm.models, strict=True)]


def resting(arm: ArmState, joint: int) -> float:
    """The lead that holds this joint's load, without what it has built up against an obstacle."""
    return arm.lead[joint] if arm.grant is None else arm.models[joint].sag_rad + arm.unloaded[joint]
