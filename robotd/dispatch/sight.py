"""The cameras, the vision service and what is known of the room, as skills are given them."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from robotd.dispatch.ports import Rejected
from robotd.dispatch.rates import SHOWINGS, Allowances
from robotd.features.cameras.service import CameraSet, NoEyes
from robotd.features.cameras.vision_client import VisionClient
from robotd.features.display.screen import Screen
from robotd.features.picking.service import Surroundings
from robotd.features.teaching.recorder import MotionRecorder
from robotd.features.voice.service import Voice
from robotd.skills.readings import MarkerSighting

if TYPE_CHECKING:
    from robotd.features.drivers.service import DriverHost
    from robotd.features.fleet.claims import Claims
    from robotd.features.learning.policies.service import PolicyHost
    from robotd.features.learning.recording.service import EpisodeRecorder
    from robotd.features.peers.service import Peers

# Each holds a picture, and may wait seconds for the vision service. Both are choices.
MAX_LOOKS_PER_CALLER, MAX_LOOKS = 8, 32


@dataclass(frozen=True)
class Sight:
    cameras: CameraSet
    vision: VisionClient | None = None
    room: Surroundings | None = None
    marker: Callable[[], MarkerSighting | None] = lambda: None
    survey: Callable[[], Awaitable[None]] | None = None
    voice: Voice | None = None
    screen: Screen | None = None
    studio: "EpisodeRecorder | None" = None
    policies: "PolicyHost | None" = None
    teacher: MotionRecorder | None = None
    drivers: "DriverHost | None" = None
    peers: "Peers | None" = None
    claims: "Claims | None" = None
    showings: Allowances = field(default_factory=lambda: Allowances(*SHOWINGS))
    looks: Counter[str] = field(default_factory=Counter)

    @contextmanager
    def looking(self, caller: str) -> Iterator[None]:
        """Raises Rejected."""
        if self.looks[caller] >= MAX_LOOKS_PER_CALLER or self.looks.total() >= MAX_LOOKS:
            detail = f"Too many camera calls at once: {MAX_LOOKS_PER_CALLER} a caller, {MAX_LOOKS} in all."
            raise Rejected(429, "rate.cameras", f"{detail} Wait for one to end.", retry_after_s=1.0)
        self.looks[caller] += 1
        try:
            yield
        finally:
            self.looks[caller] -= 1
            if not self.looks[caller]:
                del self.looks[caller]


BLIND = Sight(NoEyes())
