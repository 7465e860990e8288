"""The stop of last resort on the emulator's bytes and a virtual clock, so that its times are exact."""

import pytest

from robotd.guardian import halt
from robotd.guardian.halt import Round, Servo
from tests.guardian.stopping.virtual import Clock, Emulated

LEFT, RIGHT = WHEELS = ["base_left_wheel", "base_right_wheel"]
HEAD = "head_motor_1"  # on the other bus
MODE, TORQUE, GOAL, SPEED, EFFORT = 33, 40, 42, 46, 48
ZERO = {SPEED: 0}


@pytest.fixture
def robot(monkeypatch):
    """Its wheels have been turning for 100 ms."""
    robot = Emulated(monkeypatch, Clock(limit_s=2), [HEAD, *WHEELS])
    for wheel in WHEELS:
        robot.set(wheel, {MODE: 1, EFFORT: 600, SPEED: 1000, TORQUE: 1})
    robot.clock.t = 0.1
    return robot


def ms(robot):
    return round(robot.clock.t * 1000)


def zeros(robot, wheel):
    return [at_ms for at_ms, written in robot.writes(wheel) if written == ZERO]


def assert_parked(robot):
    truth = robot.rig.truth()
    assert [truth["servos"][wheel]["goal_speed"] for wheel in WHEELS] == [0, 0]
    assert max(map(abs, truth["wheels_mps"].values())) < 0.005


def test_known_wheels_are_zeroed_before_anything_is_read_and_confirmed_by_three_still_readings(robot):
    rounds = []
    assert robot.halt(WHEELS, rounds.append) == []
    assert robot.rig.wire_log()[0]["op"] == "sync_write"
    assert [zeros(robot, wheel) for wheel in WHEELS] == [[100], [100]]
    assert rounds[0] == Round([HEAD], WHEELS, dict.fromkeys(WHEELS, pytest.approx(800, abs=250)))
    assert rounds[-4][:2] == ([HEAD], WHEELS)
    assert [seen[:2] for seen in rounds[-3:]] == [([HEAD, *WHEELS], [])] * 3
    assert ms(robot) == 100 + 10 * (len(rounds) - 1)
    assert_parked(robot)
    assert robot.writes(LEFT)[-1][1].keys() == {EFFORT}
    assert robot.writes(HEAD) == []


def test_a_wheel_that_is_not_known_is_braked_as_soon_as_it_is_read_to_be_one(robot):
    assert halt.halt(robot.wires, robot.servos, clock=robot.clock) == []
    at_ms, written = robot.writes(LEFT)[0]
    assert (at_ms, written[SPEED], written[EFFORT], zeros(robot, LEFT)) == (100, 0, 600, [])
    assert_parked(robot)


def lead(robot, wheel):
    """It is turning toward a goal that is turns away."""
    robot.catch_up()
    robot.set(wheel, {MODE: 0, 9: 0, 11: 0, 18: 4, 30: 16, 41: 100, SPEED: 1000, GOAL: 3000})
    robot.clock.t += 0.2


@pytest.mark.parametrize("known", [WHEELS, []])
def test_led_wheels_are_stopped_short_of_their_goal_and_left_no_effort(robot, known):
    for wheel in WHEELS:
        lead(robot, wheel)
    assert robot.halt(known) == []
    assert_parked(robot)
    assert robot.writes(LEFT)[-1][1] == {EFFORT: 0}


def test_a_led_wheel_that_drives_back_after_a_push_is_stopped_within_three_centimetres(robot):
    lead(robot, LEFT)
    robot.catch_up()
    robot.set(LEFT, {SPEED: 0})
    robot.rig.servo(LEFT).drive.target += 3 * 4096  # whole turns, which its readings do not show
    start = robot.rig.truth()["servos"][LEFT]["position"]
    assert robot.halt() == []
    robot.rig.step(1)
    assert abs(robot.rig.truth()["servos"][LEFT]["position"] - start) < 390


def test_a_led_wheel_that_restarted_and_heard_one_more_goal_is_stopped_within_a_centimetre(robot):
    lead(robot, LEFT)
    robot.catch_up()
    robot.rig.inject("restart", motor=LEFT)
    robot.set(LEFT, {GOAL: 30000, SPEED: 1000, EFFORT: 600})
    start = robot.rig.truth()["servos"][LEFT]["position"]
    assert robot.halt(WHEELS) == []
    robot.rig.step(1)
    assert abs(robot.rig.truth()["servos"][LEFT]["position"] - start) < 130


def test_even_a_limp_robot_is_read_three_times(robot):
    for wheel in WHEELS:
        robot.set(wheel, {TORQUE: 0})
    assert (robot.halt(), ms(robot)) == ([], 120)
    assert [robot.writes(servo.name) for servo in robot.servos] == [[], [], []]


def test_settings_are_read_once_and_only_from_servos_with_torque(robot):
    robot.halt()
    reads = [packet["ids"] for packet in robot.rig.wire_log() if packet["op"] == "sync_read"]
    rounds = (ms(robot) - 100) // 10 + 1
    assert sorted(map(tuple, reads)) == [(7,)] * rounds + [(9, 10)] * (rounds + 1)


