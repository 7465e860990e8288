"""Keeping the real daemon's limbs moving, and reading what its loop did meanwhile."""

import contextlib
import itertools
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from campaigns.bench.report import BenchError
from robotd.client import Client, Result
from sim.harness.daemon import Daemon

WORLD = {"physics": False}  # physics would only take processor time from what is measured
PERIOD_S = 0.01
# For the left arm, in its own frame; the right arm mirrors them.
WAYPOINTS_M = ((0.22, 0.15, 0.25), (0.33, -0.02, 0.12), (0.24, 0.15, 0.12), (0.32, -0.02, 0.25))
_ARMS = ("left", "right")
_ARM_SPEED_MPS = 0.15
_LEAST_MOVING_SHARE = 0.6  # the rest is turning round at the waypoints


@dataclass(frozen=True)
class Window:
    """The loop between two readings of `/state`."""

    before: dict[str, Any]
    after: dict[str, Any]
    seconds: float

    def gained(self, *path: str) -> Any:
        before, after = self.before, self.after
        for key in path:
            before, after = before[key], after[key]
        return after - before  # type: ignore[operator]

    @property
    def rate_hz(self) -> float:
        return float(self.gained("loop", "ticks") / self.seconds)

    @property
    def cpu_per_tick_s(self) -> float:
        """Of the whole control process: the bus, the tick, heartbeats, snapshots and the kernel's share."""
        return float(self.gained("loop", "cpu_s") / self.gained("loop", "ticks"))

    def lateness_s(self, share: float) -> float:
        """The upper edge of the histogram's bucket that holds this quantile."""
        before, after = self.before["loop"], self.after["loop"]
        counts = [b - a for a, b in zip(before["lateness_counts"], after["lateness_counts"], strict=True)]
        edges_s = (*after["lateness_buckets_s"], math.inf)
        totals = zip(edges_s, itertools.accumulate(counts), strict=True)
        return next(float(edge_s) for edge_s, total in totals if total >= share * sum(counts))


def _next_state(client: Client) -> tuple[dict[str, Any], float]:
    """A report and when it was made. Reports are 50 ms apart, so an old one would skew the rate."""
    ticks = client.state()["loop"]["ticks"]
    while (state := client.state())["ok"] and state["loop"]["ticks"] == ticks:
        time.sleep(0.004)
    if not state["ok"]:
        raise BenchError("The control process stopped reporting. Run again on a quieter machine.")
    return state, time.monotonic()


def watch(daemon: Daemon, during: Callable[[], object]) -> Window:
    before, began_s = _next_state(daemon.client)
    during()
    after, ended_s = _next_state(daemon.client)
    if before["processes"] != after["processes"]:
        raise BenchError(f"A process was restarted ({after['cause']}). Run again on a quieter machine.")
    return Window(before, after, ended_s - began_s)


def watch_moving(daemon: Daemon, seconds: float, base: bool) -> Window:
    """Refuses to give a figure unless the simulator saw the limbs move."""
    seen: list[bool] = []

    def sample() -> None:
        until_s = time.monotonic() + seconds
        while time.monotonic() < until_s:
            truth = daemon.sim.truth()
            speeds = truth["joints_dps"].items()
            arms = [any(abs(dps) > 2 for name, dps in speeds if name.startswith(arm)) for arm in _ARMS]
            seen.append(all(arms) and (not base or truth["base"]["speed_mps"] > 0.02))
            time.sleep(0.1)

    window = watch(daemon, sample)
    if (share := sum(seen) / len(seen)) < _LEAST_MOVING_SHARE:
        raise BenchError(f"The limbs moved for only {share:.0%} of the run. Cause: {window.after['cause']}.")
    return window


def _sweep(client: Client, arm: str, point: tuple[float, float, float]) -> Result:
    x, y, z = point
    return client.move_arm(x, y if arm == "left" else -y, z, arm=arm, speed=_ARM_SPEED_MPS)


def unfold(client: Client) -> None:
    with ThreadPoolExecutor() as pool:
        for result in pool.map(lambda arm: _sweep(client, arm, WAYPOINTS_M[-1]), _ARMS):
            result.check()


@contextlib.contextmanager
def moving(client: Client, base: bool) -> Iterator[None]:
    """Both arms sweep through the waypoints, and the base drives in a circle."""
    done = threading.Event()

    def sweep(arm: str) -> None:
        for point in itertools.cycle(WAYPOINTS_M):
            result = _sweep(client, arm, point)
            if done.is_set():
                return
            result.check()

    def drive() -> None:
        while not done.wait(0.05):
            result = client.set_base_velocity(vx=0.1, omega=0.25)
            if not done.is_set():
                result.check()

    with ThreadPoolExecutor() as pool:
        limbs = [pool.submit(sweep, arm) for arm in _ARMS]
        if base:
            limbs.append(pool.submit(drive))
        try:
            time.sleep(0.3)
            yield
        finally:
            done.set()
            client.stop_motion()
            for limb in limbs:
                limb.result()
