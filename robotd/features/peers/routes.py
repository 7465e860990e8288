"""The one route for other robots, and the owner's routes about them."""

from typing import Annotated

from aiohttp import web
from msgspec import Meta

from robotd.dispatch.registry import Arguments
from robotd.dispatch.validation import validate
from robotd.features.peers.access import PeerAccess
from robotd.gateway.http.exchange import Exchange, Route, json_response

_Mark = Annotated[str, Meta(pattern=r"^[0-9a-f]{16}$(?!\n)")]


class Letter(Arguments, frozen=True, kw_only=True):
    paper: Annotated[str, Meta(description="A signed card, ask or order.")]


class Runs(Arguments, frozen=True, kw_only=True):
    peer: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{43}$(?!\n)")]
    runs: tuple[Annotated[tuple[_Mark, ...], Meta(min_length=1, max_length=64)], ...]


async def _answer(exchange: Exchange, access: PeerAccess) -> web.Response:
    peers = access.for_route()
    return json_response({"paper": await peers.answer(validate(exchange.body, Letter, "/peer").paper)})


async def _list(exchange: Exchange, access: PeerAccess) -> web.Response:
    return json_response(access.for_route().listing())


async def _forget(exchange: Exchange, access: PeerAccess) -> web.Response:
    return json_response(await access.for_route().forget(exchange.parameter, exchange.caller.id))


async def _credit(exchange: Exchange, access: PeerAccess) -> web.Response:
    peers, asked = access.for_route(), validate(exchange.body, Runs, "/peers/runs")
    return json_response(await peers.credit(asked.peer, asked.runs, exchange.caller.id))


ROUTES = (
    Route("POST", "/peer", "anyone", _answer, "Answer another robot.", body=Letter, stranger_bytes=15 << 10),
    Route("GET", "/peers", "operator", _list, "The paired robots."),
    Route("DELETE", "/peers/{key}", "operator", _forget, "Unpair one."),
    Route("POST", "/peers/runs", "operator", _credit, "Internal to `robotd peer credit`.", body=Runs),
)
