"""Whatever control asks of a joint or a gripper, the gate gives no more than the floors."""

import math
import random

from pytest import approx

from firmware_limits.floors import Floors
from firmware_limits.gate import Axis, Gate
from firmware_limits.latch import Latch
from firmware_limits.motor import SEVEN_VOLT, TWELVE_VOLT

ENABLED = Latch(0, "enabled")
JAW = (1300, 2800)


def gate(rate_hz=100, **floors):
    return Gate(Floors(**floors), rate_hz)


def joint(position=2000, **changes):
    usual = {"travel": (900, 3200), "allowed": (1000, 3000), "live": True, "goal": position, "effort": 300}
    return Axis(position=position, **usual | changes)


def steps(limits, axis, wanted, count):
    """How far each goal moves, with a shaft that keeps up."""
    moves = []
    for _ in range(count):
        goal = limits.joint(ENABLED, axis, wanted, 500).goal
        moves.append(goal - axis.position)
        axis.position = goal
    return moves


def test_a_step_may_exceed_the_last_by_the_same_rise_however_small_the_last():
    first, *_ = steps(gate(), joint(), 3000, 1)
    assert steps(gate(), joint(step=1), 3000, 1) == [first + 1]


def test_nothing_is_sent_unless_enabled_and_freshly_read():
    assert not Axis().live
    for send in (gate().joint, gate().gripper):
        for state, live in (("disabled", True), ("stopped", True), ("enabled", False)):
            axis = joint(live=live)
            assert send(Latch(0, state), axis, 2500, 500) is None
            assert axis == joint(live=live)


def test_a_modest_command_passes_and_is_remembered():
    for send in (gate().joint, gate().gripper):
        axis = joint()
        assert send(ENABLED, axis, 1998, 123.9) == (1998, 1350, 123)
        assert (axis.goal, axis.step, axis.goal_speed, axis.effort) == (1998, -2, 1350, 123)


def test_a_jump_becomes_a_ramp_up_to_the_speed_floor():
    assert steps(gate(), joint(), 4000, 6) == [3, 6, 9, 12, 13, 13]
    assert steps(gate(), joint(), 0, 6) == [-3, -6, -9, -12, -13, -13]
    assert steps(gate(50), joint(), 4000, 6) == [6, 12, 18, 24, 27, 27]
    assert steps(gate(max_joint_accel_dps2=54), joint(), 4000, 3) == [2, 4, 6]


def test_a_brisk_joint_has_the_whole_floors():
    brisk = Gate(Floors(), 100, brisk=True)
    assert steps(brisk, joint(), 4000, 8) == [4, 8, 12, 16, 20, 24, 27, 27]
    assert brisk.joint(ENABLED, joint(), 4000, 500).speed == 2700
    assert steps(Gate(Floors(max_joint_speed_dps=60), 100, brisk=True), joint(), 4000, 3) == [4, 6, 6]


def test_only_turning_toward_its_goal_earns_a_brisk_joint_more_lead_and_effort():
    def most(speed):
        brisk, axis = Gate(Floors(), 100, brisk=True), joint(speed=speed, goal=2001)
        goal, _, effort = [brisk.joint(ENABLED, axis, 4000, 5000) for _ in range(30)][-1]
        return goal - axis.position, effort

    assert [most(speed) for speed in (-1000, 0, 500, 2500)] == [
        (170, 720),
        (170, 720),
        (225, 882),
        (445, 999),
    ]


def test_the_slowest_floor_still_moves_and_never_writes_the_speed_that_means_unlimited():
    slowest = gate(max_joint_speed_dps=6)
    assert steps(slowest, joint(), 4000, 3) == [1, 1, 1]
    assert slowest.joint(ENABLED, joint(), 4000, 500).speed == slowest.energise(joint()).speed == 50


