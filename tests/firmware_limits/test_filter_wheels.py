"""The filter drives the wheels only together, and brakes them whether or not control asks."""

import pytest

from firmware_limits.wishes import Brake, Drive, Release, SetUp, TorqueOn
from tests.firmware_limits.wire import EFFORT, LOCK, MODE, TORQUE, Wire

AHEAD = {"left": Drive(9000, 40), "right": Drive(9000, 40)}
BRAKE = (2000, 0, 340)


def rolling(**options):
    wire = Wire(**options)
    for _ in range(10):
        wire.tick(**AHEAD)
    assert wire.seen["left"].goal_speed >= 500
    return wire


def test_the_wheels_gather_speed_together_with_the_least_force_that_is_wished():
    wire = Wire()
    wished = {"left": Drive(9000, 10), "right": Drive(-9000, 99)}
    assert wire.tick(**wished) == {"left": (2000, 50, 85), "right": (2000, -50, 85)}
    assert wire.between(**wished) == {"left": {EFFORT: 85}, "right": {EFFORT: 85}}  # and no more speed
    wire.set("left", goal_speed=2000)  # by another program
    assert wire.tick(**wished)["left"] == (2000, 100, 85)


def test_a_wheels_cap_is_raised_only_once_it_is_locked_and_then_in_any_state():
    wire = Wire("disabled")
    assert wire.tick(left=SetUp(85)) == {}
    wire.tick(left=SetUp(LOCK))
    assert wire.tick(left=SetUp(85)) == {"left": {85: 254}}
    wire.audit("left")
    wire.tick(left=Brake())
    wire.latch.state = "stopped"
    assert wire.tick(left=SetUp(85)) == {"left": {85: 254}}


def test_a_speed_that_the_registers_hold_is_not_written_again_wherever_the_wheel_has_got_to():
    wire, slow = Wire(), {"left": Drive(50, 40), "right": Drive(50, 40)}
    assert wire.tick(**slow)
    wire.set("left", position=2100)
    assert wire.tick(**slow) == {}


def test_a_wheel_that_is_found_turning_goes_on_from_that_speed():
    found = {"goal_speed": 1047}  # and 52 more is just short of the next step
    assert Wire(left=found, right=found).tick(**AHEAD)["left"][1] == 1050
    wire, crawl = Wire(), {"left": Drive(49, 40), "right": Drive(49, 40)}
    wire.tick(**crawl)
    wire.set("left", acceleration=0)
    wire.tick()
    wire.set("left", acceleration=250)
    wire.audit("left")
    assert wire.tick(**AHEAD)["left"][1] == 50


def test_no_wheel_is_driven_alone():
    assert Wire().tick(left=AHEAD["left"]) == {}
    wire = rolling()
    wire.mute.add("right")
    assert wire.tick(**AHEAD) == {}


@pytest.mark.parametrize("state", ["disabled", "stopped"])
def test_leaving_enabled_brakes_the_wheels_until_that_reads_back(state):
    wire = rolling()
    wire.latch.state, wire.deaf = state, {"left"}
    assert wire.between() == {"left": BRAKE, "right": BRAKE}
    assert wire.tick(**AHEAD) == {"left": BRAKE}
    wire.deaf.clear()
    wire.set("right", speed=300)
    assert wire.tick() == {"left": BRAKE}
    assert wire.tick() == {}


def test_a_speed_that_is_still_on_its_way_is_braked_too():
    wire = Wire()
    wire.tick(**AHEAD)
    wire.latch.state = "stopped"
    assert wire.between().keys() == {"left", "right"}


def test_a_brake_for_one_wheel_is_for_all_that_turn_and_is_written_even_if_it_reads_back():
    wire = rolling()
    assert wire.tick(left=Brake(), right=AHEAD["right"]) == {"left": BRAKE, "right": BRAKE}
    assert wire.tick(left=Brake()) == {"left": BRAKE}


@pytest.mark.parametrize("fault", ["mute", "supply", "mode", "ramp"])
def test_a_wheel_that_stays_unfit_has_the_others_braked(fault):
    wire = rolling()
    if fault == "mute":
        wire.mute.add("right")
    elif fault == "supply":
        wire.set("right", voltage_dv=60)
    elif fault == "ramp":
        wire.set("right", acceleration=249)
    else:
        wire.audit("right", {MODE: 0})
    assert [wire.tick(**AHEAD) for _ in range(3)] == [{}] * 3
    assert wire.tick(**AHEAD) == ({"left": BRAKE} if fault == "mode" else {"left": BRAKE, "right": BRAKE})


@pytest.mark.parametrize("rate_hz", [50, 100])
@pytest.mark.parametrize("last_heard", [{"goal_speed": 500}, {"speed": 500}])
def test_a_mute_wheel_is_braked_blind_until_it_could_have_restarted(rate_hz, last_heard):
    wire = Wire("stopped", rate_hz, left=last_heard)
    wire.deaf.add("left")
    wire.tick()
    wire.mute.add("left")
    assert [bool(wire.tick()) for _ in range(rate_hz)] == [True] * (rate_hz * 2 // 5) + [False] * (
        rate_hz * 3 // 5
    )


