"""The gateway's end of its two sockets to control. Nothing here blocks."""

import asyncio
import logging
import math
import os
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import msgspec

from robotd.common.listeners import Listeners
from robotd.common.processes import GATEWAY_DEADLINE_S, PING_PERIOD_S, stop_message
from robotd.dispatch.ports import Request
from robotd.envelope.messages import MAX_DATAGRAM_BYTES, Cancel, Disable, Event, Ping, Result, Snapshot, Start

# Ten snapshots missed. Older readings are refused rather than served as the present.
FRESH_S = 0.5
# Twice the longest watchdog deadline: by now the guardian has stopped the robot and replaced control.
SILENT_S = 1.0
# Control has stopped the robot by then. Owning to more would get a gateway that is catching up killed.
_FAR_BEHIND_S = 1.5 * GATEWAY_DEADLINE_S

_log = logging.getLogger(__name__)
_encode = msgspec.msgpack.Encoder().encode
_decode: Callable[[bytes], Event] = msgspec.msgpack.Decoder(Event).decode


class _Outbox:
    """Datagrams in order. One that must arrive waits here for room, and none overtakes it."""

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        self._sock = sock
        self._waiting: deque[bytes] = deque()

    def offer(self, data: bytes) -> bool:
        return not self._waiting and self._send(data)

    def deliver(self, data: bytes) -> None:
        if not self.offer(data):
            self._waiting.append(data)

    def retry(self) -> None:
        while self._waiting and self._send(self._waiting[0]):
            self._waiting.popleft()

    def _send(self, data: bytes) -> bool:
        try:
            self._sock.send(data, socket.MSG_NOSIGNAL)
        except OSError:
            return False
        return True


