"""An arm keeps out of its own base and links, and still folds as real arms do."""

import math
import random

import mujoco
import pytest

from robotd.body import kinematics, so101
from robotd.envelope import messages as m
from robotd.envelope.bounds import Envelope, World
from robotd.envelope.ready import ready_grant
from sim.found import Found
from sim.harness.files import capsule
from sim.harness.lockstep import Lockstep
from sim.harness.streaming import stream
from sim.rig import Rig

ANYWHERE = capsule(workspace_m=((-0.3, 0.5), (-0.4, 0.4), (-0.1, 0.5)))
# With the wrist at 79 degrees the fingers reach 2 cm below the base, so the table must not be there.
ON_A_BLOCK = "[body]\narms.left.mount_m = [0, 0, 0.05]\n"
JOINTS = so101.JOINTS[:5]
IN_SHOULDER_DEG = (0, -10, 90, 80, 0)


def enabled(robot="so101", extra=ON_A_BLOCK, **options):
    found = Found(drawn=True, raised_m=0.05 if extra else 0)
    lockstep = Lockstep(robot, ceiling=ANYWHERE, extra=extra, found=found, **options)
    assert lockstep.enable().outcome == "reached"
    return lockstep


def move(robot, *angles_deg):
    return robot.do("arm_to_joints", "left", dict(zip(JOINTS, angles_deg, strict=True)))


def pressing_n(robot):
    forces = []
    robot.watchers.append(lambda *_: forces.append(robot.rig.world.truth()["arms"]["arm"]["self_contact_n"]))
    return forces


def test_under_tabletop_the_gripper_is_not_sent_into_its_own_shoulder():
    robot, grant = enabled(extra=""), ready_grant("tabletop")
    robot.do("arm_to_point", "left", 0.25, 0, 0.1, grant=grant)
    forces = pressing_n(robot)
    robot.do("arm_to_point", "left", 0.12, 0, 0.04, grant=grant)
    result = robot.do("arm_to_point", "left", 0.06, 0, 0.03, grant=grant)
    assert (result.outcome, result.code) == ("denied", "collision.self")
    assert "its own" in result.detail and not any(forces)


def test_a_path_that_skipped_the_planner_is_braked_short_of_the_shoulder():
    robot = enabled()
    assert move(robot, 0, 0, 30, 30, 0).outcome == "reached"
    start, forces = robot.state.arms["left"].reference, pressing_n(robot)
    path = m.ArmPath("left", (start, tuple(map(math.radians, IN_SHOULDER_DEG)), start), (0.0, 1.0, 2.0))
    result = robot.wait(robot.start(path))
    assert (result.outcome, result.code) == ("killed", "collision.self")
    assert robot.rig.truth()["joints_deg"]["elbow_flex"] > 45 and not any(forces)


def test_a_stream_is_held_short_of_the_shoulder_and_comes_away_again():
    robot = enabled()
    forces, limits = pressing_n(robot), set()
    for pose in ((0, 0, 30, 30, 0), IN_SHOULDER_DEG, (0, 0, 30, 30, 0)):
        for _ in range(30):
            action = {f"{joint}.pos": angle for joint, angle in zip(JOINTS, pose, strict=True)}
            limits |= set(stream(robot, action).limits.values())
            robot.run(0.1)
    assert "collision.self" in limits and not any(forces)
    assert robot.rig.truth()["joints_deg"]["elbow_flex"] == pytest.approx(30, abs=2)


def test_the_jaw_is_not_opened_into_the_shoulder():
    robot = enabled()
    assert move(robot, 0, -60, 70, 60, 160).outcome == "reached"
    forces = pressing_n(robot)
    assert robot.do("gripper_to", "left", 100).code == "collision.self"
    assert robot.wait(robot.start(m.GripperMove("left", 1.7, 8, False))).code == "collision.self"
    assert not any(forces)


@pytest.mark.parametrize("wrist", [50, 65, 79])
def test_the_poses_in_which_real_arms_rest_break_no_bound(wrist):
    robot = enabled(physics=False)
    for lift in (-104, -100):
        for pan, roll in [(0, roll) for roll in range(-180, 180, 15)] + [(-45, -87), (45, 0), (30, 93)]:
            q = tuple(map(math.radians, (pan, lift, 97, wrist, roll, 0)))
            assert not Envelope(robot.robot, robot.grant).arm_breaches("left", q, World({}, m.Pose()), "rest")


