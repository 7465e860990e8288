"""When the request in hand reached this computer. Its deadline runs from then, and a later stop voids it.

The server notes it once, and it follows the request through every wait and into every task that it starts.
Times are on the event loop's clock.
"""

import asyncio
from contextvars import ContextVar

from robotd.common.errors import Refusal

_arrived_s: ContextVar[float] = ContextVar("arrived_s")


def note(at_s: float) -> None:
    _arrived_s.set(at_s)


def now_s() -> float:
    return asyncio.get_running_loop().time()


def arrived_s() -> float:
    """A call that came through no route arrives as it is made."""
    return _arrived_s.get(now_s())


def overtaken() -> Refusal:
    return Refusal(
        "state.changed",
        "The robot was stopped or disabled after this was sent, so it was not carried out. "
        "Send it again if you still want it.",
    )


def too_late(waited_s: float, streamed: bool) -> Refusal:
    return Refusal(
        "stream.late" if streamed else "motion.expired",
        f"The command waited {waited_s:.2f} s after it arrived, which is past its deadline, so it was "
        "dropped. Send it again. If this goes on, the robot's disk or computer is too slow.",
    )
