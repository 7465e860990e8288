"""One arm on one tick: move its reference along the path, inside the grant, and give way to contact."""

import math
from bisect import bisect_right

from firmware_limits.steps import COASTING_TICKS
from firmware_limits.wishes import Move
from robotd.body.kinematics import TIP_REACH_M, tip
from robotd.body.so101 import JOINTS
from robotd.body.vectors import Joints, furthest, moved, scaled
from robotd.common.errors import Refusal
from robotd.control import brisk, force, friction, lead, limp, slide, stray, tracks
from robotd.control.context import Context, end, next_rate
from robotd.control.lead import TICK_RAD
from robotd.control.state import ArmState, Job, Servo, Touch, Track
from robotd.envelope.bounds import Breaches, Envelope, allowance_for, is_held, no_way_back, of_links, worsened
from robotd.envelope.messages import SLOWED, ArmPath, Limp
from robotd.envelope.refusals import base_moving, require_pose
from robotd.envelope.speeds import (
    RECOVERY_RATE,
    RECOVERY_SPEED_MPS,
    SPEED_SHARE,
    planned_radps,
    streamed,
    streamed_mps,
)

_TRIES_WITH_SLACK = 3
UNGRANTED_FORCE_N = 10.0  # for an arm or a grip that the ceiling does not name, which can only hold still
_DELAY_S = 0.02  # from a goal to the servo's loop acting on it; chosen on the simulator
_MODEL_TICKS = 6  # between refreshes of gravity and geometry
# The path slows as the gripper or a joint falls behind by the first figure, and waits at the second.
_STRAY_M, _STRAY_RAD = (0.012, 0.024), (math.radians(3), math.radians(6))
_KEEPING_UP_RAD = _STRAY_M[0] / sum(TIP_REACH_M[:5])
_CATCHING_UP_PER_S = 4.0  # an arm that has stuck makes up its stray about this fast; fitted on the simulator
_LAGGING_PACE, _STALL_S = 0.3, 0.8
_YIELD_S = 0.4
_FIRM_S, _SLACK_RAD = 0.15, 2 * TICK_RAD  # the end of a yield is left for the arm to settle in
_SETTLE_S = 1.5
_RELAXING_S = 0.2  # for the lead against friction to go, once the arm is at rest
_UNCANCELLED = {False: 0.5, True: 0.25}  # by whether it is brisk, so that MuJoCo's gripper keeps the limit
_STEER_TICKS = 3  # between searches for a way along a bound, which cost several checks each
_ARRIVED_M, _ARRIVED_RAD = 0.003, math.radians(0.7)
_CLOSE_ENOUGH_M, _CLOSE_ENOUGH_RAD = 0.01, math.radians(2.5)
_END_OF_RANGE_RAD = math.radians(5)  # real joints stop up to 4.5 degrees short of a goal that has no lead


def adopt(ctx: Context, name: str) -> None:
    """Take the arm as it is found, so that nothing moves."""
    limits = ctx.ceiling.arms.get(name)
    force_n = limits.max_force_n if limits else UNGRANTED_FORCE_N
    arm = ctx.state.arms[name] = ArmState(max_force_n=force_n, friction=ctx.state.arms[name].friction)
    arm.lost = f"{name}_arm" in ctx.robot.denied
    _rebase(ctx, name, ctx.joints(name))
    lead.adopt(arm)
    arm.model_age = _MODEL_TICKS


def _rebase(ctx: Context, name: str, servos: list[Servo]) -> None:
    arm = ctx.state.arms[name]
    arm.reference = arm.ahead = tuple(ctx.angle(servo.name) for servo in servos)
    # A healthy joint trails its goal by the error that gives it the duty for its speed.
    lift = servos[1]
    turning = friction.TURNING_SHARE * lift.variant.duty_for_speed(1, lift.voltage_v)
    lag_s = turning / friction.gain(lift, ctx.robot.config.position_gain)
    arm.recent = [arm.reference] * round((_DELAY_S + lag_s) / ctx.robot.period_s)
    force.refresh_model(ctx.robot, arm, servos, arm.reference)
    lead.take_from_goals(ctx, name, servos)
    _rest(arm, servos)


