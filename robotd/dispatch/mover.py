"""From a call to a motion in control: admit, plan, lease, pay, record, start, await the measured result."""

import asyncio
import itertools
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import msgspec
from msgspec.structs import replace

from firmware_limits.latch import Cause
from robotd.authority.budgets import Cost
from robotd.authority.identity import OPERATOR, Caller
from robotd.authority.leases import LeaseChange
from robotd.authority.records import TokenChange
from robotd.authority.service import Authority
from robotd.common.errors import Refusal
from robotd.common.listeners import isolated
from robotd.common.recent import Recent
from robotd.dispatch import arrival, rest
from robotd.dispatch.activity import Activity
from robotd.dispatch.battery import Gauge
from robotd.dispatch.clearance import Clearance, DriveGuard
from robotd.dispatch.ledger import Call, Ledger, Session, stream_s
from robotd.dispatch.ports import CANCELLED, HUNG_UP, NO_CONTROL, ControlLink, Ended, OtherBodies, Rejected
from robotd.dispatch.replies import Report
from robotd.dispatch.reports import forecast, report_of
from robotd.envelope.grant import Grant
from robotd.envelope.messages import Aim, ArmPath, Follow, HeadMove, Limp, Result, Snapshot, Start, limb_of
from robotd.motion.plan import Plan
from robotd.motion.planner import Planner

Planning = Callable[[Planner, Grant, Snapshot], Plan]

# Several times what one caller can use, and a queue that is still short on a Raspberry Pi.
MAX_PLANS_WAITING = 16
# A deadline grows with the plan, so without this a crawl could hold a limb, and run unwatched, for days.
LONGEST_MOTION_S = 600.0
# Control ends every motion at its deadline. This is for a result that was lost on the way.
_RESULT_GRACE_S = 5.0
_BRAKING_S = 3.0
# The least slack that the planner puts in a deadline. A motion that has waited longer does not set off.
LATEST_START_S = 4.0
_BRAKES_REMEMBERED = 1024
_FROM_REST = (ArmPath, HeadMove, Follow, Limp)

_REPLACED = Cause("motion.replaced", "A newer command from the same caller took this one's place.")
_ROTATED = Cause("token.revoked", "The operator's token was replaced.")


@dataclass
class _Last:
    """The last motion that was started on a limb. A stream's goes on after its result."""

    owner: str
    id: int
    result: asyncio.Future[Result]
    operator: bool


