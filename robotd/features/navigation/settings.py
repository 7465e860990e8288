"""The config's `[places]` and `[surfaces]`, and `[[markers]]`: ArUco markers at known places."""

from collections.abc import Sequence
from math import radians
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict

from robotd.body.description import Vec3
from robotd.common.errors import SetupError
from robotd.config.tables import Source
from robotd.features.cameras.lens import Transform
from robotd.features.cameras.names import HEAD
from robotd.features.cameras.settings import cameras_of
from robotd.features.navigation import layout

MARKER_IDS = 100


class Marker(Struct, frozen=True):
    """`size_m` is the black square's side, and `position_m` its centre in the floor frame.

    `facing_deg` is the heading from the marker to someone who sees it upright, on a wall or lying `flat`.
    """

    id: Annotated[int, Meta(ge=0, lt=MARKER_IDS)]
    size_m: Annotated[float, Meta(ge=0.03, le=1)]
    position_m: tuple[layout.Metres, layout.Metres, Annotated[float, Meta(ge=-1, le=5)]]
    facing_deg: Annotated[float, Meta(ge=-360, le=360)]
    flat: bool = False

    def corners(self) -> list[Vec3]:
        """From its centre, along the floor frame's axes: clockwise from the top left, as OpenCV has them."""
        turn = Transform.of(pitch=radians(-90 if self.flat else 0), yaw=radians(self.facing_deg))
        half = self.size_m / 2
        return [turn.turn((0, right * half, up * half)) for right, up in ((-1, 1), (1, 1), (1, -1), (-1, -1))]


class Keys(Struct):
    places: dict[str, layout.Place] = {}
    surfaces: dict[str, layout.Surface] = {}
    markers: Annotated[tuple[Marker, ...], Meta(max_length=MARKER_IDS)] = ()


def read(keys: Keys, source: Source) -> dict[str, object]:
    layout.check(keys.places, keys.surfaces, source.label)
    _check_markers(keys.markers, source)
    return asdict(keys)


def _check_markers(markers: Sequence[Marker], source: Source) -> None:
    cameras, robot, label = cameras_of(source.config), source.config.description, source.label
    if not markers:
        return
    if not (robot.head and robot.base):
        raise SetupError(
            f"{label}: [[markers]] need a head and wheels, and {robot.name} lacks one. Remove them."
        )
    if HEAD not in cameras or not cameras[HEAD].lens.calibrated:
        raise SetupError(
            f"{label}: [[markers]] need `cameras.head.calibration`. Run `robotd calibrate camera` without "
            "them first."
        )
    ids = [marker.id for marker in markers]
    if repeated := [id for id in ids if ids.count(id) > 1]:
        raise SetupError(f"{label}: [[markers]] has the id {repeated[0]} twice. Give each marker its own.")
