"""What a trail's denials teach: the situations to practise, and a teacher that keeps out of their way."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import reduce
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from robotd.audit.reading import entries
from robotd.audit.verify import verify
from robotd.body import kinematics
from robotd.body.description import Vec3
from robotd.body.kinematics import tip
from robotd.body.load import gripped
from robotd.common.errors import SetupError
from robotd.envelope.bounds import KEEP_OUT_MARGIN_M, Breaches, Envelope, worsened
from robotd.envelope.grant import Grant, KeepOut
from robotd.envelope.intersection import intersect
from robotd.features.navigation.floor import relative
from robotd.features.picking.grasps import between_fingers
from robotd.motion.plan import world_of
from robotd.trail import events as ev
from sim.learning.env import FetchEnv
from sim.learning.episodes import Actor
from sim.learning.expert import pose_of
from sim.learning.tasks import ARM, ARM_KEYS, FIRST_TRAINING_SEED, Array, Situation, Task, full_scale
from sim.scene import CUP_MASS_KG

_CODES = {"grant.workspace", "grant.keep_out"}
_MOST = 500  # the newest are kept
_CAUTION_M = 0.012  # more than the network errs by
_GRIPPING_RAD, _AROUND_M = 0.7, 0.06  # with the jaw this shut and this near the cup, it counts as held
_RETREAT_M = 0.04  # a step back is the whole of the step forward at this depth
_HALVINGS = 5
_LIFTING_NM_PER_RAD = 7.7  # of a goal's lead, for a 12 V servo at the default gain
_CUP_N = 9.81 * CUP_MASS_KG
_FULL = full_scale(ARM_KEYS)


def situations(trail: Path, task: Task) -> list[Situation]:
    """One for each second of a stream that was held back, and each refused `move_arm`. Raises SetupError."""
    if verify(trail, referee=False).problems.count:
        raise SetupError(f"{trail} has been altered or damaged. See `robotd trail verify {trail}`.")
    found = []
    try:
        for grant, where, point in _denials(trail, task):
            if ARM in grant.arms and (placed := _carried(grant, where)):
                x, y, z = np.clip(point, task.targets_m[:3], task.targets_m[3:]).tolist()
                found.append(Situation((x, y, z), placed))
                del found[:-_MOST]
    except (LookupError, TypeError, ValueError):
        raise SetupError(f"{trail} has incomplete events. See `robotd trail verify {trail}`.") from None
    if not found:
        raise SetupError(
            f"In {trail}, no workspace or keep-out ever held the {ARM} arm back, so there is nothing to "
            "learn from. Give the trail of a run that had denials."
        )
    return found


def _denials(trail: Path, task: Task) -> Iterator[tuple[Grant, ev.Sample, Vec3]]:
    """The grant that applied, the robot as last measured, and the point that was wanted."""
    ceiling, last = Grant("none"), ev.Sample(0.0)
    grants: dict[str, Grant] = {}
    callers: dict[str, str] = {}
    streams: dict[int, Grant] = {}
    goal: Vec3 | None = None

    def granted(digest: str | None) -> Grant:
        return intersect(grants.get(digest or "", ceiling), ceiling)

    for entry in entries(trail):
        match entry.event.event if isinstance(entry.event, ev.Carried) else entry.event:
            case ev.Started(ceiling=newer) | ev.Segment(ceiling=newer) | ev.Reloaded(ceiling=newer):
                ceiling = newer
            case ev.Granted(digest, grant):
                grants[digest] = grant
            case ev.TokenChanged(id=caller, grant=str(digest)):
                callers[caller] = digest
            case ev.Called(skill="run_policy", args=args):
                goal = None if task.has_cup else _point(args.get("goal"))
            case ev.Decision() as decision:
                callers[decision.actor.id], last = decision.grant, decision.start
                if (decision.applied.kind, decision.applied.arm) == ("arm", ARM):
                    streams[decision.action] = granted(decision.grant)
            case ev.Outcome() as outcome:
                streams.pop(outcome.action, None)
                last = outcome.end
            case ev.Streamed() as second if second.action in streams:
                last = second.path[-1] if second.path else last
                if _CODES & second.limited.keys() and ARM in last.arms:
                    there = (between_fingers if task.has_cup else tip)(last.arms[ARM])
                    yield streams[second.action], last, goal or there
            case ev.Refused(caller, _, code, _, args) if code in _CODES and args.get("arm", ARM) == ARM:
                if point := _point(args):
                    yield granted(callers.get(caller)), last, point


def _point(args: object) -> Vec3 | None:
    match args:
        case {"x": float(x) | int(x), "y": float(y) | int(y), "z": float(z) | int(z)}:
            return x, y, z
    return None


def _carried(grant: Grant, where: ev.Sample) -> Grant | None:
    """Its keep-outs as they lay around the robot, since the simulator's stands elsewhere."""
    zones = []
    for zone in grant.keep_out:
        if zone.frame == "floor":
            if where.pose is None:
                return None
            x0, y0, z0, x1, y1, z1 = zone.box_m
            corners = itertools.product((x0, x1), (y0, y1))
            xs, ys = zip(*(relative(where.pose, x, y) for x, y in corners), strict=True)
            pad = where.doubt_m
            box = min(xs) - pad, min(ys) - pad, z0, max(xs) + pad, max(ys) + pad, z1
            zone = KeepOut(zone.name, "robot", box)
        zones.append(zone)
    return replace(grant, keep_out=tuple(zones), grippers={ARM: grant.grippers.get(ARM, math.inf)})


