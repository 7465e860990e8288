"""Every fault of a servo or its wire, on each kind of servo, while every limb moves."""

import re

import pytest
from msgspec.structs import replace

from robotd.control.state import Inputs
from sim.rig import Variation
from tests.guardian.stopping.rigs import (
    EFFORT,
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
    run_until_stopped,
    servo,
    writes,
)

each_role = pytest.mark.parametrize("motor", ROLES)


def assert_finishes(robot):
    assert [robot.wait(motion).outcome for motion in robot.motions] == ["reached"] * 5
    assert robot.state.latch.state == "enabled"


def before_next_goal(robot, motor, kind, **args):
    """Inject between a tick's read and its goal for this servo, where nothing can notice it in time."""
    step, one = robot.tick.step, robot.state.servos[motor]

    def once(state, inputs):
        outputs = step(state, inputs)
        packet = outputs.packets.get(one.bus, bytes(7))
        if packet[5] == GOAL and one.id in packet[7:-1:9]:
            robot.tick.step = step
            robot.rig.inject(kind, motor=motor, **args)
        return outputs

    robot.tick.step = once
    for _ in range(10):
        if robot.tick.step is once:
            robot.step()


@pytest.mark.parametrize(
    ("kind", "args", "counter"),
    [
        ("corrupt_reply", {"count": 3}, "corrupt_replies"),
        ("corrupt_share", {"share": 0.01}, "corrupt_replies"),
        ("stray_bytes", {"hex": "ff ff 03 21 00 ff ff"}, "stray_bytes"),
        ("echo", {}, "echoes"),
    ],
)
def test_noise_is_counted_and_the_motion_finishes(kind, args, counter):
    robot = moving()
    robot.rig.inject(kind, **args)
    assert_finishes(robot)
    assert getattr(robot.noise, counter) > 0


@each_role
def test_a_short_silence_is_tolerated(motor):
    robot = moving()
    robot.rig.inject("mute", motor=motor)
    robot.run(0.03)
    robot.rig.clear()
    assert_finishes(robot)


@each_role
@pytest.mark.parametrize("deaf", [False, True])
def test_a_mute_servo_is_named_and_the_rest_are_stopped(motor, deaf):
    robot = moving()
    began_s = robot.now_s
    robot.rig.inject("mute", motor=motor, deaf=deaf)
    cause = run_until_stopped(robot, 0.11)
    assert cause.code == "servo.mute"
    assert f"id {robot.state.servos[motor].id} ({motor})" in cause.detail
    assert_holds(robot, but=[motor] if deaf else [])
    assert robot.snapshot().unconfirmed == (motor,)
    assert robot.reset().code == "servo.mute"
    if motor != WHEEL:
        assert not writes(robot, began_s, motor, GOAL)
    robot.rig.clear()
    robot.run(0.02)
    assert_holds(robot)
    assert_recovers(robot)


@pytest.mark.parametrize(
    ("bus", "after_id"), [("left", 0), ("left", 3), ("right", 0), ("right", 6), ("right", 9)]
)
def test_a_loose_cable_names_every_servo_beyond_it(bus, after_id):
    robot = moving()
    lost = [one for one in robot.state.servos.values() if one.bus == bus and one.id > after_id]
    robot.rig.inject("break_chain", bus=bus, after_id=after_id)
    cause = run_until_stopped(robot, 0.11)
    for one in robot.state.servos.values():
        assert (f"({one.name})" in cause.detail) == (one in lost)
    assert_holds(robot, but=[one.name for one in lost])
    robot.rig.clear()
    robot.run(0.02)
    assert_holds(robot)


@each_role
@pytest.mark.parametrize(
    ("bits", "name"), [(1, "voltage"), (2, "encoder"), (4, "heat"), (8, "current"), (32, "overload")]
)
def test_a_fault_bit_is_a_fault_not_a_missing_servo_and_it_latches(motor, bits, name):
    robot = moving()
    robot.rig.inject("fault_bits", motor=motor, bits=bits)
    cause = run_until_stopped(robot, 0.01 if name in ("current", "overload") else 0.08)
    assert cause.code == "servo.faulted"
    assert motor in cause.detail
    assert name in cause.detail
    assert robot.snapshot().servos[motor].faults == (name,)
    assert robot.reset().code == "servo.faulted"
    robot.rig.clear()
    assert_holds(robot)
    assert robot.state.latch.cause == cause


