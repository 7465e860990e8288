"""The routes that list, try, install and remove the owner's recipes. One is called as any skill is."""

from typing import Annotated, Any

from aiohttp import web
from msgspec import Meta, Struct

from robotd.dispatch.registry import Arguments
from robotd.dispatch.replies import Report
from robotd.dispatch.validation import validate
from robotd.features.recipes.folder import RecipeInfo
from robotd.gateway.http.exchange import Exchange, Route, json_response

_Text = Annotated[str, Meta(description="The file, as TOML.")]


class RecipeList(Struct, frozen=True):
    """`unread` has a sentence for each file that is not a recipe. Only the operator is told."""

    recipes: list[RecipeInfo]
    unread: list[str]


class Installing(Arguments, frozen=True, kw_only=True):
    text: _Text
    replaces: Annotated[str, Meta(max_length=64, description="The installed one's digest.")] | None = None


class Trying(Arguments, frozen=True, kw_only=True):
    text: _Text
    arguments: dict[str, Any] = {}  # noqa: RUF012


async def _list(exchange: Exchange) -> web.Response:
    return json_response(RecipeList(*exchange.services.cookbook.recipes.listing(exchange.caller)))


async def _show(exchange: Exchange) -> web.Response:
    return json_response(exchange.services.cookbook.recipes.show(exchange.caller, exchange.parameter))


async def _try(exchange: Exchange) -> web.Response:
    asked = validate(exchange.body, Trying, "/recipes/dry_run")
    return json_response(
        await exchange.services.cookbook.recipes.rehearse(exchange.caller, asked.text, asked.arguments)
    )


async def _install(exchange: Exchange) -> web.Response:
    asked = validate(exchange.body, Installing, "/recipes")
    return json_response(
        await exchange.services.cookbook.recipes.install(exchange.caller, asked.text, asked.replaces)
    )


async def _remove(exchange: Exchange) -> web.Response:
    return json_response(await exchange.services.cookbook.recipes.remove(exchange.caller, exchange.parameter))


async def _reload(exchange: Exchange) -> web.Response:
    validate(exchange.body, Arguments, "/recipes/reload")
    await exchange.services.cookbook.recipes.reread()
    return await _list(exchange)


ROUTES = (
    Route("GET", "/recipes", "caller", _list, "The recipes that you may call.", RecipeList),
    Route("POST", "/recipes", "caller", _install, "Install one, once approved.", RecipeInfo, Installing),
    Route("POST", "/recipes/dry_run", "caller", _try, "A dry run of a draft.", Report, Trying),
    Route("POST", "/recipes/reload", "operator", _reload, "Read the folder again.", RecipeList),
    Route("GET", "/recipes/{name}", "caller", _show, "One recipe, with its text.", RecipeInfo),
    Route("DELETE", "/recipes/{name}", "operator", _remove, "Remove a recipe and its file.", RecipeInfo),
)
