"""The daemon on servos as they are sold: from several batches, and of two models."""

import math

import pytest

from sim.harness.lockstep import Lockstep
from sim.rig import Variation
from tests.guardian.stopping.rigs import WHEEL, enabled, run_until_stopped

MIXED = Variation(variants={"shoulder_lift": "STS3250", "elbow_flex": "STS3250"})


def test_every_cap_is_raised_without_being_saved():
    robot = enabled(variation=Variation(acceleration_cap=50))
    servos = robot.rig.servos
    assert {(one.register(85), one.eeprom_writes) for one in servos.values()} == {(254, 0)}
    assert (servos[WHEEL].register(41), servos["head_motor_1"].register(41)) == (250, 250)


def test_a_cap_that_is_lowered_under_way_stops_the_robot_and_is_put_back():
    robot = enabled()
    robot.rig.inject("write_register", motor=WHEEL, address=85, value=5)
    assert run_until_stopped(robot, 0.01).code == "servo.drift"
    robot.run(0.12)
    assert robot.rig.servo(WHEEL).register(41) == 250


def test_a_cap_that_cannot_be_raised_denies_driving_and_nothing_else():
    robot = Lockstep(physics=False, variation=Variation(acceleration_cap=50))
    robot.rig.inject("quirk", name="fixed_acceleration_cap")
    assert robot.enable().outcome == "reached"
    result = robot.wait(robot.begin("drive_to", 1.25, 1.0))
    assert (result.outcome, result.code) == ("denied", "wheel.weak_brake")
    assert robot.wait(robot.begin("head_to", 10, 0, 40)).outcome == "reached"
    assert robot.rig.truth()["base"]["speed_mps"] == pytest.approx(0, abs=1e-4)


def test_an_arm_of_both_models_moves_as_one_of_a_single_model_does():
    ends = []
    for variation in (Variation(), MIXED):
        robot = enabled("so101", physics=True, variation=variation)
        assert (
            robot.wait(robot.begin("arm_to_point", "left", 0.25, 0.0, 0.2, speed_mps=0.2)).outcome
            == "reached"
        )
        ends.append(robot.rig.truth()["arms"]["arm"]["gripper_m"])
    assert math.dist(*ends) < 0.01
    assert [one.register(21) for one in robot.rig.servos.values()] == [16, 10, 10, 16, 16, 16]


@pytest.mark.parametrize(
    ("key", "volts", "advice"),
    [
        ('servo_variant = "12V"', 12.0, "correct `servo_variant`"),
        ('servo_variant = "12V"', 7.4, "correct `servo_variant`"),
        ('battery = "3s-lithium"', 7.4, "the config's `battery`"),
        ('battery = "2s-lithium"', 8.3, "raise it to 8.4 V"),
    ],
)
def test_a_7_volt_servo_that_its_config_or_its_own_limit_rules_out_names_that(key, volts, advice):
    robot = Lockstep("so101", physics=False, extra=key, variation=Variation(variant="7.4V"))
    robot.rig.inject("supply", volts=volts)
    refusal = robot.enable()
    assert refusal.code == "servo.voltage" and advice in refusal.detail
