"""What the client raises. A motion's outcome, good or bad, is a `Result` and not an exception."""

from typing import Any


class RobotError(Exception):
    """`code` is stable, for programs; `detail` is for people."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.code}: {self.detail}"


class Unreachable(RobotError):
    """No answer came, or it was not robotd's. The request is never sent again unasked."""


class StopIncomplete(RobotError):
    """The daemon obeyed a stop, but cannot confirm all of it.

    `servos` may still be moving, so cut the power (`stop.servo`). If there are none, the robot itself has
    stopped, and only the devices of `drivers` are in doubt (`stop.driver`). `reply` is the same as JSON.
    """

    servos: tuple[str, ...] = ()
    drivers: tuple[str, ...] = ()
    reply: dict[str, Any]


class NoReading(RobotError):
    """A reading is not granted, is stale, or is of a limb that the robot lacks."""


class NotReached(RobotError):
    """Raised by `Result.check`."""


class StreamEnded(RobotError):
    """A stream of actions is over: by a stop, a takeover or a refusal. Open another to go on."""


class Rejected(RobotError):
    """The daemon turned the request away, with this HTTP `status`."""

    status = 0


class BadRequest(Rejected):
    """400, 408 or 413: the arguments are malformed, late or too large."""


class NotAllowed(Rejected):
    """401 or 403: no valid identity, or not the operator."""


class NotFound(Rejected):
    """404: no such skill, job, token or waiting call."""


class Conflict(Rejected):
    """409: it cannot be done as things stand, as when a limb is held or the robot is stopped."""


class TooFast(Rejected):
    """429: try again after `retry_after_s`."""

    retry_after_s = 1.0