def _rest(arm: ArmState, servos: list[Servo]) -> None:
    """Leave the arm to its gears' friction. To go on correcting it would make it hunt, and heat it."""
    arm.resting_s, arm.assist = 0.0, [0.0] * len(servos)
    for servo in servos:
        servo.rested_at = servo.position


def _rest_or_wake(arm: ArmState, servos: list[Servo], errors: list[float], worst: float, dt_s: float) -> None:
    """For a still reference. A path is corrected until it ends, and a stream until the arm is there."""
    arm.still_s += dt_s
    if arm.resting_s is None:
        may_rest = (arm.job is None or arm.job.track or arm.job.limp) and arm.recent[0] == arm.reference
        if may_rest and (arm.still_s > _SETTLE_S or _has_arrived(arm, servos, errors, worst)):
            _rest(arm, servos)
        return
    arm.resting_s += dt_s
    if arm.grant is None or arm.model_age or (arm.job and arm.job.limp):
        return
    if any([abs(servo.position - (servo.rested_at or 0)) > friction.DISTURBED_TICKS for servo in servos]):
        arm.resting_s, arm.still_s = None, 0.0


def _require_free(ctx: Context, job: Job, name: str) -> None:
    arm = ctx.state.arms[name]
    if name not in ctx.envelope(job).grant.arms:
        raise Refusal("grant.limb", f"The grant does not cover the {name} arm.")
    if arm.job or arm.yielding_s:
        raise Refusal("limb.busy", f"The {name} arm is still moving. Wait for it, or end its motion.")


def begin(ctx: Context, job: Job, path: ArmPath) -> None:
    """Raises Refusal, having changed nothing."""
    name, arm, envelope = path.arm, ctx.state.arms[path.arm], ctx.envelope(job)
    _require_free(ctx, job, name)
    times = path.times_s
    if (
        not 2 <= len(times) == len(path.waypoints)
        or not math.isfinite(sum(times) + sum(map(sum, path.waypoints)))
        or times[0] != 0
        or any(map(float.__ge__, times, times[1:]))
    ):
        raise Refusal("motion.malformed", "The path has no usable waypoints and times.")
    if furthest(path.waypoints[0], arm.reference) > TICK_RAD:
        raise Refusal("motion.stale", f"The {name} arm moved while this was planned. Send the command again.")
    require_pose(envelope, ctx.state.pose)

    world, jaw = ctx.world(ahead=True), ctx.jaw(name)
    breaches = envelope.arm_breaches(name, (*arm.reference, jaw), world, "ahead")
    finish = envelope.arm_breaches(name, (*path.waypoints[-1], jaw), world, "finish")
    if key := no_way_back(breaches, finish):
        raise envelope.refusal(key, f"The {name} arm would")
    _take(ctx, job, name, breaches)


def begin_open(ctx: Context, job: Job, name: str) -> None:
    """A motion with no path: a stream, or going limp. Raises Refusal, having changed nothing."""
    arm, envelope = ctx.state.arms[name], ctx.envelope(job)
    _require_free(ctx, job, name)
    if isinstance(job.start.motion, Limp):
        if ctx.state.base.job or any(ctx.state.base.wheels):
            raise base_moving()
        job.limp, arm.job = True, job
        return
    require_pose(envelope, ctx.state.pose)
    at = (*arm.reference, ctx.jaw(name))
    _take(ctx, job, name, envelope.arm_breaches(name, at, ctx.world(ahead=True), "ahead"))
    tracks.begin(ctx, job, arm.reference, radps2 := streamed(ctx.robot, envelope.grant.arms[name])[1])
    arm.brisk = radps2 > 0


def _take(ctx: Context, job: Job, name: str, breaches: Breaches) -> None:
    arm, envelope = ctx.state.arms[name], ctx.envelope(job)
    world, jaw, limits = ctx.world(ahead=True), ctx.jaw(name), envelope.grant.arms[name]
    goal = (*(ctx.robot.scales[servo.name].to_rad(servo.goal) for servo in ctx.joints(name)), jaw)
    outside = of_links(breaches)
    arm.allowance, arm.goal_allowance = outside, envelope.arm_breaches(name, goal, world, "goal", 0.0)
    # The slack in an allowance is for a path that goes on to come closer. Cut short and sent again
    # without end, it would be a way in.
    arm.unfinished_ways_back += bool(outside)
    if arm.unfinished_ways_back <= _TRIES_WITH_SLACK or not outside:
        arm.allowance, arm.goal_allowance = allowance_for(arm.allowance), allowance_for(arm.goal_allowance)
    _allow_held(arm, breaches)
    arm.grant, arm.max_force_n, arm.job = job.start.grant, limits.max_force_n, job
    arm.pushed_nm, arm.cut_by = [0.0] * len(arm.pushed_nm), None
    brisk.end(arm)
    if isinstance(job.start.motion, ArmPath):
        arm.resting_s, arm.still_s = None, 0.0
    arm.model_age = _MODEL_TICKS  # its efforts were for the last motion's force


