"""The base on one tick: ramp the wheels together, brake in time, and stop pushing when held back."""

import math
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from firmware_limits.wishes import Brake, Drive
from robotd.body.vectors import dot, furthest
from robotd.common.errors import Refusal
from robotd.control import arm as arms
from robotd.control import force, traction
from robotd.control.context import Context, end
from robotd.control.state import Doubt, Job, Servo
from robotd.envelope import route
from robotd.envelope.bounds import World, pace, travel_m
from robotd.envelope.messages import STREAM_LIFETIME_S, DriveTo, DriveVelocity, Result
from robotd.envelope.refusals import unknown_pose
from robotd.envelope.speeds import carried_push_n, carrying_share

# Above this share of its free speed a wheel has no torque left to keep pace with its partner.
_USABLE_SPEED = 0.82
# Of the force floor. A wheel that has just been blocked still has some of the effort that turning took.
_USABLE_FORCE = 0.75
_USABLE_PUSH = 0.62  # of what an arm allows; the cart's momentum adds the rest. Fitted with `make force`
_RIPPLE_N = 8.0  # with less in hand, a rolling cart's own rocking passes for a collision; fitted
_STALL_DOUBT_M = 0.01  # wheels skid a little in any collision
_RELAX_S = 0.4
_RETREAT_MPS = 0.05  # for most of that time: about a centimetre
_WARY_M, _WARY_MPS = 0.035, 0.018  # that centimetre again, and as far as an arm gives
_LOCKOUT_S = 1.0  # a stream may not push the same way again until it has let go for this long


def _metres_per_tick(ctx: Context) -> float:
    assert ctx.robot.body.base is not None
    return ctx.robot.body.base.wheel_radius_m * math.tau / 4096


def _arm_budget_n(ctx: Context) -> float:
    """The push that the arms allow. Whoever drives answers for them too, if their grant names them."""
    arms = ctx.state.arms
    return carried_push_n(
        [
            (ctx.robot.doubts[name].furthest_out(arm.ahead), _arm_force_n(ctx, name))
            for name, arm in arms.items()
        ]
    )


def _top_ticks(wheels: Sequence[Servo]) -> float:
    return _USABLE_SPEED * min([w.variant.free_ticks_per_s_per_v * w.voltage_v for w in wheels])


def top_speeds(ctx: Context, budget_n: float | None = None) -> tuple[float, float]:
    """In m/s and rad/s: the floors, less what a weak supply, an extended arm or unstated wheels take away."""
    floors = ctx.robot.floors
    share = carrying_share(_arm_budget_n(ctx) if budget_n is None else budget_n)
    rim_mps = _top_ticks(ctx.servos(ctx.robot.wheels)) * _metres_per_tick(ctx)
    top_mps, top_radps = min(floors.max_base_speed_mps * share, rim_mps), floors.max_base_turn_radps * share
    if (base := ctx.robot.body.base) and base.unstated:
        return min(top_mps, route.CREEP_MPS), min(top_radps, route.CREEP_RADPS)
    return top_mps, top_radps


def begin(ctx: Context, job: Job, motion: DriveTo | DriveVelocity) -> None:
    """Raises Refusal. A refused stream also ends the one before it, which its sender has withdrawn."""
    state, base = ctx.state, ctx.state.base
    if ctx.envelope(job).grant.base is None or ctx.robot.drive is None:
        raise Refusal("grant.limb", "The grant does not cover the base.")
    streamed = isinstance(motion, DriveVelocity)
    slides = isinstance(motion, DriveVelocity) and motion.slide
    if isinstance(motion, DriveVelocity):
        numbers = [motion.vx, motion.vy, motion.omega]
        job.start = replace(job.start, deadline_s=min(job.start.deadline_s, state.now_s + STREAM_LIFETIME_S))
    else:
        numbers = [motion.x, motion.y, motion.heading or 0.0, motion.speed_mps]
    if not all(map(math.isfinite, numbers)):
        raise Refusal("motion.malformed", "The base needs finite numbers.")
    if not state.pose.known and not (streamed and job.start.operator):
        raise unknown_pose()
    if any([arm.job.limp for arm in state.arms.values() if arm.job]):
        raise Refusal("limb.busy", "An arm is being moved by hand, so the base stays where it is.")
    limit = _slide(ctx, job) if slides else None
    try:
        if streamed and not _admit_stream(ctx, job):
            return
    except Refusal:
        if base.job and base.job.start.owner == job.start.owner and _is_stream(base.job):
            end(base.job, "killed", None, "")
        raise
    if base.job and not base.job.answered:
        ending = base.job.ending or ("killed", "motion.replaced", "A newer command took the base.")
        ctx.answer(base.job.start.id, *ending)
    base.job, base.phase = job, route.FACE
    if streamed:
        job.answered = True
        result = Result(
            job.start.id, "accepted", "Driving until this command lapses; send it again to go on."
        )
        if slides:
            twist = ctx.robot.drive.to_twist(_wanted(ctx, job, _arm_budget_n(ctx)))
            result = replace(result, applied={"base": twist}, limits={"base": limit} if limit else {})
        ctx.results.append(result)


