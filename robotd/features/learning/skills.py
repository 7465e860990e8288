"""Skills that record an episode, and that run the policies which the owner has installed."""

import asyncio
from collections.abc import Coroutine, Mapping
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta, Struct

from robotd.client.readings import readings
from robotd.common.errors import Refusal
from robotd.dispatch.handles import Hands, Senses, Signs
from robotd.dispatch.ports import HUNG_UP, Rejected
from robotd.dispatch.registry import Arguments, Side, Waitable, actuate, inform, sense
from robotd.dispatch.replies import Report, as_reply
from robotd.envelope.messages import Outcome
from robotd.features.cameras.service import no_such_camera
from robotd.features.cameras.skills import CameraName
from robotd.features.learning.policies import folder, steps, supervisor
from robotd.features.learning.policies.folder import Policy
from robotd.features.learning.policies.judges import judge_for
from robotd.features.learning.policies.manifest import NAME, Manifest, Sought
from robotd.features.learning.policies.messages import Connect
from robotd.features.learning.policies.service import PolicyHost, PolicyReader, Run
from robotd.features.learning.policies.supervisor import Verdict
from robotd.features.learning.recording.service import EpisodeRecorder
from robotd.features.picking import locate
from robotd.features.picking.scene import Scene
from robotd.skills.sensing import observation

T = TypeVar("T")

_WATCH_S, _BRAKING_S = 0.05, 3.0

_Name = Annotated[str, Meta(pattern=rf"^{NAME}$(?!\n)", description="Letters, digits, - and _.")]
_Task = Annotated[str, Meta(min_length=1, max_length=500, description="What is to be done, in words.")]
_Seconds = Annotated[float, Meta(gt=0, le=600)]
_Reach = Annotated[float, Meta(ge=-10, le=10)]


class Recording(Arguments, frozen=True, kw_only=True):
    dataset: _Name
    task: _Task
    seconds: Annotated[_Seconds, Meta(description="Cancelling the job ends it sooner, and keeps it.")] = 30.0
    fps: Annotated[int, Meta(ge=1, le=60)] = 30
    parts: (
        Annotated[list[Side], Meta(min_length=1, max_length=8, description="Of left, right, head and base.")]
        | None
    ) = None
    cameras: Annotated[list[CameraName], Meta(max_length=8, description="All, if left out.")] | None = None
    wait: Annotated[bool, Meta(description="False answers once it has begun, with a job.")] = True


class Goal(Arguments, frozen=True, kw_only=True):
    """Metres, in the frame of the policy's arm."""

    x: _Reach
    y: _Reach
    z: _Reach


class RunPolicy(Waitable, frozen=True, kw_only=True):
    name: _Name
    goal: Goal | None = None
    task: _Task | None = None
    seconds: Annotated[_Seconds, Meta(description="In place of the policy's own limit.")] | None = None
    fast: Annotated[bool, Meta(description="Use a grant's speed above 60°/s. Watch the arm.")] = False


class StepPolicy(Arguments, frozen=True, kw_only=True):
    name: _Name
    goal: Goal | None = None
    task: _Task | None = None
    applied: (
        Annotated[dict[str, float], Meta(max_length=64, description="As apply_action last gave it.")] | None
    ) = None
    reset: Annotated[bool, Meta(description="Begin afresh, as for a new episode.")] = False


class Proposal(Struct, frozen=True):
    """Nothing has moved: `apply_action` takes `action` as it is. `step` counts from 1."""

    ok: bool
    action: dict[str, float]
    step: int


class PolicyStatus(Struct, frozen=True, omit_defaults=True):
    """The caller's latest run. It has an `outcome` once it is `done`."""

    ok: bool
    installed: list[str]
    status: Literal["idle", "loading", "running", "done"]
    policy: str | None = None
    steps: int | None = None
    limited_steps: int | None = None
    pauses: int | None = None
    outcome: Outcome | None = None
    code: str | None = None
    detail: str | None = None


@inform
async def record_episode(signs: Signs, args: Recording, recorder: EpisodeRecorder) -> Report:
    """Record the cameras, the joints and the actions applied, as one more episode of a LeRobot dataset."""
    sampler = await recorder.open(signs.caller, args.dataset, args.task, args.fps, args.parts, args.cameras)
    return await signs.attend(sampler.run(args.seconds), sampler.end, args.wait)


@actuate()
async def run_policy(hands: Hands, args: RunPolicy, host: PolicyHost, scene: Scene) -> Report:
    """Run an installed policy inside your grant, until it is shown to have succeeded or its time is over."""
    caller = hands.caller
    policy = await host.find(args.name)
    manifest, task = policy.manifest, supervisor.task_for(policy, args.task)
    supervisor.narrowed(caller.grant, manifest, args.name, moving=True)
    _require_inputs(hands, scene, manifest, args.goal)
    _require_skills(hands, manifest.success.skills if manifest.success else [])
    if (last := host.runs.get(caller.id)) and not last.verdict:
        raise Refusal("policy.busy", f"Your policy {last.policy} is still running. End it with stop_motion.")
    host.require_free(caller, manifest)
    if not args.dry_run:
        host.pace(caller)
    if hands.begin([]):
        return Report(
            "accepted", "A dry run: it may begin. Each action is checked as it comes. Nothing moved."
        )
    run = host.runs[caller.id] = Run(args.name)
    verdict = Verdict("killed", HUNG_UP.code, HUNG_UP.detail)
    try:
        verdict = await _run(hands, host, scene, args, manifest, task, run)
    except Refusal as refusal:
        verdict = supervisor.failure(refusal, begun=run.progress.steps > 0)
    finally:
        run.verdict = verdict
    return Report(verdict.outcome, supervisor.summary(verdict, run.progress), verdict.code)


