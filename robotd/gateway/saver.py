"""Keeps `runtime.json` in step with the robot, without making anything else wait for the disk."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from firmware_limits.latch import Cause, State
from robotd.common.processes import boot_id
from robotd.envelope.messages import Pose, Snapshot
from robotd.gateway.saved_state import SavedState

RETRY_S = 1.0
# Far above an encoder's flicker (0.08 mm a tick), which would otherwise wear out an idle robot's card.
_MOVED_M = 0.002
_TURNED_RAD = 0.005

_log = logging.getLogger(__name__)


def worth_saving(saved: SavedState | None, now: SavedState) -> bool:
    if saved is None:
        return True
    old, new = saved.pose, now.pose
    if (saved.state, saved.cause, saved.driving, old.known) != (now.state, now.cause, now.driving, new.known):
        return True
    return (
        new.known
        and not now.driving
        and (
            math.hypot(new.x - old.x, new.y - old.y) > _MOVED_M
            or abs(math.remainder(new.heading - old.heading, math.tau)) > _TURNED_RAD
            or abs(new.uncertainty_m - old.uncertainty_m) > _MOVED_M
        )
    )


class Saver:
    """One write at a time, on a thread, always of the newest state."""

    def __init__(self, write: Callable[[SavedState], None], cause: Cause | None, pose: Pose) -> None:
        """`cause` and `pose` are what the disk held. They stand in until control has been heard."""
        self._write = write
        self._boot_id = boot_id()
        self._state: State = "stopped" if cause else "disabled"
        self._cause = cause
        self._pose = pose
        self._driving = False
        self._informed = False
        self._enabling = 0
        self._stop: tuple[Cause, float] | None = None
        self._saved: SavedState | None = None
        self._failure: str | None = None
        self._attempt: asyncio.Task[None] | None = None
        self._retry: asyncio.TimerHandle | None = None
        self._thread = ThreadPoolExecutor(1, "saver")

    @property
    def failure(self) -> str | None:
        """Why the last write failed, until one succeeds."""
        return self._failure

    def observe(self, snapshot: Snapshot) -> None:
        self._state, self._cause, self._pose = snapshot.state, snapshot.cause, snapshot.pose
        self._driving = snapshot.base is not None and snapshot.base.moving
        self._informed = True
        if self._stop and snapshot.state == "stopped" and snapshot.time_s >= self._stop[1]:
            self._stop = None
        self._poke()

    def stop_requested(self, cause: Cause) -> None:
        """Save a stop now, whether or not control ever confirms it."""
        self._stop = self._stop or (cause, time.monotonic())
        self._informed = True
        self._poke()

    def stop_confirmed(self) -> None:
        self._stop = None

    @contextmanager
    def enabling(self) -> Iterator[None]:
        """While inside, a disabled robot is saved as enabled."""
        self._enabling += 1
        try:
            yield
        finally:
            self._enabling -= 1
            self._poke()

    async def flush(self, timeout_s: float) -> bool:
        """Whether the present state is on the disk in time."""
        self._poke(at_once=True)
        if self._attempt is not None:
            await asyncio.wait([self._attempt], timeout=timeout_s)
        return not self._due()

    def _wanted(self) -> SavedState:
        state, cause = self._state, self._cause
        if self._stop:
            state, cause = "stopped", cause or self._stop[0]
        elif self._enabling and state == "disabled":
            state = "enabled"
        return SavedState(
            boot_id=self._boot_id, state=state, cause=cause, pose=self._pose, driving=self._driving
        )

    def _due(self) -> bool:
        return self._informed and worth_saving(self._saved, self._wanted())

    def _poke(self, at_once: bool = False) -> None:
        if self._attempt is None and (at_once or self._retry is None) and self._due():
            if self._retry is not None:
                self._retry.cancel()
                self._retry = None
            self._attempt = asyncio.create_task(self._catch_up())

    async def _catch_up(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            while self._due():
                # Until the write returns, the disk may hold either the old state or the new.
                wanted, self._saved = self._wanted(), None
                await loop.run_in_executor(self._thread, self._write, wanted)
                self._saved = wanted
                if self._failure:
                    _log.info("The robot's state is being saved again.")
                self._failure = None
        except OSError as error:
            failure = error.strerror or str(error)
            if failure != self._failure:
                _log.error(
                    "The robot's state cannot be saved (%s). Stopping still works, but enabling is "
                    "refused until the state folder can be written.",
                    failure,
                )
            self._failure = failure
            self._retry = loop.call_later(RETRY_S, self._poke, True)
        finally:
            self._attempt = None
