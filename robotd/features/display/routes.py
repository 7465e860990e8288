"""`/display`: the robot's own screen. It is told what to draw, and is the only source of taps."""

import asyncio
import hmac
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from firmware_limits.latch import State
from robotd.authority.identity import Caller
from robotd.authority.tokens import token_id
from robotd.common.errors import Refusal
from robotd.dispatch.ports import NO_CONTROL, Rejected
from robotd.dispatch.registry import Arguments
from robotd.dispatch.replies import as_reply
from robotd.dispatch.validation import validate
from robotd.features.cameras.service import Cameras
from robotd.features.display import media as screen_media
from robotd.features.display.events import Touched
from robotd.features.display.screen import BLANK, Content, Screen, Showing
from robotd.features.display.skills import MAX_OPTION, qr_modules
from robotd.features.voice.service import Voice
from robotd.gateway.http import pages
from robotd.gateway.http.exchange import Exchange, Route, Services, json_response
from robotd.gateway.http.stream import FRAME_PERIOD_S, STALLED_S

WEB = Path(__file__).with_name("web")
MAX_PANELS = 4
SIGN_IN_S = 60.0
_HEARTBEAT_S = 1.0
_SOONEST_S = 0.02  # between two frames, however fast the callers are
_CHUNK_BYTES = 1 << 17
_ANYWHERE = "'self' http: https:"
_POLICY = {"img-src": _ANYWHERE, "media-src": _ANYWHERE, "frame-src": "http: https:"}
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_MEDIA_HEADERS = _HEADERS | {
    "Accept-Ranges": "bytes",
    "Content-Security-Policy": "default-src 'none'; sandbox",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class Touching(Arguments, frozen=True, kw_only=True):
    option: Annotated[str, Meta(max_length=MAX_OPTION)]
    version: int


class Drawing(Arguments, frozen=True, kw_only=True):
    version: int
    ok: bool


class Signing(Arguments, frozen=True, kw_only=True):
    show: bool


class Counted(Struct, frozen=True, omit_defaults=True):
    ok: bool
    code: str | None = None
    detail: str | None = None


class Author(Struct, frozen=True):
    """A holder can choose a `subject`, but never its `role`."""

    role: Literal["operator", "local", "holder"]
    subject: str


class SignIn(Struct, frozen=True):
    code: str
    address: str
    modules: tuple[str, ...]


class View(Struct, frozen=True):
    """All that the screen draws. `cause` is a stop's code, and `cameras` are those in use."""

    ok: bool
    state: State
    cause: str | None
    unconfirmed: tuple[str, ...]
    cameras: tuple[str, ...]
    microphone: bool
    version: int
    what: Content
    by: Author | None
    chosen: str | None
    offers_sign_in: bool
    sign_in: SignIn | None


def _author(caller: Caller) -> Author:
    if token_id(caller.id) is None:
        return Author("operator" if caller.operator else "local", "")
    return Author("holder", caller.id.rpartition("#")[0])


def _view(services: Services, screen: Screen, cameras: Cameras, voice: Voice, sign_in: SignIn | None) -> View:
    snapshot, showing = services.switches.snapshot(), screen.now()
    cause = snapshot.cause if snapshot else NO_CONTROL
    return View(
        snapshot is not None,
        snapshot.state if snapshot else "stopped",
        cause.code if cause else None,
        snapshot.unconfirmed if snapshot else (),
        cameras.in_use(),
        voice.microphone_open,
        showing.version,
        showing.what,
        _author(showing.by) if showing.by else None,
        showing.chosen,
        screen.settings.sign_in,
        sign_in,
    )


async def _sign_in_card(services: Services, last: SignIn | None) -> SignIn | None:
    if (offer := services.authority.pairing.on_screen) is None:
        return None
    if last and last.code == offer.code:
        return last
    address, modules = services.config.public_url, tuple[str, ...]()
    with suppress(Refusal):  # the code can still be typed
        modules = await screen_media.work(partial(qr_modules, offer.link(address)))
    return SignIn(offer.code, address, modules)


async def _stream(exchange: Exchange, screen: Screen, cameras: Cameras, voice: Voice) -> web.StreamResponse:
    services, transport = exchange.services, exchange.request.transport
    if screen.panels >= MAX_PANELS:
        raise Rejected(429, "rate.streams", f"{MAX_PANELS} screens are open. Close one.", retry_after_s=1.0)
    response = web.StreamResponse(headers=_HEADERS | {"Content-Type": "application/x-ndjson"})
    response.force_close()
    clock, sent, sent_s, card = asyncio.get_running_loop().time, None, 0.0, None
    with screen.panel(), suppress(ConnectionError):
        await response.prepare(exchange.request)
        while transport and not transport.is_closing():
            card = await _sign_in_card(services, card)
            frame = _view(services, screen, cameras, voice, card)
            if frame == sent and clock() - sent_s < _HEARTBEAT_S:
                await screen.news(FRAME_PERIOD_S)
                continue
            await _write(response, msgspec.json.encode(frame) + b"\n", transport.abort)
            sent, sent_s = frame, clock()
            await asyncio.sleep(_SOONEST_S)
    return response


async def _write(response: web.StreamResponse, data: bytes, hang_up: Callable[[], None]) -> None:
    try:
        async with asyncio.timeout(STALLED_S):
            await response.write(data)
    except TimeoutError:
        hang_up()


async def _state(exchange: Exchange, screen: Screen) -> web.Response:
    caller, showing = exchange.caller, screen.now()
    if not (caller.operator or (showing.by and showing.by.id == caller.id)):
        showing = Showing(showing.version, BLANK)
    reply = as_reply(showing.what) | {"version": showing.version}
    if showing.media and not caller.operator:
        reply["content"] = showing.what.content.partition("&")[0]
    # With one option, that it was answered is the answer.
    if showing.what.kind == "prompt" and (caller.operator or caller.may("read_touch")):
        reply["answered"] = showing.chosen is not None
    return json_response(reply)


async def _content(exchange: Exchange, screen: Screen) -> web.StreamResponse:
    request = exchange.request
    showing, ticket = screen.now(), request.query.get("ticket", "").encode(errors="replace")
    media, transport = showing.media, request.transport
    if media is None or transport is None or not hmac.compare_digest(ticket, showing.ticket.encode()):
        raise Rejected(404, "display.no_file", "That is not on show, or the ticket is not the screen's.")
    try:
        wanted = request.http_range
    except ValueError:
        wanted = slice(None)
    start, end, _ = wanted.indices(media.size)
    if start >= end:
        return web.Response(status=416, headers={"Content-Range": f"bytes */{media.size}"})
    response = web.StreamResponse(headers=_MEDIA_HEADERS | {"Content-Type": media.type})
    if wanted.start is not None:
        response.set_status(206)
        response.headers["Content-Range"] = f"bytes {start}-{end - 1}/{media.size}"
    response.content_length = end - start
    await response.prepare(request)
    with suppress(Refusal):
        while start < end and screen.now() is showing:
            if not (chunk := await media.read(start, min(_CHUNK_BYTES, end - start))):
                break
            await _write(response, chunk, transport.abort)
            start += len(chunk)
            await asyncio.sleep(0)
    if start < end:
        response.force_close()
    return response


async def _touch(exchange: Exchange, screen: Screen) -> web.Response:
    touching = validate(exchange.body, Touching, "/display/touch")
    try:
        tap = screen.touch(touching.version, touching.option)
    except Refusal as refusal:
        return json_response(Counted(False, refusal.code, refusal.detail))
    exchange.services.trail.append(Touched("prompt", tap.asker.id, tap.question, tap.option))
    return json_response(Counted(True))


async def _drawn(exchange: Exchange, screen: Screen) -> web.Response:
    drawing = validate(exchange.body, Drawing, "/display/drawn")
    screen.drew(drawing.version, drawing.ok)
    return json_response(Counted(True))


async def _sign_in(exchange: Exchange, screen: Screen) -> web.Response:
    services = exchange.services
    if not validate(exchange.body, Signing, "/display/sign-in").show:
        services.authority.pairing.withdraw_from_screen()
    elif screen.settings.sign_in:
        services.authority.pairing.offer(SIGN_IN_S, on_screen=True)
        services.trail.append(Touched("sign_in"))
    else:
        detail = "Only the operator may put a code on this screen, with `robotd pair --screen`."
        raise Rejected(403, "operator.required", detail)
    return json_response(Counted(True))


ROUTES = (
    Route("GET", "/display", "anyone", pages.page(WEB, "display/index.html", _POLICY), "The screen's page."),
    Route("GET", "/display/state", "caller", _state, "What is on the screen, if it is yours."),
    Route("GET", "/display/content", "anyone", _content, "The picture or video on show, by its ticket."),
    Route("GET", "/display/stream", "screen", _stream, "What to draw, as lines of JSON."),
    Route("POST", "/display/touch", "screen", _touch, "A tap on an option.", Counted, Touching),
    Route("POST", "/display/drawn", "screen", _drawn, "Whether the content was drawn.", Counted, Drawing),
    Route("POST", "/display/sign-in", "screen", _sign_in, "Show or void a sign-in code.", Counted, Signing),
)
