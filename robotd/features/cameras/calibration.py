"""`robotd calibrate camera`: gather views of the board through a running daemon, like any other caller."""

import base64
import itertools
import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from robotd.body.description import Head
from robotd.client import Client
from robotd.common.errors import SetupError
from robotd.features.cameras.charuco import Shot, find_board, fit_head_mount, fit_intrinsics
from robotd.features.cameras.lens import HAND_MOUNT, Intrinsics, Lens, drawn_mount
from robotd.features.cameras.names import HEAD
from robotd.features.cameras.opencv import decode
from robotd.features.cameras.settings import UNCALIBRATED_ERROR_DEG

BACK_M = 0.15
HELD_VIEWS = 20
_HELD_S = 180.0
_SEARCH_TILTS_DEG = (0, 25, 50)
_SPREAD = (-1, -0.5, 0, 0.5, 1)  # of the turn that brings the board to the picture's edge
# Guesses: a head's zero as set by hand, the direction of a short drive, and what no fit shows.
_UNMEASURED_PAN_DEG, _MEASURED_PAN_DEG, _LEAST_DEG = 3.0, 0.5, 0.2
# The board's place is unknown too, so where the head stands on the cart does not matter. Its neck does.
_ANY_HEAD = Head(("", ""), (0, 0), (0, 0))


class Calibrated(NamedTuple):
    lens: Lens
    views: int
    error_px: float
    head_error_deg: float | None


