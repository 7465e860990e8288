"""Navigation in the gateway."""

from collections.abc import Sequence

from robotd.features.cameras.feature import CamerasFeature
from robotd.features.navigation import skills
from robotd.features.navigation.locator import MarkerLocator
from robotd.features.navigation.room import Room
from robotd.features.navigation.settings import Marker
from robotd.gateway.feature import Core, Feature


class NavigationFeature(Feature):
    SKILLS = skills.SKILLS

    def start(self, core: Core) -> Sequence[object]:
        markers = self.config.table("markers", tuple[Marker, ...])
        vision = core.feature(CamerasFeature).vision
        self.room = Room(self.config)
        self.markers = MarkerLocator(markers, vision, core.link, core.mover.idle, core.trail.append)
        core.landmarks.last = self.markers.sighting
        return (self.room,)

    async def run(self) -> None:
        await self.markers.run()


FEATURE = NavigationFeature
