"""From an action to limbs that follow it.

A limb's first action starts a motion like any other: leased, paid for and on record before it moves. Later
ones only hand that motion a target, and it ends by itself when they stop.
"""

import asyncio
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from firmware_limits.latch import Cause
from robotd.common.errors import Refusal
from robotd.dispatch import arrival
from robotd.dispatch.activity import Activity
from robotd.dispatch.ledger import Session
from robotd.dispatch.mover import Mover
from robotd.dispatch.ports import Ended
from robotd.dispatch.replies import Report
from robotd.envelope.messages import LINGER_S, STREAM_LIFETIME_S, Result
from robotd.motion.plan import Plan

CLOSED = Cause("stream.closed", "The stream was closed.")
_TAUGHT = Cause("teach.ended", "The teaching was ended, and the limb holds where it was put.")
# A motion that has had no target for this long is about to end, and a new target might just miss it.
_STALE_S = STREAM_LIFETIME_S + LINGER_S - 0.15


class Rehearsed(Report, frozen=True, kw_only=True):
    keys: dict[str, list[str]]  # of each limb that the caller may stream to


@dataclass(eq=False)
class _Following:
    activity: Activity
    motion: asyncio.Task[Report]
    session: Session | None  # None too once nobody need hear how it ends
    aimed_s: float = math.inf


class Loose:
    """Limbs that have been let go. They all take their weight again when one of them does."""

    def __init__(self, mover: Mover, limbs: Sequence[_Following]) -> None:
        self._mover, self._limbs = mover, limbs
        self.began_s = mover.clock()

    @property
    def over(self) -> bool:
        return any(one.activity.result or one.activity.ended for one in self._limbs)

    def end(self) -> None:
        for one in self._limbs:
            self._mover.end(one.activity, _TAUGHT)

    async def ended(self) -> str:
        """Waits for it. Gives the reason, unless that was `end`."""
        motions = [one.motion for one in self._limbs]
        done, _ = await asyncio.wait(motions, return_when=asyncio.FIRST_COMPLETED)
        self.end()
        await asyncio.wait(motions)
        report = done.pop().result()
        if report.code == "motion.deadline":
            return "Its `seconds` were up."
        return "" if report.code == _TAUGHT.code else f"It was cut short: {report.detail}"


