"""A typed client for robotd that needs only the standard library.

with Client("http://127.0.0.1:8900") as robot:
    robot.move_arm(0.25, 0.1, 0.15).check()
"""

from robotd.client.actions import ActionStream
from robotd.client.client import DEFAULT_URL, Client
from robotd.client.errors import (
    BadRequest,
    Conflict,
    NoReading,
    NotAllowed,
    NotFound,
    NotReached,
    Rejected,
    RobotError,
    StopIncomplete,
    StreamEnded,
    TooFast,
    Unreachable,
)
from robotd.client.job import Job
from robotd.client.lease import Lease
from robotd.client.limited import LimitedFrames
from robotd.client.line import Line
from robotd.client.results import ArmPose, BasePose, Clamp, Health, Issued, Joints, Result
from robotd.client.viewer import Viewer

__all__ = [
    "DEFAULT_URL",
    "ActionStream",
    "ArmPose",
    "BadRequest",
    "BasePose",
    "Clamp",
    "Client",
    "Conflict",
    "Health",
    "Issued",
    "Job",
    "Joints",
    "Lease",
    "LimitedFrames",
    "Line",
    "NoReading",
    "NotAllowed",
    "NotFound",
    "NotReached",
    "Rejected",
    "Result",
    "RobotError",
    "StopIncomplete",
    "StreamEnded",
    "TooFast",
    "Unreachable",
    "Viewer",
]
