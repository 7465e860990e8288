"""Rectangles as fractions of a picture, with the origin at its top left."""

from collections.abc import Iterable
from typing import NamedTuple

SAME_OBJECT_IOU = 0.4
SAME_OBJECT_INSIDE = 0.8  # A box that lies this far within a better one is a part of it, such as a handle.


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def around(cls, cx: float, cy: float, w: float, h: float) -> "Box":
        return cls(cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2)

    @property
    def w(self) -> float:
        return max(0.0, self.right - self.left)

    @property
    def h(self) -> float:
        return max(0.0, self.bottom - self.top)

    @property
    def area(self) -> float:
        return self.w * self.h

    @property
    def centre(self) -> tuple[float, float]:
        return (self.left + self.right) / 2, (self.top + self.bottom) / 2

    def cut_to(self, other: "Box") -> "Box":
        return Box(
            max(self.left, other.left),
            max(self.top, other.top),
            min(self.right, other.right),
            min(self.bottom, other.bottom),
        )

    def iou(self, other: "Box") -> float:
        shared = self.cut_to(other).area
        return shared / (self.area + other.area - shared) if shared else 0.0

    def out_of(self, crop: "Box") -> "Box":
        """This box, found in `crop`, as fractions of the picture that the crop was cut from."""
        return Box(
            crop.left + self.left * crop.w,
            crop.top + self.top * crop.h,
            crop.left + self.right * crop.w,
            crop.top + self.bottom * crop.h,
        )

    def pixels(self, size: tuple[int, int]) -> tuple[int, int, int, int]:
        """The nearest whole pixels, never fewer than one."""
        width, height = size
        left, top = min(round(self.left * width), width - 1), min(round(self.top * height), height - 1)
        right, bottom = round(self.right * width), round(self.bottom * height)
        return left, top, max(right, left + 1), max(bottom, top + 1)

    def snapped(self, size: tuple[int, int]) -> "Box":
        left, top, right, bottom = self.pixels(size)
        return Box(left / size[0], top / size[1], right / size[0], bottom / size[1])


WHOLE = Box(0.0, 0.0, 1.0, 1.0)


class Candidate(NamedTuple):
    name: str
    box: Box
    confidence: float


def same_object(better: Box, worse: Box) -> bool:
    inside = better.cut_to(worse).area >= SAME_OBJECT_INSIDE * worse.area
    return inside or better.iou(worse) >= SAME_OBJECT_IOU


def distinct(candidates: Iterable[Candidate]) -> list[Candidate]:
    """Best first, with each object once under each name."""
    kept: list[Candidate] = []
    for candidate in sorted(candidates, key=lambda candidate: -candidate.confidence):
        if not any(k.name == candidate.name and same_object(k.box, candidate.box) for k in kept):
            kept.append(candidate)
    return kept
