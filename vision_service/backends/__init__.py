"""What a backend is: something that proposes boxes for names."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from PIL import Image

from vision_service.boxes import Candidate


class Detector(ABC):
    kind: str
    model: str
    device = "cpu"
    min_confidence: float
    # Below `min_confidence` but worth a closer look. None where a closer look would show nothing new.
    hint_confidence: float | None = None
    vocabulary: tuple[str, ...] = ()  # what `describe` looks for

    async def start(self) -> None:  # noqa: B027
        """Returns when it can answer. Raises SetupError."""

    async def close(self) -> None:  # noqa: B027
        pass

    @abstractmethod
    async def look(self, image: Image.Image, names: Sequence[str]) -> list[Candidate]:
        """Weak and overlapping boxes too. Raises Problem."""
