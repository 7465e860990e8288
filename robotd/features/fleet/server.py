"""The arbiter on a network: JSON-RPC 2.0, posted to `/`."""

import asyncio
import gc
import signal
import socket
import sqlite3
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

import msgspec
from aiohttp import web
from msgspec import UNSET, Raw, Struct, UnsetType

from robotd.common.schema import printable, suggest
from robotd.features.fleet import protocol as p
from robotd.features.fleet.arbiter import Arbiter

MAX_BODY_BYTES = 1 << 16  # three times the largest claim
MAX_BATCH = 32
_BODY_DEADLINE_S, _IDLE_S = 5.0, 60.0
_PARSE, _REQUEST, _METHOD, _PARAMS, _INTERNAL = -32700, -32600, -32601, -32602, -32603
_NO_PARAMS = Raw(b"{}")

Answer = dict[str, Any]


class _Request(Struct, forbid_unknown_fields=True):
    jsonrpc: Literal["2.0"]
    method: str
    params: Raw = _NO_PARAMS
    id: str | int | float | UnsetType | None = UNSET


_DECODERS: dict[str, msgspec.json.Decoder[Any]] = {
    p.CLAIM: msgspec.json.Decoder(p.ClaimParams),
    p.RELEASE: msgspec.json.Decoder(p.ReleaseParams),
    p.CHECK: msgspec.json.Decoder(p.CheckParams),
}
_one, _batch = msgspec.json.Decoder(_Request).decode, msgspec.json.Decoder(list[Raw]).decode
_UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)


class Server:
    """`failure` is set once the disk has failed. From then on it answers only with that."""

    def __init__(self, arbiter: Arbiter) -> None:
        self._arbiter = arbiter
        self._saving: asyncio.Future[None] | None = None
        self.failure: str | None = None
        self.leaving = asyncio.Event()

    async def run(
        self, listener: socket.socket, tls: ssl.SSLContext | None, ready: Callable[[], None]
    ) -> None:
        """Until SIGTERM, Ctrl-C or a failure."""
        app = web.Application(client_max_size=MAX_BODY_BYTES)
        app.router.add_post("/", self._handle)
        runner = web.AppRunner(
            app, access_log=None, keepalive_timeout=_IDLE_S, shutdown_timeout=1.0, auto_decompress=False
        )
        await runner.setup()
        await web.SockSite(runner, listener, ssl_context=tls).start()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self.leaving.set)
        gc.freeze()
        ready()
        while not self.leaving.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self.leaving.wait(), 1.0)
            await self._saved()
        await runner.cleanup()

    async def answer(self, body: bytes, address: str) -> Answer | list[Answer] | None:
        """None for notifications."""
        batched = body.lstrip().startswith(b"[")
        try:
            requests = _batch(body) if batched else [Raw(body)]
        except _UNREADABLE as error:
            return _error(None, _PARSE, f"The body is not JSON: {error}.")
        if not 0 < len(requests) <= MAX_BATCH:
            return _error(None, _REQUEST, f"A batch holds 1 to {MAX_BATCH} requests.")
        answers = [] if self.failure else [it for one in requests if (it := self._decide(one, address))]
        # Even a repeat or a check may tell of a claim that is not on the disk yet.
        await self._saved()
        if self.failure:
            answers = [_error(it["id"], _INTERNAL, self.failure) for it in answers or [{"id": None}]]
        return (answers if batched else answers[0]) if answers else None

    async def _handle(self, request: web.Request) -> web.Response:
        answer: Answer | list[Answer] | None
        status = 200
        try:
            async with asyncio.timeout(_BODY_DEADLINE_S):
                body = await request.read()
        except web.HTTPRequestEntityTooLarge:
            status, answer = 413, _error(None, _REQUEST, f"The body is over {MAX_BODY_BYTES} bytes.")
        except (TimeoutError, ConnectionError):
            status, answer = 408, _error(None, _REQUEST, f"The body took over {_BODY_DEADLINE_S:g} s.")
        else:
            if "Origin" in request.headers:  # or any page that is open on the network could claim the floor
                status, answer = 403, _error(None, _REQUEST, "The arbiter does not serve web pages.")
            else:
                answer = await self.answer(body, request.remote or "")
        if answer is None:
            return web.Response(status=204)
        return web.Response(status=status, body=msgspec.json.encode(answer), content_type="application/json")

    def _decide(self, data: Raw, address: str) -> Answer | None:
        try:
            request = _one(data)
        except msgspec.ValidationError as error:
            return _error(None, _REQUEST, f"That is not a JSON-RPC 2.0 request: {error}.")
        except _UNREADABLE as error:
            return _error(None, _PARSE, f"The body is not JSON: {error}.")
        answer = self._call(request, address)
        return None if request.id is UNSET else answer

    def _call(self, request: _Request, address: str) -> Answer:
        if request.method not in _DECODERS:
            return _error(request.id, _METHOD, f"No such method. {suggest(request.method, _DECODERS)}")
        try:
            params = _DECODERS[request.method].decode(request.params)
        except _UNREADABLE as error:
            return _error(request.id, _PARAMS, f"{request.method}: {error}.")
        result: Struct
        if isinstance(params, p.ClaimParams):
            result = self._arbiter.claim(params, address)
        elif isinstance(params, p.ReleaseParams):
            result = self._arbiter.release(params)
        else:
            result = self._arbiter.check(params)
        return {"jsonrpc": "2.0", "id": request.id, "result": result}

    async def _saved(self) -> None:
        """Requests that arrived together share one write, and more gather while it lasts."""
        if self._saving is None:
            loop = asyncio.get_running_loop()
            self._saving = loop.create_future()
            loop.call_soon(self._save, self._saving)
        await asyncio.shield(self._saving)

    def _save(self, saving: asyncio.Future[None]) -> None:
        self._saving = None
        try:
            if not self.failure:
                self._arbiter.save()
        except sqlite3.Error as error:
            self.failure = f"The arbiter cannot write its database: {error}. It is stopping."
            self.leaving.set()
        saving.set_result(None)


def _error(id: object, code: int, message: str) -> Answer:
    return {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": printable(message, 300)}}
