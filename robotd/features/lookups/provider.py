"""One HTTP exchange with addresses that have been judged already. No proxy, cookie, redirect or retry."""

import socket
from collections.abc import Sequence
from dataclasses import dataclass

import aiohttp
import msgspec
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from robotd.common.errors import Refusal
from robotd.common.fetch import FetchError, Response, fetch
from robotd.features.lookups import answers
from robotd.features.lookups.request import Filled


class _JudgedResolver(AbstractResolver):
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
class ProviderRequest:
    """Until it has `connected`, nothing of the request can have left."""

    request: Filled
    addresses: Sequence[str]
    agent: str
    connected: bool = False

    def began(self) -> bool:
        return self.connected

    async def run(self) -> Response:
        """Raises Refusal. The caller sets the deadline."""
        it, trace = self.request, aiohttp.TraceConfig()
        trace.on_connection_create_start.append(self._connecting)
        trace.on_connection_create_end.append(self._connected)
        headers = {"Accept": "application/json", "Accept-Encoding": "gzip", "User-Agent": self.agent}
        connector = aiohttp.TCPConnector(resolver=_JudgedResolver(self.addresses), force_close=True)
        try:
            async with connector:
                return await fetch(
                    URL(f"{it.origin}{it.path}{'?' * bool(it.query)}{it.query}", encoded=True),
                    None if it.body is None else msgspec.json.encode(it.body),
                    max_bytes=answers.MAX_BYTES,
                    timeout_s=None,
                    headers=headers | {name.title(): value for name, value in it.headers.items()},
                    network="http",  # `Bounds` has judged where plain HTTP may go
                    connector=connector,
                    traces=[trace],
                )
        except FetchError as error:
            if error.cause == "too_large":
                raise answers.too_large() from None
            fact = "broke off, or does not speak HTTP" if self.connected else "cannot be reached"
            if error.cause in ("certificate", "tls"):
                fact = "showed no certificate that this computer trusts"
            raise Refusal("lookup.unreachable", f"{it.origin.authority} {fact}. Try again later.") from None

    async def _connecting(self, *_: object) -> None:
        # aiohttp sends a GET again if the peer hangs up, and only one was paid for.
        if self.connected:
            raise aiohttp.ClientError

    async def _connected(self, *_: object) -> None:
        self.connected = True
