"""The cameras and the vision service, as skills are given them."""

from dataclasses import dataclass

from robotd.devices.cameras import Eyes, NoEyes
from robotd.vision.client import VisionClient


@dataclass(frozen=True)
class Sight:
    cameras: Eyes
    vision: VisionClient | None = None


BLIND = Sight(NoEyes())
