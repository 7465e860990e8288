"""From a call to a motion in control: admit, plan, take the limb, start, await the measured result."""

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import msgspec

from firmware_limits.latch import Cause
from robotd.authority.grant import Grant
from robotd.authority.identity import Caller
from robotd.control.messages import ArmPath, DriveVelocity, HeadMove, Result, Snapshot, Start, limb_of
from robotd.errors import Refusal
from robotd.planning import Plan, Planner
from robotd.skills.ports import NO_CONTROL, ControlLink, Rejected
from robotd.skills.replies import Clamped, Report

Planning = Callable[[Planner, Grant, Snapshot], Plan]

# Several times what one caller can use, and a queue that is still short on a Raspberry Pi.
MAX_PLANS_WAITING = 16
# A deadline grows with the plan, so without this a crawl could hold a limb, and run unwatched, for days.
LONGEST_MOTION_S = 600.0
# Control ends every motion at its deadline. This is for a result that was lost on the way.
_RESULT_GRACE_S = 5.0
_BRAKING_S = 3.0

_REPLACED = Cause("motion.replaced", "A newer command from the same caller took this one's place.")
_HUNG_UP = Cause("caller.gone", "The caller hung up, so the motion was cancelled.")


@dataclass(eq=False)
class Activity:
    """One call of an actuating skill. It belongs to the epoch in which it was admitted."""

    caller: Caller
    order: int
    epoch: int
    begun: asyncio.Future[Report]
    ended: Cause | None = None
    motions: set[int] = field(default_factory=set)


@dataclass
class _Hold:
    """The last motion that was started on a limb. A stream holds it until `until_s`."""

    owner: str
    id: int
    result: asyncio.Future[Result]
    until_s: float = 0.0


class Ended(Refusal):
    """The activity was cut short between motions."""