def test_a_servo_that_is_not_known_to_be_a_wheel_is_never_sent_speed_zero():
    turning = {"goal_speed": 500}
    assert Wire("stopped", audited=False, left=turning).tick(left=Brake()) == {}
    wire = Wire("stopped", left=turning)
    wire.mute.add("left")
    assert wire.tick(left=Brake()) == {}
    wire = rolling()
    wire.set("left", acceleration=0)
    assert wire.tick(left=Brake()).keys() == {"right"}


def test_a_strangers_wheel_is_braked_but_not_taken_over():
    wire = Wire("stopped", left={"goal_speed": 500, "acceleration": 0})
    wire.deaf.add("left")
    assert wire.tick() == wire.tick() == wire.tick() == {"left": BRAKE}


def test_a_limp_wheel_takes_torque_only_while_enabling_and_with_its_speed_at_zero():
    limp = {"torque": 0, "goal_speed": 500}
    for state in ("enabled", "stopped"):
        assert Wire(state, left=limp).tick(left=Brake()) == {}
    assert Wire("disabled", left=limp | {"acceleration": 0}).tick(left=Brake()) == {}
    wire = Wire("disabled", left=limp)
    assert wire.tick() == wire.tick(left=TorqueOn()) == {}
    assert wire.tick(left=Brake()) == {"left": BRAKE}
    wire.set("left", position=3000)
    assert wire.tick(left=TorqueOn()) == {"left": {TORQUE: 1}}


def test_a_wheel_that_was_released_at_speed_is_not_given_torque():
    wire = Wire()
    wire.tick(left=Brake())
    wire.tick(**AHEAD)
    assert wire.tick(left=Release()) == {"left": {TORQUE: 0}}
    assert wire.tick(left=TorqueOn()) == {}


def test_a_wheel_that_is_being_set_up_is_not_given_torque():
    wire = Wire("disabled", left={"torque": 0})
    wire.tick(left=Brake())
    wire.tick(left=SetUp(LOCK))
    wire.audit("left")
    assert wire.tick(left=TorqueOn()) == {}


def test_a_brake_comes_before_anything_else_for_that_wheel():
    wire = rolling()
    wire.latch.state = "disabled"
    assert wire.tick(left=SetUp(LOCK))["left"] == BRAKE
    assert wire.tick(left=SetUp(MODE)) == {}


@pytest.mark.parametrize(("speed", "effort"), [(0, 340), (-500, 340), (307, 440)])
def test_a_wheel_that_is_blocked_loses_its_push_though_control_says_nothing(speed, effort):
    wire = rolling(left={"speed": 1000})
    wire.set("left", speed=speed)
    assert wire.tick() == {"left": {EFFORT: effort}}


@pytest.mark.parametrize("way", [1, -1])
@pytest.mark.parametrize(
    ("lagging", "told"),
    [
        ([500, 500, 500], [1050, 1100, 1050]),
        ([501, 551, 601], [1050, 1100, 1150]),
        ([500, 550, 600], [1050, 1100, 1150]),
        ([500, 550, 0], [1050, 1100, 550]),
        ([0, 0, 1100, 0, 0], [1050, 1100, 1150, 1200, 1250]),
        ([0, 0, -900], [1050, 1100, 550]),
        ([501, 551, 500], [1050, 1100, 1150]),
    ],
)
def test_a_wheel_that_stays_far_behind_has_its_speed_brought_back_to_it(way, lagging, told):
    found = {"goal_speed": way * 1000, "speed": way * 1000}
    wire, speeds = Wire(left=found, right=found), []
    for speed in lagging:
        wire.set("left", speed=way * speed)
        wire.set("right", speed=wire.seen["right"].goal_speed)
        written = wire.tick(left=Drive(way * 2000, 40), right=Drive(way * 2000, 40))
        assert written["left"][1] == written["right"][1]
        speeds.append(way * written["left"][1])
    assert speeds == told


def test_a_wheel_that_is_dragged_backwards_is_told_no_more_than_one_at_rest():
    dragged = {"goal_speed": 1000, "speed": -900}
    wire = Wire(rate_hz=105, left=dragged, right=dragged)  # one tick's gain is then just short of a step
    assert [wire.tick(**AHEAD)["left"][1] for _ in range(3)] == [1000, 1050, 500]


@pytest.mark.parametrize(
    ("change", "first"),
    [({"acceleration": 0}, {"left": {TORQUE: 0}}), ({"acceleration": 0, "torque": 0}, None), ({}, None)],
)
def test_a_restarted_wheel_that_has_torque_is_let_go_before_the_other_is_eased(change, first):
    wire = rolling(right={"speed": 1000})
    wire.latch.state = "stopped"
    wire.tick()
    wire.set("left", **change)
    wire.set("right", speed=0)
    assert wire.tick(left=Release()) == (first or {"right": {EFFORT: 340}})
