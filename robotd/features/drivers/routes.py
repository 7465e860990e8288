"""The depot sidecar's charging routes. Each is a call of the charger driver's, through the dispatch."""

from functools import partial
from typing import Annotated

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from robotd.dispatch.ports import Rejected
from robotd.dispatch.registry import Arguments
from robotd.dispatch.replies import Reply
from robotd.dispatch.validation import validate
from robotd.gateway.http.exchange import Exchange, Route, json_response, raw_response


class Starting(Arguments, frozen=True, kw_only=True, omit_defaults=True):
    connector_id: int | None = None
    id_tag: Annotated[str, Meta(max_length=20)] | None = None


class Sent(Struct, frozen=True, omit_defaults=True):
    """The charge point has done it."""

    sent: bool
    cp_id: str
    transaction_id: int | None = None


async def _start(name: str, prefix: str, exchange: Exchange) -> web.Response:
    asked = msgspec.to_builtins(validate(exchange.body, Starting, exchange.request.path))
    return _sent(name, await _call(exchange, f"{prefix}start_charging", asked))


async def _stop(name: str, prefix: str, exchange: Exchange) -> web.Response:
    validate(exchange.body, Arguments, exchange.request.path)
    return _sent(name, await _call(exchange, f"{prefix}stop_charging", {}))


async def _active(prefixes: tuple[str, ...], exchange: Exchange) -> web.Response:
    """A charger that cannot be read fails the list, which would otherwise say that it is idle."""
    sessions = []
    for prefix in prefixes:
        reply = await _call(exchange, f"{prefix}read_charger", {})
        if "error" in reply:
            raise Rejected(_status(reply), reply["code"], reply["detail"])
        if reply["transaction_id"] is not None:
            where = {key: reply[key] for key in ("cp_id", "connector_id")}
            sessions.append({"id": reply["transaction_id"], **where, "stop_ts": None})
    return raw_response(msgspec.json.encode(sessions), "application/json")


async def _call(exchange: Exchange, skill: str, arguments: Reply) -> Reply:
    return await exchange.services.dispatch.call(exchange.caller, skill, arguments)


def _sent(name: str, reply: Reply) -> web.Response:
    if reply["outcome"] == "reached":
        return json_response(Sent(True, name, reply.get("transaction_id")))
    why = {**dict.fromkeys(("reason", "error", "detail"), reply["detail"]), "code": reply.get("code")}
    return json_response({"sent": False, **why}, _status(reply))


def _status(reply: Reply) -> int:
    return 403 if reply.get("code", "").startswith("grant.") else 409


def routes(chargers: tuple[tuple[str, str], ...]) -> tuple[Route, ...]:
    """For these charge points' ids, each with its driver's prefix."""
    active = partial(_active, tuple(prefix for _, prefix in chargers))
    found = [Route("GET", "/v1/sessions/active", "caller", active, "The open charging transactions.")]
    for name, prefix in chargers:
        path = f"/v1/chargers/{name}"
        start, stop = partial(_start, name, prefix), partial(_stop, name, prefix)
        found.append(Route("POST", f"{path}/start", "caller", start, "Start charging.", Sent, Starting))
        found.append(Route("POST", f"{path}/stop", "caller", stop, "Stop charging.", Sent))
    return tuple(found)
