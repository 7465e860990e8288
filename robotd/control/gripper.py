"""One gripper on one tick. Its effort limit is its force limit, so a blocked jaw simply holds."""

import math
from collections.abc import Sequence

from msgspec.structs import astuple

from firmware_limits import jaws
from firmware_limits.floors import MAX_LEAD_TICKS, RUNNING_LEAD_S
from firmware_limits.motor import Variant
from firmware_limits.wishes import Move
from robotd.body.load import Size, gripped
from robotd.body.vectors import within
from robotd.common.errors import Refusal
from robotd.control import brisk, friction, limp, tracks
from robotd.control.arm import UNGRANTED_FORCE_N, allow_new_load
from robotd.control.context import Context, end
from robotd.control.force import TICKS_PER_RAD
from robotd.control.state import GripperState, Job, Servo, Track
from robotd.envelope.bounds import Breaches, Envelope, World, of_links, worsened
from robotd.envelope.messages import SLOWED, Follow, GripperMove, Limp
from robotd.envelope.refusals import require_pose
from robotd.envelope.speeds import LEAST_FORCE_N, closing_radps, jaw_share, planned_radps, streamed

_ARRIVED_RAD = math.radians(1.5)  # about 2 mm at the pads; anything thinner counts as a miss
_SPARE_TICKS = 4  # on top of what friction leaves; chosen on the simulator
_SLIPPED_RAD = math.radians(6)
_LOOSENING_S, _EASING_S = 0.45, 0.09
_LOOSENED_SHARE = 1.1  # a smaller excess may only be a change in the supply
_STILL_S = 0.25
_RAMP_S = 0.15
# What is gripped may sit nearer the hinge than the pads' centre. Fitted with `make force`.
_LEVER_SHARE = 0.88
_FRICTION_DOUBT = 0.8  # by how much of the published figure a jaw's friction may be misjudged (a choice)
# A servo that holds with 14% duty settles at about 50 C, and with 19% at 60 C (xlerobot-pro-data).
_LASTING_DUTY, _DUTY_PER_C, _SHORT_OF_HOT_C = 140, 60, 4


def adopt(ctx: Context, name: str) -> None:
    motor = ctx.robot.body.arms[name].motors[5]
    servo, gripper = ctx.state.servos[motor], ctx.state.grippers[name]
    gripper.reference, gripper.force_n = ctx.robot.scales[motor].to_rad(servo.goal), None
    squeezing = ctx.angle(motor) - gripper.reference > _arrived_rad(ctx, name, servo) + _ARRIVED_RAD
    gripper.grip, gripper.held_at = ("held" if squeezing else "empty"), ctx.angle(motor)
    if not squeezing:
        gripper.load = None
    elif gripper.load is None:
        _take_load(ctx, name, None)
    loosen_to(ctx, name, ctx.ceiling.grippers.get(name, UNGRANTED_FORCE_N))


def _take_load(ctx: Context, name: str, seen: Size | None) -> None:
    measured = list(map(ctx.angle, ctx.robot.body.arms[name].motors))
    ctx.state.grippers[name].load = gripped(measured, seen)
    allow_new_load(ctx)


def _watch_load(ctx: Context, name: str, job: Job | None, jaw: float, before: float, near: float) -> None:
    """Whatever blocks a closing jaw may be carried off, and counts until the jaw has moved freely.

    That outlasts the grip's name: a soft thing that gives way has `slipped`, and is still there.
    """
    gripper = ctx.state.grippers[name]
    settled = job and job.settling_s >= _STILL_S and gripper.reference >= before
    blocked = settled and jaw - before > near
    if blocked or gripper.grip == "held":
        move = job.start.motion if job and blocked else None
        seen = move.seen if isinstance(move, GripperMove) else None
        if seen or gripper.load is None:
            gripper.held_at = jaw
            _take_load(ctx, name, seen)
    elif jaw - gripper.reference < near < abs(jaw - gripper.held_at):
        gripper.load = None


def _breaches(
    envelope: Envelope, name: str, q: Sequence[float], world: World, probe: str = "jaw"
) -> Breaches:
    """A jaw does not move what it holds, so that never keeps it from gripping or letting go."""
    return of_links(envelope.arm_breaches(name, q, world, probe))