def _slide(ctx: Context, job: Job) -> str | None:
    """Give the job the first lesser velocity that is allowed. Returns the code of the bound, if any."""
    assert ctx.robot.drive is not None
    budget_n = _arm_budget_n(ctx)
    wheels = _wanted(ctx, job, budget_n)
    key = _forbidden(ctx, job, wheels)
    if key is None:
        return None
    for twist in _lesser(ctx, *ctx.robot.drive.to_twist(wheels)):
        job.start = replace(job.start, motion=DriveVelocity(*twist, slide=True))
        if not _forbidden(ctx, job, _wanted(ctx, job, budget_n)):
            break
    return ctx.envelope(job).refusal(key, "").code


def _lesser(ctx: Context, vx: float, vy: float, omega: float) -> Iterator[tuple[float, float, float]]:
    """Slower; then along either of the floor's axes, as bounds lie, if the wheels can; then only turning."""
    assert ctx.robot.body.base is not None
    for share in (0.6, 0.3, 0.1):
        yield share * vx, share * vy, share * omega
    if ctx.robot.body.base.kind == "omni":
        c, s = math.cos(ctx.state.pose.heading), math.sin(ctx.state.pose.heading)
        for x, y in sorted(((c, -s), (s, c)), key=lambda axis: -abs(vx * axis[0] + vy * axis[1])):
            yield (vx * x + vy * y) * x, (vx * x + vy * y) * y, omega
    yield 0.0, 0.0, omega
    yield 0.0, 0.0, 0.0


def _is_stream(job: Job) -> bool:
    return isinstance(job.start.motion, DriveVelocity)


def _admit_stream(ctx: Context, job: Job) -> bool:
    base, now_s = ctx.state.base, ctx.state.now_s
    wanted = _wanted(ctx, job, _arm_budget_n(ctx))
    same_way = dot(wanted, base.stalled_along) > 0
    if now_s < base.stalled_until_s and same_way:
        base.stalled_until_s = now_s + _LOCKOUT_S
        detail = "The base is held back in that direction. Drive another way, or pause for a second first."
        ctx.answer(job.start.id, "stalled", "base.blocked", detail)
        return False
    if key := _forbidden(ctx, job, wanted):
        refusal = ctx.envelope(job).refusal(key, "At this speed the base would")
        raise Refusal(refusal.code, f"{refusal.detail} Slow down, or drive another way.")
    return True


def _world(ctx: Context) -> World:
    """The arms as they are, with room for as far as they may yet move before they could rest."""
    now, ahead = ctx.world(ahead=False), ctx.world(ahead=True)
    swing_m = max([travel_m(q, ahead.arms[name]) for name, q in now.arms.items()], default=0.0)
    return now._replace(sweep_m=swing_m * pace(now))


def _forbidden(ctx: Context, job: Job, wheels: Sequence[float]) -> str | None:
    assert ctx.robot.drive is not None
    if not ctx.state.pose.known or not any(wheels):
        return None
    rim_mps = max(map(abs, wheels)) * _metres_per_tick(ctx)
    envelope = ctx.envelope(job)
    world = _world(ctx) if envelope.needs_pose else World({}, ctx.state.pose)
    return route.forbidden_twist(envelope, world, ctx.robot.drive.to_twist(wheels), rim_mps)


