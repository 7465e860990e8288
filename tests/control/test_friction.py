"""Limbs with real gears: stiff ones do not stall, none hunts or cooks, and a push is felt in full."""

import math

import pytest

from sim.found import EXACT
from sim.harness.files import capsule
from sim.harness.lockstep import Lockstep
from sim.harness.streaming import stream
from sim.rig import Variation

STIFF = Variation(friction=3)


def enabled(robot="so101", **options):
    lockstep = Lockstep(robot, found=EXACT, **options)
    assert lockstep.enable().outcome == "reached"
    return lockstep


def reaching(x=0.3, **options):
    robot = enabled(**options)
    assert robot.do("arm_to_point", "left", x, 0, 0.18, 0).outcome == "reached"
    return robot


def tip(robot):
    return robot.rig.truth()["arms"]["arm"]["gripper_m"]


def goals(robot):
    return [servo.goal for servo in robot.state.servos.values()]


def test_the_configs_gain_is_written_to_every_joint():
    robot = enabled(physics=False, extra="position_gain = 24")
    assert {robot.rig.servo(name).register(21) for name in robot.rig.servos} == {24}


def test_a_stiff_jaw_is_neither_blocked_nor_holding_anything():
    robot = enabled(physics=False, variation=STIFF, ceiling=capsule(grip_n=3))
    assert robot.do("gripper_to", "left", 20).outcome == "reached"
    assert robot.do("grasp", "left", 3).grip == "missed"


def test_a_stiff_head_gets_there():
    robot = enabled("xlerobot", physics=False, variation=STIFF)
    assert robot.do("head_to", 12, -8).outcome == "reached"
    angles = robot.rig.truth()["joints_deg"]
    assert math.dist((angles["head_motor_1"], angles["head_motor_2"]), (12, -8)) < 1


@pytest.mark.heavy
def test_a_stiff_arm_under_a_gentle_grant_reaches_rests_and_parks():
    robot = enabled(variation=STIFF, ceiling=capsule(force_n=5))
    folded = {name: angle for name, angle in robot.rig.truth()["joints_deg"].items() if name != "gripper"}
    for point in ((0.3, 0.1, 0.2), (0.3, 0.1, 0.205), (0.15, 0, 0.12)):
        assert robot.do("arm_to_point", "left", *point).outcome == "reached"
        assert math.dist(tip(robot), point) < 0.006
    assert robot.state.arms["left"].friction.scale == pytest.approx(3, abs=0.4)
    robot.run(0.5)
    resting = goals(robot)
    for _ in range(20):
        robot.run(0.1)
        assert goals(robot) == resting
    assert robot.do("arm_to_joints", "left", folded).outcome == "reached"


@pytest.mark.heavy
@pytest.mark.parametrize("force_n", [(0, 4, 0), (0, 0, -7)])
def test_a_push_on_a_still_arm_is_estimated_by_the_measured_slope(force_n):
    """By the motor's law it would show at 40%."""
    robot = reaching()
    robot.run(0.3)
    for tenth in range(1, 11):
        robot.rig.inject("push", arm="arm", force_n=[part * tenth / 10 for part in force_n])
        robot.run(0.1)
    robot.run(0.5)
    assert robot.snapshot().arms["left"].estimated_force_n == pytest.approx(math.hypot(*force_n), rel=0.3)
    robot.rig.clear("push")
    robot.run(1)
    assert robot.snapshot().arms["left"].estimated_force_n < 2


@pytest.mark.heavy
@pytest.mark.parametrize("stopped", [False, True])
def test_a_warm_arm_at_full_stretch_leaves_its_weight_to_its_gears(stopped):
    robot = reaching(0.43, variation=Variation(mass=1.3))
    if stopped:
        robot.estop()
    robot.run(0.5)
    robot.state.halted_s += 10 * stopped
    held_at, before = tip(robot), robot.rig.truth()["servos"]["shoulder_lift"]["duty"]
    robot.rig.inject("temperature", motor="shoulder_lift", celsius=50)
    robot.run(3.5)
    # Real servos settle at 60 C with 19% duty, and at about 50 C with 14%.
    assert abs(before) > 0.17 and abs(robot.rig.truth()["servos"]["shoulder_lift"]["duty"]) < 0.14
    assert math.dist(tip(robot), held_at) < 0.003


@pytest.mark.heavy
def test_a_stream_that_has_no_room_for_its_lead_says_so_and_does_not_stall():
    lamp = {"name": "lamp", "frame": "robot", "box_m": [[0.3, 0.6], [-0.2, 0.2], [0.27, 0.4]]}
    robot = enabled(variation=STIFF, ceiling=capsule(keep_out=[lamp]))
    for point in ((0.22, 0, 0.1), (0.43, 0, 0.1, 0)):
        assert robot.do("arm_to_point", "left", *point).outcome == "reached"
    for _ in range(25):
        reply = stream(robot, {"ee.x": 0.43, "ee.y": 0, "ee.z": 0.19, "ee.pitch": 0})
        robot.run(0.09)
    assert tip(robot)[2] < 0.18 and set(reply.limits.values()) == {"grant.keep_out"}
    assert not any(result.code for result in robot.results.values())
    for _ in range(15):
        stream(robot, {"ee.x": 0.43, "ee.y": 0, "ee.z": 0.1, "ee.pitch": 0})
        robot.run(0.09)
    assert tip(robot)[2] == pytest.approx(0.1, abs=0.006)


def test_a_head_that_has_arrived_creeps_no_further():
    robot = enabled("xlerobot", physics=False)
    for target in ((-5, 15), (30, 5), (28, 40)):
        assert robot.do("head_to", *target).outcome == "reached"
        before = robot.rig.truth()["joints_deg"]
        robot.run(0.5)
        assert robot.rig.truth()["joints_deg"] == pytest.approx(before, abs=0.1)
