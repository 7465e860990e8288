"""A limb that is let go, so that a person can move it.

Its effort falls to nothing while its goals follow the joints. The servos keep their torque switch on, so
they are watched as ever, and a stop finds goals that pull nowhere.
"""

from robotd.control.frame import Frame
from robotd.control.messages import LIMP_EASING_S, LIMP_WARNING_S
from robotd.control.state import Job, Servo
from robotd.errors import Refusal

_LEAD_TICKS = 60  # about 5 degrees: more than an arm's weight needs
_SETTLED_TICKS = 10
_LONGEST_SETTLING_S = 1.0


def unparked() -> Refusal:
    return Refusal("limb.busy", "The base is moving. Let it stop before an arm is moved by hand.")


def is_slack(job: Job) -> bool:
    """Whether the time for the warning is over. Until then the limb holds as usual."""
    return job.progress_s >= LIMP_WARNING_S


def advance(frame: Frame, job: Job, servos: list[Servo]) -> bool:
    """For a limb that is slack, with every servo live. True once it has ended and may take its weight."""
    gate, dt_s = frame.robot.gate, frame.robot.period_s
    left_s = LIMP_WARNING_S + LIMP_EASING_S - job.progress_s
    share = max(0.0, left_s / LIMP_EASING_S)
    settled = True
    for servo in servos:
        assert servo.feedback is not None
        if not job.ending:
            gate.ease(servo, servo.effort * (1 - dt_s / left_s) if left_s > dt_s else 0.0)
        lead = round(_LEAD_TICKS * share)
        command = gate.hold(servo, max(-lead, min(lead, servo.goal - servo.position)))
        frame.send(servo, command)
        if command is None and servo.effort != servo.feedback.effort:
            frame.efforts[servo.name] = servo.effort
        # A servo ramps to its goal by itself. Given effort before it is there, it would pull the hand back.
        target = servo.feedback.target
        settled = settled and (not target or abs(target - servo.goal) <= _SETTLED_TICKS)
    if not job.ending:
        job.progress_s += dt_s
        return False
    job.settling_s += dt_s
    return settled or job.settling_s > _LONGEST_SETTLING_S