@each_role
@pytest.mark.parametrize("down_s", [0, 0.03, 0.2])
def test_a_restart_is_noticed_before_the_next_goal(motor, down_s):
    robot = moving()
    began_s = robot.now_s
    robot.rig.inject("restart", motor=motor, down_s=down_s)
    cause = run_until_stopped(robot, 0.11)
    assert cause.code == ("servo.mute" if down_s > 0.1 else "servo.restarted")
    assert motor in cause.detail
    assert_holds(robot, but=[motor])
    heard = [write for write in writes(robot, began_s, motor, GOAL) if write["heard"]]
    # A wheel that fell silent is braked blind, and one of those packets may meet it as it comes back.
    assert len(heard) <= (motor == WHEEL and down_s > 0)
    assert not servo(robot, motor)["torque_on"]
    assert_recovers(robot)


@each_role
@pytest.mark.parametrize("goal_turns_torque_on", [True, False])
def test_a_goal_that_crosses_a_restart_carries_its_own_torque_limit(motor, goal_turns_torque_on):
    robot = moving(variation=Variation(goal_turns_torque_on=goal_turns_torque_on))
    began_s = robot.now_s
    before_next_goal(robot, motor, "restart")
    assert run_until_stopped(robot, 0.02).code == "servo.restarted"
    assert_holds(robot, but=[motor])
    goals = [write for write in writes(robot, began_s, motor, GOAL) if write["restarts"]]
    assert len(goals) == 1
    assert goals[0]["torque_limit"] == goals[0]["registers"][EFFORT] < 1000
    if motor != WHEEL:  # whose limit also covers the duty that its speed uses up
        assert goals[0]["torque_limit"] < 750
    else:
        assert not servo(robot, motor)["torque_on"], "in position mode, it would chase a meaningless goal"
    assert_recovers(robot)


def test_a_brown_out_of_a_whole_bus_leaves_it_limp_when_power_returns():
    robot = moving()
    began_s = robot.now_s
    robot.rig.inject("supply", volts=2, bus="right")
    assert "Nothing answers on the right bus" in run_until_stopped(robot, 0.11).detail
    robot.rig.clear()
    robot.run(2)
    right = [one.name for one in robot.state.servos.values() if one.bus == "right"]
    assert_holds(robot, but=right)
    assert not [write for write in writes(robot, began_s) if write["motor"] in right and write["heard"]]
    assert_recovers(robot)


@each_role
@pytest.mark.parametrize("volts", [8.5, 13.5, 15.0])
def test_a_bad_supply_shows_volts_and_limit(motor, volts):
    robot = moving()
    robot.rig.inject("supply", volts=volts, motor=motor)
    cause = run_until_stopped(robot, 0.1 if volts < 9 else 0.16)  # a false high or two may come between
    assert cause.code == "servo.voltage"
    assert all(part in cause.detail for part in (motor, "9.0 to 13.0 V"))
    assert float(re.search(r"supply of (\S+) V", cause.detail)[1]) == pytest.approx(volts, abs=0.41)
    assert_holds(robot)
    assert robot.reset().code == "servo.voltage"


@each_role
@pytest.mark.parametrize(
    ("kind", "args"), [("position_jump", {"ticks": -200}), ("position_reading", {"value": 4096})]
)
def test_one_false_position_is_refused_and_the_motion_finishes(motor, kind, args):
    robot = moving()
    robot.rig.inject(kind, motor=motor, **args)
    assert_finishes(robot)
    assert robot.state.rejected_readings == 1


@each_role
@pytest.mark.parametrize(
    ("kind", "args"),
    [
        ("position_jump", {"ticks": 160}),
        ("position_jump", {"ticks": -160}),
        ("position_jump", {"ticks": 1000}),
        ("position_reading", {"value": -7}),
    ],
)
def test_a_position_that_stays_false_latches_and_is_never_chased(motor, kind, args):
    robot = moving()
    robot.rig.inject(kind, motor=motor, once=False, **args)
    cause = run_until_stopped(robot, 0.11)
    assert cause.code == "servo.implausible"
    assert motor in cause.detail
    assert_holds(robot)
    assert_holds(robot)
    robot.rig.clear()
    assert_holds(robot)
    assert_recovers(robot)


