"""A policy on another computer than the robot's. This process judges it, and keeps the caller's token."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from robotd.client import Client, RobotError
from robotd.client.readings import readings
from robotd.common.errors import Refusal
from robotd.envelope.capsule import grant_from_capsule, to_capsule
from robotd.envelope.grant import Grant
from robotd.features.learning.policies import steps, supervisor
from robotd.features.learning.policies.folder import Policy
from robotd.features.learning.policies.judges import Ask, judge_for
from robotd.features.learning.policies.manifest import Sought
from robotd.features.learning.policies.messages import Connect, Load
from robotd.features.learning.policies.supervisor import Progress, Verdict
from robotd.features.learning.settings import LearningSettings

_LOAD_S = 600.0  # a guess: pi0 has 3 billion weights, and whoever waits can press Ctrl-C


async def run(
    robot: Client,
    policy: Policy,
    load: Load,
    python: str | None,
    goal: tuple[float, float, float] | None,
    task: str | None,
    duration_s: float | None,
    fast: bool,
    ask: Ask,
) -> tuple[Verdict, Progress]:
    """Raises RobotError for what the daemon turns away before the run."""
    manifest, limits, progress = load.manifest, LearningSettings(), Progress()
    duration_s = duration_s or manifest.duration_s

    async def look() -> Mapping[str, float]:
        try:
            observed = await asyncio.to_thread(robot.observe)
        except RobotError as error:
            raise Refusal(error.code, error.detail) from None
        if observed["state"] != "enabled":
            raise Refusal(f"state.{observed['state']}", f"The robot is {observed['state']}.")
        return readings(observed)

    async def read(skill: str, arguments: dict[str, Any]) -> Mapping[str, Any]:
        try:
            return await asyncio.to_thread(robot.send, skill, arguments)
        except RobotError as error:
            raise Refusal(error.code, error.detail) from None

    try:
        supervisor.require_goal(manifest, goal is not None)
        task = supervisor.task_for(policy, task)
        _require_readings(robot, manifest.success.skills if manifest.success else [])
        own = _own_grant(robot)
        grant = supervisor.narrowed(own, manifest, "run", moving=True, fast=fast)
        progress.could_be_fast = supervisor.has_spare_speed(own, grant)
        await look()
        async with supervisor.loaded(load, python, _LOAD_S) as child:
            given = _locate(robot, manifest.object) if manifest.object else {}
            given |= steps.goal(*goal) if goal else {}
            judge = judge_for(manifest.success, given, task, read, ask)
            await judge.prepare()
            subject = f"policy {Path(load.folder).name}"[:64]
            issued = robot.issue_token(subject, to_capsule(grant), duration_s + supervisor.TOKEN_GRACE_S)
            try:
                child.send(Connect(issued.token, given, task))
                verdict = await supervisor.supervise(
                    child, judge, look, progress, duration_s, limits.step_timeout_s
                )
            finally:
                child.kill()
                with suppress(RobotError):  # its stream has lapsed, and the token soon will
                    robot.revoke_token(issued.id)
        verdict = await supervisor.settle(judge, verdict, progress)
    except Refusal as refusal:
        verdict = supervisor.failure(refusal, begun=progress.steps > 0)
    return verdict, progress


def _require_readings(robot: Client, skills: list[str]) -> None:
    """A check is called with the caller's own token, so a stranger's manifest must not act through one."""
    if not skills:
        return
    allowed = {it["name"] for it in robot.skills() if it["effect"] == "sense"}
    if others := [skill for skill in skills if skill not in allowed]:
        detail = f"The policy is judged by {others[0]}, which is not a reading that your grant allows."
        raise Refusal("grant.skill", f"{detail} Nothing moved. Correct the manifest, or the grant.")


def _own_grant(robot: Client) -> Grant:
    read = robot.read_grant()
    actuation = {key: read[key] for key in ("skills", "arms", "bases", "head", "keep_out") if read[key]}
    actuation["grippers"] = {arm: {"max_grip_force_n": force} for arm, force in read["grippers"].items()}
    return grant_from_capsule({"actuation": actuation}, read["name"])


def _locate(robot: Client, sought: Sought) -> steps.Values:
    seen = robot.locate_object(sought.name, surface=sought.surface)
    if seen["outcome"] != "found":
        raise Refusal(seen["code"], seen["detail"])
    at = seen["arm_frame"]
    if at["arm"] != sought.arm:
        at = robot.transform_to_arm(**seen["world"], arm=sought.arm)["arm_frame"]
    return steps.located(at, seen["width_m"], seen["height_m"])