class Follower:
    def __init__(self, mover: Mover) -> None:
        self._mover = mover
        self._limbs: dict[str, _Following] = {}

    async def apply(self, activity: Activity, action: Mapping[str, float], lasts_s: float) -> Report:
        """Raises Refusal, if no limb has been given anything."""
        mover, call, actions = self._mover, activity.call, self._mover.planner.actions
        session, caller, asked_s = call.session, call.caller, activity.asked_s()
        now = mover.admitted(activity)
        if session and session.ended:
            raise Ended(session.ended.code, session.ended.detail)
        targets = actions.plan(caller.grant, now, action, caller.operator)
        for plan in (*targets.follows.values(), *filter(None, [targets.drive])):
            mover.check(call, plan)
        if call.dry_run:
            detail = "A dry run: it is allowed, and would be bounded as it went. Nothing moved."
            return Rehearsed("accepted", detail, keys=actions.keys(caller.grant))

        limbs = {limb: self._following(activity, limb, plan) for limb, plan in targets.follows.items()}
        for one in limbs.values():
            await _begun(one)
        if limbs:
            await mover.ledger.pay(call)
        lasts_s = min(lasts_s, session.lasts_s) if session else lasts_s
        if (waited_s := arrival.now_s() - asked_s) >= lasts_s:
            raise arrival.too_late(waited_s, streamed=True)
        answer = mover.aim(activity, targets.angles, asked_s + lasts_s) if limbs else None
        for one in limbs.values():
            one.aimed_s = mover.clock()
        results = []
        if targets.drive:
            drive = replace(targets.drive, timeout_s=lasts_s)
            results.append(await self._drive(activity, drive, asked_s, bool(limbs)))
        if answer:
            aimed = await asyncio.shield(answer)
            if aimed.outcome != "accepted":
                raise Refusal(aimed.code or "control.unavailable", aimed.detail)
            results.append(aimed)
        applied, limits = actions.applied(targets, results)
        mover.ledger.aimed(call, limbs, limits)
        return Report("accepted", "Following until this lapses.", applied=applied, limits=limits)

    async def let_go(self, activity: Activity, limbs: Sequence[str], seconds: float) -> Loose | None:
        """None for a dry run. Raises Refusal, having let nothing go."""
        mover, call = self._mover, activity.call
        now = mover.admitted(activity)
        plans = {limb: mover.planner.actions.limp(call.caller.grant, now, limb, seconds) for limb in limbs}
        for plan in plans.values():
            mover.check(call, plan)
        if call.dry_run:
            return None
        opened = [self._open(activity, limb, plan) for limb, plan in plans.items()]
        try:
            for one in opened:
                await _begun(one)
        except BaseException:
            Loose(mover, opened).end()
            raise
        return Loose(mover, opened)

    async def close(self, session: Session) -> None:
        """Brake all that a session moves, and wait until that is on record."""
        session.ended = session.ended or CLOSED
        own = [one for one in self._limbs.values() if one.session is session]
        for one in own:
            self._mover.end(one.activity, CLOSED)
        if session.drive:
            self._mover.brake(*session.drive, CLOSED)
        if own:
            await asyncio.wait([one.motion for one in own])

    async def _drive(self, activity: Activity, plan: Plan, asked_s: float, with_others: bool) -> Result:
        """Where other limbs have had their targets, a refusal is only the base's."""
        try:
            await self._mover.move(activity, lambda *_: plan, True, asked_s)
        except Refusal as refusal:
            if not with_others:
                raise
            return Result(0, "denied", refusal.detail, limits={"base": refusal.code})
        result = activity.result
        assert result is not None
        if result.code:
            return replace(result, limits={"base": result.code})
        if session := activity.call.session:
            session.drive = activity.owner, result.id
        return result

    def _following(self, activity: Activity, limb: str, plan: Plan) -> _Following:
        session, old = activity.call.session, self._limbs.get(limb)
        task = activity if activity.occupied is not None else activity.task
        if (
            old
            and (old.activity.owner, old.activity.task) == (activity.owner, task)
            and old.session is session
        ):
            ended = old.activity.ended
            if ended and session:
                raise Ended(ended.code, ended.detail)
            over = ended or old.activity.result or old.activity.epoch != activity.epoch
            if not over and self._mover.clock() - old.aimed_s < _STALE_S:
                return old
            self._note_ending(old)
            if session and session.ended:
                raise Ended(session.ended.code, session.ended.detail)
            old.session = None
        new = self._limbs[limb] = self._open(activity, limb, plan, task)
        return new

    def _open(self, activity: Activity, limb: str, plan: Plan, task: Activity | None = None) -> _Following:
        own = self._mover.admit(activity.call, task)
        motion = asyncio.create_task(self._mover.move(own, lambda *_: plan, True, activity.asked_s()))
        new = _Following(own, motion, activity.call.session)
        motion.add_done_callback(lambda _: self._finish(limb, new))
        return new

    def _finish(self, limb: str, one: _Following) -> None:
        self._mover.dismiss(one.activity)
        if not one.motion.cancelled():
            one.motion.exception()  # a refusal has been told to whoever waited for the start
        if self._limbs.get(limb) is one:
            del self._limbs[limb]
        self._note_ending(one)

    def _note_ending(self, one: _Following) -> None:
        """A session does not start again what a stop, a takeover or another command has ended."""
        result = one.activity.result
        if one.session and result and result.outcome in ("killed", "denied"):
            one.session.ended = one.session.ended or Cause(result.code or CLOSED.code, result.detail)


async def _begun(one: _Following) -> None:
    """Raises whatever kept the motion from being sent."""
    if not one.activity.begun.done():
        await asyncio.wait([one.motion, one.activity.begun], return_when=asyncio.FIRST_COMPLETED)
    if not one.activity.begun.done():
        report = one.motion.result()
        raise Refusal(report.code or "control.unavailable", report.detail)
