"""TLS on one connection, and what a port that speaks it says to plain HTTP."""

import asyncio
import re
import ssl
from asyncio.sslproto import SSLProtocol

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


class Tls(SSLProtocol):
    """Unlike asyncio's own, it tells `inner` of a connection that is lost during the handshake."""

    max_size = READ_BYTES  # The default would hold 256 KiB for each connection.

    def __init__(self, inner: asyncio.Protocol, context: ssl.SSLContext) -> None:
        loop = asyncio.get_running_loop()
        super().__init__(loop, inner, context, None, True, ssl_handshake_timeout=HANDSHAKE_S)  # type: ignore[arg-type]
        self._inner = inner

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self._inner.connection_lost(exc if isinstance(exc, Exception) else None)
