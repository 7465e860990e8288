"""What the gateway and a worker say to each other. Sound is never part of it."""

from typing import Literal

from robotd.common.errors import Refusal
from robotd.common.worker import Message
from robotd.features.voice.settings import VoiceSettings

Role = Literal["speak", "listen"]
Part = Literal["model", "device", "probe"]


class VoiceError(Refusal):
    """Speaking or listening did not finish."""

    def __init__(
        self, code: str, detail: str, outcome: Literal["stalled", "timeout", "denied", "killed"] = "stalled"
    ) -> None:
        super().__init__(code, detail)
        self.outcome = outcome


class Load(Message, frozen=True):
    """The first order. The worker closes the state folder and the `secrets` files to itself."""

    role: Role
    settings: VoiceSettings
    state_dir: str
    secrets: tuple[str, ...] = ()


class Say(Message, frozen=True):
    sentences: list[str]


class Hear(Message, frozen=True):
    """Speech must begin within `wait_s`, and is cut off at `most_s`."""

    wait_s: float
    most_s: float


class Cancel(Message, frozen=True):
    pass


class Waiting(Message, frozen=True):
    """The part that is to blame if the next message is late."""

    part: Part


class Feeding(Message, frozen=True):
    """The speaker is being given silence while the model works, so either may be late."""


class Closed(Message, frozen=True):
    """The sound device is closed, though the work goes on."""


class Done(Message, frozen=True):
    """The end of an order, cancelled or not. `seconds` of sound were played or recorded."""

    seconds: float = 0.0
    transcript: str = ""
    confidence: float = 0.0


Order = Say | Hear | Cancel
News = Waiting | Feeding | Closed | Done
