"""The one way in. Every door hands an identified caller's request to `Dispatch.call`.

The order is: validate, grant and approval here; lease, budget, record, run, verify and record in the mover.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Coroutine, Mapping
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from firmware_limits.latch import Cause
from robotd.authority.budgets import Exhausted
from robotd.authority.identity import Caller
from robotd.authority.service import Authority
from robotd.common.errors import Refusal
from robotd.dispatch import arrival
from robotd.dispatch.activity import Activity
from robotd.dispatch.errand import Errand
from robotd.dispatch.follower import Follower
from robotd.dispatch.handles import Brakes, Hands, Senses, Signs
from robotd.dispatch.jobs import Jobs
from robotd.dispatch.ledger import Call, Ledger, Session
from robotd.dispatch.mover import Mover
from robotd.dispatch.ports import HUNG_UP, Declined, Ended, Misfit, Rejected
from robotd.dispatch.rates import QUESTIONS, Allowances
from robotd.dispatch.registry import (
    ActuateSkill,
    Arguments,
    BrakeSkill,
    InformSkill,
    LookupSkill,
    RecipeSkill,
    Registry,
    SenseSkill,
    Skill,
    Waitable,
    permits,
)
from robotd.dispatch.replies import FullReport, Reading, Reply, Report, as_reply, no_reading
from robotd.dispatch.sight import BLIND, Sight
from robotd.dispatch.validation import validate
from robotd.envelope.messages import Snapshot

_WATCH_S = 0.1  # between checks that a task which waits for an answer may still go on

_log = logging.getLogger(__name__)


class Dispatch:
    def __init__(
        self,
        registry: Registry,
        mover: Mover,
        fresh: Callable[[], Snapshot | None],
        authority: Authority,
        ledger: Ledger,
        sight: Sight = BLIND,
    ) -> None:
        self.registry = registry
        self.jobs = Jobs()
        self.outcomes: Counter[tuple[str, str]] = Counter()
        self._mover = mover
        self._follower = Follower(mover)
        self._fresh = fresh
        self._authority = authority
        self._ledger = ledger
        self._sight = sight
        self._questions = Allowances(*QUESTIONS)

    async def call(
        self, caller: Caller, name: str, arguments: object, session: Session | None = None
    ) -> Reply:
        """Raises Rejected for a request that gets no outcome, which the door must record.

        Cancelling the call, as when the caller hangs up, ends a motion that it was waiting for.
        """
        return as_reply(await self._perform(caller, self.registry.find(name), arguments, None, session))

    async def close(self, session: Session) -> None:
        """Brake all that the session's calls have set going."""
        await self._follower.close(session)

    async def rehearse(self, caller: Caller, draft: RecipeSkill, arguments: Mapping[str, object]) -> Reply:
        """A dry run of a recipe that is not in the registry."""
        return as_reply(await self._perform(caller, draft, {**arguments, "dry_run": True}, None))

    async def _answer(self, caller: Caller, name: str, arguments: object, task: Activity | None) -> Struct:
        return await self._perform(caller, self.registry.find(name), arguments, task)

    async def _perform(
        self,
        caller: Caller,
        skill: Skill,
        arguments: object,
        task: Activity | None,
        session: Session | None = None,
    ) -> Struct:
        args = validate(arguments, skill.arguments, skill.name)
        given = {key: value for key, value in msgspec.to_builtins(args).items() if value is not None}
        call = Call(caller, skill.name, given, given.pop("dry_run", False), session=session)
        call.recipe = skill.digest if isinstance(skill, RecipeSkill) else ""
        if task is None:
            call.arrived_s = arrival.arrived_s()
        answer: Struct
        if isinstance(skill, BrakeSkill):
            self._ledger.braked(call)
            answer = await skill.handler(Brakes(caller, self._mover), args)
        elif isinstance(skill, SenseSkill):
            answer = await self._sense(call, skill, args)
        elif isinstance(skill, InformSkill):
            answer = await self._inform(call, skill, args)
        elif isinstance(skill, LookupSkill):
            answer = await self._look_up(call, skill, args)
        elif call.dry_run:
            report = await self._act(call, skill, args)
            answer = replace(
                report, dry_run=True, needs_approval=report.needs_approval or _needs_approval(call)
            )
        else:
            answer = await self._act(call, skill, args, task)
        self._count(skill, answer)
        return answer

    async def _step(self, task: Activity, name: str, arguments: Mapping[str, Any]) -> Struct:
        """A motion ends with its task. A reading, or a wait for approval, is given up."""
        self._mover.confirm(task)
        given = {key: value for key, value in arguments.items() if value is not None}
        step = asyncio.create_task(self._answer(task.call.caller, name, given, task))
        try:
            while not (await asyncio.wait([step], timeout=_WATCH_S))[0]:
                if not self._mover.is_moving(task):
                    self._mover.confirm(task)
            answer = step.result()
        except Rejected as rejected:
            raise Refusal(rejected.code, rejected.detail) from None
        finally:
            step.cancel()
        if not isinstance(answer, Report):
            self._mover.confirm(task)
        return answer

    async def written(self) -> None:
        """Wait until the trail so far is on disk, or is found to be failing."""
        await self._ledger.written()

    def _authorise(self, call: Call, skill: Skill) -> None:
        """Whatever can be judged without the robot. Limbs, places and amounts are the planner's."""
        self._authority.confirm(call.caller)
        grant = call.caller.grant
        if not permits(grant, skill):
            steps = skill.uses if isinstance(skill, RecipeSkill) else (skill,)
            missing = ", ".join(step.name for step in steps if not permits(grant, step))
            raise Refusal(
                "grant.skill",
                f'Grant "{grant.name}" does not allow {missing}. Nothing was done. '
                "Ask the operator for a grant that names it.",
            )

    async def _ask(self, call: Call) -> None:
        self._questions.spend(self._authority.tokens.family(call.caller))
        call.approval = await self._authority.approvals.ask(call.caller, call.skill, call.args)
        self._authority.confirm(call.caller)
        call.arrived_s = arrival.now_s()

    async def _sense(self, call: Call, skill: SenseSkill, args: Arguments) -> Struct:
        try:
            self._authorise(call, skill)
            if _needs_approval(call):
                await self._ask(call)
        except Refusal as refusal:
            self._ledger.refused(call, refusal)
            return no_reading(refusal.code, refusal.detail, "denied")
        self._ledger.called(call)
        try:
            reading = await skill.handler(Senses(call.caller, self._fresh, self._sight), args)
            self._authority.confirm(call.caller)  # a look can outlast its token
            return reading
        except Refusal as refusal:
            return no_reading(refusal.code, refusal.detail)

    async def _inform(self, call: Call, skill: InformSkill, args: Arguments) -> Struct:
        try:
            self._authorise(call, skill)
            if _needs_approval(call) and not call.dry_run:
                await self._ask(call)
            self._ledger.called(call)
            signs = Signs(call.caller, self._fresh, self._sight, partial(self._attend, call, skill))
            return await skill.handler(signs, args)
        except Refusal as refusal:
            return self._refuse(call, refusal)

    async def _look_up(self, call: Call, skill: LookupSkill, args: Arguments) -> Struct:
        def still_wanted() -> None:
            self._authority.confirm(call.caller)
            now = self.registry.get(skill.name)
            if not (isinstance(now, LookupSkill) and now.digest == skill.digest):
                detail = f"{skill.name} was removed or replaced while this call waited. See /lookups."
                raise Refusal("lookup.changed", detail)

        errand = Errand(call, self._authority.tokens.family(call.caller), self._ledger, still_wanted)
        try:
            self._authorise(call, skill)
            if _needs_approval(call):
                await self._ask(call)
            self._ledger.called(call)
            answer = await skill.handler(errand, args)
            still_wanted()  # an answer can outlast its token, or its lookup
            return answer
        except Refusal as refusal:
            if not errand.sent:
                return no_reading(refusal.code, refusal.detail, self._refuse(call, refusal).outcome)
            self._ledger.concluded(call, "stalled", refusal.code, refusal.detail)
            return no_reading(refusal.code, refusal.detail)

    async def _attend(
        self,
        call: Call,
        skill: InformSkill,
        work: Coroutine[None, None, Report],
        end: Callable[[Cause], None],
        wait: bool,
    ) -> Report:
        async def recorded() -> Report:
            report = await work
            self._ledger.concluded(call, report.outcome, report.code, report.detail)
            return report

        task = asyncio.create_task(recorded())
        try:
            if wait:
                return await asyncio.shield(task)
            self.jobs.make_room(call.caller.id)
        except (asyncio.CancelledError, Rejected):
            end(Cause(HUNG_UP.code, "The caller hung up."))
            raise
        task.add_done_callback(lambda _: None if task.cancelled() else self._count(skill, task.result()))
        accepted = Report("accepted", "Under way.")
        return replace(accepted, job=self.jobs.add(call.caller.id, skill.name, accepted, task, end).id)

    async def _act(
        self, call: Call, skill: ActuateSkill, args: Arguments, task: Activity | None = None
    ) -> Report:
        try:
            self._authorise(call, skill)
            activity = self._mover.admit(call, task)
        except Refusal as refusal:
            return self._refuse(call, refusal)
        if isinstance(args, Waitable) and not (args.wait or call.dry_run):
            return await self._start_job(activity, skill, args)
        try:
            return await self._actuate(activity, skill, args)
        except asyncio.CancelledError:
            self._count(skill, Report("killed", HUNG_UP.detail, HUNG_UP.code))
            raise
        finally:
            self._mover.dismiss(activity)

    async def _actuate(self, activity: Activity, skill: ActuateSkill, args: Arguments) -> Report:
        call = activity.call
        hands = Hands(activity, self._mover, self._fresh, self._sight, self._step, self._follower)
        try:
            if _needs_approval(call) and not call.dry_run:
                # Nobody is asked about a call that would be refused anyway.
                call.dry_run = True
                try:
                    await skill.handler(hands, args)
                finally:
                    call.dry_run = False
                await self._ask(call)
            report = await skill.handler(hands, args)
        except Refusal as refusal:
            return self._refuse(call, refusal)
        except asyncio.CancelledError:
            if activity.occupied is not None:
                self._ledger.concluded(call, "killed", HUNG_UP.code, HUNG_UP.detail)
            elif not call.steps:
                self._ledger.refused(call, Ended(HUNG_UP.code, HUNG_UP.detail))
            raise
        if call.dry_run:
            self._ledger.called(call)
        elif activity.occupied is not None:
            self._ledger.concluded(call, report.outcome, report.code, report.detail)
        return report

    def _refuse(self, call: Call, refusal: Refusal) -> Report:
        self._ledger.refused(call, refusal)
        killed = isinstance(refusal, Ended | Exhausted)
        if isinstance(refusal, Declined):
            return FullReport("denied", refusal.detail, refusal.code, extra=refusal.extra)
        step = refusal.step if isinstance(refusal, Misfit) else None
        return Report("killed" if killed else "denied", refusal.detail, refusal.code, step=step)

    async def _start_job(self, activity: Activity, skill: ActuateSkill, args: Arguments) -> Report:
        """Answers once the motion is on its way, so a refusal is the reply and never a job."""
        owner = activity.owner
        task = asyncio.create_task(self._work(activity, skill, args))
        task.add_done_callback(lambda _: self._mover.dismiss(activity))
        try:
            self.jobs.make_room(owner)
            await asyncio.wait([task, activity.begun], return_when=asyncio.FIRST_COMPLETED)
        except (asyncio.CancelledError, Rejected):
            task.cancel()
            raise
        if task.done():
            return task.result()
        accepted = activity.begun.result()
        task.add_done_callback(lambda _: None if task.cancelled() else self._count(skill, task.result()))
        job = self.jobs.add(owner, skill.name, accepted, task, partial(self._mover.end, activity))
        return replace(accepted, job=job.id)

    async def _work(self, activity: Activity, skill: ActuateSkill, args: Arguments) -> Report:
        try:
            return await self._actuate(activity, skill, args)
        except Exception:
            if not activity.begun.done():
                raise
            # Nobody is waiting to be given a 500, and the job must still end.
            _log.exception("A %s job failed inside robotd.", skill.name)
            return Report("killed", "The job failed inside robotd; its log has the cause.", "daemon.fault")

    def _count(self, skill: Skill, answer: Struct) -> None:
        """Every answer passes here, and so does the end of every job."""
        failed = "error" in answer.extra if isinstance(answer, Reading) else hasattr(answer, "error")
        outcome = getattr(answer, "outcome", None) or ("failed" if failed else "read")
        self.outcomes[skill.name, "dry_run" if getattr(answer, "dry_run", False) else outcome] += 1


def _needs_approval(call: Call) -> bool:
    return not call.caller.operator and call.caller.grant.needs_approval(call.skill)
