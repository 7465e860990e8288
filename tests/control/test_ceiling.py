"""What a lower ceiling does to a limb that is already gripping or carrying."""

import pytest

from robotd.control.state import Inputs
from robotd.envelope.capsule import grant_from_capsule
from sim.harness.files import capsule
from tests.control.test_holding_on import carrying, height_m
from tests.guardian.stopping.rigs import GRIPPER, enabled


def reload(robot, **limits):
    robot._apply(Inputs(robot.now_s, ceiling=grant_from_capsule(capsule(**limits), "new")))
    robot.run(0.6)


def grip_n(robot):
    """What the gears really press with, which may be more than the duty would give."""
    return abs(robot.rig.servo(GRIPPER).shaft.torque_nm) / 0.079


def restarted(robot):
    robot.restart()
    robot.state.ceiling = robot.grant
    robot.enable()


@pytest.mark.parametrize(
    "meanwhile", [lambda _: None, lambda robot: robot.estop(), restarted], ids=["enabled", "stopped", "found"]
)
def test_a_grip_eases_to_a_lowered_ceiling_and_does_not_tighten_again(meanwhile):
    robot = enabled(ceiling=capsule(grip_n=25))
    robot.do("gripper_to", "right", 50)
    robot.rig.inject("block", motor=GRIPPER)
    robot.do("grasp", "right", 25)
    meanwhile(robot)
    robot.run(0.5)
    assert grip_n(robot) > 20
    for ceiling_n in (5, 25):
        reload(robot, grip_n=ceiling_n)
        assert 3 < grip_n(robot) <= 5
    assert robot.snapshot().arms["right"].grip == "held"


def test_an_arm_keeps_up_what_it_carries_under_a_lowered_ceiling():
    robot = carrying(4)
    before_m = height_m(robot)
    reload(robot, force_n=1, grip_n=5)
    robot.run(1.5)
    assert height_m(robot) > before_m - 0.008
