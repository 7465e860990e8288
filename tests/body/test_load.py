"""The shapes of what is held, and of an arm's own parts."""

import math
import random

from robotd.body import kinematics, own_parts
from robotd.body.geometry import segment_box_distance
from robotd.body.load import gripped
from robotd.envelope.bounds import travel_m


def poses(count):
    rng = random.Random(0)
    return [[rng.uniform(*limits) for limits in kinematics.JOINT_LIMITS_RAD] for _ in range(count)]


def test_an_unseen_thing_is_at_least_as_wide_as_the_jaw_and_at_most_a_ball_of_16_cm():
    for jaw_rad in (0.0, 0.5, 1.0):
        load = gripped((0, 0, 0, 0, 0, jaw_rad), None)
        assert 2 * load.capsule[6] == kinematics.gap_m(jaw_rad) and math.isclose(load.at_most[6], 0.08)


def test_no_gap_inside_an_arm_closes_faster_than_its_pace():
    def gaps_m(q):
        return [
            segment_box_distance(capsule, box) - capsule[6] + overlap_m
            for _, boxes, capsules, overlap_m in own_parts.meetings(q)
            for capsule in capsules
            for box in boxes
        ]

    for number, a in enumerate(poses(300)):
        if number % 4 == 0:
            a[1:3] = -1.6, 1.6
        b = [angle + 0.01 * (joint == number // 4 % 6) for joint, angle in enumerate(a)]
        closed_m = max(abs(one - other) for one, other in zip(gaps_m(a), gaps_m(b), strict=True))
        assert closed_m <= own_parts.PACE * travel_m(a, b)
