"""A call's budget and record: it is paid for and on disk before it moves, and settled when it has ended."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from msgspec.structs import asdict, replace

from firmware_limits.latch import Cause
from robotd.authority.budgets import LOCAL, MOTION, Charge, Cost, Exhausted
from robotd.authority.identity import Caller
from robotd.authority.service import Authority
from robotd.authority.tokens import token_id
from robotd.common.errors import Refusal
from robotd.common.listeners import Listeners, isolated
from robotd.common.recent import Recent
from robotd.dispatch import arrival
from robotd.dispatch.ports import HUNG_UP, Ended
from robotd.dispatch.replies import Report
from robotd.envelope.messages import STREAM_LIFETIME_S, DriveVelocity, Follow, Outcome, Result
from robotd.motion.plan import Plan
from robotd.trail import events as ev
from robotd.trail.recorder import Action, Recorder

_BREACHES_REMEMBERED = 1024

Bounded = Mapping[str, list[float | str]]  # by a driver's limit, the arguments that it bounds, after clamps


@dataclass(eq=False)
class Session:
    """A series of streamed actions that ends for good when any of its motions is killed."""

    ended: Cause | None = None
    lasts_s: float = math.inf  # how long after its arrival the action in hand lapses
    drive: tuple[str, int] | None = None  # the owner and id of its last command to the base


@dataclass(eq=False)
class Call:
    """`args` are as validated, defaults included. A call is one command, however many `steps` it takes."""

    caller: Caller
    skill: str
    args: ev.Arguments
    dry_run: bool = False
    approval: str | None = None
    steps: int = 0
    paid: bool = False
    begun: bool = False  # a reading has started, or a request has left, so it can fail but not be refused
    recipe: str = ""  # its digest, if the skill is one
    session: Session | None = None
    claimed: bool = False  # it drives only on claimed floor, whatever its grant says
    arrived_s: float = field(default_factory=arrival.now_s)  # or when it was approved


@dataclass(frozen=True)
class Entry:
    """One motion that may now start. Each must be settled."""

    call: Call
    charge: Charge
    action: Action

    @property
    def expires_s(self) -> float | None:
        ends = (self.call.caller.expires_s, self.charge.deadline_s)
        return min((end for end in ends if end is not None), default=None)

    def explain(self, result: Result) -> Result:
        """Control knows one end of a caller's authority, and takes it for the token's."""
        if result.code != "token.expired" or self.expires_s == self.call.caller.expires_s:
            return result
        detail = "The budget's `wall_clock_secs` ran out during the motion. Ask the operator for a new one."
        return replace(result, code="budget.time", detail=detail)


@dataclass(eq=False)
class Payment:
    """Set `begun` just before acting, or it is refunded. `report` is how it ended, for the trail."""

    deadline_s: float | None
    begun: bool = False
    report: Report | None = None


def stream_s(plan: Plan) -> float:
    return plan.timeout_s if isinstance(plan.motion, DriveVelocity) else 0.0


class Ledger:
    def __init__(self, authority: Authority, recorder: Recorder) -> None:
        self._budgets, self._store = authority.budgets, authority.store
        self._recorder, self._trail = recorder, recorder.trail
        self._breached: Recent[str, str] = Recent(_BREACHES_REMEMBERED)
        self.aims: Listeners[Mapping[str, str]] = Listeners()  # told each streamed frame's limits, by limb

    def check(self, call: Call, plan: Plan | None) -> None:
        """Raises Refusal as `enter` would, for this plan or else for any. Spends nothing."""
        self._budgets.check(call.caller, _cost(call, plan) if plan else MOTION)
        self._trail.require()

    async def enter(self, call: Call, plan: Plan, still_wanted: Callable[[], object]) -> Entry:
        """Raises Refusal, as does `still_wanted`, which is asked after each wait for the disk."""
        charge = self._budgets.reserve(call.caller, _cost(call, plan))
        try:
            # Decisions are not rationed, so none is written for a call that is likely to be refused.
            if self._store.failure:
                await self._budgets.saved(charge)
                still_wanted()
            spent = self._spent(call.caller)
            action = self._recorder.begin(
                call.caller,
                call.skill,
                call.args,
                plan,
                spent=spent and ev.Spent(spent.commands, spent.seconds),
                approval=call.approval,
                step=call.steps,
            )
        except BaseException:
            charge.close(refund=True)
            raise
        call.steps += 1
        try:
            # The spending is on its way already, so the two writes overlap.
            await self._recorder.ready(action)
            await self._budgets.saved(charge)
            still_wanted()
        except (Refusal, asyncio.CancelledError) as error:
            why = error if isinstance(error, Refusal) else Ended(HUNG_UP.code, HUNG_UP.detail)
            charge.close(refund=True)
            self._recorder.end(action, "killed" if isinstance(why, Ended) else "denied", why.code, why.detail)
            raise
        self._breached.pop(call.caller.id, None)
        return Entry(call, charge, action)

    def afford(self, call: Call, cost: Cost) -> None:
        """Raises Refusal as `paying` would. Spends nothing."""
        self._budgets.check(call.caller, cost)
        self._trail.require()

    @asynccontextmanager
    async def paying(
        self,
        call: Call,
        cost: Cost,
        still_wanted: Callable[[], object],
        actuates: bool = False,
        driver: str = "",
        bounded: Bounded | None = None,
        measured: Mapping[str, float] | None = None,
    ) -> AsyncIterator[Payment]:
        """A deed that is no servo's motion: it is paid for and on disk before the block, and settled after.

        Raises Refusal, as does `still_wanted`, which is asked before and after the wait for the disk.
        """
        still_wanted()
        self._trail.require()
        charge = self._budgets.reserve(call.caller, cost)
        payment, price = Payment(charge.deadline_s), ev.Spent(cost.commands, 0.0, cost.cents, cost.api_calls)
        try:
            id = self._recorder.paid(
                call.caller,
                call.skill,
                call.args,
                price,
                call.approval,
                actuates,
                driver,
                bounded or {},
                measured or {},
            )
        except BaseException:
            charge.close(refund=True)
            raise
        call.steps += 1
        try:
            await self._trail.durable()
            await self._budgets.saved(charge)
            still_wanted()
            self._breached.pop(call.caller.id, None)
            yield payment
        except Refusal as refusal:
            outcome: Outcome = "killed" if payment.begun or isinstance(refusal, Ended) else "denied"
            payment.report = payment.report or Report(outcome, refusal.detail, refusal.code)
            raise
        finally:
            charge.close(refund=not payment.begun)
            end = payment.report or Report("killed", HUNG_UP.detail, HUNG_UP.code)
            self._trail.append(ev.Settled(id, end.outcome, end.code, end.detail, not payment.begun))
            if end.code == "budget.time":
                self._breach(call.caller, end.code)

    def within(self, payment: Payment, now_s: float) -> None:
        if payment.deadline_s is not None and now_s >= payment.deadline_s:
            detail = "The budget's `wall_clock_secs` ran out on the way. Ask the operator for a new one."
            raise Exhausted("budget.time", detail)

    async def pay(self, call: Call) -> None:
        """For one more target of a motion that follows. Raises Refusal."""
        charge = self._budgets.reserve(call.caller, Cost(stream_s=STREAM_LIFETIME_S))
        try:
            await self._budgets.saved(charge)
        finally:
            charge.close()

    def aimed(self, call: Call, limbs: Collection[str], limits: Mapping[str, str]) -> None:
        self._recorder.aimed(call.caller.id, limbs, limits)
        self.aims.tell(limits)

    def settle(self, entry: Entry, result: Result) -> None:
        result, started = entry.explain(result), result.outcome != "denied"
        entry.charge.close(refund=not started)
        entry.call.paid |= started
        self._recorder.end(entry.action, result.outcome, result.code, result.detail, result.grip)
        if result.code == "budget.time":
            self._breach(entry.call.caller, result.code)

    async def written(self) -> None:
        """Wait for the disk. How a motion ended is told even if that fails, since the caller must know."""
        with suppress(Refusal):
            await self._trail.durable()

    def called(self, call: Call) -> None:
        self._recorder.called(call.caller, call.skill, call.args, call.approval, call.dry_run, call.recipe)

    def refused(self, call: Call, refusal: Refusal) -> None:
        args = call.args | {"dry_run": True} if call.dry_run else call.args
        self._trail.append(ev.Refused(call.caller.id, call.skill, refusal.code, refusal.detail, args))
        if isinstance(refusal, Exhausted) and not call.dry_run:
            self._breach(call.caller, refusal.code)

    def concluded(self, call: Call, outcome: str, code: str | None, detail: str) -> None:
        self._trail.append(ev.Concluded(call.caller.id, call.skill, outcome, code, detail, call.args))

    def braked(self, call: Call) -> None:
        with isolated("Recording a stop"):
            self._trail.append(ev.StopAsked(call.caller.id, call.skill))

    def _breach(self, caller: Caller, code: str) -> None:
        """Once, since only refusals are rationed."""
        if self._breached.get(caller.id) != code:
            self._breached[caller.id] = code
            self._trail.append(ev.BudgetChanged("breached", caller.id, self._spent(caller)))

    def _spent(self, caller: Caller) -> ev.Spent | None:
        if caller.operator:
            return None
        return ev.Spent(**asdict(self._budgets.spent(token_id(caller.id) or LOCAL)))


def _cost(call: Call, plan: Plan) -> Cost:
    if lasts_s := stream_s(plan):
        return Cost(stream_s=lasts_s)
    if isinstance(plan.motion, Follow):
        return Cost(timed=True, stream_s=STREAM_LIFETIME_S)
    return Cost(timed=True) if call.paid else MOTION
