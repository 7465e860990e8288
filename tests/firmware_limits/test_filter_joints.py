"""Which wishes the filter hears for a joint or a gripper, and what it writes unasked."""

import math

import pytest

from firmware_limits.wishes import Brake, Drive, Ease, Energise, Hold, Move, Release, SetUp, TorqueOn
from tests.firmware_limits.wire import EFFORT, LOCK, MODE, PARTS, RAMP, SPEED, TORQUE, Wire

UP = Move(4000, 500)
LIMP = {"torque": 0, "goal": 0, "goal_speed": 0, "effort": 1000}


def commanded(**options):
    wire = Wire(**options)
    assert wire.tick(elbow=Move(2000, 700), jaw=Move(2000, 600)) == {
        "elbow": (2000, 1350, 700),
        "jaw": (2000, 1350, 600),
    }
    return wire


def test_nothing_is_written_unasked_or_before_the_first_reading():
    wire = Wire(elbow={"effort": 1000})
    assert wire.between(elbow=UP, left=Brake()) == {}
    assert (
        wire.tick() == wire.tick(nobody=UP, elbow="up", jaw=Drive(100, 10)) == wire.tick(elbow=Brake()) == {}
    )


def test_a_move_gathers_speed_and_control_is_told_what_was_sent():
    wire = Wire(parts=PARTS[:2])
    assert [wire.tick(elbow=UP)["elbow"] for _ in range(2)] == [(2003, 1350, 500), (2009, 1350, 500)]
    assert wire.told == {"elbow": (2009, 6, 1350, 500)}
    assert Wire(rate_hz=50).tick(elbow=UP) == {"elbow": (2006, 1350, 500)}


def test_a_gripper_has_its_own_effort_floor():
    assert Wire().tick(elbow=Move(2000, 999), jaw=Move(2000, 999)) == {
        "elbow": (2000, 1350, 720),
        "jaw": (2000, 1350, 671),
    }


@pytest.mark.parametrize("change", [{}, {"goal": 2001}, {"goal_speed": 0}, {"effort": 1}])
def test_a_command_that_the_registers_hold_is_not_written_again(change):
    wire = commanded()
    wire.set("elbow", **change)
    assert wire.tick(elbow=Move(2000, 700)) == ({"elbow": (2000, 1350, 700)} if change else {})


@pytest.mark.parametrize(("pause", "step"), [(2, 6), (3, 3)])
def test_a_goal_that_has_stood_sets_off_from_rest(pause, step):
    wire = Wire()
    wire.tick(elbow=UP)
    for _ in range(pause):
        wire.tick()
    assert wire.tick(elbow=UP)["elbow"][0] == 2003 + step


def test_settings_that_are_read_again_unchanged_change_nothing():
    wire = commanded()
    wire.audit("elbow")
    assert wire.tick(elbow=UP)


def test_a_goal_moves_only_once_for_each_reading():
    wire = Wire()
    assert wire.tick(elbow=Move(4000, 300)) and not wire.between(elbow=UP)


@pytest.mark.parametrize("state", ["disabled", "stopped"])
def test_only_an_enabled_robot_moves(state):
    assert Wire(state).tick(elbow=UP, jaw=UP) == {}


@pytest.mark.parametrize(
    ("change", "moves"),
    [({"torque": 0}, False), ({"torque": 2}, False)]
    + [({"acceleration": ramp}, 0 < ramp <= 250) for ramp in (0, 1, 250, 251)]
    + [({"voltage_dv": volts - 3}, 90 <= volts <= 130) for volts in (89, 90, 130, 131)],
)
def test_a_move_needs_torque_the_floors_ramp_and_a_sound_supply(change, moves):
    assert bool(Wire(elbow=change).tick(elbow=UP)) == moves


@pytest.mark.parametrize("change", [{3: 778}, {MODE: 2}, {9: 899}, {21: 64}, {18: 28}])
def test_a_move_needs_the_profile_read_back(change):
    assert Wire(audited=False).tick(elbow=UP) == {}
    wire = commanded()
    wire.audit("elbow", change)
    assert wire.tick(elbow=UP) == {}
    wire.audit("elbow")
    assert wire.tick(elbow=UP)


