"""Led wheels, on hand-made readings: their goals, their count of turns, and what is not trusted."""

import random

import pytest

from firmware_limits import lead
from firmware_limits.wishes import Brake, Drive, Move, Release, SetUp
from tests.firmware_limits.wire import LED_PARTS, LOCK, TORQUE, Wire

WHEELS = ("left", "right")
AHEAD = dict.fromkeys(WHEELS, Drive(2500, 40))
STILL = dict.fromkeys(WHEELS, Drive(0, 40))


def roll(wire, wished=STILL, ticks=1):
    """Each goal gives torque, and each wheel follows its speed exactly. Returns the last tick's writes."""
    for _ in range(ticks):
        written = wire.tick(**wished)
        for name in WHEELS:
            seen = wire.seen[name]
            at = (seen.position + seen.goal_speed // 100) % 4096
            if seen.goal_speed:
                wire.set(name, position=at, target=at)
            wire.set(name, speed=seen.goal_speed, torque=int(seen.torque or type(written.get(name)) is tuple))
    return written


def counted(position=2000, **options):
    there = {"position": position, "target": position, "goal": 7}
    wire = Wire(parts=LED_PARTS, left=there, right=there, **options)
    roll(wire, ticks=7)
    assert not wire.resetting
    return wire


def test_no_wheel_is_driven_until_each_in_turn_has_been_seen_to_forget_its_turns():
    wire = Wire(parts=LED_PARTS)
    assert wire.tick(**AHEAD) == {}
    assert wire.tick(**AHEAD) == {"left": "reset"} and wire.resetting == ("left",)
    assert wire.between(**AHEAD) == {}
    assert roll(wire, AHEAD) == {"left": (125, 0, 300)}
    assert roll(wire, AHEAD)["right"] == "reset"
    assert roll(wire, AHEAD) == {"right": (125, 0, 300)}
    assert roll(wire, AHEAD) == dict.fromkeys(WHEELS, (129, 50, 340))


def test_a_reset_shares_its_tick_with_a_joints_goal_and_gives_torque_back_where_a_goal_does_not():
    parts = [part._replace(bus="b", id=3) if part.name == "elbow" else part for part in LED_PARTS]
    wire = Wire(parts=parts)
    wire.tick(**STILL)
    assert wire.tick(elbow=Move(2100, 300)).keys() == {"elbow", "left"}
    assert wire.tick() == {"left": (125, 0, 300)}
    wire.set("left", goal=7)  # that write was lost
    assert wire.tick() == {"left": (125, 0, 300)}
    assert wire.tick(elbow=Move(2100, 300))["left"] == {TORQUE: 1}


def test_a_reset_is_repeated_until_it_shows_and_a_wheel_that_ignores_it_is_released():
    wire = Wire(parts=LED_PARTS)
    wire.tick(**STILL)
    wire.deaf.add("left")
    assert [wire.tick(**AHEAD) for _ in range(31)] == [{"left": "reset"}] * 31
    assert wire.tick(**AHEAD)["left"] == {TORQUE: 0} and wire.astray == ("left",)


def test_a_reset_waits_for_a_mute_wheel_and_a_stop_leaves_that_wheel_limp():
    wire = Wire(parts=LED_PARTS)
    wire.tick(**STILL)
    wire.tick()
    wire.mute.add("left")
    assert [wire.tick(left=Brake()) for _ in range(40)] == [{}] * 40 and not wire.astray
    wire.mute.clear()
    wire.latch.state = "stopped"
    assert wire.tick() == wire.tick() == {} and not wire.resetting


def test_while_disabled_only_a_wheel_that_was_just_set_up_is_reset():
    wire = Wire("disabled", parts=LED_PARTS, left={"torque": 0, "position": 800})
    assert wire.tick() == {}
    assert roll(wire, dict.fromkeys(WHEELS, Brake())) == {"left": (50, 0, 300), "right": (2000, 0, 300)}
    wire.set("left", target=800)
    assert roll(wire, {}) == {"left": "reset"}
    roll(wire, {}, 4)
    wire.set("left", position=880)
    assert wire.tick() == {}


@pytest.mark.parametrize("way", [1, -1])
def test_the_goal_counts_every_turn_and_stays_within_its_reach_of_the_wheel(way):
    wire, ticks = counted(), 2000
    for _ in range(500):
        written = roll(wire, dict.fromkeys(WHEELS, Drive(way * 2500, 40)))
        assert 0 < way * (written.get("left", [wire.seen["left"].goal])[0] * 16 - ticks) <= 600
        ticks += wire.seen["left"].goal_speed // 100
    # All its effort, its braking, a tenth of a second, and a step of the goal.
    assert way * (written["left"][0] * 16 - ticks) == pytest.approx(125 + 125 + 250 + 16 - 25, abs=8)
    assert abs(ticks) > 8192
    wire.latch.state = "stopped"
    assert wire.tick()["left"][:2] == (round(ticks / 16), 0)


def test_no_reading_puts_the_goal_half_a_turn_from_the_target_or_past_the_registers_end():
    rng, seen = random.Random(0), counted().seen["left"]
    for _ in range(500):
        goal, radius_m = rng.randint(-32767, 32767), rng.uniform(0.01, 0.1)
        target, most = goal * 16 + rng.randint(-1200, 1200), lead.most_ticks(radius_m)
        now = seen._replace(position=rng.randrange(4096), target=target % 4096)
        speed = rng.randint(-60, 60) * 50
        command = lead.ahead(goal, now, speed, rng.randint(0, 1000), most)
        assert abs(command.goal * 16 - target) <= 1200 and abs(command.goal) <= 32767
        assert 0 < command.speed / speed <= 1 if speed else command.speed == 0
        assert most * radius_m * 6.2832 / 4096 <= 0.05001


def test_the_target_waits_for_a_wheel_that_is_held_back():
    seen = counted().seen["left"]
    paces = [lead.ahead(125, seen._replace(target=2000 + by), 2000, 400, 600).speed for by in (50, 100, 400)]
    assert paces == [2000, 1000, 50]


def test_at_rest_the_turns_are_reset_past_half_their_range_and_before_its_end_the_base_is_made_to_rest():
    wire = counted()
    wire.memory["left"].lead.goal += 256 * 63
    assert roll(wire) == {"left": (125 + 256 * 63, 0, 340)}
    wire.memory["left"].lead.goal += 256
    assert roll(wire, AHEAD).keys() == {"left", "right"}
    roll(wire)
    assert roll(wire)["left"] == "reset"
    roll(wire, AHEAD, 20)
    wire.memory["right"].lead.goal += 256 * 126
    assert [command[1] for command in roll(wire, AHEAD).values()] == [0, 0]
    assert roll(wire, AHEAD)["right"] == "reset"
    assert roll(wire, AHEAD, 2)["right"][1] == 50


def test_turns_that_were_reset_on_the_seam_are_reset_again_away_from_it():
    wire = counted(4090)
    assert roll(wire, ticks=3) == {}
    roll(wire, AHEAD, 20)
    roll(wire)
    assert roll(wire)["left"] == "reset"


def test_a_target_left_ahead_of_a_blocked_wheel_is_taken_in_once_it_is_more_than_its_effort_can_use():
    wire = counted()
    wire.set("left", position=2000 - 46)
    assert roll(wire) == {}
    wire.set("left", position=2000 - 47)
    assert roll(wire)["left"] == "reset"


@pytest.mark.parametrize("state", ["enabled", "stopped"])
def test_a_wheel_that_is_pushed_far_loses_its_effort_and_so_never_drives_back(state):
    wire = counted()
    wire.latch.state = state
    wire.set("left", position=2200, speed=300)
    assert [wire.tick(**STILL).get("left") for _ in range(4)][1:] == [None, (125, 0, 0), None]
    wire.set("left", position=2000)  # a whole turn on
    assert wire.tick(left=Brake())["left"] == (125, 0, 0)


@pytest.mark.parametrize("wished", [AHEAD, STILL])
def test_a_wheel_whose_target_runs_off_is_braked_and_released_until_it_is_set_up_again(wished):
    wire, writes = counted(), []
    while not wire.astray:
        at = wire.seen["left"].target - 3
        wire.set("left", target=at, position=at, speed=-300)
        writes.append(wire.tick(**wished))
    assert 24 <= len(writes) <= 25
    assert wire.tick(**AHEAD).get("left", {TORQUE: 0}) == {TORQUE: 0}
    assert wire.seen["right"].goal_speed == wire.seen["left"].torque == 0
    wire.latch.state = "disabled"
    wire.tick(left=SetUp(LOCK))
    wire.tick()
    assert not wire.astray


def test_a_led_wheel_that_restarts_is_never_sent_speed_zero_but_let_go():
    wire = counted()
    roll(wire, AHEAD, 10)
    wire.set("left", acceleration=0)
    wire.latch.state = "stopped"
    assert wire.tick(left=Release()).keys() == {"right"}
    wire.set("right", speed=0)
    assert wire.tick(left=Release()) == {"left": {TORQUE: 0}}
