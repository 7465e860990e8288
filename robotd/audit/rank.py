"""Scores runs of one task. Only a run that verifies and is legal gets a place."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from msgspec import Meta, Struct

from robotd.audit.verify import verify
from robotd.body.kinematics import tip
from robotd.common import files
from robotd.common.errors import SetupError
from robotd.common.recent import Recent
from robotd.common.schema import printable, suggest
from robotd.envelope.capsule import load_grant
from robotd.envelope.grant import Grant
from robotd.trail import events as ev
from robotd.trail.integrity import Verdict

_Amount = Annotated[float, Meta(ge=0, le=1e9)]
_MOST_OPEN = 256


class Goal(Struct, frozen=True):
    """One of: `arm` with `at_m` (x, y, z), `arm` with `grip`, or the base's `at_m` (x, y)."""

    name: str
    points: _Amount = 1.0
    arm: str | None = None
    at_m: tuple[float, ...] | None = None
    within_m: _Amount = 0.03
    grip: Literal["held", "empty"] | None = None


class Task(Struct, frozen=True):
    version: Literal[1]
    goals: Annotated[tuple[Goal, ...], Meta(min_length=1, max_length=256)]
    ordered: bool = True
    grant: str | None = None
    cost_per_action: _Amount = 0.0
    cost_per_second: _Amount = 0.0


@dataclass
class Standing:
    """`score` is what the run claims. It counts only if the run has a `place`."""

    run: str
    place: int | None
    score: float
    goals: tuple[str, ...]
    actions: int
    seconds: float
    verdict: Verdict | None
    disqualified: str | None


def load_task(path: Path) -> tuple[Task, Grant | None]:
    """The task, and the grant that it holds every run to. Raises SetupError."""
    task, label = files.load(path, Task, "task"), files.describe("task", path)
    for goal in task.goals:
        shape = (goal.arm is not None, len(goal.at_m or ()), goal.grip is not None)
        if shape not in ((True, 3, False), (True, 0, True), (False, 2, False)):
            raise SetupError(
                f"{label}: goal `{printable(goal.name)}` must have `arm` and an `at_m` of three numbers, "
                "`arm` and `grip`, or only an `at_m` of two numbers for the base."
            )
    if task.grant is None:
        return task, None
    return task, load_grant(files.resolve(task.grant, path.parent, f"{label}: `grant`"))


def rank(task_path: Path, runs: Iterable[Path], key: Ed25519PublicKey | None = None) -> list[Standing]:
    """Best first: by score, then time, then actions. Disqualified runs come last. Raises SetupError."""
    task, rules = load_task(task_path)
    arms: set[str] = set()
    standings = [_stand(task, rules, run, key, arms) for run in runs]
    for goal in task.goals if any(it.verdict and it.verdict.robot for it in standings) else ():
        if goal.arm is not None and goal.arm not in arms:
            raise SetupError(
                f"{files.describe('task', task_path)}: goal `{printable(goal.name)}` names the arm "
                f"`{printable(goal.arm)}`, which no run's robot has. {suggest(goal.arm, sorted(arms))}"
            )
    standings.sort(key=lambda it: (it.disqualified is not None, -it.score, it.seconds, it.actions))
    for place, standing in enumerate(standings, 1):
        standing.place = None if standing.disqualified else place
    return standings


def _stand(
    task: Task, rules: Grant | None, run: Path, key: Ed25519PublicKey | None, arms: set[str]
) -> Standing:
    """Adds the robot's arms to `arms`."""
    score = _Score(task)
    try:
        verdict = verify(run, key, rules=rules, watch=score.take)
    except SetupError as error:
        return Standing(str(run), None, 0.0, (), 0, 0.0, None, str(error))
    arms.update(score.arms)
    why = None
    if fault := verdict.first_fault:
        why = f"event {fault.seq}: {fault.detail} ({fault.code})"
    elif verdict.rotated:
        why = f"{verdict.rotated} of its events were rotated away, so the referee has not seen the whole run"
    elif verdict.first_seq != 1 or verdict.lost:
        why = "part of the run is not in this trail"
    met, actions, seconds = score.signed
    points = sum(task.goals[index].points for index in met)
    points -= task.cost_per_action * actions + task.cost_per_second * seconds
    goals = tuple(task.goals[index].name for index in met)
    return Standing(str(run), None, round(points, 6), goals, actions, round(seconds, 3), verdict, why)


class _Score:
    """Counts only what is signed, since anyone can add to the rest."""

    def __init__(self, task: Task) -> None:
        self.signed: tuple[tuple[int, ...], int, float] = ((), 0, 0.0)
        self.arms: tuple[str, ...] = ()
        self._task = task
        self._met: tuple[int, ...] = ()
        self._open: Recent[int, ev.Applied] = Recent(_MOST_OPEN)
        self._actions, self._seconds = 0, 0.0
        self._last_t: float | None = None

    def take(self, entry: ev.Entry) -> None:
        event = entry.event
        if isinstance(event, ev.Checkpoint):
            self.signed = self._met, self._actions, self._seconds
        elif isinstance(event, ev.Segment):
            self.arms = tuple(event.robot.arms)
        elif isinstance(event, ev.Started):
            self._last_t = None
        elif isinstance(event, ev.Decision | ev.Outcome | ev.Streamed):
            self._seconds += 0.0 if self._last_t is None else max(0.0, entry.t - self._last_t)
            self._last_t = entry.t
            if isinstance(event, ev.Decision):
                self._actions += 1
                self._open[event.action] = event.applied
            elif isinstance(event, ev.Streamed):
                for sample in event.path if event.action in self._open else ():
                    self._offer(self._open[event.action], sample, None)
            elif (applied := self._open.pop(event.action, None)) and event.outcome == "reached":
                self._offer(applied, event.end, event.grip)

    def _offer(self, applied: ev.Applied, sample: ev.Sample, grip: str | None) -> None:
        for index, goal in enumerate(self._task.goals):
            if index in self._met:
                continue
            if _meets(goal, applied, sample, grip):
                self._met += (index,)
            elif self._task.ordered:
                return


def _meets(goal: Goal, applied: ev.Applied, sample: ev.Sample, grip: str | None) -> bool:
    if (goal.arm or "") != applied.arm:
        return False
    if goal.at_m is None:
        return applied.kind == "gripper" and grip == goal.grip
    if goal.arm:
        q = sample.arms.get(goal.arm, ())
        sane = len(q) == 6 and max(map(abs, q)) < 100
        return applied.kind == "arm" and sane and math.dist(tip(q), goal.at_m) <= goal.within_m
    return sample.pose is not None and math.dist(sample.pose[:2], goal.at_m) <= goal.within_m
