"""`/cameras/NAME`: a camera as an MJPEG stream, which a browser, VLC or OpenCV can open."""

import time
from collections import Counter
from contextlib import suppress

from aiohttp import web

from robotd.common.errors import Refusal
from robotd.dispatch.ports import Rejected
from robotd.features.cameras.camera import Camera, Picture
from robotd.features.cameras.service import Cameras
from robotd.features.cameras.skills import NEWEST_S
from robotd.features.cameras.sources import AGE_HEADER
from robotd.gateway.http.exchange import Exchange, Route
from robotd.gateway.http.stream import STALLED_S
from robotd.trail.events import Actor, Called

SKILL = "read_camera"
MAX_VIEWERS = 16
MAX_VIEWERS_PER_CALLER = 6
# The kernel would otherwise queue seconds of pictures for a slow viewer, who would take them for the present.
_SEND_BUFFER_BYTES = 1 << 16
_HEADERS = {
    "Content-Type": "multipart/x-mixed-replace; boundary=frame",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}
_PART = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n{AGE_HEADER}: %.3f\r\n\r\n".encode()


async def _serve(exchange: Exchange, cameras: Cameras) -> web.StreamResponse:
    services, caller, viewers = exchange.services, exchange.caller, cameras.viewers
    # The server lets the operator onto every route, but a picture is the ceiling's to give.
    if not caller.may(SKILL):
        detail = f'Grant "{caller.grant.name}" does not allow {SKILL}. The owner can add it to the ceiling.'
        raise Rejected(403, "grant.skill", detail)
    fps, max_frames = exchange.count("fps"), exchange.count("max_frames")
    camera, family = cameras.find(exchange.parameter), services.authority.tokens.family(caller)
    if viewers[family] >= MAX_VIEWERS_PER_CALLER or (viewers.total() >= MAX_VIEWERS and not caller.operator):
        detail = (
            f"Too many camera streams: {MAX_VIEWERS_PER_CALLER} a caller, {MAX_VIEWERS} in all. Close one."
        )
        raise Rejected(429, "rate.streams", detail, retry_after_s=1.0)
    actor = Actor(caller.id, caller.operator, caller.expires_s)
    services.trail.append(Called(actor, "", SKILL, {"route": exchange.request.path}), caller.grant)
    viewers[family] += 1
    try:
        first = await camera.picture(time.monotonic() - NEWEST_S)
        response = web.StreamResponse(headers=_HEADERS)
        response.force_close()
        await response.prepare(exchange.request)
        # A camera that fails, or a token that ends, ends the stream.
        with suppress(ConnectionError, Refusal):
            await _send(exchange, response, camera, first, 1 / fps if fps else 0.0, max_frames)
        return response
    finally:
        viewers -= Counter([family])


async def _send(
    exchange: Exchange,
    response: web.StreamResponse,
    camera: Camera,
    picture: Picture,
    period_s: float,
    max_frames: int,
) -> None:
    if (transport := exchange.unblocking(_SEND_BUFFER_BYTES)) is None:
        return
    sent, taken_s, due_s = 0, time.monotonic(), picture.time_s
    while not transport.is_closing():
        exchange.services.authority.confirm(exchange.caller)
        now_s = time.monotonic()
        if transport.get_write_buffer_size():
            if now_s - taken_s > STALLED_S:
                transport.abort()
        elif picture.time_s >= due_s:
            await response.write(_PART % (len(picture.jpeg), now_s - picture.time_s) + picture.jpeg + b"\r\n")
            sent, taken_s, due_s = sent + 1, now_s, max(due_s + period_s, picture.time_s)
            if sent == max_frames:
                return
        picture = await camera.picture(picture.time_s)


ROUTES = (
    Route(
        "GET",
        "/cameras/{name}",
        "caller",
        _serve,
        "A camera as MJPEG.",
        needs=(SKILL,),
        streams="mjpeg",
        counts=("fps", "max_frames"),
    ),
)
