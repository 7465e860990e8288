import math
import random

import pytest

from robotd.body.description_file import load_description
from robotd.body.wheels import Drive, advance

TICKS_PER_M = 4096 / (math.tau * 0.05)


def drive(name, **overrides):
    robot = load_description(name, overrides)
    return Drive(robot.base, robot.motors)


def rims(ticks):
    return [tick / TICKS_PER_M for tick in ticks]


def test_two_wheels_have_the_left_one_mirrored_and_cannot_strafe():
    wheels = drive("xlerobot")
    assert not wheels.holonomic
    assert rims(wheels.to_wheels(0.2, 0, 0)) == pytest.approx([-0.2, 0.2])
    assert rims(wheels.to_wheels(0, 0, 1)) == pytest.approx([0.225, 0.225])
    assert wheels.to_wheels(0, 1, 0) == (0, 0)


def test_overridden_signs_and_sizes_are_used():
    wheels = drive("xlerobot", signs={"base_left_wheel": 1}, track_m=0.3, wheel_radius_m=0.1)
    assert rims(wheels.to_wheels(0.2, 0, 1)) == pytest.approx([0.025, 0.175])


def test_omniwheels_follow_lerobots_rim_speeds():
    wheels = drive("xlerobot-omni")
    expected = [
        0.1 * math.cos(a) + 0.2 * math.sin(a) + 0.125 * 0.3 for a in map(math.radians, (150, -90, 30))
    ]
    assert wheels.holonomic
    assert rims(wheels.to_wheels(0.1, 0.2, 0.3)) == pytest.approx(expected)


@pytest.mark.parametrize("axle_x_m", [0, -0.15])
@pytest.mark.parametrize("name", ["xlerobot", "xlerobot-omni", "lekiwi"])
def test_twist_and_wheels_are_inverses(name, axle_x_m):
    rng, wheels = random.Random(1), drive(name, axle_x_m=axle_x_m)
    for _ in range(20):
        ticks = [rng.uniform(-3000, 3000) for _ in wheels.to_wheels(0, 0, 0)]
        assert wheels.to_wheels(*wheels.to_twist(ticks)) == pytest.approx(ticks)


@pytest.mark.parametrize("name", ["xlerobot", "xlerobot-omni"])
def test_spinning_leaves_a_rear_axle_where_it_was(name):
    quarter_turn = drive(name).to_wheels(0, 0, math.pi / 2)
    twist = drive(name, axle_x_m=-0.15).to_twist(quarter_turn)
    assert advance(0, 0, 0, *twist) == pytest.approx((-0.15, 0.15, math.pi / 2))


def test_advance_is_exact_on_an_arc_whatever_the_step():
    assert advance(1, 2, math.pi / 2, 3, 1, 0) == pytest.approx((0, 5, math.pi / 2))
    pose = (0, 0, 0)
    for _ in range(300):
        pose = advance(*pose, math.pi / 200, 0, math.pi / 200)
    assert pose == pytest.approx((-1, 1, -math.pi / 2))
    assert advance(0, 0, 0, 1.5 * math.pi, 0, 1.5 * math.pi) == pytest.approx(pose)
