"""What drivers write to the trail. This is a stored format."""

from collections.abc import Callable
from typing import Literal

from robotd.trail.events import FeatureEvent


class DriverChanged(FeatureEvent, frozen=True, tag="driver"):
    """`stopped` and `unconfirmed` say how it met a stop."""

    change: Literal["ready", "stopped", "unconfirmed", "failed"]
    driver: str
    code: str | None = None
    detail: str = ""

    def payer(self, payer_of: Callable[[str], str]) -> str:
        return f"driver {self.driver}"


EVENTS = (DriverChanged,)
