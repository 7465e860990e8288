"""The services that only some robots have. Each is imported only if the config turns it on."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from robotd.authority.identity import Caller
from robotd.common.errors import SetupError
from robotd.common.listeners import isolated
from robotd.config.load import Config
from robotd.dispatch.mover import Mover
from robotd.dispatch.replies import DriverStatus, Reply
from robotd.dispatch.sight import Sight
from robotd.envelope.messages import Snapshot
from robotd.gateway.authority_log import AuthorityLog

if TYPE_CHECKING:
    from robotd.features.drivers.service import DriverHost
    from robotd.features.fleet.claims import Claims
    from robotd.features.peers.service import Peers

_CLOSE_S = 0.5

_log = logging.getLogger(__name__)


class Edges:
    """`call` is the dispatch's. With `virtual`, time is not real, so no silence is taken for a fault."""

    def __init__(
        self,
        config: Config,
        fresh: Callable[[], Snapshot | None],
        clerk: AuthorityLog,
        mover: Mover,
        call: Callable[[Caller, str, object], Awaitable[Reply]],
        virtual: bool = False,
    ) -> None:
        self.drivers: DriverHost | None = None
        if config.drivers:
            from robotd.features.drivers import service as host

            self.drivers = host.DriverHost(config, fresh, clerk.trail.append, call, mover.hold, not virtual)
            mover.others.append(self.drivers)
        self.peers: Peers | None = None
        if config.peers:
            from robotd.features.peers import service

            try:
                self.peers = service.Peers(config, clerk.authority, clerk.trail, call, mover.clock)
            except SetupError as error:
                _log.error("%s Then restart robotd. Until then it has no peers.", error)
        self.claims: Claims | None = None
        if config.fleet:
            from robotd.features.fleet import claims

            self.claims = mover.marshal = claims.open_claims(config, mover.brake, mover.clock)

    def equip(self, sight: Sight) -> Sight:
        """Handlers reach the services through this."""
        return replace(sight, drivers=self.drivers, peers=self.peers, claims=self.claims)

    def observe(self, snapshot: Snapshot) -> None:
        if self.drivers:
            with isolated("Telling the drivers of the robot's state"):
                self.drivers.observe(snapshot)
        if self.claims:
            self.claims.observe(snapshot)

    def estop(self) -> dict[str, asyncio.Future[bool]]:
        """By driver, whether it confirmed."""
        return self.drivers.estop() if self.drivers else {}

    def driver_status(self) -> dict[str, DriverStatus]:
        return self.drivers.status() if self.drivers else {}

    async def close(self) -> None:
        """Side by side, so that a slow or broken arbiter delays no driver's stop."""
        closing = [self.drivers.close(_CLOSE_S)] if self.drivers else []
        closing += [self.claims.close()] if self.claims else []
        for one in [*map(asyncio.create_task, closing)]:
            with isolated("Closing a service"):
                await one