def test_the_supply_is_judged_by_the_servos_own_variant_and_limits():
    for change, volts, moves in (
        ({14: 80}, 74, True),
        ({14: 80}, 81, False),
        ({14: 100}, 85, False),
        ({15: 100}, 99, False),
        ({15: 100}, 100, True),
        ({14: 80, 15: 0}, 44, False),
        ({14: 80}, 45, True),
        ({14: 80}, 80, True),
    ):
        wire = Wire(jaw={"voltage_dv": volts - 3})
        wire.audit("jaw", change)
        assert bool(wire.tick(jaw=UP)) == moves, (change, volts)
    wire = Wire(jaw={"voltage_dv": 77, "temperature_c": 57})
    wire.audit("jaw", {14: 80})
    assert wire.tick(jaw=Move(2000, 999))["jaw"][2] == int(1000 * 25 * 8 / 15 * 0.079 / (1.91 / 7.4 * 8))


@pytest.mark.parametrize(("heat", "moves"), [(64, True), (65, False)])
def test_the_heat_floor_ends_all_motion(heat, moves):
    assert bool(Wire(elbow={"temperature_c": heat}).tick(elbow=UP)) == moves


def test_a_servo_is_neither_moved_nor_eased_until_its_heat_and_supply_are_known():
    wire = Wire(raw=True, jaw={"voltage_dv": 71, "effort": 700, "temperature_c": 90})
    wire.audit("jaw", {14: 80})
    assert wire.tick(elbow=UP) == {}
    wire.set("jaw", temperature_c=25)
    assert [list(wire.tick(elbow=UP)) for _ in range(7)] == [[]] * 6 + [["elbow"]]


@pytest.mark.parametrize(
    ("stated", "limit", "moves"), [("7.4V", 140, False), ("12V", 125, True), (None, 125, False)]
)
def test_a_stated_variant_counts_for_more_than_the_servos_voltage_limit(stated, limit, moves):
    wire = Wire(parts=[PARTS[0]._replace(stated_variant=stated)])
    wire.audit("elbow", {14: limit})
    assert bool(wire.tick(elbow=UP)) == moves


def test_an_sts3250_gets_the_gain_and_the_efforts_that_give_it_an_sts3215s_torque():
    wire = Wire()
    wire.audit("elbow", {3: 2825})
    assert wire.tick(elbow=UP) == {}
    wire.audit("elbow", {3: 2825, 21: 10})
    assert wire.tick(elbow=Move(2000, 999))["elbow"][2] == 432
    wire = Wire("disabled", elbow=LIMP)
    wire.audit("elbow", {3: 2825, 21: 10})
    assert wire.tick(elbow=Energise())["elbow"][2] == 90


def test_a_servo_that_was_not_just_read_is_sent_nothing():
    wire = commanded()
    wire.set("elbow", effort=900)
    wire.deaf.add("elbow")
    assert wire.tick()
    wire.mute.add("elbow")
    assert [wire.tick(elbow=wish) for wish in (UP, Hold(5), Release(), Energise(), Ease(1))] == [{}] * 5


@pytest.mark.parametrize("change", [{"acceleration": 0}, {"torque": 0, "effort": 900}])
def test_a_servo_that_restarted_is_trusted_with_nothing_until_it_is_set_up_again(change):
    wire = Wire()
    wire.audit("elbow", {16: 900})
    wire.tick(elbow=UP)
    wire.set("elbow", **change)
    wire.tick()
    wire.set("elbow", acceleration=250, torque=1, effort=1000, goal=2050)
    assert [wire.tick(elbow=wish) for wish in (UP, Hold(5), Energise(), SetUp(RAMP))] == [{}] * 4
    wire.audit("elbow")
    assert wire.tick(elbow=UP) == {"elbow": (2053, 1350, 500)}


@pytest.mark.parametrize("change", [{"effort": 1000}, {"torque": 0}])
def test_neither_a_release_nor_full_effort_alone_is_taken_for_a_restart(change):
    wire = commanded()
    wire.set("elbow", **change)
    wire.tick()
    wire.set("elbow", torque=1)
    assert wire.tick(elbow=UP)


