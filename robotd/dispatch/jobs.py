"""Calls that go on after their reply."""

import asyncio
import secrets
from collections.abc import Callable
from dataclasses import dataclass

from msgspec import Struct, field

from firmware_limits.latch import Cause
from robotd.authority.identity import Caller
from robotd.dispatch.ports import CANCELLED, Rejected
from robotd.dispatch.replies import SPREAD, Clamped, FailedStep, FullReport, Point, Reply, Report
from robotd.envelope.messages import Grip, Outcome

# A limb runs one motion, so few jobs are ever unfinished; the rest of this is history to poll.
MAX_JOBS_PER_CALLER = 64
# Tokens come and go, so there is no end to callers.
MAX_JOBS = 1024
_BRAKING_S = 3.0


class JobReport(Struct, frozen=True, omit_defaults=True):
    """`outcome` is `accepted` until the job is `done`."""

    outcome: Outcome
    detail: str
    job: str
    skill: str
    done: bool
    code: str | None = None
    clamped: dict[str, Clamped] | None = None
    grip: Grip | None = None
    arm: str | None = None
    world: Point | None = None
    step: FailedStep | None = None


class _FullJobReport(JobReport, frozen=True):
    extra: Reply = field(default_factory=dict, name=SPREAD)


@dataclass(frozen=True)
class Job:
    id: str
    owner: str
    skill: str
    accepted: Report
    task: asyncio.Task[Report]
    end: Callable[[Cause], None]

    def report(self) -> JobReport:
        done = self.task.done()
        now = self.task.result() if done else self.accepted
        extras = now.code, now.clamped, now.grip, now.arm, now.world, now.step
        if isinstance(now, FullReport):
            return _FullJobReport(now.outcome, now.detail, self.id, self.skill, done, *extras, now.extra)
        return JobReport(now.outcome, now.detail, self.id, self.skill, done, *extras)


class Jobs:
    def __init__(self) -> None:
        self._jobs: dict[str, Job] = {}

    def make_room(self, owner: str) -> None:
        """Forget the owner's oldest finished jobs, or reject if all are running."""
        own = [job for job in self._jobs.values() if job.owner == owner]
        excess = max(0, len(own) + 1 - MAX_JOBS_PER_CALLER)
        finished = [job for job in own if job.task.done()]
        if len(finished) < excess:
            detail = f"You have {len(own)} jobs running. Wait for one, or cancel one."
            raise Rejected(429, "rate.jobs", detail, retry_after_s=1.0)
        for job in finished[:excess]:
            del self._jobs[job.id]
        if len(self._jobs) >= MAX_JOBS:
            self._jobs.pop(next((job.id for job in self._jobs.values() if job.task.done()), ""), None)

    def add(
        self,
        owner: str,
        skill: str,
        accepted: Report,
        task: asyncio.Task[Report],
        end: Callable[[Cause], None],
    ) -> Job:
        job = Job(secrets.token_hex(8), owner, skill, accepted, task, end)
        self._jobs[job.id] = job
        return job

    def get(self, caller: Caller, job_id: str) -> JobReport:
        return self._find(caller, job_id).report()

    async def cancel(self, caller: Caller, job_id: str) -> JobReport:
        job = self._find(caller, job_id)
        job.end(Cause(CANCELLED, f"The job was cancelled by `{caller.id}`."))
        await asyncio.wait([job.task], timeout=_BRAKING_S)
        return job.report()

    def _find(self, caller: Caller, job_id: str) -> Job:
        job = self._jobs.get(job_id)
        if job is None or not (caller.operator or caller.id == job.owner):
            detail = (
                f"You have no such job. Each caller's last {MAX_JOBS_PER_CALLER} are kept, until a restart."
            )
            raise Rejected(404, "job.unknown", detail)
        return job
