"""One HTTP exchange with a server that is trusted no more than a caller.

No proxy is used, no cookie is kept and nothing is decompressed. Code that may block calls `asyncio.run`.
"""

import asyncio
import errno
import io
import os
import socket
import ssl
from collections.abc import Mapping, Sequence
from typing import BinaryIO, Literal, NamedTuple

import aiohttp
from aiohttp.http import HttpProcessingError
from yarl import URL

from robotd.common.network import Network, exposes

Cause = Literal["unencrypted", "unreachable", "certificate", "tls", "timeout", "too_large"]


class FetchError(Exception):
    """Its text is a clause, such as "nothing listens there". It quotes neither the URL nor the reply."""

    def __init__(self, cause: Cause, reason: str) -> None:
        super().__init__(reason)
        self.cause = cause

    def distrust(self, table: str) -> str | None:
        """What to say of a certificate that was not trusted, if the config's `table` can pin it."""
        if self.cause != "certificate":
            return None
        return (
            f"shows a certificate that is not trusted ({self}). Set `{table}.fingerprint` to the one that "
            "it prints as it starts."
        )


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def retry_after_s(self) -> int | None:
        wait = self.headers.get("Retry-After", "")
        return int(wait[:6]) if wait.isascii() and wait.isdigit() else None


async def fetch(
    url: str | URL,
    body: bytes | None = None,
    *,
    max_bytes: int,
    timeout_s: float | None,
    connect_s: float | None = None,
    headers: Mapping[str, str] | None = None,
    tls: ssl.SSLContext | bool = True,
    network: Network = "tls",
    redirects: bool = False,
    into: BinaryIO | None = None,
    connector: aiohttp.BaseConnector | None = None,
    traces: Sequence[aiohttp.TraceConfig] = (),
) -> Response:
    """A GET, or a POST of `body`, which is JSON unless `headers` say otherwise. Raises FetchError.

    `timeout_s` covers all of it, and is None only under a deadline of the caller's. Plain HTTP leaves
    this computer only if `network` is "http". `into` takes the reply in place of `Response.body`.
    A `connector` keeps connections and addresses between calls, and is the caller's to close.
    """
    if exposes(str(url), network):
        raise FetchError("unencrypted", "it is not encrypted")
    usual = {"Accept-Encoding": "identity"} | ({} if body is None else {"Content-Type": "application/json"})
    memory, size = io.BytesIO(), 0
    try:
        async with (
            asyncio.timeout(timeout_s),
            aiohttp.ClientSession(
                connector=connector,
                connector_owner=connector is None,
                headers=usual,
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(connect=connect_s),
                auto_decompress=False,
                requote_redirect_url=False,  # a signed address must stay as it is
                trace_configs=list(traces),
            ) as session,
            session.request(
                "GET" if body is None else "POST",
                url,
                data=body,
                headers=headers,
                ssl=tls,
                allow_redirects=redirects,
            ) as reply,
        ):
            async for chunk in reply.content.iter_any():
                if (size := size + len(chunk)) > max_bytes:
                    raise FetchError("too_large", f"it is over {max_bytes} bytes")
                (into or memory).write(chunk)
            return Response(reply.status, reply.headers, memory.getvalue())
    except (aiohttp.ClientError, HttpProcessingError, OSError, ValueError) as error:
        raise _explained(error) from None


def _explained(error: Exception) -> FetchError:
    if isinstance(error, TimeoutError):
        return FetchError("timeout", "it did not answer in time")
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return FetchError("certificate", getattr(error.certificate_error, "verify_message", "it is invalid"))
    if isinstance(error, aiohttp.ClientSSLError):
        return FetchError("tls", "it does not speak TLS")
    if isinstance(error, aiohttp.ClientConnectorError) and isinstance(error.os_error, socket.gaierror):
        return FetchError("unreachable", "its name has no address")
    if isinstance(error, OSError) and error.errno == errno.ECONNREFUSED:
        return FetchError("unreachable", "nothing listens there")
    if isinstance(error, OSError) and error.errno:
        return FetchError("unreachable", os.strerror(error.errno).lower())
    return FetchError("unreachable", "it broke off, or does not speak HTTP")