@pytest.mark.parametrize(
    ("name", "position", "found", "kept"),
    [
        ("elbow", 2000, 2170, 2170),
        ("elbow", 2000, 1830, 1830),
        ("elbow", 2000, 2171, 2000),
        ("elbow", 2000, 0, 2000),
        ("jaw", 2000, 1300, 1300),
        ("jaw", 2000, 2800, 2800),
        ("jaw", 2000, 1299, 2000),
        ("jaw", 2000, 2801, 2000),
        ("elbow", 843, 843, 900),
        ("elbow", 3257, 3257, 3200),
        ("elbow", 842, 900, None),
        ("elbow", 3258, 3200, None),
        ("elbow", 2000 + 4096, 0, 2000),
    ],
)
def test_a_joint_that_is_found_holding_keeps_its_goal_unless_that_is_a_dead_value(
    name, position, found, kept
):
    written = Wire(**{name: {"position": position, "goal": found}}).tick(**{name: Move(math.nan, 400)})
    assert written == ({name: (kept, 1350, 400)} if kept else {})


def test_once_commanded_a_joint_keeps_its_goal_however_it_is_pushed_or_rewritten():
    wire = commanded()
    wire.set("elbow", position=2500, goal=2500)
    assert wire.tick(elbow=Move(math.nan, 400)) == {"elbow": (2000, 1350, 400)}


@pytest.mark.parametrize("state", ["enabled", "disabled", "stopped"])
def test_a_hold_leads_by_its_sag_and_never_raises_the_effort(state):
    assert Wire(state).tick(elbow=Hold(40), jaw=Hold(-9, 100)) == {
        "elbow": (2040, 1350, 300),
        "jaw": (1991, 1350, 100),
    }
    assert Wire(state).tick(elbow=Hold(0))  # even if the registers seem to hold it
    hot = {"effort": 1000, "temperature_c": 64}
    written = Wire(state, elbow=hot, jaw=hot).tick(elbow=Hold(0, math.nan), jaw=Hold(0, 5000))
    assert written == {"elbow": (2000, 1350, 450), "jaw": (2000, 1350, 167)}


def test_a_hold_needs_torque_a_ramp_and_position_mode_but_not_every_setting():
    for change in (LIMP, {"acceleration": 0}, {"voltage_dv": 50}):
        assert Wire(elbow=change).tick(elbow=Hold(5)) == {}
    assert Wire(elbow={"position": 800}).tick(elbow=Hold(5)) == {}
    assert Wire(elbow={"acceleration": 1}).tick(elbow=Hold(5))
    for change, held in (({21: 64}, True), ({MODE: 2}, False)):
        wire = Wire()
        wire.tick(elbow=Hold(0))
        wire.audit("elbow", change)
        assert bool(wire.tick(elbow=Hold(5))) == held
    assert Wire().tick(left=Hold(5), right=UP) == {}


@pytest.mark.parametrize("way", [1, -1])
def test_holds_follow_a_push_but_never_walk_a_joint_along(way):
    wire, goals = Wire(), []
    for moved, lead in ((0, 999), (100, 999), (170, 999), (300, 999), (300, -50), (0, 999)):
        wire.set("elbow", position=2000 + way * moved)
        goals.append(way * (wire.tick(elbow=Hold(way * lead))["elbow"][0] - 2000))
    assert goals == [170, 170, 170, 300, 250, 170]
    wire.set("elbow", position=2000 + way * 170)
    wire.tick(elbow=Move(math.nan, 300))
    assert wire.tick(elbow=Hold(way * 30))["elbow"][0] == 2000 + way * 200


def test_easing_only_lowers_and_gives_a_limp_servo_nothing():
    wire = Wire("stopped", jaw=LIMP)
    assert wire.tick(elbow=Ease(900), jaw=Ease(5)) == {}
    assert wire.tick(elbow=Ease(200)) == {"elbow": {EFFORT: 200}}
    assert wire.told == {"elbow": (2000, 0, 1350, 200)}


def test_an_effort_that_another_program_changed_is_put_back():
    wire = commanded()
    wire.set("elbow", effort=10)
    assert wire.tick() == {"elbow": {EFFORT: 700}}


def test_effort_falls_with_heat_though_control_says_nothing():
    wire = commanded()
    wire.set("elbow", temperature_c=56)
    wire.set("jaw", temperature_c=56)
    assert wire.tick() == {"elbow": {EFFORT: 576}, "jaw": {EFFORT: 403}}
    assert wire.tick() == {}


