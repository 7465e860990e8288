"""From a backend's raw boxes to an answer: look, check colours, and look again at what was too small."""

from collections.abc import Sequence
from typing import NamedTuple

from PIL import Image

from vision_service import colours
from vision_service.backends import Detector
from vision_service.boxes import WHOLE, Box, Candidate, distinct

MAX_PER_NAME = 10


class Query(NamedTuple):
    names: Sequence[str]
    region: Box = WHOLE
    max_looks: int = 3
    min_confidence: float | None = None
    check_colours: bool = True


class Findings(NamedTuple):
    candidates: list[Candidate]
    looks: int


async def search(detector: Detector, image: Image.Image, query: Query) -> Findings:
    enough = detector.min_confidence if query.min_confidence is None else query.min_confidence
    seen = await _look(detector, image, query.region, query)
    return Findings([candidate for candidate in distinct(seen) if candidate.confidence >= enough], 1)


async def _look(detector: Detector, image: Image.Image, region: Box, query: Query) -> list[Candidate]:
    left, top, right, bottom = area = region.pixels(image.size)
    region = Box(left / image.width, top / image.height, right / image.width, bottom / image.height)
    seen = []
    for name, box, confidence in await detector.look(image.crop(area), query.names):
        box = box.cut_to(WHOLE).out_of(region)
        wanted = colours.colours_in(name) if query.check_colours else ()
        if box.area and colours.bears_out(image, box, wanted):
            seen.append(Candidate(name, box, confidence))
    return seen
