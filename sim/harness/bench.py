"""A simulated robot on real serial ports, in this process and on a clock of its own.

While the bench is open, `time.sleep`, `time.monotonic` and `select.select` of the thread that opened it
move the robot instead of waiting. So code that talks to the ports runs unchanged, as fast as it computes,
and the same however busy the machine is.
"""

import contextlib
import gc
import math
import select
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from os import getppid
from pathlib import Path
from typing import Any, Self
from unittest import mock

from sim.process import SimClient
from sim.realtime.priority import Priority
from sim.realtime.server import SLICE_S, Server
from sim.rig import Rig

_monotonic, _sleep, _select = time.monotonic, time.sleep, select.select
_CALL_S = 2e-5  # what the shortest wait takes, so that a loop which polls comes to its deadline
_SWITCH_S = 0.0002  # for which another thread may keep a reply waiting

Ready = tuple[list[Any], list[Any], list[Any]]


class _SteppedServer(Server):
    def answer(self, op: str, args: dict[str, Any]) -> object:
        return self._answer(op, args)

    def serve(self, now_s: float) -> float:
        """Does all that is due by now. Returns when the next thing is."""
        while self._plant_s + SLICE_S <= now_s:
            self._step(SLICE_S)
        ports = {adapter.fd: adapter for adapter in self._adapters.values() if adapter.fd is not None}
        while sent := _select(list(ports), (), (), 0)[0]:
            for fd in sent:
                ports[fd].bus.gaps_known = True
                ports[fd].receive(now_s, now_s - self._plant_s)
        return self._deliver_due()

    def keep_real_time(self) -> None:
        self._priority = Priority(True)
        self.run(getppid())


class Bench(SimClient):
    """`with Bench(folder, rig) as sim:` is used like a `SimProcess`."""

    def __init__(self, directory: Path, rig: Rig) -> None:
        super().__init__(directory)
        self.rig, self.layout = rig, rig.layout
        self.ports = {bus: self.directory / bus for bus in rig.buses}
        self._now_s = _monotonic()
        self._ahead_s: float | None = None  # of the machine's clock, while it keeps real time
        self._thread = threading.current_thread()

    def __enter__(self) -> Self:
        self.directory.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            stack.enter_context(mock.patch.multiple(time, monotonic=self._monotonic, sleep=self._sleep))
            stack.enter_context(mock.patch.object(select, "select", self._select))
            self._server = _SteppedServer(self.rig, self.directory, realtime=False)
            stack.callback(self._server.close)
            self._opened = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
        self._opened.close()

    def request(self, op: str, **args: Any) -> Any:
        if self._ahead_s is not None:
            return super().request(op, **args)
        self._server.serve(self._now_s)
        return self._server.answer(op, args)

    @contextlib.contextmanager
    def real_time(self) -> Iterator[None]:
        """For other processes, such as a daemon, which keep the machine's time."""
        self._ahead_s, self._server.running = self._now_s - _monotonic(), True
        switch_s = sys.getswitchinterval()
        sys.setswitchinterval(_SWITCH_S)
        thread = threading.Thread(target=self._server.keep_real_time, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._server.running = False
            thread.join()
            gc.enable()
            sys.setswitchinterval(switch_s)
            self._now_s, self._ahead_s = self._monotonic(), None

    def _is_virtual(self) -> bool:
        return self._ahead_s is None and threading.current_thread() is self._thread

    def _monotonic(self) -> float:
        return self._now_s if self._ahead_s is None else _monotonic() + self._ahead_s

    def _sleep(self, seconds: float) -> None:
        if self._is_virtual():
            self._select((), (), (), seconds)
        else:
            _sleep(seconds)

    def _select(
        self, read: Sequence[Any], write: Sequence[Any], other: Sequence[Any], timeout_s: float | None = None
    ) -> Ready:
        if not self._is_virtual():
            return _select(read, write, other, timeout_s)
        end_s = self._now_s + (math.inf if timeout_s is None else max(timeout_s, _CALL_S))
        while True:
            next_s = self._server.serve(self._now_s)
            if any(ready := _select(read, write, other, 0)) or self._now_s >= end_s:
                return ready
            self._now_s = min(next_s, end_s, self._now_s + 1.0)