def test_a_grip_that_is_found_over_the_floor_is_eased_once_its_variant_is_known():
    wire = Wire("disabled", audited=False, jaw={"effort": 1000})
    assert wire.tick() == {}
    wire.audit("jaw")
    assert wire.tick(elbow=Release()) == {"jaw": {EFFORT: 671}}


def test_no_stream_of_commands_keeps_a_neighbours_effort_over_the_floor():
    wire = commanded()
    wire.set("jaw", temperature_c=56)
    assert wire.tick(elbow=UP) == {"elbow": (2003, 1350, 500), "jaw": (2000, 1350, 403)}


def test_no_goal_is_used_to_ease_a_servo_that_is_a_stranger_or_damped_or_within_its_floor():
    assert Wire(jaw={"effort": 1000}).tick(elbow=UP).keys() == {"elbow"}
    for change in ({"torque": 2, "temperature_c": 56}, {"effort": 5}):
        wire = commanded()
        wire.set("jaw", **change)
        assert wire.tick(elbow=UP).keys() == {"elbow"}
    wire = Wire()
    wire.tick(elbow=Move(2000, 720))
    assert wire.tick(jaw=UP).keys() == {"jaw"}


def test_a_joint_that_was_made_a_wheel_is_zeroed():
    wire = Wire("stopped")
    wire.audit("elbow", {MODE: 1})
    assert wire.tick(elbow=Hold(0), jaw=Release()) == {"elbow": {SPEED: 0}}
    assert wire.tick() == {}


def test_a_limp_joint_gets_a_weak_goal_where_it_is_and_torque_only_once_that_reads_back():
    wire = Wire("disabled", elbow=LIMP | {"goal": 2100})
    assert wire.tick(elbow=TorqueOn()) == {}
    wire.deaf.add("elbow")
    assert wire.tick(elbow=Energise()) == {"elbow": (2000, 100, 150)}
    assert wire.told == {"elbow": (2000, 0, 100, 150)}
    heard = {
        "goal": 2000,
        "goal_speed": 100,
        "effort": 150,
        "position": 2170,
        "torque": 0,
        "acceleration": 250,
    }
    for change in (
        {"goal": 2001},
        {"goal_speed": 0},
        {"effort": 151},
        {"position": 2171},
        {"torque": 1},
        {"acceleration": 254},
    ):
        wire.set("elbow", **heard | change)
        assert wire.tick(elbow=TorqueOn()) == {}, change
    wire.set("elbow", **heard)
    assert wire.tick(elbow=TorqueOn()) == {"elbow": {TORQUE: 1}}
    wire.latch.state = "stopped"
    assert wire.tick(elbow=TorqueOn()) == wire.tick(elbow=Energise()) == {}


def test_no_first_goal_goes_to_a_wheel_a_stranger_or_a_joint_far_outside_its_travel():
    assert Wire(elbow=LIMP | {"position": 800}).tick(elbow=Energise(), left=Energise()) == {}
    assert Wire(audited=False, elbow=LIMP).tick(elbow=Energise()) == {}


@pytest.mark.parametrize("since", [Move(2000, 700), Hold(0)])
def test_a_released_joint_cannot_be_given_back_a_strong_command(since):
    wire = Wire(elbow=LIMP)
    wire.tick(elbow=Energise())
    wire.set("elbow", torque=1)
    wire.tick(elbow=since)
    assert wire.tick(elbow=Release()) == {"elbow": {TORQUE: 0}}
    assert wire.tick(elbow=TorqueOn()) == {}


def test_a_bus_gets_only_its_most_urgent_write():
    for first, second in ((Hold(0), Release()), (Release(), SetUp(LOCK)), (SetUp(LOCK), Ease(1))):
        assert Wire("disabled").tick(elbow=second, jaw=first).keys() == {"jaw"}
    wire = Wire("disabled", jaw=LIMP)
    wire.tick(elbow=Hold(0), jaw=Energise())
    assert wire.tick(elbow=SetUp(RAMP), jaw=TorqueOn()).keys() == {"elbow"}
    assert wire.tick(elbow=Ease(1), jaw=TorqueOn()).keys() == {"jaw"}


