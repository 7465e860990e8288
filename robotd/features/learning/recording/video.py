"""A camera's pictures: kept as they came while the robot moves, and made into H.264 afterwards."""

from collections.abc import Callable
from pathlib import Path

import av
import cv2
import numpy as np
from numpy.typing import NDArray

from robotd.common.errors import Refusal
from robotd.features.learning.recording.statistics import LEVELS

# Training reads frames at random, so every other one is a key frame, as in LeRobot's own videos.
_OPTIONS = {"crf": "23", "g": "2", "bf": "0", "preset": "ultrafast", "threads": "1"}
_SAMPLED_FRAMES, _SAMPLED_PIXELS = 100, 64  # for statistics; the second along each side


class VideoWriter:
    def __init__(self, name: str, size: tuple[int, int], spool: Path) -> None:
        self.name = name
        self.width, self.height = (side - side % 2 for side in size)  # as H.264 needs
        self._size, self._path, self._spool = size, spool, spool.open("w+b", buffering=0)
        self._lengths: list[int] = []

    def add(self, jpeg: bytes) -> None:
        left = memoryview(jpeg)
        while left:
            left = left[self._spool.write(left) :]
        self._lengths.append(len(jpeg))

    def close(self) -> None:
        self._spool.close()

    def encode(self, path: Path, fps: int, each_second: Callable[[], None]) -> NDArray[np.float64]:
        """Gives, for red, green and blue, the share of a sample of its pixels that is at each level."""
        self._spool.seek(0)
        sample, every = [], max(1, len(self._lengths) // _SAMPLED_FRAMES)
        stride = max(1, max(self._size) // _SAMPLED_PIXELS)
        with av.open(str(path), "w", "mp4") as container:
            stream = container.add_stream(
                "libx264", fps, _OPTIONS, width=self.width, height=self.height, pix_fmt="yuv420p"
            )
            assert isinstance(stream, av.VideoStream)
            for index, length in enumerate(self._lengths):
                pixels = self._decode(self._spool.read(length))
                frame = av.VideoFrame.from_ndarray(pixels, format="bgr24")
                frame.pts = index
                container.mux(stream.encode(frame))
                if index % every == 0:
                    sample.append(pixels[::stride, ::stride, ::-1].reshape(-1, 3).copy())
                if index % fps == 0:
                    each_second()
            container.mux(stream.encode())
        self._path.unlink()
        self.close()
        colours = np.concatenate(sample).T
        return np.array([np.bincount(colour, minlength=LEVELS) / len(colour) for colour in colours])

    def _decode(self, jpeg: bytes) -> NDArray[np.uint8]:
        pixels = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
        if pixels is None or pixels.shape[1::-1] != self._size:
            detail = (
                f"The {self.name} camera sent a picture that is damaged, or of another size. Record again."
            )
            raise Refusal("camera.corrupt", detail)
        return np.ascontiguousarray(pixels[: self.height, : self.width], np.uint8)