def _allow_held(arm: ArmState, breaches: Breaches) -> None:
    """What is held may stay as deep as it is. Its slack is given once, or many motions would be a way in."""
    arm.held_allowance = {
        key: max(breaches[key], min(most_m, arm.held_allowance.get(key, most_m)))
        for key, most_m in allowance_for(breaches).items()
        if is_held(key)
    }
    arm.allowance = of_links(arm.allowance) | arm.held_allowance


def allow_new_load(ctx: Context) -> None:
    """A gripper has taken something, which may be past a bound already, even for an arm that is moving."""
    world = ctx.world(ahead=True)
    for name, arm in ctx.state.arms.items():
        arm.held_allowance = {}
        if arm.job and not arm.job.limp:
            _allow_held(arm, ctx.envelope(arm.job).arm_breaches(name, world.arms[name], world, "ahead"))


def advance(ctx: Context, name: str) -> None:
    robot, arm = ctx.robot, ctx.state.arms[name]
    servos, job = ctx.joints(name), arm.job
    if job:
        ctx.check_time(job)
        if job.limp and limp.is_slack(job):
            _hang(ctx, name, job, servos)
            return
    measured, errors, worst = [], [], 0.0
    for servo, scale, expected in zip(servos, robot.arm_scales[name], arm.recent[0], strict=False):
        if not servo.live:
            _skip(arm, servos)
            return
        angle = (servo.position - scale.zero_tick) * scale.rad_per_tick
        measured.append(angle)
        errors.append(error := expected - angle)
        worst = error if error > worst else -error if -error > worst else worst
    arm.behind = tuple(errors)
    if arm.brisk:
        worst = brisk.excuse(arm, servos, errors, robot.period_s)
    arm.skipped = 0
    arm.model_age += 1
    if arm.model_age >= _MODEL_TICKS:
        force.refresh_model(robot, arm, servos, measured)
    force.estimate(arm, servos, errors, robot.period_s)

    if arm.yielding_s:
        _yield(ctx, name, servos, measured)
    elif job:
        if job.track:
            _stream(ctx, name, job, job.track, errors, worst)
        elif job.limp:
            job.progress_s += 0.0 if job.ending else robot.period_s
        else:
            _follow(ctx, name, job, measured, errors, worst)
    before = arm.reference if arm.yielding_s else arm.recent[-1]  # being pushed earns no effort
    goals = _goals(ctx, name, servos, errors, worst, before)
    arm.recent.append(arm.reference)
    oldest = arm.recent.pop(0)
    _command(ctx, arm, servos, goals, before, arm.reference if arm.yielding_s else oldest)

    if job and job.ending and not job.rate and not arm.yielding_s and arm.recent[0] == arm.reference:
        ctx.answer(job.start.id, *job.ending)
        arm.job, arm.ahead = None, arm.reference
        brisk.end(arm)


def _goals(
    ctx: Context, name: str, servos: list[Servo], errors: list[float], worst: float, before: Joints
) -> list[int]:
    arm, dt_s = ctx.state.arms[name], ctx.robot.period_s
    if arm.yielding_s:
        if arm.yielding_s < _YIELD_S:  # on its first tick, the errors are still those of the motion
            lead.stop_backing(arm, errors)
        return lead.goals(ctx, name, servos, moved=False)
    if moving := arm.reference != before:
        arm.resting_s, arm.still_s = None, 0.0
        if not arm.model_age:
            lead.measure_friction(ctx, name, servos, before, _MODEL_TICKS)
    else:
        _rest_or_wake(arm, servos, errors, worst, dt_s)
    if arm.resting_s is None:
        lead.learn(arm, servos, errors, worst, before, dt_s)
    elif arm.resting_s > _RELAXING_S or arm.grant is None:
        return lead.resting_goals(ctx, name, servos)
    return lead.goals(ctx, name, servos, moving)


