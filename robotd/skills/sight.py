"""The cameras, the vision service and what is known of the room, as skills are given them."""

from dataclasses import dataclass

from robotd.devices.cameras import Eyes, NoEyes
from robotd.skills.surroundings import Surroundings
from robotd.vision.client import VisionClient


@dataclass(frozen=True)
class Sight:
    cameras: Eyes
    vision: VisionClient | None = None
    room: Surroundings | None = None


BLIND = Sight(NoEyes())
