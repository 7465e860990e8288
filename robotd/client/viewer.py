"""A camera's stream, read by a thread so that the newest picture is always at hand."""

import http.client
import threading
import time
from contextlib import suppress
from typing import Self

from robotd.client.errors import NoReading

FRESH_S = 0.5  # as for `read_camera`
_WAIT_S = 5.0
_LARGEST_BYTES = 32 << 20


class Viewer:
    def __init__(self, name: str, stream: http.client.HTTPResponse) -> None:
        self._name = name
        self._jpeg, self._came_s, self._over = b"", 0.0, False
        self._news = threading.Condition()
        threading.Thread(target=self._read, args=(stream,), name="robotd-viewer", daemon=True).start()

    def newest(self) -> bytes:
        """A JPEG. It waits rather than give an old one, and then raises NoReading."""
        with self._news:
            self._news.wait_for(lambda: self._over or self._fresh(), _WAIT_S)
            if self._over or not self._fresh():
                detail = f"The {self._name} camera's stream has stopped. See `robotd status`, and your token."
                raise NoReading("camera.unavailable", detail)
            return self._jpeg

    def close(self) -> None:
        with self._news:
            self._over = True
            self._news.notify_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _fresh(self) -> bool:
        return bool(self._jpeg) and time.monotonic() - self._came_s < FRESH_S

    def _read(self, stream: http.client.HTTPResponse) -> None:
        with suppress(OSError, ValueError, http.client.HTTPException), stream:
            while not self._over and (line := stream.readline(100)):
                if line.startswith(b"--frame"):
                    length = int(http.client.parse_headers(stream).get("Content-Length", ""))
                    if not 0 < length <= _LARGEST_BYTES or len(jpeg := stream.read(length)) < length:
                        break
                    with self._news:
                        self._jpeg, self._came_s = jpeg, time.monotonic()
                        self._news.notify_all()
        self.close()