def _lifting_goal(q: Sequence[float], load_n: float) -> list[float]:
    """The goals that lift an arm here. They too must be inside the grant, and are up to 10 cm higher."""
    gravity_nm, columns = kinematics.statics(q[:5])
    goal = list(q)
    for joint in (1, 2):  # the wrist turns the other way, to keep the hand level
        goal[joint] += (gravity_nm[joint] + load_n * columns[joint][2]) / _LIFTING_NM_PER_RAD
    return goal


class Restrained:
    """Acts as `actor` does, short of every situation's bounds at once: a policy cannot see its grant."""

    def __init__(self, actor: Actor, env: FetchEnv, met: Sequence[Situation]) -> None:
        env.reset(seed=FIRST_TRAINING_SEED)
        grant = reduce(intersect, (it.grant for it in met if it.grant), env.grant)
        if ARM not in grant.arms:
            raise SetupError(
                "The trail's grants have no workspace in common. Export the part with one grant."
            )
        arm = grant.arms[ARM]
        x0, y0, z0, x1, y1, z1 = np.add(arm.workspace_m, np.repeat([_CAUTION_M, -_CAUTION_M], 3)).tolist()
        grant = replace(grant, arms={ARM: replace(arm, workspace_m=(x0, y0, z0, x1, y1, z1))})
        self._actor, self._envelope = actor, Envelope(env.robot.robot, grant)
        self._world, self._has_cup = world_of(env.robot.snapshot()), env.task.has_cup

    def __call__(self, observation: Array) -> Array:
        action = self._actor(observation)
        now = self._breaches(observation, action, 0.0)
        if not (key := worsened(self._breaches(observation, action, 1.0), now)):
            return action
        share = -min(1.0, now.get(key, 0.0) / _RETREAT_M)
        for halving in range(1, 1 + _HALVINGS * (key not in now)):
            if not worsened(self._breaches(observation, action, share + 0.5**halving), now):
                share += 0.5**halving
        action[:5] *= share
        return action

    def _breaches(self, observation: Array, action: Array, share: float) -> Breaches:
        q = pose_of((observation[:6] + share * action * _FULL).tolist())
        world, now = self._world, pose_of(observation.tolist())
        near_m = math.dist(kinematics.tip(now)[:2], observation[6:8].tolist())
        if holds := self._has_cup and now[5] < _GRIPPING_RAD and near_m < _AROUND_M:
            world = world._replace(loads={ARM: gripped(now, None)})
        found = dict(self._envelope.arm_breaches(ARM, q, world, "lesson", KEEP_OUT_MARGIN_M + _CAUTION_M))
        goal = _lifting_goal(q, _CUP_N * holds)
        for key, depth_m in self._envelope.arm_breaches(
            ARM, goal, self._world, "its goal", _CAUTION_M
        ).items():
            found[key] = max(depth_m, found.get(key, 0.0))
        return {key: depth_m for key, depth_m in found.items() if key.startswith(("workspace", "keep_out"))}
