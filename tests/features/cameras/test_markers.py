"""Poses from rendered markers, and what is done with them."""

import math
import random

import numpy as np
import pytest
from msgspec.structs import replace

from robotd.envelope.messages import Pose, SetPose
from robotd.features.cameras.sheets import marker_cells
from robotd.features.navigation.locator import judge
from robotd.features.navigation.markers import Fix, find_corners, fix_from
from robotd.features.navigation.settings import Marker
from sim.harness.lockstep import Lockstep
from tests.features.cameras.kit import Puppet, frame_of, marker_poster

PAIR = [Marker(1, 0.15, (4.49, 1.1, 0.9), 180), Marker(2, 0.15, (4.49, 1.9, 0.9), 180)]


def look(puppet, markers, place, tilt):
    puppet.place(*place)
    puppet.turn(0, tilt)
    frame = frame_of(puppet.pixels(), head=(0, tilt))
    return fix_from(find_corners(frame.pixels(grey=True)), markers, frame.robot_view())


@pytest.mark.parametrize(
    ("markers", "tilt", "typical_m"),
    [
        (PAIR, 0.2, 0.01),
        ([Marker(3, 0.15, (4.49, 1.5, 0.6), 180)], 0.4, 0.02),
        ([Marker(4, 0.15, (4.3, 1.5, 0.001), 150, flat=True)], 0.8, 0.03),
    ],
    ids=["two on a wall", "one on a wall", "one on the floor"],
)
def test_the_true_pose_is_always_within_a_fixs_bounds(gl, tmp_path, markers, tilt, typical_m):
    puppet, chance, errors = Puppet([marker_poster(tmp_path, it) for it in markers]), random.Random(1), []
    for _ in range(15):
        x, y, heading = chance.uniform(3.0, 3.7), chance.uniform(1.2, 1.8), chance.uniform(-0.15, 0.15)
        fix = look(puppet, markers, (x, y, heading), tilt)
        errors.append(math.hypot(fix.x - x, fix.y - y))
        assert errors[-1] < fix.uncertainty_m and abs(fix.heading - heading) < fix.uncertainty_rad
    print(f"median {np.median(errors):.4f} m, worst {max(errors):.4f} m")
    assert np.median(errors) < typical_m


def test_markers_that_contradict_the_config_or_each_other_give_no_pose(gl, tmp_path):
    puppet, place = Puppet([marker_poster(tmp_path, it) for it in PAIR]), (3.4, 1.5, 0)
    assert look(puppet, PAIR, place, 0.2).ids == (1, 2)
    assert look(puppet, [PAIR[0], replace(PAIR[1], position_m=(4.49, 2.1, 0.9))], place, 0.2) is None
    assert look(puppet, [replace(PAIR[0], position_m=(4.49, 1.1, 0.7))], place, 0.2) is None
    assert look(puppet, [replace(PAIR[0], id=9)], place, 0.2) is None
    one = np.kron(np.pad(marker_cells(1), 2, constant_values=255), np.ones((8, 8), np.uint8))
    assert (list(find_corners(one)), list(find_corners(np.hstack([one, one])))) == ([1], [])


@pytest.mark.parametrize(
    ("pose", "verdict"),
    [
        (Pose(), "placed"),
        (Pose(1.01, 1, 3.14, True), "confirmed"),
        (Pose(1.01, 1, -3.14, True, 0.1, 0.02), "corrected"),
        (Pose(1.08, 1, 3.14, True, 0.01, 0.001), "corrected"),
        (Pose(1.3, 1, 3.14, True, 0.01, 0.001), "disputed"),
        (Pose(1, 1, 2.9, True, 0.01, 0.001), "disputed"),
    ],
)
def test_what_a_fix_does_to_the_pose(pose, verdict):
    assert judge(pose, Fix(1, 1, 3.14, 0.03, 0.02, (1,))) == verdict


def test_control_takes_a_fix_only_for_the_pose_that_was_sighted():
    robot = Lockstep(physics=False)
    robot.enable()
    sighted = robot.state.pose
    assert robot.do("drive_to", 1.1, 1.0, None, 0.2, False).outcome == "reached"
    assert robot.wait(robot.send(SetPose, 2, 2, 0, 0.03, 0.02, True, sighted)).outcome == "denied"
    assert robot.wait(robot.send(SetPose, 2, 2, 0, -0.03, 0.02)).code == "pose.malformed"
    assert robot.wait(robot.send(SetPose, 2, 2, 0, 0.03, 0.02, True, robot.state.pose)).outcome == "reached"
    assert replace(robot.state.pose, wheel_ticks=()) == Pose(2, 2, 0, True, 0.03, 0.02)