def test_a_goal_may_stop_at_once_but_reverses_from_rest():
    for step in (13, -13):
        assert gate().next_goal(joint(step=step), 2000) == 2000
        assert gate().next_goal(joint(step=step), 2000 - 99 * step) == 2000 - math.copysign(3, step)


def test_a_goal_stops_at_the_end_of_its_range_and_from_outside_only_comes_back():
    assert steps(gate(), joint(2995), 4000, 3) == [3, 2, 0]
    assert steps(gate(), joint(1005), 0, 3) == [-3, -2, 0]
    assert [gate().next_goal(joint(3100), wanted) for wanted in (4000, 0)] == [3100, 3097]
    assert [gate().next_goal(joint(950), wanted) for wanted in (0, 4000)] == [950, 953]


def test_a_blocked_joint_stores_up_no_lunge():
    for wanted, furthest in ((4000, 2170), (0, 1830)):
        axis = joint()
        assert [gate().joint(ENABLED, axis, wanted, 500).goal for _ in range(30)][-2:] == [furthest] * 2


def test_a_joint_that_is_pushed_away_does_not_drag_its_goal_along():
    assert gate().next_goal(joint(1500, goal=2000), 2100) == 2000
    assert gate().next_goal(joint(2500, goal=2000), 1900) == 2000


def test_effort_is_capped_and_falls_with_heat():
    def effort(send, wanted, **changes):
        return send(ENABLED, joint(travel=JAW, **changes), 2000, wanted).effort

    assert [effort(gate().joint, wanted) for wanted in (-5, 0, 1, 719, 721, math.inf)] == [
        *(0, 0, 1, 719, 720, 720)
    ]
    assert [effort(gate().joint, 1000, temperature_c=heat) for heat in (50, 56, 90)] == [720, 576, 450]
    assert effort(gate(max_effort_pct=30).joint, 1000) == effort(gate(max_effort_pct=30).gripper, 1000) == 300
    # 25 N at 79 mm, of 2.94 N m.
    assert [effort(gate().gripper, 1000, temperature_c=heat) for heat in (50, 56, 90)] == [671, 403, 167]
    assert effort(gate().gripper, 1000, voltage_v=9.0) == 720


def test_an_effort_that_is_not_a_number_does_not_drop_the_arm():
    assert gate().joint(ENABLED, joint(), 2000, math.nan).effort == 300
    assert gate().gripper(ENABLED, joint(travel=JAW, effort=1000), 2000, math.nan).effort == 671
    assert gate().ease(joint(), math.nan) == 300


def test_a_geared_gripper_gets_the_torque_for_its_force_at_a_short_stroke():
    # 25 N over 75 mm in 290 degrees is 0.37 N m, of 2.94.
    limits = [gate().grip_effort_limit(joint(travel=(400, 400 + ticks))) for ticks in (1706, 1707, 3300)]
    assert limits == approx([671.8, 243.6, 126.0], abs=0.1)


def test_a_closing_jaw_gets_duty_for_its_speed_but_one_prised_open_bites_no_harder():
    limit = gate(max_grip_force_n=10).grip_effort_limit
    still = limit(joint())
    for goal, speed in ((1900, -307), (2100, 307)):
        assert limit(joint(goal=goal, speed=speed)) == approx(still + 100)
        assert limit(joint(goal=goal, speed=-speed)) == still


def test_a_hold_is_the_present_position_and_its_sag():
    for sag, goal in ((0, 2000), (12, 2012), (-12, 1988), (999, 2170), (-999, 1830)):
        axis = joint(goal=2100, step=13)
        assert gate().hold(axis, sag) == (goal, 1350, 300)
        assert (axis.goal, axis.step) == (goal, 0)


def test_a_hold_does_not_lead_a_joint_further_out_of_its_range():
    assert [gate().hold(joint(at), sag).goal for at, sag in ((2990, 50), (1010, -50))] == [3000, 1000]
    assert [gate().hold(joint(3100, goal=goal), 50).goal for goal in (3000, 3120)] == [3100, 3120]
    assert [gate().hold(joint(960, goal=goal), -50).goal for goal in (1000, 940)] == [960, 940]


