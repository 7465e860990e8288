"""What OpenCV does not tell of a V4L2 device: its name, its formats, and why it will not stream."""

import fcntl
import itertools
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# From the kernel's videodev2.h.
_QUERY, _LIST_FORMAT, _REQUEST_BUFFERS, _STREAM_ON = 0x80685600, 0xC0405602, 0xC0145608, 0x40045612
_CAPTURE = _MAPPED = 1

COLOUR = frozenset(("MJPG", "YUYV"))
DEPTH = frozenset(("Z16 ", "Y8I "))  # a RealSense's depth, and its pair of infrared pictures


@contextmanager
def _opened(path: str) -> Iterator[int]:
    fd = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    try:
        yield fd
    finally:
        os.close(fd)


def name(path: str) -> str:
    """Raises OSError."""
    with _opened(path) as fd:
        return fcntl.ioctl(fd, _QUERY, bytes(104))[16:48].rstrip(b"\0").decode(errors="replace")


def formats(path: str) -> set[str]:
    found = set()
    with suppress(OSError), _opened(path) as fd:  # an error ends the list
        for index in itertools.count():
            entry = fcntl.ioctl(fd, _LIST_FORMAT, struct.pack("II56x", index, _CAPTURE))
            found.add(entry[44:48].decode("latin-1"))
    return found


def start_error(path: str) -> int | None:
    """The errno with which it refuses to stream, in the format that it was last given."""
    try:
        with _opened(path) as fd:
            fcntl.ioctl(fd, _REQUEST_BUFFERS, struct.pack("III8x", 2, _CAPTURE, _MAPPED))
            fcntl.ioctl(fd, _STREAM_ON, struct.pack("I", _CAPTURE))
    except OSError as error:
        return error.errno
    return None
