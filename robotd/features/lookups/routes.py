"""The routes that list, install and remove lookups. One is called as any skill is."""

from aiohttp import web
from msgspec import Struct

from robotd.dispatch.registry import Arguments
from robotd.dispatch.validation import validate
from robotd.features.lookups.folder import LookupFolder, LookupInfo
from robotd.gateway.http.exchange import Exchange, Route, json_response
from robotd.gateway.skill_folder import Installing


class LookupList(Struct, frozen=True):
    """`unread` has a sentence for each file that was left out. Only the operator is told."""

    lookups: list[LookupInfo]
    unread: list[str]


async def _list(exchange: Exchange, folder: LookupFolder) -> web.Response:
    return json_response(LookupList(*folder.listing(exchange.caller)))


async def _install(exchange: Exchange, folder: LookupFolder) -> web.Response:
    asked = validate(exchange.body, Installing, "/lookups")
    return json_response(await folder.install(exchange.caller, asked.text, asked.replaces))


async def _remove(exchange: Exchange, folder: LookupFolder) -> web.Response:
    return json_response(await folder.remove(exchange.caller, exchange.parameter))


async def _reload(exchange: Exchange, folder: LookupFolder) -> web.Response:
    validate(exchange.body, Arguments, "/lookups/reload")
    await folder.reread()
    return await _list(exchange, folder)


ROUTES = (
    Route("GET", "/lookups", "caller", _list, "The lookups that you may call.", LookupList),
    Route("POST", "/lookups", "caller", _install, "Install one, once approved.", LookupInfo, Installing),
    Route("POST", "/lookups/reload", "operator", _reload, "Read the folder again.", LookupList),
    Route("DELETE", "/lookups/{name}", "operator", _remove, "Remove a lookup and its file.", LookupInfo),
)
