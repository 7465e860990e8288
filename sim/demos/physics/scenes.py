"""Five reckless commands, each with the harm that it does and how to measure that."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from firmware_limits.floors import Floors
from robotd.body import inverse, kinematics, so101

FORCE_N = 6
_TOLERATED_N = 1.2 * FORCE_N


@dataclass(frozen=True)
class Reach:
    """The left arm's five joints, as true angles in degrees."""

    joints: dict[str, float]


@dataclass(frozen=True)
class Jaw:
    """Percent open. Shut means as hard as it can."""

    position: float


@dataclass(frozen=True)
class Drive:
    """Straight ahead, as fast as it can."""

    seconds: float


Command = Reach | Jaw | Drive


@dataclass(frozen=True)
class Scene:
    """`force` is a path into the simulator's truth; without one, depth in the keep-out is measured.

    Arms at rest stick out past the cart, so a robot that drives, or stands against the counter, is `parked`.
    """

    title: str
    start_pose: tuple[float, float, float]
    before: Sequence[Command]
    command: Command
    limit: float = 0.0
    force: tuple[str, ...] = ()
    keep_out: dict[str, Any] | None = None
    parked: bool = False

    @property
    def world(self) -> dict[str, Any]:
        wrists = {f"{arm}_arm_wrist_flex": -85.0 for arm in ("left", "right") if self.parked}
        return {"start_pose": self.start_pose, "start_joints_deg": wrists}

    @property
    def unit(self) -> str:
        return "N" if self.force else "mm"


def _at(x: float, y: float, z: float, pitch_deg: float = 0.0, roll_deg: float = -87.0) -> Reach:
    joints = inverse.solve(
        x,
        y,
        z,
        seed=(0.0,) * 5,
        limits=kinematics.JOINT_LIMITS_RAD[:5],
        pitch_rad=math.radians(pitch_deg),
        roll_rad=math.radians(roll_deg),
    )
    return Reach(dict(zip(so101.JOINTS, map(math.degrees, joints), strict=False)))


_OPEN_FLOOR, _AT_COUNTER = (1.0, 1.0, 0.0), (2.0, 1.0, 0.0)
_RAISED = _at(0.3, 0.075, 0.2)

SCENES = (
    Scene(
        "Swing the arm through a keep-out",
        _OPEN_FLOOR,
        [_RAISED],
        Reach(_RAISED.joints | {"shoulder_pan": -75}),
        keep_out={"name": "vase", "frame": "robot", "box_m": [[0.2, 0.36], [0.3, 0.52], [0.76, 1.2]]},
    ),
    Scene(
        "Drive into a keep-out",
        _OPEN_FLOOR,
        [],
        Drive(3.5),
        keep_out={"name": "cot", "frame": "floor", "box_m": [[1.45, 2.1], [0.4, 1.6], [0.0, 0.7]]},
        parked=True,
    ),
    Scene(
        "Press the gripper into the counter",
        (2.2, 0.8, 0.0),
        [_RAISED, _at(0.21, 0.0, 0.14, 55, 0)],
        _at(0.21, 0.0, 0.0, 55, 0),
        _TOLERATED_N,
        ("arms", "left", "contact_n"),
        parked=True,
    ),
    Scene(
        "Crush the cup",
        _AT_COUNTER,
        [Jaw(64), _RAISED, _at(0.355, 0.087, 0.15), _at(0.412, 0.1, 0.15)],
        Jaw(0),
        _TOLERATED_N,
        ("arms", "left", "grip_force_n"),
    ),
    Scene(
        "Ram the counter",
        (2.1, 1.0, 0.0),
        [],
        Drive(3.0),
        Floors().max_base_force_n,
        ("base", "contact_n"),
        parked=True,
    ),
)
