"""The A2A server's routes. All of the protocol but the public card needs a session."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from a2a.server.context import ServerCallContext
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.routes.common import DefaultServerCallContextBuilder
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from robotd.apps import http_server
from robotd.apps.a2a.authenticator import CHALLENGE_S, Authenticator
from robotd.apps.a2a.cards import Cards
from robotd.apps.a2a.sessions import Session, Sessions
from robotd.apps.a2a.tasks import Executor, SessionTasks
from robotd.apps.daemon_proxy import DaemonProxy
from robotd.bridges.a2a.caller import CHALLENGE_PATH, KEYS_PATH, RPC_PATH, SESSION_PATH
from robotd.bridges.a2a.keys import Key
from robotd.client import RobotError
from robotd.common.errors import Refusal
from robotd.common.jws import ALGORITHM
from robotd.common.listening import Listener

_REVIEW_S = 0.5

_log = logging.getLogger(__name__)


class _WithSession(DefaultServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        context = super().build(request)
        context.state["session"] = request.state.session
        return context


class A2aServer:
    """`url` is where callers reach it. Raises SetupError."""

    def __init__(self, proxy: DaemonProxy, key: Key, allowlist: Path, url: str) -> None:
        self._key = key
        self._sessions = Sessions(proxy, allowlist)
        self._authenticator = Authenticator(key.thumbprint)
        cards = Cards(proxy, key, url)
        self._handler = DefaultRequestHandler(
            Executor(proxy),
            SessionTasks(),
            cards.latest,
            extended_agent_card=cards.latest,
            extended_card_modifier=cards.extended,
        )
        self._protocol = create_jsonrpc_routes(self._handler, RPC_PATH, _WithSession())[0].endpoint
        self.app = Starlette(
            routes=[
                *create_agent_card_routes(cards.latest, cards.public),
                Route(KEYS_PATH, self._keys),
                Route(CHALLENGE_PATH, self._challenge, methods=["POST"]),
                Route(SESSION_PATH, self._open, methods=["POST"]),
                Route(SESSION_PATH, self._close, methods=["DELETE"]),
                Route(RPC_PATH, self._call, methods=["POST"]),
            ],
            exception_handlers={Refusal: _turn_away, RobotError: _turn_away},
            lifespan=self._life,
        )

    @asynccontextmanager
    async def _life(self, _: Starlette) -> AsyncIterator[None]:
        async def watch() -> None:
            while True:
                await asyncio.sleep(_REVIEW_S)
                await self._sessions.review()

        watching = asyncio.create_task(watch())
        try:
            yield
        finally:
            watching.cancel()
            await self._sessions.close(lambda _: True)
            await self._handler.aclose()

    async def _keys(self, _: Request) -> Response:
        return JSONResponse({"keys": [self._key.jwk | {"kid": self._key.thumbprint, "alg": ALGORITHM}]})

    async def _challenge(self, _: Request) -> Response:
        return JSONResponse({"challenge": self._authenticator.challenge(), "expires_in_s": CHALLENGE_S})

    async def _open(self, request: Request) -> Response:
        await self._sessions.review()
        try:
            verified = self._authenticator.admit(await request.body(), self._sessions.allowlist)
            return JSONResponse(await self._sessions.open(verified), headers={"Cache-Control": "no-store"})
        except (Refusal, RobotError) as error:
            _log.warning(
                "A caller at %s got no session: %r", request.client and request.client.host, error.detail
            )
            raise

    async def _close(self, request: Request) -> Response:
        session = self._session(request)
        await self._sessions.close(lambda other: other is session)
        return JSONResponse({"id": session.id})

    async def _call(self, request: Request) -> Response:
        request.state.session = self._session(request)
        response: Response = await self._protocol(request)
        return response

    def _session(self, request: Request) -> Session:
        if session := self._sessions.find(http_server.bearer(request.headers)):
            return session
        detail = "This needs a session that has not ended. Open one, as with `robotd a2a open`, and send"
        raise Refusal("session.required", f"{detail} its secret as `Authorization: Bearer`.")


async def _turn_away(_: Request, error: Exception) -> Response:
    assert isinstance(error, Refusal | RobotError)
    if error.code in ("token.expired", "token.revoked", "token.unknown", "token.wrong_robot"):
        return http_server.turn_away("session.closed", f"The door's own token is refused. {error.detail}")
    return http_server.turn_away(error.code, error.detail)


def serve(proxy: DaemonProxy, key: Key, allowlist: Path, listener: Listener, url: str) -> None:
    app = A2aServer(proxy, key, allowlist, url).app
    logging.basicConfig(format="%(message)s")
    logging.getLogger("robotd").setLevel(logging.INFO)
    http_server.serve(app, proxy, listener, f"The A2A door is open at {url}, with the key {key.thumbprint}")
