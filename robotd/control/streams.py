"""Starting a stream or a limp on any limb, and handing streams their targets."""

import math

from robotd.common.errors import Refusal
from robotd.control import arm, gripper, head, tracks
from robotd.control.context import Context
from robotd.control.state import Job
from robotd.envelope import messages as m


def begin(ctx: Context, job: Job, motion: m.Follow | m.Limp) -> None:
    """Raises Refusal, having changed nothing."""
    name, _, part = motion.limb.rpartition("_")
    if part == "arm" and name in ctx.state.arms:
        arm.begin_open(ctx, job, name)
    elif part == "gripper" and name in ctx.state.arms:
        gripper.begin(ctx, job, name, motion)
    elif motion.limb == "head" and isinstance(motion, m.Follow):
        head.begin_stream(ctx, job)
    else:
        raise Refusal("limb.unknown", "This robot has no such limb.")


def aim(ctx: Context, aim: m.Aim) -> None:
    """Raises Refusal, having changed nothing. A limb that is not following is left out of `applied`."""
    now_s, jobs = ctx.state.now_s, ctx.state.jobs()
    if not now_s < aim.until_s:
        raise Refusal("motion.expired", "The targets ran out of time before they arrived, and were dropped.")
    following, limits = {}, {}
    for limb, given in aim.targets.items():
        job = jobs.get(limb)
        if job is None or job.track is None or job.start.owner != aim.owner:
            limits[limb] = m.LAPSED
        elif job.ending:
            limits[limb] = job.ending[1] or m.LAPSED
        elif len(given) != len(job.track.target) or not all([abs(q or 0.0) < math.inf for q in given]):
            raise Refusal("motion.malformed", "A target needs a finite angle, or none, for each joint.")
        else:
            following[limb] = job, job.track
    applied = {}
    for limb, (job, one) in following.items():
        # Any angle past a turn is as far out of range as any other, and sums of these cannot overflow.
        angles = [q and max(-math.tau, min(math.tau, q)) for q in aim.targets[limb]]
        tracks.retarget(one, angles, now_s, aim.until_s)
        name, _, part = limb.rpartition("_")
        if part == "arm":
            arm.steer(ctx, name, job, one)
        elif part == "gripper":
            gripper.steer(ctx, name, job, one)
        else:
            head.steer(ctx, job, one)
        applied[limb] = one.aim
        if one.limit:
            limits[limb] = one.limit
    ctx.results.append(m.Result(aim.id, "accepted", "Following.", applied=applied, limits=limits))
