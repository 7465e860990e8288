"""From boxes in pictures to an upright object in the room.

Each edge of a box is a plane through the camera that touches the object. For a cylinder, touching a plane is
linear in its place, radius and height, so one view and a known surface give those, and so do two views.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from robotd.body.description import Vec3
from robotd.envelope.messages import Pose
from robotd.features.cameras.lens import Ray, View
from robotd.features.cameras.vision_client import Detection, Region
from robotd.features.navigation.layout import Thing

# How far a detector's edge is off: so many pixels, and this share of the box. Both are guesses.
_EDGE_PX, _EDGE_SHARE = 1.0, 0.03
_SURFACE_M = 0.003  # a tape measure's error
_BORDER_PX = 1.5
_MOST_CHI_SQUARED = 16.0  # with three degrees of freedom, one true pair of views in a thousand is over it
_LEAST_PARALLAX_RAD = math.radians(5)


class Outline(NamedTuple):
    """One box, seen from a view in the floor frame by a robot that stood at `pose`."""

    view: View
    box: Detection
    pose: Pose
    searched: Region = (0.0, 0.0, 1.0, 1.0)

    @property
    def ray(self) -> Ray:
        return self.view.ray_at(self.box.cx, self.box.cy)

    @property
    def cut_off(self) -> bool:
        box, size, (left, top, right, bottom) = self.box, self.view.intrinsics, self.searched
        across = min(box.cx - left, right - box.cx) - box.w / 2
        down = min(box.cy - top, bottom - box.cy) - box.h / 2
        return min(across * size.width, down * size.height) < _BORDER_PX

    def miss_m(self, point: Vec3) -> float:
        """How far the box's middle passes from a point."""
        return math.dist(self.ray.at(math.dist(self.ray.origin, point)), point)

    def width_m(self, point: Vec3) -> float:
        """Of an object that is as far away as that point."""
        left, right = (self.view.ray_at(self.box.cx + side * self.box.w / 2, self.box.cy) for side in (-1, 1))
        return math.dist(left.direction, right.direction) * math.dist(left.origin, point)

    def edges(self) -> list[tuple[Vec3, float]]:
        """Each edge's outward normal, and its error in radians."""
        box, lens, found = self.box, self.view.intrinsics, []
        for across, down in ((1, 0), (0, 1), (-1, 0), (0, -1)):
            u, v = box.cx + across * box.w / 2, box.cy + down * box.h / 2
            du, dv = -down * box.w / 2, across * box.h / 2
            normal = _cross(
                self.view.ray_at(u + du, v + dv).direction, self.view.ray_at(u - du, v - dv).direction
            )
            x, y, z = (each / math.hypot(*normal) for each in normal)
            size_px = box.w * lens.width if across else box.h * lens.height
            found.append(((x, y, z), math.hypot(_EDGE_PX, _EDGE_SHARE * size_px) / lens.fx))
        return found


class Fix(NamedTuple):
    """`error_m` is one standard deviation of the object's centre, as the robot of the last view has it."""

    thing: Thing
    error_m: float


def on_level(outline: Outline, height_m: float) -> Fix | None:
    """None if nothing that stands at this height could look so."""
    foot = outline.view.ray_at(outline.box.cx, outline.box.cy + outline.box.h / 2)
    guess = foot.at_height(height_m)
    return _fit([outline], guess, height_m) if guess and foot.direction[2] < 0 else None


def from_two(earlier: Outline, later: Outline) -> Fix | None:
    """None if the views are too alike, or are not of one object that stood still."""
    a, b = earlier.ray, later.ray
    normal = _cross(a.direction, b.direction)
    if (sine := math.hypot(*normal)) < math.sin(_LEAST_PARALLAX_RAD):
        return None
    apart = [there - here for here, there in zip(a.origin, b.origin, strict=True)]
    ranges_m = [_dot(_cross(apart, other.direction), normal) / sine**2 for other in (b, a)]
    return _fit([earlier, later], b.at(ranges_m[1]), None) if min(ranges_m) > 0 else None


def _fit(outlines: Sequence[Outline], guess: Vec3, height_m: float | None) -> Fix | None:
    """Generalised least squares. A camera that is turned or placed wrongly shifts all four edges together."""
    import numpy as np  # late: a robot with no camera never needs its 15 MiB

    count = 4 * len(outlines) + (height_m is not None)
    rows, sides, noise = np.zeros((count, 5)), np.zeros(count), np.zeros((count, count))
    for index, outline in enumerate(outlines):
        block, origin = slice(4 * index, 4 * index + 4), np.array(outline.view.camera.origin)
        normals, errors_rad = map(np.array, zip(*outline.edges(), strict=True))
        rows[block] = np.c_[normals, np.hypot(*normals.T[:2]), np.maximum(0, normals[:, 2])]
        sides[block] = normals @ origin
        sight, last = np.array(guess) - origin, outlines[-1].pose
        drift_m = abs(last.uncertainty_m - outline.pose.uncertainty_m)
        drift_rad = abs(last.uncertainty_rad - outline.pose.uncertainty_rad)
        turned = np.cross(normals, sight) * math.hypot(outline.view.error_rad, drift_rad)
        shifted = normals[:, :2] * drift_m
        noise[block, block] = (
            np.diag(errors_rad**2 * (sight @ sight)) + turned @ turned.T + shifted @ shifted.T
        )
    if height_m is not None:
        rows[-1, 2], sides[-1], noise[-1, -1] = 1.0, height_m, _SURFACE_M**2
    try:
        weights = np.linalg.inv(noise)
        covariance = np.linalg.inv(rows.T @ weights @ rows)
    except np.linalg.LinAlgError:
        return None
    solution = covariance @ rows.T @ weights @ sides
    residuals = rows @ solution - sides
    x, y, z, radius_m, tall_m = solution.tolist()
    centre = np.array([[1, 0, 0, 0, 0], [0, 1, 0, 0, 0], [0, 0, 1, 0, 0.5]])
    variance = float(np.trace(centre @ covariance @ centre.T))
    # A flat thing's height is noise about zero.
    credible = radius_m > 0 and tall_m > -radius_m and variance > 0
    if not (credible and residuals @ weights @ residuals < _MOST_CHI_SQUARED):
        return None
    return Fix(Thing(x, y, z, 2 * radius_m, max(tall_m, 0.001)), math.sqrt(variance))


def _cross(a: Sequence[float], b: Sequence[float]) -> Vec3:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


def _dot(a: Sequence[float], b: Sequence[float]) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
