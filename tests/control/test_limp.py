"""A limp arm in the tick."""

import pytest

from robotd.envelope import messages as m
from sim.harness.lockstep import Lockstep
from sim.rig import Variation
from tests.control.test_streaming import ready

PAN = "left_arm_shoulder_pan"


def angle(robot, motor):
    return robot.rig.truth()["joints_deg"][motor]


def turn_by_hand(robot, torque_nm):
    before = angle(robot, PAN)
    robot.rig.inject("torque", motor=PAN, torque_nm=torque_nm)
    robot.run(0.25)
    robot.rig.clear("torque")
    robot.run(0.6)
    return abs(angle(robot, PAN) - before)


def test_an_arm_holds_through_the_warning_and_only_then_sinks():
    robot = ready(physics=True)
    robot.do("arm_to_joints", "left", {"shoulder_lift": 10, "elbow_flex": -20, "wrist_flex": 0})
    held = angle(robot, "left_arm_shoulder_lift")
    robot.start(m.Limp("left_arm"))
    robot.run(m.LIMP_WARNING_S)
    assert angle(robot, "left_arm_shoulder_lift") == pytest.approx(held, abs=0.5)
    robot.run(m.LIMP_EASING_S + 0.3)
    assert angle(robot, "left_arm_shoulder_lift") > held + 10


def test_during_the_warning_an_arm_does_not_wind_up_against_the_hand_that_takes_it():
    robot = ready()
    robot.do("arm_to_joints", "left", {"shoulder_lift": -60, "elbow_flex": 60})
    goal = robot.state.servos[PAN].goal
    robot.start(m.Limp("left_arm"))
    robot.rig.inject("torque", motor=PAN, torque_nm=0.9)
    robot.run(2)
    assert abs(robot.state.servos[PAN].goal - goal) < 20


@pytest.mark.parametrize("ending", ["cancel", "stop"])
def test_a_limp_arm_stays_where_the_hand_puts_it_however_that_ends(ending):
    robot = ready()
    limp = robot.start(m.Limp("left_arm"))
    robot.run(m.LIMP_WARNING_S + m.LIMP_EASING_S + 0.1)
    assert robot.wait(robot.start(m.DriveVelocity(0.1, 0, 0))).code == "limb.busy"
    assert not robot.rig.truth()["servos"][PAN]["torque_on"]
    assert turn_by_hand(robot, 0.5) > 5 and robot.state.latch.state == "enabled"
    if ending == "stop":
        robot.estop()
        assert turn_by_hand(robot, -0.5) > 5
    put = robot.rig.truth()["joints_deg"]
    if ending == "stop":
        assert robot.reset().outcome == robot.enable().outcome == "reached"
    else:
        robot.send(m.Cancel, "test", None, "teach.ended", "Ended.")
    assert robot.wait(limp).outcome == "killed"
    robot.run(0.5)
    assert robot.rig.truth()["joints_deg"] == pytest.approx(put, abs=0.3)
    assert turn_by_hand(robot, 0.5) < 2


def test_an_arm_and_its_jaw_take_hold_again_where_a_goal_gives_no_torque():
    robot = Lockstep(physics=False, variation=Variation(goal_turns_torque_on=False))
    robot.enable()
    limps = [robot.start(m.Limp(limb), 5.7) for limb in ("left_arm", "left_gripper")]
    robot.run(5.65)
    assert sum(not servo["torque_on"] for servo in robot.rig.truth()["servos"].values()) == 6
    assert [robot.wait(limp).code for limp in limps] == ["motion.deadline"] * 2
    assert (
        robot.do("gripper_to", "left", 20).outcome
        == "reached"
        == robot.do("arm_to_joints", "left", {"wrist_roll": -80}).outcome
    )


def test_a_joint_that_was_turned_past_its_seam_while_limp_stops_the_robot():
    robot, motor = ready(), "left_arm_wrist_roll"
    limp, before = robot.start(m.Limp("left_arm"), 5.7), angle(robot, motor)
    robot.run(5.65)
    robot.rig.servo(motor).drive.zero_ticks += 4096
    robot.wait(limp)
    robot.run(0.5)
    assert robot.state.latch.cause.code == "servo.lurched" and abs(angle(robot, motor) - before) < 5
    assert not robot.rig.truth()["servos"][motor]["torque_on"]
