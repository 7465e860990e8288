"""The routes that list, install and remove lookups. One is called as any skill is."""

from aiohttp import web
from msgspec import Struct

from robotd.dispatch.registry import Arguments
from robotd.dispatch.validation import validate
from robotd.features.lookups.folder import LookupInfo
from robotd.features.recipes.routes import Installing
from robotd.gateway.http.exchange import Exchange, Route, json_response


class LookupList(Struct, frozen=True):
    """`unread` has a sentence for each file that was left out. Only the operator is told."""

    lookups: list[LookupInfo]
    unread: list[str]


async def _list(exchange: Exchange) -> web.Response:
    return json_response(LookupList(*exchange.services.cookbook.lookups.listing(exchange.caller)))


async def _install(exchange: Exchange) -> web.Response:
    asked, shelf = validate(exchange.body, Installing, "/lookups"), exchange.services.cookbook.lookups
    return json_response(await shelf.install(exchange.caller, asked.text, asked.replaces))


async def _remove(exchange: Exchange) -> web.Response:
    return json_response(await exchange.services.cookbook.lookups.remove(exchange.caller, exchange.parameter))


async def _reload(exchange: Exchange) -> web.Response:
    validate(exchange.body, Arguments, "/lookups/reload")
    await exchange.services.cookbook.lookups.reread()
    return await _list(exchange)


ROUTES = (
    Route("GET", "/lookups", "caller", _list, "The lookups that you may call.", LookupList),
    Route("POST", "/lookups", "caller", _install, "Install one, once approved.", LookupInfo, Installing),
    Route("POST", "/lookups/reload", "operator", _reload, "Read the folder again.", LookupList),
    Route("DELETE", "/lookups/{name}", "operator", _remove, "Remove a lookup and its file.", LookupInfo),
)
