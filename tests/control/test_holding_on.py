"""Accidents in which the robot drops, crushes, creeps or loses itself without any fault being reported."""

import math

import pytest

from campaigns.force import at_the_cup
from robotd.envelope import messages as m
from sim.harness.files import capsule
from sim.harness.lockstep import Lockstep
from sim.rig import Variation

WHEELS = ("base_left_wheel", "base_right_wheel")


def enabled(**options):
    robot = Lockstep(**options)
    assert robot.enable().outcome == "reached"
    return robot


def height_m(robot):
    return robot.rig.truth()["arms"]["left"]["gripper_m"][2]


def carrying(load_n):
    robot = enabled()
    robot.do("arm_to_point", "left", 0.3, 0, 0.2, 0)
    for share in (0.25, 0.5, 0.75, 1):
        robot.rig.inject("push", arm="left", force_n=[0, 0, -share * load_n])
        robot.run(0.5)
    assert robot.do("arm_to_point", "left", 0.3, 0, 0.25, 0).outcome == "reached"
    robot.run(1)
    return robot


def overheat(robot):
    for joint in ("shoulder_lift", "elbow_flex"):
        robot.rig.inject("temperature", motor=f"left_arm_{joint}", celsius=58)


@pytest.mark.parametrize(
    "event",
    [
        Lockstep.estop,
        overheat,
        lambda robot: robot.do("arm_to_point", "left", 0.3, 0, 0.3, grant=robot.narrow(capsule(force_n=0))),
        lambda robot: robot.do("drive_to", 1.2, 1.0, grant=robot.narrow(capsule(force_n=2))),
    ],
    ids=["a stop", "heat", "a weaker grant", "a driver's weaker grant"],
)
def test_a_loaded_arm_is_not_lowered_by(event):
    robot = carrying(4)
    before_m = height_m(robot)
    event(robot)
    robot.run(2)
    assert height_m(robot) > before_m - 0.008


def test_a_stop_in_mid_grasp_leaves_no_more_than_the_force_asked_for():
    robot = at_the_cup(Variation())
    robot.begin("grasp", "left", 4)
    while not robot.rig.truth()["cup"]["held"]:
        robot.step()
    robot.estop()
    robot.run(2)
    assert 1 < robot.rig.truth()["arms"]["left"]["grip_force_n"] < 5.5


def inside_the_margin(box_m):
    """An arm put beside a keep-out under a wider grant, and the narrower grant that has it."""
    robot = enabled()
    robot.do("arm_to_point", "left", 0.3, 0, 0.15, 0, 0)
    grant = robot.narrow(capsule(keep_out=[{"name": "lamp", "frame": "robot", "box_m": box_m}]))
    assert robot.rig.penetration_m(box_m, "robot") == 0
    return robot, grant


@pytest.mark.parametrize("planned", [True, False])
def test_a_jaw_cannot_be_ratcheted_into_a_keep_out(planned):
    box_m = [[0.28, 0.5], [0, 0.3], [0.96, 1.1]]
    robot, grant = inside_the_margin(box_m)
    for percent in range(1, 60):
        if planned:
            robot.do("gripper_to", "left", percent, grant=grant)
        else:
            robot.wait(
                robot.start(m.GripperMove("left", math.radians(1.1 * percent - 10), 8, False), 5, grant)
            )
    assert robot.rig.penetration_m(box_m, "robot") == 0


def test_an_arm_cannot_be_ratcheted_into_a_keep_out():
    box_m = [[0.28, 0.5], [0.18, 0.3], [0.8, 1.1]]
    robot, grant = inside_the_margin(box_m)
    began_rad = robot.state.arms["left"].reference[0]
    for _ in range(12):
        start = robot.state.arms["left"].reference
        path = m.ArmPath("left", (start, (start[0] - 0.2, *start[1:]), (0.5, *start[1:])), (0.0, 8.0, 9.0))
        assert robot.wait(robot.start(path, 20, grant)).code == "grant.keep_out"
    assert 0 < began_rad - robot.state.arms["left"].reference[0] < 0.03


