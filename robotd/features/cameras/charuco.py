"""From pictures of the board to a lens: its intrinsics, and its place on the head."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from cv2.typing import MatLike

from robotd.body.description import Head
from robotd.common.errors import SetupError
from robotd.common.fitting import Array, least_squares
from robotd.features.cameras.lens import Intrinsics, Mount, Transform, drawn_mount, on_head
from robotd.features.cameras.sheets import board

FEWEST_VIEWS = 10
_FEWEST_CORNERS = 10
_WORST_PX = 1.0
_VAGUEST_FOCAL = 0.02
_WORST_HEAD_DEG = 1.5  # more than gear play could explain
_BRACKET_M = 0.03  # how far a bracket may put the camera from the drawing's place; a guess
_WHEELS = 0.05  # and how far a driven distance may be out
_FROM_OPENCV = np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]], float)  # whose z is forward and y down


class Shot(NamedTuple):
    """The board's corners, on the board and in one picture. The head and base are in radians and metres."""

    points: Array
    pixels: Array
    head: tuple[float, float] = (0.0, 0.0)
    base: tuple[float, float, float] = (0.0, 0.0, 0.0)


def find_board(grey: MatLike, square_m: float) -> Shot | None:
    pattern = board(square_m)
    corners, ids, _, _ = cv2.aruco.CharucoDetector(pattern).detectBoard(grey)
    if ids is None or len(ids) < _FEWEST_CORNERS:
        return None
    points = np.array(pattern.getChessboardCorners(), float).reshape(-1, 3)
    return Shot((points - points.mean(axis=0))[np.ravel(ids)], np.array(corners, float).reshape(-1, 2))


def board_place(shot: Shot, lens: Intrinsics) -> Transform:
    """The board's centre, in the camera's frame."""
    _, turn, shift = cv2.solvePnP(shot.points, shot.pixels, *_matrices(lens), flags=cv2.SOLVEPNP_IPPE)
    x, y, z = map(tuple, (_FROM_OPENCV @ cv2.Rodrigues(turn)[0]).tolist())
    return Transform((x, y, z), tuple((_FROM_OPENCV @ np.ravel(shift)).tolist()))


def fit_intrinsics(shots: Sequence[Shot], width: int, height: int) -> tuple[Intrinsics, float]:
    """With the root mean square error in pixels. Raises SetupError."""
    if len(shots) < FEWEST_VIEWS:
        raise SetupError(
            f"The board was seen in {len(shots)} different views, and {FEWEST_VIEWS} are needed. Light it "
            "evenly, and put it where it fills about a third of the picture's width."
        )
    points, pixels = ([np.array(shot[i], np.float32) for shot in shots] for i in (0, 1))
    try:
        # A small board does not reach far enough into the corners to tell k3 from k2.
        error_px, matrix, bend, _, _, spread, _, _ = cv2.calibrateCameraExtended(
            points, pixels, (width, height), np.eye(3), np.zeros(5), flags=cv2.CALIB_FIX_K3
        )
    except cv2.error:
        error_px = math.inf
    if not error_px <= _WORST_PX * max(1, height / 480):
        raise SetupError(
            f"No lens explains these pictures to better than {error_px:.1f} pixels. Glue the board to "
            "something flat, check the focus, and turn autofocus off."
        )
    (fx, _, cx), (_, fy, cy), _ = np.asarray(matrix).tolist()
    if not np.ravel(spread)[0] <= _VAGUEST_FOCAL * fx:
        raise SetupError(
            "These views are too alike to give the focal length. Tilt the board, or bring it closer."
        )
    k1, k2, p1, p2, k3 = np.ravel(bend)[:5].tolist()
    return Intrinsics(width, height, fx, fy, cx, cy, (k1, k2, p1, p2, k3)), float(error_px)


def fit_head_mount(shots: Sequence[Shot], lens: Intrinsics, head: Head) -> tuple[Mount, float]:
    """With the root mean square error in degrees. The board must have kept still. Raises SetupError.

    The pan's zero shows only in which way the camera moves when the base drives. With no drive it is 0.
    """
    rays = [np.array([lens.direction(u, v) for u, v in shot.pixels.tolist()]) for shot in shots]
    first = Transform.of((*shots[0].base[:2], 0), yaw=shots[0].base[2]).inverse()
    bases = [first @ Transform.of((*shot.base[:2], 0), yaw=shot.base[2]) for shot in shots]
    driven = max(math.hypot(*base.origin) for base in bases) > 0.05
    drawn = drawn_mount(head)
    guess = on_head(head, drawn, *shots[0].head) @ board_place(shots[0], lens)
    noise = 2 / lens.fy  # of one corner, but a whole picture shares its joints' error

    def mount_of(values: Array) -> Mount:
        place = drawn.transform() @ Transform.of(tuple(values[:3].tolist()), *values[3:6].tolist())
        return Mount.at(place, math.degrees(values[12]) if driven else 0.0)

    def errors(values: Array) -> Array:
        mount, found = mount_of(values), []
        sheet = guess @ Transform.of(tuple(values[6:9].tolist()), *values[9:12].tolist())
        for shot, base, seen in zip(shots, bases, rays, strict=True):
            x, y, _ = (each * (1 + values[13]) for each in base.origin)
            place = (base._replace(origin=(x, y, 0)) @ on_head(head, mount, *shot.head)).inverse() @ sheet
            towards = shot.points @ np.array(place.rotation).T + place.origin
            found.append(towards / np.linalg.norm(towards, axis=1)[:, None] - seen)
        return np.concatenate(found)

    def residuals(values: Array) -> Array:
        priors = [*values[:3] / _BRACKET_M, values[12], values[13] / _WHEELS]
        return np.concatenate([errors(values).ravel() / noise, priors])

    # A camera may be bolted on sideways or upside down. The board's guessed place turns with it.
    fits = []
    for roll in (0, math.pi, math.pi / 2, -math.pi / 2):
        rolled = Mount.at(drawn.transform() @ Transform.of(roll=roll))
        sheet = guess.inverse() @ on_head(head, rolled, *shots[0].head) @ board_place(shots[0], lens)
        start = np.array([0, 0, 0, roll, 0, 0, *sheet.origin, *sheet.angles(), 0, 0], float)
        fits.append((float(np.sum(errors(start) ** 2)), start.tolist()))
    values = least_squares(residuals, min(fits)[1]).values
    error_deg = math.degrees(math.sqrt(np.mean(np.sum(errors(values) ** 2, axis=1))))
    if not error_deg <= _WORST_HEAD_DEG:
        raise SetupError(
            f"The pictures and the head's angles differ by {error_deg:.1f} degrees. Either the board or the "
            "camera moved, or a head motor counts backwards: `robotd commission --only joints` checks that."
        )
    return mount_of(values), error_deg


def _matrices(lens: Intrinsics) -> tuple[Array, Array]:
    matrix = np.array([[lens.fx, 0, lens.cx], [0, lens.fy, lens.cy], [0, 0, 1]], float)
    return matrix, np.array(lens.distortion, float)
