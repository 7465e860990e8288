"""One of the daemon's cameras, as LeRobot expects a robot's to be."""

from functools import cached_property
from typing import Any

import cv2
import numpy as np
from lerobot.cameras import Camera, CameraConfig
from lerobot.utils.decorators import check_if_already_connected, check_if_not_connected

from robotd.client import Client, NoReading, Viewer


class RobotCamera(Camera):
    """Raises `robotd.client.NoReading` rather than give a picture that is over half a second old."""

    def __init__(self, client: Client, name: str) -> None:
        self._client, self._name = client, name
        self._viewer: Viewer | None = None
        super().__init__(CameraConfig())

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """LeRobot asks for it before it connects."""
        return tuple(_rgb(self._client.read_camera(self._name)).shape)

    @property
    def is_connected(self) -> bool:
        return self._viewer is not None

    @staticmethod
    def find_cameras() -> list[dict[str, Any]]:
        """They are in the daemon's config, and not on this computer."""
        return []

    @check_if_already_connected
    def connect(self, warmup: bool = True) -> None:
        self.height, self.width, _ = self.shape
        self._viewer = self._client.view(self._name)

    @check_if_not_connected
    def read(self) -> np.ndarray:
        """The newest picture, which a thread has already fetched."""
        assert self._viewer is not None
        return _rgb(self._viewer.newest())

    def async_read(self, timeout_ms: float = 200) -> np.ndarray:
        return self.read()

    def read_latest(self, max_age_ms: int = 500) -> np.ndarray:
        return self.read()

    @check_if_not_connected
    def disconnect(self) -> None:
        viewer, self._viewer = self._viewer, None
        assert viewer is not None
        viewer.close()


def _rgb(jpeg: bytes) -> np.ndarray:
    pixels = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
    if pixels is None:
        raise NoReading("camera.corrupt", "A camera sent a damaged picture.")
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
