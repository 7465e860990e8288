"""The emulated servo as a wheel: its speed loop, and position goals of many turns."""

import pytest

WHEEL = "base_right_wheel"


def position(rig):
    return rig.servo(WHEEL).drive.position


def set_for_lead(host):
    for address, value in ((9, 0), (11, 0), (30, 16), (18, 4), (41, 100)):
        host.write(WHEEL, address, value)


def test_the_speed_loop_trails_by_the_integral_that_it_needs(rig, host):
    start = position(rig)
    host.drive(0, 2000, 2)
    ramp = 2000 * 2 - 2000**2 / (2 * 4000)
    trails_s, sample_s = (ramp - (position(rig) - start)) / 2000, 0.02
    # Each tick that the loop has counted as missing is worth 0.4% of duty, and its count is a sample old.
    counted_s = (1000 * abs(rig.truth()["servos"][WHEEL]["duty"]) - 16) / 4 / 2000
    assert counted_s == pytest.approx(0.08, abs=0.01)
    assert trails_s == pytest.approx(counted_s - sample_s, abs=0.005)


def test_a_blocked_wheel_winds_up_only_as_far_as_its_cap(rig, host):
    start = position(rig)
    host.write(WHEEL, 48, 600)
    rig.inject("block", motor=WHEEL)
    host.drive(0, 500, 5)
    host.drive(0, 0, 0.2)
    rig.clear()
    rig.step(1)
    assert position(rig) - start == pytest.approx(600 / 4, abs=25)  # of the 2500 ticks it was asked for


def test_without_limits_a_multiplied_goal_is_turns_away_and_reads_within_one(rig, host):
    set_for_lead(host)
    host.write(WHEEL, 46, 2000)
    host.write(WHEEL, 42, -500)
    rig.step(7)
    assert position(rig) == pytest.approx(-8000, abs=20)
    assert (host.read(WHEEL, 42), host.read(WHEEL, 67)) == (-500, -8000 % 4096)
    host.send(WHEEL, 0x0A)
    assert (host.read(WHEEL, 40), round(position(rig))) == (0, host.read(WHEEL, 56))


def test_speed_zero_is_a_ramped_stop_short_of_the_goal(rig, host):
    set_for_lead(host)
    host.write(WHEEL, 46, 2000)
    host.write(WHEEL, 42, 2000)
    rig.step(1)
    target = rig.servo(WHEEL).drive.target
    host.write(WHEEL, 46, 0)
    rig.step(1)
    assert rig.servo(WHEEL).drive.target - target == pytest.approx(2000**2 / (2 * 10_000), abs=15)


def test_a_restart_clamps_a_goal_to_one_turn_and_makes_speed_zero_full_speed(rig, host):
    set_for_lead(host)
    rig.inject("restart", motor=WHEEL)
    host.write(WHEEL, 46, 0)
    host.write(WHEEL, 42, 20_000)
    rig.step(2)
    assert position(rig) == pytest.approx(4095, abs=20)
