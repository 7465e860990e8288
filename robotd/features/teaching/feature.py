"""Teaching in the gateway."""

from collections.abc import Sequence

from robotd.envelope.messages import Snapshot
from robotd.features.teaching import skills
from robotd.features.teaching.recorder import MotionRecorder
from robotd.gateway.feature import Core, Feature


class TeachingFeature(Feature):
    SKILLS = skills.SKILLS

    def start(self, core: Core) -> Sequence[object]:
        self._recorder = MotionRecorder(self.config.state_dir, core.warn)
        return (self._recorder,)

    def observe(self, snapshot: Snapshot) -> None:
        self._recorder.observe(snapshot)


FEATURE = TeachingFeature
