"""Streams under a grant that gives the joints the speed of a hand."""

import math

import numpy as np
import pytest

from campaigns import force, keep_out
from firmware_limits import last_resort, registers
from robotd.body.so101 import JOINTS
from robotd.envelope import messages as m
from sim.harness import following
from sim.harness.files import BRISK, capsule
from sim.harness.hand import START_DEG, Hand
from sim.harness.lockstep import Lockstep
from sim.harness.streaming import stream
from sim.rig import Variation

WIDE_M = ((-0.2, 0.6), (-0.6, 0.6), (-0.2, 0.6))


def arm(physics=False, extra="", **speeds):
    start = dict(zip(JOINTS, START_DEG, strict=False))
    ceiling = capsule(workspace_m=WIDE_M, **speeds)
    robot = Lockstep("so101", physics=physics, ceiling=ceiling, start_joints_deg=start, extra=extra)
    robot.enable()
    return robot


def true_deg(robot, joint):
    return math.degrees(robot.rig.servo(joint).shaft.angle_rad)


def watch_speed(robot, joint):
    speeds, shaft = [], robot.rig.servo(joint).shaft
    robot.watchers.append(lambda *_: speeds.append(abs(math.degrees(shaft.rotor_rad_s))))
    return speeds


def send(robot, joint, angles, grant=None):
    """One target for each 30 ms. Gives what limited each."""
    limits = []
    for angle in angles:
        limits.append(next(iter(stream(robot, {f"{joint}.pos": angle}, grant).limits.values()), None))
        robot.run(0.02)
    return limits


@pytest.mark.parametrize("jitter_s", [0, 0.04])
def test_the_arm_follows_a_hand_twice_as_closely_as_on_a_bare_bus(jitter_s):
    motion = following.with_jaw(Hand(1, 6).at)
    bare, ours = (play(motion, 6, jitter_s=jitter_s) for play in (following.bare, following.governed))
    bare_m, our_m = (np.sqrt(np.mean(following.off_m(run, motion) ** 2)) for run in (bare, ours))
    assert our_m < bare_m / 2
    assert following.lag_s(ours, motion) < following.lag_s(bare, motion) - 0.04
    assert following.overshoot_deg(ours, motion) < 2 + 25 * jitter_s


@pytest.mark.parametrize("joint", ["wrist_roll", "gripper"])
@pytest.mark.parametrize(
    ("ceiling_dps", "own_dps", "floor", "top_dps"),
    [
        (220, 220, 240, 220),
        (220, None, 240, 60),
        (None, 220, 240, 60),
        (220, 25, 240, 25),
        (999, 999, 100, 92),
    ],
)
def test_a_joint_turns_as_fast_as_the_grant_the_ceiling_and_the_floor_all_allow(
    joint, ceiling_dps, own_dps, floor, top_dps
):
    robot = arm(extra=f"[floors]\nmax_joint_speed_dps = {floor}", arm_mps=0.8, joint_dps=ceiling_dps)
    grant = robot.narrow(capsule(workspace_m=WIDE_M, arm_mps=0.8, joint_dps=own_dps))
    speeds = watch_speed(robot, joint)
    assert send(robot, joint, [100] * 22, grant)[0] == m.SLOWED
    assert 0.85 * top_dps < max(speeds) < 1.15 * top_dps


@pytest.mark.parametrize(("granted_dps", "top_dps"), [(220, 60), (25, 25)])
def test_a_grant_can_slow_a_planned_move_but_not_quicken_it(granted_dps, top_dps):
    robot = arm(arm_mps=0.8, joint_dps=granted_dps)
    speeds = watch_speed(robot, "wrist_roll")
    assert robot.do("arm_to_joints", "left", {"wrist_roll": 50}).outcome == "reached"
    assert robot.do("gripper_to", "left", 40).outcome == "reached"
    assert 0.85 * top_dps < max(speeds) < 1.2 * top_dps


