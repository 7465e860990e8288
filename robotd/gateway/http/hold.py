"""`/hold/SKILL`: an action that lasts only while its caller keeps answering.

A lost network closes no connection, so hanging up is not enough to end a move. Each answer must follow
its question, so none that was delayed on the way can start a motion or keep one going.
"""

import asyncio

from aiohttp import WSMsgType, web

from robotd.dispatch import arrival
from robotd.dispatch.ports import Rejected
from robotd.dispatch.registry import ActuateSkill
from robotd.dispatch.replies import Problem, Reply, Report, as_reply, encode
from robotd.dispatch.validation import parse, quoted
from robotd.gateway.http import stream
from robotd.gateway.http.exchange import Exchange, Route
from robotd.trail.events import Refused

PERIOD_S = 0.05
# A guess: past the usual hiccup of Wi-Fi, and about 2 cm of the console's jogging.
ANSWER_S = 0.3
_QUESTION = '{"held":"?"}'
_LAPSED = Report(
    "killed", f"No answer came within {ANSWER_S:g} s, so the motion was ended. Press again.", "hold.lapsed"
)


async def _hold(exchange: Exchange) -> web.StreamResponse:
    services, caller = exchange.services, exchange.caller
    skill = services.dispatch.registry.find(exchange.parameter)
    if not isinstance(skill, ActuateSkill):
        raise Rejected(400, "request.argument", f"{quoted(skill.name)} moves nothing, so it cannot be held.")
    async with stream.opened(exchange) as socket:
        ending: Reply | None
        try:
            ending = await _while_held(exchange, socket)
        except TimeoutError:
            services.trail.append(Refused(caller.id, skill.name, "hold.lapsed", _LAPSED.detail))
            ending = as_reply(_LAPSED)
        except Rejected as rejected:
            services.trail.append(Refused(caller.id, skill.name, rejected.code, rejected.detail))
            ending = as_reply(Problem(rejected.detail, rejected.code, rejected.detail))
        if ending:
            await socket.send_str(encode(ending).decode())
        await socket.close(drain=False)
    return socket


async def _while_held(exchange: Exchange, socket: web.WebSocketResponse) -> Reply | None:
    """How the action ended, or None if the caller let go. A streamed skill is called for each answer."""
    dispatch, caller = exchange.services.dispatch, exchange.caller
    call: asyncio.Task[Reply] | None = None
    streamed = False
    try:
        while True:
            # One deadline for both, which pings cannot put off.
            async with asyncio.timeout(ANSWER_S):
                await socket.send_str(_QUESTION)
                answer = await socket.receive()
            if answer.type is not WSMsgType.TEXT:
                return None
            if call is None:
                arrival.note(exchange.last_arrival_s())
                call = asyncio.create_task(dispatch.call(caller, exchange.parameter, _arguments(answer.data)))
            await asyncio.sleep(PERIOD_S)
            if call.done():
                reply, call = call.result(), None
                if not _streams(reply):
                    return reply
                streamed = True
    finally:
        # It may have been accepted since the last look.
        if call and not call.cancel() and not call.cancelled() and not call.exception():
            streamed |= _streams(call.result())
        if streamed:
            await asyncio.shield(dispatch.call(caller, "stop_motion", {}))


def _streams(reply: Reply) -> bool:
    return reply.get("outcome") == "accepted" and not reply.get("dry_run")


def _arguments(text: str) -> object:
    arguments = parse(text.encode())
    if isinstance(arguments, dict) and arguments.get("wait", True) is not True:
        raise Rejected(400, "request.argument", "A job would outlive the hold. Leave out `wait`.")
    return arguments


ROUTES = (
    Route(
        "GET",
        "/hold/{skill}",
        "caller",
        _hold,
        "A WebSocket that runs an action while it is held.",
        streams="websocket",
    ),
)
