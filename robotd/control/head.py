"""The head on one tick: a straight line in pan and tilt, inside the grant's ranges."""

import math

from firmware_limits.wishes import Hold, Move
from robotd.body.vectors import Joints, moved, scaled, toward, within
from robotd.common.errors import Refusal
from robotd.control import tracks
from robotd.control.context import Context, end, next_rate
from robotd.control.force import TICKS_PER_RAD
from robotd.control.state import Job, Track
from robotd.envelope.grant import HeadGrant
from robotd.envelope.messages import SLOWED, STREAM_LIFETIME_S, HeadMove
from robotd.envelope.speeds import RECOVERY_SPEED_RADPS

_TORQUE_NM = 0.55  # for stiff gears; a camera on a bracket adds little (guess)
_ARRIVED_RAD, _CLOSE_ENOUGH_RAD = math.radians(0.7), math.radians(1.5)
_FRICTION_RAD = math.radians(4.5)  # the most by which a goal leads the head, or stiff gears leave it short
_BEHIND_RAD = math.radians(14)  # at top speed, a head with stiff gears trails by 11 degrees
_LEANING_RADPS = math.radians(6)
_SETTLE_S = 1.5
_RESTED_S = 0.06  # without a tick's turn. A head that still creeps would spoil the picture that follows


def _outside_rad(limits: HeadGrant, angles: tuple[float, ...]) -> list[float]:
    return [
        max(0.0, math.radians(low) - angle, angle - math.radians(high))
        for angle, (low, high) in zip(angles, (limits.pan_deg, limits.tilt_deg), strict=True)
    ]


def _require_free(ctx: Context, job: Job) -> tuple[HeadGrant, Joints]:
    """The head's limits, and its goals. Raises Refusal."""
    limits, head, body = ctx.envelope(job).grant.head, ctx.state.head, ctx.robot.body.head
    if limits is None or body is None:
        raise Refusal("grant.limb", "The grant does not cover the head.")
    if head.job:
        raise Refusal("limb.busy", "The head is still moving. Wait for it, or end its motion.")
    return limits, tuple(ctx.robot.scales[s.name].to_rad(s.goal) for s in ctx.servos(body.motors))


def begin(ctx: Context, job: Job, move: HeadMove) -> None:
    """Ranges are convex, so a line that ends inside them only ever comes closer. Raises Refusal."""
    limits, origin = _require_free(ctx, job)
    if not math.isfinite(move.pan_rad + move.tilt_rad) or not move.speed_radps > 1e-9 < limits.max_speed_dps:
        raise Refusal("motion.malformed", "The head needs finite angles and a speed above zero.")
    if max(_outside_rad(limits, (move.pan_rad, move.tilt_rad))) > 1e-9:
        raise Refusal("grant.head", "That is outside the head's granted range.")
    head = ctx.state.head
    head.origin, head.lead, head.rested_s, head.job = origin, (0.0, 0.0), 0.0, job


def begin_stream(ctx: Context, job: Job) -> None:
    """Raises Refusal."""
    tracks.begin(ctx, job, _require_free(ctx, job)[1])
    ctx.state.head.job = job


def _stream_limits(ctx: Context, job: Job, track: Track) -> tuple[list[tuple[float, float]], float]:
    """The granted ranges, and the top speed."""
    limits = ctx.envelope(job).grant.head
    assert limits is not None
    speed = min(math.radians(limits.max_speed_dps), ctx.robot.joint_speed_radps)
    if max(_outside_rad(limits, track.position)) > 1 / TICKS_PER_RAD:
        speed = min(speed, RECOVERY_SPEED_RADPS)
    return [(math.radians(low), math.radians(high)) for low, high in (limits.pan_deg, limits.tilt_deg)], speed


def steer(ctx: Context, job: Job, track: Track) -> None:
    robot, now = ctx.robot, track.position
    assert robot.body.head is not None
    ranges, speed = _stream_limits(ctx, job, track)
    possible = within(track.target, list(map(robot.limits_rad, robot.body.head.motors)), now)
    granted = within(possible, ranges, now)
    track.aim = toward(now, granted, speed * STREAM_LIFETIME_S / max(1e-9, math.dist(now, granted)))
    cuts = (
        ("grant.head", possible, granted),
        ("floor.joint_range", track.target, possible),
        (SLOWED, granted, track.aim),
    )
    track.limit = next((code for code, a, b in cuts if math.dist(a, b) > 1e-3), None)


def _stream(ctx: Context, job: Job, track: Track) -> Joints:
    robot, now, wanted = ctx.robot, track.position, None
    ranges, speed = _stream_limits(ctx, job, track)
    if tracks.is_live(ctx, job, track):
        if track.limit:
            steer(ctx, job, track)
        wanted = tracks.wanted(ctx, track, (), speed)
        wanted = scaled(wanted, min(1.0, speed / max(1e-9, math.hypot(*wanted))))
    velocity = tracks.accelerated(robot, track, wanted)
    track.position = within(moved(now, velocity, robot.period_s), ranges, now)
    track.velocity = tuple([(b - a) / robot.period_s for a, b in zip(now, track.position, strict=True)])
    job.rate = math.hypot(*track.velocity) / robot.joint_speed_radps
    return track.position


