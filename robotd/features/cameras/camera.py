"""One camera on a thread of its own, which keeps the newest picture and reopens the source for ever."""

import asyncio
import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Literal, NamedTuple

from msgspec import Struct

from robotd.common.errors import Refusal
from robotd.features.cameras import opencv
from robotd.features.cameras.settings import CameraSettings
from robotd.features.cameras.sources import Mode, Source, SourceError, jpeg_size, open_source

LINGER_S = 1.0  # a camera that is not kept open is closed this long after its last use
_OPENING_S = 2.0  # that a device which is opened on demand may take, beyond its `timeout_s` (guess)
_RETRY_S = 1.0
_SOONEST_RETRY_S = 0.2

_log = logging.getLogger(__name__)


class Picture(NamedTuple):
    jpeg: bytes
    width: int
    height: int
    time_s: float


class CameraStatus(Struct, frozen=True):
    """The size, format and rate are those last granted. `measured_fps` counts new pictures only."""

    state: Literal["idle", "opening", "streaming", "failed"]
    detail: str | None
    calibrated: bool
    width: int | None
    height: int | None
    format: str | None
    fps: float | None
    measured_fps: float | None
    frames: int
    damaged_frames: int


class Camera:
    def __init__(
        self, settings: CameraSettings, opener: Callable[[CameraSettings], Source] = open_source
    ) -> None:
        self.settings = settings
        self.covered = False
        self._open = opener
        self._loop = asyncio.get_running_loop()
        self._wake = threading.Event()
        self._waiters: set[asyncio.Future[None]] = set()
        self._closed = False
        self._used_s = -math.inf
        self._turning: tuple[Picture, asyncio.Task[bytes | None]] | None = None
        # The thread writes these, and only ever replaces them whole.
        self._newest: Picture | None = None
        self._fault: SourceError | None = None
        self._mode: Mode | None = None
        self._size: tuple[int, int] | None = None
        self._last_jpeg = b""  # outlives a reopening, which may not thaw the camera
        self._period_s = 0.0
        self._frames = self._damaged = 0
        threading.Thread(target=self._run, name=f"camera {settings.name}", daemon=True).start()

    def close(self) -> None:
        self._closed = True
        self._wake.set()

    async def picture(self, after_s: float) -> Picture:
        """The newest picture, once there is one exposed later than `after_s`. Raises Refusal."""
        newest = await self._after(after_s)
        if not self.settings.rotation:
            return newest
        # Turned only when it is asked for, and once for all who ask.
        if self._turning is None or self._turning[0] is not newest:
            work = opencv.work(partial(opencv.turned, clockwise_deg=self.settings.rotation), newest.jpeg)
            self._turning = newest, asyncio.create_task(work)
        if (jpeg := await asyncio.shield(self._turning[1])) is None:
            raise Refusal(
                "camera.corrupt", f"The {self.settings.name} camera sent a damaged picture. Try again."
            )
        return Picture(jpeg, *self.settings.turned(newest.width, newest.height), newest.time_s)

    async def _after(self, after_s: float) -> Picture:
        known_fault, settings = self._fault, self.settings
        opening = not (settings.networked or settings.keep_open or self._newest)
        try:
            async with asyncio.timeout(settings.timeout_s + _OPENING_S * opening):
                while True:
                    if self.covered:
                        detail = "The cameras are paused while a sign-in code is on the screen. Try later."
                        raise Refusal("camera.paused", detail)
                    news = self._loop.create_future()
                    self._waiters.add(news)
                    try:
                        self._used_s = time.monotonic()
                        self._wake.set()
                        newest, fault = self._newest, self._fault
                        if newest and newest.time_s > after_s:
                            return newest
                        if fault and fault is not known_fault:
                            raise self._refusal(fault)
                        await news
                    finally:
                        self._waiters.discard(news)
        except TimeoutError:
            silence = SourceError(f"has sent no new picture for {self.settings.timeout_s:g} s")
            raise self._refusal(self._fault or silence) from None

    def status(self) -> CameraStatus:
        newest, fault, mode = self._newest, self._fault, self._mode
        if newest and time.monotonic() - newest.time_s > self.settings.timeout_s + self.settings.latency_s:
            newest, fault = None, SourceError("has stopped sending pictures")
        width, height = self.settings.turned(*self._size) if self._size else (None, None)
        return CameraStatus(
            "streaming" if newest else "failed" if fault else "opening" if self._wanted() else "idle",
            f"It {fault}." if fault else None,
            self.settings.lens.calibrated,
            width,
            height,
            mode.format if mode else None,
            mode.fps if mode else None,
            round(1 / self._period_s, 1) if newest and self._period_s > 0 else None,
            self._frames,
            self._damaged,
        )

    def _refusal(self, fault: SourceError) -> Refusal:
        detail = f"The {self.settings.name} camera {fault}. Check it; robotd reopens it by itself."
        return Refusal("camera.unavailable", detail)

    def in_use(self) -> bool:
        """Whether anything takes its pictures. One that is merely kept open drops them unseen."""
        return bool(self._waiters) or time.monotonic() - self._used_s < LINGER_S

    def _wanted(self) -> bool:
        return not self._closed and (self.settings.keep_open or self.in_use())

    def _run(self) -> None:
        while not self._closed:
            self._wake.clear()
            if not self._wanted():
                self._wake.wait()
                continue
            try:
                with closing(self._open(self.settings)) as source:
                    self._mode = source.mode
                    self._pump(source)
            except Exception as error:
                self._fail(error)
                self._wake.clear()
                time.sleep(_SOONEST_RETRY_S)
                if not self._waiters:
                    self._wake.wait(_RETRY_S - _SOONEST_RETRY_S)
            self._newest, self._period_s = None, 0.0

    def _pump(self, source: Source) -> None:
        good_s = time.monotonic()
        while self._wanted():
            jpeg, stamp_s = source.read()
            size = jpeg_size(jpeg)
            # A live sensor's noise never repeats, so the same bytes again are the old picture.
            if size and jpeg != self._last_jpeg:
                good_s, self._last_jpeg = time.monotonic(), jpeg
                self._keep(Picture(jpeg, *size, stamp_s - self.settings.latency_s))
                continue
            self._damaged += size is None
            if time.monotonic() - good_s > self.settings.timeout_s:
                raise SourceError("is frozen on one picture" if size else "sends only damaged pictures")

    def _keep(self, picture: Picture) -> None:
        last, size = self._newest, (picture.width, picture.height)
        if last:
            period_s = picture.time_s - last.time_s
            self._period_s += (period_s - self._period_s) * (0.1 if self._period_s else 1)
        if self._mode and (self._fault or size != self._size):
            rate = f" at {self._mode.fps:g} fps" if self._mode.fps else ""
            _log.info("The %s camera gives %dx%d %s%s.", self.settings.name, *size, self._mode.format, rate)
        self._fault, self._size, self._newest = None, size, picture
        self._frames += 1
        self._tell()

    def _fail(self, error: Exception) -> None:
        fault = error if isinstance(error, SourceError) else SourceError(f"failed ({type(error).__name__})")
        if str(fault) != str(self._fault):
            name, source = self.settings.name, self.settings.source.partition("?")[0]
            _log.warning("The %s camera, %s, %s.", name, source, fault, exc_info=fault is not error)
        self._newest, self._fault = None, fault.with_traceback(None)
        self._tell()

    def _tell(self) -> None:
        if self._waiters:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._release)

    def _release(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)