class Calibrator:
    """Each method raises SetupError or RobotError."""

    def __init__(self, robot: Client, camera: str, square_m: float, say: Callable[[str], None]) -> None:
        self._robot, self._camera, self._square_m, self._say = robot, camera, square_m, say
        self._size = (0, 0)
        self._guess: Intrinsics | None = None
        self._offsets_deg = (0.0, 0.0)
        self._head = _ANY_HEAD

    def by_hand(self) -> Calibrated:
        """Intrinsics alone, from a board that a person moves."""
        self._say("Hold the board before the camera, tilted. After each count, move and tilt it anew.")
        shots: list[Shot] = []
        last: Shot | None = None
        give_up_s = time.monotonic() + _HELD_S
        while len(shots) < HELD_VIEWS and time.monotonic() < give_up_s:
            shot = self._shoot()
            # A board on the move is blurred, and skewed by the rolling shutter.
            steady = shot and last and _shift_px(shot, last) < self._size[1] / 240
            if shot and steady and all(_shift_px(shot, other) > self._size[1] / 16 for other in shots):
                shots.append(shot)
                self._say(f"{len(shots)} of {HELD_VIEWS}")
            last = shot
        intrinsics, error_px = fit_intrinsics(shots, *self._size)
        mount = drawn_mount(self._head) if self._camera in (HEAD, "front") else HAND_MOUNT
        return Calibrated(Lens(intrinsics, mount, UNCALIBRATED_ERROR_DEG, True), len(shots), error_px, None)

    def by_head(self, drive: bool) -> Calibrated:
        """Intrinsics and mount, from a board that stands still while the head turns."""
        if drive:
            self._behind()
        centre = self._search()
        self._say("Found the board. Turning the head; leave both alone.")
        shots = [centre, *self._sweep(centre, _SPREAD)]
        if drive:
            self._say(f"Backing up {BACK_M:g} m.")
            # Only the drive itself counts: markers may shift the pose between any two pictures.
            goal, before = self._behind(), self._place()
            self._robot.move_base(*goal, speed=0.08, reverse=True).check()
            after = self._place()
            self._turn(*centre.head)
            further = list(self._sweep(self._search(), (-0.5, 0, 0.5)))
            if len(further) < 3:
                raise SetupError("The board was lost after backing up. Start closer to it.")
            shots = [shot._replace(base=before) for shot in shots]
            shots += [shot._replace(base=after) for shot in further]
        self._turn(*centre.head)
        intrinsics, error_px = fit_intrinsics(shots, *self._size)
        mount, head_deg = fit_head_mount(shots, intrinsics, self._head)
        error_deg = math.hypot(head_deg, _LEAST_DEG, _MEASURED_PAN_DEG if drive else _UNMEASURED_PAN_DEG)
        return Calibrated(
            Lens(intrinsics, mount, error_deg, True, self._offsets_deg), len(shots), error_px, head_deg
        )

    def _place(self) -> tuple[float, float, float]:
        base = self._robot.read_base()
        return base.x, base.y, base.heading

    def _behind(self) -> tuple[float, float]:
        """Raises RobotError unless it may drive there."""
        x, y, heading = self._place()
        x, y = x - BACK_M * math.cos(heading), y - BACK_M * math.sin(heading)
        self._robot.dry_run("move_base", x=x, y=y, reverse=True).check()
        return x, y

    def _search(self) -> Shot:
        if shot := self._shoot():
            return shot
        for tilt_deg in _SEARCH_TILTS_DEG:
            if self._turn(0, math.radians(tilt_deg)) and (shot := self._shoot()):
                return shot
        raise SetupError(
            "The head camera sees no board. Print one with `robotd calibrate board board.pdf`, and stand it "
            "0.3 to 0.4 m in front of the camera."
        )

    def _sweep(self, seen: Shot, spread: tuple[float, ...]) -> Iterator[Shot]:
        """Turn so that the board visits each part of the picture."""
        width, height = self._size
        lens = self._guess or Intrinsics.ideal(width, height, 70)
        rays = np.array([lens.direction(u, v) for u, v in seen.pixels.tolist()])
        bearings = np.arctan2(rays[:, 1:] * (1, -1), rays[:, :1])
        low, high = bearings.min(axis=0), bearings.max(axis=0)
        field = np.arctan([width / 2 / lens.fx, height / 2 / lens.fy])
        middle, room = seen.head + (low + high) / 2, np.maximum(0.9 * field - (high - low) / 2, 0.1)
        for row, down in enumerate(spread):
            for across in spread[:: -1 if row % 2 else 1]:
                if self._turn(*(middle + room * (across, down))) and (shot := self._shoot()):
                    yield shot

    def _turn(self, pan_rad: float, tilt_rad: float) -> bool:
        """False for a pose that the grant or the neck does not allow."""
        result = self._robot.move_head(math.degrees(pan_rad), math.degrees(tilt_rad))
        return result.code not in ("grant.head", "floor.joint_range") and bool(result.check())

    def _shoot(self) -> Shot | None:
        for attempt in itertools.count():
            reply = self._robot.capture_image(self._camera)
            if reply["still"] or attempt == 5:
                break
        size = reply["width"], reply["height"]
        if self._size not in ((0, 0), size):
            raise SetupError("The camera changed its picture's size. Start again.")
        self._size = size
        if neck := reply["neck"]:
            self._head = replace(_ANY_HEAD, **{key: tuple(point) for key, point in neck.items()})
        if reply["optics"]:
            self._guess = msgspec.convert(reply["optics"]["intrinsics"], Intrinsics)
        grey = decode(base64.b64decode(reply["jpeg_b64"]), grey=True)
        shot = find_board(grey, self._square_m) if grey is not None and reply["still"] else None
        if shot and (head := reply["head"]):
            shot = shot._replace(head=(math.radians(head["pan"]), math.radians(head["tilt"])))
            pan_deg, tilt_deg = head["positions"]
            self._offsets_deg = round(head["pan"] - pan_deg, 2), round(head["tilt"] - tilt_deg, 2)
        return shot


def _shift_px(one: Shot, other: Shot) -> float:
    """How far the corners that both show have moved, on average."""
    where = {tuple(point): pixel for point, pixel in zip(other.points.tolist(), other.pixels, strict=True)}
    pairs = zip(map(tuple, one.points.tolist()), one.pixels, strict=True)
    shifts = [math.dist(pixel, where[point]) for point, pixel in pairs if point in where]
    return sum(shifts) / len(shifts) if shifts else math.inf