@sense
async def policy_status(senses: Senses, args: Arguments, policies: PolicyReader) -> PolicyStatus:
    """The installed policies, and how your latest run_policy is going."""
    installed = await asyncio.to_thread(folder.names, policies.folder)
    if (run := policies.runs.get(senses.caller.id)) is None:
        return PolicyStatus(True, installed, "idle")
    counts = run.policy, run.progress.steps, run.progress.frames.limited, run.progress.pauses
    if run.verdict:
        return PolicyStatus(True, installed, "done", *counts, *run.verdict)
    return PolicyStatus(True, installed, "loading" if run.loading else "running", *counts)


@sense
async def policy_action(senses: Senses, args: StepPolicy, policies: PolicyReader, scene: Scene) -> Proposal:
    """What an installed policy would do next. Nothing moves."""

    async def prepare(policy: Policy) -> tuple[steps.Values, str]:
        task = supervisor.task_for(policy, args.task)
        _require_inputs(senses, scene, policy.manifest, args.goal)
        return await _given(senses, scene, policy.manifest, args.goal), task

    purpose = args.name, args.goal, args.task
    step = policies.propose(senses.caller, args.name, purpose, prepare, args.applied or {}, args.reset)
    return Proposal(True, *await step)


async def _run(
    hands: Hands, host: PolicyHost, scene: Scene, args: RunPolicy, manifest: Manifest, task: str, run: Run
) -> Verdict:
    duration_s = args.seconds or manifest.duration_s
    grant = supervisor.narrowed(hands.caller.grant, manifest, args.name, moving=True, fast=args.fast)
    run.progress.could_be_fast = supervisor.has_spare_speed(hands.caller.grant, grant)

    async def look() -> Mapping[str, float]:
        hands.go_on()
        return readings(as_reply(observation(hands.snapshot())))

    async def read(skill: str, arguments: dict[str, Any]) -> Mapping[str, Any]:
        try:
            return await hands.read(skill, arguments)
        except Rejected as rejected:
            raise Refusal("policy.invalid", f"Its check cannot be made. {rejected.detail}") from None

    async with AsyncExitStack() as stack:
        child = await _while_wanted(hands, stack.enter_async_context(host.process(args.name, manifest)))
        given = await _while_wanted(hands, _given(hands, scene, manifest, args.goal))
        judge = judge_for(
            manifest.success, given, task, read, partial(host.ask_operator, hands.caller, args.name)
        )
        await _while_wanted(hands, judge.prepare())
        ttl_s = duration_s + supervisor.TOKEN_GRACE_S
        issued = await stack.enter_async_context(host.token(hands.caller, grant, ttl_s))
        hands.go_on()
        child.send(Connect(issued.token, given, task))
        run.loading = False
        verdict = await supervisor.supervise(
            child, judge, look, run.progress, duration_s, host.settings.step_timeout_s
        )
    with suppress(Refusal, TimeoutError):
        async with asyncio.timeout(_BRAKING_S):
            while any(owner.endswith(f"#{issued.id}") for owner in hands.snapshot().busy.values()):
                await asyncio.sleep(_WATCH_S)
    return await _while_wanted(hands, supervisor.settle(judge, verdict, run.progress))


async def _while_wanted(hands: Hands, work: Coroutine[None, None, T]) -> T:
    """Raises Refusal as soon as the run is cancelled, or the robot stopped."""
    task = asyncio.create_task(work)
    try:
        while not (await asyncio.wait([task], timeout=_WATCH_S))[0]:
            hands.go_on()
        return task.result()
    finally:
        task.cancel()


def _require_inputs(senses: Senses, scene: Scene, manifest: Manifest, goal: Goal | None) -> None:
    supervisor.require_goal(manifest, goal is not None)
    if missing := [name for name in manifest.cameras.values() if name not in scene.vision.cameras]:
        raise no_such_camera(missing[0], scene.vision.cameras)
    needed = [
        "observe",
        *["read_camera"] * bool(manifest.cameras),
        *["locate_object"] * bool(manifest.object),
    ]
    _require_skills(senses, needed)


def _require_skills(senses: Senses, skills: list[str]) -> None:
    for skill in skills:
        if not senses.caller.may(skill):
            detail = (
                f'The policy needs {skill}, which grant "{senses.caller.grant.name}" does not freely allow.'
            )
            raise Refusal(
                "grant.skill", f"{detail} Nothing moved. Ask the operator for a grant that names it."
            )


async def _given(senses: Senses, scene: Scene, manifest: Manifest, goal: Goal | None) -> steps.Values:
    located = await _locate(senses, scene, manifest.object) if manifest.object else {}
    return located | (steps.goal(goal.x, goal.y, goal.z) if goal else {})


async def _locate(senses: Senses, scene: Scene, sought: Sought) -> steps.Values:
    try:
        seen = await locate.locate_object.handler(
            senses, locate.Locate(name=sought.name, surface=sought.surface), scene
        )
    except Rejected as rejected:
        raise Refusal(rejected.code, rejected.detail) from None
    if not isinstance(seen, locate.Located):
        assert isinstance(seen, locate.NotFound)
        raise Refusal(seen.code, seen.detail)
    asked = locate.Transform(x=seen.world.x, y=seen.world.y, z=seen.world.z, arm=sought.arm)
    there = as_reply(await locate.transform_to_arm.handler(senses, asked, scene))
    return steps.located(there["arm_frame"], seen.width_m, seen.height_m)


SKILLS = (record_episode, run_policy, policy_status, policy_action)