def test_a_hold_does_not_repeat_the_full_effort_that_another_program_left():
    assert gate().hold(joint(effort=1000), 0).effort == 720


def test_no_hold_goes_to_a_limp_or_unread_joint():
    assert gate().hold(joint(live=False), 0) is None


def test_a_joint_far_past_its_travel_gets_no_goal_since_it_would_slam():
    for send in (gate().energise, lambda axis: gate().hold(axis, 0)):
        assert [send(joint(at)) for at in (842, 3258)] == [None, None]
        assert [send(joint(at)).goal for at in (843, 901, 3199, 3257)] == [900, 901, 3199, 3200]


def test_a_limp_joint_takes_torque_where_it_is_slowly_and_weakly():
    axis = joint(live=False, goal=0, step=13)
    assert gate().energise(axis) == (2000, 100, 150)
    assert (axis.goal, axis.step) == (2000, 0)
    assert gate(max_grip_force_n=2).energise(joint()).effort == 53


def test_easing_only_lowers_the_effort():
    axis = joint()
    assert [gate().ease(axis, effort) for effort in (900, 200.5, 250, -1, 100)] == [300, 200, 200, 0, 0]
    assert axis == joint(effort=0)


def test_no_effort_equals_the_one_that_a_restart_loads():
    for power_up, written in ((250, 249), (1, 0), (0, 0)):
        assert gate().joint(ENABLED, joint(power_up_effort=power_up), 2000, power_up).effort == written
        assert gate().ease(joint(power_up_effort=power_up), power_up) == written


def test_random_commands_never_leave_random_floors():
    rng, degree, moved = random.Random(1), 4096 / 360, 0
    for _ in range(60):
        names = ("max_joint_speed_dps", "max_joint_accel_dps2", "max_effort_pct", "max_grip_force_n")
        floors = Floors(**{name: getattr(Floors(), name) * rng.uniform(0.05, 1) for name in names})
        rate_hz, variant = rng.randint(50, 100), rng.choice([SEVEN_VOLT, TWELVE_VOLT])
        limits, grips = Gate(floors, rate_hz), rng.random() < 0.5
        axis, wanted = joint(rng.choice([900, 1050, 2000, 2950, 3200]), variant=variant), 2000
        for _ in range(100):
            if rng.random() < 0.05:
                wanted = rng.randint(-9999, 14000)
            axis.position += rng.choice([0, axis.step, rng.randint(-40, 40)])
            axis.speed, axis.temperature_c = rng.randint(-1500, 1500), rng.randint(20, 70)
            axis.voltage_v = volts = rng.uniform(variant.min_voltage_v, variant.max_voltage_v)
            last, before = axis.goal, axis.step
            asked = rng.choice([math.nan, math.inf, -math.inf, rng.uniform(-100, 2000)])
            goal, speed, effort = (limits.gripper if grips else limits.joint)(ENABLED, axis, wanted, asked)
            step = goal - last
            moved += step != 0
            assert min(last, wanted) <= goal <= max(last, wanted)
            assert min(last, 1000) <= goal <= max(last, 3000)
            assert abs(goal - axis.position) <= max(170, abs(last - axis.position))
            assert abs(step) <= max(1, floors.max_joint_speed_dps * degree / rate_hz)
            rise = abs(step) - (abs(before) if step * before > 0 else 0)
            assert rise <= floors.max_joint_accel_dps2 * degree / rate_hz**2 + 2
            assert 0 < speed <= floors.max_joint_speed_dps * degree
            assert 0 <= effort <= floors.max_effort_pct * 10
            if grips:
                running = abs(axis.speed) / variant.free_ticks_per_s_per_v
                torque_nm = variant.stall_nm_per_v * (effort / 1000 * volts - running)
                assert torque_nm / 0.079 <= floors.max_grip_force_n
    assert moved > 2000