def _wanted(ctx: Context, job: Job, budget_n: float) -> tuple[float, ...]:
    """The wheel speeds that this motion asks for, scaled together to fit every limit."""
    robot, state, motion, envelope = ctx.robot, ctx.state, job.start.motion, ctx.envelope(job)
    assert robot.drive and robot.body.base and envelope.grant.base
    if isinstance(motion, DriveTo):
        state.base.phase, twist = route.steer(motion, state.base.phase, state.pose, robot.body.base.axle_x_m)
    else:
        assert isinstance(motion, DriveVelocity)
        twist = (motion.vx, motion.vy, motion.omega)
    wheels = robot.drive.to_wheels(*twist)
    vx, vy, omega = robot.drive.to_twist(wheels)
    top_mps, top_radps = top_speeds(ctx, budget_n)
    # The grant's speed also bounds a turn on the spot, as the speed of the cart's corners.
    top_mps = min(top_mps, envelope.grant.base.max_speed_mps)
    top_radps = min(top_radps, envelope.grant.base.max_speed_mps / route.TURNING_RADIUS_M)
    world = ctx.world(ahead=False) if envelope.needs_pose else World({}, state.pose)
    if not state.pose.known or route.is_outside(envelope, world):
        top_mps, top_radps = min(top_mps, route.CREEP_MPS), min(top_radps, route.CREEP_RADPS)
    excess = max(
        1.0,
        math.hypot(vx, vy) / max(top_mps, 1e-12),
        abs(omega) / max(top_radps, 1e-12),
        max(map(abs, wheels)) / _top_ticks(ctx.servos(robot.wheels)),
        max(map(abs, wheels)) * _metres_per_tick(ctx) / _WARY_MPS if state.base.wary_m else 0.0,
    )
    return tuple([round(speed / excess, 6) for speed in wheels])  # or a denormal would divide by zero later


def _within(value: float, limit: float) -> float:
    """As much of the value as lies between zero and the limit."""
    return 0.0 if value * limit <= 0 else value if abs(value) <= abs(limit) else limit


def _toward(now: Sequence[float], wanted: Sequence[float], step: float) -> tuple[float, ...]:
    if (gap := furthest(now, wanted)) <= step:
        return tuple(wanted)
    return tuple([a + (b - a) * step / gap for a, b in zip(now, wanted, strict=True)])


def _ramp(ctx: Context, wanted: Sequence[float], budget_n: float, ticks: int) -> tuple[float, ...]:
    """First brake away whatever motion is no longer wanted, as hard as on letting go. Only then gain any.

    That goes by the base's motion as well as by each wheel's: from straight ahead to a turn on the spot,
    one wheel ends as fast as it began, and would carry the base on if it kept its speed.
    """
    now, drive = ctx.state.base.wheels, ctx.robot.drive
    assert drive is not None
    per_mps2 = ctx.robot.period_s / _metres_per_tick(ctx)
    kept = drive.to_wheels(*map(_within, drive.to_twist(now), drive.to_twist(wanted)))
    # Rounding must not pass for a change of course.
    kept = tuple([a if abs(b - a) < 1e-3 else b for a, b in zip(now, kept, strict=True)])
    lowest = tuple(map(_within, map(_within, now, wanted), kept))
    if (braked := _toward(now, lowest, route.BRAKING_MPS2 * ticks * per_mps2)) != lowest:
        return braked
    affordable = 0.55 * budget_n / traction.moved_kg(ctx)
    gain_mps2 = min(affordable, 0.75 * ctx.robot.floors.max_base_accel_mps2)
    return _toward(lowest, wanted, gain_mps2 * per_mps2)


def advance(ctx: Context) -> None:
    robot, state, base = ctx.robot, ctx.state, ctx.state.base
    assert robot.drive is not None
    wheels, job, rest = ctx.servos(robot.wheels), base.job, (0.0,) * len(robot.wheels)
    if job:
        ctx.check_time(job)
        if not state.pose.known and not (_is_stream(job) and job.start.operator):
            end(job, "killed", "pose.unknown", unknown_pose().detail)
    if state.resetting:
        return
    if not all([wheel.live for wheel in wheels]):
        base.skipped += 1
        if base.skipped > 3 and any(base.wheels):  # no odometry, so no idea how near a bound is
            base.wheels = rest
            ctx.wishes |= dict.fromkeys(robot.wheels, Brake())
        return
    ticks, base.skipped = 1 + base.skipped, 0  # those without a reading count toward braking
    busy = job or base.relax_s or base.doubt or any(base.wheels)
    if not busy and state.ticks % 10 and not any(map(_turning, wheels)):
        return
    budget_n = _arm_budget_n(ctx)
    if not base.relax_s and (base.doubt or any(base.wheels)):
        _watch(ctx, wheels, budget_n)
    speeds = _ramp(ctx, rest, budget_n, ticks)
    if base.relax_s:
        speeds = base.retreat if base.relax_s > _RELAX_S / 4 else rest
    elif base.doubt:
        if not _is_slowing_for(base.doubt, base.wheels):
            speeds = _backward(ctx, base.doubt.along)
    elif job and not job.ending:
        faster = _ramp(ctx, _wanted(ctx, job, budget_n), budget_n, ticks)
        if key := _forbidden(ctx, job, faster):
            refusal = ctx.envelope(job).refusal(key, "The base was braked, or it would")
            end(job, "killed", refusal.code, refusal.detail)
        else:
            speeds = faster
    base.wheels = speeds
    base.relax_s = max(0.0, base.relax_s - robot.period_s)

    force_n = _force_limit_n(ctx, budget_n)
    for name, speed in zip(robot.wheels, speeds, strict=True):
        ctx.wishes[name] = Drive(speed, force_n)
    if job and not (any(speeds) or base.doubt):
        _finish(ctx, job, wheels)


