"""Colour words, and whether pixels bear them out. A detector will call a blue cup "a green cup"."""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vision_service.boxes import Box

Pixels = NDArray[np.float32]  # hue in degrees, saturation and value from 0 to 1, along the last axis

MIN_SHARE = 0.4  # of the middle of a box, shared between the colours that a name gives
_MIDDLE = Box(0.2, 0.2, 0.8, 0.8)  # A box's corners are background.
_SAMPLES = 24


class _Range(NamedTuple):
    hue_deg: tuple[float, float]
    saturation: tuple[float, float]
    value: tuple[float, float]


# Chosen by eye. Greys overlap their neighbours, since one picture cannot tell dim white from bright grey.
_RANGES = {
    "red": [_Range((342, 14), (0.5, 1), (0.15, 1))],
    "orange": [_Range((14, 42), (0.7, 1), (0.35, 1)), _Range((14, 42), (0.85, 1), (0.18, 1))],
    "yellow": [_Range((42, 70), (0.45, 1), (0.2, 1))],
    "green": [_Range((70, 170), (0.3, 1), (0.12, 1))],
    "cyan": [_Range((170, 195), (0.3, 1), (0.2, 1))],
    "blue": [_Range((190, 255), (0.3, 1), (0.12, 1))],
    "purple": [_Range((255, 315), (0.3, 1), (0.12, 1))],
    "pink": [_Range((305, 342), (0.2, 1), (0.35, 1)), _Range((342, 14), (0.2, 0.5), (0.45, 1))],
    "brown": [_Range((14, 42), (0.3, 0.7), (0.12, 0.8)), _Range((14, 42), (0.7, 1), (0.12, 0.5))],
    "black": [_Range((0, 360), (0, 0.4), (0, 0.22)), _Range((0, 360), (0, 1), (0, 0.12))],
    "grey": [_Range((0, 360), (0, 0.2), (0.2, 0.75))],
    "white": [_Range((0, 360), (0, 0.2), (0.45, 1))],
}
VIVID = ("red", "orange", "yellow", "green", "cyan", "blue", "purple", "pink")
_WORDS = {name: name for name in _RANGES} | {
    "gray": "grey",
    "violet": "purple",
    "teal": "cyan",
    "turquoise": "cyan",
    "navy": "blue",
}
# What follows is about something else: "the cup on the red table".
_CLAUSE = re.compile(r"\b(?:on|in|of|with|by|near|beside|next|behind|under|above|from|at|that|which)\b")


def colours_in(name: str) -> tuple[str, ...]:
    """The colours that a name gives its object. The last word is the object itself, as in "an orange"."""
    words = re.findall(r"[^\W\d_]+", _CLAUSE.split(name.lower())[0])
    return tuple(dict.fromkeys(_WORDS[word] for word in words[:-1] if word in _WORDS))


def without_colours(name: str) -> str:
    *first, last = name.split() or [""]
    return " ".join([*(word for word in first if word.lower() not in _WORDS), last])


def hsv(image: Image.Image) -> Pixels:
    pixels = np.array(image.convert("HSV"), dtype=np.float32)
    pixels *= np.array([360 / 256, 1 / 255, 1 / 255], dtype=np.float32)
    return pixels


def mask(pixels: Pixels, colour: str) -> NDArray[np.bool_]:
    hue, saturation, value = pixels[..., 0], pixels[..., 1], pixels[..., 2].clip(max=1)
    found = np.zeros(hue.shape, dtype=np.bool_)
    for (first, last), (palest, purest), (darkest, brightest) in _RANGES[colour]:
        inside = (hue >= first) & (hue < last) if first < last else (hue >= first) | (hue < last)
        inside &= (saturation >= palest) & (saturation.clip(max=1) <= purest)
        found |= inside & (value >= darkest) & (value <= brightest)
    return found


def _middle(image: Image.Image, box: Box) -> Pixels:
    area = _MIDDLE.out_of(box).pixels(image.size)
    return hsv(image.resize((_SAMPLES, _SAMPLES), Image.Resampling.NEAREST, area))


def bears_out(image: Image.Image, box: Box, colours: tuple[str, ...]) -> bool:
    if not colours:
        return True
    pixels = _middle(image, box)
    return all(mask(pixels, colour).mean() >= MIN_SHARE / len(colours) for colour in colours)


def colour_of(image: Image.Image, box: Box) -> str | None:
    """None where no one colour fills the box."""
    pixels = _middle(image, box)
    shares = {colour: float(mask(pixels, colour).mean()) for colour in _RANGES}
    best = max(shares, key=shares.__getitem__)
    return best if shares[best] >= MIN_SHARE else None
