"""What is wished for each servo while the robot is not enabled, and when it counts as at rest."""

import math

import pytest
from pytest import approx

from firmware_limits import registers
from firmware_limits.wishes import Brake, Ease, Hold, Release, SetUp
from robotd.control import hold
from robotd.envelope import messages as m
from tests.control.stop_path.bench import (
    AT,
    DT,
    HEAD,
    JAW,
    LIFT,
    OTHER_WHEEL,
    PAN,
    WHEEL,
    Bench,
    enabled,
)

DUTY_PER_NM = 1000 / 2.94  # a 12 V servo at 12 V
PARKED = Ease(approx(5 * 0.05 * DUTY_PER_NM))  # 10 N between two wheels of 5 cm


def halted(name="xlerobot", ticks=2):
    """Just out of `enabled`, with nothing wished yet."""
    bench = enabled(name)
    hold.begin(bench.context(), "estop", "Stopped.")
    bench.state.latch.disable()
    bench.state.ticks = ticks
    return bench


def sees(bench, name, **fields):
    servo = bench[name]
    servo.feedback = servo.feedback._replace(**fields)
    servo.speed = servo.feedback.speed
    return servo


def wishes(bench, dt_s=DT):
    ctx = bench.context(dt_s)
    hold.advance(ctx)
    return ctx.wishes


def wish(bench, name, dt_s=DT):
    """Those that carry no value are given as their class."""
    found = wishes(bench, dt_s).get(name)
    return type(found) if isinstance(found, Brake | Release) else found


def set_mode(servo, mode):
    servo.settings = servo.settings[: registers.MODE] + bytes([mode]) + servo.settings[registers.MODE + 1 :]


def test_a_stop_ends_every_motion_and_answers_each_caller_once():
    bench = enabled()
    state, ctx = bench.state, bench.context()
    state.head.job = bench.job(m.HeadMove(0.1, 0.1, 1.0), 5)
    state.base.job = bench.job(m.DriveVelocity(0.1, 0, 0), 6, answered=True)
    state.base.wheels, state.halted_s = (900.0, -900.0), 9.0
    hold.begin(ctx, "estop", "Stopped by Ann.")
    assert ctx.results == [m.Result(5, "killed", "Stopped by Ann.", "estop")]
    assert (state.head.job, state.base.job, state.base.wheels, state.halted_s) == (None, None, (0.0, 0.0), 0)


def test_a_stop_holds_each_joint_but_gives_no_goal_to_a_gripper_or_a_wheel():
    bench = halted()
    wished = wishes(bench)
    held = {name for name, one in wished.items() if isinstance(one, Hold)}
    assert held == {name for name in bench.seen if "gripper" not in name and "wheel" not in name}
    assert (wished[HEAD], wished[WHEEL], type(wished[JAW])) == (Hold(0), PARKED, Ease)


def test_a_loaded_joint_is_held_with_the_lead_that_carries_its_load():
    bench = enabled("so101")
    name = bench.robot.body.arms["left"].motors[1]
    bench.state.arms["left"].lead[1] = -20.3 * bench.robot.scales[name].rad_per_tick
    bench[name].hold_sent = True  # by an earlier stop
    hold.begin(bench.context(), "estop", "Stopped.")
    assert wish(bench, name) == Hold(-20)


@pytest.mark.parametrize(("speed", "ahead"), [(400, 17), (-1350, -84), (3000, 285)])
def test_a_moving_joint_is_held_where_it_will_come_to_rest_so_that_it_does_not_swing_back(speed, ahead):
    bench = halted()
    sees(bench, LIFT, speed=speed).hold_sag = 10
    assert wish(bench, LIFT) == Hold(10 + ahead)


@pytest.mark.parametrize(
    ("speed", "lead", "is_held"),
    [
        (2400, 300, False),
        (-2400, -300, False),
        (2400, 170, True),
        (2400, 440, True),
        (2400, -300, True),
        (0, 300, True),
    ],
)
def test_a_brisk_joint_runs_out_toward_its_goal_before_it_is_held(speed, lead, is_held):
    bench = halted()
    servo = sees(bench, LIFT, speed=speed)
    servo.hold_sag, servo.goal = 10, servo.position + lead
    assert (wish(bench, LIFT) is not None) == is_held


def test_a_hold_that_has_read_back_is_never_sent_again_however_the_joint_is_pushed():
    bench = halted()
    assert [wish(bench, HEAD), wish(bench, HEAD)] == [Hold(0), None]
    sees(bench, HEAD, goal=AT + 100)
    assert wish(bench, HEAD) is None


