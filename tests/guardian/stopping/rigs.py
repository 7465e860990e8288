"""Robots in lockstep, and what their wire shows."""

from robotd.envelope import messages as m
from sim.harness.lockstep import Lockstep

GOAL, SPEED, EFFORT, TORQUE = 42, 46, 48, 40
ELBOW, GRIPPER, HEAD, WHEEL = "left_arm_elbow_flex", "right_arm_gripper", "head_motor_1", "base_left_wheel"
ROLES = (ELBOW, GRIPPER, HEAD, WHEEL)


def enabled(robot="xlerobot", physics=False, **options):
    robot = Lockstep(robot, physics=physics, **options)
    result = robot.enable()
    assert result.outcome == "reached", result
    return robot


def moving(**options):
    """Every limb of an XLeRobot in mid-motion. `robot.motions` has their request ids."""
    robot = enabled(**options)
    robot.motions = [
        robot.begin("arm_to_point", "left", 0.25, 0.1, 0.2, speed_mps=0.12),
        robot.begin("arm_to_point", "right", 0.25, -0.1, 0.2, speed_mps=0.12),
        robot.begin("gripper_to", "right", 100),
        robot.begin("head_to", 40, 10, 40),
        robot.begin("drive_to", 1.25, 1.0),
    ]
    robot.run(0.45)
    truth = robot.rig.truth()
    assert not robot.results.keys() & set(robot.motions), robot.results
    assert truth["base"]["speed_mps"] > 0.05
    assert all(abs(truth["joints_dps"][motor]) > 1 for motor in (ELBOW, GRIPPER, HEAD))
    return robot


def run_until_stopped(robot, within_s):
    began_s = robot.now_s
    while robot.state.latch.state != "stopped":
        assert robot.now_s - began_s < within_s + 1e-6, "the robot did not stop"
        robot.step()
    return robot.state.latch.cause


def writes(robot, since_s, motor=None, register=None):
    return [
        write
        for packet in robot.rig.wire_log(since_s)
        for write in packet["writes"]
        if motor in (None, write["motor"]) and (register is None or register in write["registers"])
    ]


def servo(robot, motor):
    return robot.rig.truth()["servos"][motor]


def assert_holds(robot, but=(), within_deg=4.0):
    """From now on: wheels at zero, and every joint with torque and, after braking, where it is."""
    before = robot.rig.truth()
    robot.run(0.7)
    after = robot.rig.truth()
    for motor in after["servos"].keys() - set(but):
        assert after["servos"][motor]["torque_on"], motor
        if motor in after["wheels_mps"]:
            assert after["servos"][motor]["goal_speed"] == 0, motor
            assert abs(after["wheels_mps"][motor]) < 0.002, motor
        else:
            assert abs(after["joints_dps"][motor]) < 1, motor
            allowed_deg = 15 if motor.endswith("gripper") else within_deg  # a jaw finishes its last step
            assert abs(after["joints_deg"][motor] - before["joints_deg"][motor]) < allowed_deg, motor


def assert_recovers(robot):
    assert robot.enable().code == "state.stopped"
    assert robot.reset().outcome == "reached"
    result = robot.enable()
    assert result.outcome == "reached", result
    robot.run(0.6)
    assert robot.state.latch.state == "enabled", robot.state.latch.cause


def release(robot):
    return robot.send(m.Disable, True, robot.state.latch.epoch)
