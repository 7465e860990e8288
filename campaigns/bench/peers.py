"""The process that runs the other drivers. LeRobot needs PyTorch, so they have their own environment."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from campaigns.bench.report import BenchError
from sim.process import SimProcess

ROOT = Path(__file__).parents[2]
DEFAULT_ENVIRONMENT = ROOT / ".venv-peers"
_ADVICE = "`make bench` installs them; or name an environment that has them with --peers."
_MOTORS = {"left": ("left_arm", "head"), "right": ("right_arm", "base")}


class Run(NamedTuple):
    cycles_s: list[float]
    readings: list[int]  # how many servos each cycle got a reading from
    cpu_s: float  # per cycle


class Peers:
    def __init__(self, environment: Path) -> None:
        self._python = environment.absolute() / "bin" / "python"
        self.versions = ""

    def __enter__(self) -> Self:
        try:
            self._process = subprocess.Popen(
                [self._python, "-m", "campaigns.bench.worker"],
                cwd=ROOT,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        except OSError as error:
            raise BenchError(f"The peers are missing: {self._python}: {error.strerror}. {_ADVICE}") from None
        try:
            hello = self._answer()
            if "error" in hello:
                raise BenchError(f"A peer is missing from {self._python}: {hello['error']}. {_ADVICE}")
        except BaseException:
            self.__exit__()
            raise
        self.versions = hello["versions"]
        return self

    def __exit__(self, *_: object) -> None:
        with self._process as process:
            process.kill()

    def run(
        self, driver: str, sim: SimProcess, buses: Sequence[str], cycles: int, period_s: float = 0.0
    ) -> Run:
        calibration = json.loads(sim.calibration_path.read_text())
        ports = {
            str(sim.ports[bus]): {
                name: one for name, one in calibration.items() if name.startswith(_MOTORS[bus])
            }
            for bus in buses
        }
        request = {"driver": driver, "buses": ports, "cycles": cycles, "period_s": period_s}
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return Run(**self._answer())

    def _answer(self) -> dict[str, Any]:
        assert self._process.stdout is not None
        if not (line := self._process.stdout.readline()):
            raise BenchError("The peers' process ended; its reason is above.")
        return dict(json.loads(line))
