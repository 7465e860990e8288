"""Wheels on the emulated servos: stopping with and without a daemon, and telling a floor from an obstacle."""

import math

import pytest

from firmware_limits.floors import AT_REST_S
from robotd.control import hold
from robotd.envelope.messages import Pose
from robotd.envelope.route import braking_time_s
from robotd.guardian.hardware import Hardware
from sim.harness.files import capsule
from sim.harness.lockstep import Lockstep
from sim.rig import Variation
from tests.control.test_braking import drive
from tests.guardian.stopping.rigs import WHEEL, assert_recovers, enabled, run_until_stopped, servo

heavy = pytest.mark.heavy
both = pytest.mark.parametrize("mode", ["lead", "speed"])


def controlled_by(mode, name="xlerobot", **options):
    return enabled(name, extra=f'wheel_control = "{mode}"', **options)


def at_top_speed(name="xlerobot", mode="lead", **options):
    robot = controlled_by(mode, name, start_pose=(0.6, 1, 0), **options)
    drive(robot, (1, 0, 0), 1.0)
    assert robot.rig.truth()["base"]["speed_mps"] > 0.185
    return robot


def place(robot):
    base = robot.rig.truth()["base"]
    return base["x"], base["y"]


def is_still(robot):
    return max(map(abs, robot.rig.truth()["wheels_mps"].values())) < 0.002


def run_on_m(robot, wait=None):
    """By default, with every process dead."""
    before = place(robot)
    (wait or robot.rig.step)(0.8)
    return math.dist(before, place(robot)) if is_still(robot) else math.inf


@pytest.mark.parametrize(
    "name",
    ["xlerobot-0.4", *(pytest.param(name, marks=heavy) for name in ("xlerobot", "xlerobot-omni", "lekiwi"))],
)
def test_with_every_process_dead_led_wheels_rest_within_60_mm(name):
    assert 0.02 < run_on_m(at_top_speed(name, physics=True)) < 0.06


def test_with_the_cable_pulled_led_wheels_rest_within_60_mm():
    robot = at_top_speed("xlerobot-0.4")
    robot.rig.inject("break_chain", bus="right", after_id=0)
    assert 0.02 < run_on_m(robot, robot.run) < 0.06


def test_a_config_without_the_key_keeps_speed_control():
    robot = enabled(extra="# wheel_control is not set")
    assert (robot.config.wheel_control, servo(robot, WHEEL)["mode"]) == ("speed", 1)


@heavy
@both
@pytest.mark.parametrize(
    "variation", [Variation(mass=1.3, friction=0.7), Variation(variant="7.4V", mass=1.3)]
)
def test_a_healthy_stop_from_top_speed_trips_neither_the_relay_nor_unconfirmed(mode, variation):
    robot, relay = at_top_speed("xlerobot-0.4", mode, physics=True, variation=variation), Hardware(None, None)

    def look(*_):
        state = robot.state
        relay.note_wheels(robot.now_s, state.latch.state != "enabled", *hold.wheel_report(robot.robot, state))
        relay.note_speeds({name: state.servos[name].speed for name in robot.robot.wheels})
        assert not relay._withholds(robot.now_s) and not robot.snapshot().unconfirmed

    robot.watchers.append(look)
    robot.step()
    robot.estop()
    robot.run(AT_REST_S + 0.2)
    assert relay.at_rest


@heavy
@both
def test_letting_go_takes_no_more_room_than_is_planned_for(mode):
    variation = Variation(mass=1.3, friction=0.7)
    robot = at_top_speed("xlerobot-0.4", mode, physics=True, variation=variation)
    speed_mps, start, places = robot.rig.truth()["base"]["speed_mps"], place(robot), []
    robot.watchers.append(lambda *_: places.append(place(robot)))
    drive(robot, (0, 0, 0), 0.8)
    assert max(math.dist(start, at) for at in places) < speed_mps * braking_time_s(speed_mps) - 0.01


@heavy
def test_a_new_control_leads_wheels_that_have_turns_behind_them_and_were_pushed_meanwhile():
    robot = at_top_speed()
    drive(robot, (1, 0, 0), 2)
    robot.estop()
    robot.run(0.5)
    robot.rig.inject("write_register", motor=WHEEL, address=48, value=0)  # as the guardian leaves it
    robot.rig.inject("move_joint", motor=WHEEL, angle_deg=1800)
    robot.restart()
    start = place(robot)
    assert robot.enable().outcome == "reached"
    robot.run(0.3)
    assert math.dist(start, place(robot)) < 0.001
    robot.state.pose = Pose(2, 1.5, known=True)
    drive(robot, (1, 0, 0), 1)
    assert 0.02 < run_on_m(robot) < 0.06


