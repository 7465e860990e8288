"""Every connection is heard at once and served in its turn: the next may be the one that carries a stop.

`heard_s` says how far the server has listened. Control stops the robot when that falls too far behind.
"""

import asyncio
import itertools
import logging
import math
import resource
import socket
import ssl
import struct
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from aiohttp import web
from aiohttp.http import HttpProcessingError

from robotd.common.processes import GATEWAY_DEADLINE_S
from robotd.dispatch.ports import Stopped
from robotd.gateway.http.connection import IDLE_S, Connection
from robotd.gateway.http.fair_queue import FairQueue
from robotd.gateway.http.inbox import Waiting
from robotd.gateway.http.stamped_socket import READ_BYTES, StampedSocket, stamp_arrivals

# Room for a crowd of 2,000. One that did not fit would reconnect without end, which costs far more.
MAX_CONNECTIONS = 2304
# All who ask again too soon after a 429 share this many turns, which is a small part of one core.
HEEDLESS_PER_S = 200
_RETRY_AFTER_S = 1.0  # the least that a 429 asks for
_BACKLOG = 4096
_ACCEPT_BATCH = 64
_CANDIDATES = 8
_QUEUE_LENGTHS = struct.Struct("@24xII")  # in a listener's TCP_INFO: how many wait, and how many may

_log = logging.getLogger(__name__)


def _is_our_fault(record: logging.LogRecord) -> bool:
    """A caller's malformed HTTP gets its 400; logging it too would let anyone fill the journal."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


_log.addFilter(_is_our_fault)


def claim_descriptors() -> int:
    """Raise the limit on open files, and return how many connections safely fit under it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * MAX_CONNECTIONS
    if 0 <= soft < wanted:
        soft = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return MAX_CONNECTIONS if soft < 0 else min(MAX_CONNECTIONS, soft // 2)


class Connections:
    """`stop` is for the caller at an address. `overrun` is called when one may have been turned away."""

    def __init__(
        self,
        handler: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]],
        stop: Callable[[str], Awaitable[Stopped]],
        overrun: Callable[[], None],
        capacity: int,
    ) -> None:
        self.server = web.Server(
            handler,
            handler_cancellation=True,
            access_log=None,
            logger=_log,
            keepalive_timeout=IDLE_S,
            lingering_time=2.0,
            auto_decompress=False,
            read_bufsize=READ_BYTES,
        )
        self._stop, self._overrun, self._capacity = stop, overrun, capacity
        self._loop = asyncio.get_running_loop()
        self._listening: socket.socket | None = None
        self._tls: ssl.SSLContext | None = None
        self._opened_s = self._accepted_s = math.inf
        self._urgent, self._ordinary, self._slow = FairQueue(), FairQueue(), FairQueue(1 / HEEDLESS_PER_S)
        self._open: set[Connection] = set()
        # Who makes room for a new connection: the heedless first, then the longest idle.
        self._heedless: OrderedDict[Connection, None] = OrderedDict()
        self._idle: OrderedDict[Connection, None] = OrderedDict()
        self._unread: OrderedDict[Connection, float] = OrderedDict()  # since when nobody reads it
        # Handshakes under way, with when each was answered and how long it had waited by then.
        self._delayed: OrderedDict[Connection, tuple[float, float]] = OrderedDict()

    def open(self, listening: socket.socket, tls: ssl.SSLContext | None) -> None:
        self._listening, self._tls = listening, tls
        self._opened_s = self._accepted_s = self._loop.time()
        listening.setblocking(False)
        stamp_arrivals(listening)
        listening.listen(_BACKLOG)
        self._loop.add_reader(listening, self._accept)

    async def close(self, timeout_s: float) -> None:
        """Let the replies in hand go out, then hang up."""
        listening, self._listening, self._accepted_s = self._listening, None, math.inf
        if listening:
            self._loop.remove_reader(listening)
            listening.close()
        await self.server.shutdown(timeout_s)
        for connection in list(self._open):
            connection.close()

    def heard_s(self, polled_s: float) -> float:
        """Every stop that arrived before this has been obeyed.

        The event loop must have read each socket that it watches since `polled_s`.
        """
        self._accept()
        now_s = self._loop.time()
        while self._delayed and next(iter(self._delayed.values()))[0] < now_s - GATEWAY_DEADLINE_S:
            self._delayed.popitem(last=False)
        # A stop that follows a handshake has had that wait already.
        waited_s = max((waited_s for _, waited_s in self._delayed.values()), default=0.0)
        return min(polled_s - waited_s, self._accepted_s, *self._unread.values())

    @contextmanager
    def working(self, connection: Connection) -> Iterator[None]:
        """It is not dropped for another while inside."""
        self._idle.pop(connection, None)
        try:
            yield
        finally:
            if connection in self._open:
                self._idle[connection] = None

    def stop(self, address: str) -> asyncio.Future[Stopped]:
        return asyncio.ensure_future(self._stop(address))

    def queue(self, connection: Connection, request: Waiting) -> None:
        """A crowd asks for one thing under one name, so it shares one lane and holds up nobody else."""
        lane = connection.address, request

        def take_slow_turn() -> bool:
            self._heedless.pop(connection, None)
            return connection.take_turn()

        if request.brakes:
            self._urgent.join(lane, connection.take_turn)
        elif self._loop.time() - connection.refused_s < _RETRY_AFTER_S:
            self._heedless[connection] = None
            self._slow.join(lane, take_slow_turn)
        else:
            self._ordinary.join(lane, connection.take_turn)

    def deaf_to(self, connection: Connection, since_s: float) -> None:
        # Before the server opened, the robot could not be enabled.
        self._unread.setdefault(connection, max(since_s, self._opened_s))

    def hearing(self, connection: Connection) -> None:
        now_s = self._loop.time()
        waited_s = now_s - self._unread.pop(connection)
        if self._tls:
            self._delayed[connection] = now_s, waited_s

    def heard(self, connection: Connection) -> None:
        self._delayed.pop(connection, None)
        if connection in self._idle:
            self._idle.move_to_end(connection)

    def forget(self, connection: Connection) -> None:
        self._open.discard(connection)
        for known in (self._heedless, self._idle, self._unread, self._delayed):
            known.pop(connection, None)

    def _accept(self) -> None:
        if (listening := self._listening) is None:
            return
        info = listening.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _QUEUE_LENGTHS.size)
        waiting, most = _QUEUE_LENGTHS.unpack(info)
        if waiting > most:
            self._overrun()
        family = listening.family
        for _ in range(_ACCEPT_BATCH):
            asked_s = self._loop.time()
            try:
                plain, address = listening.accept()
            except BlockingIOError:
                self._accepted_s = asked_s
                return
            except ConnectionError:
                continue
            except OSError:
                # Out of descriptors. The queue is not heard meanwhile, and `heard_s` says so.
                self._make_room()
                return
            if len(self._open) >= self._capacity:
                self._make_room()
            sock = StampedSocket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP, plain.detach())
            sock.setblocking(False)
            connection = Connection(self, sock, address[0], self._tls)
            self._open.add(connection)
            self._idle[connection] = None
            connection.listen()

    def _make_room(self) -> None:
        candidates = itertools.islice(itertools.chain(self._heedless, self._idle), _CANDIDATES)
        if spare := next((it for it in candidates if not it.may_hide_a_stop()), None):
            spare.close()
