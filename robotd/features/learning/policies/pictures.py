"""A camera's picture as a model takes it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from robotd.common.errors import Refusal


def planes(jpeg: bytes, size: Sequence[object] = (None, None)) -> NDArray[np.float32]:
    """A batch of one: red, green and blue from 0 to 1, at this height and width if both are numbers."""
    import cv2

    pixels = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
    if pixels is None:
        raise Refusal("camera.corrupt", "A camera sent a damaged picture. Try again.")
    height, width = size
    if isinstance(height, int) and isinstance(width, int):
        pixels = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)
    return np.ascontiguousarray(pixels[None, :, :, ::-1].transpose(0, 3, 1, 2), np.float32) / np.float32(255)