def begin(ctx: Context, job: Job, name: str, motion: GripperMove | Follow | Limp) -> None:
    """Raises Refusal, having changed nothing."""
    gripper, envelope = ctx.state.grippers[name], ctx.envelope(job)
    if name not in envelope.grant.grippers:
        raise Refusal("grant.limb", f"The grant does not cover the {name} gripper.")
    if isinstance(motion, Limp):
        _vacate(ctx, name)
        job.limp, gripper.job = True, job
        return
    _check_numbers(motion)
    require_pose(envelope, ctx.state.pose)
    _vacate(ctx, name)
    gripper.force_n, gripper.job = min(motion.force_n, envelope.grant.grippers[name]), job
    if isinstance(motion, Follow) or motion.grasp:
        loosen_to(ctx, name, gripper.force_n)
    if isinstance(motion, Follow):
        tracks.begin(ctx, job, (gripper.reference,), streamed(ctx.robot, envelope.grant.arms.get(name))[1])
        return
    world = ctx.world(ahead=True)
    gripper.allowance = _breaches(envelope, name, world.arms[name], world)
    if motion.jaw_rad > ctx.jaw(name):
        gripper.grip = "empty"


def _check_numbers(motion: GripperMove | Follow) -> None:
    if isinstance(motion, Follow):
        if not 0 <= motion.force_n < math.inf:
            raise Refusal("motion.malformed", "The jaw's force must be a finite number.")
    elif not math.isfinite(motion.jaw_rad + motion.force_n) or motion.force_n < 0:
        raise Refusal("motion.malformed", "The jaw's angle and force must be finite numbers.")
    elif motion.seen and not all([0 <= size_m < math.inf for size_m in astuple(motion.seen)]):
        raise Refusal("motion.malformed", "The size of what is grasped must be finite, and not negative.")


def _vacate(ctx: Context, name: str) -> None:
    if job := ctx.state.grippers[name].job:
        if job.limp:
            raise Refusal("limb.busy", f"The {name} gripper is being moved by hand. End that first.")
        ctx.answer(job.start.id, "killed", "motion.replaced", "A newer command took the gripper.")


def estimated_force_n(servo: Servo) -> float:
    if servo.feedback is None or not servo.feedback.torque:
        return 0.0
    variant, volts = servo.variant, servo.voltage_v
    duty = servo.feedback.load - friction.TURNING_SHARE * variant.duty_for_speed(abs(servo.speed), volts)
    torque_nm = duty / variant.duty_for_torque(1.0, volts) - friction.published_nm(variant)
    return max(0.0, torque_nm / (_LEVER_SHARE * jaws.lever_m(servo.travel)))


def grip_torque_nm(variant: Variant, travel: tuple[int, int], force_n: float, scale: float = 1.0) -> float:
    """What a grip of this force is given, and never too little to close. `scale` is the jaw's friction."""
    published_nm, lever_m = friction.published_nm(variant), _LEVER_SHARE * jaws.lever_m(travel)
    spared_nm = min(_FRICTION_DOUBT * published_nm, LEAST_FORCE_N * lever_m)
    return scale * published_nm + max(force_n * lever_m - spared_nm, spared_nm)


def _still_effort(ctx: Context, name: str, servo: Servo, force_n: float) -> float:
    """As the jaw warms, no more than it can keep up. Its gears keep most of the grip."""
    variant, scale = servo.variant, ctx.state.grippers[name].friction.scale
    effort = variant.duty_for_torque(grip_torque_nm(variant, servo.travel, force_n, scale), servo.voltage_v)
    spare_c = max(0.0, ctx.robot.floors.max_temperature_c - _SHORT_OF_HOT_C - servo.temperature_c)
    return min(effort, (_LASTING_DUTY + _DUTY_PER_C * spare_c) * variant.duty_share)


def _dry_duty(servo: Servo, scale: float) -> float:
    return servo.variant.duty_for_torque(scale * friction.published_nm(servo.variant), servo.voltage_v)


def _arrived_rad(ctx: Context, name: str, servo: Servo) -> float:
    """Friction stops a free jaw short of its goal, and stiff gears by more than usual."""
    duty = _dry_duty(servo, friction.most_scale(ctx.state.grippers[name].friction))
    ticks = duty / friction.gain(servo, ctx.robot.config.position_gain) + _SPARE_TICKS
    return max(_ARRIVED_RAD, ticks * abs(ctx.robot.scales[servo.name].rad_per_tick))


