"""What the screen writes to the trail. This is a stored format."""

from collections.abc import Callable
from typing import Literal

from robotd.trail.events import FeatureEvent


class Touched(FeatureEvent, frozen=True, tag="touch"):
    """Someone at the robot's screen answered `asker`'s question, or asked for a sign-in code."""

    what: Literal["prompt", "sign_in"]
    asker: str = ""
    question: str = ""
    option: str = ""

    def payer(self, payer_of: Callable[[str], str]) -> str:
        return payer_of(self.asker or "screen")


EVENTS = (Touched,)
