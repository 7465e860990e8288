"""The HTTP server: find the route, identify the caller, apply the limits, read the body, answer."""

import asyncio
import logging
import math
import re
import socket
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import cast

from aiohttp import WSCloseCode, web

from robotd.authority.identity import Caller, Unidentified
from robotd.authority.proofs import Signed, Unproven
from robotd.common.errors import Refusal
from robotd.dispatch import arrival, rates
from robotd.dispatch.ports import Rejected
from robotd.dispatch.registry import BrakeSkill
from robotd.dispatch.replies import Problem
from robotd.dispatch.validation import MAX_BODY_BYTES, parse, quoted
from robotd.gateway.http import openapi
from robotd.gateway.http.connection import Connection
from robotd.gateway.http.connections import Connections, claim_descriptors
from robotd.gateway.http.exchange import Exchange, Route, Services, json_response
from robotd.gateway.http.locality import bearer_token, is_signed, not_local
from robotd.gateway.http.routes import ESTOP, SKILL, stop
from robotd.trail.events import Refused

BODY_DEADLINE_S = 5.0
# A body costs one more request for each of these, which bounds the memory that slow senders can hold.
_BYTES_PER_REQUEST = 1 << 14
# A 429 is held back this long, so that a client which ignores it costs almost nothing.
_PENALTY_S = 0.1
# For a Refusal that a route lets out. Any other is a conflict with how things stand: 409.
_STATUSES = {
    **dict.fromkeys(("request.argument", "token.too_large"), 400),
    **dict.fromkeys(("token.expired", "token.revoked"), 401),
    **dict.fromkeys(("operator.required", "grant.limb", "token.wider", "token.too_deep"), 403),
    **dict.fromkeys(("token.not_found", "approval.unknown", "camera.unknown"), 404),
    **dict.fromkeys(("camera.unavailable", "camera.paused"), 503),
    "pair.wrong": 403,
}
_PART = "(?:(?!%2[fF])[^/])*"  # any text but a slash, escaped or not

_log = logging.getLogger(__name__)


@dataclass
class _Visit:
    """What has been learnt of a request that its reply and its record need, however it ends."""

    who: str
    headers: dict[str, str]
    methods: dict[str, Route] = field(default_factory=dict)  # of its path
    parameter: str = ""


