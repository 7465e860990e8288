"""The proof of lead finds each firmware on which it would not work, and leaves the wheels as they were."""

import pytest

from robotd.config.load import load_config
from robotd.setup.backup import put_back
from robotd.setup.chain import Chain
from robotd.setup.jog import Jog
from robotd.setup.lead_proof import prove_lead
from tests.setup.test_noisy_servos import config_of


@pytest.mark.parametrize(
    ("quirk", "said"),
    [
        ("ignores_multiplier", "did not keep up with a goal"),
        ("ignores_turn_reset", "did not reset its count"),
        ("ignores_zero_speed", "went on to its goal at speed 0"),
    ],
)
def test_each_quirk_is_named_and_the_wheel_is_left_limp_as_it_was_saved(bench, tmp_path, quirk, said):
    sim = bench("lekiwi")
    sim.inject("quirk", name=quirk)
    config = load_config(config_of(sim, tmp_path, "lekiwi"))
    with Chain(config.buses["main"]) as chain, Jog(config, {"main": chain}) as jog:
        assert said in prove_lead(jog)
    wheel = sim.rig.servo("base_left_wheel")
    assert [wheel.register(address) for address in (9, 11, 18, 30, 33, 40)] == [0, 4095, 12, 1, 0, 0]
    assert not wheel.eeprom_writes


def test_a_backup_of_a_wheel_that_was_left_led_is_never_saved_as_led(bench, tmp_path):
    sim = bench("lekiwi")
    config = load_config(config_of(sim, tmp_path, "lekiwi"))
    with Chain(config.buses["main"]) as chain, Jog(config, {"main": chain}) as jog:
        jog.prepare(motor := jog.wheels[0], led=True)
        put_back(chain, motor, chain.table(motor.id).settings)
    (wheel := sim.rig.servo(motor.name)).restart()
    assert [wheel.register(address) for address in (9, 11, 18, 30, 33)] == [0, 4095, 12, 1, 0]