def test_a_hold_that_was_lost_is_sent_again_on_each_reading_but_not_for_each_further_stop():
    bench = halted()
    assert wish(bench, HEAD, 0.0) == Hold(0)
    sees(bench, HEAD, goal=AT + 100)
    assert [wish(bench, HEAD, dt_s) for dt_s in (0.0, DT, DT)] == [None, Hold(0), Hold(0)]


def test_a_joint_that_is_not_live_gets_its_hold_only_once_it_is():
    bench = halted()
    bench[HEAD].live = False
    assert [wish(bench, HEAD), wish(bench, HEAD)] == [None, None]
    bench[HEAD].live = True
    assert wish(bench, HEAD) == Hold(0)


def test_an_unread_joint_gets_nothing_and_the_others_are_still_held():
    bench = halted()
    bench[PAN].fresh = False
    assert (PAN in (wished := wishes(bench)), wished[HEAD]) == (False, Hold(0))
    assert wishes(Bench()) == {}


def test_a_limp_joint_gets_nothing_even_if_it_later_takes_torque():
    bench = halted()
    bench.state.halted_s = 1.0
    sees(bench, PAN, torque=0).release_s = 1.0
    assert (PAN in (wished := wishes(bench)), wished[HEAD]) == (False, Hold(0))
    sees(bench, PAN, torque=1)
    assert wish(bench, PAN) is None


@pytest.mark.parametrize(
    ("name", "load", "needed"), [(LIFT, 50, 1.35 * 0.5 * 1000 / 7.2), (LIFT, 400, 400), (HEAD, 0, 0)]
)
def test_effort_falls_once_to_little_more_than_the_load_so_that_a_hand_can_push_free(name, load, needed):
    bench = enabled()
    bench.state.arms["left"].gravity_nm = (0.0, -0.5, 0.0, 0.0, 0.0)
    hold.begin(bench.context(), "estop", "Stopped.")
    wishes(bench)
    sees(bench, name, load=load)
    bench.state.halted_s = 0.3 - 2 * DT
    eased = Ease(approx(needed + 0.08 * DUTY_PER_NM))
    assert [wish(bench, name) for _ in range(3)] == [None, eased, None]


def test_a_joint_that_is_still_braking_keeps_its_effort():
    bench = halted()
    wishes(bench)
    bench.state.halted_s = 1.0
    sees(bench, HEAD, speed=-50)
    assert wish(bench, HEAD) is None


def long_held(ticks=6, halted_s=10 - DT):
    """A warm lift that holds with a lead of 50 ticks."""
    bench = halted(ticks=ticks)
    bench.state.halted_s = halted_s
    lift = sees(bench, LIFT, load=200)
    lift.hold_sag = lift.hold_effort = None
    lift.goal, lift.temperature_c = AT - 50, 45
    return bench, lift


@pytest.mark.parametrize(
    ("ticks", "halted_s", "live", "wished"),
    [(6, 10 - DT, True, Hold(-49)), (7, 10, True, None), (6, 10 - 2 * DT, True, None), (6, 10, False, None)],
)
def test_a_warm_joint_that_is_long_held_leaves_its_load_to_its_gears(ticks, halted_s, live, wished):
    bench, lift = long_held(ticks, halted_s)
    lift.live = live
    assert wish(bench, LIFT) == wished


def test_that_ends_once_the_joint_gives_and_begins_again_where_a_hand_puts_it():
    bench, lift = long_held()
    wished = []
    for moved in (0, 1, 2, 16, 17):
        lift.position = AT + moved
        wished.append(wish(bench, LIFT))
    assert wished == [Hold(-49), Hold(-50), None, None, Hold(-66)]
    hold.begin(bench.context(), "estop", "Stopped.")
    assert lift.rested_at is None


def test_a_jaw_keeps_the_grip_that_was_asked_for_and_not_the_effort_for_its_speed():
    bench = halted()
    bench[JAW].effort, bench.state.grippers["left"].force_n = 700, 10.0
    bench[JAW].travel = (1300, 2800)
    assert wish(bench, JAW) == Ease(approx(10 * 0.88 * 0.079 * DUTY_PER_NM, rel=0.05))


def test_a_jaw_of_unknown_variant_is_left_alone():
    bench = halted()
    bench[JAW].settings = None
    assert wish(bench, JAW) is None


def test_three_wheels_share_the_parking_force():
    bench = halted("lekiwi")
    assert wish(bench, bench.robot.wheels[0]) == Ease(approx(10 / 3 * 0.05 * DUTY_PER_NM))


@pytest.mark.parametrize(("speed", "braked_on"), [(51, [4, 8]), (-51, [4, 8]), (50, [])])
def test_a_wheel_that_still_turns_is_braked_again_every_fourth_tick_and_keeps_its_effort(speed, braked_on):
    bench, wished = halted(), {}
    sees(bench, WHEEL, speed=speed)
    for bench.state.ticks in range(1, 9):
        wished[bench.state.ticks] = wish(bench, WHEEL)
    assert {tick: one for tick, one in wished.items() if one} == dict.fromkeys(braked_on, Brake)


