"""The shapes of what is held, and of an arm's own parts."""

import math
import random

from robotd.body import kinematics, own_parts
from robotd.body.geometry import segment_box_distance, segment_segment_distance
from robotd.body.load import Size, gripped
from robotd.envelope.bounds import travel_m
from robotd.features.picking.grasps import between_fingers


def poses(count):
    rng = random.Random(0)
    return [[rng.uniform(*limits) for limits in kinematics.JOINT_LIMITS_RAD] for _ in range(count)]


def test_a_seen_thing_is_held_whole_with_little_to_spare_however_the_hand_met_it():
    for q in poses(50):
        q[5] = 0.3
        (held,) = kinematics.capsules(q, (0, 0, 0), 0, [gripped(q, Size(0.06, 0.08, 0.02)).at_most])[6:]
        x, y, z = between_fingers(q)
        for turn in range(6):
            for height_m in (-0.08, 0.02):
                rim = (x + 0.03 * math.cos(turn), y + 0.03 * math.sin(turn), z + height_m)
                assert abs(segment_segment_distance(held, (*rim, *rim, 0)) - held[6]) < 0.0005
        assert held[6] < 0.034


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
