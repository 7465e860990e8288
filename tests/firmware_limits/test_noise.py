"""Which readings of heat, supply and status are believed, and how soon."""

import itertools
import random

import pytest

from firmware_limits.noise import PROOF_READINGS, NoiseFilter, Steady
from firmware_limits.registers import Feedback
from tests.firmware_limits.wire import lasting

USUAL = Feedback(1, 122, 2000, 1350, 300, 2000, 0, 0, 117, 40, 0, 2000, 0)
BELIEVED = Steady(True, 12.0, 40, 0)
A_DAY = 8 * 3600 * 100 * 16  # readings


def feed(noise, times=1, **fields):
    return [noise.take(USUAL._replace(**fields)) for _ in range(times)]


def test_nothing_is_known_until_the_eighth_reading():
    assert feed(NoiseFilter(), 9) == [Steady()] * 7 + [BELIEVED] * 2
    assert feed(NoiseFilter(), 8, status=2)[-2:] == [Steady(), BELIEVED._replace(faults=2)]
    assert feed(NoiseFilter(), status=8) == [Steady(faults=8)]


def test_four_false_highs_and_three_false_lows_among_the_first_readings_are_not_believed():
    noise = NoiseFilter()
    feed(noise, 4, temperature_c=150, voltage_dv=178)
    feed(noise, 3, temperature_c=0, voltage_dv=0)
    assert feed(noise) == [BELIEVED]


@pytest.mark.parametrize(
    ("field", "reading", "readings", "change"),
    [
        ("temperature_c", 150, 8, {"temperature_c": 150}),
        ("temperature_c", 41, 8, {"temperature_c": 41}),
        ("temperature_c", 39, 4, {"temperature_c": 39}),
        ("voltage_dv", 178, 16, {"voltage_v": 18.1}),
        ("voltage_dv", 67, 8, {"voltage_v": 7.0}),
        *(("status", bit, 8, {"faults": bit}) for bit in (1, 2, 4, 16)),
    ],
)
def test_a_change_is_believed_at_a_stated_reading_and_a_shorter_run_leaves_no_trace(
    field, reading, readings, change
):
    noise = lasting(USUAL)
    assert set(feed(noise, readings - 1, **{field: reading}) + feed(noise, 16)) == {BELIEVED}
    assert noise == lasting(USUAL)
    assert feed(noise, readings, **{field: reading})[-1] == BELIEVED._replace(**change)
    assert feed(noise, 16)[-1] == BELIEVED


def test_an_overvoltage_that_the_servo_flags_is_known_as_soon_as_its_bit():
    noise = lasting(USUAL)
    seen = feed(noise, 1, voltage_dv=147, status=1) + feed(noise, 7, voltage_dv=149, status=1)
    assert seen == [BELIEVED] * 7 + [Steady(True, 15.0, 40, 1)]
    assert feed(noise, 16, status=1)[-1] == BELIEVED._replace(faults=1)


def test_a_trip_of_the_servos_own_timers_is_believed_at_once():
    noise = lasting(USUAL)
    assert [one.faults for one in feed(noise, status=8 | 2) + feed(noise, status=32) + feed(noise)] == [
        8,
        32,
        0,
    ]


def test_a_bit_that_is_mostly_set_is_believed_and_one_clear_reading_does_not_end_it():
    noise = lasting(USUAL)
    faults = [feed(noise, status=bit)[0].faults for bit in (2, 2, 0) * 10]
    assert faults == [0] * 19 + [2] * 11
    assert [one.faults for one in feed(noise, 7)] == [2] * 6 + [0]


def test_false_highs_neither_hide_nor_exaggerate_a_true_overheat_and_hardly_delay_a_brown_out():
    for false in itertools.combinations(range(10), 2):
        noise = lasting(USUAL)
        seen = [
            feed(noise, temperature_c=150 if at in false else 66, voltage_dv=178 if at in false else 80)[0]
            for at in range(10)
        ]
        assert (seen[7].temperature_c, seen[9].voltage_v) == (66, 8.3)


def test_a_days_readings_are_all_but_sure_to_hold_no_run_that_is_believed():
    assert A_DAY * 0.01**PROOF_READINGS < 1e-8
    assert A_DAY * 0.15 ** (2 * PROOF_READINGS) < 1e-5


def test_ten_times_the_real_noise_moves_only_the_supply_and_by_no_more_than_its_ripple():
    dice, noise = random.Random(1), lasting(USUAL)
    for _ in range(10_000):
        [steady] = feed(
            noise,
            temperature_c=dice.randint(41, 150) if dice.random() < 0.1 else 40,
            voltage_dv=dice.randint(118, 255) if dice.random() < 0.2 else round(dice.triangular(113, 121)),
            status=2 * (dice.random() < 0.01),
        )
        assert steady._replace(voltage_v=12.0) == BELIEVED
        assert 11.8 <= steady.voltage_v <= 12.1