@each_role
@pytest.mark.parametrize(
    ("address", "value"), [(13, 100), (14, 250), (16, 900), (19, 0), (28, 511), (36, 100), (41, 5), (40, 0)]
)
def test_a_changed_register_is_a_stop_that_names_it(motor, address, value):
    robot = moving()
    robot.rig.inject("write_register", motor=motor, address=address, value=value)
    cause = run_until_stopped(robot, 0.45)
    assert cause.code == "servo.drift"
    assert motor in cause.detail
    assert f"(register {address}) at {value}" in cause.detail
    assert_holds(robot, but=[motor] if address == 40 else [])
    assert_recovers(robot)


def lose_settings(robot, motor, count):
    """The next `count` replies with this servo's settings go missing. Gives the ticks that asked for them."""
    target, read, asked = robot.state.servos[motor], robot._read, []

    def lossy(bus, ids, address, length):
        if (bus, ids, address) != (target.bus, [target.id], 0):
            return read(bus, ids, address, length)
        asked.append(robot.state.ticks)
        return {} if len(asked) <= count else read(bus, ids, address, length)

    robot._read = lossy
    return asked


@each_role
@pytest.mark.parametrize("lost", [1, 2])
def test_a_lost_reply_does_not_hide_a_changed_register_for_another_round(motor, lost):
    robot = moving()
    asked = lose_settings(robot, motor, lost)
    robot.rig.inject("write_register", motor=motor, address=13, value=100)
    assert run_until_stopped(robot, 0.45).code == "servo.drift"
    assert asked == list(range(asked[0], asked[0] + lost + 1))


def test_settings_that_never_come_cost_three_ticks_a_round_and_hide_no_other_servos():
    robot = moving()
    asked = lose_settings(robot, ELBOW, 1000)
    robot.run(0.8)
    assert len(asked) == 6
    robot.rig.inject("write_register", motor=GRIPPER, address=13, value=100)
    assert GRIPPER in run_until_stopped(robot, 0.45).detail


@each_role
def test_a_raised_torque_limit_is_a_stop_and_is_taken_back(motor):
    robot = moving()
    robot.rig.inject("write_register", motor=motor, address=48, value=1000)
    assert "(register 48) at 1000" in run_until_stopped(robot, 0.01).detail
    assert_holds(robot)
    assert servo(robot, motor)["torque_limit"] < 750


@pytest.mark.parametrize("address", [9, 11])
def test_a_widened_travel_is_a_stop_and_enabling_restores_it(address):
    robot = moving()
    was = robot.rig.servo(ELBOW).register(address)
    robot.rig.inject("write_register", motor=ELBOW, address=address, value=0 if address == 9 else 4095)
    assert f"position (register {address})" in run_until_stopped(robot, 0.45).detail
    assert_recovers(robot)
    assert robot.rig.servo(ELBOW).register(address) == was


def test_a_changed_offset_is_named_and_the_joint_does_not_follow_it():
    robot = moving()
    before_deg = robot.rig.truth()["joints_deg"][HEAD]
    robot.rig.inject("write_register", motor=HEAD, address=31, value=robot.rig.servo(HEAD).register(31) + 400)
    assert "homing offset (register 31)" in run_until_stopped(robot, 0.03).detail
    robot.run(1)
    assert abs(robot.rig.truth()["joints_deg"][HEAD] - before_deg) < 5


@pytest.mark.parametrize("motor", [ELBOW, GRIPPER, HEAD])
def test_a_joint_put_in_wheel_mode_does_not_run_on(motor):
    robot = moving()
    before_deg = robot.rig.truth()["joints_deg"][motor]
    before_next_goal(robot, motor, "write_register", address=33, value=1)
    assert "register 33" in run_until_stopped(robot, 0.02).detail
    robot.run(1)
    assert abs(robot.rig.truth()["joints_deg"][motor] - before_deg) < 10
    assert_recovers(robot)


