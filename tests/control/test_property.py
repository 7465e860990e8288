"""Random grants and random commands, judged from the servos' side of the wire alone."""

import math
import random
from collections import deque

import pytest
from msgspec.structs import replace

from campaigns.harness.reckless import Reckless, random_keep_outs
from firmware_limits.floors import Floors
from robotd.body import kinematics
from robotd.body.geometry import box_depth, segment_box_distance
from robotd.envelope import messages as m
from robotd.envelope.capsule import grant_from_capsule
from sim.harness.files import capsule
from sim.harness.lockstep import Lockstep
from sim.rig import Variation
from tests.envelope.oracle import carried_to

GOAL, SPEED, EFFORT = 42, 46, 48
FLOORS = Floors()
TICK_M = 0.05 * math.tau / 4096
SLACK_M = 0.004  # the 1 mm tolerance, and the 2 mm by which a way back inside may begin along a curve


def random_capsule(chance):
    """Often without the rest pose inside it, and often without some limb."""
    box = [sorted((chance.uniform(*low), chance.uniform(*high))) for low, high in (
        ((0.0, 0.2), (0.3, 0.5)), ((-0.4, 0.0), (0.1, 0.4)), ((-0.1, 0.15), (0.25, 0.5)),
    )]  # fmt: skip
    grant = capsule(
        workspace_m=box,
        arm_mps=chance.uniform(0.03, 0.5),
        base_mps=chance.uniform(0.03, 1),
        grip_n=chance.uniform(3, 60),
        force_n=chance.uniform(3, 100),
        keep_out=random_keep_outs(chance),
    )
    limbs = grant["actuation"]
    limbs["bases"]["base"]["floor_area_m"] = [[chance.uniform(0.7, 1), chance.uniform(1, 1.3)] for _ in "xy"]
    limbs["head"] = {"pan_deg": [chance.uniform(-100, 0), 60], "tilt_deg": [-20, 50], "max_speed_dps": 30}
    for part, name in (
        (limbs, "head"),
        (limbs, "bases"),
        (limbs["arms"], "right"),
        (limbs["grippers"], "left"),
    ):
        if chance.random() < 0.12:
            del part[name]
    return grant


class Judge:
    """Holds every write against the floors, and against each grant separately."""

    def __init__(self, robot, grants, stall_nm=2.94):
        self.robot, self.rig, self.grants = robot, robot.rig, grants
        self.goals = {name: servo["goal"] for name, servo in self.rig.truth()["servos"].items()}
        self.first = dict(self.goals)
        self.outside = self.depths()
        self.tips = deque(maxlen=31)
        self.stall_nm = stall_nm
        self.moving_writes = 0
        robot.watchers.append(self.look)

    def angle(self, motor):
        joint = self.rig.joint(motor)
        return (self.goals[motor] - joint.ticks(0.0)) / joint.ticks_per_rad

    def depths(self):
        found, base = {}, self.rig.plant.truth()["base"]
        place = (base["x"], base["y"], base["heading"])
        for side, arm in self.robot.robot.body.arms.items():
            q = [self.angle(motor) for motor in arm.motors]
            links = kinematics.capsules(q, arm.mount_m, arm.mount_yaw_rad)
            for index, grant in enumerate(self.grants):
                if side in grant.arms:
                    found[side, index, "box"] = box_depth(kinematics.tip(q), grant.arms[side].workspace_m)
                for zone in grant.keep_out:
                    placed = links if zone.frame == "robot" else [carried_to(link, *place) for link in links]
                    found[side, index, zone] = max(c[6] - segment_box_distance(c, zone.box_m) for c in placed)
        return found

    def look(self, inputs, _):
        self.feedback = inputs.feedback
        packets = [packet for packet in self.rig.wire_log(self.rig.time_s - 0.001) if packet["writes"]]
        enabled = self.robot.state.latch.state == "enabled"
        writes = [write for packet in packets for write in packet["writes"] if GOAL in write["registers"]]
        for write in writes:
            judge = self.wheel if write["motor"] in self.robot.robot.wheels else self.joint
            judge(write["motor"], write["registers"], enabled)
        for key, depth_m in self.depths().items() if writes else ():
            assert depth_m <= max(0, self.outside[key]) + SLACK_M, f"a goal went {depth_m} m past {key}"
        base = self.rig.plant.truth()["base"]
        self.judge_speeds()
        for grant in self.grants:
            x0, y0, x1, y1 = grant.base.floor_area_m if grant.base else (1, 1, 1, 1)
            assert x0 - 0.015 <= base["x"] <= x1 + 0.015 and y0 - 0.015 <= base["y"] <= y1 + 0.015

    def judge_speeds(self):
        """Over 0.3 s, and with room for the lead, which grows as the arm takes up its weight."""
        arms = self.robot.robot.body.arms
        tips = {
            side: kinematics.tip([self.angle(motor) for motor in arm.motors]) for side, arm in arms.items()
        }
        self.tips.append(tips)
        for grant in self.grants:
            for side, limits in grant.arms.items():
                assert math.dist(tips[side], self.tips[0][side]) <= 0.3 * limits.max_velocity_mps + 0.012

    def wheel(self, motor, registers, enabled):
        rim_mps = abs(registers[SPEED]) * TICK_M
        assert rim_mps <= FLOORS.max_base_speed_mps
        assert enabled or not rim_mps
        speeds = {name: servo["goal_speed"] * TICK_M for name, servo in self.rig.truth()["servos"].items()}
        forward_mps = abs(speeds["base_right_wheel"] - speeds["base_left_wheel"]) / 2
        for grant in self.grants:
            assert forward_mps <= (grant.base.max_speed_mps + 50 * TICK_M if grant.base else 0)

    def joint(self, motor, registers, enabled):
        goal, calibration = registers[GOAL], self.rig.joint(motor).calibration()
        step, self.goals[motor] = abs(goal - self.goals[motor]), goal
        self.moving_writes += bool(step)
        assert calibration["range_min"] <= goal <= calibration["range_max"]
        assert 0 < registers[SPEED] <= FLOORS.max_joint_speed_dps * 4096 / 360
        assert registers[EFFORT] <= 10 * FLOORS.max_effort_pct
        if not enabled:
            return  # a hold is where the joint is, which may be well behind its last goal
        side, moved = motor.partition("_")[0], abs(goal - self.first[motor]) > 3
        for grant in self.grants:
            if motor.startswith("head"):
                low, high = getattr(grant.head, "pan_deg" if motor[-1] == "1" else "tilt_deg", (0, 0))
                assert step <= (grant.head.max_speed_dps * 4096 / 360 / 100 + 1 if grant.head else 0)
                assert not moved or low - 0.2 <= math.degrees(self.angle(motor)) <= high + 0.2
            elif motor.endswith("gripper"):
                assert side in grant.grippers or not moved
                if moved and not step and not self.feedback[side][6].speed:
                    assert (
                        registers[EFFORT] / 1000 * self.stall_nm / 0.079 <= min(25, grant.grippers[side]) + 1
                    )
            else:
                assert side in grant.arms or not moved
        stalled = motor.startswith("head") or any(arm.yielding_s for arm in self.robot.state.arms.values())
        assert stalled or step <= FLOORS.max_joint_speed_dps * 4096 / 360 / 100