def _hang(ctx: Context, name: str, job: Job, servos: list[Servo]) -> None:
    """Other limbs keep clear of where the arm has been put, and a stop holds it with the lead that it has."""
    arm = ctx.state.arms[name]
    if limp.advance(ctx, job, servos):
        assert job.ending is not None
        ctx.answer(job.start.id, *job.ending)
        adopt(ctx, name)
        return
    arm.grant, arm.force, arm.force_n = None, (0.0, 0.0, 0.0), 0.0
    _rebase(ctx, name, servos)


def _skip(arm: ArmState, servos: list[Servo]) -> None:
    """Moving the other joints alone would take the arm off its checked path."""
    arm.skipped += 1
    if arm.skipped > COASTING_TICKS:
        for servo in servos:
            servo.step = 0
        if arm.job:
            arm.job.rate = 0.0


def _command(
    ctx: Context, arm: ArmState, servos: list[Servo], goals: list[int], before: Joints, oldest: Joints
) -> None:
    """An effort limit caps speed as well as force, so it follows the reference's speed, now or lately."""
    wishes, ticks = ctx.wishes, len(arm.recent)
    for joint, now in enumerate(arm.reference):
        servo, model = servos[joint], arm.models[joint]
        step, lately = abs(now - before[joint]), abs(now - oldest[joint]) / ticks
        step = step if step > lately else lately
        if step:
            effort = model.moving_effort + step * model.effort_per_rad
        else:
            effort = model.still_effort if arm.resting_s is None else model.resting_effort
        wishes[servo.name] = Move(goals[joint], effort, arm.brisk)


def _stay(ctx: Context, name: str) -> None:
    arm = ctx.state.arms[name]
    arm.reference = arm.ahead = tuple(map(ctx.angle, ctx.robot.body.arms[name].motors[:5]))
    arm.recent = [arm.reference] * len(arm.recent)


def give_way(ctx: Context, name: str, code: str, detail: str) -> None:
    """Stop pushing: stay where the arm has got to, with only the lead that it needed in free air."""
    arm = ctx.state.arms[name]
    _stay(ctx, name)
    lead.back_off(ctx, name, ctx.joints(name))
    arm.yielding_s = _YIELD_S
    if arm.job and arm.job.track:
        # The wall faces the target. Friction tilts the estimated force, and a slide would scrub to and fro.
        at_m = tip(arm.reference)
        way = moved(tip(arm.job.track.target), at_m, -1.0)
        along = scaled(way, 1 / max(1e-9, math.hypot(*way)))
        arm.touched = Touch(at_m, along, ctx.state.now_s + _YIELD_S + slide.LET_GO_S)
    if arm.job:
        arm.job.rate = 0.0
        end(arm.job, "stalled", code, detail)


def _yield(ctx: Context, name: str, servos: list[Servo], measured: list[float]) -> None:
    arm = ctx.state.arms[name]
    arm.yielding_s = max(0.0, arm.yielding_s - ctx.robot.period_s)
    if not arm.yielding_s:
        _rebase(ctx, name, servos)
    elif ctx.state.base.relax_s > _FIRM_S:
        # A cart that has run an arm into something rolls on a little, and must not wind it up like a spring.
        arm.reference = arm.ahead = tuple(
            max(q - _SLACK_RAD, min(q + _SLACK_RAD, at))
            for at, q in zip(arm.reference, measured, strict=True)
        )


def _at(path: ArmPath, progress_s: float) -> Joints:
    times = path.times_s
    after = bisect_right(times, progress_s)
    if after >= len(times):
        return path.waypoints[-1]
    share = (progress_s - times[after - 1]) / (times[after] - times[after - 1])
    a0, a1, a2, a3, a4 = path.waypoints[after - 1]
    b0, b1, b2, b3, b4 = path.waypoints[after]
    return (
        a0 + share * (b0 - a0),
        a1 + share * (b1 - a1),
        a2 + share * (b2 - a2),
        a3 + share * (b3 - a3),
        a4 + share * (b4 - a4),
    )


