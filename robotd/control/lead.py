"""From where an arm should be to the goals that put it there.

A servo only pushes in proportion to its error, so the goal on the wire leads the reference: by the sag
that the load causes, and by what it takes to overcome friction in the way that the joint is going.
The goal is checked against the grant too: the arm would go there if its load fell away. These loops
run for every joint on every tick, hence comparisons in place of calls.
"""

import math
from collections.abc import Iterator, Sequence

from robotd.body.vectors import Joints
from robotd.control import force, friction
from robotd.control.context import Context
from robotd.control.state import ArmState, Servo
from robotd.envelope.bounds import allowance_for, worsened

TICK_RAD = math.tau / 4096
_LEARNING_PER_S = 3.0  # faster than about 6 rings with a loaded arm's own resonance
_UNSTICKING_PER_S, _UNSTICKING_RAD = 7.0, 7 * TICK_RAD  # a joint that is stuck cannot ring
_CROSSING_PER_S = 4.0
_DEADBAND_RAD = 2.5 * TICK_RAD
_TURNAROUND_RAD = 3 * TICK_RAD  # of the reference, in which the lead for friction builds up
_LEAD_SPEED_RADPS = 0.8
_MAX_LEARNED_RAD = 0.2
_FREE_RAD = math.radians(1.5)
_UNLOADED_S = 0.3
_CUT_S = 0.5  # a bound is still in the way for this long after it has cut a lead short
_BACKING_SHARE, _BACKED_RAD = 0.95, 12 * TICK_RAD
# How far each joint's duty is believed about friction. A payload disturbs those that carry it.
_FRICTION_WEIGHTS = (1.0, 0.15, 0.15, 0.4, 1.0)
_STEADY_TICKS_PER_S = 100


def learn(
    arm: ArmState, servos: Sequence[Servo], errors: Sequence[float], worst: float, before: Joints, dt_s: float
) -> None:
    """Lean on each joint until its error is gone, but never wind up against an obstacle."""
    threshold_n = force.contact_threshold_n(arm.max_force_n, moving=False)
    idle = arm.job is None or arm.job.limp  # one that is about to go limp has a hand on it
    if idle and arm.force_n > 0.6 * threshold_n:
        return
    # An arm that keeps up while it pulls straight upward is carrying something, however heavy.
    light = arm.force_n < 3.0 or arm.force_n < 0.35 * threshold_n
    free = worst < _FREE_RAD and not arm.cut_by and (light or arm.force[2] > 0.8 * arm.force_n)
    learned, unloaded = arm.learned, arm.unloaded
    for joint, error in enumerate(errors):
        servo, stuck_rad = servos[joint], arm.models[joint].stuck_rad
        assist = arm.assist[joint] + (arm.reference[joint] - before[joint]) * stuck_rad / _TURNAROUND_RAD
        if not -_DEADBAND_RAD <= error <= _DEADBAND_RAD and _can_lean(servo, error * arm.lead[joint] < 0):
            if servo.speed:
                change = _LEARNING_PER_S * dt_s * error
            else:
                change = _UNSTICKING_PER_S * dt_s * math.copysign(max(abs(error), _UNSTICKING_RAD), error)
            leaning = assist if error > 0 else -assist
            if not servo.speed and leaning < stuck_rad:
                # Well inside friction's range nothing can move yet, so that part is crossed quickly.
                quick = math.copysign(_CROSSING_PER_S * dt_s * stuck_rad, error)
                assist += change + quick if leaning < stuck_rad / 2 else change
            elif -_MAX_LEARNED_RAD < learned[joint] + change < _MAX_LEARNED_RAD or learned[joint] * error < 0:
                learned[joint] += change
        arm.assist[joint] = stuck_rad if assist > stuck_rad else -stuck_rad if assist < -stuck_rad else assist
        if free:
            unloaded[joint] += (learned[joint] - unloaded[joint]) * dt_s / _UNLOADED_S


def _can_lean(servo: Servo, easing: bool) -> bool:
    assert servo.feedback is not None
    return (easing or servo.feedback.load < servo.effort - 5) and not is_at_its_end(servo)


