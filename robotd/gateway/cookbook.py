"""The one place that composes the running registry: robotd's own skills, then lookups, then recipes."""

import asyncio
import logging
from typing import TYPE_CHECKING, NamedTuple

from robotd.authority.service import Authority
from robotd.config.load import Config
from robotd.dispatch.registry import Registry
from robotd.dispatch.sequence import Dispatch
from robotd.features.lookups.folder import LookupBuilder, LookupFolder, LookupInfo, read_lookups
from robotd.features.recipes.folder import RecipeFolder, RecipeInfo, read_recipes, stock
from robotd.gateway.skill_folder import Keeper, Texts, is_robotds
from robotd.recipes import Recipe
from robotd.trail.writer import Trail

if TYPE_CHECKING:
    from robotd.features.lookups.format import Lookup

_log = logging.getLogger(__name__)


class _Book(NamedTuple):
    registry: Registry
    lookups: dict[str, LookupInfo]
    recipes: dict[str, RecipeInfo]

    def faults(self) -> list[str]:
        return [it.fault.detail for it in self.recipes.values() if it.fault]


def survey(config: Config, built_in: Registry) -> tuple[Registry, list[str]]:
    """Every skill that a daemon would have with this config, and what is wrong in its two folders."""
    lookups, unread = read_lookups(config, lambda name: is_robotds(name, built_in))
    recipes, more = read_recipes(
        config.recipes_folder, lambda name: is_robotds(name, built_in) or name in lookups
    )
    book = _compose(built_in, LookupBuilder(config), lookups, recipes)
    return book.registry, list(dict.fromkeys([*unread, *more, *book.faults()]))


class Cookbook:
    """Keeps the dispatch's registry in step with the two folders."""

    def __init__(self, config: Config, dispatch: Dispatch, authority: Authority, trail: Trail) -> None:
        self._dispatch, self._stockist = dispatch, LookupBuilder(config)
        self._built_in = own = dispatch.registry
        keeper = Keeper(dispatch, authority, trail, self._restock)
        self.lookups: LookupFolder = LookupFolder(
            config, keeper, lambda name: is_robotds(name, own) or name in self.recipes.texts
        )
        self.recipes: RecipeFolder = RecipeFolder(
            config.recipes_folder, keeper, lambda name: is_robotds(name, own) or name in self.lookups.texts
        )
        self.lookups.texts, self.lookups.unread = self.lookups.read()
        self.recipes.texts, self.recipes.unread = self.recipes.read()
        self._adopt(book := self._compose())
        for problem in (*self.lookups.unread, *self.recipes.unread, *book.faults()):
            _log.warning("Warning: %s", problem)

    async def _restock(self) -> None:
        self._adopt(await asyncio.to_thread(self._compose))

    def _compose(self) -> _Book:
        return _compose(self._built_in, self._stockist, self.lookups.texts, self.recipes.texts)

    def _adopt(self, book: _Book) -> None:
        self._dispatch.registry, self.lookups.infos, self.recipes.infos = book


def _compose(
    built_in: Registry, stockist: LookupBuilder, lookups: Texts["Lookup"], recipes: Texts[Recipe]
) -> _Book:
    informing, lookup_infos = stockist.stock(lookups)
    steps = Registry((*built_in, *informing))
    composed, recipe_infos = stock(steps, recipes)
    return _Book(Registry((*steps, *composed)), lookup_infos, recipe_infos)
