"""`python -m campaigns.soak`: every limb moves without rest, under HTTP load and open streams.

Exits 1 on any stop or failed move, or if a process's memory is not flat within 5% after the warm-up.
"""

import argparse
import asyncio
import itertools
import math
import signal
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import aiohttp
import psutil

from sim.harness.daemon import Daemon, running
from sim.harness.files import capsule

FLAT = 0.05
_WARM_UP_SHARE, _LONGEST_WARM_UP_S = 0.25, 120.0
_STREAMS, _STREAM_FRAMES = 8, 200  # each is reopened, so that a leak per connection would show
_READS = (("POST", "/skill/observe"), ("GET", "/state"), ("GET", "/metrics"), ("GET", "/health"))
_READ_EVERY_S = 0.02

Call = tuple[str, dict[str, Any]]


class SoakError(Exception):
    pass


def growth(sizes: Sequence[float]) -> float:
    """The largest change from the first fifth of the samples to a later fifth, by their medians."""
    fifth = max(1, len(sizes) // 5)
    levels = [
        statistics.median(sizes[at : at + fifth]) for at in range(len(sizes) % fifth, len(sizes), fifth)
    ]
    return max((level / levels[0] - 1 for level in levels), key=abs)


def _routines() -> list[list[Call]]:
    routines: list[list[Call]] = [
        [("move_head", {"pan": pan, "tilt": tilt}) for pan, tilt in ((-50, 0), (50, 30))],
        [("move_base", {"x": 1.6, "y": 1.2}), ("move_base", {"x": 1.0, "y": 1.0, "reverse": True})],
    ]
    for arm, outward in (("left", 1), ("right", -1)):
        points = ((0.22, -0.02, 0.15), (0.25, 0.15, 0.25), (0.3, 0.05, 0.1))
        routines.append([("move_arm", {"arm": arm, "x": x, "y": outward * y, "z": z}) for x, y, z in points])
        routines.append([("set_gripper", {"arm": arm, "position": 60}), ("grasp_arm", {"arm": arm})])
    return routines


class Soak:
    def __init__(self, daemon: Daemon, session: aiohttp.ClientSession) -> None:
        self._daemon, self._session = daemon, session
        self._operator = {"Authorization": f"Bearer {daemon.token}"}
        self._pids = daemon.pids()
        self._go = asyncio.Event()
        self._go.set()
        self.counts: Counter[str] = Counter()
        self.sizes: dict[str, list[int]] = {name: [] for name in self._pids}

    async def run(self, seconds: float) -> None:
        work = [
            *map(self._move, _routines()),
            *itertools.starmap(self._read, _READS),
            *(self._stream() for _ in range(_STREAMS)),
            self._watch(seconds),
        ]
        tasks = [asyncio.create_task(one) for one in work]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            task.cancel()
        for task in done:
            task.result()

    async def _move(self, routine: Iterable[Call]) -> None:
        for skill, arguments in itertools.cycle(routine):
            await self._go.wait()
            async with self._session.post(f"/skill/{skill}", json=arguments) as reply:
                if (result := await reply.json()).get("outcome") != "reached":
                    raise SoakError(f"{skill} {arguments} gave {result}")
            self.counts["moves"] += 1
            if arguments.get("reverse"):
                await self._relocate()

    async def _relocate(self) -> None:
        """Stands in for a floor marker: odometry's margins would fill the room in half an hour."""
        if self._daemon.client.state()["pose"]["uncertainty_m"] > 0.2:
            self._go.clear()
            await asyncio.sleep(0.2)  # for moves already sent to show as busy
            while self._daemon.client.state()["busy"]:
                await asyncio.sleep(0.05)
            base = self._daemon.sim.truth()["base"]
            self._daemon.client.set_pose(base["x"], base["y"], base["heading"])
            self.counts["pose fixes"] += 1
            self._go.set()

    async def _read(self, method: str, path: str) -> None:
        while True:
            async with self._session.request(method, path, headers=self._operator) as reply:
                if reply.status != 200:
                    raise SoakError(f"{path} gave {reply.status}: {await reply.text()}")
                await reply.read()
            self.counts["reads"] += 1
            await asyncio.sleep(_READ_EVERY_S)

    async def _stream(self) -> None:
        while True:
            async with self._session.ws_connect(f"/stream?max_frames={_STREAM_FRAMES}") as stream:
                async for frame in stream:
                    if (seen := frame.json())["state"] != "enabled":
                        raise SoakError(f"The robot is {seen['state']}: {seen['cause']}")
                    self.counts["stream frames"] += 1

    async def _watch(self, seconds: float) -> None:
        began_s = time.monotonic()
        await asyncio.sleep(min(_WARM_UP_SHARE * seconds, _LONGEST_WARM_UP_S))
        while time.monotonic() - began_s < seconds:
            for name, pid in self._pids.items():
                self.sizes[name].append(psutil.Process(pid).memory_info().rss)
            await asyncio.sleep(1)


async def _soak(daemon: Daemon, seconds: float) -> bool:
    failure = None
    async with aiohttp.ClientSession(daemon.url) as session:
        soak, began_s = Soak(daemon, session), time.monotonic()
        try:
            await soak.run(seconds)
        except (SoakError, aiohttp.ClientError, psutil.Error) as error:
            failure = str(error)
        state = daemon.client.state()
    if state["cause"]:
        failure = f"The robot stopped: {state['cause']}"
    print("| Process | After warm-up, MiB | At the end, MiB | Largest change |\n|---|---|---|---|")
    for name, sizes in soak.sizes.items():
        if sizes:
            print(f"| {name} | {sizes[0] / 2**20:.1f} | {sizes[-1] / 2**20:.1f} | {growth(sizes):+.1%} |")
        if not sizes or abs(growth(sizes)) > FLAT:
            failure = failure or f"The memory of {name} was not shown to be flat within {FLAT:.0%}."
    work = ", ".join(f"{count} {what}" for what, count in soak.counts.items())
    hottest = max((servo["temperature_c"] for servo in state["servos"].values()), default=0)
    print(
        f"\n{(time.monotonic() - began_s) / 60:.1f} minutes: {work}, {state['loop']['ticks']} ticks "
        f"({state['loop']['late_ticks']} late); the hottest servo is at {hottest} C."
    )
    print(f"FAILED. {failure}" if failure else "No stop, and memory is flat.")
    return failure is None


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m campaigns.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    minutes = parser.parse_args().minutes
    if not 0 < minutes < math.inf:
        parser.error("--minutes must be more than 0")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the daemon is ended too
    with tempfile.TemporaryDirectory() as folder, running(Path(folder), local=capsule()) as daemon:
        return 0 if asyncio.run(_soak(daemon, minutes * 60)) else 1


if __name__ == "__main__":
    sys.exit(main())