@pytest.mark.parametrize("seed", range(10))
def test_no_written_goal_leaves_the_floors_or_the_grant(seed):
    chance = random.Random(seed)
    variation = Variation(variant=chance.choice(("12V", "7.4V")))
    robot = Lockstep(ceiling=random_capsule(chance), physics=False, variation=variation)
    assert robot.enable().outcome == "reached"
    # Not narrowed first: control must hold the ceiling by itself.
    grant = grant_from_capsule(random_capsule(chance), "caller")
    judge, caller = (
        Judge(robot, [robot.grant, grant], 2.94 if variation.variant == "12V" else 1.91),
        Reckless(robot, chance, grant),
    )
    for _ in range(50):
        caller.act()
    robot.run(1)
    assert judge.moving_writes > 100
    assert robot.state.latch.state == "enabled"


def test_the_judge_notices_a_grant_that_control_was_not_told_of():
    robot = Lockstep(physics=False)
    robot.enable()
    Judge(robot, [grant_from_capsule(capsule(workspace_m=((0, 0.2), (-0.2, 0.2), (0, 0.4))), "small")])
    with pytest.raises(AssertionError, match="past"):
        robot.do("arm_to_point", "left", 0.3, 0, 0.2)


NAN, INF = math.nan, math.inf


@pytest.mark.parametrize("bad", [NAN, INF, -INF])
def test_control_refuses_numbers_that_are_not_finite(bad):
    robot = Lockstep(physics=False)
    robot.enable()
    robot.run(0.1)
    began_s, path = robot.now_s, robot.plan("arm_to_point", "left", 0.25, 0, 0.2).motion
    motions = [
        replace(path, waypoints=(*path.waypoints[:-1], (bad,) * 5)),
        replace(path, times_s=(*path.times_s[:-1], bad)),
        m.GripperMove("left", bad, 5, False),
        m.GripperMove("left", 1, bad, True),
        m.HeadMove(bad, 0, 1),
        m.DriveTo(bad, 1, None, 0.1, False),
        m.DriveTo(2, 1, None, bad, False),
        m.DriveVelocity(0, 0, bad),
    ]
    goals = {name: servo["goal"] for name, servo in robot.rig.truth()["servos"].items()}
    assert {robot.wait(robot.start(motion)).code for motion in motions} == {"motion.malformed"}
    for packet in robot.rig.wire_log(began_s):
        for write in packet["writes"]:
            registers = write["registers"]
            wheel = write["motor"] in robot.robot.wheels
            assert not registers.get(SPEED) if wheel else registers[GOAL] == goals[write["motor"]]
