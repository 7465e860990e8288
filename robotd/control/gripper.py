"""One gripper on one tick. Its effort limit is its force limit, so a blocked jaw simply holds."""

import math
from collections.abc import Sequence

from msgspec.structs import astuple

from firmware_limits.floors import JAW_LEVER_M, MAX_LEAD_TICKS
from firmware_limits.wishes import Move
from robotd.body.load import Size, gripped
from robotd.body.vectors import within
from robotd.common.errors import Refusal
from robotd.control import limp, tracks
from robotd.control.arm import UNGRANTED_FORCE_N, allow_new_load
from robotd.control.context import Context, end
from robotd.control.force import FRICTION_NM, TICKS_PER_RAD
from robotd.control.state import GripperState, Job, Servo, Track
from robotd.envelope.bounds import Breaches, Envelope, World, of_links, worsened
from robotd.envelope.messages import SLOWED, STREAM_LIFETIME_S, Follow, GripperMove, Limp
from robotd.envelope.refusals import require_pose

_ARRIVED_RAD = math.radians(1.5)  # about 2 mm at the pads; anything thinner counts as a miss
_SLIPPED_RAD = math.radians(6)
_STILL_S = 0.25
_RAMP_S = 0.15
_GRASP_SPEED_SHARE = 0.7  # on the simulator, a faster jaw strikes a rigid object with over 25 N
_LEAD_RAD = MAX_LEAD_TICKS / TICKS_PER_RAD


def adopt(ctx: Context, name: str) -> None:
    motor = ctx.robot.body.arms[name].motors[5]
    servo, gripper = ctx.state.servos[motor], ctx.state.grippers[name]
    gripper.reference, gripper.force_n = ctx.robot.scales[motor].to_rad(servo.goal), None
    squeezing = ctx.angle(motor) - gripper.reference > 2 * _ARRIVED_RAD
    gripper.grip, gripper.held_at = ("held" if squeezing else "empty"), ctx.angle(motor)
    if not squeezing:
        gripper.load = None
    elif gripper.load is None:
        _take_load(ctx, name, None)


def _take_load(ctx: Context, name: str, seen: Size | None) -> None:
    measured = list(map(ctx.angle, ctx.robot.body.arms[name].motors))
    ctx.state.grippers[name].load = gripped(measured, seen)
    allow_new_load(ctx)


def _watch_load(ctx: Context, name: str, job: Job | None, jaw: float, before: float) -> None:
    """Whatever blocks a closing jaw may be carried off, and counts until the jaw has moved freely.

    That outlasts the grip's name: a soft thing that gives way has `slipped`, and is still there.
    """
    gripper = ctx.state.grippers[name]
    settled = job and job.settling_s >= _STILL_S and gripper.reference >= before
    blocked = settled and jaw - before > _ARRIVED_RAD
    if blocked or gripper.grip == "held":
        move = job.start.motion if job and blocked else None
        seen = move.seen if isinstance(move, GripperMove) else None
        if seen or gripper.load is None:
            gripper.held_at = jaw
            _take_load(ctx, name, seen)
    elif jaw - gripper.reference < _ARRIVED_RAD < abs(jaw - gripper.held_at):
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
    if isinstance(motion, Follow):
        tracks.begin(ctx, job, (gripper.reference,))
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
    duty = servo.feedback.load - variant.duty_for_speed(abs(servo.speed), volts)
    return max(0.0, duty / variant.duty_for_torque(JAW_LEVER_M, volts))


def _still_effort(servo: Servo, force_n: float) -> float:
    """A closing jaw wedges itself in by its own momentum, and its gearbox's friction keeps it there."""
    torque_nm = max(force_n * JAW_LEVER_M - FRICTION_NM / 2, 1.6 * FRICTION_NM)
    return servo.variant.duty_for_torque(torque_nm, servo.voltage_v)


def resting_effort(ctx: Context, name: str, servo: Servo) -> float:
    """For the last grip that was asked for, or else the one that was found, and never above the ceiling."""
    most_n, force_n = ctx.ceiling.grippers.get(name, UNGRANTED_FORCE_N), ctx.state.grippers[name].force_n
    if force_n is None:
        return min(servo.effort, _still_effort(servo, most_n))
    return _still_effort(servo, min(force_n, most_n))