def _joint_radps(ctx: Context, name: str, job: Job) -> float:
    arm = ctx.envelope(job).grant.arms.get(name)
    return streamed(ctx.robot, arm)[0] if job.track else planned_radps(ctx.robot, arm)


def _top_radps(ctx: Context, name: str, job: Job, servo: Servo, closing: bool) -> float:
    grip_n = ctx.state.grippers[name].force_n if closing else None
    radps = _joint_radps(ctx, name, job)
    if grip_n is not None:
        radps = closing_radps(ctx.robot.joint_speed_radps, radps, grip_n)
    return radps * jaw_share(servo.travel, grip_n)


def _is_brisk(job: Job | None) -> bool:
    return bool(job and job.track and job.track.brisk_radps2)


def _within_lead(ctx: Context, job: Job, servo: Servo, wanted: float, before: float, jaw: float) -> float:
    ticks = MAX_LEAD_TICKS + (RUNNING_LEAD_S * abs(servo.speed) if _is_brisk(job) else 0)
    lead = ticks * abs(ctx.robot.scales[servo.name].rad_per_tick)
    return max(min(before, jaw - lead), min(max(before, jaw + lead), wanted))


def resting_effort(ctx: Context, name: str, servo: Servo) -> float:
    """For the last grip that was asked for, or else the one that was found, and never above the ceiling."""
    gripper = ctx.state.grippers[name]
    most_n, force_n = ctx.ceiling.grippers.get(name, UNGRANTED_FORCE_N), gripper.force_n
    effort = _still_effort(ctx, name, servo, most_n if force_n is None else min(force_n, most_n))
    if gripper.loosening_s:
        dry = _dry_duty(servo, gripper.friction.scale)
        effort = max(0.0, friction.BACK_SHARE * (effort - dry) - dry)
        # Gradually, or the jaw would spring open past that and drop what it holds.
        effort += max(0.0, servo.effort - effort) * (1 - ctx.robot.period_s / _EASING_S)
    return min(servo.effort, effort) if force_n is None else effort


def loosen_to(ctx: Context, name: str, force_n: float) -> None:
    """Less effort does not undo a grip, since the gears keep it. Little enough to be pushed back does."""
    gripper, servo = ctx.state.grippers[name], ctx.state.servos[ctx.robot.body.arms[name].motors[5]]
    effort = _still_effort(ctx, name, servo, force_n)
    if gripper.load and servo.feedback and servo.feedback.load > _LOOSENED_SHARE * effort:
        gripper.loosening_s = _LOOSENING_S


def advance(ctx: Context, name: str) -> None:
    robot, gripper = ctx.robot, ctx.state.grippers[name]
    motor = robot.body.arms[name].motors[5]
    servo, job = ctx.state.servos[motor], gripper.job
    if job:
        ctx.check_time(job)
        if job.limp and _hang(ctx, name, job, servo):
            return
    if not servo.live or not (job or gripper.loosening_s or ctx.is_turn_of_resting(servo)):
        return
    jaw, before, near = ctx.angle(motor), gripper.reference, _arrived_rad(ctx, name, servo)
    if job:
        if job.track:
            _stream(ctx, name, job, job.track, servo, jaw, near)
        elif not job.limp:
            _follow(ctx, name, job, servo, jaw, near)
    elif gripper.grip == "held" and (gripper.held_at - jaw > _SLIPPED_RAD or jaw - before < near):
        gripper.grip = "slipped"
    _watch_load(ctx, name, job, jaw, before, near)
    if gripper.reference > before:
        _measure_friction(ctx, gripper, servo, gripper.reference - before)
    gripper.speed = servo.speed

    effort = resting_effort(ctx, name, servo)
    if job and gripper.force_n is not None and not gripper.loosening_s:
        # Only as much as the jaw is really turning: at contact the allowance goes with the speed.
        speed = min(abs(servo.speed), _joint_radps(ctx, name, job) * TICKS_PER_RAD)
        effort += servo.variant.duty_for_speed(speed, servo.voltage_v)
    if gripper.loosening_s:
        gripper.loosening_s = max(0.0, gripper.loosening_s - robot.period_s)
    goal = robot.scales[motor].to_tick(gripper.reference)
    if gripper.reference > before and goal != servo.goal:
        effort = max(effort, _dry_duty(servo, friction.most_scale(gripper.friction) + _FRICTION_DOUBT))
    ctx.wishes[motor] = Move(goal, effort, _is_brisk(job))


