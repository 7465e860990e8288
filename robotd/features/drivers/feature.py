"""Drivers in the gateway. A robot that has none imports nothing that runs them."""

import asyncio
from collections.abc import Iterable, Sequence

from robotd.dispatch.registry import Registry, Skill
from robotd.envelope.grant import Grant
from robotd.envelope.messages import Snapshot
from robotd.features.drivers.status import DriverStatus
from robotd.gateway.feature import Core, Feature
from robotd.gateway.http.exchange import Route

_CLOSE_S = 0.5


class DriversFeature(Feature):
    STATE = (("drivers", dict[str, DriverStatus], {}),)

    def configured_skills(self, earlier: Registry) -> Iterable[Skill]:
        if not self.config.tables["drivers"]:
            return ()
        from robotd.features.drivers.skills import driver_skills
        from robotd.features.drivers.tables import drivers_of

        return driver_skills(drivers_of(self.config), earlier, "The config's driver")

    def configured_routes(self) -> Iterable[Route]:
        if not self.config.tables["drivers"]:
            return ()
        from robotd.features.drivers.routes import routes
        from robotd.features.drivers.tables import charge_points, drivers_of

        found = charge_points(drivers_of(self.config), "The config")
        return routes(tuple((name, driver.prefix) for name, driver in found.items())) if found else ()

    def check_grant(self, grant: Grant) -> None:
        if grant.drivers and self.config.tables["drivers"]:
            from robotd.features.drivers.tables import check_grants, drivers_of

            check_grants(drivers_of(self.config), [grant])

    def start(self, core: Core) -> Sequence[object]:
        self.host = None
        if not self.config.tables["drivers"]:
            return ()
        from robotd.features.drivers.service import DriverHost
        from robotd.features.drivers.skills import DriverReader

        host = DriverHost(self.config, core.link.fresh, core.trail.append, core.mover.hold, core.real_time)
        self.bodies = self.host = host
        return host, DriverReader(host)

    def observe(self, snapshot: Snapshot) -> None:
        if self.host:
            self.host.observe(snapshot)

    def state(self) -> dict[str, object]:
        return {"drivers": self.host.status() if self.host else {}}

    def estop(self) -> dict[str, asyncio.Future[bool]]:
        return self.host.estop() if self.host else {}

    async def close(self) -> None:
        if self.host:
            await self.host.close(_CLOSE_S)


FEATURE = DriversFeature
