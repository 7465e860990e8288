"""The skill that every caller has."""

from firmware_limits.latch import Cause
from robotd.dispatch.handles import Brakes
from robotd.dispatch.ports import CANCELLED
from robotd.dispatch.registry import Arguments, brake
from robotd.dispatch.replies import Report


@brake
async def stop_motion(brakes: Brakes, args: Arguments) -> Report:
    """End your own motions, jobs and streams. The robot stays enabled, and grippers keep their grip."""
    return await brakes.end_motions(Cause(CANCELLED, "The caller ended it with stop_motion."))


SKILLS = (stop_motion,)
