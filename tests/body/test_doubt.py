"""Wherever an arm truly is, within the doubt of its zeros, it is inside what is drawn for it."""

import math
import random

import pytest

from robotd.body import kinematics
from robotd.body.doubt import ArmDoubt
from robotd.body.geometry import segment_segment_distance

MOUNT = (0.1, -0.2, 0.7), 0.6
LOAD = [(0.16, 0.02, -0.04, 0.15, 0.02, 0.05, 0.03)]
REST = tuple(map(math.radians, (0, -104, 97, 60, 0, -10)))


def poses(doubts_deg, count):
    """What robotd believes, and the truth. Half of the errors are at their bounds."""
    dice = random.Random(str(doubts_deg))
    for _ in range(count):
        q = [dice.uniform(*limits) for limits in kinematics.JOINT_LIMITS_RAD]
        errors = [math.radians(it) * max(-1, min(1, dice.uniform(-2, 2))) for it in (*doubts_deg, 0)]
        yield q, [a + b for a, b in zip(q, errors, strict=True)]


def holds(outer, point, radius):
    return segment_segment_distance(outer, (*point, *point, 0)) + radius <= outer[6] + 1e-9


def doubt_of(doubts_deg, **more):
    return ArmDoubt(list(map(math.radians, doubts_deg)), **more)


@pytest.mark.parametrize(
    "doubts_deg", [(0.3,) * 5, (10,) * 5, (9, 0, 0, 0, 0), (2, 3, 2, 8, 180), (0, 0, 0, 0, 9)]
)
def test_widened_capsules_hold_the_true_links_and_load(doubts_deg):
    doubt = doubt_of(doubts_deg)
    for q, truly in poses(doubts_deg, 60):
        assert math.dist(kinematics.tip(q), kinematics.tip(truly)) <= doubt.tip_m(q) + 1e-4
        for wide, link in zip(
            doubt.capsules(q, *MOUNT, LOAD), kinematics.capsules(truly, *MOUNT, LOAD), strict=True
        ):
            assert holds(wide, link[:3], link[6]) and holds(wide, link[3:6], link[6])


@pytest.mark.parametrize(
    "doubts_deg", [(45, 3, 3, 3, 180), (19, 18, 3, 16, 5), (3, 180, 180, 3, 180), (120, 44, 180, 3, 5)]
)
def test_a_lost_arms_cover_holds_it(doubts_deg):
    doubt = doubt_of(doubts_deg)
    for q, truly in poses(doubts_deg, 12):
        cover = doubt.cover(q, *MOUNT)
        assert len(cover) <= 72
        for link in kinematics.capsules(truly, *MOUNT)[1:]:
            assert all(any(holds(it, end, link[6]) for it in cover) for end in (link[:3], link[3:6]))


def test_no_widened_capsule_closes_a_gap_faster_than_its_pace():
    dice, doubt = random.Random(1), doubt_of((10, 10, 10, 10, 180))
    for q, _ in poses((0,) * 5, 40):
        joint = dice.randrange(6)
        moved = [angle + 0.01 * (index == joint) for index, angle in enumerate(q)]
        for a, b, reach in zip(
            doubt.capsules(q, *MOUNT), doubt.capsules(moved, *MOUNT), kinematics.REACH_M, strict=True
        ):
            closed_m = max(math.dist(a[:3], b[:3]), math.dist(a[3:6], b[3:6])) + b[6] - a[6]
            assert closed_m <= doubt.pace * reach[joint] * 0.01 + 1e-9


def test_a_folded_arm_is_widened_little_and_errors_that_cancel_less():
    doubt = doubt_of((2.5,) * 5)
    assert 0.04 < doubt.most_m < 0.05 and doubt.tip_m(REST) < 0.03
    assert doubt.in_height.most_m < doubt.most_m
    fitted = doubt_of((0, 4, 4, 4, 0), links_rad=[math.radians(2)] * 3)
    assert fitted.most_m == pytest.approx(0.41 * math.radians(2), rel=0.02)
    assert doubt_of((0,) * 5).capsules(REST, *MOUNT) == kinematics.capsules(REST, *MOUNT)
