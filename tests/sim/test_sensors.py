"""The emulated servo's false readings, its batches and its models."""

import pytest

from sim.rig import Rig, SimError, Variation
from sim.servo import registers as reg
from sim.servo.sts3215 import Servo


def readings(torque, speed_rad_s, seed=0, count=3000):
    servo = Servo(variation=Variation(variant="7.4V"), seed=seed)
    servo.write(reg.TORQUE, bytes([torque]))
    servo.shaft.speed_rad_s = speed_rad_s
    rows = [servo.read(reg.VOLTAGE, 4) for _ in range(count)]
    assert not servo.status
    return [[row[at] for row in rows] for at in (0, 1, 3)]


def test_a_limp_servo_reads_its_supply_low_and_is_otherwise_exact():
    assert [len(set(column)) for column in readings(0, 1.0, count=500)] == [1, 1, 1]
    assert readings(0, 0.0, count=1)[0] == [71]


def test_a_holding_servo_has_false_highs_of_heat_which_set_no_bit_and_rarely_fails_to_read_its_encoder():
    volts, heats, bits = readings(1, 0.0)
    false = [heat for heat in heats if heat > min(heats)]
    assert 15 <= len(false) <= 45 and 41 <= min(false) < 70 < 120 < max(false) <= 150
    assert (set(volts), set(bits)) == ({71}, {0, reg.FAULT_ENCODER})
    assert sum(map(bool, bits)) < 10


def test_a_moving_servo_reads_a_steady_supply_over_the_range_that_an_owner_saw():
    volts = readings(1, 1.0)[0]
    assert min(volts) == 67 and 170 <= max(volts) <= 178


def test_the_seed_decides_the_noise():
    assert readings(1, 1.0, 1, 50) == readings(1, 1.0, 1, 50) != readings(1, 1.0, 2, 50)


@pytest.mark.parametrize(("cap", "reads"), [(50, 50), (250, 173)])
def test_register_85_caps_41_and_its_read_back(cap, reads):
    servo = Servo(variation=Variation(acceleration_cap=cap))
    servo.write(reg.ACCELERATION, bytes([173]))
    assert servo.register(reg.ACCELERATION) == reads
    servo.write(reg.ACCELERATION_CAP, bytes([20]))
    assert servo.register(reg.ACCELERATION) == 20


def test_only_the_second_bus_has_its_cap_raised_and_new_servos_have_their_batchs():
    rig = Rig(physics=False)

    def caps(bus):
        return {servo.register(reg.ACCELERATION_CAP) for servo in rig.buses[bus].servos}

    assert (caps("left"), caps("right")) == ({50, 100, 250}, {254})
    rig.inject("factory_reset")
    assert caps("right") <= {50, 100, 250}


def test_models_can_be_mixed():
    rig = Rig("so101", physics=False, variation=Variation(variants={"elbow_flex": "STS3250"}))
    assert [servo.register(reg.MODEL) for servo in rig.servos.values()] == [777, 777, 2825, 777, 777, 777]
    with pytest.raises(SimError, match="no motor 'elbow'"):
        Rig("so101", physics=False, variation=Variation(variants={"elbow": "STS3250"}))
