"""OpenCV, loaded only by a robot that has cameras."""

from __future__ import annotations

import asyncio
import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from cv2.typing import MatLike

A = TypeVar("A")
T = TypeVar("T")

_QUALITY = 85
_thread = ThreadPoolExecutor(1, "pixels")


@functools.cache
def load() -> None:
    """Loading holds the interpreter for long enough to stop the robot, so the gateway does it first."""
    # A pool of workers would take every core at the gateway's priority.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")  # or each retry of an absent camera is logged
    os.environ.setdefault("OPENCV_VIDEOIO_V4L_SELECT_TIMEOUT", "2")
    import cv2

    cv2.setNumThreads(0)


async def work(function: Callable[[A], T], argument: A) -> T:
    """All work on pixels shares one thread, so that it can never take more than one core."""
    return await asyncio.get_running_loop().run_in_executor(_thread, function, argument)


def read_qr(grey: MatLike) -> str:
    """Empty if there is none. Each of the two detectors finds codes that the other misses."""
    import cv2

    for detector in (cv2.QRCodeDetectorAruco(), cv2.QRCodeDetector()):
        with suppress(cv2.error, UnicodeDecodeError):
            if payload := detector.detectAndDecode(grey)[0]:
                return payload
    return ""


def turned(jpeg: bytes, clockwise_deg: int) -> bytes | None:
    """None for a damaged picture."""
    import cv2

    pixels = decode(jpeg)
    return None if pixels is None else encode(cv2.rotate(pixels, clockwise_deg // 90 - 1))


def encode(pixels: MatLike) -> bytes:
    import cv2

    return cv2.imencode(".jpg", pixels, (cv2.IMWRITE_JPEG_QUALITY, _QUALITY))[1].tobytes()


def decode(jpeg: bytes, grey: bool = False) -> MatLike | None:
    load()
    import cv2
    import numpy as np

    # The lens was calibrated on the sensor's own rows, whichever way up a tag says they are.
    flags = (cv2.IMREAD_GRAYSCALE if grey else cv2.IMREAD_COLOR) | cv2.IMREAD_IGNORE_ORIENTATION
    try:
        return cv2.imdecode(np.frombuffer(jpeg, np.uint8), flags)
    except cv2.error:
        return None
