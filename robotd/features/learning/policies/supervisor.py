"""Starting a policy's process, narrowing its grant, and judging its run. The daemon and the CLI share it."""

import asyncio
import os
import re
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from msgspec.structs import replace

from robotd.client.limited import LimitedFrames
from robotd.common.errors import Refusal
from robotd.common.worker import Ready, WorkerProcess
from robotd.envelope.grant import Grant
from robotd.envelope.speeds import unhurried
from robotd.features.learning.policies.folder import Policy
from robotd.features.learning.policies.judges import Judge
from robotd.features.learning.policies.manifest import Manifest, limb_of
from robotd.features.learning.policies.messages import Load, Paused, Run, Stepped

# A token outlives its run by this much, and so ends by itself if its supervisor cannot end it.
TOKEN_GRACE_S = 5.0
_LOOK_EVERY_S = 0.05
_UNPROVEN = "policy.unproven"
_WITHHELD = re.compile(r"^ROBOTD_|(^|_)(API)?(KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL)S?(_|$)", re.IGNORECASE)
_AUTHORITY = ("state.", "token.", "budget.", "lease.", "control.", "daemon.", "motion.", "grant.reloaded")


class Verdict(NamedTuple):
    outcome: Literal["reached", "stalled", "timeout", "denied", "killed"]
    code: str | None
    detail: str


@dataclass
class Progress:
    """`pauses` counts the times that a chunk ran out before the next one came."""

    frames: LimitedFrames = field(default_factory=LimitedFrames)
    pauses: int = 0
    could_be_fast: bool = False  # the caller's grant has speed that the run did not ask for

    @property
    def steps(self) -> int:
        return self.frames.frames

    def counts(self) -> dict[str, int]:
        return {"steps": self.steps, "limited_steps": self.frames.limited, "pauses": self.pauses}


def limbs(manifest: Manifest) -> list[str]:
    return list(dict.fromkeys(map(limb_of, manifest.action)))


def narrowed(grant: Grant, manifest: Manifest, name: str, *, moving: bool, fast: bool = False) -> Grant:
    """Only the skills and limbs that this policy needs. Raises Refusal if the grant lacks one.

    A ceiling that lets its owner teleoperate must not hand that speed to every policy that they try.
    """
    skills = ["observe", *["read_camera"] * bool(manifest.cameras), *["apply_action"] * moving]
    if missing := [skill for skill in skills if not grant.allows(skill)]:
        detail = f'The policy needs {", ".join(missing)}, which grant "{grant.name}" does not allow.'
        raise Refusal("grant.skill", f"{detail} Nothing moved. Ask the operator for a grant that names it.")
    moved = limbs(manifest) if moving else []
    own = Grant(
        f"policy {name}",
        frozenset(skills),
        {arm: it if fast else unhurried(it) for arm, it in grant.arms.items() if f"{arm}_arm" in moved},
        {arm: it for arm, it in grant.grippers.items() if f"{arm}_gripper" in moved},
        grant.base if "base" in moved else None,
        grant.head if "head" in moved else None,
        grant.keep_out,
        approval=frozenset(skill for skill in skills if grant.needs_approval(skill)),
    )
    held = [f"{arm}_arm" for arm in own.arms] + [f"{arm}_gripper" for arm in own.grippers]
    held += ["base"] * bool(own.base) + ["head"] * bool(own.head)
    if missing := [limb for limb in moved if limb not in held]:
        detail = f'The policy moves {", ".join(missing)}, which grant "{grant.name}" does not name.'
        raise Refusal("grant.limb", f"{detail} Nothing moved. Ask the operator for a wider grant.")
    return own


def has_spare_speed(callers: Grant, policys: Grant) -> bool:
    return any(limits != callers.arms[arm] for arm, limits in policys.arms.items())


def require_goal(manifest: Manifest, given: bool) -> None:
    """Raises Refusal."""
    success = manifest.success
    at_goal = success and success.evidence == "at_goal" and not manifest.object
    if (manifest.uses("goal") or at_goal or (success and success.refers_to("goal"))) and not given:
        raise Refusal("policy.goal", "This policy needs a `goal`: x, y and z in its arm's frame. Give one.")


