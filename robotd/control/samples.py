"""What each tick measured and commanded, for whoever records. Converting it is left to them."""

from robotd.body.vectors import Joints
from robotd.control.state import Job, State
from robotd.envelope.messages import Commands, Sample
from robotd.envelope.robot import Robot

MOST_UNSENT = 50  # half a second's, which is over the gateway's deadline, and a fifth of a datagram


def sample(robot: Robot, state: State, time_s: float) -> Sample:
    """After a full tick, whose servos were read at `time_s`."""
    servos, head = state.servos, robot.body.head
    readings = [(it.speed if it.wheel else it.position) if it.fresh else None for it in servos.values()]
    if state.latch.state != "enabled":
        return Sample(time_s, readings, None)
    commands = Commands(
        [_unled(state, arm.job) or arm.reference for arm in state.arms.values()],
        [(_unled(state, it.job) or (it.reference,))[0] for it in state.grippers.values()],
        [servos[name].goal for name in head.motors] if head else [],
        state.base.wheels,
    )
    return Sample(time_s, readings, commands)


def _unled(state: State, job: Job | None) -> Joints | None:
    """A brisk limb's reference runs ahead of its targets. Played back as a target, it would be led twice."""
    track = job.track if job and not job.ending else None
    return track.setpoint if track and track.brisk_radps2 and state.now_s < track.until_s else None
