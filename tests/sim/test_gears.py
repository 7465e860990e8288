"""The emulated joint against what owners have measured on real ones."""

import math
import random

import pytest

from campaigns.replay_logs import REAL_HEAT, heat_c
from sim.found import EXACT
from sim.rig import Rig, Variation
from sim.servo.drive import Drive
from tests.sim.host import ARM_JOINTS, Host

PAN = "shoulder_pan"
BOTH_PLANTS = pytest.mark.parametrize("physics", [False, True])


def holding(physics=False, gain=16, **variation):
    """An arm held out, with its forearm level."""
    level = dict.fromkeys(ARM_JOINTS, 0)
    host = Host(Rig("so101", physics, variation=Variation(**variation), start_joints_deg=level, found=EXACT))
    for joint in ARM_JOINTS:
        host.write(joint, 21, gain)
        host.write(joint, 42, host.read(joint, 56))
    host.rig.step(0.5)
    return host


def ease_torque(rig, start_nm, end_nm, seconds=1.0):
    steps = round(seconds / 0.02)
    for step in range(1, steps + 1):
        rig.plant.set_torque(PAN, start_nm + (end_nm - start_nm) * step / steps)
        rig.step(0.02)
    rig.step(0.3)


def creep(host, joint, ticks):
    """Move the goal at 4°/s, and return how far behind it the joint ends, in degrees."""
    start, sign = host.read(joint, 42), 1 if ticks > 0 else -1
    for goal in range(start + sign, start + ticks + sign, sign):
        host.write(joint, 42, goal)
        host.rig.step(0.022)
    return (goal - host.read(joint, 56)) * sign * 360 / 4096


@pytest.mark.parametrize(
    ("gain", "error", "load"),
    [(16, 1, 0), (16, -1, 0), (16, 2, -20), (16, -2, 20), (16, 51, -216), (32, -26, 216)],
)
def test_duty_has_a_dead_band_and_a_start_force_and_is_negative_toward_a_higher_position(gain, error, load):
    host = holding(gain=gain)
    host.rig.inject("block", motor=PAN)
    host.write(PAN, 42, host.read(PAN, 56) + error)
    host.rig.step(0.5)
    assert host.read(PAN, 60) == load


def test_the_dead_bands_and_the_start_force_follow_their_registers():
    host, loads = holding(), []
    host.rig.inject("block", motor=PAN)
    for address, value in ((24, 40), (26, 3), (27, 10)):
        host.write(PAN, address, value)
    for error in (-5, 10, 11):
        host.write(PAN, 42, host.read(PAN, 56) + error)
        host.rig.step(0.5)
        loads.append(host.read(PAN, 60))
    assert loads == [48, 0, -44]


@pytest.mark.parametrize(("error", "real_counts"), [(16, 2.7), (-28, 6.8), (36, 10.5), (-52, 20.2)])
def test_current_is_unsigned_and_as_in_the_logs_of_a_still_joint(error, real_counts):
    host = holding()
    host.rig.inject("block", motor=PAN)
    host.write(PAN, 42, host.read(PAN, 56) + error)
    host.rig.step(0.5)
    assert host.read(PAN, 69) == pytest.approx(real_counts, abs=1)


@BOTH_PLANTS
def test_backlash_shows_in_the_reading_with_and_without_a_load(physics):
    host, read, torque_nm = holding(physics, gain=32), [], 0
    for next_nm in (0.294, 0, -0.294, 0):
        ease_torque(host.rig, torque_nm, torque_nm := next_nm)
        read.append(host.read(PAN, 56) * 360 / 4096)
    assert read[0] - read[2] == pytest.approx(1.30, abs=0.15)
    assert read[1] - read[3] == pytest.approx(0.62, abs=0.15)


@BOTH_PLANTS
def test_a_held_load_needs_full_duty_for_each_7_2_nm(physics):
    host = holding(physics)
    ease_torque(host.rig, 0, 0.8, seconds=2)
    light = host.read(PAN, 60)
    ease_torque(host.rig, 0.8, 2.0, seconds=3)
    assert 1.2 / (host.read(PAN, 60) - light) * 1000 == pytest.approx(7.2, rel=0.1)


