"""A slice of `make force` and of `make keep-out`, and what a grip reports."""

import pytest

from campaigns import force, keep_out
from sim.harness.files import capsule
from sim.harness.lockstep import Lockstep
from sim.rig import Variation

LIGHT = Variation(mass=0.7, friction=0.7)
HEAVY = Variation(variant="7.4V", mass=1.3, friction=1.3)
both = pytest.mark.parametrize("variation", [LIGHT, HEAVY], ids=["light", "heavy"])


def assert_bounded(push, outcome="stalled"):
    assert push.outcomes[0] == outcome
    assert push.peak_n > 1, "it never touched"
    assert push.steady_n <= force.TOLERANCE * push.limit_n


@both
@pytest.mark.parametrize(("way", "force_n"), [("down, far", 5), ("forward, stretched", 15), ("sideways", 5)])
def test_an_arm_that_insists_still_pushes_no_harder_than_its_grant(variation, way, force_n):
    assert_bounded(force.press(variation, force_n, way, 0.03))


@both
@pytest.mark.parametrize(("reach_m", "force_n"), [(0.25, 5), (0.45, 15)])
def test_nor_does_an_arm_that_is_driven_into_a_wall(variation, reach_m, force_n):
    assert_bounded(force.drive_arm_into_wall(variation, force_n, reach_m))


def test_a_wall_that_is_crept_up_to_does_not_pass_for_a_carpet():
    assert_bounded(force.drive_arm_into_wall(Variation(), 5, 0.44))


def test_a_heavy_weak_robot_on_a_slippery_floor_is_the_hardest_case():
    worst = Variation(variant="7.4V", mass=1.3, friction=0.7, heating=1.3)
    assert_bounded(force.drive_arm_into_wall(worst, 15, 0.25))
    assert_bounded(force.press(worst, 5, "down, far", 0.03))


@pytest.mark.parametrize(("variation", "speed_mps"), [(LIGHT, 0.05), (HEAVY, 0.5)], ids=["light", "heavy"])
def test_the_cart_pushes_with_at_most_40_newtons(variation, speed_mps):
    push = force.drive_cart_into_wall(variation, speed_mps)
    assert_bounded(push)
    assert push.steady_n <= 40


@both
@pytest.mark.parametrize("force_n", [5, 15])
def test_a_grip_is_near_the_granted_force(variation, force_n):
    push = force.grip(variation, force_n)
    assert_bounded(push, "held")
    assert push.steady_n > 0.7 * force_n


def test_a_grip_says_held_then_slipped_then_missed():
    robot = force.at_the_cup(Variation())
    assert robot.do("grasp", "left", 10).grip == "held"
    robot.run(1)
    assert robot.snapshot().arms["left"].grip == "held"
    robot.rig.inject("place_cup", position_m=[2.8, 0.8, 0.9])
    robot.run(1)
    assert robot.snapshot().arms["left"].grip == "slipped"
    robot.do("gripper_to", "left", 50)
    assert robot.do("grasp", "left", 10).grip == "missed"


def test_the_gentlest_grasp_still_closes():
    robot = Lockstep(physics=False, variation=Variation(friction=1.3))
    robot.enable()
    robot.do("gripper_to", "left", 40)
    assert robot.do("grasp", "left", 0.1).grip == "missed"


def test_a_blocked_gripper_backs_off_as_it_warms_and_keeps_holding():
    hottest_c, held = force.blocked_gripper(Variation(heating=1.3), 120)
    assert held
    assert 50 < hottest_c < 65


def test_heat_takes_effort_from_an_arm_before_it_stops_it():
    robot = Lockstep(ceiling=capsule(force_n=5))
    robot.enable()
    robot.do("arm_to_point", "left", 0.35, 0, 0.15)
    limits = []
    for celsius in (30, 56, 63):
        robot.rig.inject("temperature", motor="left_arm_shoulder_lift", celsius=celsius)
        robot.run(0.5)
        limits.append(robot.rig.truth()["servos"]["left_arm_shoulder_lift"]["torque_limit"])
    assert limits[0] > limits[1] > limits[2]
    assert robot.state.latch.state == "enabled"
    assert robot.rig.truth()["arms"]["left"]["gripper_m"][2] == pytest.approx(0.15, abs=0.005)


def test_reckless_commands_come_near_keep_outs_and_never_enter():
    tally = keep_out.Tally()
    keep_out.run_scene(1, tally, commands=50)
    assert tally.entered == []
    assert any(end == "grant.keep_out" for _, end in tally.outcomes)


def test_the_same_commands_do_enter_keep_outs_that_robotd_was_not_told_of():
    tally = keep_out.Tally()
    keep_out.run_scene(1, tally, commands=30, governed=False)
    assert tally.entered
