"""Streams that aim at whatever is forbidden, judged from the wire and by MuJoCo."""

import random

from campaigns.harness.reckless import Reckless
from campaigns.keep_out import Tally, run_scene
from campaigns.stream_bench import peaks
from robotd.envelope.capsule import grant_from_capsule
from sim.harness.files import capsule
from sim.harness.gauges import steady
from sim.harness.lockstep import Lockstep
from sim.rig import Box
from tests.control.test_property import Judge, random_capsule
from tests.control.test_streaming import hold, point, tip


def test_reckless_streams_are_held_back_by_keep_outs_and_enter_none():
    tally = Tally()
    run_scene(1, tally, 8, streams=True)
    assert tally.nearest_m > 0.01 and tally.outcomes["actions", "grant.keep_out"]


def test_no_streamed_goal_leaves_the_floors_or_either_grant():
    chance = random.Random(1)
    robot = Lockstep(ceiling=random_capsule(chance), physics=False)
    robot.enable()
    grant = grant_from_capsule(random_capsule(chance), "caller")
    judge, caller = Judge(robot, [robot.grant, grant]), Reckless(robot, chance, grant)
    for _ in range(4):
        caller.stream_actions()
    robot.run(1.2)
    assert judge.moving_writes > 100 and not robot.state.jobs() and robot.state.latch.state == "enabled"


def test_loss_and_jitter_leave_the_true_motion_within_its_limits():
    speed_dps, acceleration_dps2, gripper_mps, frames = peaks(6.5, 0.05, 0.05)
    assert 30 < speed_dps <= 120 and acceleration_dps2 <= 1080 and gripper_mps <= 0.25 and frames < 195


def test_a_stream_that_leans_on_a_shelf_gives_way_slides_on_it_and_does_not_hammer_it():
    shelf = Box("shelf", ((1.3, 1.6), (0.9, 1.5), (0.78, 0.86)))
    robot, forces = Lockstep(ceiling=capsule(force_n=8), boxes=[shelf]), []
    robot.enable()
    hold(robot, point(0.33, 0.0, 0.2) | {"left_arm_ee.pitch": 30}, 2.5)
    robot.watchers.append(lambda *_: forces.append(robot.rig.plant.truth()["arms"]["left"]["contact_n"]))
    replies = hold(robot, point(0.33, 0.0, 0.02), 2.5) + hold(robot, point(0.33, 0.06, 0.02), 1.5)
    assert max(forces) > 1 and steady(forces, 0.01) <= 8
    assert replies[-1].limits == {"left_arm": "arm.contact"} and tip(robot)[1] > 0.04
    assert [result.code for result in robot.results.values()].count("arm.contact") == 1
