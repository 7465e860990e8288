"""The scripted expert. It keeps no state and sees what a policy sees, so it can label any observation.

Each phase fades into the next, since a network cannot copy a jump.
"""

import math
from collections.abc import Sequence

import numpy as np

from robotd.body import inverse, kinematics, so101
from robotd.common.errors import Refusal
from robotd.features.navigation.floor import ahead, relative
from robotd.features.picking.grasps import ROLLS_DEG
from sim.learning.tasks import ARM_KEYS, Array, Task, from_shoulder, full_scale
from sim.scene import CUP_RADIUS_M

_FULL = full_scale(ARM_KEYS)
_ROLL_RAD = math.radians(ROLLS_DEG[0])  # the fixed finger passes on the cup's left
_SHUT_RAD, _WIDEST_RAD = kinematics.JOINT_LIMITS_RAD[5]
_ELBOW_UP = (0.0, -0.5, 0.8, -0.3, _ROLL_RAD)
_ANY_ANGLE = [(-2.6, 2.6)] * 5
# These are choices, tried only on the simulator. The jaw meets the cup at 0.57 rad.
_OPEN_RAD, _SQUEEZING_RAD, _CLOSING_IN_RAD = 1.1, 0.2, (0.7, 0.6)
_STAND_OFF_M, _PAST_CENTRE_M = 0.06, 0.006
_CLEARANCE_M, _TOUCHING_M = 0.014, 0.002
_GRIP_M, _RISE_M = 0.005, 0.11  # above the cup's centre


def pose_of(observation: Sequence[float]) -> tuple[float, ...]:
    """Five joints and the jaw, in radians."""
    return *map(math.radians, observation[:5]), _SHUT_RAD + observation[5] / 100 * (_WIDEST_RAD - _SHUT_RAD)


def act(task: Task, observation: Array) -> Array:
    """The environment's action. Where it knows no way on, it stays still."""
    seen = observation.tolist()
    q = pose_of(seen)
    try:
        wanted = (_lift if task.has_cup else _reach)(q, *seen[6:9])
    except Refusal:
        return np.zeros(len(ARM_KEYS), "f")
    turns = np.degrees(np.subtract(wanted[:5], q[:5])) / _FULL[:5]
    size = float(np.linalg.norm(turns)) + 1e-9
    jaw = 100 * (wanted[5] - q[5]) / (_WIDEST_RAD - _SHUT_RAD) / _FULL[5]
    return np.array([*turns * math.tanh(size) / size, math.tanh(jaw)], "f")


def _solve(x: float, y: float, z: float, pitch_rad: float) -> tuple[float, ...]:
    q = inverse.solve(x, y, z, seed=_ELBOW_UP, limits=_ANY_ANGLE, pitch_rad=pitch_rad, roll_rad=_ROLL_RAD)
    return tuple(
        min(high - 0.02, max(low + 0.02, angle))
        for angle, (low, high) in zip(q, kinematics.JOINT_LIMITS_RAD, strict=False)
    )


def _reach(q: Sequence[float], x: float, y: float, z: float) -> tuple[float, ...]:
    out_m, up_m = from_shoulder((x, y, z))
    return *_solve(x, y, z, -math.atan2(up_m, out_m)), 0.0


def _lift(q: Sequence[float], x: float, y: float, z: float) -> tuple[float, ...]:
    """Line up short of the cup with the jaw open, slide in level, close, and rise."""
    beside = math.atan2(CUP_RADIUS_M + _TOUCHING_M + so101.TIP_X, math.hypot(x - so101.PAN_X, y))
    cup = x, y, math.atan2(y, x - so101.PAN_X) + beside
    tip = kinematics.tip(q)
    forward_m, left_m = relative(cup, *tip[:2])
    astray_m = math.hypot(left_m - CUP_RADIUS_M - _CLEARANCE_M, (tip[2] - z - _GRIP_M) / 2.5)
    lined_up = _fade(astray_m, 0.03, 0.008) * _fade(q[5], 0.6, 0.9)
    going_in = max(lined_up, _fade(forward_m, -0.045, -0.025))
    staying_shut = _fade(q[5], 0.8, 0.65) * _fade(forward_m, -0.05, -0.035)
    around = max(_fade(forward_m, -0.02, -0.004), staying_shut)
    holding = around * _fade(q[5], *_CLOSING_IN_RAD)

    depth_m = _mix(-_STAND_OFF_M, _PAST_CENTRE_M, going_in)
    wide_m = CUP_RADIUS_M + _mix(_CLEARANCE_M, _TOUCHING_M, around)
    joints = _solve(*ahead(cup, depth_m, wide_m)[:2], z + _GRIP_M + holding * _RISE_M, -0.1 * holding)
    return *joints, _mix(_OPEN_RAD, _SQUEEZING_RAD, around)


def _fade(value: float, none_at: float, all_at: float) -> float:
    share = min(1.0, max(0.0, (value - none_at) / (all_at - none_at)))
    return share * share * (3 - 2 * share)


def _mix(first: float, second: float, share: float) -> float:
    return first + share * (second - first)
