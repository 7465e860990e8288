"""`/actions`: a WebSocket of `apply_action` calls. The newest frame wins, and none waits in a queue."""

import asyncio
import math
from contextlib import suppress
from typing import Annotated

from aiohttp import WSMsgType, web
from msgspec import Meta

from robotd.common.errors import Refusal
from robotd.dispatch import arrival, rest
from robotd.dispatch.ledger import Session
from robotd.dispatch.ports import Rejected
from robotd.dispatch.registry import Arguments
from robotd.dispatch.replies import Problem, Reply, Report, as_reply, encode
from robotd.dispatch.validation import parse, validate
from robotd.envelope.messages import STREAM_LIFETIME_S
from robotd.gateway.http import stream
from robotd.gateway.http.exchange import Exchange, Route
from robotd.trail.events import Refused

SKILL = "apply_action"
MAX_FRAME_BYTES = 4096
_UNREAD_BYTES = 1 << 18  # of replies; a sender that reads none of them is hung up on
_WATCH_S = 0.1
_DRIFT = 0.001  # twice what NTP may slew a clock by
_DROPPED = {
    "stream.late": "The frame came after its deadline, and was dropped.",
    "stream.order": "A frame with this or a later `seq` came first, so this one was dropped.",
    "stream.superseded": "A newer frame came while this one waited, so it was dropped.",
}
_PASSING = (*_DROPPED, "motion.expired", "control.busy")


class ActionMessage(Arguments, frozen=True, kw_only=True):
    seq: Annotated[int, Meta(ge=0)]
    action: dict[str, float]
    sent_s: float | None = None
    ttl_s: Annotated[float, Meta(gt=0, le=STREAM_LIFETIME_S)] = STREAM_LIFETIME_S


class Deadlines:
    """The two ends share no clock, so a frame's age is counted from the quickest that one has come."""

    def __init__(self) -> None:
        self._seq = -1
        self._offset_s, self._heard_s = math.inf, 0.0

    def judge(self, frame: ActionMessage, now_s: float) -> float | str:
        """When the frame lapses, or else the code for dropping it."""
        if frame.seq <= self._seq:
            return "stream.order"
        self._seq, age_s = frame.seq, 0.0
        if frame.sent_s is not None:
            self._offset_s = min(self._offset_s + _DRIFT * (now_s - self._heard_s), now_s - frame.sent_s)
            self._heard_s, age_s = now_s, now_s - frame.sent_s - self._offset_s
        return now_s + frame.ttl_s - age_s if age_s < frame.ttl_s else "stream.late"


class _Line:
    def __init__(self, exchange: Exchange, socket: web.WebSocketResponse) -> None:
        self._services, self._caller, self._socket = exchange.services, exchange.caller, socket
        self._transport, self._last_arrival_s = exchange.request.transport, exchange.last_arrival_s
        self._newest: tuple[ActionMessage, float, float] | None = None  # with its arrival and its deadline
        self._arrived = asyncio.Event()
        self.session = Session()

    async def listen(self) -> None:
        """Until the sender closes. Raises Rejected."""
        deadlines, services = Deadlines(), self._services
        family = services.authority.tokens.family(self._caller)
        async for message in self._socket:
            services.frames.spend(family)
            if message.type is not WSMsgType.TEXT:
                detail = f"A frame is a JSON object, sent as text, of at most {MAX_FRAME_BYTES} bytes."
                raise Rejected(400, "request.json", detail)
            frame = validate(parse(message.data.encode()), ActionMessage, "A frame")
            arrived_s = self._last_arrival_s()
            verdict = deadlines.judge(frame, arrived_s)
            if isinstance(verdict, str):
                await self._drop(frame, verdict)
            else:
                waiting, self._newest = self._newest, (frame, arrived_s, verdict)
                self._arrived.set()
                if waiting:
                    await self._drop(waiting[0], "stream.superseded")

    async def apply(self) -> None:
        """Until the stream may not go on. Raises Rejected, or Refusal between frames."""
        services, began = self._services, self._services.switches.snapshot()
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_WATCH_S):
                    await self._arrived.wait()
            self._arrived.clear()
            services.authority.confirm(self._caller)
            now = services.switches.snapshot()
            if now and (began is None or now.epoch != began.epoch):
                code = "state.changed" if now.state == "enabled" else f"state.{now.state}"
                detail = f"The robot is {now.state}, and was not when this stream began."
                raise Refusal(code, rest.with_alarm(detail, now))
            if ended := self.session.ended:
                raise Refusal(ended.code, ended.detail)
            if self._newest is None:
                continue
            (frame, arrived_s, until_s), self._newest = self._newest, None
            arrival.note(arrived_s)
            self.session.lasts_s = until_s - arrived_s
            reply = await services.dispatch.call(self._caller, SKILL, {"action": frame.action}, self.session)
            await self.say({"seq": frame.seq} | reply)
            if reply["outcome"] != "accepted" and reply.get("code") not in _PASSING:
                return

    async def say(self, reply: Reply) -> None:
        if self._transport is None or self._transport.get_write_buffer_size() > _UNREAD_BYTES:
            raise ConnectionResetError
        self._transport.set_write_buffer_limits(high=1 << 30)  # so that a write never waits
        await self._socket.send_str(encode(reply).decode())

    async def _drop(self, frame: ActionMessage, code: str) -> None:
        await self.say({"seq": frame.seq} | as_reply(Report("denied", _DROPPED[code], code)))


async def _serve(exchange: Exchange) -> web.StreamResponse:
    services = exchange.services
    async with stream.opened(exchange, MAX_FRAME_BYTES) as socket:
        line = _Line(exchange, socket)
        halves = [asyncio.create_task(line.listen()), asyncio.create_task(line.apply())]
        try:
            try:
                done, _ = await asyncio.wait(halves, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for half in halves:
                    half.cancel()
                await asyncio.shield(services.dispatch.close(line.session))
            for half in done:
                half.result()
        except Rejected as rejected:
            services.trail.append(Refused(exchange.caller.id, SKILL, rejected.code, rejected.detail))
            await line.say(as_reply(Problem(rejected.detail, rejected.code, rejected.detail)))
        except Refusal as refusal:
            await line.say(as_reply(Report("killed", refusal.detail, refusal.code)))
        await socket.close(drain=False)
    return socket


ROUTES = (
    Route(
        "GET",
        "/actions",
        "caller",
        _serve,
        "A WebSocket of streamed actions.",
        needs=(SKILL,),
        streams="websocket",
    ),
)