def test_tiny_ways_back_do_not_renew_the_slack_for_a_ratchet():
    robot, grant = inside_the_margin([[0.28, 0.5], [0.18, 0.3], [0.8, 1.1]])
    began_rad = robot.state.arms["left"].reference[0]
    for _ in range(6):
        start = robot.state.arms["left"].reference
        path = m.ArmPath("left", (start, (start[0] - 0.2, *start[1:]), (0.5, *start[1:])), (0.0, 8.0, 9.0))
        assert robot.wait(robot.start(path, 20, grant)).code == "grant.keep_out"
        back_deg = math.degrees(robot.state.arms["left"].reference[0]) + 0.15
        assert robot.do("arm_to_joints", "left", {"shoulder_pan": back_deg}, grant=grant).outcome == "reached"
    assert began_rad - robot.state.arms["left"].reference[0] < 0.015


def test_a_joint_past_its_range_only_creeps_back():
    robot = enabled(physics=False, extra="floors.min_joint_margin_deg = 25")
    speeds = []
    robot.watchers.append(lambda *_: speeds.append(robot.rig.truth()))
    assert robot.do("arm_to_joints", "left", {"elbow_flex": 50, "shoulder_lift": -60}).outcome == "reached"
    past = [
        abs(t["joints_dps"]["left_arm_elbow_flex"])
        for t in speeds
        if t["joints_deg"]["left_arm_elbow_flex"] > 78
    ]
    assert 5 < max(past) < 33


@pytest.mark.parametrize("driving", [True, False])
def test_losing_touch_with_the_wheels_loses_the_pose_only_if_they_were_turning(driving):
    robot = enabled(physics=False)
    if driving:
        robot.begin("drive_to", 3.0, 1.0)
    robot.run(1.5)
    for wheel in WHEELS:
        robot.rig.inject("mute", motor=wheel)
    robot.run(3)
    for wheel in WHEELS:
        robot.rig.inject("restart", motor=wheel, down_s=1)
    robot.rig.clear("mute")
    robot.run(2)
    assert robot.state.pose.known is not driving


def test_a_wheel_that_answers_one_tick_in_four_still_brakes_inside_the_area():
    robot = enabled(physics=False, start_pose=(3.4, 1, 0))
    for tick in range(500):
        if not tick % 10:
            robot.start(m.DriveVelocity(1, 0, 0))
        if tick > 150 and tick % 4 == 1:
            robot.rig.inject("mute", motor=WHEELS[0], deaf=False)
        elif not tick % 4:
            robot.rig.clear("mute")
        robot.step()
    assert robot.state.latch.state == "enabled"
    assert 3.9 < robot.rig.truth()["base"]["x"] <= 4.0


@pytest.mark.parametrize("tiny", [5e-324, 1e-300, 1e-12])
def test_amounts_too_small_to_divide_by_do_not_crash_the_tick(tiny):
    robot = enabled(physics=False)
    slow = capsule(arm_mps=tiny, base_mps=tiny, force_n=tiny, grip_n=tiny)
    slow["actuation"]["head"]["max_speed_dps"] = tiny
    path = robot.plan("arm_to_point", "left", 0.25, 0, 0.2).motion
    for grant in (robot.narrow(slow), robot.grant):
        for motion in (
            m.DriveVelocity(0, 0, tiny),
            m.DriveVelocity(tiny, 0, 0),
            m.DriveVelocity(0.1, 0, 0.1),
            m.DriveTo(2, 2, None, tiny, False),
            m.HeadMove(0.3, 0.3, tiny),
            m.HeadMove(0.3, 0.3, 1),
            m.GripperMove("left", 1, tiny, True),
            path,
        ):
            robot.wait(robot.start(motion, 0.2, grant))
            robot.run(0.05)
    assert robot.do("head_to", 10, 10, grant=robot.narrow(slow)).code == "grant.amount"
    assert robot.state.latch.state == "enabled"