def test_a_zero_that_a_torn_packet_swallows_is_sent_again_in_the_same_round(robot):
    robot.catch_up()
    wire, write = robot.wires["right"], robot.wires["right"].write
    wire.write = lambda _: setattr(wire, "write", write)
    assert robot.halt(WHEELS) == []
    assert zeros(robot, LEFT) == [100]
    assert_parked(robot)


def test_a_wheel_read_to_be_in_position_mode_is_zeroed_no_more(robot):
    robot.set(LEFT, {MODE: 0, TORQUE: 1})
    write = robot.wires["right"].write

    def keep_its_speed(packet):
        robot.set(LEFT, {SPEED: 1000})
        return write(packet)

    robot.wires["right"].write = keep_its_speed
    robot.halt([LEFT])
    assert zeros(robot, LEFT) == [100, 100]


@pytest.mark.parametrize("deaf", [False, True])
def test_a_mute_wheel_is_zeroed_for_ten_rounds_and_named(robot, deaf):
    robot.set(RIGHT, {TORQUE: 0})
    robot.rig.inject("mute", motor=LEFT, deaf=deaf)
    assert robot.halt([LEFT]) == [LEFT]
    assert (zeros(robot, LEFT), ms(robot)) == ([100, *range(100, 200, 10)], 190)
    assert robot.rig.truth()["servos"][LEFT]["goal_speed"] == (1000 if deaf else 0)


def test_a_wheel_that_will_not_stop_is_told_for_a_second_and_not_eased(robot):
    robot.rig.inject("mute", motor=RIGHT)
    assert robot.halt(WHEELS, lambda _: robot.set(LEFT, {SPEED: 1000})) == WHEELS
    assert ms(robot) == 1100
    assert zeros(robot, RIGHT)[-1] == 190
    assert robot.writes(LEFT)[-1][0] == 1100
    assert robot.rig.truth()["servos"][LEFT]["torque_limit"] == 600


def test_a_wheel_heard_turning_and_then_no_more_is_waited_for_and_never_called_at_rest(robot):
    rounds = []

    def cut(seen):
        rounds.append(seen)
        robot.rig.inject("mute", motor=LEFT)

    assert (robot.halt(WHEELS, cut), ms(robot)) == ([LEFT], 1100)
    assert not any(LEFT in seen.resting for seen in rounds)


def test_a_wheel_that_moves_again_needs_three_new_still_readings(robot):
    rounds = []

    def nudge(seen):
        rounds.append(LEFT in seen.resting)
        if rounds[-2:] == [True, True] and sum(rounds) == 2:
            robot.set(LEFT, {SPEED: 50})

    assert robot.halt(WHEELS, nudge) == []
    assert (rounds[-4:], sum(rounds)) == ([False, True, True, True], 5)


def test_a_wheel_that_is_told_to_turn_counts_as_turning_before_it_moves_and_a_joint_never(robot):
    robot.clock.t, rounds = 0.0, []
    robot.set(RIGHT, {SPEED: 0})
    robot.set(HEAD, {SPEED: 50, GOAL: 3000})
    assert robot.halt((), rounds.append) == []
    assert rounds[0].turning == [LEFT]
    assert {name for seen in rounds for name in seen.turning} == {LEFT}


def test_another_programs_move_is_held(robot):
    robot.set(HEAD, {SPEED: 300, GOAL: 3000})
    assert robot.halt() == []
    head = robot.rig.truth()["servos"][HEAD]
    assert abs(head["goal"] - head["position"]) < 10 < 2900 - head["goal"]


def test_a_silent_bus_is_waited_for_a_whole_second_if_its_wheels_have_had_no_stop(robot):
    robot.rig.inject("break_chain", bus="right", after_id=0)
    assert (robot.halt(), ms(robot)) == (WHEELS, 1100)
    robot.clock.after(0.5, robot.rig.clear)
    assert robot.halt() == []
    assert_parked(robot)


def test_a_silent_bus_is_not_waited_for_once_the_wheels_have_been_zeroed(robot):
    robot.rig.inject("break_chain", bus="right", after_id=0)
    assert (robot.halt(WHEELS), ms(robot)) == (WHEELS, 190)


def test_neither_an_unplugged_bus_nor_one_mute_servo_is_waited_for(robot):
    robot.set(LEFT, {TORQUE: 0})
    robot.wires["left"].lost = True
    robot.rig.inject("mute", motor=RIGHT)
    assert (robot.halt(), ms(robot)) == ([HEAD, RIGHT], 190)


def test_a_bus_without_a_port_is_lost_from_the_start():
    servos = [Servo("b", "one", 2, "joint"), Servo("c", "two", 9, "wheel"), Servo("a", "one", 1, "joint")]
    buses = halt.open_buses({"one": 99, "unused": 98}, servos)
    assert {name: (bus.fd, bus.lost, bus.ids) for name, bus in buses.items()} == {
        "one": (99, False, (1, 2)),
        "two": (-1, True, (9,)),
    }
