"""Lookups in the gateway."""

from collections.abc import Sequence

from robotd.config.model import Config
from robotd.features.lookups import routes
from robotd.features.lookups.folder import LookupFolder
from robotd.features.lookups.shipped import CATALOGUE
from robotd.gateway.feature import Core, Feature


class LookupsFeature(Feature):
    ROUTES = routes.ROUTES
    INSTALLABLE = tuple(CATALOGUE)

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.folder = LookupFolder(config)

    def start(self, core: Core) -> Sequence[object]:
        return (self.folder,)


FEATURE = LookupsFeature
