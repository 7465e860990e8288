"""A fair queue, served one at a time, so that no crowd can lengthen a turn of the event loop."""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable


class FairQueue:
    """Lanes take turns, and each is served in order. `gap_s` is the least time between two turns."""

    def __init__(self, gap_s: float = 0.0) -> None:
        self._gap_s = gap_s
        self._lanes: OrderedDict[Hashable, deque[Callable[[], bool]]] = OrderedDict()
        self._loop = asyncio.get_running_loop()
        self._due = False

    def join(self, lane: Hashable, take: Callable[[], bool]) -> None:
        """`take` is called when its turn comes. It returns False if it no longer wants one."""
        self._lanes.setdefault(lane, deque()).append(take)
        self._schedule()

    def _schedule(self) -> None:
        if self._lanes and not self._due:
            self._due = True
            self._loop.call_later(self._gap_s, self._serve)

    def _serve(self) -> None:
        try:
            while self._lanes:
                lane, waiting = self._lanes.popitem(last=False)
                take = waiting.popleft()
                if waiting:
                    self._lanes[lane] = waiting
                if take():
                    break
        finally:
            self._due = False
            self._schedule()
