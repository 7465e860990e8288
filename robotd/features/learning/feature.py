"""Recording and policies in the gateway."""

from collections.abc import Sequence

from robotd.envelope.messages import Snapshot
from robotd.features.cameras.feature import CamerasFeature
from robotd.features.learning import routes, skills
from robotd.features.learning.policies.service import PolicyHost, PolicyReader
from robotd.features.learning.recording.service import EpisodeRecorder
from robotd.features.picking.feature import PickingFeature
from robotd.gateway.feature import Core, Feature


class LearningFeature(Feature):
    SKILLS = skills.SKILLS
    ROUTES = routes.ROUTES

    def start(self, core: Core) -> Sequence[object]:
        cameras, host = core.feature(CamerasFeature).cameras, PolicyHost(self.config, core.authority)
        self._recorder = EpisodeRecorder(self.config, cameras, core.trail, core.authority.confirm)
        return self._recorder, host, PolicyReader(host), core.feature(PickingFeature).scene

    def observe(self, snapshot: Snapshot) -> None:
        self._recorder.observe(snapshot)


FEATURE = LearningFeature
