"""From a backend's raw boxes to an answer: look, check colours, and look again at what was too small."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from PIL import Image

from vision_service import colours, metrics
from vision_service.backends import FAINTEST, Detector
from vision_service.boxes import WHOLE, Box, Candidate, distinct

CROP_PER_OBJECT = 3.0  # A side of a crop, in lengths of its object. Wider crops found fewer far cups.
MIN_CROP_PX = 96  # Less than this, enlarged, is mostly blur.
MIN_GAIN = 1.5  # A crop that magnifies less is not worth a look.
_EDGE = 0.02  # of a crop: a box this near its border may go on beyond it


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
    """While a name is unfound, its most likely small place is cropped and shown to the detector again."""
    enough = detector.min_confidence if query.min_confidence is None else query.min_confidence
    faintest = min(enough, FAINTEST) if detector.looks_again else enough
    region = query.region.snapped(image.size)

    async def look(area: Box) -> list[Candidate]:
        metrics.LOOKS.inc()
        seen = await detector.look(
            image if area == WHOLE else image.crop(area.pixels(image.size)), query.names
        )
        seen = [candidate for candidate in seen if candidate.confidence >= faintest]
        return await asyncio.to_thread(_sift, seen, image, area, region, query.check_colours)

    hints = await look(region)
    found, looks = [candidate for candidate in hints if candidate.confidence >= enough], 1
    while looks < query.max_looks:
        named = {candidate.name for candidate in found}
        crops = (_crop(hint.box, region, image.size) for hint in hints if hint.name not in named)
        if (crop := next(filter(None, crops), None)) is None:
            break
        found += [candidate for candidate in await look(crop) if candidate.confidence >= enough]
        hints = [hint for hint in hints if _cut_off(hint.box, crop, region)]
        looks += 1
    return Findings(distinct(found), looks)


def _sift(
    seen: Iterable[Candidate], image: Image.Image, area: Box, region: Box, check_colours: bool
) -> list[Candidate]:
    kept = []
    for name, box, confidence in seen:
        box = box.cut_to(WHOLE).out_of(area)
        if box.w * image.width < 1 or box.h * image.height < 1 or _cut_off(box, area, region):
            continue
        if not check_colours or colours.bears_out(image, box, colours.colours_in(name)):
            kept.append(Candidate(name, box, confidence))
    return distinct(kept)


def _cut_off(box: Box, crop: Box, region: Box) -> bool:
    """Whether `box` reaches a border that cropping made. Its centre would then be wrong."""
    return (
        (crop.left > region.left and box.left < crop.left + _EDGE * crop.w)
        or (crop.top > region.top and box.top < crop.top + _EDGE * crop.h)
        or (crop.right < region.right and box.right > crop.right - _EDGE * crop.w)
        or (crop.bottom < region.bottom and box.bottom > crop.bottom - _EDGE * crop.h)
    )


def _crop(box: Box, region: Box, size: tuple[int, int]) -> Box | None:
    """A square around `box`, moved and cut to lie inside `region`."""
    width, height = size
    side_px = max(MIN_CROP_PX, CROP_PER_OBJECT * max(box.w * width, box.h * height))
    if side_px * MIN_GAIN > max(region.w * width, region.h * height):
        return None
    (cx, cy), w, h = box.centre, min(region.w, side_px / width), min(region.h, side_px / height)
    cx = min(max(cx, region.left + w / 2), region.right - w / 2)
    cy = min(max(cy, region.top + h / 2), region.bottom - h / 2)
    return Box.around(cx, cy, w, h).snapped(size)
