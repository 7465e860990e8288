"""When a hand may touch the robot's own boxes: at rest, and on a table once its arm is calibrated.

Each function gives the capsules that must stay out of a box. They are thinner than the hand by as much as
it may seem to go in, so a radius can be negative. The force limit bounds how hard it presses there.
"""

from collections.abc import Sequence
from math import copysign, cos, hypot, radians

from robotd.body import kinematics, own_parts, so101
from robotd.body.description import Arm
from robotd.body.doubt import ArmDoubt
from robotd.body.geometry import Capsule

# How far fingers, or what they hold, may be sent into a table, so that they do reach it: the 5 mm that their
# shapes have to spare, and a guessed 10 mm for what calibration and the gears' play leave.
SINK_M = 0.015
# A choice. Touching the table leaves less doubt than this in the gripper's height; holding a pose, more.
MOST_DOUBT_M = 0.04
# Real arms rest folded with their fingers on what they stand on, or hanging past its edge. By its own
# readings, one real gripper was 22 mm under its table. This radius leaves room for both.
_RESTING_RADIUS_M = -0.03
_UNFOLDED_RAD = radians(25)  # a choice: from here on, the hand has its whole size
_LEAST_REACH_M = kinematics.REACH_M[4][2]  # of the hand, for the two joints that unfold it


def at_rest(q: Sequence[float], links: Sequence[Capsule]) -> tuple[list[Capsule], float]:
    """The four links, and a hand that shrinks as the arm folds. Also how much faster a gap then closes."""
    folded = 1 - own_parts.unfolded_rad(q) / _UNFOLDED_RAD
    if folded <= 0:
        return list(links), 1.0
    hand = [(*it[:6], it[6] + folded * (_RESTING_RADIUS_M - it[6])) for it in links[4:]]
    growth_m = (max(it[6] for it in links[4:]) - _RESTING_RADIUS_M) / _UNFOLDED_RAD
    return [*links[:4], *hand], 1 + growth_m / _LEAST_REACH_M


def on_table(q: Sequence[float], arm: Arm, doubt: ArmDoubt, touches: bool) -> tuple[list[Capsule], float]:
    """The same for a table, where the hand is its slim parts. All keep their doubt as a margin, but for the
    fingers of an arm that `touches`.
    """
    place, level = (arm.mount_m, arm.mount_yaw_rad), doubt.in_height
    palm, fingers = own_parts.palm_and_fingers(q[5])
    if doubt.other_hand:
        capsules = level.capsules(q, *place)
    elif not doubt.roll_known:
        down = -copysign(1, cos(kinematics.pitch(q)))
        hanging = [
            (fa, down * hypot(xa, ya), 0.0, fb, down * hypot(xb, yb), 0.0, radius)
            for fa, xa, ya, fb, xb, yb, radius in palm + fingers
        ]
        capsules = doubt.in_pitch.capsules((*q[:4], so101.ROLL_ZERO_RAD, q[5]), *place, hanging)
    elif touches:
        sunk = kinematics.capsules(q, *place, [(*it[:6], it[6] - SINK_M) for it in fingers])
        capsules = level.capsules(q, *place, palm) + sunk[6:]
    else:
        capsules = level.capsules(q, *place, palm + fingers)
    capsules, pace = at_rest(q, capsules[:4] + (capsules[6:] or capsules[4:]))
    return capsules, pace * own_parts.PACE * level.pace


def may_touch(doubt: ArmDoubt, measured: bool) -> bool:
    """Whether an arm is known well enough. `measured` says that none of its zeros is from a sweep."""
    return measured and doubt.roll_known and not doubt.other_hand and doubt.in_height.most_m <= MOST_DOUBT_M
