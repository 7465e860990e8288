"""What the core and each feature declare."""

from collections.abc import Iterable
from typing import TypeVar

from msgspec import Struct, defstruct
from robotd.gateway.catalogue import REGISTRY

from robotd.common.features import FEATURES
from robotd.config.load import _File
from robotd.dispatch.registry import Skill
from robotd.features.drivers.settings import _Table
from robotd.features.fleet.skills import SKILLS as FLEET_SKILLS
from robotd.features.peers.skills import SKILLS as PEER_SKILLS
from robotd.gateway.http.exchange import Route
from robotd.gateway.http.routes import ROUTES

CORE = "The core"
T = TypeVar("T", Skill, Route)


def skills() -> dict[str, list[Skill]]:
    return _by_part([*REGISTRY, *PEER_SKILLS, *FLEET_SKILLS])


def routes() -> dict[str, list[Route]]:
    return _by_part(ROUTES)


def settings() -> dict[str, type[Struct]]:
    added = [("features", tuple[str, ...] | None, None), ("drivers", dict[str, _Table], {})]
    return {CORE: defstruct("File", added, bases=(_File,))}


def _by_part(declared: Iterable[T]) -> dict[str, list[T]]:
    found: dict[str, list[T]] = {part: [] for part in (CORE, *sorted(FEATURES))}
    for it in declared:
        folder = it.handler.__module__.removeprefix("robotd.features.").partition(".")[0]
        found[folder if folder in FEATURES else CORE].append(it)
    return {part: items for part, items in found.items() if items}
