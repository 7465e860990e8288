"""Where the console's messages meet the planner that waits for them."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from msgspec import Struct

from robotd.common.errors import Refusal
from robotd.dispatch import arrival

MAX_LINES = 100
WAIT_S = 10.0  # under the Python client's timeout
_BETWEEN_S = 2.0  # that a planner may take to come back for the next message


class Line(Struct, frozen=True):
    kind: Literal["message", "progress", "question", "answer"]
    text: str


class Transcript(Struct, frozen=True):
    """`present` says whether a planner is there. The lines last until the gateway restarts."""

    present: bool
    lines: list[Line]


class Mailbox:
    def __init__(self) -> None:
        self.lines: deque[Line] = deque(maxlen=MAX_LINES)
        self._waiting: tuple[asyncio.Future[str], Callable[[], None]] | None = None
        self._left_s = -_BETWEEN_S

    def transcript(self) -> Transcript:
        return Transcript(bool(self._waiting) or time.monotonic() - self._left_s < _BETWEEN_S, [*self.lines])

    async def collect(self, confirm: Callable[[], None]) -> str | None:
        """`confirm` raises Refusal once the planner's token has ended. Raises Refusal."""
        if self._waiting:
            raise Refusal("chat.taken", "Another planner answers the console. End it first.")
        message: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._waiting = message, confirm
        try:
            await asyncio.wait([message], timeout=WAIT_S)
        finally:
            self._waiting = None
        self._left_s = time.monotonic()
        return message.result() if message.done() else None

    async def deliver(self, text: str, overtaken: Callable[[], bool]) -> None:
        """The planner would act on it, so not if a stop has `overtaken` it. Raises Refusal."""
        while not overtaken() and self.transcript().present:
            if self._waiting and not self._waiting[0].done():
                message, confirm = self._waiting
                with suppress(Refusal):
                    confirm()
                    self.lines.append(Line("message", text))
                    return message.set_result(text)
                break
            await asyncio.sleep(0.05)
        if overtaken():
            raise arrival.overtaken()
        raise Refusal(
            "chat.absent", "No planner is listening, so nothing was done. Start `robotd chat --serve`."
        )
