"""The floor, walls, furniture, cup and props, in the floor frame."""

import math
from collections.abc import Sequence
from xml.etree.ElementTree import Element

from sim.geometry import DECKS_M, Pose
from sim.plant import Box
from sim.scene import (
    COLOURS,
    COUNTER_M,
    CUP_HEIGHT_M,
    CUP_MASS_KG,
    CUP_RADIUS_M,
    FRIDGE_M,
    TABLE_TOP_M,
    Prop,
    Scene,
)
from sim.servo.sts3215 import Variation
from sim.world.mjcf import Solid, add, add_box, collides

_WALLS_M = (
    ((-0.6, -0.5), (-0.6, 3.6), (0.0, 1.4)),
    ((4.5, 4.6), (-0.6, 3.6), (0.0, 1.4)),
    ((-0.5, 4.5), (-0.6, -0.5), (0.0, 1.4)),
    ((-0.5, 4.5), (3.5, 3.6), (0.0, 1.4)),
)
_OUTSIDE_M = (5.5, 1.5, CUP_HEIGHT_M / 2)  # behind a wall
_WOOD, _ENAMEL = (0.62, 0.45, 0.28, 1), (0.93, 0.94, 0.95, 1)
_STAVES = 24


def add_room(world: Element, boxes: Sequence[Box], variation: Variation, scene: Scene) -> None:
    add(
        world, "light", pos=(2, 1.5, 4), dir=scene.light, diffuse=[0.7 * scene.brightness] * 3,
        directional="true", castshadow="false",
    )  # fmt: skip
    add(
        world, "geom", name="floor", type="plane", pos=(2, 1.5, 0), size=(2.6, 2.1, 1),
        rgba=(0.55, 0.56, 0.58, 1), **collides(Solid.FLOOR),
    )  # fmt: skip
    room = add(world, "body", name="room")
    solid = collides(Solid.ROOM)
    for wall in _WALLS_M:
        add_box(room, wall, rgba=(0.9, 0.88, 0.82, 1), **solid)
    add_box(room, COUNTER_M, name="counter", rgba=(0.78, 0.8, 0.84, 1), **solid)
    add_box(room, TABLE_TOP_M, name="table", rgba=_WOOD, **solid)
    (west, east), (south, north), (underside, _) = TABLE_TOP_M
    for x in (west + 0.02, east - 0.06):
        for y in (south + 0.02, north - 0.06):
            add_box(room, ((x, x + 0.04), (y, y + 0.04), (0, underside)), rgba=_WOOD, **solid)
    if scene.fridge:
        _add_fridge(room)
    for prop in scene.props:
        _add_prop(room, prop)
    for i, box in enumerate(boxes):
        if box.solid:
            add_box(room, box.box_m, name=f"box{i}:{box.name}", rgba=(0.4, 0.5, 0.4, 1), **solid)
        else:
            add_box(room, box.box_m, name=f"box{i}:{box.name}", rgba=(1, 0.2, 0.1, 0.25))
    # Never drawn and never collides: moved and resized to measure how far the robot is inside a box.
    add(world, "geom", name="probe", type="box", size=(1, 1, 1), rgba=(0, 0, 0, 0), group=5)

    cup = add(world, "body", name="cup", pos=scene.cup_m or _OUTSIDE_M)
    add(cup, "freejoint", name="cup")
    add(
        cup, "geom", name="cup", type="cylinder", size=(CUP_RADIUS_M, CUP_HEIGHT_M / 2),
        mass=CUP_MASS_KG * variation.mass, rgba=(0, 0, 0, 0),
        **collides(Solid.CUP, Solid.FLOOR | Solid.ROOM),
    )  # fmt: skip
    _draw_cup(cup, (0, 0, -CUP_HEIGHT_M / 2), scene.cup_colour)


def add_bench(room: Element, pose: Pose) -> None:
    """The table of a robot that has no wheels, and stands at this pose."""
    bench = add(room, "frame", pos=(pose[0], pose[1], 0), euler=(0, 0, pose[2]))
    add_box(bench, DECKS_M["table"], name="bench", rgba=_WOOD, **collides(Solid.ROOM))


def _draw_cup(body: Element, at_m: Sequence[float], colour: str) -> None:
    """It is drawn hollow, and collides as a solid cylinder."""
    x, y, z = at_m
    paint, full_m = (*COLOURS[colour], 1), 0.8 * CUP_HEIGHT_M
    add(
        body,
        "geom",
        type="cylinder",
        fromto=(x, y, z, x, y, z + full_m),
        size=CUP_RADIUS_M,
        rgba=paint,
        group=1,
    )
    add(
        body, "geom", type="cylinder", pos=(x, y, z + full_m), size=(CUP_RADIUS_M - 0.002, 0.0005),
        rgba=(0.2, 0.1, 0.05, 1), group=1,
    )  # fmt: skip
    half = (0.0012, CUP_RADIUS_M * math.tan(math.pi / _STAVES), (CUP_HEIGHT_M - full_m) / 2)
    for stave in range(_STAVES):
        angle, out_m = math.tau * stave / _STAVES, CUP_RADIUS_M - half[0]
        centre = (x + out_m * math.cos(angle), y + out_m * math.sin(angle), z + full_m + half[2])
        add(body, "geom", type="box", pos=centre, size=half, euler=(0, 0, angle), rgba=paint, group=1)


def _add_prop(room: Element, prop: Prop) -> None:
    x, y, z = prop.at_m
    looks = {"rgba": (*COLOURS[prop.colour], 1), **collides(Solid.ROOM)}

    def cylinder(low_m: float, high_m: float, radius_m: float, **changes: object) -> None:
        ends = (x, y, z + low_m, x, y, z + high_m)
        add(room, "geom", type="cylinder", fromto=ends, size=radius_m, **looks | changes)

    if prop.shape == "cup":
        cylinder(0, CUP_HEIGHT_M, CUP_RADIUS_M, rgba=(0, 0, 0, 0))
        _draw_cup(room, prop.at_m, prop.colour)
    elif prop.shape == "box":
        add(
            room,
            "geom",
            type="box",
            pos=(x, y, z + 0.03),
            size=(0.03, 0.03, 0.03),
            euler=(0, 0, 0.5),
            **looks,
        )
    elif prop.shape == "ball":
        add(room, "geom", type="sphere", pos=(x, y, z + 0.035), size=0.035, **looks)
    else:
        cylinder(0, 0.12, 0.03)
        add(room, "geom", type="ellipsoid", pos=(x, y, z + 0.12), size=(0.03, 0.03, 0.04), **looks)
        cylinder(0.15, 0.195, 0.011)
        cylinder(0.195, 0.21, 0.013, rgba=_ENAMEL)


def _add_fridge(room: Element) -> None:
    """It faces +x and has no door. Its shelves are 0.9 and 1.2 m up."""
    (back, front), (south, north), (_, top) = FRIDGE_M
    deep, wide, tall = (back, front), (south, north), (0.0, top)
    panels = [((back, back + 0.03), wide, tall), (deep, (south, south + 0.03), tall)]
    panels += [(deep, (north - 0.03, north), tall), (deep, wide, (0.0, 0.9))]
    panels += [(deep, wide, (1.18, 1.2)), (deep, wide, (top - 0.03, top))]
    for panel in panels:
        add_box(room, panel, rgba=_ENAMEL, **collides(Solid.ROOM))
