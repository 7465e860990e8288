"""What another grant would have done to each recorded motion.

A motion is put to the planner's checks, and then to a copy of the tick, which is followed until it
first decides something else. It can be followed no further: from there the servos would have
answered differently. Each motion is judged from where the robot really was.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Literal

import msgspec
from msgspec.structs import replace

from robotd.audit.flight.replay import Player
from robotd.common.errors import Refusal
from robotd.control import view
from robotd.control.ring_writer import Step
from robotd.control.state import Outputs, State
from robotd.control.tick import Tick
from robotd.envelope import messages as m
from robotd.envelope.grant import Grant
from robotd.envelope.intersection import intersect
from robotd.motion.plan import Plan
from robotd.motion.planner import Planner
from robotd.trail.flight.write import describe

Effect = Literal["same", "refused", "braked", "clamped", "changed"]


class Finding(msgspec.Struct):
    """`time_s` is when the effect shows. Successive commands of a stream that fare alike share one."""

    motion: str
    began_s: float
    effect: Effect = "same"
    time_s: float | None = None
    code: str | None = None
    detail: str = ""
    commands: int = 1
    after_divergence: bool = False


class WhatIf(msgspec.Struct):
    grant: str
    diverges_s: float | None
    motions: list[Finding]


def what_if(player: Player, other: Grant) -> WhatIf:
    """`other` stands in for every caller's grant, inside the recorded ceiling."""
    judge, findings, stream = _Judge(player, other), [], None
    for start, finding in judge.motions():
        if not isinstance(start.motion, m.DriveVelocity):
            findings.append(finding)
        elif stream and (stream.effect, stream.code) == (finding.effect, finding.code):
            stream.commands += 1
        else:
            findings.append(stream := finding)
    first_s = min((finding.time_s for finding in findings if finding.time_s is not None), default=None)
    for finding in findings:
        at_s = math.inf if finding.time_s is None else finding.time_s
        finding.after_divergence = first_s is not None and at_s > first_s
    return WhatIf(other.name, first_s, findings)


def _amounts(grant: Grant, motion: m.Motion) -> dict[str, float] | None:
    """The limits on how fast and how hard, or None if the grant leaves the limb out."""
    name, _, part = m.limb_of(motion).rpartition("_")
    if part == "arm":
        arm = grant.arms.get(name)
        return {"max_velocity_mps": arm.max_velocity_mps, "max_force_n": arm.max_force_n} if arm else None
    if part == "gripper":
        return {"max_grip_force_n": grant.grippers[name]} if name in grant.grippers else None
    if part == "head":
        return {"max_speed_dps": grant.head.max_speed_dps} if grant.head else None
    return {"max_speed_mps": grant.base.max_speed_mps} if grant.base else None


def _refusal(outputs: Outputs | None, start: m.Start) -> m.Result | None:
    results = outputs.results if outputs else ()
    return next((result for result in results if result.id == start.id and result.outcome == "denied"), None)


