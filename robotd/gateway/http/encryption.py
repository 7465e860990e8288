"""TLS on one connection, and what a port that speaks it says to plain HTTP."""

import asyncio
import re
import ssl
from contextlib import suppress
from typing import Any, cast

from robotd.dispatch.replies import Problem, as_reply, encode
from robotd.gateway.http.stamped_socket import READ_BYTES

HANDSHAKE_S = 10
HANDSHAKE_BYTE = 0x16
# A stop holds no secret, so it is served in the clear. This stands in for it, so nothing else rides along.
PLAIN_STOP = b"POST /estop HTTP/1.1\r\nHost: robot\r\nConnection: close\r\n\r\n"
# A browser takes a typed `robot.local:8900` for http://.
_TYPED = re.compile(rb"GET (/|/control) HTTP/1\.1\r\n(?:[^\r\n]+\r\n)*?Host: ([\w.:\[\]-]{1,260})\r\n")
_REPLY = b"HTTP/1.1 %b\r\n%b\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%b"
_USE_TLS = (
    "This port speaks TLS. Nothing was done. Use https://, and pin what `robotd tls fingerprint` prints."
)


def reply_to_plain(request: bytes) -> bytes:
    if typed := _TYPED.match(request):
        return _REPLY % (b"307 Temporary Redirect", b"Location: https://%b%b" % (typed[2], typed[1]), 0, b"")
    body = encode(as_reply(Problem(_USE_TLS, "request.unencrypted", _USE_TLS)))
    return _REPLY % (b"400 Bad Request", b"Content-Type: application/json", len(body), body)


class Tls(asyncio.Protocol, asyncio.Transport):
    """The socket's protocol, and the transport of `inner`, which also hears of a loss during the handshake.

    asyncio's own TLS holds 256 KiB for each connection, so a crowd of handshakes could fill a Pi's memory.
    """

    def __init__(self, inner: asyncio.Protocol, context: ssl.SSLContext) -> None:
        self._inner, self._context, self._established = inner, context, False
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._ssl = context.wrap_bio(self._incoming, self._outgoing, server_side=True)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._raw = cast(asyncio.Transport, transport)
        self._deadline = asyncio.get_running_loop().call_later(HANDSHAKE_S, self._raw.abort)

    def data_received(self, data: bytes) -> None:
        self._incoming.write(data)
        try:
            if not self._established:
                self._ssl.do_handshake()
                self._established = True
                self._deadline.cancel()
                self._inner.connection_made(self)
            while not self.is_closing() and (plain := self._ssl.read(READ_BYTES)):
                self._inner.data_received(plain)
        except ssl.SSLWantReadError:
            self._flush()
        except ssl.SSLError:
            self._flush()  # the alert that says why
            self.abort()
        else:
            self.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        self._inner.connection_lost(exc)

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()

    def write(self, data: bytes | bytearray | memoryview) -> None:
        """A record at a time, since a BIO keeps the most memory that it ever needed."""
        rest = memoryview(data).cast("B")
        try:
            while rest and not self.is_closing():
                rest = rest[self._ssl.write(rest[:READ_BYTES]) :]
                self._flush()
        except ssl.SSLError:
            self.abort()

    def close(self) -> None:
        with suppress(ssl.SSLError):  # the caller's answer to this goodbye is not waited for
            self._ssl.unwrap()
        self._flush()
        self._raw.close()

    def abort(self) -> None:
        self._raw.abort()

    def is_closing(self) -> bool:
        return self._raw.is_closing()

    def pause_reading(self) -> None:
        self._raw.pause_reading()

    def resume_reading(self) -> None:
        self._raw.resume_reading()

    def get_write_buffer_size(self) -> int:
        return self._raw.get_write_buffer_size()

    def set_write_buffer_limits(self, high: int | None = None, low: int | None = None) -> None:
        self._raw.set_write_buffer_limits(high, low)

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return self._context if name == "sslcontext" else self._raw.get_extra_info(name, default)

    def _flush(self) -> None:
        if (records := self._outgoing.read()) and not self.is_closing():
            self._raw.write(records)
