"""What the owner has said about the room: `[places]` and `[surfaces]`, in the floor frame."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal, TypeVar

from msgspec import Meta, Struct

from robotd.common.errors import Refusal, SetupError
from robotd.common.schema import printable, suggest
from robotd.config.tables import check_heading
from robotd.envelope.grant import Box

MAX_NAMES = 64  # of each kind. A choice: a search may visit every surface.

Metres = Annotated[float, Meta(ge=-1e4, le=1e4)]
Place = tuple[Metres, Metres, Metres]  # x, y, heading
Side = Literal["-x", "+x", "-y", "+y"]

T = TypeVar("T")


class Surface(Struct, frozen=True):
    """A level top, on furniture that reaches the floor. The robot may stand at any of its `sides`."""

    area_m: tuple[tuple[Metres, Metres], tuple[Metres, Metres]]
    height_m: Annotated[float, Meta(gt=0, le=3)]
    sides: Annotated[tuple[Side, ...], Meta(max_length=4)] = ("-x", "+x", "-y", "+y")

    @property
    def box(self) -> Box:
        (x0, x1), (y0, y1) = self.area_m
        return x0, y0, 0.0, x1, y1, self.height_m

    def inset_m(self, x: float, y: float) -> float:
        """How far inside its nearest edge a point lies; negative outside."""
        (x0, x1), (y0, y1) = self.area_m
        return min(x - x0, x1 - x, y - y0, y1 - y)


class Thing(Struct, frozen=True):
    """An object as an upright cylinder. `z` is its underside."""

    x: float
    y: float
    z: float
    width_m: float
    height_m: float

    @property
    def centre(self) -> tuple[float, float, float]:
        return self.x, self.y, self.z + self.height_m / 2


def check(places: Mapping[str, Place], surfaces: Mapping[str, Surface], label: str) -> None:
    """Raises SetupError."""
    for table, names in (("places", places), ("surfaces", surfaces)):
        if len(names) > MAX_NAMES:
            raise SetupError(f"{label}: [{table}] has {len(names)} entries. Keep it to {MAX_NAMES}.")
        for name in names:
            if not (re.fullmatch(r"\S(.{0,46}\S)?", name) and name.isprintable()):
                raise SetupError(
                    f'{label}: [{table}] has the name "{printable(name)}". Give 1 to 48 printable '
                    "characters, with no space at either end."
                )
    for name, (_, _, heading) in places.items():
        check_heading(f"places.{name}", heading, label)
    for name, surface in surfaces.items():
        if not all(0 < high - low <= 6 for low, high in surface.area_m):
            raise SetupError(
                f"{label}: `surfaces.{name}.area_m` is empty or over 6 m across. "
                "Give [[x low, x high], [y low, y high]] in metres."
            )


def named(kind: Literal["place", "surface"], name: str, known: Mapping[str, T]) -> T:
    """Raises Refusal."""
    if name not in known:
        hint = suggest(name, known) if known else f"The owner can name some under [{kind}s] in the config."
        raise Refusal("room.unknown", f'There is no {kind} "{printable(name)}". {hint}')
    return known[name]