def _pace(arm: ArmState, errors: list[float], worst: float) -> float:
    """1 while the arm keeps up with its path, falling to 0 as it strays."""
    if worst < _KEEPING_UP_RAD:
        return 1.0
    by_gripper = (_STRAY_M[1] - _stray_m(arm, errors)) / (_STRAY_M[1] - _STRAY_M[0])
    by_joint = (_STRAY_RAD[1] - worst) / (_STRAY_RAD[1] - _STRAY_RAD[0])
    return max(0.0, min(1.0, by_gripper, by_joint))


def _stray_m(arm: ArmState, errors: list[float]) -> float:
    x = y = z = 0.0
    for error, column in zip(errors, arm.columns, strict=True):
        x, y, z = x + error * column[0], y + error * column[1], z + error * column[2]
    return math.hypot(x, y, z)


def _spared_mps(arm: ArmState, errors: list[float], top_mps: float) -> float:
    """The reference's top speed, less what the gripper will add to it as it catches up."""
    return max(0.75 * top_mps, top_mps - _CATCHING_UP_PER_S * _stray_m(arm, errors))


def _has_arrived(arm: ArmState, servos: list[Servo], errors: list[float], worst: float) -> bool:
    if worst > _ARRIVED_RAD or any([abs(servo.speed) > 50 for servo in servos]):
        return False
    return _stray_m(arm, errors) <= _ARRIVED_M


def _mendable(servos: list[Servo], errors: list[float]) -> list[float]:
    """Without what friction leaves of the way to the end of a joint's range, where no goal can lead it."""
    return [
        0.0 if abs(error) <= _END_OF_RANGE_RAD and lead.is_at_its_end(servo) else error
        for servo, error in zip(servos, errors, strict=True)
    ]


def _feel(ctx: Context, name: str, job: Job, errors: list[float], worst: float) -> float | None:
    """The pace that the arm can keep, or None if it has met something and given way."""
    arm = ctx.state.arms[name]
    if arm.force_n > force.contact_threshold_n(arm.max_force_n, moving=job.rate > 0):
        detail = (
            f"The {name} arm met about {arm.force_n:.0f} N (estimated; the grant allows "
            f"{arm.max_force_n:g} N) and gave way. Clear what it touched, or move it away from it."
        )
        give_way(ctx, name, "arm.contact", detail)
        return None
    if worst >= _KEEPING_UP_RAD:
        errors = _mendable(ctx.joints(name), errors)
        worst = max(map(abs, errors))
    pace = _pace(arm, errors, worst)
    if pace < _LAGGING_PACE and arm.cut_by and job.track:
        # Nothing holds it back but the grant's edge, so the stream goes on from where the arm has got to.
        _stay(ctx, name)
        lead.take_from_goals(ctx, name, ctx.joints(name))
        job.track.position, job.rate = arm.reference, 0.0
        return None
    job.lagging_s = job.lagging_s + ctx.robot.period_s if pace < _LAGGING_PACE else 0.0
    if job.lagging_s > _STALL_S:
        give_way(ctx, name, "arm.stalled", _short_of_the_edge(name) if arm.cut_by else _behind(name, errors))
        return None
    return pace


def _top(ctx: Context, name: str, envelope: Envelope) -> tuple[float, float]:
    """A streamed arm's top speeds: of a joint in rad/s, and of the gripper in m/s."""
    robot, arm = ctx.robot, ctx.state.arms[name]
    limits = envelope.grant.arms[name]
    top_mps = streamed_mps(limits)
    if arm.allowance or robot.is_past_range(name, arm.reference):
        return RECOVERY_RATE * planned_radps(robot, limits), min(top_mps, RECOVERY_SPEED_MPS)
    return planned_radps(robot, limits) if arm.touched else streamed(robot, limits)[0], top_mps


def steer(ctx: Context, name: str, job: Job, track: Track) -> None:
    if track.age >= _STEER_TICKS or track.limit in (None, SLOWED):
        envelope = ctx.envelope(job)
        slide.steer(ctx, name, track, envelope, top := _top(ctx, name, envelope))
        arm = ctx.state.arms[name]
        if track.trend and _speed_mps(arm, track.trend.velocity, ctx.robot.period_s) > top[1]:
            track.limit = track.limit or SLOWED
        if arm.cut_by and track.limit in (None, SLOWED):
            at_m = tip([ctx.angle(servo.name) for servo in ctx.joints(name)])
            if math.dist(at_m, tip(track.target)) > _CLOSE_ENOUGH_M:
                track.limit = slide.code_of(envelope, arm.cut_by)


