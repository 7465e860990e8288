"""The HTTP door: find the route, identify the caller, apply the limits, read the body, answer."""

import asyncio
import logging
import math
import socket

from aiohttp import WSCloseCode, web

from robotd.authority.identity import Caller, Unidentified
from robotd.doors import limits
from robotd.doors.connections import ACCEPT_BATCH, SheddingServer, claim_descriptors
from robotd.doors.exchange import Exchange, Route, Services, json_response
from robotd.doors.locality import bearer_token, not_local
from robotd.doors.routes import ESTOP, ROUTES, SKILL
from robotd.skills.ports import Rejected
from robotd.skills.registry import BrakeSkill
from robotd.skills.replies import Problem
from robotd.skills.validation import MAX_BODY_BYTES, parse, quoted

BODY_DEADLINE_S = 5.0
# A body costs one more request for each of these, which bounds the memory that slow senders can hold.
_BYTES_PER_REQUEST = 1 << 14
# A 429 is held back this long, so that a client which ignores it costs almost nothing.
_PENALTY_S = 0.1

_log = logging.getLogger(__name__)


class HttpDoor:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._server = SheddingServer(self._handle, claim_descriptors())
        self._callers = limits.Allowances(limits.REQUESTS_PER_S, limits.BURST)
        self._strangers = limits.Allowances(limits.STRANGER_REQUESTS_PER_S, limits.STRANGER_BURST)
        self._listener: asyncio.Server | None = None
        self._routes: dict[str, dict[str, Route]] = {}
        for route in ROUTES:
            self._routes.setdefault(route.path.partition("{")[0], {})[route.method] = route

    async def open(self, listening: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        self._listener = await loop.create_server(self._server, sock=listening, backlog=ACCEPT_BATCH)
        # asyncio has one figure for its batch and for the kernel's queue, and the queue should be long.
        listening.listen(socket.SOMAXCONN)

    async def close(self, timeout_s: float) -> None:
        """Let the replies in hand go out, then hang up."""
        if self._listener is not None:
            self._listener.close()
        closing = [
            stream.close(code=WSCloseCode.GOING_AWAY, drain=False) for stream in self._services.streams
        ]
        work = [*map(asyncio.create_task, closing), asyncio.create_task(self._server.shutdown(timeout_s))]
        await asyncio.wait(work, timeout=timeout_s)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        response: web.StreamResponse
        try:
            if request.path.rstrip("/") == ESTOP.path and request.method == ESTOP.method:
                response = await ESTOP.handler(Exchange(self._services, request, None, "", None))
            else:
                response = await self._serve(request)
        except Rejected as rejected:
            response = _rejection(rejected)
            if rejected.status == 429:
                await asyncio.sleep(_PENALTY_S)
        except ConnectionError:
            raise asyncio.CancelledError from None
        except Exception:
            _log.exception("%s %s failed inside robotd.", request.method, quoted(request.path))
            detail = "The request failed inside robotd; its log has the cause. Please report it."
            response = _rejection(Rejected(500, "daemon.fault", detail))
        self._services.statuses[response.status] += 1
        return response

    async def _serve(self, request: web.BaseRequest) -> web.StreamResponse:
        self._services.switches.beat()
        # Requests pipelined on one connection would otherwise run back to back, ahead of a stop.
        await asyncio.sleep(0)
        try:
            caller = self._services.identities.identify(
                bearer_token(request.headers),
                not_local(request.remote, request.headers, self._services.allowed_hosts),
            )
        except Unidentified as stranger:
            self._strangers.spend(request.remote or "")
            route, parameter = self._find(request)
            if route.who != "anyone":
                raise Rejected(401, stranger.code, stranger.detail) from None
            return await route.handler(Exchange(self._services, request, None, parameter, None))

        try:
            route, parameter = self._find(request)
        except Rejected:
            self._callers.spend(caller.id)
            raise
        brakes = route is SKILL and isinstance(self._services.dispatch.registry.get(parameter), BrakeSkill)
        if route.limited and not brakes:
            self._callers.spend(caller.id)
        if not route.admits(caller):
            raise _forbidden(route, caller)
        body = parse(await self._read(request, caller)) if route.method == "POST" else None
        with self._server.working(request):
            return await route.handler(Exchange(self._services, request, caller, parameter, body))

    def _find(self, request: web.BaseRequest) -> tuple[Route, str]:
        path, parameter = request.path, ""
        if path not in self._routes:
            folder, _, parameter = path.rpartition("/")
            path = f"{folder}/"
        methods = self._routes.get(path)
        if methods is None:
            raise Rejected(404, "route.unknown", f"not found: {quoted(request.path)}. See /openapi.json.")
        if request.method not in methods:
            raise _WrongMethod(request, list(methods))
        return methods[request.method], parameter

    async def _read(self, request: web.BaseRequest, caller: Caller) -> bytes:
        if (request.content_length or 0) > MAX_BODY_BYTES:
            raise _too_large()
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = bytearray()
        try:
            async with asyncio.timeout(BODY_DEADLINE_S):
                while chunk := await request.content.readany():
                    paid = len(body) // _BYTES_PER_REQUEST
                    body += chunk
                    if len(body) > MAX_BODY_BYTES:
                        raise _too_large()
                    if owed := len(body) // _BYTES_PER_REQUEST - paid:
                        self._callers.spend(caller.id, owed)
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


def _too_large() -> Rejected:
    return Rejected(413, "request.too_large", "The body is over 1 MiB. Nothing was done; send less.")


def _forbidden(route: Route, caller: Caller) -> Rejected:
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
