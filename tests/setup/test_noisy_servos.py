"""Set-up, commissioning and the doctor on servos that misread, cap their ramp, or are of mixed kinds."""

import itertools

import pytest

from robotd.common.errors import SetupError
from robotd.config.load import load_config
from robotd.setup.chain import Chain
from robotd.setup.doctor import examine
from robotd.setup.home import Home
from robotd.setup.jog import Jog
from robotd.setup.servo_ids import number
from sim.harness.files import write_config
from sim.rig import Variation
from sim.servo import registers as reg
from sim.servo.sensors import Sensors

WHEEL = "base_left_wheel"


@pytest.fixture
def three_false_in_eight(monkeypatch):
    """Beginning with each servo's first reading."""

    def spoil(sensors, table, moving):
        if next(vars(sensors).setdefault("count", itertools.count())) % 8 >= 3:
            return 0
        table[reg.VOLTAGE], table[reg.TEMPERATURE] = 178, 150
        return reg.FAULT_ENCODER

    monkeypatch.setattr(Sensors, "spoil", spoil)


def config_of(sim, folder, robot="so101", extra=""):
    return write_config(folder, sim.ports, sim.calibration_path, robot=robot, extra=extra)


def findings(path):
    found = examine(Home(path), (), dict, path.parent / "sys")
    return {one.code: one for one in found if one.level != "ok" and one.code.startswith("servo.")}


def test_false_readings_abort_no_jog_and_alarm_no_doctor_but_a_true_overheat_does_both(
    bench, tmp_path, three_false_in_eight
):
    sim = bench("so101")
    config = load_config(path := config_of(sim, tmp_path, extra='servo_variant = "12V"'))
    with Chain(config.buses["main"]) as chain, Jog(config, {"main": chain}) as jog:
        jog.energise(jaw := jog.robot.motors["gripper"])
        assert abs(jog.move(jaw, jog.inward(jaw, 150), 200)) > 100
    assert findings(path) == {}
    with Chain(config.buses["main"]) as chain, Jog(config, {"main": chain}) as jog:
        sim.inject("temperature", motor="gripper", celsius=66.5)
        began_s = sim.rig.time_s
        with pytest.raises(SetupError, match="is at 66 C"):
            jog.move(jaw, jog.inward(jaw, 600), 200)
        assert sim.rig.time_s - began_s < 0.25
    assert list(findings(path)) == ["servo.hot"]


def test_the_doctor_passes_an_sts3250_and_judges_the_supply_by_the_stated_variant(bench, tmp_path):
    sim = bench("so101", variation=Variation(variants={"shoulder_lift": "STS3250"}))
    [note] = findings(config_of(sim, tmp_path)).values()
    assert (note.level, note.code) == ("note", "servo.variant") and "ids 1, 3, 4, 5, 6 on" in note.cause
    [fail] = findings(
        config_of(sim, tmp_path, extra='servo_variant = {default = "12V", gripper = "7.4V"}')
    ).values()
    assert "gripper (id 6 on the main bus) is 12.0 V, and must be 4.5 to 8.4 V" in fail.cause


def test_a_wheels_cap_is_raised_until_power_off_and_one_that_stays_is_not_turned(bench, tmp_path):
    sim = bench("lekiwi", variation=Variation(acceleration_cap=50))
    config = load_config(config_of(sim, tmp_path, "lekiwi"))
    with Chain(config.buses["main"]) as chain, Jog(config, {"main": chain}) as jog:
        jog.prepare(jog.robot.motors[WHEEL])
        servo = sim.rig.servo(WHEEL)
        assert (servo.register(85), servo.register(41), servo.eeprom_writes) == (254, 250, 0)
        sim.inject("quirk", name="fixed_acceleration_cap")
        jog.prepare(config.description.motors[0])
        with pytest.raises(
            SetupError, match=r"base_back_wheel .* cannot brake as planned.*\(register 85\) at 50"
        ):
            jog.energise(jog.robot.motors["base_back_wheel"])


class Forgetful:
    """An owner who goes on once without changing the servo."""

    def __init__(self, sim, plugs):
        self.sim, self.plugs, self.said = sim, iter(plugs), []

    def wait(self, key, request):
        self.sim.inject("connect", bus="main", motors=[next(self.plugs)])

    def say(self, text, level):
        self.said.append(text)


@pytest.mark.parametrize("cap", [1, 50, 250])
def test_new_servos_are_numbered_and_told_apart_whatever_their_cap(bench, tmp_path, cap):
    sim = bench("so101", variation=Variation(acceleration_cap=cap))
    config = load_config(config_of(sim, tmp_path))
    sim.inject("factory_reset")
    owner = Forgetful(sim, ["shoulder_pan", "shoulder_pan", "shoulder_lift"])
    with Chain(config.buses["main"]) as chain:
        for motor in config.description.motors[:2]:
            number(owner, [chain], motor, "", lambda table: None)
    assert owner.said[1].startswith("That is still the last servo")
    assert [sim.rig.servo(name).id for name in ("shoulder_pan", "shoulder_lift")] == [1, 2]
