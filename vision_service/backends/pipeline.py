"""Any zero-shot detector that transformers has a pipeline for: one pass for each picture and name."""

from collections.abc import Sequence

import torch
import transformers
from PIL import Image

from vision_service.backends import FAINTEST, MAX_PER_NAME
from vision_service.boxes import Box, Candidate


class Pipeline:
    def __init__(self, model: str, device: str, half: bool) -> None:
        self._pipeline = transformers.pipeline(
            "zero-shot-object-detection",
            model,
            device=device,
            dtype=torch.float16 if half else torch.float32,
            trust_remote_code=False,
        )

    def prepare(self, image: Image.Image) -> Image.Image:
        return image

    def run(self, jobs: Sequence[tuple[Image.Image, Sequence[str]]]) -> list[list[Candidate]]:
        return [[found for name in names for found in self._find(image, name)] for image, names in jobs]

    def _find(self, image: Image.Image, name: str) -> list[Candidate]:
        found = []
        for item in self._pipeline(image, [name], threshold=FAINTEST, top_k=MAX_PER_NAME):
            box, (w, h) = item["box"], image.size
            edges = box["xmin"] / w, box["ymin"] / h, box["xmax"] / w, box["ymax"] / h
            found.append(Candidate(name, Box(*edges), item["score"]))
        return found
