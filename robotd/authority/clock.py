"""Time for tokens, on a machine whose date can be anything after a boot."""

import time
from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct

from robotd.common.processes import boot_id

MARK_EVERY_S = 15.0
# What may have passed between the last mark and a power cut.
_UNMARKED_S = 2 * MARK_EVERY_S


class Clocks(NamedTuple):
    """`monotonic` is control's clock too, and counts from the boot that `boot_id` names."""

    monotonic: Callable[[], float] = time.monotonic
    wall: Callable[[], float] = time.time
    boot_id: Callable[[], str] = boot_id


class ClockMark(Struct, frozen=True):
    """Every clock's reading at one instant, saved so that the next start can carry on from it."""

    boot_id: str
    monotonic_s: float
    wall_s: float
    steady_s: float


class SteadyClock:
    """Seconds that only go forward, through restarts and boots, whatever is done to the date.

    `behind` is the date that was last seen, if the machine booted with an earlier one. How long it was off
    is then unknown.
    """

    def __init__(self, clocks: Clocks, last: ClockMark | None) -> None:
        self._clocks = clocks
        self._boot_id = clocks.boot_id()
        self.behind: float | None = None
        up_s, wall_s = clocks.monotonic(), clocks.wall()
        if last is None:
            self._offset_s = 0.0
        elif self._boot_id and last.boot_id == self._boot_id and last.monotonic_s <= up_s:
            self._offset_s = last.steady_s - last.monotonic_s
        else:
            self._offset_s = last.steady_s + max(wall_s - last.wall_s - up_s, _UNMARKED_S)
            if self.booted_at() < last.wall_s:
                self.behind = last.wall_s

    def now(self) -> float:
        return self._clocks.monotonic() + self._offset_s

    def wall(self) -> float:
        return self._clocks.wall()

    def booted_at(self) -> float:
        """By today's date. Waiting does not move it; only setting the clock does."""
        return self._clocks.wall() - self._clocks.monotonic()

    def to_monotonic(self, steady_s: float) -> float:
        return steady_s - self._offset_s

    def mark(self) -> ClockMark:
        up_s = self._clocks.monotonic()
        return ClockMark(self._boot_id, up_s, self.wall(), up_s + self._offset_s)
