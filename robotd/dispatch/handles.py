"""What a skill's handler is given. Its effect decides which, so mypy rejects a reader that moves."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

from msgspec import Struct

from firmware_limits.latch import Cause
from robotd.authority.budgets import Cost
from robotd.authority.identity import Caller
from robotd.body.load import Size
from robotd.common.errors import Refusal
from robotd.dispatch.activity import Activity
from robotd.dispatch.follower import Follower, Loose
from robotd.dispatch.ledger import Bounded, Call, Ledger, Payment, Session
from robotd.dispatch.mover import Mover, Planning
from robotd.dispatch.ports import NO_CONTROL
from robotd.dispatch.replies import Reply, Report
from robotd.envelope.messages import STREAM_LIFETIME_S, Snapshot
from robotd.motion.actions import Actions
from robotd.motion.plan import Plan

Reader = Callable[[Caller, str, object], Awaitable[Reply]]
Stepping = Callable[[Activity, str, Mapping[str, Any]], Awaitable[Struct]]
Attending = Callable[[Coroutine[None, None, Report], Callable[[Cause], None], bool], Awaitable[Report]]


class Senses:
    """Reads the robot. It holds nothing that can move it."""

    def __init__(self, caller: Caller, fresh: Callable[[], Snapshot | None], read: Reader) -> None:
        self.caller = caller
        self._fresh = fresh
        self._read = read

    def snapshot(self) -> Snapshot:
        """Raises Refusal rather than pass the past off as the present."""
        snapshot = self._fresh()
        if snapshot is None:
            raise Refusal(NO_CONTROL.code, NO_CONTROL.detail)
        return snapshot

    async def read(self, skill: str, arguments: object) -> Reply:
        """Call another sensing skill as the caller would. Raises Refusal for any other kind."""
        return await self._read(self.caller, skill, arguments)


class Signs(Senses):
    """For a skill that informs. It holds nothing that can move the robot."""

    def __init__(
        self, caller: Caller, fresh: Callable[[], Snapshot | None], read: Reader, attend: Attending
    ) -> None:
        """`attend(work, end, wait)` sees out something that takes a while, or makes a job of it."""
        super().__init__(caller, fresh, read)
        self.attend = attend


class Payer:
    """Pays for requests to an outside service. It can neither read nor move the robot.

    `family` is shared by a token and all that it hands on.
    """

    def __init__(self, call: Call, family: str, ledger: Ledger, still_wanted: Callable[[], None]) -> None:
        self.family = family
        self._call, self._ledger, self._still_wanted = call, ledger, still_wanted

    @asynccontextmanager
    async def paying(self, where: str, began: Callable[[], bool]) -> AsyncIterator[None]:
        """One request is paid for and on disk before the block, and refunded unless it `began`."""
        async with self._ledger.paying(self._call, Cost(api_calls=1), self._still_wanted) as paid:
            paid.report = Report("killed", f"The request to {where} was cut short.")
            try:
                yield
                paid.report = Report("reached", f"{where} replied.")
            except Refusal as refusal:
                paid.report = Report("stalled" if began() else "denied", refusal.detail, refusal.code)
                raise
            finally:
                paid.begun = began()
                self._call.begun |= paid.begun


class Brakes:
    """Ends the caller's own motions, and can start none."""

    def __init__(self, caller: Caller, mover: Mover) -> None:
        self._caller = caller
        self._mover = mover

    async def end_motions(self, cause: Cause) -> Report:
        return await self._mover.end_all(self._caller.id, cause)