def _measure_friction(ctx: Context, gripper: GripperState, servo: Servo, step_rad: float) -> None:
    """Only as it opens: a closing jaw would take something soft for friction, and squeeze it harder."""
    dt_s = ctx.robot.period_s
    wanted = step_rad / ctx.robot.scales[servo.name].rad_per_tick / dt_s
    keeping_up = abs(wanted - servo.speed) < 0.15 * abs(wanted)
    labouring = servo.speed == gripper.speed and 0.2 < servo.speed / wanted < 0.5
    if keeping_up or labouring:
        friction.measure(gripper.friction, servo, 0.0, dt_s)


def _hang(ctx: Context, name: str, job: Job, servo: Servo) -> bool:
    """Whether the jaw is slack."""
    gripper, slack = ctx.state.grippers[name], limp.is_slack(job)
    if slack:
        over = limp.advance(ctx, job, [servo])
        adopt(ctx, name)
    else:
        over = bool(job.ending)
        job.progress_s += ctx.robot.period_s
    if over and job.ending:
        ctx.answer(job.start.id, *job.ending)
        gripper.job = None
    return slack


def _worsens(ctx: Context, name: str, job: Job, jaw_rad: float) -> str | None:
    """The code of a bound that the jaw would break at this angle, opening or closing.

    One that is broken already may be left, but only with the arm at rest: were each of the two to move
    while the other's next place was unknown to it, they could work their way in by turns.
    """
    world, envelope, arm = ctx.world(ahead=True), ctx.envelope(job), ctx.state.arms[name]
    found = _breaches(envelope, name, (*arm.ahead, jaw_rad), world)
    allowance = {}
    if arm.ahead != arm.reference:
        found = found or _breaches(envelope, name, (*arm.reference, jaw_rad), world, "jaw now")
    elif found:
        allowance = _breaches(envelope, name, (*arm.ahead, ctx.state.grippers[name].reference), world)
    key = worsened(found, allowance)
    return envelope.refusal(key, "").code if key else None


def steer(ctx: Context, name: str, job: Job, track: Track) -> None:
    robot, (now,) = ctx.robot, track.position
    limits = robot.limits_rad(robot.body.arms[name].motors[5])
    (target,) = within(track.target, [limits], track.position)
    top_radps = _joint_radps(ctx, name, job)
    reach = top_radps * brisk.horizon_s(track)
    aim = max(now - reach, min(now + reach, target))
    out_of_range = abs(target - track.target[0]) > 1e-3
    track.aim, slowed = (aim,), aim != target or brisk.is_outrun(track, top_radps)
    track.limit = "floor.joint_range" if out_of_range else SLOWED if slowed else None
    if aim != now and (code := _worsens(ctx, name, job, now + (aim - now) / 8)):
        track.aim, track.limit = track.position, code


def _stream(ctx: Context, name: str, job: Job, track: Track, servo: Servo, jaw: float, near: float) -> None:
    """Any closing may be a grasp. A jaw is light enough to halt at once, and a lapse keeps its grip."""
    robot, gripper = ctx.robot, ctx.state.grippers[name]
    (before,), wanted, dt_s = track.position, None, robot.period_s
    if tracks.is_live(ctx, job, track):
        if track.limit:
            steer(ctx, name, job, track)
        top_radps = _top_radps(ctx, name, job, servo, closing=track.aim[0] < before)
        wanted = tracks.wanted(ctx, track, [robot.limits_rad(servo.name)], top_radps)
    (speed,) = tracks.accelerated(robot, track, wanted)
    to = _within_lead(ctx, job, servo, before + speed * dt_s, before, jaw)
    if to != before and (code := _worsens(ctx, name, job, to)):
        to, track.limit = before, code
    gripper.reference, track.position, track.velocity = to, (to,), ((to - before) / dt_s,)
    if track.brisk_radps2:
        _undo_strike(ctx, name, servo, closing=jaw - to > near)
    # A jaw that was still because it had nowhere to go has not been blocked.
    if jaw - to < near or abs(jaw - job.progress_s) > 3 / TICKS_PER_RAD:
        job.progress_s, job.settling_s = jaw, 0.0
    job.settling_s += dt_s
    if jaw - to < near:
        if gripper.grip == "held" and to <= gripper.held_at - _SLIPPED_RAD:
            gripper.grip = "slipped"
        elif gripper.grip != "slipped" or to > before:
            gripper.grip = "empty"
    elif job.settling_s >= _STILL_S and jaw - to > near + _ARRIVED_RAD:
        gripper.grip, gripper.held_at = "held", jaw
    if job.ending and to == before:
        ctx.answer(job.start.id, *job.ending, grip=gripper.grip)
        gripper.job = None


