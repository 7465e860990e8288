"""Picking in the gateway."""

from collections.abc import Sequence

from robotd.dispatch.registry import listed_before
from robotd.envelope.messages import Snapshot
from robotd.features.cameras.feature import CamerasFeature
from robotd.features.navigation.feature import NavigationFeature
from robotd.features.picking import locate
from robotd.features.picking.pick import pick
from robotd.features.picking.place import place
from robotd.features.picking.scene import Scene
from robotd.gateway.feature import Core, Feature
from robotd.motion.planner import Planner


class PickingFeature(Feature):
    SKILLS = (*listed_before("go_to", *locate.SKILLS, pick), place)

    def start(self, core: Core) -> Sequence[object]:
        navigation = core.feature(NavigationFeature)
        self.scene = Scene(navigation.room, core.feature(CamerasFeature).vision, Planner(self.config))
        return self.scene, navigation.markers

    def observe(self, snapshot: Snapshot) -> None:
        self.scene.observe(snapshot)


FEATURE = PickingFeature