def task_for(policy: Policy, given: str | None) -> str:
    """The caller's, or else the manifest's. Raises Refusal rather than give a blank to what reads it."""
    task, success = (given or "").strip() or policy.manifest.description.strip(), policy.manifest.success
    judged_by_it = success and ((success.asks and not success.question) or success.refers_to("task"))
    if (policy.reads_task or judged_by_it) and not task:
        step = "Give a `task` as it was in training, or add a `description` to its manifest."
        if not policy.reads_task and success and not success.refers_to("task"):
            step = "Give a `task`, or add a `question` to its manifest's `[success]`."
        raise Refusal("policy.task", f"This policy needs its task in words. Nothing moved. {step}")
    return task


def without_secrets(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if not _WITHHELD.search(name)}


@asynccontextmanager
async def loaded(load: Load, python: str | None, timeout_s: float) -> AsyncIterator[WorkerProcess]:
    """A process that has its model, and no token yet. It is killed on leaving. Raises Refusal."""
    env = without_secrets(os.environ)
    remedy = "Check `learning.lerobot_python` in the config." if python else "Free some memory."
    if python:
        env.pop("PYTHONPATH", None)
    try:
        scratch = await asyncio.to_thread(tempfile.mkdtemp, prefix="robotd-policy-")
    except OSError as error:
        raise Refusal(
            "policy.crashed", f"There is no temporary folder to be had: {error.strerror}."
        ) from None
    try:
        child = await WorkerProcess.start(
            "robotd.features.learning.policies.worker", "policy", python, env, remedy
        )
        try:
            child.send(replace(load, scratch=scratch))
            await child.receive(Ready, timeout_s)
            yield child
        finally:
            child.kill()
    finally:
        asyncio.get_running_loop().run_in_executor(None, shutil.rmtree, scratch, True)


async def supervise(
    child: WorkerProcess,
    judge: Judge,
    look: Callable[[], Awaitable[Mapping[str, float]]],
    progress: Progress,
    duration_s: float,
    step_timeout_s: float,
) -> Verdict:
    """Let a connected policy run. `look` gives the robot's readings, or raises Refusal to end the run."""

    async def count() -> None:
        while True:
            step: Stepped | Paused = await child.receive(Stepped | Paused, step_timeout_s)
            if isinstance(step, Stepped):
                progress.frames.add_limits(step.limits)
                progress.frames.dropped += step.dropped
            else:
                progress.pauses += 1
            await asyncio.sleep(0.001)  # so that a flood of messages cannot hold the event loop

    child.send(Run())
    counting, end_s = asyncio.create_task(count()), time.monotonic() + duration_s
    try:
        while True:
            await asyncio.wait([counting], timeout=_LOOK_EVERY_S)
            now = await look()
            if counting.done():
                counting.result()
            if progress.steps and judge.shown(now, time.monotonic()):
                return Verdict("reached", None, judge.finding)
            if time.monotonic() >= end_s:
                return Verdict("timeout", _UNPROVEN, f"Its {duration_s:g} s are over.")
    except Refusal as refusal:
        return failure(refusal, begun=progress.steps > 0)
    finally:
        judge.close()
        if not counting.cancel():
            counting.exception()


async def settle(judge: Judge, verdict: Verdict, progress: Progress) -> Verdict:
    """Gives the judge the last word on a run whose time is over. End the policy first. Raises Refusal."""
    if verdict.code != _UNPROVEN:
        return verdict
    succeeded = await judge.last_word() if progress.steps else None
    if succeeded:
        return Verdict("reached", None, judge.finding)
    if succeeded is None:
        return verdict._replace(detail=f"{verdict.detail} {judge.finding}")
    return Verdict("stalled", "policy.failed", judge.finding)


def failure(refusal: Refusal, *, begun: bool) -> Verdict:
    if refusal.code.startswith(_AUTHORITY) or (begun and refusal.code == "limb.busy"):
        return Verdict("killed", refusal.code, refusal.detail)
    if refusal.code == "policy.hung":
        return Verdict("timeout", refusal.code, refusal.detail)
    return Verdict("stalled" if begun else "denied", refusal.code, refusal.detail)


def summary(verdict: Verdict, progress: Progress) -> str:
    if not progress.steps:
        return verdict.detail
    told = [
        verdict.detail,
        f"It took {progress.steps} steps, and a limit held back {progress.frames.limited}.",
    ]
    if progress.pauses:
        told.append(
            f"It ran out of actions and held still {progress.pauses} times. To play without a pause, "
            "a chunk must last twice as long as the model thinks."
        )
    spare = "your grant has more speed, which a policy gets only with `fast`, for a person who watches it"
    told.append(progress.frames.summary(spare if progress.could_be_fast else "") or "")
    return " ".join(filter(None, told))