class Link:
    """Every future it returns is completed, by control or by the link when control cannot.

    The futures may be shared, so await them through `asyncio.shield` or `asyncio.wait`.
    """

    def __init__(
        self, link: socket.socket, stop: socket.socket, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.latest: Snapshot | None = None
        self.stopped_s = -math.inf  # when the robot was last stopped or disabled, or told to be
        self.clock = clock
        self._socket = link
        self._intents = _Outbox(link)
        self._stops = _Outbox(stop)
        self._loop = asyncio.get_running_loop()
        # The sockets outlive this process, so an earlier gateway's ids must never come round again.
        self._last_id = time.monotonic_ns()
        self._pending: dict[int, asyncio.Future[Result]] = {}
        self._motion_owners: dict[int, str] = {}
        self._shared_stop: asyncio.Future[Result] | None = None
        self._shared_cancels: dict[tuple[str, int | None], asyncio.Future[Result]] = {}
        self._listeners: Listeners[Snapshot] = Listeners()
        self._news: asyncio.Future[None] = self._loop.create_future()  # done at the next snapshot
        # Given when the event loop last began to read every socket, how far the server has listened.
        self.heard: Callable[[float], float] = lambda polled_s: polled_s
        self._heard_s = clock()
        self._silent = False

    def open(self) -> None:
        """Discard what was meant for an earlier gateway, then listen and ping."""
        while self._receive():
            pass
        self._loop.add_reader(self._socket, self.read)
        self._tick()

    def close(self) -> None:
        self._timer.cancel()
        self._pinging.cancel()
        self._loop.remove_reader(self._socket)

    def watch(self, listener: Callable[[Snapshot], None], *, stops: bool = False) -> None:
        self._listeners.add(listener, stops=stops)

    def fresh(self) -> Snapshot | None:
        """The latest snapshot, unless it is too old to describe the present."""
        if self._too_old():
            self.read()
        return None if self._too_old() else self.latest

    async def until(self, condition: Callable[[Snapshot], bool], timeout_s: float) -> bool:
        """Whether the latest snapshot met the condition in time."""
        deadline_s = self._loop.time() + timeout_s
        while True:
            self.read()
            if self.latest is not None and condition(self.latest):
                return True
            if (left_s := deadline_s - self._loop.time()) <= 0:
                return False
            await asyncio.wait([self._news], timeout=left_s)

    def next_id(self) -> int:
        self._last_id += 1
        return self._last_id

    def request(self, intent: Request) -> asyncio.Future[Result]:
        """Send now or not at all: a command that waited in a queue could run long after it was meant."""
        data = _encode(intent)
        future = self._expect(intent.id)
        if isinstance(intent, Disable):
            self.stopped_s = self.clock()
        if len(data) > MAX_DATAGRAM_BYTES:
            detail = "The path and the grant are too large to check. Use a shorter move or fewer keep-outs."
            self._finish(Result(intent.id, "denied", detail, "control.too_large"))
        elif not self._intents.offer(data):
            detail = "The control loop is not taking commands just now. Nothing was done; try again."
            self._finish(Result(intent.id, "denied", detail, "control.busy"))
        else:
            # A stop or cancel sent before this intent does not cover it.
            self._shared_stop = None
            if isinstance(intent, Start):
                self._motion_owners[intent.id] = intent.owner
                self._shared_cancels.pop((intent.owner, None), None)
        return future

    def cancel(self, owner: str, motion: int | None, code: str, detail: str) -> asyncio.Future[Result]:
        """Never lost. Repeats share the one that is still unanswered."""
        shared = self._shared_cancels.get((owner, motion))
        if shared is not None and not shared.done():
            return shared
        intent = Cancel(self.next_id(), owner, motion, code, detail)
        self._intents.deliver(_encode(intent))
        self._shared_cancels = {key: one for key, one in self._shared_cancels.items() if not one.done()}
        future = self._shared_cancels[owner, motion] = self._expect(intent.id)
        return future

    def stop(self, code: str, detail: str) -> asyncio.Future[Result]:
        """Never lost. A flood shares the one that is still unanswered."""
        self.stopped_s = self.clock()
        if self._shared_stop is None or self._shared_stop.done():
            request_id = self.next_id()
            self._stops.deliver(stop_message(code, detail, request_id))
            self._shared_stop = self._expect(request_id)
        return self._shared_stop

    def abandon(self, code: str, detail: str) -> None:
        """Answer everything that waits. Motions are cancelled too, in case control is only slow."""
        for request_id in list(self._pending):
            owner = self._motion_owners.get(request_id)
            if owner is not None:
                self._intents.deliver(_encode(Cancel(self.next_id(), owner, request_id, code, detail)))
            self._finish(Result(request_id, "denied" if owner is None else "killed", detail, code))

    def read(self) -> None:
        while data := self._receive():
            try:
                event = _decode(data)
            except msgspec.DecodeError as error:
                _log.error("Control sent a message that cannot be read (%s). Restart robotd.", error)
                continue
            if isinstance(event, Result):
                self._finish(event)
            else:
                self._adopt(event)

    def check_silence(self) -> None:
        # After a pause of the whole machine, the proof that control lives is waiting in the socket.
        self.read()
        if self.clock() - self._heard_s < SILENT_S:
            return
        if not self._silent:
            _log.warning("The control process has been silent for %g s.", SILENT_S)
        self._silent = True
        self._heard_s = self.clock()
        self.abandon("control.silent", "The control process went silent, so the guardian stops the robot.")

    def _tick(self) -> None:
        self._timer = self._loop.call_later(PING_PERIOD_S, self._tick)
        self._stops.retry()
        self._intents.retry()
        # A timer runs after its turn's reading, so by then all that has arrived until now has been read.
        self._pinging = self._loop.call_later(0, self._ping, self.clock())
        self.check_silence()

    def _ping(self, polled_s: float) -> None:
        """Serving requests proves nothing: a stop could be waiting behind them."""
        heard_s = max(self.heard(polled_s), polled_s - _FAR_BEHIND_S)
        self._intents.offer(_encode(Ping(os.getpid(), heard_s)))

    def _too_old(self) -> bool:
        return self.latest is None or self.clock() - self.latest.time_s > FRESH_S

    def _receive(self) -> bytes:
        # A peer that closed with pings unread is reported once, ahead of its last snapshot.
        for _ in range(2):
            with suppress(ConnectionResetError):
                try:
                    data = self._socket.recv(MAX_DATAGRAM_BYTES)
                except BlockingIOError:
                    break
                if not data:
                    self._loop.remove_reader(self._socket)
                return data
        return b""

    def _adopt(self, snapshot: Snapshot) -> None:
        previous, self.latest = self.latest, snapshot
        self._heard_s = self.clock()
        self._silent = False
        self._news.set_result(None)
        self._news = self._loop.create_future()
        if _shows_a_stop(previous, snapshot):
            self.stopped_s = max(self.stopped_s, snapshot.time_s)
        if previous is not None and previous.pid != snapshot.pid:
            why = f" {snapshot.cause.detail}" if snapshot.cause else ""
            self.abandon("control.restarted", f"The control process was restarted.{why}")
        self._listeners.tell(snapshot)

    def _expect(self, request_id: int) -> asyncio.Future[Result]:
        future = self._pending[request_id] = self._loop.create_future()
        return future

    def _finish(self, result: Result) -> None:
        self._motion_owners.pop(result.id, None)
        future = self._pending.pop(result.id, None)
        if future is not None and not future.done():
            future.set_result(result)


def _shows_a_stop(before: Snapshot | None, now: Snapshot) -> bool:
    """Whoever made it: the button, a fault or the guardian too. Each one starts a new epoch."""
    if before is None:
        return now.state == "stopped"
    changed = (before.pid, before.epoch) != (now.pid, now.epoch)
    return changed and (now.state == "stopped" or before.state == "enabled")
