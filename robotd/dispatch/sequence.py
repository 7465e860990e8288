"""The one way in. Every route hands an identified caller's request to `Dispatch.call`.

Every skill takes the same steps: validate, grant, approval, record, run, verify, record. For a motion,
the mover takes the lease and the budget, and records it, once the handler has a plan.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Coroutine, Mapping
from functools import partial
from typing import Any, cast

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
from robotd.dispatch.follower import Follower
from robotd.dispatch.handles import Brakes, Hands, Payer, Senses, Signs
from robotd.dispatch.jobs import Jobs
from robotd.dispatch.ledger import Call, Ledger, Session
from robotd.dispatch.mover import Mover
from robotd.dispatch.ports import HUNG_UP, Declined, Ended, Misfit, Rejected
from robotd.dispatch.rates import QUESTIONS, Allowances
from robotd.dispatch.registry import (
    ActuateSkill,
    Answering,
    Arguments,
    BrakeSkill,
    InformSkill,
    LookupSkill,
    RecipeSkill,
    Registry,
    SenseSkill,
    Skill,
    Waitable,
    needs_approval,
    permits,
)
from robotd.dispatch.replies import FullReport, Reading, Reply, Report, as_reply, no_reading
from robotd.dispatch.validation import validate
from robotd.envelope.messages import Outcome, Snapshot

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
    ) -> None:
        self.registry = registry
        self.jobs = Jobs()
        self.outcomes: Counter[tuple[str, str]] = Counter()
        self._mover = mover
        self._follower = Follower(mover)
        self._fresh = fresh
        self._authority = authority
        self._ledger = ledger
        self._questions = Allowances(*QUESTIONS)

    async def call(
        self, caller: Caller, name: str, arguments: object, session: Session | None = None
    ) -> Reply:
        """Raises Rejected for a request that gets no outcome, which the route must record.

        Cancelling the call, as when the caller hangs up, ends a motion that it was waiting for.
        """
        return as_reply(await self._perform(caller, self.registry.find(name), arguments, None, session))

    async def close(self, session: Session) -> None:
        """Brake all that the session's calls have set going."""
        await self._follower.close(session)

    async def rehearse(self, caller: Caller, draft: RecipeSkill, arguments: Mapping[str, object]) -> Reply:
        """A dry run of a recipe that is not in the registry."""
        return as_reply(await self._perform(caller, draft, {**arguments, "dry_run": True}, None))

    async def written(self) -> None:
        """Wait until the trail so far is on disk, or is found to be failing."""
        await self._ledger.written()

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
        answer = await self._admit(call, skill, args, task)
        if call.dry_run and isinstance(answer, Report):
            asks = answer.needs_approval or needs_approval(caller, skill)
            answer = replace(answer, dry_run=True, needs_approval=asks)
        self._count(skill, answer)
        return answer

    async def _admit(self, call: Call, skill: Skill, args: Arguments, task: Activity | None) -> Struct:
        """Nothing is awaited before the mover has it, so calls keep the order in which they came."""
        try:
            self._authorise(call, skill)
            activity = self._mover.admit(call, task) if isinstance(skill, ActuateSkill) else None
        except Refusal as refusal:
            return self._refuse(call, skill, refusal)
        if activity and isinstance(args, Waitable) and not (args.wait or call.dry_run):
            return await self._start_job(activity, skill, args)
        try:
            return await self._run(call, skill, args, activity)
        except asyncio.CancelledError:
            if activity:
                self._count(skill, Report("killed", HUNG_UP.detail, HUNG_UP.code))
            raise
        finally:
            if activity:
                self._mover.dismiss(activity)

    async def _run(self, call: Call, skill: Skill, args: Arguments, activity: Activity | None) -> Struct:
        handle: Any = self._handle(call, skill, activity)
        try:
            if needs_approval(call.caller, skill) and not call.dry_run:
                if activity:  # nobody is asked about a motion that would be refused anyway
                    call.dry_run = True
                    try:
                        await skill.handler(handle, args)
                    finally:
                        call.dry_run = False
                await self._ask(call)
            if isinstance(skill, BrakeSkill):
                self._ledger.braked(call)
            elif activity is None:
                self._ledger.called(call)
            call.begun = isinstance(skill, SenseSkill)
            answer = await skill.handler(handle, args)
            if isinstance(skill, Answering):
                self._still_wanted(call, skill)
        except Refusal as refusal:
            return self._refuse(call, skill, refusal)
        except asyncio.CancelledError:
            if activity and activity.occupied is not None:
                self._ledger.concluded(call, "killed", HUNG_UP.code, HUNG_UP.detail)
            elif activity and not call.steps:
                self._ledger.refused(call, Ended(HUNG_UP.code, HUNG_UP.detail))
            raise
        if activity and call.dry_run:
            self._ledger.called(call)
        elif activity and activity.occupied is not None and isinstance(answer, Report):
            self._ledger.concluded(call, answer.outcome, answer.code, answer.detail)
        return answer

    def _handle(self, call: Call, skill: Skill, activity: Activity | None) -> Senses | Brakes | Payer:
        if activity:
            return Hands(activity, self._mover, self._fresh, self._read, self._step, self._follower)
        if isinstance(skill, BrakeSkill):
            return Brakes(call.caller, self._mover)
        if isinstance(skill, LookupSkill):
            family = self._authority.tokens.family(call.caller)
            return Payer(call, family, self._ledger, partial(self._still_wanted, call, skill))
        if isinstance(skill, InformSkill):
            return Signs(call.caller, self._fresh, self._read, partial(self._attend, call, skill))
        return Senses(call.caller, self._fresh, self._read)

    async def _read(self, caller: Caller, name: str, arguments: object) -> Reply:
        if not isinstance(self.registry.find(name), SenseSkill):
            raise Refusal("grant.skill", f"A reading cannot call {name}, which is not one. Nothing was done.")
        return await self.call(caller, name, arguments)

    async def _step(self, task: Activity, name: str, arguments: Mapping[str, Any]) -> Struct:
        """A motion ends with its task. A reading, or a wait for approval, is given up."""
        self._mover.confirm(task)
        given = {key: value for key, value in arguments.items() if value is not None}
        if (skill := self.registry.get(name)) is None:
            raise Refusal("skill.unknown", f"{name} was removed while this task ran. See /skills.")
        step = asyncio.create_task(self._perform(task.call.caller, skill, given, task))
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

    def _authorise(self, call: Call, skill: Skill) -> None:
        """Whatever can be judged without the robot. Limbs, places and amounts are the planner's."""
        if isinstance(skill, BrakeSkill):
            return  # stopping always works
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

    def _still_wanted(self, call: Call, skill: Skill) -> None:
        """An answer can outlast its token, or its lookup. Raises Refusal."""
        self._authority.confirm(call.caller)
        now = self.registry.get(skill.name)
        if isinstance(skill, LookupSkill) and not (
            isinstance(now, LookupSkill) and now.digest == skill.digest
        ):
            detail = f"{skill.name} was removed or replaced while this call waited. See /lookups."
            raise Refusal("lookup.changed", detail)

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

    def _refuse(self, call: Call, skill: Skill, refusal: Refusal) -> Struct:
        if call.begun:
            if isinstance(skill, LookupSkill):
                self._ledger.concluded(call, "stalled", refusal.code, refusal.detail)
            return no_reading(refusal.code, refusal.detail)
        self._ledger.refused(call, refusal)
        outcome: Outcome = "killed" if isinstance(refusal, Ended | Exhausted) else "denied"
        if isinstance(skill, Answering):
            return no_reading(refusal.code, refusal.detail, outcome)
        if isinstance(refusal, Declined):
            return FullReport("denied", refusal.detail, refusal.code, extra=refusal.extra)
        step = refusal.step if isinstance(refusal, Misfit) else None
        return Report(outcome, refusal.detail, refusal.code, step=step)

    async def _start_job(self, activity: Activity, skill: Skill, args: Arguments) -> Report:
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

    async def _work(self, activity: Activity, skill: Skill, args: Arguments) -> Report:
        try:
            return cast(Report, await self._run(activity.call, skill, args, activity))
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