def test_set_up_locks_first_writes_only_the_profile_and_must_be_read_back():
    wire = Wire("disabled", elbow=LIMP)
    assert wire.tick(elbow=SetUp(MODE)) == {}
    assert wire.tick(elbow=SetUp(LOCK), jaw=Release()) == {"jaw": {TORQUE: 0}}
    assert wire.tick(elbow=SetUp(MODE), left=SetUp(LOCK)) == {"left": {LOCK: 1}}
    assert wire.tick(elbow=SetUp(MODE), jaw=SetUp(LOCK)) == {"jaw": {LOCK: 1}}
    assert wire.tick(elbow=SetUp(MODE), left=SetUp(MODE)) == {"left": {MODE: 1}}
    wire.audit("elbow", {18: 17})
    assert wire.tick(elbow=SetUp(LOCK), left=SetUp(RAMP)) == {"elbow": {LOCK: 1}, "left": {RAMP: 250}}
    wire.tick(jaw=SetUp(LOCK))
    for address, value in ((MODE, 0), (11, 3200), (18, 13), (RAMP, 250)):
        wire.audit("elbow", {18: 17} if address == 18 else {})
        assert wire.tick(elbow=SetUp(address)) == {"elbow": {address: value}}
        assert wire.between(elbow=Energise()) == wire.tick(elbow=Energise()) == {}
    assert wire.tick(elbow=SetUp(5)) == wire.tick(elbow=SetUp(EFFORT)) == wire.tick(left=SetUp(11)) == {}
    wire.audit("elbow")
    assert wire.tick(elbow=Energise())


def test_a_restart_unlocks_the_eeprom():
    wire = Wire("disabled")
    wire.tick(elbow=SetUp(LOCK))
    wire.audit("elbow")
    wire.tick(elbow=Hold(0))
    wire.set("elbow", acceleration=0)
    wire.tick()
    wire.audit("elbow")
    assert wire.tick(elbow=SetUp(MODE)) == {}


def test_set_up_takes_a_servo_as_it_is_found_and_still_answers_for_its_effort():
    wire = commanded()
    wire.latch.state = "disabled"
    wire.tick(elbow=SetUp(LOCK))
    assert wire.between(elbow=Hold(0)) == {}
    wire.set("elbow", goal=2040, temperature_c=56)
    assert wire.tick() == {"elbow": {EFFORT: 576}}
    assert wire.told == {"elbow": (2040, 0, 1350, 576)}


@pytest.mark.parametrize("state", ["enabled", "stopped"])
def test_outside_enabling_only_the_ramp_can_be_put_back(state):
    assert Wire(state).tick(elbow=SetUp(RAMP)) == {}
    wire = commanded()
    wire.latch.state = state
    assert wire.tick(elbow=SetUp(LOCK)) == {}
    assert wire.tick(elbow=SetUp(RAMP)) == {"elbow": {RAMP: 250}}
    assert wire.tick(elbow=Hold(0))


@pytest.mark.parametrize(("load", "effort"), [(294, 600), (295, 340), (300, 340)])
@pytest.mark.parametrize("name", ["elbow", "jaw"])
def test_a_joint_that_strains_gets_more_effort_only_as_fast_as_it_may_gain_speed(name, load, effort):
    assert Wire(**{name: {"load": load}}).tick(**{name: Move(4000, 600)})[name][2] == effort


@pytest.mark.parametrize("way", [1, -1])
@pytest.mark.parametrize(
    ("rate_hz", "before", "speed", "effort"),
    [
        (100, 1350, 1350, 300),
        (100, 1150, 1150, 309),
        (100, 700, 750, 309),
        (50, 700, 750, 319),
        (50, 0, 0, 365),
        (100, 1550, 1550, 290),
        (100, 3000, 3000, 259),
        (100, -3000, -3000, 340),
    ],
)
def test_a_joint_that_is_catching_up_loses_effort_before_it_would_pass_the_speed_floor(
    way, rate_hz, before, speed, effort
):
    wire = Wire(rate_hz=rate_hz, elbow={"load": 300, "goal": 2000 + way, "speed": way * before})
    wire.tick()
    wire.set("elbow", speed=way * speed)
    assert wire.tick(elbow=Move(2000 + way * 99, 600))["elbow"][2] == effort


def test_a_joint_that_races_with_no_effort_is_given_none():
    wire = Wire(elbow={"effort": 0, "speed": -3000})
    assert wire.tick(elbow=Move(0, 600))["elbow"][2] == 0
