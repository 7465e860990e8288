"""The head camera's part in `robotd calibrate arm`, which finds this module by its name.

No daemon is running, so the camera is opened here, and the joints are read by the caller.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator
from math import radians

import cv2
import numpy as np

from robotd.body.description import Arm, Head
from robotd.body.vectors import Joints, furthest
from robotd.body.zero_fit import Measured, Watcher
from robotd.common.errors import Refusal, SetupError
from robotd.common.fitting import Array
from robotd.config.model import Config
from robotd.features.cameras.camera import Camera
from robotd.features.cameras.card_fit import Sighting, fit_card
from robotd.features.cameras.lens import Intrinsics, Lens
from robotd.features.cameras.names import HEAD
from robotd.features.cameras.opencv import decode
from robotd.features.cameras.settings import CameraSettings, cameras_of
from robotd.features.cameras.sheets import CARD_IDS, card_corners, small_markers

TURN_THE_HEAD = "turn the head left or right, as far as the card stays in its view"

_STILL_RAD = radians(0.4)
_STILL_S = 0.25  # before a picture too, since a network's delay cannot be seen
_NEW_RAD = radians(8)  # in some joint, from every pose that was kept
_FEWEST_MARKERS, _FEWEST_CORNERS = 3, 11
# A corner that is this far from where the others put it is half hidden: pixels, and a share of the pattern.
_ASTRAY_PX, _ASTRAY_SHARE = 1.2, 0.01
_MOST_IN_A_STANCE = 4  # pictures, after which the head must turn: the pan's zero rests on its turns


def can_watch(config: Config) -> bool:
    return config.description.head is not None and HEAD in cameras_of(config)


@contextlib.contextmanager
def watching(config: Config, arm: str) -> Iterator[Watcher]:
    """Raises SetupError, before the owner is asked for anything, unless the camera works."""
    robot, settings = config.description, cameras_of(config)[HEAD]
    assert robot.head is not None
    with pictures(settings) as shoot:
        shoot()
        yield CardWatcher(shoot, robot.arms[arm], robot.head, settings.lens)


@contextlib.contextmanager
def pictures(settings: CameraSettings) -> Iterator[Callable[[], bytes]]:
    """Each call gives a JPEG that was exposed after the call, or raises SetupError."""

    async def start() -> Camera:
        return Camera(settings)

    def shoot() -> bytes:
        try:
            return runner.run(camera.picture(time.monotonic())).jpeg
        except Refusal:
            why = camera.status().detail or "It sends no pictures."
            raise SetupError(f"The head camera failed. {why} Mend that, or use `--by table`.") from None

    with asyncio.Runner() as runner, contextlib.closing(runner.run(start())) as camera:
        yield shoot


class CardWatcher:
    def __init__(self, shoot: Callable[[], bytes], arm: Arm, head: Head, lens: Lens) -> None:
        self._shoot, self._arm, self._head, self._lens = shoot, arm, head, lens
        self._sightings: list[Sighting] = []
        options = cv2.aruco.DetectorParameters()
        options.cornerRefinementMethod = cv2.aruco.CORNER_REFINE_SUBPIX
        options.relativeCornerRefinmentWinSize = 0.6
        self._detector = cv2.aruco.ArucoDetector(small_markers(), options)

    def count(self) -> int:
        return len(self._sightings)

    def look(self, read: Callable[[], Joints]) -> str:
        first = read()
        recent = self._sightings[-_MOST_IN_A_STANCE:]
        if sum(abs(first[5] - kept.head[0]) < _NEW_RAD for kept in recent) == _MOST_IN_A_STANCE:
            return TURN_THE_HEAD
        if any(furthest(first, kept.arm + kept.head) < _NEW_RAD for kept in self._sightings):
            return "move on to a new pose"
        time.sleep(_STILL_S)
        before, jpeg, after = read(), self._shoot(), read()
        if (corners := self._find(jpeg)) is None:
            return "the camera cannot see the card"
        if max(furthest(first, before), furthest(before, after)) > _STILL_RAD:
            return "hold still"
        angles = tuple((a + b) / 2 for a, b in zip(before, after, strict=True))
        self._sightings.append(Sighting(angles[:5], angles[5:], corners))
        return "move on to a new pose"

    def fit(self) -> Measured:
        return fit_card(self._sightings, self._arm, self._head, self._lens)

    def _find(self, jpeg: bytes) -> Array | None:
        if (grey := decode(jpeg, grey=True)) is None:
            return None
        outlines, ids, _ = self._detector.detectMarkers(grey)
        names = [] if ids is None else np.ravel(ids).tolist()
        # A marker that shows twice is on a second card, or in a mirror.
        single = [name for name in CARD_IDS if names.count(name) == 1]
        if len(single) < _FEWEST_MARKERS:
            return None
        height, width = grey.shape
        known = self._lens.intrinsics
        if not (lens := known.resized(width, height)):  # only a first guess, which the fit corrects
            focal_px = known.fy * height / known.height
            lens = Intrinsics(width, height, focal_px, focal_px, (width - 1) / 2, (height - 1) / 2)
        corners = np.full((len(CARD_IDS), 4, 2), np.nan)
        for name in single:
            rays = np.array([lens.direction(u, v) for u, v in outlines[names.index(name)][0].tolist()])
            corners[CARD_IDS.index(name)] = rays[:, 1:] / rays[:, :1]
        return _unhidden(corners.reshape(-1, 2), lens.fy)


def _unhidden(corners: Array, focal_px: float) -> Array | None:
    """A marker is still found with a finger over one of its corners, but that corner is then misplaced."""
    seen = np.flatnonzero(np.isfinite(corners[:, 0]))
    pixels = corners[seen] * focal_px
    astray_px = max(_ASTRAY_PX, _ASTRAY_SHARE * float(np.ptp(pixels, axis=0).max()))
    _, agreeing = cv2.findHomography(card_corners().reshape(-1, 2)[seen], pixels, cv2.RANSAC, astray_px)
    if np.count_nonzero(agreeing) < _FEWEST_CORNERS:
        return None
    corners[seen[np.ravel(agreeing) == 0]] = np.nan
    return corners
