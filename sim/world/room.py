"""The floor, walls, counter, table and cup, in the floor frame."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element

from sim.plant import Box
from sim.servo.sts3215 import Variation
from sim.world.mjcf import Solid, add, add_box, collides

COUNTER_M = ((2.425, 2.925), (0.6, 1.45), (0.0, 0.85))
TABLE_TOP_M = ((1.5, 2.4), (2.395, 2.995), (0.76, 0.80))
CUP_START_M = (2.483, 1.2, 0.90)
CUP_RADIUS_M, CUP_HEIGHT_M, CUP_MASS_KG = 0.03, 0.10, 0.2
_WALLS_M = (
    ((-0.6, -0.5), (-0.6, 3.6), (0.0, 1.4)),
    ((4.5, 4.6), (-0.6, 3.6), (0.0, 1.4)),
    ((-0.5, 4.5), (-0.6, -0.5), (0.0, 1.4)),
    ((-0.5, 4.5), (3.5, 3.6), (0.0, 1.4)),
)
_WOOD = (0.62, 0.45, 0.28, 1)


def add_room(world: Element, boxes: Sequence[Box], variation: Variation) -> None:
    add(world, "light", pos=(2, 1.5, 4), dir=(0.2, 0.3, -1), directional="true", castshadow="false")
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
    for i, box in enumerate(boxes):
        if box.solid:
            add_box(room, box.box_m, name=f"box{i}:{box.name}", rgba=(0.4, 0.5, 0.4, 1), **solid)
        else:
            add_box(room, box.box_m, name=f"box{i}:{box.name}", rgba=(1, 0.2, 0.1, 0.25))
    # Never drawn and never collides: moved and resized to measure how far the robot is inside a box.
    add(world, "geom", name="probe", type="box", size=(1, 1, 1), rgba=(0, 0, 0, 0), group=5)

    cup = add(world, "body", name="cup", pos=CUP_START_M)
    add(cup, "freejoint", name="cup")
    add(
        cup, "geom", name="cup", type="cylinder", size=(CUP_RADIUS_M, CUP_HEIGHT_M / 2),
        mass=CUP_MASS_KG * variation.mass, rgba=(0.85, 0.1, 0.1, 1),
        **collides(Solid.CUP, Solid.FLOOR | Solid.ROOM),
    )  # fmt: skip
