"""Accidents in which the base rolls on when it was told to slow down or stop."""

import math
import random

import pytest

from robotd.envelope import messages as m
from sim.harness.lockstep import Lockstep
from tests.guardian.stopping.rigs import WHEEL, assert_holds, enabled, servo


def drive(robot, twist, seconds):
    for _ in range(round(seconds / 0.05)):
        robot.begin("drive_velocity", *twist, False)
        robot.run(0.05)


def at_speed(name="xlerobot"):
    robot = enabled(name)
    drive(robot, (0.19, 0, 0), 1.2)
    assert robot.rig.truth()["base"]["speed_mps"] > 0.17
    return robot


def rolled_m(name, twist):
    """How much further forward the base gets. With no twist, its driver lets go."""
    robot = at_speed(name)
    places = [robot.rig.truth()["base"]["x"]]
    robot.watchers.append(lambda *_: places.append(robot.rig.truth()["base"]["x"]))
    if twist:
        drive(robot, twist, 0.8)
    else:
        robot.send(m.Cancel, "test", None, "motion.cancelled", "Let go.")
        robot.run(0.8)
    return max(places) - places[0]


@pytest.mark.parametrize("name", ["xlerobot", "lekiwi"])
def test_zero_reverse_and_a_turn_all_brake_as_hard_as_letting_go(name):
    letting_go_m = rolled_m(name, None)
    assert 0.015 < letting_go_m < 0.035
    for twist in ((0, 0, 0), (-0.19, 0, 0), (0, 0, 0.8), (0, 0, -0.3), (-0.1, 0, 0.4)):
        assert rolled_m(name, twist) < letting_go_m + 0.002, twist


@pytest.mark.parametrize("name", ["xlerobot", "lekiwi"])
def test_from_any_motion_to_any_other_the_wheels_shed_speed_at_once_and_get_there(name):
    robot, chance = enabled(name, start_pose=(2, 1.5, 0)), random.Random(1)
    for _ in range(6):
        sideways = chance.uniform(-0.06, 0.06) * (name == "lekiwi")
        twist = chance.uniform(-0.1, 0.1), sideways, chance.uniform(-0.3, 0.3)
        before, wanted = robot.state.base.wheels, robot.robot.drive.to_wheels(*twist)
        drive(robot, twist, 0.25)  # 0.8 m/s² takes this long from 0.2 m/s
        for was, now, goal in zip(before, robot.state.base.wheels, wanted, strict=True):
            assert math.copysign(1, was) * now <= max(0, math.copysign(1, was) * goal) + 1e-3 or not was
        drive(robot, twist, 0.8)
        assert robot.state.base.wheels == pytest.approx(wanted)


def test_a_brake_that_is_lost_just_before_enabling_is_sent_again():
    robot = at_speed()
    robot.rig.inject("cut_write", bus="right")
    robot.wait(robot.send(m.Disable, False))
    assert servo(robot, WHEEL)["goal_speed"]
    request = robot.send(m.Enable, robot.state.latch.epoch)
    robot.run(0.03)
    assert not servo(robot, WHEEL)["goal_speed"]
    assert robot.wait(request).outcome == "reached"
    assert robot.rig.truth()["base"]["speed_mps"] < 0.002
    assert_holds(robot)


def test_a_wheel_that_turns_on_after_its_brake_keeps_the_robot_from_enabling():
    robot = at_speed()
    wheel = robot.rig.servo(WHEEL)
    heard, wheel.write = wheel.write, lambda *_: None  # it answers, and obeys nothing
    robot.wait(robot.send(m.Disable, False))
    refusal = robot.enable()
    assert (refusal.code, robot.state.latch.state) == ("wheel.unconfirmed", "disabled")
    assert WHEEL in refusal.detail and "cut the power" in refusal.detail
    assert robot.snapshot().unconfirmed == (WHEEL,)
    wheel.write = heard
    robot.run(0.4)
    assert robot.enable().outcome == "reached"


def test_a_wheel_that_is_heard_braking_is_no_alarm():
    robot, views = at_speed(), []
    robot.watchers.append(lambda *_: views.append(robot.snapshot()))
    robot.estop()
    robot.run(0.5)
    assert not any(view.unconfirmed for view in views)
    assert WHEEL in views[3].settling and not views[-1].settling


def test_a_wheel_that_falls_silent_at_the_stop_is_never_taken_to_be_at_rest():
    robot, views = enabled(), []
    robot.rig.inject("mute", motor=WHEEL)
    robot.watchers.append(lambda *_: views.append(robot.snapshot()))
    robot.estop()
    robot.run(0.1)
    assert all(WHEEL in view.settling + view.unconfirmed for view in views)
    assert views[-1].unconfirmed == (WHEEL,)


def test_a_new_control_that_cannot_hear_the_wheels_does_not_trust_the_pose_that_it_inherits():
    robot = at_speed()
    robot.rig.inject("break_chain", bus="right", after_id=6)
    robot.restart()
    robot.run(1.65)  # a whole turn of the wheels, which their encoders cannot show
    assert not robot.state.pose.known
    robot.rig.clear()
    robot.run(0.5)
    assert not robot.state.pose.known


def test_a_robot_that_starts_unpowered_keeps_its_start_pose():
    robot = Lockstep(physics=False)
    robot.rig.inject("break_chain", bus="right", after_id=0)
    robot.run(0.3)
    assert robot.state.pose.known