def is_at_its_end(servo: Servo) -> bool:
    """Its goal can lead it no further, so friction may leave it short of the end of its range."""
    low, high = servo.allowed
    return servo.position < servo.goal >= high or servo.position > servo.goal <= low


def measure_friction(ctx: Context, name: str, servos: Sequence[Servo], before: Joints, span: int) -> None:
    """From each joint that keeps up with a reference whose speed is steady. It stands for `span` ticks."""
    arm, dt_s = ctx.state.arms[name], ctx.robot.period_s
    for joint, scale in enumerate(ctx.robot.arm_scales[name]):
        servo, now = servos[joint], arm.reference[joint]
        speed = (now - before[joint]) / scale.rad_per_tick / dt_s
        lately = (now - arm.recent[0][joint]) / scale.rad_per_tick / dt_s / len(arm.recent)
        if (
            abs(servo.speed) >= _STEADY_TICKS_PER_S
            and abs(speed - lately) < 0.1 * abs(speed)
            and abs(speed - servo.speed) < 0.25 * abs(speed)
        ):
            weight_s = _FRICTION_WEIGHTS[joint] * span * dt_s
            friction.measure(arm.friction, servo, arm.models[joint].weight_nm, weight_s)


def goals(ctx: Context, name: str, servos: Sequence[Servo], moved: bool) -> list[int]:
    """Reference plus lead, in ticks, exactly as the filter will let it out and inside the grant."""
    robot, arm = ctx.robot, ctx.state.arms[name]
    scales, next_goal = robot.arm_scales[name], robot.steps[arm.brisk].next_goal
    for attempt, leads in enumerate(_leads(ctx, arm, moved)):
        ticks, q, changed = [], [], False
        for joint, servo in enumerate(servos):
            scale = scales[joint]
            goal = next_goal(
                servo, round(scale.zero_tick + (arm.reference[joint] + leads[joint]) / scale.rad_per_tick)
            )
            changed = changed or goal != servo.goal
            ticks.append(goal)
            q.append((goal - scale.zero_tick) * scale.rad_per_tick)
        # An arm must always be able to stop pushing, so only its leaning away needs room in the grant.
        exempt = arm.yielding_s and (attempt or arm.grant is None)
        key = _broken(ctx, name, q) if changed and not exempt else None
        if key:
            arm.cut_by, arm.cut_s = key, ctx.state.now_s
            continue
        if changed and arm.resting_s is None and ctx.state.now_s > arm.cut_s + _CUT_S:
            arm.cut_by = None
        arm.lead = leads
        if attempt:
            _forget_unused(arm)
        return ticks
    # No new goal is inside the grant. The last one stands, and a path that outruns it will stall.
    take_from_goals(ctx, name, servos)
    _forget_unused(arm)
    return [servo.goal for servo in servos]


def _leads(ctx: Context, arm: ArmState, moved: bool) -> Iterator[list[float]]:
    """The leads that the arm needs, and then lesser ones for when the grant has no room for those."""
    step = math.inf if arm.yielding_s else _LEAD_SPEED_RADPS * ctx.robot.period_s
    wanted = []
    for joint, lead in enumerate(arm.lead):
        change = arm.models[joint].sag_rad + arm.learned[joint] + arm.assist[joint] - lead
        wanted.append(lead + (step if change > step else -step if change < -step else change))
    yield wanted
    if arm.yielding_s:
        yield [resting(arm, joint) for joint in range(len(wanted))]
    # One joint's lead may be all that is in the way, so each has a turn at changing alone.
    turn, alone = ctx.state.ticks % len(wanted), list(arm.lead)
    alone[turn] = wanted[turn]
    yield alone
    for share in (0.9, 0.6, 0.0) if moved else ():
        yield [share * lead for lead in arm.lead]


