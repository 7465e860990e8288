"""A plain colour detector. It knows no shapes: to it, a "red cup" is any patch of red."""

import asyncio
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vision_service import colours
from vision_service.backends import Detector
from vision_service.boxes import Box, Candidate
from vision_service.errors import Problem

MAX_SIDE_PX = 640
MIN_PATCH_PX = 30
MIN_SIDE_PX = 5  # Thinner patches are the fringes that JPEG leaves around other colours.
MAX_PATCHES = 20


class ColourDetector(Detector):
    """Its confidence is the share of the box that has the colour."""

    kind, model = "colour", "plain colour detector"
    min_confidence = 0.3
    vocabulary = tuple(f"{colour} object" for colour in colours.VIVID)

    async def look(self, image: Image.Image, names: Sequence[str]) -> list[Candidate]:
        for name in names:
            if not set(colours.colours_in(name)) & set(colours.VIVID):
                raise Problem(
                    "backend.unsupported",
                    f"This service runs the plain colour detector, which cannot look for {name!r}. Put one "
                    f"of {', '.join(colours.VIVID)} before the name, or start the service with a model.",
                )
        return await asyncio.to_thread(_look, image, names)


def _look(image: Image.Image, names: Sequence[str]) -> list[Candidate]:
    image = image.reduce(-(-max(image.size) // MAX_SIDE_PX))
    pixels, (width, height) = colours.hsv(image), image.size
    found = []
    for name in names:
        wanted = [colour for colour in colours.colours_in(name) if colour in colours.VIVID]
        mask = np.any([colours.mask(pixels, colour) for colour in wanted], axis=0)
        for count, left, top, right, bottom in sorted(patches(mask), reverse=True)[:MAX_PATCHES]:
            if min(right - left, bottom - top) < MIN_SIDE_PX:
                continue
            box = Box(left / width, top / height, right / width, bottom / height)
            found.append(Candidate(name, box, count / ((right - left) * (bottom - top))))
    return found


def patches(mask: NDArray[np.bool_]) -> Iterator[tuple[int, int, int, int, int]]:
    """Each connected patch's pixel count and bounds, by joining the runs of neighbouring rows."""
    rows, columns = np.nonzero(np.diff(mask, axis=1, prepend=False, append=False))
    runs = list(zip(rows[::2].tolist(), columns[::2].tolist(), columns[1::2].tolist(), strict=True))
    parents = list(range(len(runs)))

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = index = parents[parents[index]]
        return index

    first_above = 0
    for index, (row, start, end) in enumerate(runs):
        while (runs[first_above][0], runs[first_above][2]) <= (row - 1, start):
            first_above += 1
        above = first_above
        while runs[above][:2] < (row - 1, end):
            parents[root(above)] = root(index)
            above += 1

    found: dict[int, tuple[int, int, int, int, int]] = {}
    for index, (row, start, end) in enumerate(runs):
        count, left, top, right, _ = found.get(patch := root(index), (0, start, row, end, row))
        found[patch] = count + end - start, min(left, start), top, max(right, end), row + 1
    return (patch for patch in found.values() if patch[0] >= MIN_PATCH_PX)
