"""What navigation writes to the trail. This is a stored format."""

from collections.abc import Callable
from typing import ClassVar, Literal

from robotd.trail.events import FeatureEvent, Numbers


class MarkerSeen(FeatureEvent, frozen=True, tag="marker"):
    """Markers changed the pose. Poses are x, y and heading; `doubt` is metres and radians."""

    change: Literal["corrected", "placed", "disputed"]
    ids: tuple[int, ...]
    odometry: Numbers
    pose: Numbers
    doubt: Numbers

    lasting: ClassVar[bool] = False

    def payer(self, payer_of: Callable[[str], str]) -> str:
        return "markers"


EVENTS = (MarkerSeen,)