def _stream(ctx: Context, name: str, job: Job, track: Track, errors: list[float], worst: float) -> None:
    """Take a step only if braking after it would end no further past any bound than braking now would."""
    robot, arm, envelope = ctx.robot, ctx.state.arms[name], ctx.envelope(job)
    pace = _feel(ctx, name, job, errors, worst)
    if pace is None:
        return
    if envelope.needs_pose and not ctx.state.pose.known:
        end(job, "killed", "pose.unknown", "The robot lost its pose, so its keep-outs cannot be placed.")
    now, dt_s = arm.reference, robot.period_s
    if not job.rate:
        track.velocity, arm.ahead = scaled(track.velocity, 0.0), now
    velocity = tracks.accelerated(robot, track, None)
    track.age += 1
    if tracks.is_live(ctx, job, track):
        if track.age > _STEER_TICKS and track.limit:
            steer(ctx, name, job, track)
        top_radps, top_mps = _top(ctx, name, envelope)
        top_mps = min(top_mps * pace, _spared_mps(arm, errors, top_mps))
        wanted = tracks.wanted(ctx, track, robot.arm_ranges[name], top_radps * pace)
        faster = tracks.accelerated(robot, track, _no_faster(arm, wanted, top_mps, dt_s))
        # The gripper gathers speed as gently as on a path, or the springy arm would overshoot.
        most_mps = streamed_mps(envelope.grant.arms[name])
        now_mps, mps2 = _speed_mps(arm, track.velocity, dt_s), most_mps / robot.ramp_s
        if arm.brisk and not (arm.allowance or arm.touched):
            mps2 = brisk.gathering_mps2(most_mps, now_mps)
        rising_mps = now_mps + mps2 * dt_s
        faster = _no_faster(arm, faster, min(most_mps, rising_mps), dt_s)
        ahead, world = tracks.rest(robot, track, now, faster), ctx.world(ahead=True)
        breaches = envelope.arm_breaches(name, (*ahead, world.arms[name][5]), world, "ahead")
        key = breaches and worsened(breaches, envelope.arm_breaches(name, world.arms[name], world, "ahead"))
        if arm.brisk and not key:
            key = brisk.corner_cut(envelope, name, arm, ahead, world)
        if key := key or stray.toward_keep_out(envelope, name, arm, ahead, world):
            track.limit, track.reach = slide.code_of(envelope, key), max(0.1, track.reach * 0.8)
        else:
            velocity, arm.ahead, track.reach = faster, ahead, min(1.0, track.reach + 2 * dt_s)
    job.rate = max(map(abs, velocity)) / robot.joint_speed_radps
    track.velocity = velocity
    track.position = arm.reference = moved(now, velocity, dt_s)


def _speed_mps(arm: ArmState, velocity: Joints, dt_s: float) -> float:
    """The gripper's, and a share of what the joints cancel between them: one that reverses sticks."""
    speed_mps = math.dist(tip(arm.reference), tip(moved(arm.reference, velocity, dt_s))) / dt_s
    apart_mps = sum([abs(v) * math.hypot(*column) for v, column in zip(velocity, arm.columns, strict=True)])
    return speed_mps + _UNCANCELLED[arm.brisk] * max(0.0, apart_mps - speed_mps)


def _no_faster(arm: ArmState, velocity: Joints, top_mps: float, dt_s: float) -> Joints:
    speed_mps = _speed_mps(arm, velocity, dt_s)
    return scaled(velocity, top_mps / speed_mps) if speed_mps > top_mps else velocity