class _Judge:
    def __init__(self, player: Player, other: Grant) -> None:
        self._player, self._tick = player, Tick(player.robot)
        self._planner = Planner(player.robot.config)
        self._grant = replace(intersect(other, player.robot.config.grant), name=other.name)
        self._packed = msgspec.msgpack.encode(self._grant)

    def motions(self) -> Iterator[tuple[m.Start, Finding]]:
        for run in self._player.runs:
            tick, state = Tick(self._player.robot), run.state()
            steps = [step for step in run.steps if step.outputs]
            starts = [job.start for job in state.jobs().values()]  # under way when the recording begins
            for index, step in enumerate(steps):
                starts += [intent for intent in step.inputs.intents if isinstance(intent, m.Start)]
                for start in starts:
                    yield start, self._judge(start, state, steps[index:])
                starts = []
                tick.step(state, step.inputs)

    def _time_s(self, step: Step) -> float:
        return round(step.inputs.now_s - self._player.stopped_s, 3)

    def _judge(self, start: m.Start, state: State, steps: Sequence[Step]) -> Finding:
        finding = Finding(describe(start.motion), began_s := self._time_s(steps[0]))
        was_refused = _refusal(steps[0].outputs, start)
        try:
            plan = self._admit(start, state)
        except Refusal as refusal:
            if was_refused:
                return replace(finding, detail="It was refused in the recording too.")
            return replace(
                finding, effect="refused", time_s=began_s, code=refusal.code, detail=refusal.detail
            )
        followed = self._follow(finding, start, state, steps)
        # A request that was recorded as already clamped sits on its limit, give or take rounding.
        cuts = [
            f"{name} {cut.requested:.3g} becomes {cut.applied:.3g}"
            for name, cut in (plan.clamped.items() if plan else ())
            if self._grant.name in cut.limit and abs(cut.requested - cut.applied) > 1e-3
        ]
        if cuts and not was_refused and followed.effect != "refused":
            return replace(finding, effect="clamped", time_s=began_s, detail=f"Its {', '.join(cuts)}.")
        return followed

    def _admit(self, start: m.Start, state: State) -> Plan | None:
        """The gateway's checks. An arm's request is not recorded, only its path, which the tick checks."""
        motion, grant, planner = start.motion, self._grant, self._planner
        if _amounts(grant, motion) is None:
            raise Refusal(
                "grant.limb", f"The grant does not cover the {m.limb_of(motion).replace('_', ' ')}."
            )
        if state.latch.state != "enabled":
            return None
        snapshot = view.snapshot(self._tick.context(state))
        if isinstance(motion, m.DriveTo):
            place = (motion.x, motion.y, motion.heading)
            return planner.drive_to(grant, snapshot, *place, motion.speed_mps, motion.reverse)
        if isinstance(motion, m.DriveVelocity):
            return planner.drive_velocity(grant, snapshot, motion.vx, motion.vy, motion.omega, start.operator)
        if isinstance(motion, m.HeadMove):
            angles = (motion.pan_rad, motion.tilt_rad, motion.speed_radps)
            return planner.head_to(grant, snapshot, *(round(math.degrees(angle), 9) for angle in angles))
        if isinstance(motion, m.GripperMove) and motion.grasp:
            return planner.grasp(grant, snapshot, motion.arm, motion.force_n)
        return None

    def _follow(self, finding: Finding, start: m.Start, real: State, steps: Sequence[Step]) -> Finding:
        state = msgspec.msgpack.decode(msgspec.msgpack.encode(real), type=State)
        limb = m.limb_of(start.motion)
        if (job := state.jobs().get(limb)) and job.start.id == start.id:
            job.start = replace(job.start, grant=self._packed)
            if (name := limb.removesuffix("_arm")) != limb and not job.limp:
                arm = state.arms[name]
                arm.grant, arm.max_force_n = self._packed, self._grant.arms[name].max_force_n
        for step in steps:
            intents = [replace(start, grant=self._packed) if i is start else i for i in step.inputs.intents]
            before = state.jobs().get(limb)
            outputs = self._tick.step(state, replace(step.inputs, intents=intents))
            job = next((j for j in (state.jobs().get(limb), before) if j and j.start.id == start.id), None)
            assert step.outputs
            # The wording of a result names its grant, so only outcomes and codes are compared.
            was, now = ([(r.id, r.outcome, r.code) for r in o.results] for o in (step.outputs, outputs))
            if outputs.packets != step.outputs.packets or was != now:
                finding = replace(finding, time_s=self._time_s(step))
                if refused := _refusal(outputs, start):
                    return replace(finding, effect="refused", code=refused.code, detail=refused.detail)
                if job and job.ending and job.ending[0] in ("killed", "stalled"):
                    return replace(finding, effect="braked", code=job.ending[1], detail=job.ending[2])
                return self._by_amounts(finding, start, state)
            if job is None:
                break
        return finding

    def _by_amounts(self, finding: Finding, start: m.Start, state: State) -> Finding:
        was = _amounts(msgspec.msgpack.decode(start.grant, type=Grant), start.motion) or {}
        now = _amounts(self._grant, start.motion) or {}
        tighter = [f"{key} is {now[key]:g}, not {was[key]:g}" for key in was if now[key] < was[key]]
        if tighter:
            return replace(finding, effect="clamped", detail=f"Its {'; '.join(tighter)}.")
        if isinstance(start.motion, m.ArmPath) and state.arms[start.motion.arm].allowance:
            return replace(finding, effect="clamped", detail="It begins outside the grant, so it creeps.")
        return replace(finding, effect="changed", detail="The servos would have been told something else.")
