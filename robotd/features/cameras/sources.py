"""Where JPEGs come from: a V4L2 device, a ribbon camera, or an MJPEG stream. Every call here blocks."""

import errno
import http.client
import math
import os
import socket
import stat
import time
from typing import NamedTuple, Protocol
from urllib.parse import urlsplit

from robotd.common.network import CHOICE
from robotd.features.cameras import opencv, v4l2
from robotd.features.cameras.settings import CSI, CameraSettings

MAX_JPEG_BYTES = 8 << 20
MAX_SIDE = 4096
AGE_HEADER = "X-Frame-Age"  # seconds from a part's exposure to its sending

CSI_SOCKET = "/run/robotd-csi.sock"

_SETTLING_S = 0.5  # a camera's first pictures are too dark or too bright (guess)
_CSI_START_S = 5.0  # guess
_START_ERRORS = {
    errno.ENOSPC: "cannot start, since USB has no bandwidth left beside the other cameras. Lower their "
    "`width`, `height` or `fps`, or plug it into a socket of another USB controller",
    errno.EBUSY: "is in use by another program",
}
_MAX_LINE_BYTES = 1024
_MAX_HEADER_LINES = 32
_SIZE_MARKERS = (0xC0, 0xC1, 0xC2)
_EXIF = 0xE1
_MAX_SEGMENTS = 64


class SourceError(Exception):
    """Completes "The head camera ...". Callers see it, so it names no path or address."""


class Mode(NamedTuple):
    """What the camera granted. A stream does not say its rate."""

    format: str
    fps: float | None


class Source(Protocol):
    mode: Mode

    def read(self) -> tuple[bytes, float]:
        """The next picture and its time stamp, on the monotonic clock. Raises SourceError."""

    def close(self) -> None: ...


def open_source(settings: CameraSettings) -> Source:
    if settings.networked:
        return Stream(settings)
    source = Ribbon(settings) if settings.source.startswith(CSI) else Device(settings)
    try:
        source.read()
        settled_s = time.monotonic() + _SETTLING_S
        while time.monotonic() < settled_s:
            source.read()
    except SourceError:
        source.close()
        raise
    return source


def jpeg_size(jpeg: bytes) -> tuple[int, int] | None:
    """Width and height, unless it is no JPEG, is cut short, or is too large to decode safely."""
    if not (jpeg.startswith(b"\xff\xd8") and jpeg.endswith(b"\xff\xd9")):
        return None
    at = 2
    for _ in range(_MAX_SEGMENTS):
        if at + 9 > len(jpeg) or jpeg[at] != 0xFF:
            break
        if jpeg[at + 1] in _SIZE_MARKERS:
            height, width = int.from_bytes(jpeg[at + 5 : at + 7]), int.from_bytes(jpeg[at + 7 : at + 9])
            return (width, height) if 0 < width <= MAX_SIDE and 0 < height <= MAX_SIDE else None
        at += 1 if jpeg[at + 1] == 0xFF else 2 + int.from_bytes(jpeg[at + 2 : at + 4])
    return None


def _trimmed(data: bytes) -> bytes:
    """Without padding or Exif, by which the vision service would turn the picture away from its lens."""
    kept, at = [data[:2]], 2
    while len(kept) < _MAX_SEGMENTS and b"\xff\xe0" <= data[at : at + 2] <= b"\xff\xef":
        end = at + 2 + int.from_bytes(data[at + 2 : at + 4])
        kept.append(b"" if data[at + 1] == _EXIF else data[at:end])
        at = end
    return b"".join([*kept, data[at : data.rfind(b"\xff\xd9") + 2]])


class Device:
    """MJPEG is passed on as the camera made it. Anything else is encoded here."""

    def __init__(self, settings: CameraSettings) -> None:
        opencv.load()
        import cv2

        _check_device(settings.source)
        if v4l2.formats(settings.source) & v4l2.DEPTH:
            raise SourceError(
                "gives depth or infrared, and no colour. `robotd setup` finds the colour device"
            )
        self._path = settings.source
        self._capture = capture = cv2.VideoCapture(settings.source, cv2.CAP_V4L2)
        if not capture.isOpened():
            raise self._failure("cannot be opened: it is in use, or is not a video device")
        # In this order: the sizes on offer depend on the format, and the rates on the size.
        capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
        capture.set(cv2.CAP_PROP_FRAME_WIDTH, settings.width)
        capture.set(cv2.CAP_PROP_FRAME_HEIGHT, settings.height)
        capture.set(cv2.CAP_PROP_FPS, settings.fps)
        code = int(capture.get(cv2.CAP_PROP_FOURCC)) & 0xFFFFFFFF
        fps = capture.get(cv2.CAP_PROP_FPS)
        self.mode = Mode(code.to_bytes(4, "little").decode("ascii", "replace"), fps if fps > 0 else None)
        self._compressed = self.mode.format == "MJPG" and capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)

    def read(self) -> tuple[bytes, float]:
        import cv2

        try:
            good, image = self._capture.read()
            now_s, stamp_s = time.monotonic(), self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            if good:
                jpeg = image.tobytes() if self._compressed else opencv.encode(image)
        except cv2.error:
            good = False
        if not good:
            raise self._failure("has stopped sending pictures, as when it is unplugged")
        # The driver's stamp also counts the wait in its queue, but some drivers use another clock.
        return _trimmed(jpeg), stamp_s if 0 <= now_s - stamp_s < 60 else now_s

    def close(self) -> None:
        self._capture.release()

    def _failure(self, otherwise: str) -> SourceError:
        self.close()
        return SourceError(_START_ERRORS.get(v4l2.start_error(self._path) or 0, otherwise))


