"""The console's chat. The gateway only passes text: the assistant is a caller, in a process of its own.

A message is handed to an assistant that is waiting for it, or refused. None is queued, so none runs late.
"""

from typing import Annotated, Literal

from aiohttp import web
from msgspec import Meta, Struct

from robotd.dispatch.ports import Rejected
from robotd.dispatch.registry import Arguments
from robotd.dispatch.validation import validate
from robotd.features.console.mailbox import Line, Mailbox, Transcript
from robotd.gateway.http.exchange import Exchange, Route, json_response
from robotd.trail.events import Operated

SUBJECT = "chat"


class Message(Arguments, frozen=True, kw_only=True):
    text: Annotated[str, Meta(pattern=r"\S", max_length=1000)]


class Remark(Arguments, frozen=True, kw_only=True):
    kind: Literal["progress", "question", "answer"]
    text: Annotated[str, Meta(max_length=2000)]


class Next(Struct, frozen=True):
    """Null if nothing was said in time. Ask again."""

    text: str | None


async def _read(exchange: Exchange, mailbox: Mailbox) -> web.Response:
    return json_response(mailbox.transcript())


async def _send(exchange: Exchange, mailbox: Mailbox) -> web.Response:
    text, services = validate(exchange.body, Message, "/chat").text, exchange.services
    await mailbox.deliver(text, services.switches.overtaken)
    services.trail.append(Operated("chat", {"by": exchange.caller.id}))
    return json_response(mailbox.transcript())


async def _next(exchange: Exchange, mailbox: Mailbox) -> web.Response:
    _require_assistant(exchange)
    validate(exchange.body, Arguments, "/chat/next")
    text = await mailbox.collect(lambda: exchange.services.authority.confirm(exchange.caller))
    return json_response(Next(text))


async def _say(exchange: Exchange, mailbox: Mailbox) -> web.Response:
    _require_assistant(exchange)
    remark = validate(exchange.body, Remark, "/chat/say")
    mailbox.lines.append(line := Line(remark.kind, remark.text))
    return json_response(line)


def _require_assistant(exchange: Exchange) -> None:
    """Any holder can hand on a token under any subject, so only one from the operator counts."""
    caller = exchange.caller
    lent = not caller.operator and exchange.services.authority.tokens.family(caller) == caller.id
    if not (lent and caller.id.rpartition("#")[0] == SUBJECT):
        raise Rejected(
            403,
            "chat.token",
            f"Only a token that the operator issued to `{SUBJECT}` may answer the console. Make one with "
            f"`robotd token issue {SUBJECT} --grant household --ttl 365d`, and give it as --token-file.",
        )


ROUTES = (
    Route("GET", "/chat", "operator", _read, "The console's chat so far.", Transcript),
    Route("POST", "/chat", "operator", _send, "Say something to the planner.", Transcript, Message),
    Route("POST", "/chat/next", "holder", _next, "For the planner: wait for a message.", Next),
    Route("POST", "/chat/say", "holder", _say, "For the planner: add a line.", Line, Remark),
)