@pytest.mark.parametrize("joint", ["shoulder_lift", "elbow_flex"])
def test_a_loaded_joint_is_degrees_lower_on_a_slow_rise_than_on_a_slow_fall(joint):
    """The logs have 3.4° over the whole sweep, and 4 to 5° with the forearm level."""
    host = holding(physics=True)
    rising, falling = creep(host, joint, -90), creep(host, joint, 90)
    assert 3.4 < rising + falling < 5.5
    assert abs(falling) < 1


@pytest.mark.parametrize(
    ("variant", "friction", "dry_nm"), [("12V", 1, 0.15), ("12V", 3, 0.45), ("7.4V", 1, 0.052)]
)
def test_dry_friction_follows_the_variant_and_the_variation(variant, friction, dry_nm):
    """A limp joint gives way when what its load leaves, after 42% of friction, passes the dry friction."""
    for share, gives in ((0.95, False), (1.1, True)):
        rig = Rig("so101", False, variation=Variation(variant=variant, friction=friction))
        ease_torque(rig, 0, share * dry_nm / 0.58, seconds=0.2)
        assert (rig.truth()["joints_dps"][PAN] > 0) == gives


@BOTH_PLANTS
def test_a_light_joint_lags_as_in_the_logs_and_stops_half_a_degree_short(physics):
    host = holding(physics)
    start = host.read(PAN, 56)
    for step in range(1, 51):
        host.rig.step(0.02)
        host.write(PAN, 42, start + 8 * step)
    assert 0.07 < (start + 400 - host.read(PAN, 56)) / 400 < 0.13
    host.rig.step(1)
    assert 0.2 < (start + 400 - host.read(PAN, 56)) * 360 / 4096 < 0.9


@pytest.mark.parametrize(("variant", "rpm"), [("12V", 45), ("7.4V", 52), ("STS3250", 75)])
def test_full_duty_gives_the_datasheets_speed(variant, rpm):
    host = Host(Rig(physics=False, variation=Variation(variant=variant)))
    for address, value in ((33, 2), (44, 1000), (40, 1)):
        host.write("base_right_wheel", address, value)
    host.rig.step(0.5)
    assert host.rig.servo("base_right_wheel").shaft.speed_rad_s * 60 / math.tau == pytest.approx(rpm, abs=0.5)


@pytest.mark.parametrize(("duty", "minutes", "real_c"), REAL_HEAT)
def test_heat_is_within_4_c_of_real_servos(duty, minutes, real_c):
    assert heat_c(duty, minutes) == pytest.approx(real_c, abs=4)


def test_skipping_the_steps_of_a_still_servo_changes_nothing(monkeypatch):
    def history():
        host, dice, seen = holding(), random.Random(0), []
        rig = host.rig
        events = (
            lambda: host.write(PAN, 42, dice.randint(1700, 2300)),
            lambda: host.write(PAN, 40, dice.randint(0, 2)),
            lambda: host.write(PAN, 48, dice.choice((30, 1000))),
            lambda: host.write(PAN, 21, dice.choice((8, 32))),
            lambda: rig.plant.set_torque(PAN, dice.uniform(-0.25, 0.25)),
            lambda: rig.plant.set_angle(PAN, dice.uniform(-0.5, 0.5)),
            lambda: rig.plant.block(PAN, dice.random() < 0.3),
            lambda: rig.servo(PAN).supply(dice.choice((6, 12))),
            lambda: setattr(rig.servo(PAN), "forced_faults", dice.choice((0, 0, 4, 32))),
        )
        for _ in range(120):
            dice.choice(events)()
            rig.step(dice.choice((0.1, 0.8, 2.2)))
            seen.append([rig.servo(PAN).register(address) for address in (40, 56, 60, 65, 69)])
        return seen

    skipping = history()
    monkeypatch.setattr(Drive, "_is_settled", lambda _: False)
    assert skipping == history()