def advance(ctx: Context, name: str) -> None:
    robot, gripper = ctx.robot, ctx.state.grippers[name]
    motor = robot.body.arms[name].motors[5]
    servo, job = ctx.state.servos[motor], gripper.job
    if job:
        ctx.check_time(job)
        if job.limp and _hang(ctx, name, job, servo):
            return
    if not servo.live or not (job or ctx.is_turn_of_resting(servo)):
        return
    jaw, before = ctx.angle(motor), gripper.reference
    if job:
        if job.track:
            _stream(ctx, name, job, job.track, jaw)
        elif not job.limp:
            _follow(ctx, name, job, servo, jaw)
    elif gripper.grip == "held" and (gripper.held_at - jaw > _SLIPPED_RAD or jaw - before < _ARRIVED_RAD):
        gripper.grip = "slipped"
    _watch_load(ctx, name, job, jaw, before)

    effort = resting_effort(ctx, name, servo)
    if job and gripper.force_n is not None:
        # Only as much as the jaw is really turning: at contact the allowance goes with the speed.
        speed = min(abs(servo.speed), robot.joint_speed_radps * TICKS_PER_RAD)
        effort += servo.variant.duty_for_speed(speed, servo.voltage_v)
    goal = robot.scales[motor].to_tick(gripper.reference)
    ctx.wishes[motor] = Move(goal, effort)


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
    reach = robot.joint_speed_radps * STREAM_LIFETIME_S
    aim = max(now - reach, min(now + reach, target))
    out_of_range = abs(target - track.target[0]) > 1e-3
    track.aim = (aim,)
    track.limit = "floor.joint_range" if out_of_range else SLOWED if aim != target else None
    if aim != now and (code := _worsens(ctx, name, job, now + (aim - now) / 8)):
        track.aim, track.limit = track.position, code


def _stream(ctx: Context, name: str, job: Job, track: Track, jaw: float) -> None:
    """Any closing may be a grasp. A jaw is light enough to halt at once, and a lapse keeps its grip."""
    robot, gripper = ctx.robot, ctx.state.grippers[name]
    (before,), wanted, dt_s = track.position, None, robot.period_s
    if tracks.is_live(ctx, job, track):
        if track.limit:
            steer(ctx, name, job, track)
        share = _GRASP_SPEED_SHARE if track.aim[0] < before else 1.0
        wanted = tracks.wanted(robot, track, share * robot.joint_speed_radps)
    (speed,) = tracks.accelerated(robot, track.velocity, wanted)
    to = max(min(before, jaw - _LEAD_RAD), min(max(before, jaw + _LEAD_RAD), before + speed * dt_s))
    if to != before and (code := _worsens(ctx, name, job, to)):
        to, track.limit = before, code
    gripper.reference, track.position, track.velocity = to, (to,), ((to - before) / dt_s,)
    if abs(jaw - job.progress_s) > 3 / TICKS_PER_RAD:
        job.progress_s, job.settling_s = jaw, 0.0
    job.settling_s += dt_s
    if jaw - to < _ARRIVED_RAD:
        if gripper.grip == "held" and to <= gripper.held_at - _SLIPPED_RAD:
            gripper.grip = "slipped"
        elif gripper.grip != "slipped" or to > before:
            gripper.grip = "empty"
    elif job.settling_s >= _STILL_S and jaw - to > 2 * _ARRIVED_RAD:
        gripper.grip, gripper.held_at = "held", jaw
    if job.ending and to == before:
        ctx.answer(job.start.id, *job.ending, grip=gripper.grip)
        gripper.job = None


def _follow(ctx: Context, name: str, job: Job, servo: Servo, jaw: float) -> None:
    robot, gripper, move = ctx.robot, ctx.state.grippers[name], job.start.motion
    assert isinstance(move, GripperMove)
    dt_s, before = robot.period_s, gripper.reference
    if not job.ending:
        job.rate = min(1.0, job.rate + dt_s / _RAMP_S)
        step = job.rate * robot.joint_speed_radps * dt_s * (_GRASP_SPEED_SHARE if move.grasp else 1.0)
        wanted = before + max(-step, min(step, move.jaw_rad - before))
        wanted = max(min(before, jaw - _LEAD_RAD), min(max(before, jaw + _LEAD_RAD), wanted))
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
    arrived = abs(jaw - move.jaw_rad) <= _ARRIVED_RAD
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
