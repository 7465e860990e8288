"""What identity, grant, lease, budget and trail add to a call, and the daemon's start beside its trail.

Calls go through the real dispatch to a control that answers at once. The peer, in turns with each call, only
validates and plans. The target is for calls that do not wait for the disk, while the writing threads still
work. They are then timed with those waits, which are two for a move: its spending and decision together,
then its outcome.
"""

import argparse
import asyncio
import itertools
import math
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil
from msgspec.structs import replace

from campaigns.trail_bench import Bench as TrailBench
from robotd.authority.identity import Caller, operator_token
from robotd.authority.records import Issued
from robotd.authority.store import Store
from robotd.dispatch.mover import Planning
from robotd.dispatch.ports import Request
from robotd.dispatch.replies import Reply, Report, as_reply
from robotd.dispatch.validation import validate
from robotd.envelope.grant import Budget
from robotd.envelope.messages import DriveVelocity, Result, Snapshot, Start
from robotd.gateway.assembly import Gateway
from robotd.gateway.catalog import Catalog, built_in
from robotd.trail.writer import Trail
from sim.harness.daemon import Daemon
from sim.harness.lockstep import Lockstep
from sim.process import SimProcess

TARGET_MS = 1.0
_CALLS: dict[str, dict[str, Any]] = {
    "read_joints": {},
    "set_base_velocity": {"vx": 0.1},
    "move_head": {"pan": 9, "tilt": 0},
    "set_gripper": {"position": 40},  # planned on the planner's thread
}


class InstantControl:
    stopped_s = -math.inf

    def __init__(self, snapshot: Snapshot) -> None:
        self.started = 0
        self._snapshot, self._ids = snapshot, itertools.count(1)

    def fresh(self) -> Snapshot:
        return self._snapshot

    def watch(self, listener: Callable[[Snapshot], None], *, stops: bool = False) -> None:
        """Its one snapshot never changes."""

    async def until(self, condition: Callable[[Snapshot], bool], timeout_s: float) -> bool:
        return condition(self._snapshot)

    def next_id(self) -> int:
        return next(self._ids)

    def request(self, intent: Request) -> asyncio.Future[Result]:
        self.started += 1
        streamed = isinstance(intent, Start) and isinstance(intent.motion, DriveVelocity)
        return self._answer(Result(intent.id, "accepted" if streamed else "reached", "At once."))

    def cancel(self, owner: str, motion: int | None, code: str, detail: str) -> asyncio.Future[Result]:
        return self._answer(Result(0, "reached", "Done."))

    def _answer(self, result: Result) -> asyncio.Future[Result]:
        answer: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        answer.set_result(result)
        return answer


class Bench:
    """The gateway's own parts, joined as it joins them."""

    def __init__(self, state_dir: Path) -> None:
        sim = Lockstep(physics=False)
        sim.enable()
        self.grant, self.control = sim.grant, InstantControl(sim.snapshot())
        gateway = Gateway(Catalog(replace(sim.config, state_dir=str(state_dir))), self.control)
        self.log, self.planner, self.dispatch = gateway.log, gateway.mover.planner, gateway.dispatch
        self.log.observe(self.control.fresh())
        self.operator = gateway.authority.identify(operator_token(state_dir), None)

    async def issue(self) -> Issued:
        metered = replace(self.grant, budget=Budget(wall_clock_secs=1e6, max_commands=10**6))
        return await self.log.authority.tokens.issue(self.operator, "bench", metered, 3600)

    async def call(self, token: str, skill: str, arguments: object) -> Reply:
        self.log.authority.knows(token)
        return await self.dispatch.call(self.log.authority.identify(token, None), skill, arguments)