@pytest.mark.parametrize("speed", [0, 900])
def test_a_wheel_in_position_mode_is_not_braked_since_speed_zero_would_be_unlimited(speed):
    bench = halted(ticks=4)
    set_mode(sees(bench, WHEEL, speed=speed), 0)
    assert wish(bench, WHEEL) is None


def test_only_a_wheel_that_is_known_to_be_in_wheel_mode_with_torque_may_be_zeroed():
    bench = halted()
    assert hold.is_driven_wheel(bench[WHEEL])
    set_mode(bench[PAN], 1)
    sees(bench, WHEEL, torque=0)
    bench[OTHER_WHEEL].settings = None
    assert not any(hold.is_driven_wheel(bench[name]) for name in (PAN, WHEEL, OTHER_WHEEL))


@pytest.mark.parametrize(
    ("ticks", "dt_s", "wished"),
    [
        (1, DT, SetUp(41)),
        (3, DT, SetUp(41)),
        (7, DT, SetUp(85)),
        (15, DT, SetUp(85)),
        (2, DT, Hold(0)),
        (1, 0.0, Hold(0)),
    ],
)
def test_a_gentler_ramp_is_put_right_on_every_other_tick_but_never_ahead_of_the_stop(ticks, dt_s, wished):
    bench = halted(ticks=ticks)
    sees(bench, HEAD, acceleration=5)
    assert wish(bench, HEAD, dt_s) == wished


@pytest.mark.parametrize(
    ("target", "leads"), [(0, True), (AT + 340, True), (AT + 341, False), (AT - 341, False)]
)
def test_a_joint_whose_own_ramp_is_far_off_is_given_no_room_to_brake(target, leads):
    bench = halted()
    sees(bench, HEAD, speed=500, target=target)
    assert (wish(bench, HEAD) != Hold(0)) == leads


def test_a_ramp_that_is_right_or_was_never_ours_is_not_written():
    bench = halted(ticks=1)
    sees(bench, PAN, acceleration=5).profiled = None
    assert not any(isinstance(one, SetUp) for one in wishes(bench).values())


def test_a_release_takes_the_effort_away_evenly_over_two_and_a_half_seconds():
    bench, efforts = halted(), []
    bench[LIFT].effort = 500
    hold.release(bench.context())
    while isinstance(wished := wish(bench, LIFT, 0.5), Ease) and len(efforts) < 9:
        efforts.append(wished.effort)
        bench[LIFT].effort = wished.effort
    assert (efforts, wished) == (approx([400, 300, 200, 100]), Release)
    assert (wish(bench, LIFT), bench[LIFT].release_s, bench[LIFT].hold_sag) == (Release, 0, None)


def test_asking_again_does_not_start_a_release_over():
    bench = halted()
    bench[PAN].release_s = 0.0
    hold.release(bench.context())
    assert (bench[PAN].release_s, bench[LIFT].release_s) == (0.0, 2.5)


@pytest.mark.parametrize(
    ("mode", "goal_speed", "wished"), [(1, 900, None), (1, 0, Release), (0, 900, Release)]
)
def test_a_wheel_is_zeroed_before_it_is_released_or_it_would_coast_and_later_resume(mode, goal_speed, wished):
    bench = halted()
    set_mode(sees(bench, WHEEL, goal_speed=goal_speed), mode)
    bench[WHEEL].release_s = 0.0
    assert wish(bench, WHEEL) == wished


@pytest.mark.parametrize(("hot", "left_s"), [(False, None), (True, 2.5 - 2 * DT)])
def test_a_joint_that_stays_hot_is_let_go(hot, left_s):
    bench = halted()
    bench[PAN].hot = hot
    wishes(bench)
    wishes(bench)
    assert (bench[PAN].release_s, bench[LIFT].release_s) == (left_s, None)


def test_a_stop_calls_off_a_release_and_tells_whoever_asked():
    bench = halted()
    ctx = bench.context()
    hold.release(ctx)
    bench.state.releasing = [3, 4]
    hold.call_off_release(ctx, "estop", "Stopped by Ann.")
    assert ctx.results == [m.Result(i, "killed", "Stopped by Ann.", "estop") for i in (3, 4)]
    assert (bench.state.releasing, {servo.release_s for servo in bench.state.servos.values()}) == ([], {None})


def test_a_stop_does_not_call_off_the_release_of_a_runaway():
    bench = halted()
    bench[WHEEL].release_s = 0.0
    hold.call_off_release(bench.context(), "servo.restarted", "It restarted.")
    assert wish(bench, WHEEL) is Release