class Mover:
    def __init__(
        self,
        link: ControlLink,
        planner: Planner,
        authority: Authority,
        ledger: Ledger,
        battery: Gauge,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._link = link
        self.planner = planner
        self._authority = authority
        self.ledger = ledger
        self._battery = battery
        self.clock = clock
        self.others: list[OtherBodies] = []
        self.guard: DriveGuard | None = None
        self._thread = ThreadPoolExecutor(1, "planner")
        self._order = itertools.count()
        self._activities: set[Activity] = set()
        # With their owners. Between two frames, a stream to the base has no activity by which to end it.
        self._sessions: WeakKeyDictionary[Session, str] = WeakKeyDictionary()
        self._last: dict[str, _Last] = {}
        self._newest: dict[tuple[str, str], int] = {}
        self._planning: Counter[str] = Counter()
        self._closed: Cause | None = None
        self._braked_s: Recent[str, float] = Recent(_BRAKES_REMEMBERED)  # by owner, its last `stop_motion`
        authority.tokens.listeners.add(self._token_changed, stops=True)
        authority.leases.listeners.add(self._lease_changed, stops=True)
        authority.rotations.add(lambda _: self._halt(OPERATOR, _ROTATED), stops=True)

    def close(self, cause: Cause) -> None:
        """Start nothing more."""
        self._closed = cause
        self._authority.halted(cause.code, cause.detail)

    def halt_all(self, cause: Cause) -> None:
        """Brake every caller's motions, and drop their plans."""
        for owner in self._busy():
            self._halt(owner, cause)

    def hold(self, limb: str, driver: str) -> None:
        """Brake a limb that a driver has begun to hold, unless the operator moves it."""
        cause = Cause("limb.held", _held(limb, driver))
        for activity in self._activities:
            if limb in activity.limbs and activity.occupied is None and not activity.call.caller.operator:
                self.end(activity, cause)
        if (last := self._last.get(limb)) and not last.operator:
            self.brake(last.owner, last.id, cause)

    def idle(self) -> bool:
        """Whether no action has been admitted that has yet to end."""
        return not self._activities

    def _busy(self) -> set[str]:
        owners = {activity.owner for activity in self._activities} | {it.owner for it in self._last.values()}
        return owners.union(*(bodies.actors() for bodies in self.others))

    def admit(self, call: Call, task: Activity | None = None) -> Activity:
        """Raises Refusal unless the robot is enabled. Each activity must be dismissed."""
        begun: asyncio.Future[Report] = asyncio.get_running_loop().create_future()
        if task:
            self.confirm(task)
        order = task.order if task else next(self._order)
        activity = Activity(call, order, self._enabled().epoch, begun, task=task)
        # From here on its epoch voids it. Until now it may have waited anywhere, across any change.
        if call.arrived_s <= self._link.stopped_s:
            raise arrival.overtaken()
        if call.arrived_s < self._braked_s.get(activity.owner, -math.inf):
            raise Ended(CANCELLED, "The caller ended it with stop_motion before it could start.")
        self._activities.add(activity)
        if call.session:
            self._sessions[call.session] = activity.owner
        return activity

    def dismiss(self, activity: Activity) -> None:
        owner = activity.owner
        self._activities.remove(activity)
        if activity.occupied is not None:
            activity.occupied.close()
        if not any(other.owner == owner for other in self._activities):
            self._newest = {key: order for key, order in self._newest.items() if key[0] != owner}

    def end(self, activity: Activity, cause: Cause) -> None:
        """Brake the activity's motions, and let it start no more."""
        activity.ended = activity.ended or cause
        for motion in activity.motions:
            self._link.cancel(activity.owner, motion, cause.code, cause.detail)
        for step in self._activities:
            if step.task is activity:
                self.end(step, cause)

    def begin_task(self, activity: Activity, limbs: Iterable[str], spends: bool, moves: bool) -> bool:
        """True for a dry run. Raises Refusal."""
        call, limbs = activity.call, list(limbs)
        self.admitted(activity)
        if moves and activity.task is None:  # one that is under way may finish
            self._battery.check_task()
        for limb in limbs:
            self._authority.leases.check(call.caller, limb)
        if spends:
            self.ledger.check(call, None)
        if not call.dry_run:
            activity.occupied = ExitStack()
            self.ledger.called(call)
            self.occupy(activity, limbs)
            activity.begun.set_result(Report("accepted", "Under way."))
        return call.dry_run

    def afford(self, activity: Activity, cost: Cost, limbs: Iterable[str]) -> None:
        """Raises Refusal if a limb is another's or the budget is short. Takes nothing."""
        self.admitted(activity)
        for limb in limbs:
            self._authority.leases.check(activity.call.caller, limb)
        self.ledger.afford(activity.call, cost)

    def occupy(self, task: Activity, limbs: Iterable[str]) -> None:
        """Whoever takes one of them from it, even between two steps, ends the task. Raises Refusal."""
        assert task.occupied is not None
        for limb in limbs:
            self._still_wanted(task, limb)
            self._newest[task.owner, limb] = task.order
            task.occupied.callback(self._authority.leases.hold(task.call.caller, limb))
            task.limbs.add(limb)

    def _keep(self, task: Activity | None, limb: str) -> None:
        while task:
            if task.keeping and limb not in task.limbs:
                self.occupy(task, [limb])
            task = task.task

    def is_moving(self, task: Activity) -> bool:
        """Whether a step is under way that ends by itself with the task: a motion, or a task within it."""
        return any(it.task is task and (it.motions or it.occupied is not None) for it in self._activities)

    def confirm(self, task: Activity) -> None:
        """Raises Refusal unless it may go on."""
        self.admitted(task)
        for limb in task.limbs:
            self._still_wanted(task, limb)

    async def end_all(self, owner: str, cause: Cause) -> Report:
        """End everything of one caller's, streams and plans included, and wait until it is at rest."""
        self._braked_s[owner] = max(self._braked_s.pop(owner, -math.inf), arrival.arrived_s())
        stops = [stop for bodies in self.others for stop in bodies.halt(owner)]
        answer = self._halt(owner, cause)
        results = [last.result for last in self._last.values() if last.owner == owner]
        drive = self._last.get("base")

        def at_rest(now: Snapshot) -> bool:
            if now.state != "enabled":
                return rest.judged(now)
            # A streamed drive has had its result long ago, so only the wheels can say that it is over.
            own = drive is not None and drive.owner == owner and self._last["base"] is drive
            return not (own and now.base and now.base.moving)

        _, late = await asyncio.wait([answer, *results], timeout=_BRAKING_S)
        ended = not late and answer.result().outcome == "reached"
        ended = ended and await self._link.until(at_rest, _BRAKING_S)
        if doubt := rest.doubt(self._link.fresh()):
            return doubt
        if not ended:
            detail = "Control has not confirmed that your motions ended. Use /estop if anything still moves."
            return Report("timeout", detail, NO_CONTROL.code)
        if not all([await asyncio.shield(stop) for stop in stops]):
            detail = "A driver has not confirmed its stop. Check the device, and see `robotd status`."
            return Report("timeout", detail, "driver.hung")
        return Report("reached", "Your motions have been ended.")

    async def move(self, activity: Activity, planning: Planning, inline: bool, asked_s: float) -> Report:
        """Its deadline runs from `asked_s`. Raises Refusal if the motion never started."""

        def still_wanted() -> None:
            clearance.clear(self._still_wanted(activity, limb))
            if (waited_s := arrival.now_s() - asked_s) >= min(plan.timeout_s, LATEST_START_S):
                raise arrival.too_late(waited_s, bool(stream_s(plan)))

        with ExitStack() as leased:
            plan = await self._prepare(activity, planning, inline, leased)
            if activity.call.dry_run:
                return forecast(plan)
            limb, caller = limb_of(plan.motion), activity.call.caller
            clearance = Clearance(self.guard, activity.call, plan)
            entry = await self.ledger.enter(activity.call, plan, still_wanted)
            start = Start(
                id=self._link.next_id(),
                epoch=activity.epoch,
                owner=caller.id,
                grant=msgspec.msgpack.encode(_for_motion(caller.grant, plan)),
                motion=plan.motion,
                deadline_s=clearance.deadline_s(self._on_controls_clock(asked_s)),
                operator=caller.operator,
                expires_s=entry.expires_s,
            )
            answer = self._link.request(start)
            clearance.begun(start, answer)
            # The limb, the meter and the record last until it is at rest, even if the caller hangs up.
            held = leased.pop_all()
        answer.add_done_callback(lambda _: self.ledger.settle(entry, clearance.explain(answer.result())))
        answer.add_done_callback(lambda _: held.close())
        if not answer.done():
            self._last[limb] = _Last(caller.id, start.id, answer, caller.operator)
            if not activity.begun.done():
                expected = Result(start.id, "accepted", f"Under way; expect about {plan.expected_s:.1f} s.")
                activity.begun.set_result(report_of(expected, plan))
        result = await self._result(activity, start, answer, plan.timeout_s)
        result = entry.explain(clearance.explain(result))
        if result.outcome == "killed":
            result = replace(result, detail=rest.with_alarm(result.detail, self._link.fresh()))
        activity.result = result
        # Whoever cancels a job waits for this reply, and a stop never waits for the disk.
        if not stream_s(plan) and not (activity.ended and activity.ended.code == CANCELLED):
            await self.ledger.written()
        return report_of(result, plan)

    def check(self, call: Call, plan: Plan) -> None:
        """Raises Refusal if the limb is another's or the budget is spent. Takes nothing."""
        limb = limb_of(plan.motion)
        for bodies in () if call.caller.operator else self.others:
            if driver := bodies.holder(limb):
                advice = "End its work first, or see in `robotd status` whether it is down."
                raise Refusal("limb.held", f"{_held(limb, driver)} Nothing moved. {advice}")
        self._authority.leases.check(call.caller, limb)
        self.ledger.check(call, plan)
        if call.dry_run:
            Clearance(self.guard, call, plan).clear(self._enabled())

    def aim(
        self, activity: Activity, targets: dict[str, tuple[float | None, ...]], until_s: float
    ) -> asyncio.Future[Result]:
        """Hand targets to the caller's motions that follow. Raises Refusal."""
        self.admitted(activity)
        aim = Aim(self._link.next_id(), activity.owner, targets, self._on_controls_clock(until_s))
        return self._link.request(aim)

    def _on_controls_clock(self, at_s: float) -> float:
        """It is the event loop's, except for a simulated robot's."""
        return self.clock() + at_s - arrival.now_s()

    def brake(self, owner: str, motion: int, cause: Cause) -> None:
        self._link.cancel(owner, motion, cause.code, cause.detail)

    async def _result(
        self, activity: Activity, start: Start, answer: asyncio.Future[Result], timeout_s: float
    ) -> Result:
        def give_up() -> None:
            if not answer.done():
                code, detail = "control.no_result", "Control never reported how the motion ended."
                self._link.cancel(start.owner, start.id, code, detail)
                answer.set_result(Result(start.id, "timeout", detail, code))

        timer = asyncio.get_running_loop().call_later(timeout_s + _RESULT_GRACE_S, give_up)
        answer.add_done_callback(lambda _: timer.cancel())
        activity.motions.add(start.id)
        try:
            await asyncio.wait([answer])
        except asyncio.CancelledError:
            self.end(activity, HUNG_UP)
            raise
        finally:
            activity.motions.discard(start.id)
        return answer.result()

    async def _prepare(self, activity: Activity, planning: Planning, inline: bool, leased: ExitStack) -> Plan:
        """A plan that may be sent, and its limb. It is checked before anything is disturbed."""
        call, leases = activity.call, self._authority.leases
        while True:
            snapshot = self.admitted(activity)
            at_rest = {last.id for last in self._last.values() if last.result.done()}
            plan = await self._plan(call.caller, planning, snapshot, inline)
            if not plan.expected_s <= LONGEST_MOTION_S:
                raise Refusal(
                    "motion.too_long",
                    f"At that speed it would take {plan.expected_s:.4g} s, and one motion may take "
                    f"{LONGEST_MOTION_S:g}. Nothing moved. Go faster, or split it into legs.",
                )
            limb = limb_of(plan.motion)
            now = self._still_wanted(activity, limb)
            self.check(call, plan)
            if call.dry_run:
                return plan
            Clearance(self.guard, call, plan).clear(now)
            self._newest[activity.owner, limb] = activity.order
            leased.callback(leases.hold(call.caller, limb, stream_s(plan)))
            activity.limbs.add(limb)
            self._keep(activity.task, limb)
            last = self._last.get(limb)
            if last is None or last.id in at_rest or not isinstance(plan.motion, _FROM_REST):
                return plan
            # The plan starts from where the limb was while it moved, so it is made again at rest.
            if not last.result.done():
                self._link.cancel(last.owner, last.id, _REPLACED.code, _REPLACED.detail)
                await asyncio.wait([last.result], timeout=_BRAKING_S)
                if not last.result.done():
                    raise Refusal("limb.busy", f"The {_spoken(limb)} has not come to rest. Try again.")

    async def _plan(self, caller: Caller, planning: Planning, snapshot: Snapshot, inline: bool) -> Plan:
        if inline:
            return planning(self.planner, caller.grant, snapshot)
        family = self._authority.tokens.family(caller)
        if self._planning[family] >= MAX_PLANS_WAITING:
            detail = f"{MAX_PLANS_WAITING} of your moves are waiting to be planned. Send them more slowly."
            raise Rejected(429, "rate.planning", detail, retry_after_s=1.0)
        self._planning[family] += 1
        try:
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._thread, planning, self.planner, caller.grant, snapshot)
        finally:
            self._planning -= Counter([family])

    def _halt(self, owner: str, cause: Cause) -> asyncio.Future[Result]:
        answer = self._link.cancel(owner, None, cause.code, cause.detail)
        for bodies in self.others:
            with isolated("Stopping a caller's drivers"):
                bodies.halt(owner)
        for activity in self._activities:
            if activity.owner == owner:
                activity.ended = activity.ended or cause
        for session, whose in self._sessions.items():
            if whose == owner:
                session.ended = session.ended or cause
        self._authority.approvals.withdraw(owner, cause.code, cause.detail)
        self._authority.leases.end_streams(owner)
        return answer

    def _token_changed(self, change: TokenChange) -> None:
        """Idle tokens get no cancel, or a hundred of them could queue ahead of the one that matters."""
        owner = change.token.caller
        if change.kind != "issued" and owner in self._busy():
            how = f"was revoked by `{change.by}`" if change.by else "has expired"
            self._halt(owner, Cause(f"token.{change.kind}", f"The caller's token {how}."))

    def _lease_changed(self, change: LeaseChange) -> None:
        if change.kind != "displaced":
            return
        cause = Cause("lease.displaced", f"`{change.by}` outranks you, and took the {_spoken(change.limb)}.")
        for activity in self._activities:
            if activity.owner == change.holder and change.limb in activity.limbs:
                self.end(activity, cause)
        for session, whose in self._sessions.items():
            if whose == change.holder and change.limb == "base" and session.drive:
                session.ended = session.ended or cause
        if (last := self._last.get(change.limb)) and last.owner == change.holder:
            self._link.cancel(last.owner, last.id, cause.code, cause.detail)

    def _still_wanted(self, activity: Activity, limb: str) -> Snapshot:
        """Of one caller's commands for a limb, the last to arrive wins."""
        now = self.admitted(activity)
        if self._newest.get((activity.owner, limb), -1) > activity.order:
            raise Ended(_REPLACED.code, _REPLACED.detail)
        return now

    def admitted(self, activity: Activity) -> Snapshot:
        """The present, unless the activity may not go on. Raises Refusal."""
        if ended := activity.ended or (activity.task and activity.task.ended):
            raise Ended(ended.code, ended.detail)
        self._authority.confirm(activity.call.caller)
        snapshot = self._enabled()
        if snapshot.epoch != activity.epoch:
            raise Refusal("state.changed", "The robot was stopped or disabled after this command was given.")
        if activity.task or activity.occupied or not activity.call.caller.operator:
            self._battery.check_motion()
        return snapshot

    def _enabled(self) -> Snapshot:
        if self._closed:
            raise Refusal(self._closed.code, self._closed.detail)
        snapshot = self._link.fresh()
        if snapshot is None:
            raise Refusal(NO_CONTROL.code, NO_CONTROL.detail)
        if snapshot.state == "stopped":
            why = f" ({snapshot.cause.code})" if snapshot.cause else ""
            detail = f"The robot is stopped{why}. Nothing moved. The operator must reset it, then enable it."
            raise Refusal("state.stopped", rest.with_alarm(detail, snapshot))
        if snapshot.state != "enabled":
            raise Refusal(
                "state.disabled", "The robot is disabled. Nothing moved. The operator must enable it."
            )
        return snapshot


def _for_motion(grant: Grant, plan: Plan) -> Grant:
    """A force that the caller asks for is held as a grant's is: by control, on every tick."""
    if plan.force_n is None or not isinstance(plan.motion, ArmPath):
        return grant
    gentler = replace(grant.arms[plan.motion.arm], max_force_n=plan.force_n)
    return replace(grant, arms=grant.arms | {plan.motion.arm: gentler})


def _spoken(limb: str) -> str:
    return limb.replace("_", " ")


def _held(limb: str, driver: str) -> str:
    return f"The driver {driver} needs the {_spoken(limb)} to stay where it is."