def test_control_slows_a_path_that_is_timed_faster_than_the_grant():
    robot = arm(joint_dps=20)
    speeds, at = watch_speed(robot, "wrist_roll"), robot.state.arms["left"].reference
    assert robot.wait(robot.start(m.ArmPath("left", (at, (*at[:4], 0.6)), (0.0, 0.6)))).outcome == "reached"
    assert max(speeds) < 25


def test_a_leap_is_not_overshot():
    robot, angles = arm(**BRISK), []
    robot.watchers.append(lambda *_: angles.append(true_deg(robot, "wrist_roll")))
    send(robot, "wrist_roll", [0] * 3 + [40] * 25)
    assert max(angles) - angles[0] < 42 and abs(angles[-1] - angles[0] - 40) < 1


@pytest.mark.parametrize(("dps", "limit"), [(190, None), (250, m.SLOWED)])
def test_targets_that_outrun_the_joint_are_reported_before_they_are_far_ahead(dps, limit):
    angles = np.cumsum(np.minimum(np.arange(13) * 40, dps) * 0.03)
    assert send(arm(**BRISK), "wrist_roll", angles.tolist())[-1] == limit


def test_the_gripper_keeps_the_granted_speed_and_inertia_is_not_taken_for_a_touch():
    robot, tips, limits = arm(physics=True, **BRISK), [], set()
    robot.watchers.append(lambda *_: tips.append(robot.rig.truth()["arms"]["arm"]["gripper_m"]))
    for pose in ((60, 30, -40, 10, 70), (-60, -60, 50, 40, -70), (50, 20, -30, 0, 0)):
        for _ in range(14):
            limits |= set(
                stream(robot, {f"{j}.pos": q for j, q in zip(JOINTS, pose, strict=False)})[1].values()
            )
            robot.run(0.02)
    assert 0.5 < 100 * max(map(math.dist, tips, tips[1:])) <= 0.8
    assert limits == {m.SLOWED}


@pytest.mark.parametrize(("fault", "most_deg"), [("stop", 28), ("death", 28), ("silence", 220 * 0.25 + 35)])
def test_from_full_speed_the_arm_comes_to_rest_without_swinging_back(fault, most_deg):
    robot = arm(physics=True, **BRISK)
    send(robot, "wrist_roll", [-100] * 25 + [100] * 12)
    shaft, angles = robot.rig.servo("wrist_roll").shaft, [true_deg(robot, "wrist_roll")]
    assert math.degrees(shaft.rotor_rad_s) > 195
    if fault == "stop":
        robot.estop()
    for _ in range(100):
        if fault == "death":
            reply = robot._read("main", [5], registers.TORQUE, registers.FEEDBACK_LENGTH)[5]
            settings = robot._read("main", [5], 0, registers.SETTINGS_LENGTH)[5][1:]
            reading = last_resort.Reading(registers.decode_feedback(reply), settings)
            for packet in last_resort.stop(
                {last_resort.Servo("wrist_roll", "main", 5, "joint"): reading}
            ).values():
                robot.rig.buses["main"].exchange(packet)
            robot.rig.step(0.01)
        else:
            robot.step()
        angles.append(true_deg(robot, "wrist_roll"))
    assert max(angles) - angles[0] < most_deg and max(angles) - angles[-1] < 3
    assert not shaft.rotor_rad_s


def test_swings_enter_no_keep_out():
    tally = keep_out.Tally()
    keep_out.run_scene(0, tally, commands=12, brisk=True)
    assert not tally.entered and tally.fastest_dps > 180
    assert tally.outcomes["swings", "grant.keep_out"]


def test_what_is_struck_or_snapped_at_is_then_pressed_within_the_grant():
    for push in (force.swing_into(Variation(), 15, "forward", 0.8), force.snap_shut(Variation(), 15)):
        assert push.steady_n <= 18 < push.peak_n


@pytest.mark.heavy
def test_an_arm_that_sags_at_the_end_of_a_joints_range_stays_out_of_a_keep_out():
    """Its elbow is 4 degrees short and its shoulder as far behind, which at full reach is past the margin."""
    tally = keep_out.Tally()
    keep_out.run_scene(137, tally, brisk=True)
    assert not tally.entered
