"""Sends a policy's actions at its rate, while its model works on the next chunk."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

from robotd.features.learning.policies.chunks import Chunk, ChunkQueue
from robotd.features.learning.policies.manifest import Manifest
from robotd.features.learning.policies.steps import Values

# On a slow network the motion keeps its speed with fewer frames. After a stall it goes on from where it was.
_MOST_STEPS_A_FRAME = 3


class Player:
    """`ask` starts the model, which reads `queue.step` and `applied` from its own thread as it observes.

    `send` gives an action to the robot, and returns it as applied. Its flag marks the one that begins a hold.
    """

    def __init__(
        self,
        manifest: Manifest,
        ask: Callable[["Player"], Future[Chunk]],
        send: Callable[[Values, bool], Values],
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self.queue = ChunkQueue(manifest, manifest.overlap)
        self.applied: Values = {}
        self._ask, self._send, self._clock, self._sleep = ask, send, clock, sleep
        self._period_s, self._due_s = 1 / manifest.rate_hz, clock()
        self._asked: tuple[Future[Chunk], float] | None = None

    def play_step(self) -> None:
        """Send one action, and wait until the next is due. Raises whatever the model raised."""
        self._collect(0)
        waited = not self.queue.left
        while not self.queue.left:
            self._wait_for_chunk()
        self._ask_if_wanted()
        self.applied = self.applied | self._send(self.queue.action(self.applied), False)
        self._due_s += self._period_s
        late_s = self._clock() - self._due_s
        self._due_s += max(late_s, 0)
        self._sleep(max(-late_s, 0))
        self.queue.advance(1 if waited else min(1 + max(late_s, 0) / self._period_s, _MOST_STEPS_A_FRAME))

    def _wait_for_chunk(self) -> None:
        """Silence would brake too, but only after a base had driven on for a frame's whole lifetime."""
        self._ask_if_wanted()
        if self.queue.chunked and not self._collect(self._period_s):
            self.queue.come_to_rest()
            self._send(self.queue.action(self.applied), True)
        self._collect(None)
        if self.queue.chunked:
            self._due_s = self._clock()

    def _ask_if_wanted(self) -> None:
        if self._asked is None and self.queue.wants_more:
            self._asked = self._ask(self), self._clock()

    def _collect(self, within_s: float | None) -> bool:
        if self._asked is None:
            return False
        answer, asked_s = self._asked
        with suppress(TimeoutError):
            answer.exception(within_s)
        if not answer.done():
            return False
        self._asked = None
        self.queue.add(answer.result(), self._clock() - asked_s)
        return True