@pytest.mark.parametrize(("wrist", "roll"), [(50, -87), (79, -87), (79, 0)])
def test_an_arm_is_enabled_folded_then_leaves_and_returns(wrist, roll):
    """The simulator's joints end where the drawings do, 4 degrees short of a real lift."""
    folded = (0, -99.8, 96.6, wrist, roll)
    robot = enabled(start_joints_deg=dict(zip(JOINTS, folded, strict=True)))
    assert robot.do("arm_to_point", "left", 0.3, 0, 0.15).outcome == "reached"
    assert move(robot, *folded).outcome == "reached"
    assert robot.rig.truth()["joints_deg"]["wrist_flex"] == pytest.approx(wrist, abs=1)


@pytest.mark.parametrize("wrist", [50, 79])
def test_an_arm_that_rests_with_its_fingers_on_the_cart_can_leave(wrist):
    folded = {f"left_arm_{joint}": at for joint, at in zip(JOINTS, (0, -99.8, 96.6, wrist, 0), strict=True)}
    robot = enabled("xlerobot", extra="", start_joints_deg=folded)
    assert robot.do("arm_to_point", "left", 0.3, 0, 0.15, grant=ready_grant("tabletop")).outcome == "reached"


def test_in_the_simulator_a_hand_that_is_pushed_at_the_shoulder_stops_there():
    rig = Rig("so101", start_joints_deg=dict(zip(JOINTS, (0, -60, 75, 40, 0), strict=True)))
    rig.inject("block", motor="shoulder_lift")
    rig.inject("block", motor="elbow_flex")
    rig.inject("torque", motor="wrist_flex", torque_nm=0.5)
    rig.step(1.5)
    truth = rig.truth()
    assert truth["arms"]["arm"]["self_contact_n"] > 2 and truth["joints_deg"]["wrist_flex"] < 90


def test_no_pose_that_is_allowed_touches_itself_in_the_simulator():
    robot, chance, touching = enabled(), random.Random(0), 0
    world, envelope = robot.rig.world, Envelope(robot.robot, robot.grant)
    for _ in range(3000):
        q = [chance.uniform(*limits) for limits in kinematics.JOINT_LIMITS_RAD]
        q[2] = chance.uniform(0.7, 1.69)
        for joint, angle in zip(so101.JOINTS, q, strict=True):
            world.set_angle(joint, angle)
        mujoco.mj_kinematics(world.model, world.data)
        mujoco.mj_collision(world.model, world.data)
        bodies = world.model.geom_bodyid[world.data.contact.geom]
        arm = range(world.model.body("arm:base").id, world.model.body("gripper").id + 1)
        if any(a in arm and b in arm for a, b in bodies):
            touching += 1
            found = envelope.arm_breaches("left", q, World({}, m.Pose()), "any")
            assert any(key.startswith("self") for key in found), list(map(math.degrees, q))
    assert touching > 300


def planned_deg(robot, point, start_deg, **found):
    """The path to a point, with the pitch left free."""
    start = {f"left_arm_{joint}": angle for joint, angle in zip(JOINTS, start_deg, strict=True)}
    lockstep = Lockstep(robot, physics=False, found=Found(**found), start_joints_deg=start)
    lockstep.enable()
    return [
        list(map(math.degrees, q)) for q in lockstep.plan("arm_to_point", "left", *point).motion.waypoints
    ]


def test_a_hand_that_rests_on_its_shoulder_is_lifted_before_the_arm_unfolds():
    path = planned_deg("xlerobot", (0.22, 0, 0.22), (-15, -102, 95, 79, -87))
    assert max(wrist for _, _, elbow, wrist, _ in path if 60 < elbow < 88) < 46


def test_a_free_pitch_leaves_a_lifting_joint_room_to_be_led():
    short = {"left_arm_elbow_flex": (-50, 120)}
    assert planned_deg("xlerobot", (0.36, -0.06, 0.25), (0, -20, 20, 50, -87), swept_deg=short)[-1][2] > -45.5
    # With the wrist any higher, the goals that lift it would be inside the head.
    assert planned_deg("xlerobot-0.4", (0.22, 0, 0.22), (0, -10, 20, 40, -87), residual_deg=3)[-1][2] > 30