class Ribbon:
    """A Pi's CSI camera needs libcamera. robotd-csi.socket runs `rpicam-vid` for each connection."""

    def __init__(self, settings: CameraSettings) -> None:
        self.mode, self._data, self._timeout_s = Mode("MJPG", settings.fps), b"", settings.timeout_s
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(_CSI_START_S)
        wanted = f"{settings.source.removeprefix(CSI)} {settings.width} {settings.height} {settings.fps:g}\n"
        try:
            self._socket.connect(CSI_SOCKET)
            self._socket.sendall(wanted.encode())
        except OSError:
            self.close()
            raise SourceError(
                "needs `rpicam-vid`, and the package's robotd-csi.socket to be running"
            ) from None

    def read(self) -> tuple[bytes, float]:
        """Its pictures have no thumbnail, so the first end marker is the picture's own."""
        try:
            while b"\xff\xd9" not in self._data:
                more = self._socket.recv(1 << 18)
                if not more or len(self._data) > MAX_JPEG_BYTES:
                    raise SourceError("gives no pictures. `journalctl -u 'robotd-csi@*'` says why")
                self._data += more
        except OSError:
            raise SourceError("has stopped sending pictures") from None
        self._socket.settimeout(self._timeout_s)
        jpeg, end, self._data = self._data.partition(b"\xff\xd9")
        return jpeg + end, time.monotonic()

    def close(self) -> None:
        self._socket.close()


def _check_device(path: str) -> None:
    try:
        kind = os.stat(path).st_mode  # noqa: PTH116
    except FileNotFoundError:
        raise SourceError("is not plugged in") from None
    except OSError as error:
        raise SourceError(f"cannot be opened: {error.strerror}") from None
    if not stat.S_ISCHR(kind):
        raise SourceError("is not a video device")
    if not os.access(path, os.R_OK | os.W_OK):
        raise SourceError("is closed to robotd's user, who must be in the `video` group")


class Stream:
    """`multipart/x-mixed-replace`, read here because OpenCV would decode it, queue it and hide its age."""

    mode = Mode("MJPG", None)

    def __init__(self, settings: CameraSettings) -> None:
        if settings.exposure:
            raise SourceError(f"may have a key in its http:// address, so it needs https:// or {CHOICE}")
        url = urlsplit(settings.source)
        kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        self._connection = kind(url.netloc, timeout=settings.timeout_s)
        try:
            self._connection.request("GET", (url.path or "/") + (f"?{url.query}" if url.query else ""))
            self._response = response = self._connection.getresponse()
        except (OSError, ValueError, http.client.HTTPException) as error:
            self._connection.close()
            raise SourceError(f"does not answer ({_why(error)})") from None
        if response.status != 200 or response.headers.get_content_type() != "multipart/x-mixed-replace":
            self.close()
            raise SourceError(f"answered with status {response.status} and no MJPEG stream")

    def read(self) -> tuple[bytes, float]:
        try:
            headers = self._headers()
            began_s = time.monotonic()
            length, age_s = int(headers.get("content-length", -1)), float(headers.get(AGE_HEADER.lower(), 0))
            if length > MAX_JPEG_BYTES:
                raise SourceError("sent a picture of over 8 MiB")
            data = self._response.read(length) if length >= 0 else self._unmeasured()
        except TimeoutError:
            raise SourceError("has stopped sending pictures") from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise SourceError(f"broke off its stream ({_why(error)})") from None
        return _trimmed(data), began_s - (age_s if 0 <= age_s < math.inf else 0)

    def close(self) -> None:
        self._response.close()
        self._connection.close()

    def _headers(self) -> dict[str, str]:
        """Servers disagree on how a boundary is spelt, so any line without a colon passes for one."""
        headers: dict[str, str] = {}
        for _ in range(_MAX_HEADER_LINES):
            line = self._response.readline(_MAX_LINE_BYTES)
            if not line:
                raise SourceError("ended its stream")
            name, colon, value = line.decode("latin-1").strip().partition(":")
            if colon:
                headers[name.lower()] = value
            elif headers and not name:
                return headers
        raise SourceError("sent something that is not an MJPEG stream")

    def _unmeasured(self) -> bytes:
        """A part with no length ends with its picture, and then the line."""
        data = bytearray()
        while not data.endswith((b"\xff\xd9\r\n", b"\xff\xd9\n")):
            if not (line := self._response.readline(1 << 16)):
                raise SourceError("ended its stream")
            data += line
            if len(data) > MAX_JPEG_BYTES:
                raise SourceError("sent a picture of over 8 MiB")
        return bytes(data)


def _why(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "timed out"
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno).lower()
    return type(error).__name__