def _follow(
    ctx: Context, name: str, job: Job, measured: list[float], errors: list[float], worst: float
) -> None:
    robot, arm, path = ctx.robot, ctx.state.arms[name], job.start.motion
    assert isinstance(path, ArmPath)
    dt_s, length_s = robot.period_s, path.times_s[-1]
    pace = _feel(ctx, name, job, errors, worst)
    if pace is None:
        return
    if job.progress_s >= length_s:
        job.rate = 0.0
        _settle(ctx, name, job, measured, errors)
        return

    envelope = ctx.envelope(job)
    top_mps = SPEED_SHARE * envelope.grant.arms[name].max_velocity_mps
    if arm.allowance or robot.is_past_range(name, arm.reference):
        # Reached at once, even this speed would make the springy arm overshoot it.
        gathered = job.rate + RECOVERY_RATE * dt_s / (2 * robot.ramp_s)
        top_mps, pace = min(top_mps, RECOVERY_SPEED_MPS), min(pace, RECOVERY_RATE, gathered)
    if envelope.needs_pose and not ctx.state.pose.known:
        end(job, "killed", "pose.unknown", "The robot lost its pose, so its keep-outs cannot be placed.")
    top_mps = _spared_mps(arm, errors, top_mps)
    rate = planned = next_rate(job, length_s, robot.ramp_s, dt_s, pace)
    wanted = _at(path, job.progress_s + rate * dt_s)
    if not job.rate:
        arm.tip_m = tip(arm.reference)
    step_m = math.dist(next_tip := tip(wanted), arm.tip_m)
    if step_m:
        # Whatever the path's times, the gripper gathers speed gently, or the springy arm would overshoot.
        top_rate = rate * top_mps * dt_s / step_m
        rate = min(rate, top_rate, job.rate + 1.5 * top_rate * dt_s / robot.ramp_s)
    top_radps = planned_radps(robot, envelope.grant.arms[name])
    if top_radps < robot.joint_speed_radps and (step_rad := furthest(wanted, arm.reference)):
        rate = min(rate, planned * top_radps * dt_s / step_rad)
    if not job.ending:
        # Look at where braking from here would end, so that a bound is seen while there is time.
        ahead = _at(path, job.progress_s + rate * (dt_s + rate * robot.ramp_s / 4))
        world = ctx.world(ahead=True)
        breaches = envelope.arm_breaches(name, (*ahead, world.arms[name][5]), world, "ahead")
        if key := worsened(breaches, arm.allowance) or stray.toward_keep_out(
            envelope, name, arm, ahead, world
        ):
            refusal = envelope.refusal(key, f"The {name} arm was braked, or it would")
            end(job, "killed", refusal.code, refusal.detail)
            rate = min(rate, next_rate(job, length_s, robot.ramp_s, dt_s))
        else:
            arm.ahead, arm.allowance = ahead, allowance_for(breaches, arm.allowance) if breaches else breaches
    if rate != planned:
        wanted = _at(path, job.progress_s + rate * dt_s)
        next_tip = tip(wanted)
    job.rate, job.progress_s = rate, job.progress_s + rate * dt_s
    arm.reference, arm.tip_m = wanted, next_tip


def _short_of_the_edge(name: str) -> str:
    return (
        f"The {name} arm fell behind, since its load and friction need a goal beyond the grant's edge. "
        "Try a point further inside."
    )


def _behind(name: str, errors: list[float]) -> str:
    error, joint = max((abs(error), joint) for joint, error in enumerate(errors))
    return (
        f"The {name} arm's {JOINTS[joint]} stopped following, {math.degrees(error):.1f} degrees behind, "
        "so the arm stopped pushing. Free it, or lighten its load."
    )


def _settle(ctx: Context, name: str, job: Job, measured: list[float], errors: list[float]) -> None:
    """The path has been played. Only feedback can say whether the arm is there."""
    arm = ctx.state.arms[name]
    job.settling_s += ctx.robot.period_s
    if job.ending or arm.recent[0] != arm.reference:
        return
    servos, off_m = ctx.joints(name), math.dist(tip(measured), tip(arm.reference))
    errors = _mendable(servos, errors)
    off_rad, out_of_time = max(map(abs, errors)), job.settling_s > _SETTLE_S
    if _has_arrived(arm, servos, errors, off_rad) or (
        out_of_time and _stray_m(arm, errors) <= _CLOSE_ENOUGH_M and off_rad <= _CLOSE_ENOUGH_RAD
    ):
        if not of_links(arm.allowance):  # or a tiny way back would buy more slack than it gave up
            arm.unfinished_ways_back = 0
        end(job, "reached", None, f"The {name} gripper is {off_m * 1000:.0f} mm from its target.")
    elif out_of_time:
        detail = (
            f"The {name} gripper came to rest {off_m * 1000:.0f} mm from its target. Something holds it "
            "back, or its load needs a goal beyond the grant's edge. Try a point further inside."
        )
        give_way(ctx, name, "arm.stalled", detail)