class _BareHands:
    """Plans as the mover does, and does nothing else."""

    def __init__(self, bench: Bench) -> None:
        self.caller, self.snapshot = Caller("peer", bench.grant), bench.control.fresh
        self._planner, self._thread = bench.planner, ThreadPoolExecutor(1)

    async def move(self, planning: Planning, *, inline: bool = False) -> Report:
        plan = partial(planning, self._planner, self.caller.grant, self.snapshot())
        plan() if inline else await asyncio.get_running_loop().run_in_executor(self._thread, plan)
        return Report("reached", "")

    async def call(self, name: str, arguments: object) -> Reply:
        skill: Any = built_in().find(name)
        return as_reply(await skill.handler(self, validate(arguments, skill.arguments, name)))


async def _ms(call: Callable[[], Awaitable[Reply]]) -> tuple[float, float]:
    """CPU time in every thread, then time on the clock."""
    cpu, wall = time.process_time(), time.perf_counter()
    reply = await call()
    took = (time.process_time() - cpu) * 1000, (time.perf_counter() - wall) * 1000
    if "code" in reply:
        raise SystemExit(f"A call failed: {reply}")
    return took


async def _calls(state_dir: Path, times: int) -> float:
    """The most that was added to any kind of call, at the median."""
    bench = Bench(state_dir)
    token, bare, added_ms = (await bench.issue()).token, _BareHands(bench), 0.0
    for skill, arguments in _CALLS.items():
        ours, peer = partial(bench.call, token, skill, arguments), partial(bare.call, skill, arguments)
        spans = [(*await _ms(ours), *await _ms(peer)) for _ in range(times)]
        cpu, wall, bare_cpu, bare_wall = (statistics.median(column) for column in zip(*spans, strict=True))
        print(f"  {skill:>18}: {wall:.2f} ms, bare {bare_wall:.2f}; CPU {cpu:.2f} ms, bare {bare_cpu:.2f}")
        added_ms = max(added_ms, wall - bare_wall)
    bench.log.close()
    return added_ms


async def _at_once(*_: object) -> None:
    pass


def _starts(root: Path, sizes: list[int]) -> None:
    (state_dir := root / "state").mkdir()
    trail, have = TrailBench(state_dir), 0
    with SimProcess(root / "servos", physics=False) as sim:
        daemon = Daemon(root, sim, state_dir=state_dir, extra="trail_cap_mib = 4096")
        for size in sizes:
            trail.grow(size - have)
            have, runs = size, [_start(daemon) for _ in range(3)]
            wall_s, cpu_s, mib = (statistics.median(column) for column in zip(*runs, strict=True))
            print(
                f"  {size:>9,} events: {wall_s:.2f} s, gateway CPU {cpu_s:.2f} s, {mib:.0f} MiB", flush=True
            )


def _start(daemon: Daemon) -> tuple[float, float, float]:
    began_s = time.monotonic()
    with daemon:
        daemon.client.revoke_all_tokens()  # answered only once the trail is open and written
        took_s = time.monotonic() - began_s
        processes = {name: psutil.Process(pid) for name, pid in daemon.pids().items()}
        resident = sum(process.memory_info().rss for process in processes.values())
        return took_s, sum(processes["gateway"].cpu_times()[:2]), resident / 2**20


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=2000)
    parser.add_argument("--events", type=int, nargs="*", default=[0, 100_000, 1_000_000])
    options = parser.parse_args()
    sys.setswitchinterval(0.001)  # as in the gateway
    print("A call by a token with a budget, at the median, not waiting for the disk:")
    with (
        tempfile.TemporaryDirectory() as root,
        patch.object(Trail, "durable", _at_once),
        patch.object(Store, "saved", _at_once),
    ):
        added_ms = asyncio.run(_calls(Path(root), options.calls))
    met = added_ms <= TARGET_MS
    print(f"At most {added_ms:.2f} ms added. Target of {TARGET_MS:g} ms: {'met' if met else 'MISSED'}")
    print("The same, waiting for the disk:")
    with tempfile.TemporaryDirectory() as root:
        asyncio.run(_calls(Path(root), options.calls // 5))
    print("From `robotd run` to a writable trail, and the three processes' resident memory:")
    with tempfile.TemporaryDirectory() as root:
        _starts(Path(root), sorted(options.events))
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
