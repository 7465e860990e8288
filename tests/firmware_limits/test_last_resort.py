"""What the stop of last resort writes, from any reading."""

import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from firmware_limits import last_resort
from firmware_limits.last_resort import Reading, Servo
from firmware_limits.registers import Feedback, to_signed

WHEEL, JOINT = Servo("wheel", "base", 9, "wheel"), Servo("elbow", "arms", 3, "joint")
GRIPPER = Servo("gripper", "arms", 6, "gripper")
GOAL, SPEED, EFFORT = 42, 46, 48
PARKED = Feedback(1, 50, 2000, 0, 500, 2000, 0, 0, 120, 30, 0, 2000, 0)


def reading(mode=0, travel=(1000, 3000), phase=12, **now):
    table = bytearray(40)
    table[9:13], table[18], table[33] = struct.pack("<HH", *travel), phase, mode or 0
    return Reading(PARKED._replace(**now), None if mode is None else bytes(table))


def decoded(packets):
    """The words of each row, by bus, id and address."""
    rows = {}
    for bus, packet in packets.items():
        address, size, body = packet[5], packet[6], packet[7:-1]
        for at in range(0, len(body), size + 1):
            rows[bus, body[at], address] = struct.unpack_from(f"<{size // 2}H", body, at + 1)
    return rows


def command(servo, *args, **now):
    return decoded(last_resort.stop({servo: reading(*args, **now)})).get((servo.bus, servo.id, GOAL))


def test_an_sts3250_is_left_with_the_torque_of_an_sts3215():
    def sts3250(**now):
        seen, table = reading(**now)
        return {JOINT: Reading(seen, table[:3] + struct.pack("<H", 2825) + table[5:])}

    assert decoded(last_resort.ease(sts3250(load=100))) == {("arms", 3, EFFORT): (172,)}
    assert decoded(last_resort.ease(sts3250(load=400))) == {("arms", 3, EFFORT): (432,)}
    assert decoded(last_resort.stop(sts3250(goal=2900, speed=500)))["arms", 3, GOAL][3] == 432


def test_only_a_wheel_is_zeroed_unread_since_to_a_joint_speed_0_is_unlimited():
    other, far = WHEEL._replace(id=10), WHEEL._replace(bus="far")
    assert decoded(last_resort.zero([WHEEL, JOINT, GRIPPER, other, far])) == {
        ("base", 9, SPEED): (0,),
        ("base", 10, SPEED): (0,),
        ("far", 9, SPEED): (0,),
    }
    assert last_resort.zero([JOINT]) == {}


@pytest.mark.parametrize("servo", [WHEEL, JOINT, GRIPPER])
def test_whatever_is_read_turning_in_wheel_mode_is_braked(servo):
    assert command(servo, 1, goal_speed=-1, position=5000) == (904, 0, 0, 500)
    assert command(servo, 1, speed=-51, effort=1000) == (2000, 0, 0, 720)
    assert command(servo, 1, speed=50) is None
    assert command(servo, 1, goal_speed=900, torque=0) is None
    assert command(servo, None, goal_speed=900) is None


@pytest.mark.parametrize(
    "now",
    [
        {"goal": 2201, "speed": 1},
        {"goal": 1799, "load": 121},
        {"position": 1000, "speed": 50},
        {"position": 3000, "speed": -50},
    ],
)
def test_a_joint_heading_for_another_programs_goal_is_held_where_it_is(now):
    assert command(JOINT, **now) == (now.get("position", 2000), 0, 200, 500)
    assert command(GRIPPER, **now) is None
    assert command(JOINT, 3, **now) is None


@pytest.mark.parametrize(
    "now",
    [
        {"goal": 2200, "speed": 500, "load": 400},  # control's own goal, which carries the load
        {"goal": 2500, "load": 120},  # a goal that it is not following
        {"position": 999, "speed": 50},  # outside its travel, a goal would be clamped and move it
        {"position": 3001, "speed": 50},
        {"goal": 2500, "speed": 500, "torque": 0},
    ],
)
def test_any_other_joint_is_sent_no_goal(now):
    assert command(JOINT, **now) is None


@pytest.mark.parametrize(
    ("servo", "now", "effort"),
    [
        (JOINT, {"load": 100}, (220,)),
        (WHEEL, {"effort": 121}, (120,)),
        (JOINT, {"effort": 1000, "load": 700}, (720,)),
        (JOINT, {"effort": 220, "load": 100}, None),
        (JOINT, {"torque": 0}, None),
        (GRIPPER, {}, None),
    ],
)
def test_effort_falls_to_a_little_above_the_load(servo, now, effort):
    assert decoded(last_resort.ease({servo: reading(**now)})).get((servo.bus, servo.id, EFFORT)) == effort


