"""The HTTP server: who is let in, how many at once, and how a refusal is worded."""

import asyncio
import hmac
import logging
import time
from collections.abc import Awaitable, Callable, Sequence

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from vision_service import metrics
from vision_service.errors import Problem
from vision_service.routes import Reply, Routes
from vision_service.speech import Speech

log = logging.getLogger("robotd-vision")

_OPEN = ("/health", "/ready")
# The sidecar's callers read these keys from a failure too.
_FAILED: dict[str, Reply] = {
    "/vision/detect": {"found": False},
    "/vision/judge": {"success": False, "confidence": 0.0},
}
_MAX_LINE_BYTES = 1 << 17  # the most names, at their longest, in any script


class Service:
    """It answers at once, and takes pictures when `load` has returned."""

    def __init__(self, routes: Routes, tokens: Sequence[str] = (), speech: Speech | None = None) -> None:
        self._speech = speech
        self._routes, self._tokens = routes, [token.encode() for token in tokens]
        self._backends = list(dict.fromkeys(filter(None, (routes.detector, routes.chat))))
        self._ready, self._admitted = False, 0
        self._working: asyncio.Task[None] | None = None
        app = web.Application(middlewares=[self._front])
        app.add_routes(
            [
                web.get("/health", self._health),
                web.get("/ready", self._readiness),
                web.get("/metrics", self._metrics),
                web.post("/v1/detect", self._queued(routes.detect_many)),
                web.post("/vision/detect", self._queued(routes.detect)),
                web.post("/vision/describe", self._queued(routes.describe)),
                web.post("/vision/judge", self._queued(routes.judge)),
                web.post("/v1/audio/speech", self._queued(self._speak)),
            ]
        )
        self.runner = web.AppRunner(
            app,
            access_log=None,
            handler_cancellation=True,  # A caller that gives up leaves the queue.
            auto_decompress=False,
            max_line_size=_MAX_LINE_BYTES,
            keepalive_timeout=75,
            shutdown_timeout=10,
        )

    async def load(self) -> None:
        for backend in self._backends:
            await backend.start()
        if self._speech:
            await self._speech.start()
        self._working = asyncio.create_task(self._routes.detector.serve())
        self._ready = True

    async def serve(self) -> None:
        """Until it is cancelled, or the detector raises SetupError."""
        assert self._working
        try:
            await asyncio.shield(self._working)
        finally:
            self._ready = False

    async def close(self) -> None:
        """Requests that were let in are answered first."""
        await self.runner.cleanup()
        if self._working:
            self._working.cancel()
        for backend in self._backends:
            await backend.close()

    @web.middleware
    async def _front(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        began_s = time.monotonic()
        try:
            if request.path not in _OPEN:
                self._identify(request)
            response = await handler(request)
        except Exception as error:
            response = _refusal(request, _as_problem(request, error))
        route = "other" if request.match_info.http_exception else request.path
        metrics.REQUESTS.labels(route, response.status).inc()
        metrics.SECONDS.labels(route).observe(time.monotonic() - began_s)
        return response

    def _identify(self, request: web.Request) -> None:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        given = token.strip().encode(errors="replace") if scheme.lower() == "bearer" else b""
        if self._tokens and not any(hmac.compare_digest(given, known) for known in self._tokens):
            raise Problem("auth.token", "The token is missing or wrong. Send `Authorization: Bearer TOKEN`.")

    def _check_room(self) -> None:
        if not self._ready:
            raise Problem("service.loading", "The model is not loaded. Try again shortly.", 2)
        if self._admitted >= self._routes.limits.max_queue:
            detail = f"The queue is full at {self._admitted} requests. Try again shortly, or another machine."
            raise Problem("service.busy", detail, 1)

    def _queued(self, answer: Callable[[web.Request], Awaitable[Reply | web.Response]]) -> Handler:
        timeout_s = self._routes.limits.timeout_s

        async def handler(request: web.Request) -> web.Response:
            self._check_room()  # before the body is read, so that the queue bounds memory too
            self._admitted += 1
            try:
                with metrics.ADMITTED.track_inprogress():
                    async with asyncio.timeout(timeout_s):
                        reply = await answer(request)
                        return reply if isinstance(reply, web.Response) else _json(reply)
            except TimeoutError:
                detail = f"There was no answer within {timeout_s:g} s. Check the model and the load."
                raise Problem("service.timeout", detail) from None
            finally:
                self._admitted -= 1

        return handler

    async def _speak(self, request: web.Request) -> web.Response:
        if self._speech is None:
            raise Problem("backend.unsupported", "This service does not speak. Start it with --speech.")
        return await self._speech.answer(request)

    async def _health(self, _: web.Request) -> web.Response:
        detector, chat = self._routes.detector, self._routes.chat
        return _json(
            {
                "ok": True,
                "ready": self._ready,
                "backend": detector.kind,
                "model": detector.model,
                "device": detector.device,
                "mock": False,
                "llm_url": chat and chat.url,
            }
        )

    async def _readiness(self, _: web.Request) -> web.Response:
        self._check_room()
        return _json({"ready": True})

    async def _metrics(self, _: web.Request) -> web.Response:
        return web.Response(
            body=generate_latest(metrics.REGISTRY), headers={"Content-Type": CONTENT_TYPE_LATEST}
        )


def _json(reply: Reply, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(reply), status=status, content_type="application/json")


def _as_problem(request: web.Request, error: Exception) -> Problem:
    if isinstance(error, Problem):
        return error
    if isinstance(error, web.HTTPNotFound):
        return Problem("request.route", "There is no such route. To find objects, POST to /v1/detect.")
    if isinstance(error, web.HTTPMethodNotAllowed):
        return Problem("request.method", f"This route takes {' or '.join(sorted(error.allowed_methods))}.")
    log.error("%s failed", request.path, exc_info=error)
    return Problem("backend.failed", f"The service failed ({type(error).__name__}). See its log.")


def _refusal(request: web.Request, problem: Problem) -> web.Response:
    reply = {"error": problem.detail, "code": problem.code, "detail": problem.detail}
    response = _json(_FAILED.get(request.path, {}) | reply, problem.status)
    if problem.retry_after_s:
        response.headers["Retry-After"] = str(problem.retry_after_s)
    if problem.status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response
