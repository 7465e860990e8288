"""Recipes in the gateway."""

from collections.abc import Sequence

from robotd.config.model import Config
from robotd.features.recipes import routes
from robotd.features.recipes.folder import RecipeFolder
from robotd.gateway.feature import Core, Feature


class RecipesFeature(Feature):
    ROUTES = routes.ROUTES

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.folder = RecipeFolder(config)

    def start(self, core: Core) -> Sequence[object]:
        return (self.folder,)


FEATURE = RecipesFeature
