"""The parts of an SO-101 that can meet each other.

The capsules of `kinematics` are too generous for this, since those of a folded arm overlap by centimetres.
So the base, the shoulder and the upper arm are boxes here, and the rest is slim capsules. All were
measured on the meshes of TheRobotStudio's so101_new_calib.urdf, and hold no cable or camera.
"""

from collections.abc import Sequence
from math import cos, radians, sin
from typing import NamedTuple

from robotd.body import kinematics, so101
from robotd.body.geometry import Box, Capsule, segment_box_distance

# From the pan axis, at the height of the arm's origin: the base's foot, its toes and its motor.
_BASE: tuple[Box, ...] = (
    (-0.061, -0.055, -0.003, 0.005, 0.055, 0.016),
    (0.005, -0.043, -0.003, 0.026, 0.043, 0.016),
    (-0.070, -0.025, 0.016, 0.015, 0.025, 0.071),
)
# The same, turning with pan: the shoulder's bracket and the top of its motor.
_SHOULDER: tuple[Box, ...] = (
    (-0.012, -0.026, 0.016, 0.051, 0.026, 0.101),
    (0.018, -0.032, 0.101, 0.043, 0.032, 0.128),
)
# From the lift axis, turning with lift. Its end at that axis counts as the shoulder.
_UPPER_ARM: tuple[Box, ...] = ((-0.012, -0.032, 0.025, 0.012, 0.032, 0.131),)

# The forearm and the wrist can meet the shoulder only with their undersides, so there they are slim too.
_FOREARM_RADIUS_M = 0.017
# In the hand's coordinates: the wrist, the palm's two halves, then the fixed finger's root and tip.
_HAND: tuple[Capsule, ...] = (
    (0.0, 0.0, 0.0, 0.048, 0.0, 0.0, 0.014),
    (0.080, -0.019, -0.010, 0.081, 0.014, -0.010, 0.023),
    (0.080, -0.019, 0.007, 0.081, 0.014, 0.007, 0.023),
    (0.103, -0.024, 0.0, 0.129, -0.018, 0.0, 0.013),
    (0.129, -0.018, 0.0, 0.160, -0.012, 0.0, 0.008),
)
# The same, from the hinge and with the jaw at 0: its fork and its finger.
_JAW: tuple[Capsule, ...] = (
    (0.010, 0.0, -0.014, 0.010, 0.0, 0.014, 0.015),
    (0.025, 0.001, 0.0, 0.075, -0.005, 0.0, 0.010),
)

# Real arms rest with the forearm and the hand on the shoulder: near lift -104°, elbow 97° and wrist 50° to
# 79°, in owners' recordings. Calibrations are off by degrees, so that in these shapes a resting hand may be
# 26 mm inside the shoulder. This much is allowed in the fold, and a quarter of it at the base's toes.
_FOLDED_OVERLAP_M = 0.033
_FOLDED_LIFT_RAD, _FOLDED_ELBOW_RAD = radians(-99), radians(96)
# The hand has a millimetre less for each degree of unfolding. The forearm slides on the shoulder as the
# upper arm rises, so it loses its overlap more slowly, and may always come right up to it.
_HAND_M_PER_RAD, _FOREARM_M_PER_RAD = 0.001 / radians(1), 0.0005 / radians(1)
_FOREARM_LEAST_M = 0.005
_LEFT_REST_RAD = radians(8)  # a choice: more than the stops of two arms differ by

# No gap between these parts closes faster than this many times the fastest link of `kinematics` can move.
PACE = 1.3


class Meeting(NamedTuple):
    """A part of the arm, and the capsules that could hit it, in that part's own frame."""

    part: str
    boxes: tuple[Box, ...]
    capsules: list[Capsule]
    overlap_m: float = 0.0  # that is no collision


def meetings(q: Sequence[float], on_hand: Sequence[Capsule] | None = None) -> list[Meeting]:
    """For the arm's own links or, if it is given, for what is `on_hand` instead."""
    links = kinematics.capsules((0.0, *q[1:]), (-so101.PAN_X, 0.0, 0.0), 0.0, on_hand or _hand(q[5]))
    hand = links[6:] if on_hand else links[7:]
    c, s = cos(q[0]), sin(q[0])
    over_base = [
        (c * ua + s * va, c * va - s * ua, za, c * ub + s * vb, c * vb - s * ub, zb, radius)
        for ua, va, za, ub, vb, zb, radius in (hand if on_hand else links[2:4] + hand)
    ]
    c, s = cos(q[1]), sin(q[1])
    u, z = c * so101.LIFT_U - s * so101.LIFT_Z, s * so101.LIFT_U + c * so101.LIFT_Z
    by_upper_arm = [
        (c * ua - s * za - u, va, s * ua + c * za - z, c * ub - s * zb - u, vb, s * ub + c * zb - z, radius)
        for ua, va, za, ub, vb, zb, radius in hand
    ]
    risen_rad = max(0.0, q[1] - _FOLDED_LIFT_RAD)
    overlap_m = 0.0 if on_hand else max(0.0, _FOLDED_OVERLAP_M - _HAND_M_PER_RAD * unfolded_rad(q))
    found = [
        Meeting("base", _BASE, over_base, overlap_m / 4),
        Meeting("shoulder", _SHOULDER, hand, overlap_m),
        Meeting("upper arm", _UPPER_ARM, by_upper_arm),
    ]
    if not on_hand:  # these two meet the upper arm only where the elbow's range ends
        overlap_m = max(_FOREARM_LEAST_M, _FOLDED_OVERLAP_M - _FOREARM_M_PER_RAD * risen_rad)
        found.append(
            Meeting("shoulder", _SHOULDER, [(*links[2][:6], _FOREARM_RADIUS_M), links[6]], overlap_m)
        )
    return found


def unfolded_rad(q: Sequence[float]) -> float:
    """How far the lift and the elbow together are from where an arm rests."""
    return max(0.0, q[1] - _FOLDED_LIFT_RAD) + max(0.0, _FOLDED_ELBOW_RAD - q[2])


def drags_hand(q: Sequence[float]) -> bool:
    """Whether the hand is still against the shoulder, though the arm has left the pose in which it rests."""
    if not _LEFT_REST_RAD < unfolded_rad(q) < _FOLDED_OVERLAP_M / _HAND_M_PER_RAD:
        return False
    _, boxes, hand, _ = meetings(q)[1]
    return any(segment_box_distance(capsule, box) < capsule[6] for capsule in hand for box in boxes)


def palm_and_fingers(jaw_rad: float) -> tuple[list[Capsule], list[Capsule]]:
    """In the hand's coordinates."""
    _, left, right, root, tip, fork, finger = _hand(jaw_rad)
    return [left, right, fork], [root, tip, finger]


def _hand(jaw_rad: float) -> list[Capsule]:
    c, s, f, x = cos(jaw_rad), sin(jaw_rad), so101.HINGE_F, so101.HINGE_X
    jaw = [
        (f + c * fa - s * xa, x + s * fa + c * xa, ya, f + c * fb - s * xb, x + s * fb + c * xb, yb, radius)
        for fa, xa, ya, fb, xb, yb, radius in _JAW
    ]
    return [*_HAND, *jaw]
