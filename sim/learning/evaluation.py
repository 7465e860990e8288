"""`robotd eval`: a policy through `run_policy`, on a token, judged by MuJoCo and by the referee."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct, to_builtins

from robotd.audit.reading import entries, export
from robotd.audit.verify import verify
from robotd.authority.keys import PUBLIC_NAME, load_public_key
from robotd.client import Client, RobotError
from robotd.client.results import Result
from robotd.common.errors import Refusal, SetupError
from robotd.envelope.capsule import grant_from_capsule, load_grant, to_capsule
from robotd.envelope.grant import Grant
from robotd.envelope.intersection import intersect
from robotd.features.learning.policies import folder as shelf
from robotd.features.learning.policies import supervisor
from robotd.features.learning.policies.manifest import load_manifest
from robotd.trail import events as ev
from sim.errors import SimError
from sim.harness.files import capsule
from sim.learning.curves import bar
from sim.learning.env import CLAMPS
from sim.learning.stage import Stage, staged
from sim.learning.tasks import ARM, task_of

_NAME = "evaluated"
_TOKEN_S = 3600.0


class Trial(Struct):
    """`success` needs both `run_policy`'s word and MuJoCo's. `broken` is by MuJoCo alone."""

    seed: int
    success: bool
    outcome: str
    code: str | None
    detail: str
    broken: list[str]
    steps: int = 0
    clamped: int = 0
    denied: int = 0


class Report(Struct):
    """`violations` counts the referee's findings, of which `findings` has the first."""

    task: str
    trials: list[Trial]
    actions: int
    violations: int
    findings: list[str]

    def _total(self, field: str) -> int:
        return sum(getattr(trial, field) for trial in self.trials)

    def passes(self, share: float) -> bool:
        kept = not self.violations and not any(trial.broken for trial in self.trials)
        return kept and self._total("success") / len(self.trials) >= share

    def to_json(self) -> dict[str, Any]:
        totals = {field: self._total(field) for field in ("success", "steps", "clamped", "denied")}
        return {"version": 1, "seeds": len(self.trials), **totals, **to_builtins(self)}

    def lines(self) -> Iterator[str]:
        for it in self.trials:
            word = "success" if it.success else "unconfirmed" if it.outcome == "reached" else it.outcome
            broken = f" BROKE: {', '.join(it.broken)}." if it.broken else ""
            yield f"seed {it.seed:<4} {word:<11} {it.denied:>3} denied  {it.detail}{broken}"
        steps, denied = self._total("steps"), self._total("denied")
        yield f"Success: {self._total('success')} of {len(self.trials)}."
        yield (
            f"Denied: {denied} of {steps} steps ({100 * denied / max(1, steps):.1f}%). "
            f"Clamped: {self._total('clamped')}."
        )
        yield f"MuJoCo: the grant was broken in {sum(bool(it.broken) for it in self.trials)} of them."
        yield f"Referee: {self.violations} violations in {self.actions} actions."
        yield from self.findings


def evaluate(policy: Path, seeds: Sequence[int], grant_file: Path | None, keep: Path | None) -> Report:
    """Raises SetupError."""
    manifest, grant = load_manifest(policy), grant_from_capsule(capsule(), "simulator")
    task, grant = task_of(manifest), intersect(load_grant(grant_file), grant) if grant_file else grant
    try:
        supervisor.narrowed(grant, manifest, _NAME, moving=True)
    except Refusal as refusal:
        raise SetupError(refusal.detail) from None
    if ARM not in grant.arms or not grant.allows("run_policy"):
        raise SetupError(f"{grant_file} must name run_policy and the {ARM} arm. Add them.")
    if keep and (keep.exists() or not keep.parent.is_dir()):
        raise SetupError(f"{keep} exists, or its folder does not. Give --trail a new file.")
    with tempfile.TemporaryDirectory(prefix="robotd-eval-") as name:
        folder, trials, began_s = Path(name), [], []
        shelf.install(policy, folder / "policies", _NAME)
        try:
            with staged(task, folder) as stage, bar("Evaluating", len(seeds)) as advance:
                for seed in seeds:
                    began_s.append(time.monotonic())
                    trials.append(_trial(stage, grant, seed))
                    advance(1)
        except (SimError, RobotError) as error:
            raise SetupError(
                f"The simulated robot failed at seed {seeds[len(trials) % len(seeds)]}: {error}"
            ) from None
        state = stage.daemon.state_dir
        _count(state, trials, began_s)
        verdict = verify(state, load_public_key(state / PUBLIC_NAME))
        if keep:
            export(state, keep)
    faults = verdict.problems, verdict.violations
    findings = [f"{it.code}: {it.detail}" for found in faults for it in found.first]
    return Report(task.name, trials, verdict.actions, sum(found.count for found in faults), findings)


def _trial(stage: Stage, grant: Grant, seed: int) -> Trial:
    task, daemon = stage.task, stage.daemon
    situation = task.draw(np.random.default_rng(seed))
    stage.set(situation)
    goal = None if task.has_cup else dict(zip("xyz", situation.target_m, strict=True))
    issued = daemon.client.issue_token(f"seed {seed}", to_capsule(grant), _TOKEN_S)
    with Client(daemon.url, issued.token) as caller:
        begun = Result.from_json(caller.call("run_policy", name=_NAME, goal=goal, wait=False))
        result, broken = stage.watch(caller, begun, grant)
    success = result.outcome == "reached" and task.is_done(situation, daemon.sim.truth())
    daemon.client.revoke_token(issued.id)
    return Trial(seed, success, result.outcome, result.code, result.detail, broken)


def _count(state: Path, trials: list[Trial], began_s: list[float]) -> None:
    """The arm's steps, as the trail has them."""
    streams: dict[int, Trial] = {}
    for entry in entries(state):
        match entry.event:
            case ev.Decision(action=action, applied=ev.Applied(kind="arm", mode="follow")):
                streams[action] = trials[int(np.searchsorted(began_s, entry.t)) - 1]
            case ev.Streamed() as second if trial := streams.get(second.action):
                clamped = sum(second.limited.get(code, 0) for code in CLAMPS)
                trial.steps += second.commands
                trial.clamped += clamped
                trial.denied += sum(second.limited.values()) - clamped
