"""What the two servers share on a network: the server, limits on a request, and a stop for anyone."""

import asyncio
import socket
import sys

import uvicorn
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from robotd.apps.daemon_proxy import DaemonProxy, problem
from robotd.common.errors import Refusal
from robotd.common.listening import Listener

# As the daemon's.
MAX_BODY_BYTES = 1 << 20
BODY_DEADLINE_S = 5.0
# In a request's scope: an asyncio.Event that is set once it has been answered or its caller has gone.
ENDED = "robotd.ended"

_STATUSES = {
    **dict.fromkeys(("request.json", "request.argument", "token.too_large"), 400),
    **dict.fromkeys(("session.required", "session.proof", "session.challenge", "session.card"), 401),
    **dict.fromkeys(("rate.sessions", "rate.tokens", "rate.requests", "rate.calls", "token.too_many"), 429),
    "session.stranger": 403,
    "request.slow": 408,
    "request.too_large": 413,
}


def serve(app: ASGIApp, proxy: DaemonProxy, listener: Listener, greeting: str) -> None:
    """Until SIGTERM or Ctrl-C, either of which first cancels every call under way."""

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            print(listener.greeting(greeting), file=sys.stderr, flush=True)

        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            proxy.close()
            await super().shutdown(sockets)

    certificate, key = listener.pair or (None, None)
    config = uvicorn.Config(
        RequestGuard(app, proxy),
        log_level="warning",
        access_log=False,
        lifespan="on",
        ws="none",
        proxy_headers=False,
        timeout_keep_alive=60,
        timeout_graceful_shutdown=2,
        ssl_certfile=certificate,
        ssl_keyfile=key,
    )
    Server(config).run([listener.socket])


def bearer(headers: Headers) -> str | None:
    offered = headers.getlist("Authorization")
    scheme, _, token = offered[0].partition(" ") if len(offered) == 1 else ("", "", "")
    return token.strip() or None if scheme.lower() == "bearer" else None


def turn_away(code: str, detail: str) -> JSONResponse:
    """A code that is not the caller's doing is a 503."""
    status = _STATUSES.get(code, 503)
    return JSONResponse(
        problem(code, detail), status, {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    )


class RequestGuard:
    """Answers `POST /estop` before anything is looked at, and reads every other body within the limits."""

    def __init__(self, app: ASGIApp, proxy: DaemonProxy) -> None:
        self._app, self._proxy = app, proxy

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        if (scope["method"], scope["path"].rstrip("/")) == ("POST", "/estop"):
            reply = await self._proxy.estop()
            return await JSONResponse(reply, 503 if "error" in reply else 200)(scope, receive, send)
        try:
            unread = [await _whole(receive)]
        except Refusal as refusal:
            response = turn_away(refusal.code, refusal.detail)
            response.headers["Connection"] = "close"
            return await response(scope, receive, send)
        if unread[0]["type"] == "http.disconnect":
            return None

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        scope[ENDED] = ended = asyncio.Event()
        try:
            return await self._app(scope, replay, send)
        finally:
            ended.set()


async def _whole(receive: Receive) -> Message:
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_DEADLINE_S):
            while (message := await receive())["type"] == "http.request":
                body += message.get("body", b"")
                if len(body) > MAX_BODY_BYTES:
                    raise Refusal("request.too_large", "The body is over 1 MiB. Nothing was done; send less.")
                if not message.get("more_body"):
                    return {"type": "http.request", "body": bytes(body)}
    except TimeoutError:
        detail = f"The body did not arrive within {BODY_DEADLINE_S:g} s. Nothing was done."
        raise Refusal("request.slow", detail) from None
    return message
