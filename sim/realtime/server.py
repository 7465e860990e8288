"""One thread that sleeps until the next thing is due: a host's bytes, a reply, or a slice of physics."""

import gc
import json
import math
import os
import random
import select
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sim.errors import SimError
from sim.faults import Undo, number
from sim.realtime.adapter import Adapter
from sim.realtime.channel import Channel
from sim.realtime.priority import Priority
from sim.rig import Rig

SLICE_S = 0.005
QUIET_BEFORE_REPLY_S = 0.0005  # no physics or control request starts this close to a reply
# After a longer stall the rest is skipped: the world paused too. The buses are served while it catches up,
# so with much more than this a wheel would seem to turn faster than any servo can.
MAX_CATCH_UP_S = 0.02
MAX_BACKLOG_S = 0.01  # a host that sends faster than the wire carries is made to wait
LATE_S = 0.001
REVIEW_S = 0.2
LOG_PAGE_ROWS = 100  # small enough to encode between two replies


class Server:
    def __init__(
        self, rig: Rig, directory: Path, reply_per_servo: bool = False, realtime: bool = True
    ) -> None:
        self.running = True
        self._rig = rig
        self._adapters = {
            name: Adapter(bus, directory / name, reply_per_servo) for name, bus in rig.buses.items()
        }
        (directory / "calibration.json").write_text(json.dumps(rig.calibration(), indent=4) + "\n")
        for adapter in self._adapters.values():
            adapter.bus.clock = None
            adapter.plug()
        rig.injector.kinds |= {"unplug": self._unplug, "replug": self._replug}
        self._channel = Channel(directory, self._answer)
        self._priority = Priority(realtime)
        self._plant_s = time.monotonic()
        self._skipped_s = 0.0
        self._reply_late_s: deque[float] = deque(maxlen=2000)
        self._ops: dict[str, Callable[..., object]] = {
            "buses": lambda: list(rig.buses),
            "truth": lambda: rig.truth() | {"time_s": self._plant_s},
            "inject": self._inject,
            "clear": lambda kind, args: rig.injector.clear(kind, args),
            "register": lambda motor, address: rig.servo(motor).register(
                int(number("address", address, 0, 255))
            ),
            "wire_log": self._wire_log,
            "penetration_m": rig.penetration_m,
            "peak_contact_n": rig.peak_contact_n,
            "pilot": lambda: rig.world.pilot(),
            "stats": self._stats,
            "mjcf": lambda: rig.world.mjcf,
            "qpos": lambda: rig.world.data.qpos.tolist(),
            "moment": lambda: (self._plant_s, rig.world.data.qpos.tolist()),
        }

    def run(self, parent_pid: int) -> None:
        # A collection that walks the wire log takes milliseconds, and the loop makes no cycles to collect.
        gc.disable()
        review_s = time.monotonic() + REVIEW_S
        while self.running:
            self._turn()
            if time.monotonic() >= review_s:
                self._priority.review()
                self.running &= os.getppid() == parent_pid
                review_s = time.monotonic() + REVIEW_S

    def close(self) -> None:
        self._channel.close()
        for adapter in self._adapters.values():
            adapter.unplug()

    def _turn(self) -> None:
        reply_s = self._deliver_due()
        now_s = time.monotonic()
        wake_s = reply_s
        readers: list[int] = []
        writers: list[int] = []
        behind_s = now_s - self._plant_s
        if reply_s - now_s > QUIET_BEFORE_REPLY_S or behind_s > 2 * SLICE_S:
            if behind_s >= SLICE_S:
                self._step(behind_s)
            wake_s = min(reply_s, self._plant_s + SLICE_S)
            readers, writers = self._channel.waiting_for()
        ports = {
            adapter.fd: adapter
            for adapter in self._adapters.values()
            if adapter.fd is not None and adapter.bus.free_at_s < now_s + MAX_BACKLOG_S
        }
        # select, unlike poll and epoll, takes a timeout finer than a millisecond.
        readable, writable, _ = select.select(
            [*ports, *readers], writers, (), max(wake_s - time.monotonic(), 0)
        )
        now_s = time.monotonic()
        sent = [ports[fd] for fd in readable if fd in ports]
        for adapter in sent:
            adapter.bus.gaps_known = now_s - wake_s < LATE_S
            adapter.receive(now_s, min(now_s - self._plant_s, 2 * SLICE_S))
        requests = [fd for fd in readable if fd not in ports] + writable
        if requests and self._deliver_due() - now_s > QUIET_BEFORE_REPLY_S:
            # One at a time, with the buses served in between; chance keeps it fair.
            self._channel.serve(random.choice(requests))

    def _deliver_due(self) -> float:
        """Returns when the next reply is due."""
        next_s = math.inf
        for adapter in self._adapters.values():
            while adapter.due and (late_s := time.monotonic() - adapter.due[0][0]) >= 0:
                adapter.deliver()
                self._reply_late_s.append(late_s)
            if adapter.due:
                next_s = min(next_s, adapter.due[0][0])
        return next_s

    def _step(self, behind_s: float) -> None:
        skipped_s = max(behind_s - MAX_CATCH_UP_S, 0.0)
        self._skipped_s += skipped_s
        self._plant_s += skipped_s + SLICE_S
        self._rig.advance(SLICE_S)

    def _answer(self, op: str, args: dict[str, Any]) -> object:
        if op not in self._ops:
            raise SimError(f"there is no op {op!r}; choose from {', '.join(self._ops)}")
        return self._ops[op](**args)

    def _inject(self, kind: str, args: dict[str, Any]) -> float:
        began_s = time.monotonic()
        self._rig.injector.inject(kind, args)
        return began_s

    def _unplug(self, bus: str) -> list[Undo]:
        adapter = self._adapters[self._rig.bus(bus).name]
        adapter.unplug()
        return [adapter.plug]

    def _replug(self, bus: str) -> list[Undo]:
        self._adapters[self._rig.bus(bus).name].plug()
        return []

    def _wire_log(self, since_s: float, first: int | None) -> dict[str, object]:
        log = self._rig.log
        rows = log.rows(log.first_since(since_s) if first is None else first, LOG_PAGE_ROWS)
        return {"rows": rows, "count": log.count}

    def _stats(self) -> dict[str, object]:
        late_s = sorted(self._reply_late_s) or [0.0]
        return {
            "realtime_priority": self._priority.held,
            "skipped_s": self._skipped_s,
            "cpu_s": time.process_time(),
            "reply_late_median_s": late_s[len(late_s) // 2],
            "reply_late_p99_s": late_s[len(late_s) * 99 // 100],
        }
