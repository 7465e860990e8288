"""The daemon's own gateway, without its server, on a lockstep robot. Time passes only while it moves."""

import asyncio
import itertools
import math
import time
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, Self, TypeVar

from msgspec.structs import replace

from robotd.authority.clock import Clocks
from robotd.authority.identity import Caller
from robotd.dispatch.ports import Request
from robotd.dispatch.replies import Reply
from robotd.envelope import messages as m
from robotd.gateway.assembly import Gateway
from robotd.gateway.catalog import Catalog
from sim.harness.lockstep import Lockstep

T = TypeVar("T")

_TICKS_PER_SNAPSHOT = 5
_PATIENCE = 20


class _PatientLoop(asyncio.SelectorEventLoop):
    """Deadlines that are meant for a robot in real time must not pass because this machine is busy."""

    def time(self) -> float:
        return time.monotonic() / _PATIENCE


def run(work: Coroutine[Any, Any, T]) -> T:
    with asyncio.Runner(loop_factory=_PatientLoop) as runner:
        return runner.run(work)


class VirtualLink:
    """Stands in for the link to control. `listeners` get each snapshot."""

    stopped_s = -math.inf  # no call here waits in a door, so its epoch says all

    def __init__(self, robot: Lockstep) -> None:
        self.listeners: list[Callable[[m.Snapshot], None]] = []
        self._robot, self._ids = robot, itertools.count(1 << 32)
        self._latest = robot.snapshot()
        self._pending: dict[int, asyncio.Future[m.Result]] = {}
        self._ticking: asyncio.Task[None] | None = None

    def watch(self, listener: Callable[[m.Snapshot], None], *, stops: bool = False) -> None:
        self.listeners.insert(0 if stops else len(self.listeners), listener)

    def fresh(self) -> m.Snapshot:
        return self._latest

    async def until(self, condition: Callable[[m.Snapshot], bool], timeout_s: float) -> bool:
        give_up_s = self._robot.now_s + timeout_s
        while not condition(self._latest) and self._robot.now_s < give_up_s:
            await self._advance()
        return condition(self._latest)

    def next_id(self) -> int:
        return next(self._ids)

    def request(self, intent: Request | m.Cancel) -> asyncio.Future[m.Result]:
        self._robot.send(lambda _: intent)
        answer = self._pending[intent.id] = asyncio.get_running_loop().create_future()
        if self._ticking is None or self._ticking.done():
            self._ticking = asyncio.create_task(self._tick())
        return answer

    def cancel(self, owner: str, motion: int | None, code: str, detail: str) -> asyncio.Future[m.Result]:
        return self.request(m.Cancel(self.next_id(), owner, motion, code, detail))

    def publish(self) -> None:
        """Call it after stepping or stopping the robot directly."""
        self._latest = self._robot.snapshot()
        for listener in self.listeners:
            listener(self._latest)
        for answered in self._pending.keys() & self._robot.results.keys():
            if not (answer := self._pending.pop(answered)).done():
                answer.set_result(self._robot.results[answered])

    async def _tick(self) -> None:
        while self._pending:
            await self._advance()

    async def _advance(self) -> None:
        for _ in range(_TICKS_PER_SNAPSHOT):
            if self._robot.step().results:
                break
        self.publish()
        await asyncio.sleep(0)


class VirtualGateway(Gateway):
    """`async with` it, inside `run`. Calls are a local caller's, under the robot's whole ceiling.

    `prepare` is given the features before they start.
    """

    def __init__(
        self,
        robot: Lockstep,
        state_dir: Path,
        link: VirtualLink | None = None,
        prepare: Callable[[Catalog], None] = lambda _: None,
    ) -> None:
        self.robot, self.link = robot, link or VirtualLink(robot)
        config = replace(robot.config, state_dir=str(state_dir), local_grant=robot.config.grant)
        catalog = Catalog(replace(config, secrets=(*config.secrets, str(state_dir))))
        prepare(catalog)
        super().__init__(catalog, self.link, Clocks(monotonic=lambda: robot.now_s))
        self.caller = self.authority.identify(None, None)
        self.operator = self.authority.identify((state_dir / "operator.token").read_text().strip(), None)

    async def __aenter__(self) -> Self:
        self.link.publish()
        self.robot.enable()
        self.link.publish()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close_features()
        self.log.close()

    async def call(self, skill: str, by: Caller | None = None, /, **arguments: Any) -> Reply:
        return await self.dispatch.call(by or self.caller, skill, arguments)
