"""What is done to datasets, in the trail. This is a stored format."""

from collections.abc import Callable
from typing import Literal

from robotd.trail.events import FeatureEvent


class DatasetHandled(FeatureEvent, frozen=True, tag="dataset"):
    """A download began, or an episode was deleted. `trail_last` is where that episode had ended."""

    what: Literal["downloaded", "deleted"]
    caller: str
    dataset: str
    episode: int | None = None
    trail_last: str = ""

    def payer(self, payer_of: Callable[[str], str]) -> str:
        return payer_of(self.caller)


EVENTS = (DatasetHandled,)