class HttpServer:
    def __init__(self, services: Services, is_screen: Callable[[web.BaseRequest], bool]) -> None:
        self._services, self._is_screen = services, is_screen
        self._connections = Connections(
            self._handle, partial(stop, services), services.switches.overrun, claim_descriptors()
        )
        self._callers = rates.Allowances(rates.REQUESTS_PER_S, rates.BURST)
        self._strangers = rates.Allowances(rates.STRANGER_REQUESTS_PER_S, rates.STRANGER_BURST)
        self._router = web.UrlDispatcher()
        self._methods: dict[web.AbstractRoute, dict[str, Route]] = {}
        for path in dict.fromkeys(route.path for route in services.routes):
            # A parameter is one part of the path. One named `path` is all the rest.
            pattern = re.sub(r"{(\w+)}", lambda it: f"{{{it[1]}:{'.*' if it[1] == 'path' else _PART}}}", path)
            methods: dict[str, Route] = {
                route.method: route for route in services.routes if route.path == path
            }
            self._methods[self._router.add_route("*", pattern, self._handle)] = methods

    def prepare(self) -> None:
        """Do the work of the dearest first answers now. On a slow computer, even a thread that did it later
        would take so much of the gateway's time that control would stop the robot."""
        for route in self._services.routes:
            if route.prepare:
                route.prepare()
        openapi.document(self._services.routes, tuple(self._services.dispatch.registry))

    def open(self, listening: socket.socket, tls: ssl.SSLContext | None = None) -> None:
        self._connections.open(listening, tls)

    def heard_s(self, polled_s: float) -> float:
        return self._connections.heard_s(polled_s)

    async def close(self, timeout_s: float) -> None:
        """Let the replies in hand go out, then hang up."""
        closing = [
            stream.close(code=WSCloseCode.GOING_AWAY, drain=False) for stream in self._services.streams
        ]
        work = [*map(asyncio.create_task, closing), asyncio.create_task(self._connections.close(timeout_s))]
        await asyncio.wait(work, timeout=timeout_s)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            connection = Connection.of(request)
            arrival.note(connection.inbox.arrived_s)
            response = await self._answer(request)
        except ConnectionError:
            raise asyncio.CancelledError from None
        connection.answered(refused=response.status == 429)
        return response

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        response: web.StreamResponse
        visit = _Visit(f"stranger at {request.remote}", {})
        try:
            if request.path.rstrip("/") == ESTOP.path and request.method == ESTOP.method:
                response = await ESTOP.handler(Exchange(self._services, request, None, "", None))
            else:
                response = await self._serve(request, visit)
        except (Rejected, Refusal) as error:
            rejected = error if isinstance(error, Rejected) else _with_status(error)
            what = f"{request.method} {request.path}"
            self._services.trail.append(Refused(visit.who, what, rejected.code, rejected.detail))
            if rejected.code in ("route.unknown", "skill.unknown"):
                rejected.detail = f"{rejected.detail} {self._services.config.left_out}".rstrip()
            response = _rejection(rejected)
            if rejected.status == 429:
                await asyncio.sleep(_PENALTY_S)
        except ConnectionError:
            raise
        except Exception:
            _log.exception("%s %s failed inside robotd.", request.method, quoted(request.path))
            detail = "The request failed inside robotd; its log has the cause. Please report it."
            response = _rejection(Rejected(500, "daemon.fault", detail))
        if not response.prepared:
            response.headers.update(visit.headers)
        self._services.statuses[response.status] += 1
        return response

    async def _serve(self, request: web.BaseRequest, visit: _Visit) -> web.StreamResponse:
        authority, found = self._services.authority, await self._router.resolve(cast(web.Request, request))
        visit.methods, visit.parameter = self._methods.get(found.route, {}), next(iter(found.values()), "")
        if self._is_screen(request):
            return await self._serve_screen(request, visit)
        try:
            caller = self._identify(request, visit)
        except Unidentified as stranger:
            route = _route(request, visit)
            if route.who != "anyone":
                raise Rejected(401, stranger.code, stranger.detail) from None
            sent = parse(await self._read(request, visit.who, route.stranger_bytes)) if route.body else None
            return await route.handler(Exchange(self._services, request, None, visit.parameter, sent))

        family = authority.tokens.family(caller)
        try:
            route = _route(request, visit)
        except Rejected:
            self._callers.spend(family)
            raise
        brakes = route.path == SKILL.path and isinstance(
            self._services.dispatch.registry.get(visit.parameter), BrakeSkill
        )
        if (route.limited and not brakes) or not route.admits(caller):
            self._callers.spend(family)
        if not route.admits(caller):
            raise _forbidden(route, caller)
        body = None
        if route.method == "POST":
            body = parse(await self._read(request, family))
            # A body can be held back until after its token has been revoked.
            authority.confirm(caller)
        with self._connections.working(Connection.of(request)):
            return await route.handler(Exchange(self._services, request, caller, visit.parameter, body))

    async def _serve_screen(self, request: web.BaseRequest, visit: _Visit) -> web.StreamResponse:
        """It has an allowance of its own, so that no local program can crowd out a tap."""
        visit.who = "screen"
        self._callers.spend(visit.who)
        route = _route(request, visit)
        if route.who != "screen":
            raise Rejected(401, "token.missing", "The screen's key is not a token, and opens no other route.")
        body = parse(await self._read(request, visit.who)) if route.body else None
        with self._connections.working(Connection.of(request)):
            return await route.handler(Exchange(self._services, request, None, visit.parameter, body))

    def _identify(self, request: web.BaseRequest, visit: _Visit) -> Caller:
        """Raises Unidentified, or Rejected for a stranger who has had its share."""
        authority, headers, address = self._services.authority, request.headers, request.remote or ""
        token, signed = bearer_token(headers), None
        if is_signed(headers):
            url = f"{request.scheme}://{headers.get('Host', '')}{request.rel_url.raw_path}"
            signed = Signed(request.method, url, headers.getall("DPoP", ()))
        # Saying why a token is bad costs a signature check, so the limit comes first.
        unknown = token is not None and not authority.knows(token)
        if unknown:
            self._strangers.spend(address)
        try:
            why = not_local(request.remote, headers, self._services.config.allowed_hosts)
            caller = authority.identify(token, why, signed)
        except Unproven as unproven:
            # Counted apart, so that strangers at a holder's address cannot keep it from its nonce.
            self._strangers.spend(f"proofs from {address}")
            visit.headers = unproven.headers
            raise
        except Unidentified:
            if not (unknown or _is_way_in(request, visit)):
                self._strangers.spend(address)
            raise
        visit.who = caller.id
        if signed:
            visit.headers = {"DPoP-Nonce": authority.proofs.nonce(caller.id)}
        return caller

    async def _read(self, request: web.BaseRequest, family: str, most: int = MAX_BODY_BYTES) -> bytes:
        if (request.content_length or 0) > most:
            raise _too_large(most)
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = bytearray()
        try:
            async with asyncio.timeout(BODY_DEADLINE_S):
                while chunk := await request.content.readany():
                    paid = len(body) // _BYTES_PER_REQUEST
                    body += chunk
                    if len(body) > most:
                        raise _too_large(most)
                    if owed := len(body) // _BYTES_PER_REQUEST - paid:
                        self._callers.spend(family, owed)
        except TimeoutError:
            detail = f"The body did not arrive within {BODY_DEADLINE_S:g} s. Nothing was done."
            raise Rejected(408, "request.slow", detail) from None
        except web.RequestPayloadError:
            raise Rejected(400, "request.body", "The body's HTTP framing is broken.") from None
        return bytes(body)


