"""A real arbiter process, and lockstep robots that share one floor and one clock."""

import asyncio
import math
import select
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from itertools import combinations
from pathlib import Path
from typing import Self

from robotd.common.processes import IMPORT_ROOT
from sim.errors import SimError
from sim.harness.daemon import end_with_parent, free_port
from sim.harness.files import Capsule, capsule
from sim.harness.lockstep import Lockstep
from sim.harness.virtual import VirtualGateway, VirtualLink

REACH_M = 0.55  # from a LeKiwi's centre to a little past its gripper, with the arm at full stretch
_READY_S = 120.0
_TICKS_PER_SNAPSHOT = 4


class ArbiterProcess:
    """`robotd fleet serve`. It can be killed, and started again at the same `url` on the same file."""

    def __init__(self, folder: Path, *options: str) -> None:
        address = f"127.0.0.1:{free_port()}"
        self.url, self.database = f"http://{address}", folder / "fleet.db"
        self._command = [sys.executable, "-m", "robotd", "fleet", "serve", "--listen", address]
        self._command += ["--database", str(self.database), *options]
        self.process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> str:
        """Returns its greeting, once it is ready."""
        self.process = subprocess.Popen(
            self._command,
            cwd=IMPORT_ROOT,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            process_group=0,
            preexec_fn=end_with_parent,
        )
        output = self.process.stdout
        assert output
        greeting = output.readline().decode() if select.select([output], (), (), _READY_S)[0] else ""
        if "is ready" not in greeting:
            self.kill()
            raise SimError("The arbiter did not start.")
        return greeting.strip()

    def kill(self) -> None:
        process, self.process = self.process, None
        if process:
            with process:
                process.kill()


def fleet_grant(require_claims: bool) -> Capsule:
    grant = capsule()
    area = {"floor_area_m": [[-10, 10], [-10, 10]], "require_claims": require_claims}
    grant["actuation"]["bases"]["base"] |= area
    return grant


class _SharedLink(VirtualLink):
    floor: "SharedFloor"

    async def _tick(self) -> None:
        while self._pending:
            self.floor.step()
            await asyncio.sleep(0)


class SharedFloor:
    """LeKiwis without physics, at 50 Hz, each behind its own gateway. `async with` it, inside `run`.

    Time passes for all of them while any has a motion. `closest` is the least true distance between two
    centres at any tick, with their names.
    """

    def __init__(
        self,
        folder: Path,
        url: str | None,
        starts: Mapping[str, Sequence[float]],
        require_claims: bool = True,
    ) -> None:
        self.robots: dict[str, VirtualGateway] = {}
        self.closest = (math.inf, "", "")
        self._open = AsyncExitStack()
        for name, start in starts.items():
            extra = "rate_hz = 50\n" + (f'[fleet]\nurl = "{url}"\nname = "{name}"' if url else "")
            ceiling = fleet_grant(require_claims)
            robot = Lockstep("lekiwi", ceiling=ceiling, extra=extra, start_pose=start, physics=False)
            link = _SharedLink(robot)
            link.floor = self
            self.robots[name] = VirtualGateway(robot, folder / name, link=link)

    async def __aenter__(self) -> Self:
        for gateway in self.robots.values():
            await self._open.enter_async_context(gateway)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._open.aclose()

    @property
    def overlapped(self) -> bool:
        """Whether two robots were ever within each other's reach."""
        return self.closest[0] < 2 * REACH_M

    def truth(self, name: str) -> dict[str, float]:
        base: dict[str, float] = self.robots[name].robot.rig.plant.truth()["base"]
        return base

    def step(self) -> None:
        for _ in range(_TICKS_PER_SNAPSHOT):
            for gateway in self.robots.values():
                gateway.robot.step()
            places = [(name, (at := self.truth(name))["x"], at["y"]) for name in self.robots]
            for a, b in combinations(places, 2):
                self.closest = min(self.closest, (math.dist(a[1:], b[1:]), a[0], b[0]))
        for gateway in self.robots.values():
            gateway.link.publish()