class Hands(Senses):
    """Moves the robot, inside the caller's grant."""

    def __init__(
        self,
        activity: Activity,
        mover: Mover,
        fresh: Callable[[], Snapshot | None],
        read: Reader,
        step: Stepping,
        follower: Follower,
    ) -> None:
        super().__init__(activity.call.caller, fresh, read)
        self._activity = activity
        self._step = step
        self._follower = follower
        self._mover = mover

    async def move(self, planning: Planning, *, inline: bool = False) -> Report:
        """Plan a motion, run it, and report how it ended. Raises Refusal if it never starts.

        `planning` runs on the planner's thread, perhaps more than once; `inline` is for a trivial one.
        """
        return await self._mover.move(self._activity, planning, inline, self._activity.asked_s())

    def require_claim(self) -> None:
        """From here on this call drives only over claimed floor, even if its grant does not ask that."""
        self._activity.call.claimed = True

    async def apply(self, action: Mapping[str, float], lasts_s: float = STREAM_LIFETIME_S) -> Report:
        """Give limbs their next targets. Raises Refusal."""
        return await self._follower.apply(self._activity, action, lasts_s)

    @property
    def actions(self) -> Actions:
        return self._mover.planner.actions

    @asynccontextmanager
    async def streaming(self) -> AsyncIterator[None]:
        """Whatever `apply` sets going within is braked at the end."""
        session = self._activity.call.session = Session()
        try:
            yield
        finally:
            await asyncio.shield(self._follower.close(session))

    async def let_go(self, limbs: Sequence[str], seconds: float) -> Loose | None:
        """Make limbs limp, once control's time for a warning is over. None for a dry run. Raises Refusal."""
        return await self._follower.let_go(self._activity, limbs, seconds)

    def begin(
        self, limbs: Iterable[str], *, keeping: bool = False, spends: bool = True, moves: bool = True
    ) -> bool:
        """Begin a task that keeps these limbs between its steps. True for a dry run. Raises Refusal.

        One that is `keeping` also keeps each limb that a step has moved. One that `spends` needs budget, and
        one that `moves` the robot needs battery.
        """
        self._activity.keeping = keeping
        return self._mover.begin_task(self._activity, limbs, spends, moves)

    def afford(self, cost: Cost, limbs: Iterable[str] = ()) -> None:
        """Raises Refusal as `begin` and `paying` would. Takes nothing."""
        self._mover.afford(self._activity, cost, limbs)

    def paying(
        self,
        cost: Cost,
        driver: str = "",
        bounded: Bounded | None = None,
        measured: Mapping[str, float] | None = None,
    ) -> AbstractAsyncContextManager[Payment]:
        """After `begin`, for a deed that is no servo's motion. See `Ledger.paying`. Raises Refusal."""
        return self._mover.ledger.paying(
            self._activity.call, cost, self.go_on, True, driver, bounded, measured
        )

    def within(self, payment: Payment) -> None:
        """Raises Refusal once a timed deed has used up the caller's seconds."""
        self._mover.ledger.within(payment, self._mover.clock())

    async def written(self) -> None:
        """Wait until the trail so far is on disk, or is found to be failing."""
        await self._mover.ledger.written()

    def go_on(self) -> None:
        """Raises Refusal once the task may not."""
        self._mover.confirm(self._activity)

    def occupy(self, limbs: Iterable[str]) -> None:
        """Keep these too. Raises Refusal."""
        self._mover.occupy(self._activity, limbs)

    def expect_load(self, size: Size | None) -> None:
        """What this task's steps will close a gripper on. A caller may not say: it could give too little."""
        self._activity.load = size

    @property
    def expected_load(self) -> Size | None:
        """As the task that this is a step of has said."""
        return self._activity.task.load if self._activity.task else None

    async def step(self, skill: str, arguments: Mapping[str, Any]) -> Struct:
        """Call another skill as the caller would. Raises Refusal once the task may not go on."""
        return await self._step(self._activity, skill, arguments)


def unasked(plan: Plan, amount: str) -> Plan:
    """An amount that the caller left out keeps to its limits too, but nothing of theirs was clamped."""
    clamped = {name: clamp for name, clamp in plan.clamped.items() if name != amount}
    return Plan(plan.motion, clamped, plan.expected_s, plan.timeout_s, plan.force_n)
