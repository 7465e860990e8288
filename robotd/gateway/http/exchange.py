"""What a route is, and what its handler is given."""

import asyncio
import re
import socket
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Concatenate, Literal

from aiohttp import web
from msgspec import Struct

from robotd.authority.identity import Caller
from robotd.authority.service import Authority
from robotd.authority.tokens import token_id
from robotd.config.model import Config
from robotd.dispatch.battery import Gauge
from robotd.dispatch.ports import Rejected
from robotd.dispatch.rates import DELEGATIONS, FRAMES, LEASINGS, Allowances
from robotd.dispatch.replies import Reply, as_reply, encode
from robotd.dispatch.sequence import Dispatch
from robotd.envelope.grant import Grant
from robotd.gateway.http.connection import Connection
from robotd.gateway.switches import Switches
from robotd.trail.writer import Trail

# `caller` is anyone with an identity, and `holder` one with a token. What each gets depends on its grant.
Who = Literal["anyone", "caller", "holder", "operator", "screen"]


@dataclass(frozen=True)
class Services:
    """The core, as every route has it. A feature's own services are its handlers' further parameters."""

    config: Config  # as at start: the grants may have been reloaded since
    authority: Authority
    trail: Trail
    dispatch: Dispatch
    switches: Switches
    battery: Gauge
    guardian_pid: int
    routes: tuple["Route", ...]
    more_state: Callable[[], dict[str, object]]  # what the features add to `/state`
    check_grant: Callable[[Grant], None]  # raises SetupError for one that a feature will not have issued
    statuses: Counter[int] = field(default_factory=Counter)
    streams: dict[web.WebSocketResponse, str] = field(default_factory=dict)  # to each reader's family
    delegations: Allowances = field(default_factory=lambda: Allowances(*DELEGATIONS))
    frames: Allowances = field(default_factory=lambda: Allowances(*FRAMES))
    leasings: Allowances = field(default_factory=lambda: Allowances(*LEASINGS))


@dataclass(frozen=True)
class Exchange:
    """`parameter` is the path's last part, for a route that has one. `body` is the parsed JSON."""

    services: Services
    request: web.BaseRequest
    identity: Caller | None
    parameter: str
    body: object

    @property
    def caller(self) -> Caller:
        if self.identity is None:
            raise LookupError("a route that is open to anyone has no caller")
        return self.identity

    def count(self, name: str) -> int:
        """One of the route's `counts`, from the query. Raises Rejected."""
        text = self.request.query.get(name, "0")
        if not re.fullmatch(r"[0-9]{1,9}", text):
            raise Rejected(400, "request.argument", f"`{name}` must be a whole number; 0 is no limit.")
        return int(text)

    def last_arrival_s(self) -> float:
        """When a WebSocket's newest frame reached this computer. Raises ConnectionError."""
        return Connection.of(self.request).socket.arrived_s

    def unblocking(self, kernel_bytes: int) -> asyncio.Transport | None:
        """The connection, if it lives. No write then waits, so an idle reader cannot outstay its token."""
        if transport := self.request.transport:
            transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, kernel_bytes)
            transport.set_write_buffer_limits(high=1 << 30)
        return transport


Handler = Callable[Concatenate[Exchange, ...], Awaitable[web.StreamResponse]]


@dataclass(frozen=True)
class Route:
    """`needs` names skills, any one of which opens the route to a caller other than the operator."""

    method: Literal["GET", "POST", "DELETE"]
    path: str
    who: Who
    handler: Handler
    summary: str
    reply: type[Struct] | None = None
    body: type[Struct] | None = None
    needs: tuple[str, ...] = ()
    limited: bool = True
    stranger_bytes: int = 1 << 10  # the most that a body with no identity may hold
    streams: Literal["websocket", "mjpeg"] | None = None
    counts: tuple[str, ...] = ()  # whole numbers that its query may give
    prepare: Callable[[], object] | None = None  # slow work to do before the gateway serves

    def admits(self, caller: Caller) -> bool:
        if self.who == "screen":
            return False
        if caller.operator or self.who == "anyone":
            return True
        if self.who == "holder":
            return token_id(caller.id) is not None
        return self.who == "caller" and (not self.needs or any(map(caller.may, self.needs)))


def json_response(reply: Reply | Struct, status: int = 200) -> web.Response:
    body = encode(reply if isinstance(reply, dict) else as_reply(reply))
    return raw_response(body, "application/json", status)


def raw_response(body: bytes, content_type: str, status: int = 200) -> web.Response:
    headers = {"Content-Type": content_type, "Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    return web.Response(body=body, status=status, headers=headers)