def _turning(wheel: Servo) -> bool:
    return bool(wheel.speed or wheel.goal_speed or (wheel.feedback and wheel.feedback.goal_speed))


def sweep_m(ctx: Context) -> float:
    """How far any part of the robot could be carried before the base came to rest."""
    wheels, drive = ctx.state.base.wheels, ctx.robot.drive
    if drive is None or not any(wheels):
        return 0.0
    vx, vy, omega = drive.to_twist(wheels)
    time_s = route.braking_time_s(max(map(abs, wheels)) * _metres_per_tick(ctx))
    return (math.hypot(vx, vy) + 0.7 * abs(omega)) * time_s


def _force_limit_n(ctx: Context, budget_n: float) -> float:
    base = ctx.state.base
    if base.relax_s and not any(base.wheels):
        return 0.0
    if base.doubt and not _is_slowing_for(base.doubt, base.wheels):
        return base.doubt.trial_n
    floor_n = ctx.robot.floors.max_base_force_n
    if not any(base.wheels):
        return min(_USABLE_FORCE * floor_n, budget_n)
    if budget_n < math.inf:
        budget_n *= 1 + _turning_share(ctx)  # a gripper has about twice the wheels' lever
        spare_n = traction.spare_n(ctx)
        rocking_n = 0.0 if base.wary_m else min(budget_n + spare_n, _RIPPLE_N)
        budget_n = max(_USABLE_PUSH * budget_n, rocking_n) - spare_n
    return min(floor_n, min(_USABLE_FORCE * floor_n, budget_n) + traction.rolling_n(ctx))


def _turning_share(ctx: Context) -> float:
    """0 when driving straight, 1 when turning on the spot."""
    assert ctx.robot.drive is not None
    wheels = ctx.state.base.wheels
    vx, vy, _ = ctx.robot.drive.to_twist(wheels)
    return max(0.0, 1 - math.hypot(vx, vy) / (max(map(abs, wheels)) * _metres_per_tick(ctx)))


def _arm_force_n(ctx: Context, name: str) -> float:
    job, force_n = ctx.state.base.job, ctx.state.arms[name].max_force_n
    limits = ctx.envelope(job).grant.arms.get(name) if job else None
    return min(force_n, limits.max_force_n) if limits else force_n


def _watch(ctx: Context, wheels: list[Servo], budget_n: float) -> None:
    """Stall on an arm that is pressed into something, or a wheel that is blocked or spinning."""
    state, base = ctx.state, ctx.state.base
    for name, arm in state.arms.items():
        if arm.force_n > force.contact_threshold_n(_arm_force_n(ctx, name), moving=True):
            detail = f"Driving pressed the {name} arm into something (about {arm.force_n:.0f} N, estimated)."
            arms.give_way(ctx, name, "arm.contact", detail)
            along = base.doubt.along if base.doubt else base.wheels
            _stall(ctx, along, "arm.contact", f"{detail} Drive away from it.")
            return
    if doubt := base.doubt:
        obstacle = None if _is_slowing_for(doubt, base.wheels) else traction.is_obstacle(ctx, wheels, doubt)
    elif doubt := traction.watch(ctx, wheels, _force_limit_n(ctx, budget_n), budget_n < math.inf):
        # With the arms folded, the wheels have had far more than this floor was found to take.
        base.doubt, obstacle = doubt, True if doubt.held and budget_n == math.inf and base.rolling_n else None
    if base.wary_m and not doubt:
        _creep_on(ctx, wheels)
    if doubt is None or obstacle is None:
        return
    if not obstacle:
        base.doubt, base.wheels, base.relax_s = None, (0.0,) * len(wheels), _RELAX_S / 4
    elif doubt.struck and budget_n < math.inf and not base.wary_m:
        _back_off(ctx, doubt.along)  # the arm is spared at once, and a gentler second try makes sure
    elif doubt.held:
        advice = "Clear the way or drive away from it. (An arm that sticks out limits the push to its force.)"
        _stall(ctx, doubt.along, "base.blocked", f"{doubt.held} is held back. {advice}")
    else:
        state.pose = replace(state.pose, known=False)
        detail = (
            f"The wheels turn against about {base.push_n:.0f} N (estimated), so they slip or push something "
            "along, and the pose is lost. Clear the way; the operator must then set the pose."
        )
        _stall(ctx, doubt.along, "base.slipping", detail)


