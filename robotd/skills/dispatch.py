"""The one way in. Every door hands an identified caller's request to `Dispatch.call`."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from robotd.authority.identity import Caller
from robotd.control.messages import Snapshot
from robotd.errors import Refusal
from robotd.skills.handles import Brakes, Hands, Senses
from robotd.skills.jobs import Jobs
from robotd.skills.mover import Activity, Ended, Mover
from robotd.skills.ports import Rejected
from robotd.skills.registry import (
    ActuateSkill,
    Arguments,
    BrakeSkill,
    Registry,
    SenseSkill,
    Skill,
    Waitable,
    permits,
)
from robotd.skills.replies import Reply, Report, as_reply, no_reading
from robotd.skills.validation import validate

_log = logging.getLogger(__name__)


class Dispatch:
    def __init__(self, registry: Registry, mover: Mover, fresh: Callable[[], Snapshot | None]) -> None:
        self.registry = registry
        self.jobs = Jobs()
        self.outcomes: Counter[tuple[str, str]] = Counter()
        self._mover = mover
        self._fresh = fresh

    async def call(self, caller: Caller, name: str, arguments: object) -> Reply:
        """Validate, authorise, run and record. Raises Rejected for a request that gets no outcome.

        Cancelling the call, as when the caller hangs up, ends a motion that it was waiting for.
        """
        skill = self.registry.find(name)
        args = validate(arguments, skill.arguments, skill.name)
        answer: Struct
        try:
            self._authorise(caller, skill)
        except Refusal as refusal:
            answer = _denial(skill, refusal)
        else:
            answer = await self._run(caller, skill, args)
        return self._record(skill, answer)

    def _authorise(self, caller: Caller, skill: Skill) -> None:
        """Whatever can be judged without the robot. Limbs, places and amounts are the planner's."""
        grant = caller.grant
        if not permits(grant, skill):
            raise Refusal(
                "grant.skill",
                f'Grant "{grant.name}" does not allow {skill.name}. Nothing was done. '
                "Ask the operator for a grant that names it.",
            )
        if not isinstance(skill, BrakeSkill) and not caller.operator and grant.needs_approval(skill.name):
            raise Refusal(
                "grant.approval",
                f'Grant "{grant.name}" allows {skill.name} only with a person\'s approval, and none was '
                "given. Nothing was done. Ask the operator to make the call.",
            )

    async def _run(self, caller: Caller, skill: Skill, args: Arguments) -> Struct:
        if isinstance(skill, BrakeSkill):
            return await skill.handler(Brakes(caller, self._mover), args)
        if isinstance(skill, SenseSkill):
            try:
                return await skill.handler(Senses(caller, self._fresh), args)
            except Refusal as refusal:
                return no_reading(refusal.code, refusal.detail)
        try:
            activity = self._mover.admit(caller)
        except Refusal as refusal:
            return _denial(skill, refusal)
        if isinstance(args, Waitable) and not args.wait:
            return await self._start_job(activity, skill, args)
        try:
            return await self._actuate(activity, skill, args)
        except asyncio.CancelledError:
            self._record(skill, Report("killed", "The caller hung up.", "caller.gone"))
            raise
        finally:
            self._mover.dismiss(activity)

    async def _actuate(self, activity: Activity, skill: ActuateSkill, args: Arguments) -> Report:
        try:
            return await skill.handler(Hands(activity, self._mover, self._fresh), args)
        except Ended as ended:
            return Report("killed", ended.detail, ended.code)
        except Refusal as refusal:
            return Report("denied", refusal.detail, refusal.code)

    async def _start_job(self, activity: Activity, skill: ActuateSkill, args: Arguments) -> Report:
        """Answers once the motion is on its way, so a refusal is the reply and never a job."""
        owner = activity.caller.id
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
        task.add_done_callback(lambda _: task.cancelled() or self._record(skill, task.result()))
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

    def _record(self, skill: Skill, answer: Struct) -> Reply:
        """Every answer passes here, and so does the end of every job."""
        reply = as_reply(answer)
        self.outcomes[skill.name, reply.get("outcome") or ("failed" if "error" in reply else "read")] += 1
        return reply


def _denial(skill: Skill, refusal: Refusal) -> Struct:
    if isinstance(skill, SenseSkill):
        return no_reading(refusal.code, refusal.detail, "denied")
    return Report("denied", refusal.detail, refusal.code)