def test_at_rest_is_limp_or_else_still_with_nothing_to_be_told():
    assert last_resort.is_at_rest(WHEEL, reading(1, speed=-50))
    assert last_resort.is_at_rest(JOINT, reading(None, torque=0, speed=900))
    assert last_resort.is_at_rest(GRIPPER, reading(goal=2500, load=300))
    assert not last_resort.is_at_rest(JOINT, reading(goal=2500, load=300))
    assert not last_resort.is_at_rest(JOINT, reading(speed=51))
    assert not last_resort.is_at_rest(WHEEL, reading(1, goal_speed=1))
    assert not last_resort.is_at_rest(WHEEL, reading(None))


def test_a_wheel_may_be_driven_until_it_is_read_otherwise():
    assert last_resort.may_be_driven(reading(None, goal_speed=1))
    assert last_resort.may_be_driven(reading(1, goal_speed=-1))
    assert not last_resort.may_be_driven(reading(0, goal_speed=1))
    assert not last_resort.may_be_driven(reading(1, goal_speed=1, torque=0))
    assert not last_resort.may_be_driven(reading(1))


def test_a_led_wheel_is_braked_with_its_goal_left_alone_and_at_rest_has_no_effort_to_go_back_with():
    led = {"phase": 4, "goal": -9000}
    assert command(WHEEL, **led, goal_speed=900) == command(WHEEL, **led, speed=51) == (41768, 0, 0, 500)
    assert command(WHEEL, **led, load=400) is None
    assert last_resort.may_be_driven(reading(**led, goal_speed=1))
    assert decoded(last_resort.ease({WHEEL: reading(**led)})) == {("base", 9, EFFORT): (0,)}
    assert decoded(last_resort.ease({JOINT: reading(**led)})) == {("arms", 3, EFFORT): (120,)}


@pytest.mark.parametrize(
    ("target", "effort"), [(2200, 500), (2201, 0), (1800, 500), (1799, 0), (2100 + 4096, 500)]
)
def test_a_led_wheel_that_is_on_its_way_back_to_its_target_loses_its_effort(target, effort):
    assert command(WHEEL, phase=4, speed=300, target=target) == (2000, 0, 0, effort)
    assert command(WHEEL, mode=1, speed=300, target=target) == (2000, 0, 0, 500)


@pytest.mark.parametrize("restarted", [{}, {"phase": 4, "acceleration": 0}])
def test_a_restarted_wheel_that_chases_a_goal_loses_its_effort_and_is_never_sent_speed_zero(restarted):
    assert command(WHEEL, **restarted, goal_speed=900, speed=51) == (2000, 0, 200, 0)
    assert command(WHEEL, **restarted, load=121) == (2000, 0, 200, 0)
    assert command(WHEEL, **restarted, load=120) is None
    assert command(WHEEL, **restarted, speed=900, effort=0) is None
    assert not last_resort.may_be_driven(reading(**restarted, goal_speed=900))


SIGNED = st.integers(-32767, 32767)
READINGS = st.builds(
    reading,
    st.sampled_from([None, 0, 1, 2, 3]),
    st.tuples(st.integers(0, 4095), st.integers(0, 4095)),
    st.sampled_from([4, 12]),
    acceleration=st.sampled_from([0, 250]),
    torque=st.integers(0, 2),
    goal=SIGNED,
    goal_speed=SIGNED,
    effort=st.integers(0, 65535),
    position=st.integers(0, 4095) | SIGNED,
    speed=SIGNED,
    load=st.integers(0, 1023),
)


@settings(deadline=None, derandomize=True)
@given(st.sampled_from([WHEEL, JOINT, GRIPPER]), READINGS)
def test_no_reading_makes_it_give_torque_speed_travel_or_more_effort(servo, seen):
    rows = decoded(last_resort.stop({servo: seen})) | decoded(last_resort.ease({servo: seen}))
    assert seen.now.torque or not rows
    for (_, _, address), words in rows.items():
        assert words[-1] <= min(seen.now.effort, 720)
        if address != EFFORT and servo is WHEEL and seen.settings[33] != 1:
            assert (address, to_signed(words[0], 15)) == (GOAL, seen.now.goal)
            assert words[3] == 0 or (words[2], seen.settings[18]) == (0, 4)
        elif address != EFFORT:
            held = (seen.now.position % 4096, 0, 0) if seen.settings[33] == 1 else (seen.now.position, 0, 200)
            assert (address, words[:3]) == (GOAL, held)
