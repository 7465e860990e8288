"""Enabling: what it refuses, what it writes, and that it moves nothing."""

import pytest

from robotd.envelope import messages as m
from sim.harness.lockstep import Lockstep
from sim.rig import Variation
from tests.guardian.stopping.rigs import ELBOW, HEAD, ROLES, WHEEL, assert_holds, enabled, servo, writes

ROBOTS = ("xlerobot", "xlerobot-omni", "lekiwi", "so101", "so101-dual")
VARIATIONS = [
    Variation(variant=variant, goal_turns_torque_on=goal, torque_on_jumps=jumps)
    for variant in ("12V", "7.4V")
    for goal in (True, False)
    for jumps in (True, False)
]


def assert_refused(robot, code, *names):
    result = robot.enable()
    assert (result.outcome, result.code) == ("denied", code), result
    assert all(name in result.detail for name in names), result.detail
    assert robot.snapshot().problem.code == code
    robot.run(0.2)
    assert robot.state.latch.state == "disabled"
    assert not writes(robot, 0)


def assert_enables_without_moving(robot, within_deg=0.3):
    start, strayed = robot.rig.truth(), []

    def watch(*_):
        now = robot.rig.truth()
        strayed.extend(abs(now["joints_deg"][name] - deg) for name, deg in start["joints_deg"].items())
        assert now["base"]["speed_mps"] < 0.002

    robot.watchers.append(watch)
    result = robot.enable()
    assert result.outcome == "reached", result
    robot.run(0.3)
    robot.watchers.remove(watch)
    assert max(strayed) < within_deg
    assert robot.state.latch.state == "enabled"
    assert all(one["torque_on"] for one in robot.rig.truth()["servos"].values())


@pytest.mark.parametrize("name", ROBOTS)
def test_every_robot_enables_without_moving_or_wearing_its_eeprom(name):
    robot = Lockstep(name, physics=False)
    for motor in robot.rig.servos:
        robot.rig.inject("write_register", motor=motor, address=55, value=0)  # as LeRobot leaves it
    assert_enables_without_moving(robot)
    for motor, one in robot.rig.servos.items():
        assert one.eeprom_writes == 0
        assert one.register(7) == 0
        assert one.register(48) != one.register(16)
        assert (one.register(33), one.register(30)) == (0, 16 if "wheel" in motor else 1)


@pytest.mark.parametrize(
    "variation", VARIATIONS, ids=lambda v: f"{v.variant}-{v.goal_turns_torque_on}-{v.torque_on_jumps}"
)
def test_every_reported_kind_of_servo_enables_moves_and_stops(variation):
    robot = Lockstep(physics=False, variation=variation)
    assert_enables_without_moving(robot)
    assert robot.do("head_to", 10, 10).outcome == "reached"
    robot.begin("drive_to", 2, 1)
    robot.run(0.5)
    robot.estop()
    assert_holds(robot)


def test_a_restart_adopts_the_pose_and_rewrites_no_setting():
    robot = enabled(physics=True)
    assert robot.do("arm_to_point", "left", 0.3, 0.05, 0.2).outcome == "reached"
    robot.run(0.3)
    began_s = robot.now_s
    robot.restart()
    assert_enables_without_moving(robot, within_deg=1.0)
    assert all(min(write["registers"]) >= 40 for write in writes(robot, began_s))


@pytest.mark.parametrize("motor", [ELBOW, "right_arm_gripper", HEAD])
def test_another_calibration_is_refused(motor):
    robot = Lockstep(physics=False, edit_calibration=lambda file: file[motor].update(homing_offset=7))
    servo_id = robot.state.servos[motor].id
    assert_refused(
        robot, "calibration.mismatch", motor, f"id {servo_id}", "robotd.toml", "has 7", "calibrate"
    )


@pytest.mark.parametrize("name", ["xlerobot", "xlerobot-omni", "so101-dual"])
def test_swapped_ports_are_refused(name):
    robot = Lockstep(name, physics=False)
    robot.wires = {"left": robot.wires["right"], "right": robot.wires["left"]}
    assert_refused(robot, "bus.swapped", "buses.left", "buses.right", "robotd.toml")


@pytest.mark.parametrize("motor", ROLES)
def test_a_missing_servo_is_refused(motor):
    robot = Lockstep(physics=False)
    robot.rig.inject("mute", motor=motor)
    assert_refused(robot, "servo.mute", f"id {robot.state.servos[motor].id} ({motor})", "cable")


