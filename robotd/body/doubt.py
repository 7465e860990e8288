"""Where an arm may truly be, given the doubt in its joints' zeros.

These are bounds, not averages. The three pitching joints move the gripper in one plane, so their shares add
up; the pan moves it across that plane.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import product
from math import ceil, cos, dist, hypot, pi, prod, radians, sin, sqrt
from typing import Self

from robotd.body import kinematics, so101
from robotd.body.description import Vec3
from robotd.body.geometry import Capsule
from robotd.body.zeros import MOST_DOUBT_DEG, Zero

_MOST_RAD = radians(MOST_DOUBT_DEG)
_UPPER_ARM_M, _FOREARM_M = hypot(*so101.UPPER_ARM), hypot(*so101.FOREARM)
_HAND_M = kinematics.TIP_REACH_M[3]
_ROLL_AXIS = (0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0)  # on the hand: from the wrist, a metre along the fingers
_STRAIGHT_OUT = (0.0, radians(76), radians(-73.8), radians(-2.2), 0.0, radians(90))  # with the jaw wide open
# A guess at a gripper that is not the SO-101's: half the width of a parallel gripper's frame.
_OTHER_HAND_M = 0.065
_ARM_M, _LINK_M = 0.42, 0.045  # from the lift axis to the fingertips, and the stoutest link's radius
_LOST_WIDER_M = 0.3  # what the most doubt on every joint adds to a jaw that may be on any side
_MOST_CAPSULES = 72  # A choice: the other arm is checked against each of them, on any tick.


def _chord(angle_rad: float) -> float:
    """How far a point moves, for each metre from an axis that turns by at most this."""
    return 2 * sin(min(angle_rad, pi) / 2)


def _samples(doubt_rad: float) -> list[float]:
    """Errors, one of which is within the most doubt of any that is possible."""
    count = max(1, ceil(doubt_rad / _MOST_RAD - 1e-9))
    return [doubt_rad * ((2 * index + 1) / count - 1) for index in range(count)]


class ArmDoubt:
    """`doubts_rad` is for the five joints, and `links_rad` for the pitch of the upper arm, forearm and hand.

    With `other_hand`, the gripper's shape is not known.
    """

    def __init__(
        self, doubts_rad: Sequence[float], other_hand: bool = False, links_rad: Sequence[float] = (pi,) * 3
    ) -> None:
        self._doubts_rad, self.other_hand, self._links_rad = tuple(doubts_rad), other_hand, links_rad
        self._link_chords = tuple(map(_chord, links_rad))
        self._chords = tuple(map(_chord, doubts_rad))
        self.roll_known = doubts_rad[4] <= _MOST_RAD
        self.lost = max(doubts_rad[:4]) > _MOST_RAD
        self._any_side = other_hand or not self.roll_known
        # How many times faster than a link's axis its widened capsule can close a gap.
        self.pace = (sqrt(2) if self._any_side else 1.0) + sum(min(k, _MOST_RAD) for k in self._chords[:4])
        self.most_m = self.tip_m(_STRAIGHT_OUT)
        self._covered: tuple[object, list[Capsule]] = None, []  # a lost arm stays put, and costs much to draw

    @classmethod
    def of(cls, zeros: Sequence[Zero], other_hand: bool) -> Self:
        links = [radians(it.link_doubt_deg) for it in zeros[1:4] if it.link_doubt_deg is not None]
        return cls(
            [radians(it.doubt_deg) for it in zeros], other_hand, links if len(links) == 3 else (pi,) * 3
        )

    @cached_property
    def wider_m(self) -> float:
        """The most that the doubt adds to the arm's reach."""
        if self.lost:
            return _LOST_WIDER_M
        place = _STRAIGHT_OUT, (0.0, 0.0, 0.0), 0.0
        return max(
            a[6] - b[6] for a, b in zip(self.capsules(*place), kinematics.capsules(*place), strict=True)
        )

    @cached_property
    def in_height(self) -> "ArmDoubt":
        """For a level surface that the arm stands on, which no error in the pan brings any nearer."""
        return ArmDoubt((0.0, *self._doubts_rad[1:]), self.other_hand, self._links_rad)

    @cached_property
    def in_pitch(self) -> "ArmDoubt":
        """The same without the roll's share, for a caller that has turned the hand the worst way itself."""
        return ArmDoubt((0.0, *self._doubts_rad[1:4], 0.0), self.other_hand, self._links_rad)

    def furthest_out(self, q: Sequence[float]) -> Sequence[float]:
        """The pose to drive by. A lost arm may stick straight out, however folded it seems."""
        return _STRAIGHT_OUT if self.lost else q

    def tip_m(self, q: Sequence[float]) -> float:
        """How far the gripper frame may be from where `kinematics.tip` puts it."""
        pan_m, *levers_m = (hypot(*column) for column in kinematics.statics(q)[1])
        lift, elbow, flex, roll = (k * lever_m for k, lever_m in zip(self._chords[1:], levers_m, strict=True))
        pitching = min(lift + elbow + flex, self._by_links(_UPPER_ARM_M, _FOREARM_M, _HAND_M))
        return self._with_pan(pitching, pan_m, levers_m[3]) + roll

    def capsules(
        self, q: Sequence[float], mount_m: Vec3, mount_yaw_rad: float, on_hand: Sequence[Capsule] = ()
    ) -> list[Capsule]:
        """Those of `kinematics.capsules`, each widened to hold its link wherever that may be."""
        if not any(self._chords) and not self.other_hand:
            return kinematics.capsules(q, mount_m, mount_yaw_rad, on_hand)
        *links, axis = kinematics.capsules(q, mount_m, mount_yaw_rad, (*on_hand, _ROLL_AXIS))
        _, k_lift, k_elbow, k_flex, k_roll = self._chords
        x, y = mount_m[0] + so101.PAN_X * cos(mount_yaw_rad), mount_m[1] + so101.PAN_X * sin(mount_yaw_rad)
        c, s, wrist = cos(mount_yaw_rad - q[0]), sin(mount_yaw_rad - q[0]), axis[:3]
        shoulder = x + so101.LIFT_U * c, y + so101.LIFT_U * s, mount_m[2] + so101.LIFT_Z
        widened = []
        for index, link in enumerate(links):
            a, b, radius = link[:3], link[3:6], link[6]
            if index < 4:
                _, _, elbow_m, flex_m, _, _ = kinematics.REACH_M[index]
            else:
                flex_m = max(dist(a, wrist), dist(b, wrist))
                elbow_m = flex_m + _FOREARM_M
                on_a, on_b = _on_axis(a, axis), _on_axis(b, axis)
                aside_m = max(dist(a, on_a), dist(b, on_b))
                if self._any_side and (index < 6 or not self.roll_known):
                    a, b, radius = on_a, on_b, radius + aside_m
                else:
                    radius += k_roll * aside_m
                if self.other_hand and index == 4:
                    radius = max(radius, _OTHER_HAND_M)
            lift_m = max(dist(a, shoulder), dist(b, shoulder)) if index else 0.0
            by_links = self._by_links(_UPPER_ARM_M, elbow_m - flex_m, flex_m)
            pitching = min(k_lift * lift_m + k_elbow * elbow_m + k_flex * flex_m, by_links)
            pan_m = max(hypot(a[0] - x, a[1] - y), hypot(b[0] - x, b[1] - y))
            beside_m = max(abs((a[1] - y) * c - (a[0] - x) * s), abs((b[1] - y) * c - (b[0] - x) * s))
            widened.append((*a, *b, radius + self._with_pan(pitching, pan_m, beside_m)))
        return widened

    def _with_pan(self, pitching_m: float, out_m: float, beside_m: float) -> float:
        """For a point this far from the pan axis, and from the arm's plane, into which its arc leans."""
        k = self._chords[0]
        return hypot(k * out_m, pitching_m + k * (beside_m + k * out_m / 2))

    def _by_links(self, upper_arm_m: float, forearm_m: float, hand_m: float) -> float:
        a, b, c = self._link_chords
        return a * upper_arm_m + b * forearm_m + c * hand_m

    def cover(self, q: Sequence[float], mount_m: Vec3, mount_yaw_rad: float) -> list[Capsule]:
        """The arm as an obstacle, to the other arm and to driving.

        Widening a lost arm's capsules would fill the room, so it is drawn in each pose that it may have.
        """
        if not self.lost:
            return self.capsules(q, mount_m, mount_yaw_rad)
        place, covered = (tuple(q), mount_m, mount_yaw_rad), self._covered
        if covered[0] != place:
            self._covered = covered = place, self._each_pose(*place)
        return covered[1]

    def _each_pose(self, q: Sequence[float], mount_m: Vec3, mount_yaw_rad: float) -> list[Capsule]:
        errors = list(map(_samples, self._doubts_rad[:4]))
        left = [doubt / len(each) for doubt, each in zip(self._doubts_rad, errors, strict=False)]
        if 6 * prod(map(len, errors)) <= _MOST_CAPSULES:
            near = ArmDoubt((*left, self._doubts_rad[4]), self.other_hand)
            poses = [[a + b for a, b in zip(q, (*error, 0, 0), strict=True)] for error in product(*errors)]
            return [capsule for pose in poses for capsule in near.capsules(pose, mount_m, mount_yaw_rad)]
        x, y = mount_m[0] + so101.PAN_X * cos(mount_yaw_rad), mount_m[1] + so101.PAN_X * sin(mount_yaw_rad)
        z, spokes = mount_m[2] + so101.LIFT_Z, _samples(pi)
        if len(errors[0]) * len(spokes) > _MOST_CAPSULES:
            return [(x, y, z, x, y, z, so101.LIFT_U + _ARM_M + _LINK_M)]
        # It is somewhere in the upright disc that its pan points along.
        length_m = so101.LIFT_U + _ARM_M
        radius = _LINK_M + length_m * hypot(_chord(_MOST_RAD), _chord(left[0]))
        facings = [mount_yaw_rad - q[0] - error for error in errors[0]]
        ends = [
            (cos(up) * cos(facing), cos(up) * sin(facing), sin(up)) for facing in facings for up in spokes
        ]
        return [(x, y, z, x + length_m * u, y + length_m * v, z + length_m * w, radius) for u, v, w in ends]


def _on_axis(point: Vec3, axis: Capsule) -> Vec3:
    x, y, z, u, v, w, _ = axis
    u, v, w = u - x, v - y, w - z
    along = (point[0] - x) * u + (point[1] - y) * v + (point[2] - z) * w
    return x + along * u, y + along * v, z + along * w
