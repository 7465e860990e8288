"""The routes that list, try, install and remove the owner's recipes. One is called as any skill is."""

from typing import Any

from aiohttp import web
from msgspec import Struct

from robotd.dispatch.registry import Arguments
from robotd.dispatch.replies import Report
from robotd.dispatch.validation import validate
from robotd.features.recipes.folder import RecipeFolder, RecipeInfo
from robotd.gateway.http.exchange import Exchange, Route, json_response
from robotd.gateway.skill_folder import Installing, Text


class RecipeList(Struct, frozen=True):
    """`unread` has a sentence for each file that is not a recipe. Only the operator is told."""

    recipes: list[RecipeInfo]
    unread: list[str]


class Trying(Arguments, frozen=True, kw_only=True):
    text: Text
    arguments: dict[str, Any] = {}  # noqa: RUF012


async def _list(exchange: Exchange, folder: RecipeFolder) -> web.Response:
    return json_response(RecipeList(*folder.listing(exchange.caller)))


async def _show(exchange: Exchange, folder: RecipeFolder) -> web.Response:
    return json_response(folder.show(exchange.caller, exchange.parameter))


async def _try(exchange: Exchange, folder: RecipeFolder) -> web.Response:
    asked = validate(exchange.body, Trying, "/recipes/dry_run")
    return json_response(await folder.rehearse(exchange.caller, asked.text, asked.arguments))


async def _install(exchange: Exchange, folder: RecipeFolder) -> web.Response:
    asked = validate(exchange.body, Installing, "/recipes")
    return json_response(await folder.install(exchange.caller, asked.text, asked.replaces))


async def _remove(exchange: Exchange, folder: RecipeFolder) -> web.Response:
    return json_response(await folder.remove(exchange.caller, exchange.parameter))


async def _reload(exchange: Exchange, folder: RecipeFolder) -> web.Response:
    validate(exchange.body, Arguments, "/recipes/reload")
    await folder.reread()
    return await _list(exchange, folder)


ROUTES = (
    Route("GET", "/recipes", "caller", _list, "The recipes that you may call.", RecipeList),
    Route("POST", "/recipes", "caller", _install, "Install one, once approved.", RecipeInfo, Installing),
    Route("POST", "/recipes/dry_run", "caller", _try, "A dry run of a draft.", Report, Trying),
    Route("POST", "/recipes/reload", "operator", _reload, "Read the folder again.", RecipeList),
    Route("GET", "/recipes/{name}", "caller", _show, "One recipe, with its text.", RecipeInfo),
    Route("DELETE", "/recipes/{name}", "operator", _remove, "Remove a recipe and its file.", RecipeInfo),
)
