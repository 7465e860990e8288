"""Small helpers for writing MJCF, and the collision classes."""

from enum import IntFlag
from typing import Any
from xml.etree.ElementTree import Element, SubElement

from sim.plant import Ranges


class Solid(IntFlag):
    """Two geoms collide if either one's class is among those that the other meets."""

    NOTHING = 0
    FLOOR = 1
    ROOM = 2
    CUP = 4
    CART = 8
    FIRST_ARM = 16
    SECOND_ARM = 32
    # The parts of an arm that its own outer links can meet.
    ARM_BASE = 64
    SHOULDER = 128
    UPPER_ARM = 256


def add(parent: Element, tag: str, **attributes: Any) -> Element:
    return SubElement(
        parent,
        tag,
        {k: " ".join(map(str, v)) if isinstance(v, tuple | list) else str(v) for k, v in attributes.items()},
    )


def collides(is_a: Solid = Solid.NOTHING, meets: Solid = Solid.NOTHING) -> dict[str, Any]:
    return {"contype": int(is_a), "conaffinity": int(meets)}


def add_box(parent: Element, ranges_m: Ranges, **attributes: Any) -> Element:
    centre = [(low + high) / 2 for low, high in ranges_m]
    half = [(high - low) / 2 for low, high in ranges_m]
    return add(parent, "geom", type="box", pos=centre, size=half, **attributes)
