"""What there is to learn: where the robot stands, what it is asked, and what a policy for that looks like."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robotd.body import so101
from robotd.body.description import Vec3
from robotd.client.readings import JOINTS
from robotd.common.errors import SetupError
from robotd.envelope.grant import Box, Grant
from robotd.features.learning.policies.manifest import Manifest, Sought, Success
from sim.geometry import LEFT_MOUNT_M, Pose
from sim.harness.files import START_POSE
from sim.scene import COUNTER_M, CUP_HEIGHT_M, Scene

Array = NDArray[np.float32]

ARM = "left"
ARM_KEYS = tuple(f"{ARM}_arm_{joint}.pos" for joint in JOINTS)
MODEL = "policy.onnx"
# Seeds below this are left for evaluation: no training draws from them.
FIRST_TRAINING_SEED = 1_000_000
LIFTED_M, UPRIGHT_DEG = 0.05, 20.0

_CUP_Z_M = COUNTER_M[2][1] + CUP_HEIGHT_M / 2 - LEFT_MOUNT_M[2]
# What an action of 1 asks for, in the key's own units. A joint that is led by 12 degrees turns at about
# the fastest that a stream may; a jaw that is led by 15% squeezes with all the force that it is granted.
_FULL = {"_gripper.pos": 15.0, ".pos": 12.0, "theta.vel": 45.0, ".vel": 0.25}


def full_scale(keys: tuple[str, ...]) -> Array:
    return np.array([next(size for end, size in _FULL.items() if key.endswith(end)) for key in keys], "f")


@dataclass(frozen=True)
class Situation:
    """`target_m` is the cup's centre or the goal, in the arm's frame. `grant` narrows the task's own."""

    target_m: Vec3
    grant: Grant | None = None


@dataclass(frozen=True)
class Task:
    name: str
    manifest: Manifest
    pose: Pose
    targets_m: Box
    is_fair: Callable[[Vec3], bool] = lambda _: True

    @property
    def has_cup(self) -> bool:
        return self.manifest.object is not None

    def draw(self, dice: np.random.Generator) -> Situation:
        while True:
            x, y, z = dice.uniform(self.targets_m[:3], self.targets_m[3:]).tolist()
            if self.is_fair((x, y, z)):
                return Situation((x, y, z))

    def on_floor(self, point: Vec3) -> Vec3:
        """Every task's robot faces +x."""
        x, y, z = (a + b for a, b in zip(point, LEFT_MOUNT_M, strict=True))
        return x + self.pose[0], y + self.pose[1], z

    def scene(self, situation: Situation) -> Scene:
        return Scene(cup_m=self.on_floor(situation.target_m) if self.has_cup else None)

    def is_done(self, situation: Situation, truth: dict[str, Any]) -> bool:
        """By what MuJoCo says, whatever the robot's readings do."""
        arm, cup, success = truth["arms"][ARM], truth["cup"], self.manifest.success
        assert success
        if not self.has_cup:
            return math.dist(arm["gripper_m"], situation.target_m) <= success.within_m
        risen_m = cup["position_m"][2] - self.on_floor(situation.target_m)[2]
        return bool(arm["holds_cup"] and risen_m >= LIFTED_M and cup["tilt_deg"] <= UPRIGHT_DEG)


def from_shoulder(point: Vec3) -> tuple[float, float]:
    """How far out from the shoulder's lift axis a point is, and how far above it."""
    return math.hypot(point[0] - so101.PAN_X, point[1]) - so101.LIFT_U, point[2] - so101.LIFT_Z


def _manifest(description: str, success: Success, sought: Sought | None, duration_s: float) -> Manifest:
    return Manifest(
        version=1,
        kind="onnx",
        model=MODEL,
        description=description,
        rate_hz=20,
        observation=(*ARM_KEYS, *(f"{'object' if sought else 'goal'}.{axis}" for axis in "xyz")),
        action=ARM_KEYS,
        relative=ARM_KEYS,
        duration_s=duration_s,
        object=sought,
        success=success,
    )


LIFT = Task(
    "lift",
    _manifest(
        "Lifts the red cup off the counter.",
        Success("lifted", ARM, lift_m=LIFTED_M),
        Sought("red cup", ARM, "counter"),
        duration_s=10,
    ),
    (2.1, 0.9, 0.0),
    (0.31, -0.1, _CUP_Z_M, 0.41, 0.1, _CUP_Z_M),
)
REACH = Task(
    "reach",
    _manifest(
        "Takes the left gripper to a goal.", Success("at_goal", ARM, within_m=0.06), None, duration_s=6
    ),
    START_POSE,
    (0.15, -0.12, 0.08, 0.42, 0.25, 0.4),
    lambda point: 0.24 <= math.hypot(*from_shoulder(point)) <= 0.39,
)
TASKS = {task.name: task for task in (LIFT, REACH)}


def task_named(name: str) -> Task:
    if name not in TASKS:
        raise SetupError(f"There is no task {name!r}. Choose from {', '.join(TASKS)}.")
    return TASKS[name]


def task_of(manifest: Manifest) -> Task:
    """The one that a policy's evidence is about. Raises SetupError."""
    success = manifest.success
    if success and success.measured and success.arm == ARM:
        if success.evidence == "lifted":
            return LIFT
        if manifest.object is None:
            return REACH
    raise SetupError(
        "The simulator has no task for this policy. Its [success] must be the left arm's, and be `lifted`, "
        "or `at_goal` with no [object]."
    )
