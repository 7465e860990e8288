"""The robot's cameras, and the recent past of its joints, from which each picture gets its pose."""

import asyncio
import time
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Mapping
from typing import Protocol

from robotd.body.description import Description
from robotd.common.errors import Refusal
from robotd.common.schema import printable
from robotd.envelope.messages import Snapshot
from robotd.features.cameras import opencv
from robotd.features.cameras.camera import Camera, CameraStatus
from robotd.features.cameras.frame import Frame, Stance
from robotd.features.cameras.names import carriers
from robotd.features.cameras.settings import CameraSettings

_REMEMBERED = 1024  # snapshots; more than the longest `timeout_s`
# Snapshots come every 50 ms. Across a longer gap than this, the path between two is a guess.
_GAP_S = 0.25


class CameraSet(Protocol):
    """What skills need of cameras."""

    @property
    def settings(self) -> Mapping[str, CameraSettings]: ...

    async def frame(self, name: str, max_age_s: float = 0.0) -> Frame:
        """The newest frame, exposed at most this long before the call. Raises Refusal."""


def no_such_camera(name: str, known: Mapping[str, CameraSettings]) -> Refusal:
    step = f"It has: {', '.join(known)}." if known else "The owner can add one under [cameras] in the config."
    return Refusal("camera.unknown", f'This robot has no camera called "{printable(name)}". {step}')


class Past:
    def __init__(self) -> None:
        self._stances: deque[tuple[float, Stance]] = deque(maxlen=_REMEMBERED)

    def add(self, snapshot: Snapshot) -> None:
        self._stances.append((snapshot.time_s, Stance.of(snapshot)))

    def reaches(self, time_s: float) -> bool:
        return bool(self._stances) and self._stances[-1][0] >= time_s

    def at(self, time_s: float) -> Stance | None:
        index = bisect_left(self._stances, time_s, key=lambda entry: entry[0])
        if not 0 < index < len(self._stances):
            return None
        (before_s, before), (after_s, after) = self._stances[index - 1], self._stances[index]
        stance = before.toward(after, (time_s - before_s) / (after_s - before_s))
        return None if after_s - before_s > _GAP_S and stance.moving else stance


class Cameras:
    def __init__(self, settings: Mapping[str, CameraSettings], robot: Description) -> None:
        self.settings = settings
        self.viewers: Counter[str] = Counter()  # of streams, by family of tokens
        self._robot, self._carriers = robot, carriers(robot)
        self._past = Past()
        if settings:
            opencv.load()
        self._cameras = {name: Camera(camera) for name, camera in settings.items()}

    def observe(self, snapshot: Snapshot) -> None:
        if self._cameras:
            self._past.add(snapshot)

    async def frame(self, name: str, max_age_s: float = 0.0) -> Frame:
        camera = self.find(name)
        jpeg, width, height, time_s = await camera.picture(time.monotonic() - max_age_s)
        give_up_s = time.monotonic() + _GAP_S
        while not self._past.reaches(time_s) and time.monotonic() < give_up_s:
            await asyncio.sleep(0.01)
        age_s, stance = time.monotonic() - time_s, self._past.at(time_s)
        return Frame(name, jpeg, width, height, time_s, age_s, stance, camera.settings.lens, self._robot)

    def find(self, name: str) -> Camera:
        """By any name for its place. Raises Refusal."""
        for own, camera in self._cameras.items():
            if self._carriers[own] == self._carriers.get(name):
                return camera
        raise no_such_camera(name, self.settings)

    def status(self) -> dict[str, CameraStatus]:
        return {name: camera.status() for name, camera in self._cameras.items()}

    def in_use(self) -> tuple[str, ...]:
        return tuple(name for name, camera in self._cameras.items() if camera.in_use())

    def cover(self, covered: bool) -> None:
        """While they are covered, nobody gets a picture."""
        for camera in self._cameras.values():
            camera.covered = covered

    def close(self) -> None:
        for camera in self._cameras.values():
            camera.close()