def _undo_strike(ctx: Context, name: str, servo: Servo, closing: bool) -> None:
    """The gears would keep the force with which a brisk jaw strikes, so it lets itself be pushed back."""
    gripper, radps = ctx.state.grippers[name], abs(servo.speed) / TICKS_PER_RAD
    if closing and radps < gripper.closing_radps / 4:
        gripper.loosening_s = _LOOSENING_S
    gentle = ctx.robot.joint_speed_radps * jaw_share(servo.travel, gripper.force_n)
    fastest = max(radps, gripper.closing_radps)
    gripper.closing_radps = fastest if closing and fastest > gentle and not gripper.loosening_s else 0.0


def _follow(ctx: Context, name: str, job: Job, servo: Servo, jaw: float, near: float) -> None:
    robot, gripper, move = ctx.robot, ctx.state.grippers[name], job.start.motion
    assert isinstance(move, GripperMove)
    dt_s, before = robot.period_s, gripper.reference
    if not job.ending:
        job.rate = min(1.0, job.rate + dt_s / _RAMP_S)
        step = job.rate * dt_s * _top_radps(ctx, name, job, servo, closing=move.grasp)
        wanted = before + max(-step, min(step, move.jaw_rad - before))
        wanted = _within_lead(ctx, job, servo, wanted, before, jaw)
        world, envelope = ctx.world(ahead=True), ctx.envelope(job)
        q = (*world.arms[name][:5], max(wanted, jaw))
        if key := worsened(_breaches(envelope, name, q, world), gripper.allowance):
            refusal = envelope.refusal(key, f"The {name} jaw was halted, or it would")
            end(job, "killed", refusal.code, refusal.detail)
        else:
            gripper.reference = wanted
    # A jaw that turns slowly reads no speed at all, so stillness is judged by where it is.
    if gripper.reference != before or abs(jaw - job.progress_s) > 3 / TICKS_PER_RAD:
        job.progress_s, job.settling_s = jaw, 0.0
    job.settling_s += dt_s
    arrived = abs(jaw - move.jaw_rad) <= near
    if job.settling_s >= (0.05 if arrived else _STILL_S):
        _judge(ctx, gripper, job, servo, jaw, arrived)
    if job.ending:
        ctx.answer(job.start.id, *job.ending, grip=gripper.grip)
        gripper.job = None


def _judge(ctx: Context, gripper: GripperState, job: Job, servo: Servo, jaw: float, arrived: bool) -> None:
    move = job.start.motion
    assert isinstance(move, GripperMove)
    at = f"{ctx.robot.scales[servo.name].to_percent(jaw):.0f}% open"
    if move.grasp and arrived:
        gripper.grip = "missed"
        end(job, "reached", None, f"The {move.arm} gripper closed on nothing.")
    elif move.grasp:
        gripper.grip, gripper.held_at = "held", jaw
        force = f"about {estimated_force_n(servo):.0f} N (estimated)"
        end(job, "reached", None, f"The {move.arm} gripper holds at {at} with {force}.")
    elif arrived:
        gripper.grip = "empty"
        end(job, "reached", None, f"The {move.arm} gripper is {at}.")
    else:
        if move.jaw_rad < jaw and gripper.grip == "held":
            gripper.held_at = jaw  # letting go now would drop what it holds
        else:
            gripper.reference = jaw
        detail = f"The {move.arm} jaw is blocked at {at}. To grip, use grasp_arm."
        end(job, "stalled", "gripper.blocked", detail)
