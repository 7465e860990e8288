"""A limb that is let go, so that a person can move it: a warning, an easing down, no torque, and back.

A goal gives a servo torque, so none is written in between. A stop then finds limp joints, and leaves them so.
"""

from firmware_limits.latch import Cause
from firmware_limits.wishes import Energise, Hold, Release, TorqueOn
from robotd.control.context import Context
from robotd.control.health import label
from robotd.control.state import Job, Servo
from robotd.envelope.messages import LIMP_EASING_S, LIMP_WARNING_S

_LEAD_TICKS = 60  # about 5 degrees: more than an arm's weight needs
_WATCH_S, _PATIENCE_S = 0.3, 1.5
_ASTRAY_TICKS = 10


def is_slack(job: Job) -> bool:
    """Whether the time for the warning is over. Until then the limb holds as usual."""
    return job.limp and job.progress_s >= LIMP_WARNING_S


def advance(ctx: Context, job: Job, servos: list[Servo]) -> bool:
    """For a limb that is slack. True once it has ended and may take its weight."""
    if not all([servo.fresh for servo in servos]):
        return False
    if job.ending:
        return not servos[0].loose or _take_hold(ctx, job, servos)
    dt_s = ctx.robot.period_s
    left_s = LIMP_WARNING_S + LIMP_EASING_S - job.progress_s
    job.progress_s += dt_s
    for servo in servos:
        if left_s > dt_s:
            # The goal follows the joint, so that a hand is not pulled back, now or after a stop.
            lead = round(_LEAD_TICKS * left_s / LIMP_EASING_S)
            lead = max(-lead, min(lead, servo.goal - servo.position))
            ctx.wishes[servo.name] = Hold(lead, servo.effort * (1 - dt_s / left_s))
        else:
            servo.loose, servo.goal = True, servo.position
            if servo.feedback and servo.feedback.torque:
                ctx.wishes[servo.name] = Release()
    return False


def _take_hold(ctx: Context, job: Job, servos: list[Servo]) -> bool:
    """As when the robot is enabled: slowly and weakly where it is, and watched before it gets more."""
    first, dt_s = not job.settling_s, ctx.robot.period_s
    job.settling_s += dt_s
    for servo in servos:
        seen = servo.feedback
        assert seen is not None
        told = (servo.goal, servo.goal_speed, servo.effort)
        heard = not first and (seen.goal, seen.goal_speed, seen.effort) == told
        if not heard or (not seen.torque and abs(servo.position - servo.goal) > _ASTRAY_TICKS):
            ctx.wishes[servo.name] = Energise()
        elif not seen.torque:
            ctx.wishes[servo.name] = TorqueOn()
    waiting = [servo for servo in servos if not servo.live or servo.name in ctx.wishes]
    job.lagging_s = 0.0 if waiting else job.lagging_s + dt_s
    astray = [servo for servo in servos if servo.live and _is_astray(servo)]
    if job.lagging_s >= _WATCH_S and not astray:
        for servo in servos:
            servo.loose, servo.step = False, 0
        return True
    if astray and job.lagging_s >= _WATCH_S:
        for servo in astray:
            servo.release_s = 0.0
        ctx.fault = Cause(
            "servo.lurched",
            f"{label(astray[0])} set off by itself when given torque, and was released. It has probably been "
            "turned past its encoder's seam. Switch the servos off and on, then reset.",
        )
    elif waiting and job.settling_s > _PATIENCE_S:
        detail = f"{label(waiting[0])} is still limp. Move it inside its calibrated range, then reset."
        ctx.fault = Cause("joint.out_of_range", detail)
    return False


def _is_astray(servo: Servo) -> bool:
    """By the servo's own target where it reports one, since a hand may still be moving the joint."""
    assert servo.feedback is not None
    if target := servo.feedback.target:
        return abs(target - servo.goal) > _ASTRAY_TICKS
    return abs(servo.position - servo.goal) > _LEAD_TICKS / 2
