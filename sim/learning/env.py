"""The Gymnasium environment: the daemon's own tick, on the emulator's bytes and the simulator's clock."""

import math
import os
from collections.abc import Sequence
from typing import Any

import gymnasium
import msgspec
import numpy as np
from msgspec.structs import replace

from robotd.client.readings import readings
from robotd.common.errors import Refusal
from robotd.envelope.capsule import load_grant
from robotd.envelope.grant import Grant
from robotd.envelope.intersection import intersect
from robotd.envelope.messages import SLOWED
from robotd.features.learning.policies import steps
from robotd.features.learning.policies.evidence import Evidence
from robotd.features.learning.policies.manifest import check, limb_of
from robotd.features.picking.grasps import between_fingers, to_floor
from robotd.skills.sensing import observation
from sim.errors import SimError
from sim.harness.lockstep import Lockstep
from sim.harness.streaming import stream
from sim.learning.tasks import ARM, LIFTED_M, Array, Situation, full_scale, task_named
from sim.scene import CUP_HEIGHT_M, CUP_RADIUS_M

Info = dict[str, Any]

# These cut an amount. Every other limit keeps a limb from a place, and counts as a denial.
CLAMPS = (SLOWED, "floor.joint_range")

_LOCATING_ERROR_M = 0.002  # a standard deviation on each axis; `make scenes` measures 2 to 3 mm in all
_SUCCESS_REWARD, _DENIAL_COST, _STOP_COST = 10.0, 0.5, 50.0
_COST_PER_M, _EMPTY_HAND_COST = 2.0, 0.2


class FetchEnv(gymnasium.Env[Array, Array]):
    """Every episode starts a new robot, enabled and in its rest pose.

    `grant`, or its file, narrows the simulator's ceiling. `observation` and `action` replace the task's keys.
    """

    def __init__(
        self,
        task: str = "lift",
        grant: Grant | str | os.PathLike[str] | None = None,
        observation: Sequence[str] | None = None,
        action: Sequence[str] | None = None,
    ) -> None:
        self.task = task_named(task)
        self._narrower = load_grant(grant) if isinstance(grant, str | os.PathLike) else grant
        manifest = self.task.manifest
        keys = tuple(action or manifest.action)
        self.manifest = manifest = replace(
            manifest,
            observation=tuple(observation or manifest.observation),
            action=keys,
            relative=tuple(key for key in keys if key.endswith(".pos")),
        )
        check(manifest, "the environment")
        self._scale = full_scale(keys)
        self.action_space = gymnasium.spaces.Box(-1, 1, (len(keys),))
        # No joint's angle or speed is beyond this, in degrees.
        self.observation_space = gymnasium.spaces.Box(-720, 720, (len(manifest.observation),))
        self._running = False

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        """`options["situation"]` takes the place of a drawn one."""
        super().reset(seed=seed)
        task, success = self.task, self.manifest.success
        assert success
        self.situation: Situation = (options or {}).get("situation") or task.draw(self.np_random)
        self.robot = robot = Lockstep(start_pose=task.pose, scene=task.scene(self.situation))
        if (enabled := robot.enable()).outcome != "reached":
            raise SimError(enabled.detail)
        self.grant = robot.grant
        for narrower in filter(None, (self._narrower, self.situation.grant)):
            self.grant = intersect(narrower, self.grant)
        self._given = steps.goal(*self.situation.target_m)
        if task.has_cup:
            seen = self.np_random.normal(self.situation.target_m, _LOCATING_ERROR_M)
            self._given = steps.located(dict(zip("xyz", seen, strict=True)), 2 * CUP_RADIUS_M, CUP_HEIGHT_M)
        self._evidence = Evidence(success, self._given)
        self._applied: steps.Values = {}
        self._steps, self._running = 0, True
        return self._observe(), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, Info]:
        """Raises ValueError, with nothing moved, for an action that is not one finite number a key."""
        if not self._running:
            raise gymnasium.error.ResetNeeded("No episode is under way. Call reset().")
        if np.shape(action) != self._scale.shape or not np.isfinite(action).all():
            raise ValueError(f"An action is one finite number for each of {', '.join(self.manifest.action)}.")
        output = (np.clip(action, -1, 1) * self._scale).tolist()
        wanted = steps.action(self.manifest, output, self._now, self._applied)
        applied, limits = self._apply(wanted)
        clamped = {limb: code for limb, code in limits.items() if code in CLAMPS}
        denied = {limb: code for limb, code in limits.items() if code not in CLAMPS}
        self._applied |= applied
        self._steps += 1
        seen, truth = self._observe(), self.robot.rig.truth()

        shown = self._evidence.shown(self._now, self._elapsed_s)
        success = shown and self.task.is_done(self.situation, truth)
        stopped = self._snapshot.state != "enabled"
        reward = _SUCCESS_REWARD * success - _DENIAL_COST * bool(denied) - _STOP_COST * stopped
        ended = shown or stopped
        cut_short = not ended and self._elapsed_s >= self.manifest.duration_s
        self._running = not (ended or cut_short)
        info = {"applied": applied, "clamped": clamped, "denied": denied, "is_success": success}
        return seen, reward - self._shortfall(truth), ended, cut_short, info

    @property
    def _elapsed_s(self) -> float:
        return self._steps / self.manifest.rate_hz

    def _apply(self, wanted: steps.Values) -> tuple[steps.Values, dict[str, str]]:
        """Send it, and let the step's time pass."""
        robot, until_s = self.robot, self.robot.now_s + 1 / self.manifest.rate_hz
        try:
            applied, limits = stream(robot, wanted, self.grant)
        except Refusal as refusal:
            applied, limits = {}, dict.fromkeys(map(limb_of, wanted), refusal.code)
        robot.run(until_s - robot.now_s)
        return applied, limits

    def _observe(self) -> Array:
        self._snapshot = self.robot.snapshot()
        self._now = readings(msgspec.to_builtins(observation(self._snapshot)))
        try:
            values = steps.observation(self.manifest, self._now, self._given, self._applied, self._elapsed_s)
        except Refusal as refusal:
            self._running = False
            raise SimError(refusal.detail) from None
        return np.array(values, "f")

    def _shortfall(self, truth: Info) -> float:
        arm = truth["arms"][ARM]
        if not self.task.has_cup:
            return _COST_PER_M * math.dist(arm["gripper_m"], self.situation.target_m)
        cup_m, base = truth["cup"]["position_m"], truth["base"]
        place, fingers = (base["x"], base["y"], base["heading"]), self._snapshot.arms[ARM].joints_rad
        fingers_m = to_floor(self.robot.robot.body.arms[ARM], place, between_fingers(fingers))
        to_rise_m = max(0.0, self.task.on_floor(self.situation.target_m)[2] + 2 * LIFTED_M - cup_m[2])
        return _COST_PER_M * (math.dist(fingers_m, cup_m) + to_rise_m) + _EMPTY_HAND_COST * (
            not arm["holds_cup"]
        )
