"""Claims in the gateway. A robot with no `[fleet]` imports none of it."""

from collections.abc import Iterable, Sequence

from robotd.dispatch.registry import Registry, Skill
from robotd.envelope.messages import Snapshot
from robotd.features.navigation.feature import NavigationFeature
from robotd.gateway.feature import Core, Feature


class FleetFeature(Feature):
    def configured_skills(self, earlier: Registry) -> Iterable[Skill]:
        if not self.config.tables["fleet"]:
            return ()
        from robotd.features.fleet.skills import SKILLS

        return SKILLS

    def start(self, core: Core) -> Sequence[object]:
        self.claims = None
        if self.config.tables["fleet"]:
            from robotd.features.fleet.claims import open_claims

            self.guard = self.claims = open_claims(self.config, core.mover.brake, core.mover.clock)
        return self.claims, core.feature(NavigationFeature).room

    def observe(self, snapshot: Snapshot) -> None:
        if self.claims:
            self.claims.observe(snapshot)

    async def close(self) -> None:
        if self.claims:
            await self.claims.close()


FEATURE = FleetFeature