def _creep_on(ctx: Context, wheels: list[Servo]) -> None:
    """The base creeps until it is past where it last backed off, unless it drives away from there."""
    base, rim_mps = ctx.state.base, max([abs(wheel.speed) for wheel in wheels]) * _metres_per_tick(ctx)
    away = (
        dot(base.wheels, base.stalled_along) < -math.hypot(*base.wheels) * math.hypot(*base.stalled_along) / 2
    )
    base.wary_m = 0.0 if away else max(0.0, base.wary_m - rim_mps * ctx.robot.period_s)


def _is_slowing_for(doubt: Doubt, speeds: Sequence[float]) -> bool:
    """Wheels that still turn may only have met a carpet, so they are braked as gently as ever."""
    return not doubt.held and dot(speeds, doubt.along) > 0


def _backward(ctx: Context, along: Sequence[float]) -> tuple[float, ...]:
    """Wheel speeds that undo these slowly, and no faster than they went or than half the grant allows."""
    rim_mps, job = max(map(abs, along)) * _metres_per_tick(ctx), ctx.state.base.job
    limits = ctx.envelope(job).grant.base if job else None
    share = min(_RETREAT_MPS / rim_mps, max(1.0, limits.max_speed_mps / 2 / rim_mps if limits else 0))
    return tuple([-speed * share for speed in along])


def _back_off(ctx: Context, along: tuple[float, ...]) -> None:
    """Drop the wheels' effort for a moment, so that whatever they have compressed can push them back.

    An arm cannot push that hard without harm, so with one out the base first backs off, if its grant lets it.
    """
    base, pose, rest = ctx.state.base, ctx.state.pose, (0.0,) * len(along)
    base.retreat, base.stalled_along = rest, along
    base.wary_m = _WARY_M if _arm_budget_n(ctx) < math.inf else 0.0
    if base.job and pose.known and _arm_budget_n(ctx) < math.inf:
        back = _backward(ctx, along)
        base.retreat = rest if _forbidden(ctx, base.job, back) else back
    base.wheels, base.relax_s, base.doubt = rest, _RELAX_S, None


def _stall(ctx: Context, along: tuple[float, ...], code: str, detail: str) -> None:
    base, pose = ctx.state.base, ctx.state.pose
    _back_off(ctx, along)
    base.stalled_until_s = ctx.state.now_s + _LOCKOUT_S
    ctx.state.pose = replace(pose, uncertainty_m=pose.uncertainty_m + _STALL_DOUBT_M)
    if base.job:
        end(base.job, "stalled", code, detail)


def _finish(ctx: Context, job: Job, wheels: list[Servo]) -> None:
    base, pose, move = ctx.state.base, ctx.state.pose, job.start.motion
    if not isinstance(move, DriveTo):
        base.job = None if job.ending else job
        return
    if not job.ending and base.phase != route.DONE:
        return
    job.settling_s += ctx.robot.period_s
    if base.relax_s or (any(wheel.speed for wheel in wheels) and job.settling_s < 1.0):
        return
    off_m = math.hypot(move.x - pose.x, move.y - pose.y)
    off_rad = 0.0 if move.heading is None else abs(math.remainder(move.heading - pose.heading, math.tau))
    there = pose.known and off_m <= route.ARRIVED_M and off_rad <= route.ARRIVED_RAD
    detail = f"By its wheels the base is {off_m * 1000:.0f} mm from its target."
    # A target on the edge of the area is braked for just short of it, which is still arriving.
    if there and (not job.ending or job.ending[1] == "grant.floor_area"):
        job.ending = ("reached", None, detail)
    ctx.answer(job.start.id, *(job.ending or ("stalled", "base.missed", f"{detail} Send it again.")))
    base.job = None
