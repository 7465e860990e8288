"""Refusals that the planner gives first, and control again."""

from robotd.common.errors import Refusal
from robotd.envelope.bounds import Envelope
from robotd.envelope.messages import Pose


def require_pose(envelope: Envelope, pose: Pose) -> None:
    if envelope.needs_pose and not pose.known:
        raise Refusal(
            "pose.unknown",
            "The grant has keep-outs on the floor, and the robot does not know where it stands. "
            "The operator can tell it with `robotd pose X Y HEADING`.",
        )


def unknown_pose() -> Refusal:
    return Refusal(
        "pose.unknown",
        "The robot does not know where it stands, so only the operator may drive it, at a creep. "
        "The operator can tell it with `robotd pose X Y HEADING`.",
    )


def base_moving() -> Refusal:
    return Refusal("limb.busy", "The base is moving. Let it stop before an arm is moved by hand.")
