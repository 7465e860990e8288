"""The real daemon with both arms and the base moving: alone, and under a flood of requests."""

import asyncio
import itertools
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import aiohttp

from campaigns.bench.report import BenchError, Row
from campaigns.bench.workload import WORLD, Window, moving, unfold, watch_moving
from sim.harness.daemon import running
from sim.harness.files import capsule

HELD_RATE_HZ = 99.0  # 100 Hz, less what two readings of the tick counter can be out by
_SECONDS = 15.0
_CONNECTIONS = 64
_REQUESTS = (
    ("POST", "/skill/observe"),
    ("GET", "/metrics"),
    ("POST", "/skill/read_joints"),
    ("GET", "/health"),
    ("GET", "/skills"),
)


def peak_mib(pid: int) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM:")) / 1024


def _priority(window: Window) -> str:
    return f"{'with' if window.after['loop']['realtime'] else 'without'} real-time priority"


def measure_alone(folder: Path) -> list[Row]:
    with running(folder, WORLD) as daemon:
        unfold(daemon.client)
        with moving(daemon.client, base=True):
            window = watch_moving(daemon, _SECONDS, base=True)
        memory = {name: peak_mib(pid) for name, pid in daemon.pids().items()}
    return [
        Row.at_least(f"Rate, {_priority(window)}", window.rate_hz, "Hz", HELD_RATE_HZ),
        Row("Lateness, median, at most", window.lateness_s(0.5) * 1e3, "ms"),
        Row("Lateness, p99, at most", window.lateness_s(0.99) * 1e3, "ms"),
        Row("CPU per tick", window.cpu_per_tick_s * 1e3, "ms"),
        Row.under("Peak resident memory of control", memory["control"], "MiB", 30),
        Row.under("Peak resident memory of the guardian", memory["guardian"], "MiB", 30),
        Row("Peak resident memory of the gateway", memory["gateway"], "MiB"),
        Row.under("All three together", sum(memory.values()), "MiB", 150),
    ]


async def _flood(url: str, seconds: float) -> Counter[int]:
    """Each connection asks again as soon as it is answered. Returns the count of each status."""
    statuses: Counter[int] = Counter()
    requests = itertools.cycle(_REQUESTS)
    clock = asyncio.get_running_loop().time
    until_s = clock() + seconds

    async def ask(session: aiohttp.ClientSession) -> None:
        while clock() < until_s:
            async with session.request(*next(requests)) as response:
                await response.read()
                statuses[response.status] += 1

    async with aiohttp.ClientSession(url) as session:
        await asyncio.gather(*(ask(session) for _ in range(_CONNECTIONS)))
    return statuses


def measure_under_load(folder: Path) -> list[Row]:
    # The flood comes from the local caller, so it does not spend the allowance of the operator, who moves.
    with running(folder, WORLD, local=capsule()) as daemon, ThreadPoolExecutor() as pool:
        unfold(daemon.client)
        with moving(daemon.client, base=True):
            flood = pool.submit(asyncio.run, _flood(daemon.url, _SECONDS + 1))
            window = watch_moving(daemon, _SECONDS, base=True)
            statuses = flood.result()
    if statuses.keys() - {200, 429}:
        raise BenchError(f"The flood should get only 200 and 429, but got {dict(statuses)}.")
    lateness = (f"Lateness, p99, at most, {_priority(window)}", window.lateness_s(0.99) * 1e3, "ms")
    return [
        Row(f"Requests from {_CONNECTIONS} connections", statuses.total() / (_SECONDS + 1), "/s"),
        Row("Of those, served rather than refused with 429", statuses[200] / (_SECONDS + 1), "/s"),
        Row.at_least("Rate", window.rate_hz, "Hz", HELD_RATE_HZ),
        Row("Lateness, median, at most", window.lateness_s(0.5) * 1e3, "ms"),
        Row.at_most(*lateness, 1) if window.after["loop"]["realtime"] else Row(*lateness),
    ]
