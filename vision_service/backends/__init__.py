"""What a backend is: something that proposes boxes for names."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence

from PIL import Image

from vision_service.boxes import Candidate

FAINTEST = 0.005  # the least confidence that is worth a closer look
MAX_PER_NAME = 30


class Detector(ABC):
    kind: str
    model: str
    device = "cpu"
    min_confidence: float
    looks_again = False  # whether a crop may show it what the whole picture did not
    vocabulary: tuple[str, ...] = ()  # what `describe` looks for

    async def start(self) -> None:  # noqa: B027
        """Returns when it can answer. Raises SetupError."""

    async def serve(self) -> None:
        """Runs for as long as it can answer. Raises SetupError."""
        await asyncio.Future()

    async def close(self) -> None:  # noqa: B027
        pass

    @abstractmethod
    async def look(self, image: Image.Image, names: Sequence[str]) -> list[Candidate]:
        """Weak and overlapping boxes too. Raises Problem."""
