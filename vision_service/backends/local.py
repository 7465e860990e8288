"""An open-vocabulary detector on this machine, through transformers."""

import asyncio
from collections.abc import Sequence

from PIL import Image

from vision_service.backends import Detector
from vision_service.boxes import Box, Candidate


class LocalDetector(Detector):
    kind = "transformers"
    min_confidence = 0.1

    def __init__(self, model: str, device: str, threads: int | None, max_batch: int | None) -> None:
        self.model = model

    async def start(self) -> None:
        from transformers import pipeline

        self._pipeline = await asyncio.to_thread(pipeline, "zero-shot-object-detection", self.model)

    async def look(self, image: Image.Image, names: Sequence[str]) -> list[Candidate]:
        found = await asyncio.to_thread(self._pipeline, image, list(names), threshold=0.02)
        scale = (*image.size, *image.size)
        return [
            Candidate(
                f["label"], Box(*(a / b for a, b in zip(f["box"].values(), scale, strict=True))), f["score"]
            )
            for f in found
        ]