@pytest.mark.parametrize(
    ("variant", "volts", "limit"),
    [
        ("12V", 7.4, "9.0 to 13.0"),
        ("12V", 14.5, "9.0 to 13.0"),
        ("7.4V", 12.0, "4.5 to 8.0"),
        ("7.4V", 4.2, "4.5 to 8.0"),
    ],
)
def test_a_wrong_supply_is_refused(variant, volts, limit):
    robot = Lockstep(physics=False, variation=Variation(variant=variant))
    robot.rig.inject("supply", volts=volts)
    assert_refused(robot, "servo.voltage", f"{volts} V", limit)


@pytest.mark.parametrize("motor", ROLES)
@pytest.mark.parametrize(
    ("kind", "args", "code"),
    [
        ("temperature", {"celsius": 62}, "servo.hot"),
        ("fault_bits", {"bits": 2}, "servo.faulted"),
        ("position_reading", {"value": 5000, "once": False}, "servo.implausible"),
    ],
)
def test_an_unwell_servo_is_refused(motor, kind, args, code):
    robot = Lockstep(physics=False)
    robot.rig.inject(kind, motor=motor, **args)
    assert_refused(robot, code, motor)


def test_a_joint_far_outside_its_range_is_refused():
    robot = Lockstep(physics=False, start_joints_deg={"head_motor_2": 70})
    assert_refused(robot, "joint.out_of_range", "head_motor_2", "id 8", "by hand")


def test_a_joint_just_outside_its_range_creeps_back():
    robot = Lockstep(physics=False, start_joints_deg={"head_motor_2": 47})
    speeds = []
    robot.watchers.append(lambda *_: speeds.append(abs(robot.rig.truth()["joints_dps"]["head_motor_2"])))
    assert robot.enable().outcome == "reached"
    assert 0 < max(speeds) < 15


def test_a_joint_turned_past_its_seam_is_released_not_slammed():
    motor = "left_arm_wrist_roll"
    robot = Lockstep(physics=False)
    robot.rig.servo(motor).drive.zero_ticks += 4096
    before_deg = robot.rig.truth()["joints_deg"][motor]
    assert robot.enable().code == "servo.lurched"
    robot.run(0.5)
    assert not servo(robot, motor)["torque_on"]
    assert abs(robot.rig.truth()["joints_deg"][motor] - before_deg) < 5


@pytest.mark.parametrize("goal_turns_torque_on", [True, False])
def test_a_wheel_does_not_resume_its_old_speed(goal_turns_torque_on):
    robot = Lockstep(physics=False, variation=Variation(goal_turns_torque_on=goal_turns_torque_on))
    for address, value in ((33, 1), (46, 2000), (40, 0)):
        robot.rig.inject("write_register", motor=WHEEL, address=address, value=value)
    assert_enables_without_moving(robot)


def test_a_multi_turn_servo_enables():
    robot = Lockstep(physics=False)
    robot.rig.inject("write_register", motor=WHEEL, address=18, value=28)
    robot.rig.inject("move_joint", motor=WHEEL, angle_deg=900)
    robot.run(0.3)
    assert_enables_without_moving(robot)


def test_enabling_survives_a_noisy_wire():
    robot = Lockstep(physics=False, seed=3)
    robot.rig.inject("corrupt_share", share=0.02)
    assert_enables_without_moving(robot)


@pytest.mark.parametrize("ticks", range(1, 48, 3))
@pytest.mark.parametrize("event", ["estop", "restart"])
def test_enabling_can_be_interrupted_at_any_step(ticks, event):
    robot = Lockstep(physics=False)
    robot.run(0.15)
    start = robot.rig.truth()["joints_deg"]
    request = robot.send(m.Enable, robot.state.latch.epoch)
    robot.run(ticks / 100)
    if event == "estop":
        robot.estop()
    else:
        robot.rig.inject("restart", motor=WHEEL)
    robot.wait(request)
    robot.run(0.1)
    if robot.state.latch.state == "enabled":
        assert event == "restart"
        assert (servo(robot, WHEEL)["mode"], servo(robot, WHEEL)["torque_on"]) == (0, True)
    truth = robot.rig.truth()
    assert max(abs(truth["joints_deg"][name] - deg) for name, deg in start.items()) < 0.3
    assert (truth["base"]["x"], truth["base"]["y"]) == pytest.approx((1, 1), abs=0.001)
    robot.reset()
    assert_enables_without_moving(robot)
