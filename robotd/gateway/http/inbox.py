"""One connection's bytes, between the socket and the HTTP parser.

Serving a request costs many times more than reading it. So all bytes are read at once and searched for a
stop, and each request then waits here for its turn. Nothing here parses HTTP: a request that is not
recognised still reaches the parser, with an earlier request's time of arrival.
"""

import re
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

# A JSON body cannot hold these, since it may not have a bare line break in a string.
STOP = re.compile(rb"POST (?:https?://[^/ ]*)?/estop/*(?:\?[^ ]*)? HTTP/1\.[01]\r\n")
_LINE_END = re.compile(rb" HTTP/\d\.\d\r\n")
_HEAD_END = re.compile(rb"\r\n\r\n")
_BRAKE = re.compile(rb"POST /(?:estop|disable|skill/stop_motion)|DELETE /(?:jobs|tokens)")
_CREDENTIALS = re.compile(rb"\r\n[Aa]uthorization:[^\r]*")
_LINE_BYTES = 256


class Waiting(NamedTuple):
    """A request that is due a turn. One that `brakes` only takes authority away."""

    path: bytes = b""
    credentials: bytes = b""
    brakes: bool = False


class Inbox:
    """`arrived_s` is when the request in hand arrived, and `size` the bytes that are held."""

    def __init__(self, opened_s: float) -> None:
        self.arrived_s, self.size = opened_s, 0
        self.busy = False  # from when a request is let through until it has been answered
        self._held: deque[tuple[bytes, float]] = deque()
        self._in_head = False
        # The ends of what has been searched and of what has been let through, for a line that is split.
        self._searched = self._passed = b""

    def put(self, data: bytes, arrived_s: float) -> bool:
        """Whether a stop has come with it."""
        self._held.append((data, arrived_s))
        self.size += len(data)
        seen = self._searched + data
        stop = STOP.search(seen)
        self._searched = seen[stop.end() if stop else 0 :][-_LINE_BYTES:]
        return stop is not None

    def waiting(self) -> Waiting | None:
        """The next request, if only its turn holds it back."""
        if self.busy or self._in_head or not self._held:
            return None
        seen = self._passed + self._held[0][0]
        if (found := _LINE_END.search(seen)) is None:
            return None
        line, credentials = seen[: found.start()][-_LINE_BYTES:], _CREDENTIALS.search(seen, found.start())
        path = line.rpartition(b" ")[2].partition(b"?")[0]
        return Waiting(path, credentials[0] if credentials else b"", bool(_BRAKE.search(line)))

    def pass_on(self, parse: Callable[[bytes], None], turn: bool) -> None:
        """Give the parser all that it may have. With a `turn`, that includes one more request."""
        while self._held:
            data, arrived_s = self._held[0]
            found = (_HEAD_END if self._in_head else _LINE_END).search(self._passed + data)
            count = found.end() - len(self._passed) if found else len(data)
            if found and not self._in_head:
                if self.busy:
                    # What comes before it may be the body of the request in hand.
                    self._pass(parse, count - 1)
                if self.busy or not turn:
                    return
                self.busy, self.arrived_s = True, arrived_s
            self._pass(parse, count)
            if found:
                self._in_head = not self._in_head
                self._passed = b"\r\n" if self._in_head else b""

    def _pass(self, parse: Callable[[bytes], None], count: int) -> None:
        data, arrived_s = self._held.popleft()
        if count < len(data):
            self._held.appendleft((data[count:], arrived_s))
        self.size -= count
        self._passed = (self._passed + data[:count])[-_LINE_BYTES:]
        if count:
            parse(data[:count])
