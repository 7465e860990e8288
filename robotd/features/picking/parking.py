"""Where to stand: to look over a surface, and to have an object inside an arm's box."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from robotd.body.description import Arm, Description, Vec3
from robotd.common.errors import Refusal
from robotd.envelope.messages import Pose
from robotd.envelope.route import Place
from robotd.features.navigation.floor import Floor, ahead, length_m
from robotd.features.navigation.layout import Side, Surface, Thing
from robotd.features.picking.grasps import to_floor

_HEADINGS: dict[Side, float] = {"-x": 0.0, "+x": math.pi, "-y": math.pi / 2, "+y": -math.pi / 2}
# From the edge. A detector does better from near by, where it sees into a cup, and on a small patch.
_VIEWING_M, _STRETCH_M, _DEEPEST_M = (0.55, 0.8), 0.61, 0.9
# Furthest first, which keeps the cart furthest from the furniture. Outward is away from the other arm,
# and toward where a folded hand hides the object from the head.
_REACHES_M, _OUTWARD_M = (0.42, 0.38, 0.34, 0.30), (0.0, 0.06, 0.12, -0.08)
_PARKING_ERROR_M, _OVERLAP_M = 0.02, 0.05
_SPOT_EVERY_M, _MOST_SPOTS = 0.15, 16
_MOST_STEPS_ON = 15


class Viewpoint(NamedTuple):
    """`places` are alternatives, from each of which the whole of `patch` can be seen."""

    surface: str
    patch: Vec3  # its middle
    size_m: tuple[float, float]
    places: tuple[Place, ...]

    def crops(self) -> list[tuple[Vec3, float]]:
        """A middle and a radius for the patch, then for each quarter, where small things show better."""
        (x, y, z), (dx, dy) = self.patch, self.size_m
        radius_m = math.hypot(dx, dy) / 2
        quarters = [(x + i * dx / 4, y + j * dy / 4, z + _OVERLAP_M) for i in (-1, 1) for j in (-1, 1)]
        return [(self.patch, round(radius_m + 2 * _OVERLAP_M, 2))] + [
            (quarter, round(radius_m / 2 + _OVERLAP_M, 2)) for quarter in quarters
        ]


def viewpoints(name: str, surface: Surface) -> Iterator[Viewpoint]:
    (x0, x1), (y0, y1) = surface.area_m
    columns, rows = math.ceil((x1 - x0) / _STRETCH_M), math.ceil((y1 - y0) / _STRETCH_M)
    dx, dy = (x1 - x0) / columns, (y1 - y0) / rows
    for column in range(columns):
        for row in range(rows):
            x, y = x0 + (column + 0.5) * dx, y0 + (row + 0.5) * dy
            depths_m = {"-x": x - x0, "+x": x1 - x, "-y": y - y0, "+y": y1 - y}
            places = tuple(
                ahead((x, y, _HEADINGS[side]), -depths_m[side] - back_m)
                for back_m in _VIEWING_M
                for side in surface.sides
                if depths_m[side] <= _DEEPEST_M
            )
            yield Viewpoint(name, (x, y, surface.height_m), (dx, dy), places)


def nearest(floor: Floor, places: Sequence[Place]) -> Place | None:
    """By the length of its route. Of those that face one way, only the first with a route counts."""
    lengths: dict[float, tuple[float, Place]] = {}
    for place in places:
        if place[2] not in lengths:
            try:
                lengths[place[2]] = length_m(floor.here, floor.route(*place)), place
            except Refusal:
                continue
    return min(lengths.values())[1] if lengths else None


def stands(
    floor: Floor, arm: Arm, surface: Surface, thing: Thing, works: Callable[[Place], bool]
) -> list[Place]:
    """For each side, the best place from which the arm `works` even if the base parks a little off."""
    outward, error_m = math.copysign(1, arm.mount_m[1]), _PARKING_ERROR_M

    def options(heading: float) -> Iterator[Place]:
        for reach_m in _REACHES_M:
            for wide_m in _OUTWARD_M:
                x, y, _ = to_floor(arm, (0.0, 0.0, heading), (reach_m, outward * wide_m, 0.0))
                place = (thing.x - x, thing.y - y, heading)
                errors = (
                    ahead(place, -error_m, -error_m),
                    ahead(place, -error_m, error_m),
                    ahead(place, error_m),
                )
                if not floor.in_the_way(place) and all(map(works, errors)):
                    yield place

    return list(filter(None, (next(options(_HEADINGS[side]), None) for side in surface.sides)))


def straight_on(floor: Floor, works: Callable[[Place], bool]) -> Place | None:
    """The nearest place just ahead from which the arm `works`, for a robot that has no room to turn."""
    for steps in range(1, _MOST_STEPS_ON + 1):
        place = ahead(floor.here, steps * _PARKING_ERROR_M)
        if floor.in_the_way(place):
            return None
        if works(place) and works(ahead(place, -_PARKING_ERROR_M)):
            return nearest(floor, [place])
    return None


def spots(
    body: Description, arm: Arm, surface: Surface, width_m: float, pose: Pose
) -> list[tuple[float, float]]:
    """Where to set something down. Being too short or too far are alike: it falls, or the cart hits."""
    (x0, x1), (y0, y1) = surface.area_m
    front_m = max((box.high_m[0] for box in body.boxes), default=0.0)
    past_cart_m = to_floor(arm, (0.0, 0.0, 0.0), (_REACHES_M[0], 0.0, 0.0))[0] - front_m
    inset_m = max((past_cart_m + width_m / 2) / 2, width_m)
    found = []
    for side in surface.sides:
        depth_m, span_m = (x1 - x0, y1 - y0) if "x" in side else (y1 - y0, x1 - x0)
        middle = ((x0 + x1) / 2, (y0 + y1) / 2, _HEADINGS[side])
        half_m = max(0.0, span_m / 2 - inset_m)
        steps = min(8, round(half_m / _SPOT_EVERY_M))
        for step in range(-steps, steps + 1):
            along_m = max(-half_m, min(half_m, step * _SPOT_EVERY_M))
            x, y, _ = ahead(middle, min(0.0, inset_m - depth_m / 2), along_m)
            found.append((math.dist((x, y), (pose.x, pose.y)) + 2 * _SPOT_EVERY_M * abs(step), x, y))
    return [(x, y) for _, x, y in sorted(found)[:_MOST_SPOTS]]
