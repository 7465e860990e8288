"""The shape of a thing that was seen before it was picked."""

import math

from robotd.body import kinematics
from robotd.body.geometry import segment_segment_distance
from robotd.body.load import Size, gripped
from robotd.features.picking.grasps import between_fingers
from tests.body.test_load import poses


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