@pytest.mark.parametrize(
    ("fields", "report"),
    [
        ({"speed": 50}, ([], [WHEEL, OTHER_WHEEL])),
        ({"speed": -51}, ([], [OTHER_WHEEL])),
        ({"goal_speed": 900}, ([WHEEL], [OTHER_WHEEL])),
        ({"goal_speed": 900, "speed": 900, "torque": 0}, ([], [WHEEL, OTHER_WHEEL])),
    ],
)
def test_the_guardian_hears_which_wheels_are_driven_and_which_are_at_rest(fields, report):
    bench = halted()
    sees(bench, WHEEL, **fields)
    assert hold.wheel_report(bench.robot, bench.state) == report


def test_the_guardian_hears_nothing_of_a_wheel_that_is_unread_or_may_be_chasing_a_goal():
    bench = halted()
    bench[WHEEL].fresh = False
    set_mode(sees(bench, OTHER_WHEEL, goal_speed=900), 0)
    assert hold.wheel_report(bench.robot, bench.state) == ([], [])


def test_wheels_count_as_driven_from_the_first_command_before_it_reads_back():
    bench = enabled()
    bench.state.base.wheels, bench[WHEEL].fresh = (0.0, 50.0), False
    assert hold.wheel_report(bench.robot, bench.state) == ([WHEEL, OTHER_WHEEL], [])


def verdict(bench, name, halted_s=0.8):
    bench.state.halted_s = halted_s
    verdicts = {((), ()): "at rest", ((name,), ()): "unconfirmed", ((), (name,)): "settling"}
    return verdicts[hold.not_at_rest(bench.state)]


@pytest.mark.parametrize(("silent_s", "said"), [(0.0499, "at rest"), (0.05, "unconfirmed")])
def test_a_servo_that_has_been_silent_for_50_ms_is_unconfirmed(silent_s, said):
    bench = halted()
    bench[PAN].silent_s = silent_s
    assert verdict(bench, PAN, 0.0) == said


def test_every_servo_behind_an_unplugged_adapter_is_unconfirmed_at_once():
    bench = halted()
    bench.state.lost_buses = ("right",)
    assert hold.not_at_rest(bench.state) == (tuple(m.name for m in bench.robot.bus_motors["right"]), ())


def test_only_a_reading_from_after_the_stop_confirms_it():
    bench = halted()
    bench.state.stop_asked_s = bench[PAN].read_at_s = bench.state.now_s - DT
    assert verdict(bench, PAN) == "settling"
    assert hold.not_at_rest(Bench().state) == ((), tuple(bench.seen))


@pytest.mark.parametrize(
    ("name", "fields", "while_braking", "afterwards"),
    [
        (WHEEL, {"speed": 50}, "at rest", "at rest"),
        (WHEEL, {"speed": -51}, "settling", "unconfirmed"),
        (WHEEL, {"goal_speed": 50}, "settling", "unconfirmed"),  # held back, but still pushing
        (WHEEL, {"speed": 900, "goal_speed": 900, "torque": 0}, "at rest", "at rest"),
        (PAN, {"speed": 50, "goal": AT + 900}, "at rest", "at rest"),
        (PAN, {"speed": 51, "goal": AT + 170}, "settling", "at rest"),  # by then, a hand
        (PAN, {"speed": 51, "goal": AT + 171}, "settling", "unconfirmed"),
        (PAN, {"speed": -900, "goal": AT - 171}, "settling", "unconfirmed"),
        (PAN, {"speed": -900, "goal": AT + 900}, "settling", "at rest"),  # pushed away from its goal
    ],
)
def test_a_servo_that_moves_under_its_own_power_has_800_ms_to_brake(name, fields, while_braking, afterwards):
    bench = halted()
    sees(bench, name, **fields)
    assert (verdict(bench, name, math.nextafter(0.8, 0)), verdict(bench, name)) == (while_braking, afterwards)


def test_a_joint_that_sinks_as_it_is_let_go_is_no_alarm():
    bench = halted()
    sees(bench, LIFT, speed=900).release_s = 2.0
    assert verdict(bench, LIFT, 0.5) == "at rest"


@pytest.mark.parametrize("release_s", [None, 0.0, 2.0])
def test_a_restarted_wheel_that_races_on_is_unconfirmed_though_it_has_been_told_to_let_go(release_s):
    bench = halted()
    wheel = sees(bench, WHEEL, speed=2000)
    wheel.settings, wheel.release_s = None, release_s
    assert verdict(bench, WHEEL) == "unconfirmed"


def test_a_joint_that_lurches_on_is_unconfirmed_though_it_has_been_told_to_let_go():
    bench = halted()
    sees(bench, PAN, speed=2000, goal=AT + 900).release_s = 0.0
    assert verdict(bench, PAN) == "unconfirmed"
