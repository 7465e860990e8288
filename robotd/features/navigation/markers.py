"""Where the base stands, by the ArUco markers in one picture, and how wrong that may be."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from cv2.typing import MatLike

from robotd.common.fitting import Array, Fit, least_squares
from robotd.features.cameras.lens import Transform, View
from robotd.features.cameras.sheets import DICTIONARY
from robotd.features.navigation.settings import Marker

# Standard deviations, all guesses: a corner in the picture, a marker hung by tape measure, a printer's scale.
_CORNER_PX, _HUNG_M, _HUNG_RAD, _PRINTED = 0.4, 0.003, math.radians(0.7), 0.005
_SIGMAS = 3  # in a bound
_SMALLEST_PX = 16
_BORDER_PX = 6  # nearer the picture's edge, a corner cannot be refined
_MOST_MARKERS = 4
_HEADINGS = 180
_RIVAL_COST = 12.0  # another pose that fits within this of the best is as credible


class Fix(NamedTuple):
    """A pose in the floor frame. The uncertainties are bounds, as odometry's are."""

    x: float
    y: float
    heading: float
    uncertainty_m: float
    uncertainty_rad: float
    ids: tuple[int, ...]


def find_corners(grey: MatLike) -> dict[int, Array]:
    """Each id's four corners. An id that is there twice is left out, since either may be the copy."""
    parameters = cv2.aruco.DetectorParameters()
    parameters.cornerRefinementMethod = cv2.aruco.CORNER_REFINE_SUBPIX
    parameters.errorCorrectionRate = 0  # a misread id is worse than none
    parameters.minDistanceToBorder = _BORDER_PX
    detector = cv2.aruco.ArucoDetector(cv2.aruco.getPredefinedDictionary(DICTIONARY), parameters)
    corners, found, _ = detector.detectMarkers(grey)
    ids = [] if found is None else [int(id) for id in np.ravel(found)]
    counts = Counter(ids)
    return {
        id: np.array(quad, float).reshape(4, 2)
        for id, quad in zip(ids, corners, strict=True)
        if counts[id] == 1
    }


def fix_from(seen: Mapping[int, Array], markers: Sequence[Marker], view: View) -> Fix | None:
    """`view` is in the robot's frame. None unless exactly one pose explains every known marker in sight."""
    sides = {id: np.linalg.norm(quad - np.roll(quad, 1, axis=0), axis=1).min() for id, quad in seen.items()}
    used = [marker for marker in markers if sides.get(marker.id, 0) >= _SMALLEST_PX]
    used = sorted(used, key=lambda marker: -sides[marker.id])[:_MOST_MARKERS]
    if not used:
        return None
    problem = _Problem(used, np.concatenate([seen[marker.id] for marker in used]), view)
    fits = sorted((problem.refine(start) for start in problem.starts()), key=lambda fit: fit.cost)
    # Eight numbers are measured for each marker. Far more error than that is a marker in the wrong place.
    if not fits or not fits[0].cost < 12 + 16 * len(used):
        return None
    best = fits[0]
    x, y, heading = best.values[:3].tolist()
    bound_m = _SIGMAS * math.sqrt(np.linalg.eigvalsh(best.covariance[:2, :2])[-1])
    bound_rad = _SIGMAS * math.sqrt(best.covariance[2, 2])
    for rival in fits[1:]:
        if rival.cost < best.cost + _RIVAL_COST and math.dist(rival.values[:2], (x, y)) > bound_m / _SIGMAS:
            return None
    ids = tuple(sorted(marker.id for marker in used))
    return Fix(x, y, math.remainder(heading, math.tau), bound_m, bound_rad, ids)


def _turn(roll: float = 0, pitch: float = 0, yaw: float = 0) -> Array:
    return np.array(Transform.of((0, 0, 0), roll, pitch, yaw).rotation)


class _Problem:
    """The unknowns are the pose, and the errors of the lens and of each marker's hanging, with priors."""

    def __init__(self, markers: Sequence[Marker], pixels: Array, view: View) -> None:
        self._centres = np.array([marker.position_m for marker in markers], float)
        self._shapes = np.array([marker.corners() for marker in markers])
        self._rays = np.array([view.intrinsics.direction(u, v) for u, v in pixels.tolist()])
        self._rotation, self._origin = np.array(view.camera.rotation), np.array(view.camera.origin)
        self._noise = _CORNER_PX / view.intrinsics.fy
        hanging = [_HUNG_M] * 3 + [_HUNG_RAD] * 3
        self._priors = np.array([view.error_rad] * 3 + [_PRINTED] + hanging * len(markers))

    def starts(self) -> list[Array]:
        """At each heading the best place is linear in the rays. Returns the two best of the local bests."""
        points, rays = (self._centres[:, None] + self._shapes).reshape(-1, 3), self._rays @ self._rotation.T
        across = np.eye(3) - rays[:, :, None] * rays[:, None, :]
        solver = np.linalg.pinv(across[:, :, :2].reshape(-1, 2))
        poses, costs = [], []
        for heading in np.linspace(0, math.tau, _HEADINGS, endpoint=False).tolist():
            turn = _turn(yaw=heading)
            offsets = points @ turn - self._origin
            place = np.append(solver @ np.einsum("nij,nj->ni", across, offsets).ravel(), 0)
            towards = offsets - place
            poses.append(np.array([*(turn @ place)[:2], heading]))
            costs.append(float(np.sum((towards / np.linalg.norm(towards, axis=1)[:, None] - rays) ** 2)))
        dips = [i for i in range(_HEADINGS) if costs[i - 1] > costs[i] <= costs[(i + 1) % _HEADINGS]]
        return [poses[i] for i in sorted(dips, key=costs.__getitem__)[:2]]

    def refine(self, pose: Array) -> Fit:
        return least_squares(self._residuals, [*pose, *[0.0] * len(self._priors)])

    def _residuals(self, values: Array) -> Array:
        x, y, heading, roll, pitch, yaw, scale = values[:7].tolist()
        points = np.concatenate(
            [
                centre + slip[:3] + (1 + scale) * shape @ _turn(*slip[3:]).T
                for centre, shape, slip in zip(
                    self._centres, self._shapes, values[7:].reshape(-1, 6), strict=True
                )
            ]
        )
        ahead = (
            ((points - (x, y, 0)) @ _turn(yaw=heading) - self._origin)
            @ self._rotation
            @ _turn(roll, pitch, yaw)
        )
        errors = ahead[:, 1:] / np.maximum(ahead[:, :1], 1e-3) - self._rays[:, 1:] / self._rays[:, :1]
        return np.concatenate([errors.ravel() / self._noise, values[3:] / self._priors])