@heavy
def test_the_base_drives_on_past_the_end_of_the_goals_range_with_its_odometry_right():
    robot = enabled(start_pose=(0.5, 1, 0))
    for name in robot.robot.wheels:  # as if it had come 38 m
        turns = 124 * robot.rig.joint(name).forward
        inner = robot.rig.servo(name).drive
        inner.zero_ticks, inner.target = inner.zero_ticks + 4096 * turns, inner.target + 4096 * turns
        robot.state.filter_memory[name].lead.goal += 256 * turns
    assert robot.do("drive_to", 2.0, 1.0).outcome == "reached"
    assert math.dist(place(robot), (robot.state.pose.x, robot.state.pose.y)) < 0.002
    assert abs(servo(robot, WHEEL)["position"]) < 6 * 4096


@both
def test_a_parked_wheel_that_is_pushed_along_does_not_drive_back(mode):
    robot = controlled_by(mode)
    robot.estop()
    robot.run(0.1)
    robot.rig.inject("torque", motor=WHEEL, torque_nm=2.0)
    robot.run(0.5)
    robot.rig.clear()
    robot.run(0.15)
    pushed_to = servo(robot, WHEEL)["position"]
    robot.run(0.5)
    assert abs(pushed_to - 2048) > 300 and abs(servo(robot, WHEEL)["position"] - pushed_to) < 45


def test_a_led_wheel_that_restarts_at_speed_is_let_go():
    robot = at_top_speed()
    robot.rig.inject("restart", motor=WHEEL)
    assert run_on_m(robot, robot.run) < 0.04 and robot.state.latch.cause.code == "servo.restarted"
    assert_recovers(robot)


@pytest.mark.parametrize("quirk", ["ignores_multiplier", "ignores_turn_reset"])
def test_on_firmware_that_cannot_be_led_the_robot_stops_and_says_so(quirk):
    robot = Lockstep(physics=False)
    robot.rig.inject("quirk", name=quirk)
    start, cause = place(robot), robot.enable()
    if cause.outcome == "reached":
        robot.begin("drive_to", 1.5, 1.0)
        cause = run_until_stopped(robot, 0.6)
    assert cause.code == "wheel.astray" and 'wheel_control = "speed"' in cause.detail
    robot.run(0.3)
    assert is_still(robot) and math.dist(start, place(robot)) < 0.02


@heavy
@pytest.mark.parametrize(("mode", "friction", "force_n"), [("lead", 3, 15), ("speed", 2, 8)])
def test_with_an_arm_out_the_base_sets_off_on_stiff_gears_and_drives_on_to_a_carpet(mode, friction, force_n):
    variation, ceiling = Variation(friction=friction), capsule(force_n=force_n)
    robot = controlled_by(mode, physics=True, variation=variation, ceiling=ceiling)
    robot.do("arm_to_point", "left", 0.3, 0, 0.2)
    moving = robot.begin("drive_to", 1.25, 1.0)
    while place(robot)[0] < 1.05 and moving not in robot.results:
        robot.step()
    robot.rig.inject("carpet")
    assert robot.wait(moving).outcome == "reached"
    assert math.dist(place(robot), (robot.state.pose.x, robot.state.pose.y)) < 0.003


@heavy
@both
def test_with_an_arm_out_a_wheel_that_is_jammed_is_still_found(mode):
    robot = controlled_by(mode, physics=True)
    robot.do("arm_to_point", "left", 0.3, 0, 0.2)
    robot.rig.inject("block", motor=WHEEL)
    assert robot.do("drive_to", 1.5, 1.0).code == "base.blocked"
    assert abs(robot.rig.truth()["base"]["heading"]) < 0.1


@pytest.mark.parametrize(("ahead_m", "left_m"), [(0, 0), (0.1, 0), (0.15, 0.005)])
def test_a_base_with_its_axle_in_front_does_not_turn_round_for_a_target_just_ahead(ahead_m, left_m):
    robot, headings = enabled("xlerobot-0.4"), []
    robot.watchers.append(lambda *_: headings.append(robot.rig.truth()["base"]["heading"]))
    assert robot.do("drive_to", 1 + ahead_m, 1 + left_m).outcome == "reached"
    assert math.dist(place(robot), (1 + ahead_m, 1 + left_m)) < 0.01
    assert max(map(abs, headings)) < 0.1
