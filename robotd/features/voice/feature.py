"""The voice in the gateway."""

from collections.abc import Sequence

from robotd.authority.identity import Caller
from robotd.dispatch.ports import LEAVING
from robotd.envelope.messages import Snapshot
from robotd.features.voice import skills
from robotd.features.voice.service import Voice, VoiceStatus
from robotd.gateway.feature import Core, Feature


class VoiceFeature(Feature):
    SKILLS = skills.SKILLS
    STATE = (("voice", VoiceStatus),)

    def start(self, core: Core) -> Sequence[object]:
        self.voice = Voice(self.config, core.link.fresh, core.authority.confirm)
        return (self.voice,)

    def observe(self, snapshot: Snapshot) -> None:
        self.voice.observe(snapshot)

    def state(self) -> dict[str, object]:
        return {"voice": self.voice.status()}

    def warn(self, caller: Caller, text: str, seconds: float) -> None:
        self.voice.speak(caller, text)

    async def close(self) -> None:
        self.voice.close(LEAVING)


FEATURE = VoiceFeature
