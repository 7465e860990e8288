"""One caller's connection. It is a bare socket until its first turn, so that a crowd is cheap to hear."""

import asyncio
import math
import socket
import ssl
from contextlib import suppress
from typing import ClassVar, Protocol

from aiohttp import web

from robotd.dispatch.ports import Stopped
from robotd.gateway.http import encryption
from robotd.gateway.http.inbox import STOP, Inbox, Waiting
from robotd.gateway.http.stamped_socket import READ_BYTES, StampedSocket

IDLE_S = 60.0
# A request that brakes is served even if its caller has hung up. This is for one that never came whole.
_ORPHAN_S = 10.0


class Host(Protocol):
    """What a connection needs from the server that accepted it."""

    server: web.Server

    def stop(self, address: str) -> asyncio.Future[Stopped]: ...

    def queue(self, connection: "Connection", request: Waiting) -> None: ...

    def deaf_to(self, connection: "Connection", since_s: float) -> None: ...

    def hearing(self, connection: "Connection") -> None: ...

    def heard(self, connection: "Connection") -> None: ...

    def forget(self, connection: "Connection") -> None: ...


class Connection(asyncio.Protocol):
    """Stands between the transport and aiohttp's handler, which gets each request only in its turn."""

    _by_handler: ClassVar[dict[web.RequestHandler, "Connection"]] = {}

    def __init__(self, host: Host, sock: StampedSocket, address: str, tls: ssl.SSLContext | None) -> None:
        self._host, self._tls, self._loop = host, tls, asyncio.get_running_loop()
        self.socket, self.address = sock, address
        self.inbox = Inbox(self._loop.time())
        self.refused_s = -math.inf  # when it was last told to slow down
        self._stop: tuple[asyncio.Future[Stopped], float] | None = None
        self._entering: asyncio.Task[None] | None = None
        self._transport: asyncio.Transport | None = None  # beneath any TLS
        self._handler: web.RequestHandler | None = None
        self._queued = self._paused = self._closed = self._only_stop = False
        self._owes_brake = self._hung_up = False
        self._silence = self._loop.call_later(encryption.HANDSHAKE_S if tls else IDLE_S, self.close)

    @staticmethod
    def of(request: web.BaseRequest) -> "Connection":
        """Raises ConnectionError once the caller has hung up."""
        if (connection := Connection._by_handler.get(request.protocol)) is None:
            raise ConnectionResetError
        return connection

    def listen(self) -> None:
        self._loop.add_reader(self.socket.fileno(), self._read)
        self._read()

    def stopped(self) -> asyncio.Future[Stopped]:
        """For a request to stop, which has usually been obeyed already, as its bytes came in."""
        if self._stop and self._stop[1] >= self.inbox.arrived_s:
            return self._stop[0]
        return self._host.stop(self.address)

    def answered(self, refused: bool) -> None:
        """The next request may now queue. `refused` is for a 429."""
        self.refused_s = self._loop.time() if refused else -math.inf
        self.inbox.busy = self._owes_brake = False
        if self._hung_up:
            self.close()
        self._advance()

    def take_turn(self) -> bool:
        if self._closed:
            return False
        if self._entering is None:
            self._silence.cancel()
            self._loop.remove_reader(self.socket.fileno())
            self._host.deaf_to(self, self._loop.time())
            self._entering = self._loop.create_task(self._enter())
        else:
            self._queued = False
            self._advance(turn=True)
        return True

    def may_hide_a_stop(self) -> bool:
        """Whether it has sent what nobody has read, other than behind a backlog of its own."""
        return not self._paused and self.socket.fileno() >= 0 and self.socket.unread() > 0

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._silence.cancel()
        self._host.forget(self)
        if self._hung_up:
            self._loop.call_soon(self.connection_lost, None)
        if self._transport:
            self._transport.abort()
        elif self._entering is None:
            self._loop.remove_reader(self.socket.fileno())
            self.socket.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._handler = self._host.server()
        self._by_handler[self._handler] = self
        self._handler.connection_made(transport)
        self._queued = False
        self._advance(turn=True)

    def data_received(self, data: bytes) -> None:
        if self._only_stop:
            return
        if self.inbox.put(data, self.socket.arrived_s):
            self._stop = self._host.stop(self.address), self._loop.time()
        self._host.heard(self)
        self._advance()

    def pause_writing(self) -> None:
        if self._handler:
            self._handler.pause_writing()

    def resume_writing(self) -> None:
        if self._handler:
            self._handler.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._owes_brake and not self._closed:
            # The handler would be cancelled if it knew.
            if not self._hung_up:
                self._hung_up, self._silence = True, self._loop.call_later(_ORPHAN_S, self.close)
            return
        self._closed = True
        self._host.forget(self)
        handler, self._handler = self._handler, None
        if handler:
            del self._by_handler[handler]
            handler.connection_lost(exc)

    def _read(self) -> None:
        try:
            data = self.socket.recv(READ_BYTES, socket.MSG_PEEK if self._tls else 0)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data and self._owes_brake:
            self._loop.remove_reader(self.socket.fileno())  # Its transport will find it ended too.
        elif not data:
            self.close()
        elif self._tls is None:
            self.data_received(data)
        elif data[0] == encryption.HANDSHAKE_BYTE:
            # Nobody can tell which handshake a stop waits behind.
            self._loop.remove_reader(self.socket.fileno())
            self._host.deaf_to(self, self.socket.arrived_s)
            self._host.queue(self, Waiting(brakes=True))
        elif STOP.match(data):
            self._tls = None
            self.data_received(encryption.PLAIN_STOP)
            self._only_stop = True
        else:
            with suppress(OSError):
                self.socket.send(encryption.reply_to_plain(self.socket.recv(READ_BYTES)))
            self.close()

    async def _enter(self) -> None:
        protocol = encryption.Tls(self, self._tls) if self._tls else self
        try:
            if self._paused:
                self.socket.backdate()
            self._transport, _ = await self._loop.connect_accepted_socket(lambda: protocol, self.socket)
        except OSError:
            self.close()
            self.socket.close()
            return
        if self._closed:
            self._transport.abort()
            return
        self._paused = False
        self._regulate()
        self._host.hearing(self)

    def _advance(self, turn: bool = False) -> None:
        if not (self._queued or self._closed):
            if self._handler:
                self.inbox.pass_on(self._parse, turn)
            request = self.inbox.waiting()
            if request or not self._handler:
                self._queued = True
                # A stop was obeyed as it came.
                self._owes_brake = bool(request and request.brakes and request.path != b"/estop")
                self._host.queue(self, request or Waiting())
        self._regulate()

    def _parse(self, data: bytes) -> None:
        # First, so that a pause which the handler asks for is not undone.
        self._regulate()
        if self._handler:
            self._handler.data_received(data)

    def _regulate(self) -> None:
        """A caller that sends far ahead of its answers waits in the kernel, not in our memory."""
        full = self.inbox.size > READ_BYTES
        if full == self._paused or self._closed or self._hung_up or (self._entering and not self._transport):
            return
        self._paused = full
        if self._transport is None:
            self._loop.remove_reader(self.socket.fileno())
        elif full:
            self._transport.pause_reading()
        else:
            self.socket.backdate()
            self._transport.resume_reading()