def test_a_blocked_gripper_backs_off_as_it_heats_and_lets_go_only_at_the_floor():
    robot = enabled()
    robot.do("gripper_to", "right", 50)
    robot.rig.inject("block", motor=GRIPPER)
    assert robot.do("grasp", "right", 15).grip == "held"
    duties = []
    for celsius in (40, 58, 61, 64.5):
        robot.rig.inject("temperature", motor=GRIPPER, celsius=celsius)
        robot.run(0.2)
        duties.append(abs(servo(robot, GRIPPER)["duty"]))
    assert duties[0] > duties[1] > duties[2] >= duties[3] > 0
    assert robot.state.latch.state == "enabled"
    robot.rig.inject("temperature", motor=GRIPPER, celsius=66)
    assert run_until_stopped(robot, 0.08).code == "servo.hot"
    robot.run(2.7)
    assert not servo(robot, GRIPPER)["torque_on"]
    assert_holds(robot, but=[GRIPPER])


def test_a_run_of_hot_readings_that_passes_ends_no_motion():
    robot = moving()
    robot.rig.inject("temperature", motor=ELBOW, celsius=69)
    robot.run(0.06)
    robot.rig.clear()
    assert_finishes(robot)


def test_a_stopped_grip_keeps_its_effort_through_false_readings_even_under_a_new_control():
    robot = enabled()
    robot.do("gripper_to", "right", 50)
    robot.rig.inject("block", motor=GRIPPER)
    assert robot.do("grasp", "right", 15).grip == "held"
    robot.estop()
    robot.run(0.5)
    first = servo(robot, GRIPPER)["torque_limit"]
    robot.restart()  # which knows only the ceiling, and not the friction that was measured
    robot.run(0.5)
    effort, heats = servo(robot, GRIPPER)["torque_limit"], []
    assert 0.99 * first <= effort <= first
    jaw = robot.state.servos[GRIPPER]
    robot.watchers.append(lambda inputs, _: heats.append(inputs.feedback[jaw.bus][jaw.id].temperature_c))
    robot.restart()
    robot.rig.inject("temperature", motor=GRIPPER, celsius=69)
    robot.step()
    robot.rig.clear("temperature")
    robot.run(4)
    assert max(heats[1:]) > 65
    assert servo(robot, GRIPPER)["torque_limit"] == effort


def test_a_lost_bus_stops_the_other_and_says_what_is_unconfirmed():
    robot = moving()
    step = robot.tick.step
    robot.rig.inject("break_chain", bus="left", after_id=0)
    robot.tick.step = lambda state, inputs: step(state, replace(inputs, lost_buses=("left",)))
    assert run_until_stopped(robot, 0.01).code == "bus.lost"
    left = tuple(one.name for one in robot.state.servos.values() if one.bus == "left")
    assert_holds(robot, but=left)
    assert robot.snapshot().unconfirmed == left
    assert robot.reset().code == "bus.lost"


def test_sustained_lateness_is_a_fault_and_a_stumble_is_not():
    robot = moving()
    for _ in range(5):
        robot.rig.step(0.03)
        robot.run(0.2)
    assert robot.state.latch.state == "enabled"
    for _ in range(100):
        robot.rig.step(0.01)
        robot.step()
    assert robot.state.latch.cause.code == "loop.late"
    assert_holds(robot)


@pytest.mark.parametrize("pause_s", [0.12, 0.4])
def test_a_pause_of_the_machine_is_not_a_mute_servo(pause_s):
    robot = moving()
    robot.gateway_alive = robot.guardian_alive = False
    robot.rig.step(pause_s)
    robot.tick.step(robot.state, Inputs(robot.now_s, {"left": {}, "right": {}}, guardian_heard=False))
    robot.run(0.02)
    robot.gateway_alive = robot.guardian_alive = True
    robot.run(0.3)
    assert robot.state.latch.state == "enabled"
    assert robot.state.rejected_readings == 0


def test_a_long_pause_stops_only_a_robot_that_was_driving():
    parked, driving = enabled(), moving()
    for robot in (parked, driving):
        robot.rig.step(5)
        robot.run(0.02)
    assert parked.state.latch.state == "enabled"
    assert driving.state.latch.cause.code == "loop.paused"
    assert writes(driving, driving.now_s - 0.02, WHEEL, SPEED)[0]["registers"][SPEED] == 0


@pytest.mark.parametrize(("process", "within_s"), [("gateway", 0.42), ("guardian", 0.17)])
def test_a_silent_process_is_a_stop(process, within_s):
    robot = moving()
    setattr(robot, f"{process}_alive", False)
    assert run_until_stopped(robot, within_s).code == f"{process}.frozen"
    assert_holds(robot)