class Mover:
    def __init__(
        self, link: ControlLink, planner: Planner, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._link = link
        self._planner = planner
        self._clock = clock
        self._thread = ThreadPoolExecutor(1, "planner")
        self._order = itertools.count()
        self._activities: set[Activity] = set()
        self._holds: dict[str, _Hold] = {}
        self._newest: dict[tuple[str, str], int] = {}
        self._planning: Counter[str] = Counter()
        self._closed: Cause | None = None

    def close(self, cause: Cause) -> None:
        """Start nothing more."""
        self._closed = cause

    def admit(self, caller: Caller) -> Activity:
        """Raises Refusal unless the robot is enabled. Each activity must be dismissed."""
        begun: asyncio.Future[Report] = asyncio.get_running_loop().create_future()
        activity = Activity(caller, next(self._order), self._enabled().epoch, begun)
        self._activities.add(activity)
        return activity

    def dismiss(self, activity: Activity) -> None:
        owner = activity.caller.id
        self._activities.remove(activity)
        if not any(other.caller.id == owner for other in self._activities):
            self._newest = {key: order for key, order in self._newest.items() if key[0] != owner}

    def end(self, activity: Activity, cause: Cause) -> None:
        """Brake the activity's motions, and let it start no more."""
        activity.ended = activity.ended or cause
        for motion in activity.motions:
            self._link.cancel(activity.caller.id, motion, cause.code, cause.detail)

    async def end_all(self, owner: str, cause: Cause) -> Report:
        """End everything of one caller's, streams and plans included, and wait until it is at rest."""
        for activity in self._activities:
            if activity.caller.id == owner:
                activity.ended = activity.ended or cause
        answer = self._link.cancel(owner, None, cause.code, cause.detail)
        holds = [hold for hold in self._holds.values() if hold.owner == owner]
        for hold in holds:
            hold.until_s = 0.0
        _, late = await asyncio.wait([answer, *(hold.result for hold in holds)], timeout=_BRAKING_S)
        if late or answer.result().outcome != "reached":
            detail = "Control has not confirmed that your motions ended. Use /estop if anything still moves."
            return Report("timeout", detail, NO_CONTROL.code)
        return Report("reached", "Your motions have been ended.")

    async def move(self, activity: Activity, planning: Planning, inline: bool) -> Report:
        """Raises Refusal if the motion never started."""
        plan = await self._prepare(activity, planning, inline)
        caller = activity.caller
        start = Start(
            id=self._link.next_id(),
            epoch=activity.epoch,
            owner=caller.id,
            grant=msgspec.msgpack.encode(caller.grant),
            motion=plan.motion,
            deadline_s=self._clock() + plan.timeout_s,
            operator=caller.operator,
            expires_s=caller.expires_s,
        )
        answer = self._link.request(start)
        if not answer.done():
            until_s = start.deadline_s if isinstance(plan.motion, DriveVelocity) else 0.0
            self._holds[limb_of(plan.motion)] = _Hold(caller.id, start.id, answer, until_s)
            if not activity.begun.done():
                expected = Result(start.id, "accepted", f"Under way; expect about {plan.expected_s:.1f} s.")
                activity.begun.set_result(_report(expected, plan))
        activity.motions.add(start.id)
        try:
            await asyncio.wait([answer], timeout=plan.timeout_s + _RESULT_GRACE_S)
        except asyncio.CancelledError:
            self.end(activity, _HUNG_UP)
            raise
        finally:
            activity.motions.discard(start.id)
        if answer.done():
            return _report(answer.result(), plan)
        lost = Result(
            start.id, "timeout", "Control never reported how the motion ended.", "control.no_result"
        )
        self._link.cancel(caller.id, start.id, "control.no_result", lost.detail)
        answer.set_result(lost)
        return _report(lost, plan)

    async def _prepare(self, activity: Activity, planning: Planning, inline: bool) -> Plan:
        """A plan that may be sent at once. The first is made before anything is disturbed."""
        owner = activity.caller.id
        while True:
            snapshot = self._still_admitted(activity)
            at_rest = {hold.id for hold in self._holds.values() if hold.result.done()}
            plan = await self._plan(activity.caller, planning, snapshot, inline)
            if not plan.expected_s <= LONGEST_MOTION_S:
                raise Refusal(
                    "motion.too_long",
                    f"At that speed it would take {plan.expected_s:.4g} s, and one motion may take "
                    f"{LONGEST_MOTION_S:g}. Nothing moved. Go faster, or split it into legs.",
                )
            limb = limb_of(plan.motion)
            self._take(limb, activity, self._still_admitted(activity))
            hold = self._holds.get(limb)
            if hold is None or hold.id in at_rest or not isinstance(plan.motion, ArmPath | HeadMove):
                return plan
            # The plan starts from where the limb was while it moved, so it is made again at rest.
            if not hold.result.done():
                self._link.cancel(owner, hold.id, _REPLACED.code, _REPLACED.detail)
                await asyncio.wait([hold.result], timeout=_BRAKING_S)
                if not hold.result.done():
                    raise Refusal("limb.busy", f"The {_spoken(limb)} has not come to rest. Try again.")

    async def _plan(self, caller: Caller, planning: Planning, snapshot: Snapshot, inline: bool) -> Plan:
        if inline:
            return planning(self._planner, caller.grant, snapshot)
        if self._planning[caller.id] >= MAX_PLANS_WAITING:
            detail = f"{MAX_PLANS_WAITING} of your moves are waiting to be planned. Send them more slowly."
            raise Rejected(429, "rate.planning", detail, retry_after_s=1.0)
        self._planning[caller.id] += 1
        try:
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._thread, planning, self._planner, caller.grant, snapshot)
        finally:
            self._planning -= Counter([caller.id])

    def _take(self, limb: str, activity: Activity, snapshot: Snapshot) -> None:
        """One caller to a limb; of one caller's commands, the last to arrive wins."""
        owner = activity.caller.id
        holder = snapshot.busy.get(limb, owner)
        hold = self._holds.get(limb)
        if hold is not None and self._holding(hold):
            holder = hold.owner
        if holder != owner:
            raise Refusal(
                "limb.busy",
                f"The {_spoken(limb)} is moving for `{holder}`. Your command was not started; "
                "send it again when that motion has ended.",
            )
        if self._newest.get((owner, limb), -1) > activity.order:
            raise Ended(_REPLACED.code, _REPLACED.detail)
        self._newest[owner, limb] = activity.order

    def _holding(self, hold: _Hold) -> bool:
        if not hold.result.done():
            return True
        return hold.result.result().outcome == "accepted" and self._clock() < hold.until_s

    def _still_admitted(self, activity: Activity) -> Snapshot:
        if activity.ended:
            raise Ended(activity.ended.code, activity.ended.detail)
        snapshot = self._enabled()
        if snapshot.epoch != activity.epoch:
            raise Refusal("state.changed", "The robot was stopped or disabled after this command was given.")
        return snapshot

    def _enabled(self) -> Snapshot:
        if self._closed:
            raise Refusal(self._closed.code, self._closed.detail)
        snapshot = self._link.fresh()
        if snapshot is None:
            raise Refusal(NO_CONTROL.code, NO_CONTROL.detail)
        if snapshot.state == "stopped":
            why = f" ({snapshot.cause.code})" if snapshot.cause else ""
            raise Refusal(
                "state.stopped",
                f"The robot is stopped{why}. Nothing moved. The operator must reset it, then enable it.",
            )
        if snapshot.state != "enabled":
            raise Refusal(
                "state.disabled", "The robot is disabled. Nothing moved. The operator must enable it."
            )
        return snapshot


def _spoken(limb: str) -> str:
    return limb.replace("_", " ")


def _report(result: Result, plan: Plan) -> Report:
    clamps = {} if result.outcome == "denied" else plan.clamped
    notes = [
        f"`{name}` was clamped from {clamp.requested:g} to {clamp.applied:.3g} by {clamp.limit.rstrip('.')}."
        for name, clamp in clamps.items()
    ]
    clamped = {name: Clamped(clamp.requested, clamp.applied, clamp.limit) for name, clamp in clamps.items()}
    return Report(
        result.outcome, " ".join([result.detail, *notes]), result.code, clamped or None, result.grip
    )
