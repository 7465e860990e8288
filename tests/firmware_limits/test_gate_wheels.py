"""Whatever control asks of the wheels, the base keeps its course and stays within the floors."""

import math
import random

import pytest
from pytest import approx

from firmware_limits.floors import Floors
from firmware_limits.gate import Axis
from firmware_limits.latch import Latch
from firmware_limits.motor import SEVEN_VOLT, Wheelbase
from firmware_limits.wheel_gate import WheelGate

ENABLED = Latch(0, "enabled")
TICK_M = math.tau * 0.05 / 4096
TWO_WHEELS = Wheelbase(0.05, ((TICK_M / 2, 0, -TICK_M / 0.45), (TICK_M / 2, 0, TICK_M / 0.45)))
OMNI = Wheelbase(
    0.05,
    tuple(
        (2 / 3 * TICK_M * math.cos(angle), 2 / 3 * TICK_M * math.sin(angle), TICK_M / 3 / 0.125)
        for angle in map(math.radians, (150, 270, 30))
    ),
)


def gate(wheelbase=TWO_WHEELS, rate_hz=100, **floors):
    return WheelGate(Floors(**floors), rate_hz, wheelbase)


def rolling(*speeds, **changes):
    return [Axis(**{"live": True, "position": 77, "goal_speed": speed} | changes) for speed in speeds]


def speeds_for(limits, axes, wanted):
    return [command.speed for command in limits.drive(ENABLED, axes, wanted, 40)]


def settled(limits, wanted):
    return speeds_for(limits, rolling(*wanted), wanted)


def twist(wheelbase, speeds):
    vx, vy, omega = (
        sum(speed * row[axis] for speed, row in zip(speeds, wheelbase.twist_per_wheel, strict=True))
        for axis in range(3)
    )
    return math.hypot(vx, vy), abs(omega)


def test_a_modest_command_passes_with_the_wheels_own_position_as_its_goal():
    # 40 N on two 50 mm wheels is 1 N m each, of 2.94.
    assert gate().drive(ENABLED, rolling(1000, -500), [1049, -549], 99) == [(77, 1000, 340), (77, -500, 340)]


def test_wheels_get_zero_unless_enabled_with_finite_speeds():
    for state, speed in (("disabled", 1), ("stopped", 1), ("enabled", math.nan), ("enabled", -math.inf)):
        axes = rolling(900, 900)
        assert gate().drive(Latch(0, state), axes, [900, speed], 20) == [(77, 0, 170)] * 2
        assert [axis.rounded_off for axis in axes] == [0, 0]


def test_with_one_wheel_unread_the_other_cannot_spin_the_base_round_it():
    axes = rolling(2000, live=False) + rolling(-2000)
    assert gate().drive(ENABLED, axes, [100, -2000], 40) == [None, (77, 0, 340)]


def test_a_brake_goes_even_to_an_unread_wheel_and_forgets_its_speed():
    (axis,) = rolling(2000, live=False, rounded_off=49.0)
    assert gate().brake(axis) == (77, 0, 340)
    assert (axis.goal_speed, axis.rounded_off) == (0, 0)
    assert gate(OMNI, max_base_force_n=30).brake(axis).effort == 170


def test_too_fast_a_command_is_scaled_as_a_whole():
    assert settled(gate(), [9000, 9000]) == [2950, 2950]
    assert settled(gate(), [-9000, -4500]) == [-2950, -1450]
    assert settled(gate(), [-3000, 3000]) == [-2300, 2300]  # 0.8 rad/s
    assert settled(gate(OMNI), [-3000, 0, 3000]) == [-2550, 0, 2550]  # the centre outruns the rims
    assert settled(gate(max_base_speed_mps=0.1), [1e308, 1e308]) == [1300, 1300]


