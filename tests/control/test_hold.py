"""A stop causes no motion: wheels at zero, joints holding gently, grips kept, nothing dropped."""

import math

import pytest

from robotd.envelope import messages as m
from tests.guardian.stopping.rigs import (
    ELBOW,
    GOAL,
    GRIPPER,
    HEAD,
    ROLES,
    SPEED,
    WHEEL,
    assert_holds,
    assert_recovers,
    enabled,
    moving,
    release,
    run_until_stopped,
    servo,
    writes,
)


def reaching_out():
    robot = enabled(physics=True)
    assert robot.do("arm_to_point", "left", 0.35, 0.05, 0.2).outcome == "reached"
    return robot


def tip(robot):
    return robot.rig.truth()["arms"]["left"]["gripper_m"]


def test_a_stop_is_one_packet_a_bus_that_zeroes_only_wheels_and_spares_grippers():
    robot = moving()
    began_s = robot.now_s
    robot.estop()
    assert len(robot.rig.wire_log(began_s)) == 2
    assert {w["motor"] for w in writes(robot, began_s) if not w["registers"][SPEED]} == set(
        robot.robot.wheels
    )
    assert [robot.results[motion].code for motion in robot.motions] == ["estop"] * 5
    assert_holds(robot)
    assert not [write for write in writes(robot, began_s, register=GOAL) if "gripper" in write["motor"]]
    quiet_s = robot.now_s
    robot.estop()
    robot.run(0.5)
    assert not writes(robot, quiet_s)


def test_a_joint_stopped_at_speed_does_not_swing_back():
    robot = enabled()
    robot.begin("head_to", 70, 0, 60)
    robot.run(0.5)
    angles = [robot.rig.truth()["joints_deg"][HEAD]]
    robot.watchers.append(lambda *_: angles.append(robot.rig.truth()["joints_deg"][HEAD]))
    robot.estop()
    robot.run(0.6)
    assert max(angles) - angles[0] < 4.5  # the servo's own ramp, from a goal that is 5 degrees ahead
    assert max(angles) - angles[-1] < 1


def test_arms_stopped_in_mid_air_stay_up_and_enabling_moves_them_no_further():
    robot = moving(physics=True)
    robot.estop()
    stopped_at = tip(robot)
    assert_holds(robot)
    assert_recovers(robot)
    assert math.dist(tip(robot), stopped_at) < 0.015


def test_stopping_again_and_again_does_not_walk_an_arm_down():
    robot = reaching_out()
    start = tip(robot)
    for _ in range(6):
        robot.estop()
        robot.run(0.4)
        robot.reset()
        robot.enable()
    assert math.dist(tip(robot), start) < 0.01


def test_a_trapped_hand_can_push_a_stopped_arm_away():
    robot = reaching_out()
    robot.estop()
    robot.run(0.6)
    start = tip(robot)
    robot.rig.inject("push", arm="left", force_n=[0, 4, 0])
    robot.run(1)
    assert math.dist(tip(robot), start) > 0.05


def test_a_grip_is_kept_through_a_stop_and_a_restart():
    robot = enabled()
    robot.do("gripper_to", "right", 50)
    robot.rig.inject("block", motor=GRIPPER)
    robot.do("grasp", "right", 12)
    duty, duties = servo(robot, GRIPPER)["duty"], []
    robot.watchers.append(lambda *_: duties.append(servo(robot, GRIPPER)["duty"]))
    robot.estop()
    robot.run(0.6)
    robot.restart()
    robot.enable()
    robot.run(0.2)
    assert abs(duty) > 0.1
    assert duties == pytest.approx([duty] * len(duties), abs=0.01)


@pytest.mark.parametrize("motor", ROLES)
def test_a_limp_servo_is_sent_nothing(motor):
    robot = moving()
    began_s = robot.now_s
    robot.rig.inject("write_register", motor=motor, address=40, value=0)
    run_until_stopped(robot, 0.01)
    robot.estop()
    assert_holds(robot, but=[motor])
    assert not writes(robot, began_s, motor)