def resting_goals(ctx: Context, name: str, servos: Sequence[Servo]) -> list[int]:
    """Friction holds an arm at rest, so its goals change only to keep it cool."""
    arm, ticks = ctx.state.arms[name], [servo.goal for servo in servos]
    if arm.model_age or (cooler := [friction.cooler_goal(servo) for servo in servos]) == ticks:
        return ticks
    q = [scale.to_rad(goal) for scale, goal in zip(ctx.robot.arm_scales[name], cooler, strict=False)]
    leads = [goal - at for goal, at in zip(q, arm.reference, strict=True)]
    if arm.grant is not None and _broken(ctx, name, q):
        return ticks
    arm.lead = leads
    return cooler


def _broken(ctx: Context, name: str, q: list[float]) -> str | None:
    """The key of a bound that these goals would break."""
    arm, world = ctx.state.arms[name], ctx.world(ahead=False)
    assert arm.grant is not None
    q.append(world.arms[name][5])
    breaches = ctx.envelopes.get(arm.grant).arm_breaches(name, q, world, "goal", 0.0)
    if breaches or arm.goal_allowance:
        if key := worsened(breaches, arm.goal_allowance):
            return key
        arm.goal_allowance = allowance_for(breaches, arm.goal_allowance)
    return None


def take_from_goals(ctx: Context, name: str, servos: Sequence[Servo]) -> None:
    """Take the lead to be whatever the goals now have, so that nothing moves."""
    arm, scales = ctx.state.arms[name], ctx.robot.arm_scales[name]
    arm.lead = [k.to_rad(servo.goal) - q for servo, k, q in zip(servos, scales, arm.reference, strict=True)]


def adopt(arm: ArmState) -> None:
    """Of the lead that an arm is found with, only what is too much for its weight shows a payload."""
    arm.learned = [
        math.copysign(max(0.0, abs(lead) - abs(model.sag_rad)), lead) if lead * model.sag_rad > 0 else 0.0
        for lead, model in zip(arm.lead, arm.models, strict=True)
    ]
    arm.unloaded = list(arm.learned)


def _forget_unused(arm: ArmState) -> None:
    """Where the grant cuts a lead short, little is stored up, or the arm would lunge once it had room."""
    for joint, model in enumerate(arm.models):
        unloaded, most = arm.unloaded[joint], model.stuck_rad / 2
        arm.learned[joint] = max(unloaded - most, min(unloaded + most, arm.learned[joint]))


def back_off(ctx: Context, name: str, servos: Sequence[Servo]) -> None:
    """Friction would keep a force locked in, so each joint leans away, almost enough to move in free air.

    An upward pull may be a payload that is heavier than has been learned, so then none leans downward.
    """
    arm = ctx.state.arms[name]
    take_from_goals(ctx, name, servos)
    arm.learned = list(arm.unloaded)
    carrying = arm.force[2] > arm.force_n / 2 or ctx.state.grippers[name].load
    for joint, model in enumerate(arm.models):
        unloaded = arm.unloaded[joint]
        holding = model.sag_rad + unloaded
        away = math.copysign(_BACKING_SHARE * model.stuck_rad, holding - arm.lead[joint])
        if carrying and away * holding < 0 and abs(holding) > abs(away):
            away = 0.0
        elif not carrying and away * unloaded < 0:
            away -= unloaded  # what was learned on the way in was friction, which now acts the other way
        arm.assist[joint] = away


def stop_backing(arm: ArmState, errors: Sequence[float]) -> None:
    """A joint that has come away has nothing left to unlock, and must not go on."""
    for joint, error in enumerate(errors):
        if error * arm.assist[joint] < 0 and abs(error) > _BACKED_RAD:
            arm.assist[joint] = 0.0


def resting(arm: ArmState, joint: int) -> float:
    """The lead that holds this joint's load, without what it has built up against an obstacle.

    Where a bound has left no room for all of that, it is no more than the joint has now.
    """
    lead = arm.lead[joint]
    if arm.grant is None:
        return lead
    holding = arm.models[joint].sag_rad + arm.unloaded[joint]
    return sorted((0.0, holding, lead))[1] if arm.cut_by else holding
