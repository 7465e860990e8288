"""What the core and each feature declare."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct, defstruct

from robotd.common import features
from robotd.config.load import _File
from robotd.dispatch.registry import Skill
from robotd.features.drivers.routes import routes as charging_routes
from robotd.features.drivers.tables import _Table
from robotd.gateway.catalog import CORE_SKILLS, built_in_routes
from robotd.gateway.http.exchange import Route

CORE = "The core"


def skills() -> dict[str, list[Skill]]:
    """With those that a feature has only once it is configured, which are in its `skills.py`."""
    found: dict[str, list[Skill]] = {CORE: [*CORE_SKILLS]}
    for name, feature in _features():
        found[name] = [*(feature.SKILLS or getattr(features.part(name, "skills"), "SKILLS", ()))]
    return {part: declared for part, declared in found.items() if declared}


def routes() -> dict[str, list[Route]]:
    found = {name: [*feature.ROUTES] for name, feature in _features()}
    core = [route for route in built_in_routes() if not any(route in own for own in found.values())]
    found["drivers"] += charging_routes((("{id}", ""),))
    return {part: declared for part, declared in ({CORE: core} | found).items() if declared}


def settings() -> dict[str, type[Struct]]:
    found: dict[str, type[Struct]] = {CORE: _File}
    for name in sorted(features.FEATURES):
        if module := features.part(name, "settings"):
            found[name] = module.Keys
    # Its own `Keys` leaves each table undecoded, so that a robot with no driver imports less.
    return found | {"drivers": defstruct("Keys", [("drivers", dict[str, _Table], {})])}


def _features() -> Iterable[tuple[str, Any]]:
    return (
        (name, module.FEATURE)
        for name in sorted(features.FEATURES)
        if (module := features.part(name, "feature"))
    )
