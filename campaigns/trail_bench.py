"""What a trail costs to write, open and verify, each beside a plain peer in the same run.

Rates are per second of CPU time, so that other work on the machine does not count.
"""

import argparse
import hashlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec

from robotd.audit.reading import entries
from robotd.audit.verify import verify
from robotd.authority.identity import Caller
from robotd.authority.keys import robot_key
from robotd.envelope.messages import Snapshot
from robotd.motion.plan import Plan
from robotd.trail import events as ev
from robotd.trail import lines
from robotd.trail.recorder import Recorder
from robotd.trail.writer import Trail

TARGET_PER_S = 50_000
_ARGS = {"arm": "left", "x": 0.25, "y": 0.1, "z": 0.15}


def _measure(mode: str, folder: Path) -> None:
    """In a process of its own, so that the peak memory is this check's."""
    began, count = time.process_time(), 0
    if mode == "peer":
        for path in lines.segments(folder):
            with path.open("rb") as file:
                count += sum(bool(hashlib.sha256(line).hexdigest()) for line in file)
    else:
        verdict = verify(folder, referee=mode == "referee")
        if not verdict.ok:
            raise SystemExit(f"The benchmark's trail does not verify: {verdict}")
        count = verdict.events
    status = Path("/proc/self/status").read_text()
    peak_kib = int(status.partition("VmHWM:")[2].split()[0])
    print(json.dumps([count / (time.process_time() - began), peak_kib / 1024]))


def _median_us(work: Callable[[], object], times: int) -> float:
    spans = []
    for _ in range(times):
        began = time.perf_counter()
        work()
        spans.append(time.perf_counter() - began)
    return statistics.median(spans) * 1e6


class Bench:
    """One real arm move from the simulator is the pattern for every action."""

    def __init__(self, root: Path) -> None:
        from sim.harness.lockstep import Lockstep

        sim = Lockstep(physics=False)
        sim.enable()
        self._root, self._caller = root, Caller("bench", sim.grant)
        self._open = partial(
            Trail, key=robot_key(root), robot=sim.config.description, ceiling=sim.grant, cap_bytes=1 << 32
        )
        self._snapshot: Snapshot = sim.snapshot()
        self._plan: Plan = sim.plan("arm_to_point", *_ARGS.values())
        recorder = self._recorder("pattern")
        action = recorder.begin(self._caller, "move_arm", _ARGS, self._plan)
        started = sim.start(self._plan.motion)
        while started not in sim.results:
            sim.run(0.05)
            recorder.observe(sim.snapshot())
        recorder.end(action, sim.results[started].outcome, None, sim.results[started].detail)
        recorder.close()
        found = (entry.event for entry in entries(root / "pattern"))
        self._pattern = [event for event in found if isinstance(event, ev.Decision | ev.Outcome)]

    def _recorder(self, name: str) -> Recorder:
        recorder = Recorder(self._open(self._root / name))
        recorder.observe(self._snapshot)
        return recorder

    def appending(self) -> None:
        recorder = self._recorder("append")

        def call() -> None:
            recorder.end(recorder.begin(self._caller, "move_arm", _ARGS, self._plan), "killed")

        plain = msgspec.to_builtins(self._pattern)
        with (self._root / "plain").open("wb", buffering=0) as file:
            ours, peer = (
                _median_us(call, 2000),
                _median_us(lambda: file.write(json.dumps(plain).encode()), 2000),
            )
            print(f"A decision and its outcome: {ours:.0f} us; json.dumps and write: {peer:.0f} us")

            def durable() -> None:
                call()
                recorder.trail.flush()

            def synced() -> None:
                file.write(json.dumps(plain).encode())
                os.fdatasync(file.fileno())

            ours, peer = _median_us(durable, 100), _median_us(synced, 100)
            print(f"The same, on disk: {ours:.0f} us; with a bare fdatasync: {peer:.0f} us")
        recorder.close()

    def grow(self, count: int) -> Path:
        trail = self._recorder("trail").trail
        for number in range(count // 2):
            trail.append(self._pattern[0], self._caller.grant)
            trail.append(self._pattern[1])
            if number % 500 == 0 and not trail.flush():
                raise SystemExit(f"The trail cannot be written: {trail.failure}.")
        trail.close(60)
        return self._root / "trail"

    def opening_ms(self) -> float:
        began = time.process_time()
        for _ in range(5):
            self._open(self._root / "trail").close(60)
        return (time.process_time() - began) * 1000 / 5


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        _measure(options.measure[0], Path(options.measure[1]))
        return 0
    with tempfile.TemporaryDirectory() as root:
        bench, have, met = Bench(Path(root)), 0, True
        bench.appending()
        for count in sorted(options.events):
            folder, have = bench.grow(count - have), count
            sizes = [path.stat().st_size / 1e6 for path in lines.segments(folder)]
            print(f"{count:,} events, {sum(sizes):.0f} MB, of which {sizes[-1]:.1f} in the newest file")
            print(f"  open and close: {bench.opening_ms():.1f} ms")
            for mode, name in (("peer", "bare SHA-256"), ("hashes", "verify"), ("referee", "with referee")):
                command = [sys.executable, "-m", "campaigns.trail_bench", "--measure", mode, str(folder)]
                rate, peak_mib = json.loads(
                    subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
                )
                print(f"  {name:>14}: {rate:9,.0f} events/s, peak {peak_mib:.1f} MiB", flush=True)
                met = met and (mode != "hashes" or rate >= TARGET_PER_S)
    print(f"Target of {TARGET_PER_S:,} hashes a second: {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
