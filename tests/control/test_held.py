"""What a gripper holds keeps out of keep-outs too, judged by where the cup truly goes."""

import math

import pytest

from campaigns.force import at_the_cup
from robotd.envelope import messages as m
from sim.harness.files import capsule
from sim.harness.streaming import stream
from sim.rig import Variation

AT, LIFTED = (0.412, 0.1, 0.15), (0.41, 0.1, 0.27)
# Under the way from LIFTED to ACROSS: clear of the hand, but not of the cup that hangs below it.
ACROSS = (0.36, -0.08, 0.268)
CANDLE = [[2.38, 2.5], [0.95, 1.06], [0.85, 0.968]]


def wall(x):
    """Behind the cup, whose far side stands at 2.513."""
    return [[x, 2.7], [0.9, 1.5], [0.85, 1.3]]


def avoiding(robot, *boxes, frame="floor"):
    return robot.narrow(capsule(keep_out=[{"name": "zone", "frame": frame, "box_m": box} for box in boxes]))


def go(robot, point, grant=None):
    return robot.do("arm_to_point", "left", *point, 0, -87, grant=grant)


def holding():
    robot = at_the_cup(Variation())
    robot.do("arm_to_point", "left", 0.412, 0.1, 0.165, 0, -87)
    assert robot.do("grasp", "left", 15).grip == "held"
    assert go(robot, LIFTED).outcome == "reached"
    return robot


def watch_cup(robot, box):
    """Its depth in a box of the floor frame, on every tick. It is taken to stay upright."""
    depths = []

    def measure(*_):
        at = robot.rig.world.truth()["cup"]["position_m"]
        x, y, z = (max(low - v, v - high, 0) for v, (low, high) in zip(at, box, strict=True))
        depths.append(min(0.03 - math.hypot(x, y), 0.05 - z))

    robot.watchers.append(measure)
    return depths


def still_held(robot):
    return robot.rig.truth()["cup"]["held"]


def test_the_cup_is_not_carried_through_a_keep_out_that_the_hand_clears():
    robot = holding()
    grant, depths = avoiding(robot, CANDLE), watch_cup(robot, CANDLE)
    result = go(robot, ACROSS, grant)
    assert (result.outcome, result.code) == ("denied", "grant.keep_out")
    assert "what is held" in result.detail

    there = robot.plan("arm_to_point", "left", *ACROSS, 0, -87).motion
    back = (*there.waypoints, *there.waypoints[-2::-1])
    unplanned = m.ArmPath("left", back, tuple([0.03 * i for i in range(len(back))]))
    result = robot.wait(robot.start(unplanned, grant=grant))
    assert (result.outcome, result.code) == ("killed", "grant.keep_out")
    assert max(depths) < 0 and still_held(robot)


def test_a_streamed_grip_counts_and_a_stream_slides_the_cup_past_a_keep_out():
    robot = at_the_cup(Variation())
    robot.do("arm_to_point", "left", 0.412, 0.1, 0.165, 0, -87)
    grant, depths, limits = avoiding(robot, CANDLE), watch_cup(robot, CANDLE), set()
    for point, ticks in (((0.412, 0.1, 0.165), 15), (LIFTED, 15), (ACROSS, 30)):
        action = dict(zip(("left_arm_ee.x", "left_arm_ee.y", "left_arm_ee.z"), point, strict=True))
        for _ in range(ticks):
            sent = action | {"left_arm_ee.pitch": 0, "left_arm_gripper.pos": 0}
            limits |= set(stream(robot, sent, grant).limits.values())
            robot.run(0.09)
    assert "grant.keep_out" in limits and max(depths) < 0 and still_held(robot)


@pytest.mark.parametrize("event", ["stop", "restart"])
def test_a_grip_that_is_found_at_enabling_counts(event):
    robot = holding()
    if event == "stop":
        robot.estop()
        robot.run(0.5)
        robot.reset()
    else:
        robot.restart()
    assert robot.enable().outcome == "reached"
    assert go(robot, ACROSS, avoiding(robot, CANDLE)).code == "grant.keep_out"


