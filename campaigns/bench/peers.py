"""The processes that run the other drivers, in an environment of their own.

LeRobot is there twice. Up to 0.6 its bus runs on feetech-servo-sdk, and the targets were set against
that. From 0.7 it runs on rustypot; that release is in a folder of its own inside the environment.
"""

import contextlib
import json
import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from campaigns.bench.report import BenchError
from sim.process import SimProcess

ROOT = Path(__file__).parents[2]
DEFAULT_ENVIRONMENT = ROOT / ".venv-peers"
LEROBOT, NEWER_LEROBOT = "LeRobot 0.6", "LeRobot 0.7"
_NEWER_FOLDER = "lerobot-0.7"
_ADVICE = "Run `make bench`, which installs the peers, or name their environment with --peers."
_MOTORS = {"left": ("left_arm", "head"), "right": ("right_arm", "base")}


class Run(NamedTuple):
    cycles_s: list[float]
    readings: list[int]  # how many servos each cycle got a reading from
    cpu_s: float  # per cycle


class _Worker:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process
        self.versions = self._answer()

    def ask(self, **request: object) -> Run:
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return Run(**self._answer())

    def _answer(self) -> dict[str, Any]:
        assert self._process.stdout is not None
        if not (line := self._process.stdout.readline()):
            raise BenchError("The peers' process ended; its reason is above.")
        return dict(json.loads(line))


class Peers:
    def __init__(self, workers: Mapping[str, _Worker]) -> None:
        self._workers = workers
        found, newer = workers[LEROBOT].versions, workers[NEWER_LEROBOT].versions
        found = found | {"lerobot": f"{found['lerobot']} and {newer['lerobot']}"}
        self.versions = ", ".join(f"{name} {number}" for name, number in found.items())

    def full_cycles(self, driver: str, sim: SimProcess, cycles: int, period_s: float = 0.0) -> Run:
        """Every field that robotd reads and writes, on the left bus."""
        worker, name = (
            (self._workers[driver], "lerobot")
            if driver in self._workers
            else (self._workers[LEROBOT], driver)
        )
        return worker.ask(driver=name, buses=_buses(sim, ["left"]), cycles=cycles, period_s=period_s)

    def position_cycles(self, lerobot: str, sim: SimProcess, cycles: int, period_s: float) -> Run:
        """Positions in and goals out, on both buses."""
        buses = _buses(sim, list(_MOTORS))
        run = self._workers[lerobot].ask(driver="positions", buses=buses, cycles=cycles, period_s=period_s)
        require_readings(lerobot, [run], sum(map(len, buses.values())))
        return run


def require_readings(driver: str, runs: Sequence[Run], servos: int) -> None:
    """A cycle that fails costs something else than one that works, so it must be rare."""
    whole = [count == servos for run in runs for count in run.readings]
    if (share := sum(whole) / len(whole)) < 0.9:
        raise BenchError(f"{driver} read every servo in only {share:.0%} of its cycles. Run again.")


def _buses(sim: SimProcess, names: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Each port, with the calibration of its motors."""
    motors = json.loads(sim.calibration_path.read_text()).items()
    return {str(sim.ports[bus]): {n: one for n, one in motors if n.startswith(_MOTORS[bus])} for bus in names}


@contextlib.contextmanager
def start_peers(environment: Path) -> Iterator[Peers]:
    environment = environment.absolute()
    python, workers = environment / "bin" / "python", {}
    if not os.access(python, os.X_OK):
        raise BenchError(f"The peers are missing: there is no {python}. {_ADVICE}")
    with contextlib.ExitStack() as stack:
        for lerobot, path in (LEROBOT, ""), (NEWER_LEROBOT, environment / _NEWER_FOLDER):
            process = subprocess.Popen(
                [python, "-m", "campaigns.bench.worker"],
                cwd=ROOT,
                env={**os.environ, "PYTHONPATH": str(path)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            workers[lerobot] = worker = _Worker(process)
            if "error" in worker.versions:
                raise BenchError(
                    f"A peer is missing from {environment}: {worker.versions['error']}. {_ADVICE}"
                )
            if not f"LeRobot {worker.versions['lerobot']}".startswith(f"{lerobot}."):
                raise BenchError(f"{lerobot} is missing from {environment}. {_ADVICE}")
        yield Peers(workers)
