"""`/stream`: the robot's state over a WebSocket, ten times a second."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress

from aiohttp import WSCloseCode, web
from aiohttp.log import ws_logger

from robotd.authority.identity import Caller
from robotd.common.errors import Refusal
from robotd.dispatch.ports import NO_CONTROL, Rejected
from robotd.dispatch.replies import Reply, as_reply, encode
from robotd.dispatch.validation import quoted
from robotd.envelope.messages import Snapshot
from robotd.gateway.http.exchange import Exchange
from robotd.skills.sensing import observation
from robotd.trail.events import Actor, Called

STREAM_SKILLS = ("read_joints", "read_base", "observe")
PROTOCOL = "robotd"
FRAME_PERIOD_S = 0.1
MAX_STREAMS = 64
MAX_STREAMS_PER_CALLER = 16
# A reader that has taken nothing for this long is hung up on, to free its place.
STALLED_S = 10.0
# The kernel would otherwise queue minutes of frames for a slow reader, who would take them for the present.
_SEND_BUFFER_BYTES = 4096

# It would log the subprotocols that a client offers, and one of them may be a token.
ws_logger.disabled = True


def frame(snapshot: Snapshot | None, caller: Caller) -> Reply:
    if snapshot is None:
        return {"state": "stopped", "cause": {"code": NO_CONTROL.code, "detail": NO_CONTROL.detail}}
    seen = as_reply(observation(snapshot))
    everything = caller.operator or caller.may("observe")
    parts = {"joints": "read_joints", "base": "read_base", "head": "read_joints"}
    shown = {
        part: seen[part]
        for part, skill in parts.items()
        if seen[part] is not None and (everything or caller.may(skill))
    }
    return shown | {"state": seen["state"], "cause": seen["cause"]}


async def serve_stream(exchange: Exchange) -> web.StreamResponse:
    services, caller, max_frames = exchange.services, exchange.caller, exchange.count("max_frames")
    frames = (encode(frame(services.switches.snapshot(), caller)) for _ in itertools.count())
    async with opened(exchange) as stream:
        # The operator may watch whatever the ceiling names, and then there is no skill to record.
        if skill := next(filter(caller.may, STREAM_SKILLS), None):
            actor = Actor(caller.id, caller.operator, caller.expires_s)
            services.trail.append(Called(actor, "", skill, {"route": "/stream"}), caller.grant)
        await send_frames(exchange, stream, frames, max_frames)
    return stream


@asynccontextmanager
async def opened(exchange: Exchange, most_bytes: int = 1024) -> AsyncIterator[web.WebSocketResponse]:
    """The caller's WebSocket, counted against its share. Raises Rejected."""
    request, streams = exchange.request, exchange.services.streams
    stream = web.WebSocketResponse(
        timeout=1.0, compress=False, max_msg_size=most_bytes, protocols=(PROTOCOL,)
    )
    if not stream.can_prepare(request):
        detail = f"{quoted(request.path)} is a WebSocket. Connect with a WebSocket client."
        raise Rejected(400, "stream.upgrade", detail)
    family = exchange.services.authority.tokens.family(exchange.caller)
    own = sum(other == family for other in streams.values())
    full = len(streams) >= MAX_STREAMS and not exchange.caller.operator  # others cannot shut the owner out
    if own >= MAX_STREAMS_PER_CALLER or full:
        detail = f"Too many streams: {MAX_STREAMS_PER_CALLER} a caller, {MAX_STREAMS} in all. Close one."
        raise Rejected(429, "rate.streams", detail, retry_after_s=1.0)
    streams[stream] = family
    try:
        await stream.prepare(request)
        with suppress(ConnectionError):
            yield stream
    finally:
        del streams[stream]


async def send_frames(
    exchange: Exchange, stream: web.WebSocketResponse, frames: Iterator[bytes], max_frames: int = 0
) -> None:
    """Takes each frame only when it can be sent."""
    listening = asyncio.create_task(_listen(stream))
    try:
        await _send_frames(exchange, stream, frames, max_frames)
    finally:
        listening.cancel()


async def _send_frames(
    exchange: Exchange, stream: web.WebSocketResponse, frames: Iterator[bytes], max_frames: int
) -> None:
    if (transport := exchange.unblocking(_SEND_BUFFER_BYTES)) is None:
        return
    loop = asyncio.get_running_loop()
    sent = 0
    due_s = taken_s = loop.time()
    while not stream.closed and not transport.is_closing():
        try:
            exchange.services.authority.confirm(exchange.caller)
        except Refusal as ended:
            await stream.close(code=WSCloseCode.POLICY_VIOLATION, message=ended.code.encode(), drain=False)
            return
        if not transport.get_write_buffer_size():
            await stream.send_str(next(frames).decode())
            sent, taken_s = sent + 1, loop.time()
            if sent == max_frames:
                await stream.close()
                return
        elif loop.time() - taken_s > STALLED_S:
            transport.abort()
        due_s = max(due_s + FRAME_PERIOD_S, loop.time())
        await asyncio.sleep(due_s - loop.time())


async def _listen(stream: web.WebSocketResponse) -> None:
    """Answers pings and notices a close. What the reader says is dropped, and slowly, so it cannot flood."""
    with suppress(ConnectionError):
        async for _ in stream:
            await asyncio.sleep(FRAME_PERIOD_S)