def test_the_base_does_not_drive_the_cup_into_a_keep_out():
    robot = holding()
    assert robot.do("drive_to", 1.7, 1.0, 0, 0.2, True).outcome == "reached"
    box = [[2.33, 2.5], [1.1, 1.3], [0.85, 0.957]]
    grant = avoiding(robot, box)
    assert robot.do("drive_to", 1.95, 1.0, grant=grant).code == "grant.keep_out"
    assert (
        robot.wait(robot.start(m.DriveTo(1.95, 1.0, None, 0.2, False), grant=grant)).code == "grant.keep_out"
    )
    assert robot.rig.truth()["cup"]["position_m"][0] < 2.33 - 0.03


def beside_the_wall():
    robot = at_the_cup(Variation())
    grant = avoiding(robot, wall(2.545))
    assert robot.do("grasp", "left", 15, grant=grant).grip == "held"
    return robot, grant


def test_a_cup_that_is_grasped_beside_a_keep_out_may_be_lifted_along_it_and_put_back():
    robot, grant = beside_the_wall()
    assert go(robot, (0.417, 0.1, 0.2), grant).code == "grant.keep_out"
    for z in (0.17, 0.19, 0.21, 0.23, 0.19, 0.151):
        assert go(robot, (*AT[:2], z), grant).outcome == "reached" and still_held(robot)
    assert robot.do("gripper_to", "left", 60, grant=grant).outcome == "reached"
    assert go(robot, (0.355, 0.087, 0.15), grant).outcome == "reached"
    assert robot.rig.truth()["cup"]["tilt_deg"] < 2


def test_a_cup_that_is_grasped_beside_a_keep_out_may_be_streamed_up_and_away():
    robot, grant = beside_the_wall()
    for x, z in ((0.412, 0.23), (0.3, 0.23)):
        for _ in range(50):
            stream(
                robot,
                {"left_arm_ee.x": x, "left_arm_ee.y": 0.1, "left_arm_ee.z": z, "left_arm_ee.pitch": 0},
                grant,
            )
            robot.run(0.09)
        at = robot.rig.truth()["arms"]["left"]["gripper_m"]
        assert at[2] == pytest.approx(z, abs=0.01) and x - 0.03 < at[0] < x + 0.005
    assert still_held(robot)


def test_many_small_moves_do_not_work_a_held_cup_into_a_keep_out():
    robot, grant = beside_the_wall()
    for step in range(1, 8):
        go(robot, (AT[0] + 0.0015 * step, 0.1, 0.15 + 0.005 * step), grant)
    assert robot.rig.truth()["arms"]["left"]["gripper_m"][0] < AT[0] + 0.005 and still_held(robot)


def test_a_grasp_that_closes_while_the_arm_moves_along_a_keep_out_lets_the_move_finish():
    robot = at_the_cup(Variation())
    grant = avoiding(robot, wall(2.555))
    moving = robot.begin("arm_to_point", "left", *AT[:2], 0.18, 0, -87, 0.01, grant=grant)
    assert robot.do("grasp", "left", 15, grant=grant).grip == "held" and moving not in robot.results
    assert robot.wait(moving).outcome == "reached" and still_held(robot)


def test_once_the_cup_is_let_go_or_lost_only_the_hand_counts():
    robot = holding()
    grant, target = avoiding(robot, CANDLE), (*ACROSS[:2], 0.28)
    assert go(robot, target, grant).code == "grant.keep_out"
    robot.rig.inject("place_cup", position_m=[2.8, 0.8, 0.9])
    robot.run(1)
    assert go(robot, target, grant).outcome == "reached"


def test_what_blocks_a_closing_jaw_counts_though_it_was_not_grasped():
    robot = at_the_cup(Variation())
    grant = avoiding(robot, wall(2.56))
    assert robot.do("gripper_to", "left", 0).code == "gripper.blocked"
    assert go(robot, (0.42, 0.1, 0.16), grant).code == "grant.keep_out"
    assert robot.do("gripper_to", "left", 64).outcome == "reached"
    assert robot.plan("arm_to_point", "left", 0.42, 0.1, 0.16, 0, -87, grant=grant)
