"""Recording and policies in the gateway."""

from collections.abc import Sequence

from robotd.envelope.messages import Snapshot
from robotd.envelope.robot import Robot
from robotd.features.cameras.feature import CamerasFeature
from robotd.features.learning import routes, skills
from robotd.features.learning.policies.service import PolicyHost, PolicyReader
from robotd.features.learning.recording import routes as dataset_routes
from robotd.features.learning.recording.library import Library
from robotd.features.learning.recording.service import EpisodeRecorder
from robotd.features.learning.settings import settings_of
from robotd.features.picking.feature import PickingFeature
from robotd.gateway.feature import Core, Feature


class LearningFeature(Feature):
    SKILLS = skills.SKILLS
    ROUTES = (*routes.ROUTES, *dataset_routes.ROUTES)

    def start(self, core: Core) -> Sequence[object]:
        cameras, host = core.feature(CamerasFeature).cameras, PolicyHost(self.config, core.authority)
        config, robot, trail = self.config, Robot(self.config), core.trail
        library = Library(settings_of(config).datasets_folder(config.state_dir), config.secrets, trail)
        self._recorder = EpisodeRecorder(config, robot, cameras, library, trail, core.authority.confirm)
        core.mover.ledger.aims.add(self._recorder.count_streamed)
        return self._recorder, library, host, PolicyReader(host), core.feature(PickingFeature).scene

    def observe(self, snapshot: Snapshot) -> None:
        self._recorder.observe(snapshot)


FEATURE = LearningFeature