@pytest.mark.parametrize("bus", ["left", "right"])
def test_a_stop_that_is_lost_on_the_wire_is_sent_again(bus):
    robot = moving()
    robot.rig.inject("cut_write", bus=bus)
    began_s = robot.now_s
    robot.estop()
    robot.run(0.03)
    assert writes(robot, began_s, HEAD, GOAL)
    assert servo(robot, WHEEL)["goal_speed"] == 0
    assert_holds(robot, within_deg=5)


def test_a_new_control_zeroes_wheels_that_it_finds_turning():
    robot = moving()
    robot.restart()
    robot.run(0.05)
    assert_holds(robot)


def test_no_command_given_before_a_stop_runs_after_it():
    robot = enabled()
    plan, epoch = robot.plan("head_to", 30, 0), robot.state.latch.epoch
    robot.estop()
    assert_recovers(robot)
    late = robot.send(m.Start, epoch, "test", b"", plan.motion, robot.now_s + 10)
    assert robot.wait(late).code == "state.changed"
    assert_holds(robot, within_deg=0.1)


def test_the_first_cause_is_kept():
    robot = moving()
    robot.rig.inject("mute", motor=HEAD)
    cause = run_until_stopped(robot, 0.11)
    robot.estop()
    robot.rig.inject("fault_bits", motor=ELBOW, bits=2)
    robot.run(0.1)
    assert robot.state.latch.cause == cause


def test_a_hot_joint_settles_and_is_then_released():
    robot = reaching_out()
    motor, speeds = "left_arm_shoulder_lift", []
    robot.rig.inject("temperature", motor=motor, celsius=66.5)
    assert run_until_stopped(robot, 0.08).code == "servo.hot"
    limits = [servo(robot, motor)["torque_limit"]]
    while servo(robot, motor)["torque_on"]:
        robot.step()
        limits.append(servo(robot, motor)["torque_limit"])
        speeds.append(abs(robot.rig.truth()["joints_dps"][motor]))
        assert len(limits) < 300
    assert len(limits) > 200
    assert limits == sorted(limits, reverse=True)
    assert max(speeds) < 60
    assert all(one["torque_on"] for name, one in robot.rig.truth()["servos"].items() if name != motor)
    assert robot.reset().code == "servo.hot"


@pytest.mark.parametrize("motor", ROLES)
@pytest.mark.parametrize("restarted", [False, True])
def test_heat_releases_and_latches_while_disabled_too(motor, restarted):
    robot = enabled()
    robot.wait(robot.send(m.Disable, False))
    if restarted:
        robot.restart()
    robot.rig.inject("temperature", motor=motor, celsius=67)
    robot.run(2.7)
    assert robot.state.latch.cause.code == "servo.hot"
    assert not servo(robot, motor)["torque_on"]


def test_a_release_ends_with_every_servo_limp():
    robot = moving()
    assert robot.wait(release(robot)).outcome == "reached"
    robot.run(0.1)
    assert not any(one["torque_on"] for one in robot.rig.truth()["servos"].values())
    assert robot.enable().outcome == "reached"
    assert_holds(robot, within_deg=0.3)


def test_a_stop_calls_off_a_release():
    robot = enabled()
    request = release(robot)
    robot.run(0.2)
    robot.estop()
    assert robot.results[request].outcome == "killed"
    robot.run(3)
    assert_holds(robot)


def test_a_release_that_was_asked_before_a_stop_only_disables():
    robot = enabled()
    request = release(robot)
    robot.estop()
    assert robot.wait(request).code == "state.changed"
    robot.run(3)
    assert all(one["torque_on"] for one in robot.rig.truth()["servos"].values())
    assert robot.wait(robot.send(m.Disable, True, robot.state.latch.epoch)).outcome == "reached"
