"""What may differ from one run of the room to the next. Standard library only."""

import math
import random
from dataclasses import dataclass
from typing import Any

from sim.errors import SimError
from sim.geometry import Pose, Vector

COUNTER_M = ((2.425, 2.925), (0.6, 1.45), (0.0, 0.85))
TABLE_TOP_M = ((1.5, 2.4), (2.395, 2.995), (0.76, 0.80))
AT_TABLE: Pose = (1.95, 2.09, math.pi / 2)  # XLeRobot facing it, with its resting grippers just clear
FRIDGE_M = ((-0.5, -0.1), (1.7, 2.4), (0.0, 1.5))
CUP_START_M = (2.483, 1.2, 0.90)
CUP_RADIUS_M, CUP_HEIGHT_M, CUP_MASS_KG = 0.03, 0.10, 0.2
# The plug's nose is this far beyond the gripper frame, and makes contact this far inside the inlet.
PLUG_LENGTH_M, INLET_DEPTH_M = 0.05, 0.026
COLOURS = {
    "red": (0.85, 0.1, 0.1),
    "green": (0.1, 0.6, 0.15),
    "blue": (0.1, 0.25, 0.85),
    "yellow": (0.9, 0.8, 0.08),
    "orange": (0.95, 0.45, 0.05),
    "purple": (0.5, 0.15, 0.7),
}
SHAPES = ("cup", "box", "ball", "bottle")
WHEEL_ERROR = 0.02
_WHEEL_MISMATCH = 0.001  # guess: two tyres from one mould
_ELBOW_ROOM_M = 0.17  # between centres: an open jaw needs most of it


@dataclass(frozen=True)
class Prop:
    """Something that is fixed where it stands. `at_m` is the middle of its underside."""

    shape: str
    colour: str
    at_m: Vector


@dataclass(frozen=True)
class Scene:
    """`cup_m` is the cup's centre, or None for a room without it. `wheels` scales the left and right tyre.

    `inlet_m`, the middle of a charging inlet's mouth, makes it a depot: the first arm then carries a plug.
    """

    cup_m: Vector | None = CUP_START_M
    cup_colour: str = "red"
    props: tuple[Prop, ...] = ()
    light: Vector = (0.2, 0.3, -1.0)
    brightness: float = 1.0
    wheels: tuple[float, float] = (1.0, 1.0)
    fridge: bool = False
    inlet_m: Vector | None = None

    def __post_init__(self) -> None:
        points = [self.light, self.cup_m or CUP_START_M, *(prop.at_m for prop in self.props)]
        points += [] if self.inlet_m is None else [self.inlet_m]
        if not all(len(point) == 3 and all(abs(axis) <= 100 for axis in point) for point in points):
            raise SimError("a scene's places and light need three finite numbers each")
        if not (any(self.light) and 0 <= self.brightness <= 3):
            raise SimError("a scene's light needs a direction, and a brightness from 0 to 3")
        if len(self.wheels) != 2 or not all(0.9 <= scale <= 1.1 for scale in self.wheels):
            raise SimError("a scene's wheels are two scales, each from 0.9 to 1.1")
        if not {self.cup_colour, *(prop.colour for prop in self.props)} <= COLOURS.keys():
            raise SimError(f"a scene's colours are {', '.join(COLOURS)}")
        if not {prop.shape for prop in self.props} <= set(SHAPES):
            raise SimError(f"a scene's shapes are {', '.join(SHAPES)}")

    @classmethod
    def from_json(cls, fields: Any) -> "Scene":
        try:
            return cls(**fields | {"props": tuple(Prop(**prop) for prop in fields.get("props", ()))})
        except (TypeError, AttributeError):
            known = ", ".join(cls.__dataclass_fields__)
            raise SimError(f"the scene is {fields!r}; give an object with any of {known}") from None


def seeded(seed: int, cup: bool = True) -> tuple[Scene, Pose]:
    """A scene and a start pose. Without the cup, all else is the same."""
    dice = random.Random(seed)
    (front, back), (south, north), (_, top) = COUNTER_M
    x, y = front + dice.uniform(0.05, 0.15), dice.uniform(south + 0.08, north - 0.08)
    colour = dice.choice(list(COLOURS))
    others = [other for other in COLOURS if other != colour]
    # Always another cup, and something else of the cup's colour.
    wanted = [("cup", dice.choice(others)), (dice.choice(SHAPES[1:]), colour)]
    wanted += [(dice.choice(SHAPES[1:]), dice.choice(others)) for _ in range(dice.randint(0, 2))]
    taken, props = [(x, y)], []
    for shape, paint in wanted:
        while True:
            spot = dice.uniform(front + 0.06, back - 0.06), dice.uniform(south + 0.06, north - 0.06)
            if all(math.dist(spot, other) >= _ELBOW_ROOM_M for other in taken):
                break
        taken.append(spot)
        props.append(Prop(shape, paint, (*spot, top)))
    size = 1 + dice.choice((-1, 1)) * WHEEL_ERROR
    mismatch = dice.uniform(-_WHEEL_MISMATCH, _WHEEL_MISMATCH)
    scene = Scene(
        cup_m=(x, y, top + CUP_HEIGHT_M / 2) if cup else None,
        cup_colour=colour,
        props=tuple(props),
        light=(dice.uniform(-0.8, 0.8), dice.uniform(-0.8, 0.8), -1.0),
        brightness=dice.uniform(0.6, 1.3),
        wheels=(size + mismatch, size - mismatch),
    )
    return scene, (dice.uniform(0.5, 1.7), dice.uniform(0.4, 1.4), dice.uniform(-math.pi, math.pi))
