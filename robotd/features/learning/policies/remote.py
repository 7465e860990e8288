"""A policy on another computer than the robot's. This process judges it, and keeps the caller's token."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from robotd.client import Client, RobotError
from robotd.client.readings import readings
from robotd.common.errors import Refusal
from robotd.envelope.capsule import grant_from_capsule, to_capsule
from robotd.envelope.grant import Grant
from robotd.features.learning.policies import steps, supervisor
from robotd.features.learning.policies.evidence import Evidence
from robotd.features.learning.policies.manifest import Sought
from robotd.features.learning.policies.messages import Connect, Load
from robotd.features.learning.policies.supervisor import Progress, Verdict
from robotd.features.learning.settings import LearningSettings


async def run(
    robot: Client,
    load: Load,
    python: str | None,
    goal: tuple[float, float, float] | None,
    task: str | None,
    duration_s: float | None,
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

    try:
        supervisor.require_goal(manifest, goal is not None)
        grant = supervisor.narrowed(_own_grant(robot), manifest, "run", moving=True)
        await look()
        async with supervisor.loaded(load, python, limits.load_timeout_s) as child:
            given = _locate(robot, manifest.object) if manifest.object else {}
            given |= steps.goal(*goal) if goal else {}
            subject = f"policy {Path(load.folder).name}"[:64]
            issued = robot.issue_token(subject, to_capsule(grant), duration_s + supervisor.TOKEN_GRACE_S)
            try:
                child.send(Connect(issued.token, given, task or manifest.description))
                evidence = Evidence(manifest.success, given) if manifest.success else None
                verdict = await supervisor.supervise(
                    child, evidence, look, progress, duration_s, limits.step_timeout_s
                )
            finally:
                child.kill()
                with suppress(RobotError):  # its stream has lapsed, and the token soon will
                    robot.revoke_token(issued.id)
    except Refusal as refusal:
        verdict = supervisor.failure(refusal, begun=False)
    return verdict, progress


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
