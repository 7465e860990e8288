"""Room for one more connection, always: the next may be the one that carries a stop."""

import asyncio
import logging
import re
import resource
import ssl
from asyncio.sslproto import SSLProtocol
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from aiohttp import web
from aiohttp.http import HttpProcessingError

MAX_CONNECTIONS = 1024
IDLE_S = 60.0
# Accepted per turn of the event loop, so that a crowd arriving cannot starve the ping to control.
ACCEPT_BATCH = 32
MAX_HANDSHAKES = 256
_HANDSHAKE_S = 10
# A browser takes a typed `robot.local:8900` for http://.
_TYPED = re.compile(rb"GET (/|/control) HTTP/1\.1\r\n(?:[^\r\n]+\r\n)*?Host: ([\w.:\[\]-]{1,260})\r\n")
_REDIRECT = (
    b"HTTP/1.1 307 Temporary Redirect\r\nLocation: https://%b%b\r\n"
    b"Content-Length: 0\r\nConnection: close\r\n\r\n"
)

_log = logging.getLogger(__name__)


def _is_our_fault(record: logging.LogRecord) -> bool:
    """A caller's malformed HTTP gets its 400; logging it too would let anyone fill the journal."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


_log.addFilter(_is_our_fault)


def claim_descriptors() -> int:
    """Raise the limit on open files, and return how many connections safely fit under it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 4 * MAX_CONNECTIONS
    if 0 <= soft < wanted:
        soft = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return MAX_CONNECTIONS if soft < 0 else min(MAX_CONNECTIONS, soft // 2)


class _Tls(SSLProtocol):
    """A server hears of a connection only after its handshake, so those that never finish are shed here."""

    max_size = 1 << 14  # One TLS record. The default would hold 256 KiB for each connection.

    def __init__(
        self,
        handler: web.RequestHandler,
        context: ssl.SSLContext,
        handshakes: dict[web.RequestHandler, asyncio.BaseTransport],
    ) -> None:
        loop = asyncio.get_running_loop()
        super().__init__(loop, handler, context, None, True, ssl_handshake_timeout=_HANDSHAKE_S)  # type: ignore[arg-type]
        self._handler, self._handshakes = handler, handshakes
        self._unheard = True

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        if len(self._handshakes) >= MAX_HANDSHAKES:
            self._handshakes.pop(next(iter(self._handshakes))).close()
        self._handshakes[self._handler] = transport
        super().connection_made(transport)

    def buffer_updated(self, nbytes: int) -> None:
        typed = self._unheard and _TYPED.match(bytes(self.get_buffer(nbytes)[:nbytes]))
        self._unheard = False
        if typed and isinstance(plain := self._handshakes.get(self._handler), asyncio.WriteTransport):
            plain.write(_REDIRECT % (typed[2], typed[1]))
            plain.close()
        else:
            super().buffer_updated(nbytes)

    def connection_lost(self, exc: BaseException | None) -> None:
        self._handshakes.pop(self._handler, None)
        super().connection_lost(exc)


class SheddingServer(web.Server):
    """When full, drops the connection that has gone longest without a request being worked on."""

    def __init__(
        self, handler: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]], capacity: int
    ) -> None:
        super().__init__(
            handler,
            handler_cancellation=True,
            access_log=None,
            logger=_log,
            keepalive_timeout=IDLE_S,
            lingering_time=2.0,
            auto_decompress=False,
            read_bufsize=1 << 14,
        )
        self._capacity = capacity
        self._open: dict[web.RequestHandler, asyncio.Transport] = {}
        self._idle: dict[web.RequestHandler, None] = {}
        self._handshakes: dict[web.RequestHandler, asyncio.BaseTransport] = {}

    def secured(self, context: ssl.SSLContext) -> asyncio.BaseProtocol:
        return _Tls(self(), context, self._handshakes)

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self._handshakes.pop(handler, None)
        if len(self._open) >= self._capacity and self._idle:
            oldest = next(iter(self._idle))
            del self._idle[oldest]
            self._open.pop(oldest).abort()
        self._open[handler] = transport
        self._idle[handler] = None

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self._open.pop(handler, None)
        self._idle.pop(handler, None)

    @contextmanager
    def working(self, request: web.BaseRequest) -> Iterator[None]:
        handler = request.protocol
        self._idle.pop(handler, None)
        try:
            yield
        finally:
            if handler in self._open:
                self._idle[handler] = None
