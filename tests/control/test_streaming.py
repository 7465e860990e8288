"""Streams and limp arms in the real tick, judged by what the simulator knows."""

import math
import random

import msgspec
import pytest

from robotd.body import inverse, kinematics, so101
from robotd.body.geometry import segment_box_distance
from robotd.control.state import State
from robotd.control.tick import Tick
from robotd.envelope import messages as m
from sim.harness.files import capsule
from sim.harness.lockstep import Lockstep
from sim.harness.streaming import stream

KEYS = [f"left_arm_{joint}.pos" for joint in so101.JOINTS[:5]]
PAN = KEYS[0]


def ready(physics=False, **grant):
    robot = Lockstep(ceiling=capsule(**grant), physics=physics)
    assert robot.enable().outcome == "reached"
    return robot


def point(x, y, z):
    return {"left_arm_ee.x": x, "left_arm_ee.y": y, "left_arm_ee.z": z}


def hold(robot, action, seconds):
    """At 33 Hz. Gives every reply."""
    replies = []
    for _ in range(round(seconds / 0.03)):
        replies.append(stream(robot, action))
        robot.run(0.02)
    return replies


def tip(robot):
    return kinematics.tip(robot.snapshot().arms["left"].joints_rad)


def joints_at(robot, x, y, z):
    seed = robot.state.arms["left"].reference
    q = inverse.solve(x, y, z, seed=seed, limits=kinematics.JOINT_LIMITS_RAD, pitch_rad=0.2)
    return dict(zip(KEYS, map(math.degrees, q), strict=True))


def test_a_ramp_that_comes_at_30_hz_is_followed_at_an_even_speed():
    robot, pans = ready(), []
    robot.watchers.append(lambda *_: pans.append(math.degrees(robot.state.arms["left"].reference[0])))
    start = math.degrees(robot.state.arms["left"].reference[0])
    for frame in range(40):
        reply = stream(robot, {PAN: start + frame})
        robot.run(0.03 if frame % 3 == 2 else 0.02)
    speeds = [(b - a) * 100 for a, b in zip(pans[-60:], pans[-59:], strict=False)]
    assert 27 < min(speeds) <= max(speeds) < 33
    assert reply.applied[PAN] == pytest.approx(start + 39, abs=1e-3) and not reply.limits


def test_a_far_target_is_cut_to_what_can_be_done_and_lapses():
    robot = ready()
    start = robot.state.arms["left"].reference[0]
    reply = stream(robot, {PAN: 90})
    assert reply.limits == {"left_arm": "stream.speed"}
    assert reply.applied[PAN] == pytest.approx(math.degrees(start) + 15, abs=0.01)
    robot.run(0.45)
    rested = robot.state.arms["left"].reference
    robot.run(0.6)
    assert robot.state.arms["left"].reference == rested and 5 < math.degrees(rested[0] - start) < 16
    assert not robot.state.jobs() and list(robot.results.values())[-1].code == "stream.lapsed"


def test_joint_targets_slide_along_the_box_and_come_off_it_again():
    robot = ready(physics=True, workspace_m=((0.05, 0.28), (-0.3, 0.3), (0.05, 0.4)))
    hold(robot, point(0.22, -0.05, 0.2), 2)
    furthest = []
    robot.watchers.append(lambda *_: furthest.append(tip(robot)[0]))
    hold(robot, joints_at(robot, 0.36, -0.05, 0.2), 1.5)
    replies = hold(robot, joints_at(robot, 0.36, 0.15, 0.2), 2.5)
    assert replies[-1].limits == {"left_arm": "grant.workspace"}
    applied = kinematics.tip([math.radians(replies[-1].applied[key]) for key in KEYS])
    assert math.dist(applied, tip(robot)) < 0.01
    assert max(furthest) < 0.285 and math.dist(tip(robot), (0.28, 0.15, 0.2)) < 0.06
    assert not hold(robot, point(0.2, 0.1, 0.2), 1.5)[-1].limits
    assert math.dist(tip(robot), (0.2, 0.1, 0.2)) < 0.005


def test_the_arm_slides_along_a_keep_out():
    wall = {"name": "wall", "frame": "robot", "box_m": [[0.5, 0.7], [-1, 1], [0, 2]]}
    robot = ready(keep_out=[wall])
    assert hold(robot, point(0.43, 0.0, 0.2), 3)[-1].limits == {"left_arm": "grant.keep_out"}
    assert hold(robot, point(0.4, 0.15, 0.2), 3)[-1].limits == {"left_arm": "grant.keep_out"}
    assert tip(robot)[1] > 0.11