class _WrongMethod(Rejected):
    def __init__(self, request: web.BaseRequest, allowed: list[str]) -> None:
        super().__init__(405, "route.method", f"{quoted(request.path)} takes {' or '.join(allowed)}.")
        self.allowed = allowed


def _route(request: web.BaseRequest, visit: _Visit) -> Route:
    if not visit.methods:
        raise Rejected(
            404, "route.unknown", f"not found: {quoted(request.rel_url.raw_path)}. See /openapi.json."
        )
    if request.method not in visit.methods:
        raise _WrongMethod(request, list(visit.methods))
    return visit.methods[request.method]


def _is_way_in(request: web.BaseRequest, visit: _Visit) -> bool:
    """The console's page and signing in, which others at the owner's address must not use up."""
    route = visit.methods.get(request.method)
    return route is not None and route.who == "anyone" and not route.limited


def _with_status(refusal: Refusal) -> Rejected:
    return Rejected(_STATUSES.get(refusal.code, 409), refusal.code, refusal.detail)


def _too_large(most: int) -> Rejected:
    size = f"{most >> 20} MiB" if most >> 20 else f"{most >> 10} KiB"
    return Rejected(413, "request.too_large", f"The body is over {size}. Nothing was done; send less.")


def _forbidden(route: Route, caller: Caller) -> Rejected:
    if route.who == "screen":
        detail = f"Only the robot's own screen may use {route.path}. Nobody else can answer a prompt."
        return Rejected(403, "display.not_screen", detail)
    if route.who == "holder":
        detail = f"Only the operator or a token's holder may use {route.path}. Send a token."
        return Rejected(403, "operator.required", detail)
    if route.who == "operator":
        detail = (
            f"Only the operator may use {route.path}. Send the token in the state folder's operator.token."
        )
        return Rejected(403, "operator.required", detail)
    detail = (
        f'{route.path} needs one of {", ".join(route.needs)}, and grant "{caller.grant.name}" allows none '
        "outright. Ask the operator for a grant that does."
    )
    return Rejected(403, "grant.skill", detail)


def _rejection(rejected: Rejected) -> web.Response:
    response = json_response(Problem(rejected.detail, rejected.code, rejected.detail), rejected.status)
    if rejected.retry_after_s is not None:
        response.headers["Retry-After"] = str(max(1, math.ceil(rejected.retry_after_s)))
    if rejected.status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    if isinstance(rejected, _WrongMethod):
        response.headers["Allow"] = ", ".join(rejected.allowed)
    if rejected.status in (408, 413):
        response.force_close()
    return response
