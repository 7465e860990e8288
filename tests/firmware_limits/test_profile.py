"""The motor model and the register profile, against the STS3215's published figures."""

import random

from pytest import approx

from firmware_limits import profile as module
from firmware_limits.floors import Floors
from firmware_limits.motor import SEVEN_VOLT, STS3250, TWELVE_VOLT, variant_of
from firmware_limits.profile import Setting, acceleration_register, profile
from tests.firmware_limits.wire import settings

KG_CM, RPM = 0.0980665, 4096 / 60
SHARED = [
    ("reply delay", 7, 1, 0),
    ("max temperature", 13, 1, 70),
    ("phase", 18, 1, 12),
    ("faults that unload", 19, 1, 44),
    ("trip current", 28, 2, 310),
    ("angle multiplier", 30, 1, 1),
    ("overload threshold", 36, 1, 80),
]


def values(floors, phase=12):
    return {setting.address: setting.value for setting in profile(floors, (900, 3200), phase)}


def test_stall_torque_and_free_speed_each_take_full_duty():
    assert TWELVE_VOLT.duty_for_torque(30 * KG_CM, 12) == approx(1000, abs=2)
    assert TWELVE_VOLT.duty_for_speed(45 * RPM, 12) == approx(1000, abs=2)
    assert STS3250.duty_for_torque(50 * KG_CM, 12) == approx(1000, abs=2)
    assert STS3250.duty_for_speed(75 * RPM, 12) == approx(1000, abs=3)
    assert STS3250.duty_for_torque(1, 12) == approx(STS3250.duty_share * TWELVE_VOLT.duty_for_torque(1, 12))
    assert SEVEN_VOLT.duty_for_torque(19.5 * KG_CM, 7.4) == approx(1000, abs=2)
    assert SEVEN_VOLT.duty_for_speed(42 * RPM, 6) == approx(1000, abs=2)


def test_a_lower_supply_needs_more_duty():
    assert TWELVE_VOLT.duty_for_torque(1.47, 9) == approx(500 * 12 / 9)
    assert TWELVE_VOLT.duty_for_speed(1535, 9) == approx(500 * 12 / 9)


def test_only_a_servo_that_tolerates_three_full_cells_is_the_twelve_volt_one():
    assert variant_of(settings(False, {3: 2825}), "7.4V") == STS3250
    assert [variant_of(settings(False, {14: limit})).name for limit in (0, 80, 125, 126, 140)] == [
        "7.4 V"
    ] * 3 + ["12 V"] * 2
    assert [(v.min_voltage_v, v.max_voltage_v) for v in (SEVEN_VOLT, TWELVE_VOLT)] == [(4.5, 8.4), (9, 13)]


def test_a_joint_is_given_its_travel():
    joint = [("mode", 33, 1, 0), ("min position", 9, 2, 900), ("max position", 11, 2, 3200)]
    gains = [("P gain", 21, 1, 16), ("D gain", 22, 1, 32), ("I gain", 23, 1, 0)]
    assert sorted(profile(Floors(), (900, 3200), 12)) == sorted(SHARED + joint + gains)
    assert ("P gain", 21, 1, 24) in profile(Floors(), (900, 3200), 12, gain=24)
    assert module.POSITION_GAINS == (12, 32)


def test_a_wheel_is_put_in_wheel_mode():
    wheel = [("mode", 33, 1, 1), ("wheel P gain", 37, 1, 10), ("wheel I gain", 39, 1, 200)]
    assert sorted(profile(Floors(), None, 12)) == sorted(SHARED + wheel)


def test_the_phase_keeps_the_bits_that_describe_the_wiring():
    for phase in range(256):
        assert values(Floors(), phase)[18] == phase & 0b11100011 | 0b00001100


def test_a_setting_is_read_back_from_its_own_bytes():
    registers = bytes(range(100, 140))
    assert Setting("byte", 13, 1, 0).found_in(registers) == 113
    assert Setting("word", 9, 2, 0).found_in(registers) == 109 + 110 * 256


def test_the_servos_ramp_is_within_the_floor_and_never_unlimited():
    assert acceleration_register(Floors(), wheel=True) == 250
    for dps2 in range(54, 1081):
        register = acceleration_register(Floors(max_joint_accel_dps2=dps2), wheel=False)
        assert 0 < register * 100 <= dps2 * 4096 / 360 < (register + 1) * 100


def test_the_servos_own_cut_out_stays_just_above_any_heat_floor():
    rng = random.Random(1)
    for heat in (rng.uniform(3.25, 65) for _ in range(100)):
        assert heat + 4 < values(Floors(max_temperature_c=heat))[13] <= heat + 5
