"""What skills need from the gateway process, and how they turn a request away."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from msgspec import Struct

from firmware_limits.latch import Cause, State
from robotd.common.errors import Refusal
from robotd.dispatch.replies import FailedStep, Reply
from robotd.envelope.messages import Aim, Disable, Enable, Reset, Result, SetPose, Snapshot, Start

Request = Start | Aim | Enable | Disable | Reset | SetPose

NO_CONTROL = Cause(
    "control.unavailable",
    "The control process is not answering. The guardian restarts it, stopped; see `robotd status`.",
)
HUNG_UP = Cause("caller.gone", "The caller hung up, so the motion was cancelled.")
LEAVING = Cause("daemon.stopping", "robotd is shutting down.")
CANCELLED = "motion.cancelled"
# What ends a caller's authority, as against what merely gets in a task's way.
KILLING = ("state.", "token.", "budget.", "lease.", "control.", "daemon.", "grant.reloaded")


class Ended(Refusal):
    """The call was cut short while none of its motions ran. The outcome is `killed`."""


class Declined(Refusal):
    """A refusal whose reply has more to say."""

    def __init__(self, code: str, detail: str, extra: Reply) -> None:
        super().__init__(code, detail)
        self.extra = extra


class Misfit(Refusal):
    """A recipe is refused for one of its steps."""

    def __init__(self, code: str, step: FailedStep, fact: str) -> None:
        super().__init__(code, f"Recipe {step.recipe}, at `{step.at}` ({step.skill}): {fact}")
        self.step = step


class Rejected(Exception):
    """A request that got no outcome. `status` is HTTP's."""

    def __init__(self, status: int, code: str, detail: str, retry_after_s: float | None = None) -> None:
        super().__init__(detail)
        self.status = status
        self.code = code
        self.detail = detail
        self.retry_after_s = retry_after_s


class Stopped(Struct, frozen=True, omit_defaults=True):
    """`unconfirmed` names the servos that were not seen at rest. `detail` is present only with it."""

    state: State
    detail: str | None = None
    unconfirmed: tuple[str, ...] = ()
    unconfirmed_drivers: tuple[str, ...] = ()


class ControlLink(Protocol):
    """The way to the motors. Only the mover holds one."""

    stopped_s: float  # when the robot was last stopped or disabled, on the event loop's clock

    def fresh(self) -> Snapshot | None: ...

    def watch(self, listener: Callable[[Snapshot], None], *, stops: bool = False) -> None: ...

    async def until(self, condition: Callable[[Snapshot], bool], timeout_s: float) -> bool: ...

    def next_id(self) -> int: ...

    def request(self, intent: Request) -> asyncio.Future[Result]: ...

    def cancel(self, owner: str, motion: int | None, code: str, detail: str) -> asyncio.Future[Result]: ...


class OtherBodies(Protocol):
    """What moves without control, and must end with a caller's motions all the same."""

    def actors(self) -> set[str]: ...

    def halt(self, owner: str) -> list[asyncio.Future[bool]]: ...

    def holder(self, limb: str) -> str | None: ...
