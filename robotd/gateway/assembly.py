"""Joins the authority, the trail, the dispatch and the features, for the daemon and the simulator alike."""

import asyncio
import inspect
import logging
import time
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from robotd.authority.clock import Clocks
from robotd.authority.identity import Caller
from robotd.common.errors import Refusal
from robotd.common.listeners import isolated
from robotd.dispatch.battery import Gauge
from robotd.dispatch.ledger import Ledger
from robotd.dispatch.mover import Mover
from robotd.dispatch.ports import ControlLink
from robotd.dispatch.registry import Registry, Skill
from robotd.dispatch.sequence import Dispatch
from robotd.gateway.authority_log import AuthorityLog
from robotd.gateway.catalog import CORE_SKILLS, Catalog, built_in_routes
from robotd.gateway.feature import Core
from robotd.gateway.http.exchange import Route
from robotd.gateway.skill_folders import Daemon
from robotd.motion.planner import Planner
from robotd.skills.sensing import Landmarks

Handled = TypeVar("Handled", bound=Skill | Route)

_log = logging.getLogger(__name__)


class Gateway:
    """`clocks` is for a robot on a simulated clock."""

    def __init__(self, catalog: Catalog, link: ControlLink, clocks: Clocks | None = None) -> None:
        config, self.catalog, self.features = catalog.config, catalog, catalog.features
        self.log = AuthorityLog(config, catalog.fixed.canonical, clocks)
        self.authority, self.trail = authority, trail = self.log.authority, self.log.trail
        link.watch(self.log.observe)
        ledger, clock = Ledger(authority, self.log.recorder), clocks.monotonic if clocks else time.monotonic
        self.battery = Gauge(config.battery)
        link.watch(self.battery.observe)
        self.mover = mover = Mover(link, Planner(config), authority, ledger, self.battery, clock)
        self.dispatch = dispatch = Dispatch(catalog.fixed, mover, link.fresh, authority, ledger)

        landmarks = Landmarks()
        core = Core(
            authority, trail, link, mover, dispatch, landmarks, self._warn, catalog.feature, not clocks
        )
        skills = {it.name: _supplied(it, [landmarks, self.battery]) for it in CORE_SKILLS}
        routes = {(route.method, route.path): route for route in built_in_routes(config.features)}
        for feature in self.features:
            services = feature.start(core)
            for skill in (*feature.SKILLS, *catalog.added[feature]):
                skills[skill.name] = _supplied(skill, services)
            for route in (*feature.ROUTES, *feature.configured_routes()):
                routes[route.method, route.path] = _supplied(route, services)
            link.watch(feature.observe, stops=bool(feature.bodies or feature.guard))
            if mover.guard and feature.guard:
                raise TypeError("two features would clear the drives that need a claim")
            mover.guard = mover.guard or feature.guard
            mover.others += filter(None, [feature.bodies])
        self.routes = tuple(routes.values())

        catalog.fixed = Registry(skills[skill.name] for skill in catalog.fixed)
        catalog.folders.daemon = Daemon(dispatch, authority, trail, catalog.fixed)
        dispatch.registry, warnings = catalog.survey()
        for warning in warnings:
            _log.warning("Warning: %s", warning)

    def estop(self) -> dict[str, asyncio.Future[bool]]:
        """Stop whatever the features move without control. By device, whether it confirmed."""
        stops: dict[str, asyncio.Future[bool]] = {}
        for feature in self.features:
            with isolated("Stopping a feature"):
                stops |= feature.estop()
        return stops

    def state(self) -> dict[str, object]:
        state: dict[str, object] = {}
        for feature in self.features:
            with isolated("Reading a feature's state"):
                state |= feature.state()
        return state

    async def run_features(self) -> None:
        await _side_by_side("A feature's own work", [feature.run() for feature in self.features])

    async def close_features(self) -> None:
        await _side_by_side("Closing a feature", [feature.close() for feature in self.features])

    def _warn(self, caller: Caller, text: str, seconds: float) -> None:
        for feature in self.features:
            with suppress(Refusal):
                feature.warn(caller, text, seconds)


async def _side_by_side(what: str, works: list[Awaitable[None]]) -> None:
    """So that a slow or broken feature delays no other's stop."""

    async def alone(work: Awaitable[None]) -> None:
        with isolated(what):
            await work

    await asyncio.gather(*map(alone, works))


def _supplied(declared: Handled, services: Sequence[object]) -> Handled:
    """With a handler that is given each service that it asks for, and can reach no other."""
    handler: Any = declared.handler
    parameters = [*inspect.signature(handler, eval_str=True).parameters.values()]
    given = {}
    for wanted in parameters[1 if isinstance(declared, Route) else 2 :]:
        found = [service for service in services if isinstance(service, wanted.annotation)]
        if len(found) != 1:
            raise TypeError(f"{handler} asks for one {wanted.annotation}, and its feature has {len(found)}")
        given[wanted.name] = found[0]
    changes: dict[str, Any] = {"handler": partial(handler, **given)} if given else {}
    return replace(declared, **changes)