def advance(ctx: Context) -> None:
    robot, head = ctx.robot, ctx.state.head
    assert robot.body.head is not None
    servos, job = ctx.servos(robot.body.head.motors), head.job
    if job:
        ctx.check_time(job)
    if not (servos[0].live and servos[1].live and (job or ctx.is_turn_of_resting(*servos))):
        return
    goals = _follow(ctx, job) if job else [servo.goal for servo in servos]
    for servo, goal in zip(servos, goals, strict=True):
        effort = servo.variant.duty_for_torque(_TORQUE_NM, servo.voltage_v)
        if job:
            effort += servo.variant.duty_for_speed(robot.joint_speed_radps * TICKS_PER_RAD, servo.voltage_v)
        ctx.wishes.setdefault(servo.name, Move(goal, effort))


def _along_line(ctx: Context, job: Job) -> tuple[Joints, bool]:
    """Where the head should be, and whether that is the line's end."""
    robot, head, move = ctx.robot, ctx.state.head, job.start.motion
    limits = ctx.envelope(job).grant.head
    assert isinstance(move, HeadMove) and limits
    target = (move.pan_rad, move.tilt_rad)
    speed = min(move.speed_radps, math.radians(limits.max_speed_dps), robot.joint_speed_radps)
    if max(_outside_rad(limits, head.origin)) > 1 / TICKS_PER_RAD:
        speed = min(speed, RECOVERY_SPEED_RADPS)
    length_s = max(1e-6, math.dist(head.origin, target) / speed)
    job.rate = next_rate(job, length_s, robot.ramp_s, robot.period_s)
    job.progress_s = min(length_s, job.progress_s + job.rate * robot.period_s)
    wanted = [a + (b - a) * job.progress_s / length_s for a, b in zip(head.origin, target, strict=True)]
    return tuple(wanted), job.progress_s >= length_s


def _lean(ctx: Context, job: Job, target: Joints, measured: Joints) -> tuple[Joints, float]:
    """Goals that creep past the target while friction keeps the head short of it, and how far it has to go.

    No goal leaves the granted ranges, so at their very ends the head can come no nearer.
    """
    robot, head, limits = ctx.robot, ctx.state.head, ctx.envelope(job).grant.head
    assert robot.body.head and limits
    step = min(_LEANING_RADPS, math.radians(limits.max_speed_dps)) * robot.period_s
    goals, leads, left = [], [], []
    servos, ranges = ctx.servos(robot.body.head.motors), (limits.pan_deg, limits.tilt_deg)
    for servo, granted_deg, wanted, at, lead in zip(servos, ranges, target, measured, head.lead, strict=True):
        error, (low, high) = wanted - at, robot.limits_rad(servo.name)
        low, high = max(low, math.radians(granted_deg[0])), min(high, math.radians(granted_deg[1]))
        if abs(error) > _ARRIVED_RAD / 2 and abs(servo.speed) <= 50:
            lead = max(-_FRICTION_RAD, min(_FRICTION_RAD, lead + math.copysign(step, error)))
        goals.append(goal := max(min(low, wanted), min(max(high, wanted), wanted + lead)))
        leads.append(goal - wanted)
        left.append(0.0 if abs(error) <= _FRICTION_RAD and goal != wanted + lead else error)
    head.lead = tuple(leads)
    return tuple(goals), math.hypot(*left)


def _follow(ctx: Context, job: Job) -> list[int]:
    robot, head = ctx.robot, ctx.state.head
    assert robot.body.head is not None
    motors = robot.body.head.motors
    wanted, played = (_stream(ctx, job, job.track), False) if job.track else _along_line(ctx, job)
    measured = tuple(map(ctx.angle, motors))
    off_rad = math.dist(wanted, measured)

    if played:
        job.settling_s += robot.period_s
        wanted, left_rad = _lean(ctx, job, wanted, measured)
        speed = max(abs(servo.speed) for servo in ctx.servos(motors))
        head.rested_s = 0.0 if speed else head.rested_s + robot.period_s
        arrived = left_rad <= _ARRIVED_RAD and head.rested_s >= _RESTED_S
        if arrived or (job.settling_s > _SETTLE_S and left_rad <= _CLOSE_ENOUGH_RAD and speed <= 50):
            pan, tilt = map(math.degrees, measured)
            end(job, "reached", None, f"The head is at pan {pan:.1f}, tilt {tilt:.1f} degrees.")
    if off_rad > _BEHIND_RAD or (job.settling_s > _SETTLE_S and not job.ending):
        behind = f"The head stopped following, {math.degrees(off_rad):.0f} degrees behind. Free it."
        end(job, "stalled", "head.stalled", behind)
        ctx.wishes |= dict.fromkeys(motors, Hold(0))
        job.rate, wanted = 0.0, measured
    if job.ending and not job.rate:
        ctx.answer(job.start.id, *job.ending)
        head.job = None
    return [robot.scales[motor].to_tick(angle) for motor, angle in zip(motors, wanted, strict=True)]