def test_a_streamed_jaw_does_not_close_into_a_keep_out():
    robot = ready()
    robot.do("arm_to_point", "left", 0.3, 0, 0.2, 0, 0)
    robot.do("gripper_to", "left", 100)
    arm = robot.robot.body.arms["left"]
    q = robot.snapshot().arms["left"].joints_rad
    x, y, z = kinematics.capsules((*q[:5], 0.6), arm.mount_m, arm.mount_yaw_rad)[5][:3]
    box = (x + 0.02, y - 0.002, z + 0.02, x + 0.024, y + 0.002, z + 0.024)
    zone = {"name": "pin", "frame": "robot", "box_m": [[box[i], box[i + 3]] for i in range(3)]}
    grant = robot.narrow(capsule(keep_out=[zone]))

    def gap_m():
        jaw = kinematics.capsules(robot.snapshot().arms["left"].joints_rad, arm.mount_m, arm.mount_yaw_rad)[5]
        return segment_box_distance(jaw, box) - jaw[6]

    assert gap_m() > 0.02
    for _ in range(60):
        reply = stream(robot, {"left_arm_gripper.pos": 0}, grant)
        robot.run(0.02)
        assert gap_m() > 0.018
    assert reply.limits == {"left_gripper": "grant.keep_out"}


def test_outside_its_box_an_arm_only_creeps_back():
    robot = ready(workspace_m=((0.2, 0.4), (-0.3, 0.3), (0.05, 0.4)))
    began = robot.state.arms["left"].reference
    assert hold(robot, {PAN: -70}, 0.5)[-1].limits == {"left_arm": "grant.workspace"}
    assert robot.state.arms["left"].reference == began
    hold(robot, point(0.3, 0, 0.25), 1)
    assert 0.02 < math.dist(kinematics.tip(began), tip(robot)) < 0.055
    hold(robot, point(0.3, 0, 0.25), 5)
    assert math.dist(tip(robot), (0.3, 0, 0.25)) < 0.01


def test_head_gripper_and_base_keep_to_the_grant():
    grant = capsule()
    grant["actuation"]["head"] = {"pan_deg": [-20, 20], "tilt_deg": [-20, 50], "max_speed_dps": 30}
    grant["actuation"]["bases"]["base"]["floor_area_m"] = [[0.5, 1.2], [0.5, 1.5]]
    robot = Lockstep(ceiling=grant, physics=False)
    robot.enable()
    action = {"head_motor_1.pos": 80, "left_arm_gripper.pos": 60, "x.vel": 0.2}
    reply = hold(robot, action, 3.5)[-1]
    assert reply.limits == {"head": "grant.head", "base": "grant.floor_area"}
    assert [reply.applied[key] for key in action] == [20, 60, 0]
    seen = robot.snapshot()
    assert math.degrees(seen.head.pan_rad) == pytest.approx(20, abs=1)
    assert seen.arms["left"].gripper_percent == pytest.approx(60, abs=2)
    assert 1.17 < robot.rig.plant.truth()["base"]["x"] < 1.215


def test_control_drops_targets_that_are_late_malformed_or_another_callers():
    robot = ready()
    began = robot.state.arms["left"].reference
    robot.start(m.Follow("left_arm"))
    for owner, target, lasts_s, code in (
        ("test", (1.0,) * 5, 0.0, "motion.expired"),
        ("test", (1.0,) * 5, math.nan, "motion.expired"),
        ("test", (1.0, math.nan, 0.0, 0.0, 0.0), 1.0, "motion.malformed"),
        ("test", (1.0,), 1.0, "motion.malformed"),
        ("other", (1.0,) * 5, 1.0, None),
    ):
        result = robot.wait(robot.send(m.Aim, owner, {"left_arm": target}, robot.now_s + lasts_s))
        assert result.code == code and not result.applied
    robot.run(0.3)
    assert robot.state.arms["left"].reference == began


def test_a_stream_replays_from_a_state_saved_in_its_middle():
    robot, steps, chance = ready(workspace_m=((0.05, 0.2), (-0.1, 0.1), (0.1, 0.35))), [], random.Random(1)
    hold(robot, point(0.4, 0.1, 0.2), 0.5)
    state = msgspec.msgpack.decode(msgspec.msgpack.encode(robot.state), type=State)
    robot.watchers.append(lambda inputs, outputs: steps.append((inputs, outputs)))
    for _ in range(5):
        hold(robot, {key: chance.uniform(-90, 90) for key in KEYS}, 0.3)
    tick = Tick(robot.robot)
    assert all(tick.step(state, inputs) == outputs for inputs, outputs in steps)