def test_speeding_up_takes_as_long_as_the_floor_says_however_coarse_the_register():
    for rate_hz, mps2, sign in ((100, 0.4, 1), (50, 0.4, -1), (100, 0.02, 1), (100, 0.1, -1)):
        limits, axes = gate(rate_hz=rate_hz, max_base_accel_mps2=mps2), rolling(0, 0)
        for tick in range(1, rate_hz // 2):
            left, right = speeds_for(limits, axes, [sign * 2900] * 2)
            assert left == right == sign * (mps2 * tick / rate_hz / TICK_M // 50 * 50)


def test_slowing_is_never_refused_and_reversing_starts_from_rest():
    assert speeds_for(gate(), rolling(2900, -2900), [0, 0]) == [0, 0]
    assert speeds_for(gate(), rolling(2900, 2900), [0, 1000]) == [0, 1000]
    axes = rolling(2900, 2900)
    assert speeds_for(gate(), axes, [-2900, -2900]) == [-50, -50]
    assert axes[0].rounded_off == approx(50 - 0.004 / TICK_M)


def test_a_wheel_that_is_held_or_forced_back_pushes_no_harder_than_the_floor():
    def effort(wanted, force_n=40, limits=None, **changes):
        return (
            (limits or gate())
            .drive(ENABLED, rolling(wanted, wanted, **changes), [wanted] * 2, force_n)[0]
            .effort
        )

    assert [effort(1000, speed=speed) for speed in (614, 0, -614, 3000)] == [540, 340, 340, 999]
    assert [effort(-1000, speed=speed) for speed in (-614, 614)] == [540, 340]
    assert effort(0, speed=614) == effort(0, speed=-614) == 540  # braking
    assert [effort(1000, force_n) for force_n in (10, 0.5, -1, math.nan)] == [85, 4, 0, 0]
    assert effort(1000, temperature_c=56, speed=614) == 404
    assert effort(1000, variant=SEVEN_VOLT, voltage_v=4.5) == 720
    assert effort(1000, limits=gate(max_effort_pct=10)) == 100


def test_a_miscounted_command_is_an_error():
    for axes, speeds in ((rolling(0, 0, 0), [1, 1]), (rolling(0), [1])):
        with pytest.raises(ValueError, match="zip"):
            gate().drive(ENABLED, axes, speeds, 40)


def test_random_commands_never_leave_random_floors():
    rng, driven = random.Random(1), 0
    for _ in range(40):
        names = ("max_base_speed_mps", "max_base_turn_radps", "max_base_accel_mps2", "max_base_force_n")
        floors = Floors(**{name: getattr(Floors(), name) * rng.uniform(0.05, 1) for name in names})
        wheelbase, rate_hz = rng.choice([TWO_WHEELS, OMNI]), rng.randint(50, 100)
        limits, count = WheelGate(floors, rate_hz, wheelbase), len(wheelbase.twist_per_wheel)
        axes, history = rolling(*[0] * count), [[0] * count] * 20
        for tick in range(100):
            if not tick or rng.random() < 0.02:
                wanted = [rng.uniform(-1, 1) * rng.choice([3000, 3000, 1e9]) for _ in axes]
            commands = limits.drive(ENABLED, axes, wanted, rng.choice([math.inf, rng.uniform(0, 99)]))
            sent = [command.speed for command in commands]
            exact = [speed + axis.rounded_off for speed, axis in zip(sent, axes, strict=True)]
            share = exact[0] / wanted[0]
            assert 0 < share <= 1 and exact == approx([share * speed for speed in wanted])
            speed_mps, turn_radps = twist(wheelbase, exact)
            assert max(speed_mps, max(map(abs, sent)) * TICK_M) <= floors.max_base_speed_mps + 1e-9
            assert turn_radps <= floors.max_base_turn_radps + 1e-9
            for now, unrounded, earlier in zip(sent, exact, history[-20], strict=True):
                assert now % 50 == 0 and 0 <= abs(unrounded) - abs(now) < 50
                assert (abs(now) - abs(earlier) - 50) * TICK_M <= floors.max_base_accel_mps2 * 20 / rate_hz
            assert sum(command.effort for command in commands) * 0.00294 / 0.05 <= floors.max_base_force_n
            history.append(sent)
            driven += any(sent)
    assert driven > 2500
