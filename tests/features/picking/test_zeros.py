import pytest

from robotd.common.errors import Refusal
from robotd.features.picking.locate import free_arms
from sim.found import Found
from sim.harness.lockstep import Lockstep


def arms_of(found, wanted=None):
    robot = Lockstep(physics=False, found=found, zeros=False)
    return free_arms(robot.robot, robot.grant, robot.snapshot(), wanted)


def test_only_an_arm_whose_zeros_are_known_is_given_a_grasp():
    short = Found(swept_rolls=True, swept_deg={"left_arm_shoulder_pan": (-30, 120)})
    assert arms_of(short) == ["right"]
    for found, code in ((short, "calibration.zero"), (Found(), "calibration.roll")):
        with pytest.raises(Refusal) as refusal:
            arms_of(found, "left")
        assert refusal.value.code == code
