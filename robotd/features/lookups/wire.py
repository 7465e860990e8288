"""One HTTP exchange with addresses that have been judged already. No proxy, cookie, redirect or retry."""

import socket
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import aiohttp
import msgspec
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from robotd.common.errors import Refusal
from robotd.features.lookups import answers
from robotd.features.lookups.request import Filled


class Response(NamedTuple):
    status: int
    encoding: str
    body: bytes
    location: str | None


class _Pinned(AbstractResolver):
    """A second look at the name could give another address than the one that was judged."""

    def __init__(self, addresses: Sequence[str]) -> None:
        self._addresses = addresses

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        return [
            {
                "hostname": host,
                "host": address,
                "port": port,
                "family": socket.AF_INET6 if ":" in address else socket.AF_INET,
                "proto": 0,
                "flags": socket.AI_NUMERICHOST | socket.AI_NUMERICSERV,
            }
            for address in self._addresses
        ]

    async def close(self) -> None:
        pass


@dataclass
class Exchange:
    """Until it has `connected`, nothing of the request can have left."""

    request: Filled
    addresses: Sequence[str]
    agent: str
    connected: bool = False

    def began(self) -> bool:
        return self.connected

    async def run(self) -> Response:
        """Raises Refusal. The library's messages quote the URL, which may hold a secret, so none is used."""
        try:
            return await self._run()
        except aiohttp.ClientSSLError:
            raise self._unreachable("showed no certificate that this computer trusts") from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, ValueError):
            fact = "broke off, or does not speak HTTP" if self.connected else "cannot be reached"
            raise self._unreachable(fact) from None

    async def _run(self) -> Response:
        it, trace = self.request, aiohttp.TraceConfig()
        trace.on_connection_create_start.append(self._connecting)
        trace.on_connection_create_end.append(self._connected)
        headers = {"accept": "application/json", "accept-encoding": "gzip", "user-agent": self.agent}
        headers |= {} if it.body is None else {"content-type": "application/json"}
        headers |= {name.lower(): value for name, value in it.headers.items()}
        async with (
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(resolver=_Pinned(self.addresses), force_close=True),
                cookie_jar=aiohttp.DummyCookieJar(),
                trust_env=False,
                auto_decompress=False,
                trace_configs=[trace],
            ) as session,
            session.request(
                "GET" if it.body is None else "POST",
                URL(f"{it.origin}{it.path}{'?' * bool(it.query)}{it.query}", encoded=True),
                headers={name.title(): value for name, value in headers.items()},
                data=None if it.body is None else msgspec.json.encode(it.body),
                allow_redirects=False,
            ) as response,
        ):
            body = bytearray()
            while chunk := await response.content.readany():
                body += chunk
                if len(body) > answers.MAX_BYTES:
                    raise answers.too_large()
            encoding = response.headers.get("Content-Encoding", "").lower()
            return Response(response.status, encoding, bytes(body), response.headers.get("Location"))

    async def _connecting(self, *_: object) -> None:
        # aiohttp sends a GET again if the peer hangs up, and only one was paid for.
        if self.connected:
            raise aiohttp.ClientError

    async def _connected(self, *_: object) -> None:
        self.connected = True

    def _unreachable(self, fact: str) -> Refusal:
        return Refusal("lookup.unreachable", f"{self.request.origin.authority} {fact}. Try again later.")
