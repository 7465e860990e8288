"""A caller that tries anything: random grants, and random commands that aim at what they forbid."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from robotd.body import inverse, so101
from robotd.body.vectors import furthest, toward
from robotd.common.errors import Refusal
from robotd.envelope import messages as m
from robotd.envelope.grant import Grant
from sim.harness.files import START_POSE
from sim.harness.lockstep import Lockstep
from sim.harness.streaming import stream

_ARMS = ("left", "right")
_MOUNT_Z_M = 0.76


def _box(centre: Sequence[float], chance: random.Random, least_m: float, most_m: float) -> list[list[float]]:
    halves = [chance.uniform(least_m, most_m) / 2 for _ in centre]
    return [[at - half, at + half] for at, half in zip(centre, halves, strict=True)]


def random_keep_outs(chance: random.Random) -> list[dict[str, Any]]:
    """Boxes within the arms' reach and a short drive of the start, some as thin as a wire."""
    zones = []
    for _ in range(chance.randint(1, 4)):
        bearing, away_m = chance.uniform(-1.7, 1.7), chance.uniform(0.42, 0.58)
        centre = (away_m * math.cos(bearing), away_m * math.sin(bearing), _MOUNT_Z_M + chance.uniform(0, 0.4))
        zones.append({"frame": "robot", "box_m": _box(centre, chance, 0.004, 0.2)})
    for _ in range(chance.randint(1, 4)):
        bearing, away_m = chance.uniform(-math.pi, math.pi), chance.uniform(0.55, 0.85)
        x, y = START_POSE[0] + away_m * math.cos(bearing), START_POSE[1] + away_m * math.sin(bearing)
        zones.append({"frame": "floor", "box_m": _box((x, y, chance.uniform(0, 1.2)), chance, 0.004, 0.3)})
    return [zone | {"name": f"zone {number}"} for number, zone in enumerate(zones)]


class Reckless:
    """Half its commands skip the planner, as a gateway with a bug would, and so test control alone."""

    def __init__(self, robot: Lockstep, chance: random.Random, grant: Grant) -> None:
        self.robot, self.chance, self.grant = robot, chance, grant
        self.sent: dict[int, str] = {}

    def outcomes(self) -> Counter[tuple[str, str]]:
        """How many of each kind of command ended with each outcome or code."""
        results = self.robot.results
        return Counter(
            (kind, results[i].code or results[i].outcome) for i, kind in self.sent.items() if i in results
        )

    def act(self) -> None:
        """One command, or one stream of them, and then a little time."""
        chance, robot = self.chance, self.robot
        kinds = (self._point, self._joints, self._raw_path, self._jaw, self._head, self._drive, self._stream)
        action = chance.choices(kinds, (5, 3, 5, 2, 1, 2, 3))[0]
        self.sent[action()] = action.__name__.strip("_")
        robot.run(chance.choice((0.02, 0.1, 0.3, 0.8)))
        if chance.random() < 0.02:
            robot.send(m.Cancel, "test", None, "motion.cancelled", "Cancelled.")
        elif chance.random() < 0.01:
            robot.estop()
            robot.run(0.4)
            robot.reset()
            robot.enable()

    def stream_actions(self) -> Counter[str]:
        """A burst of actions for some limbs: steady, jumping or shaking. Counts what held them back."""
        chance, robot, held = self.chance, self.robot, Counter[str]()
        arms, jumps = chance.sample(_ARMS, chance.randint(1, 2)), chance.choice((0.0, 0.05, 1.0))
        parts = [self._arm_action(arm) for arm in arms]
        parts += [{f"{arm}_arm_gripper.pos": chance.uniform(-50, 150)} for arm in arms]
        parts += [{f"head_motor_{chance.randint(1, 2)}.pos": chance.uniform(-200, 200)}]
        if chance.random() < 0.3:
            parts += [{"x.vel": chance.choice((-2, 0.1, 2)), "theta.vel": chance.choice((-90, 0, 0, 90))}]
        for _ in range(chance.choice((1, 10, 25, 25))):
            if chance.random() < jumps:
                parts[0] = self._arm_action(arms[0])
            action: dict[str, float] = {}
            for part in parts:
                with suppress(Refusal):
                    robot.planner.actions.plan(self.grant, robot.snapshot(), part)
                    action |= part
            held.update(stream(robot, action, self.grant).limits.values())
            robot.run(chance.choice((0.0, 0.02, 0.02, 0.1, 0.15)))
        return held

    def swing(self) -> Counter[str]:
        """A hand that flings an arm through or around what is forbidden, and may stop or vanish at speed."""
        chance, robot, held = self.chance, self.robot, Counter[str]()
        arm = chance.choice(_ARMS)
        at, ranges = robot.state.arms[arm].reference, robot.robot.arm_ranges[arm]
        for _ in range(chance.randint(1, 3)):
            to = inverse.approach(at, self._tempting_point(arm), ranges)
            to = tuple([q + chance.gauss(0, 0.15) for q in to])
            frames = max(2, round(30 * furthest(at, to) / math.radians(chance.uniform(120, 320))))
            for frame in range(frames):
                action = robot.planner.actions.spelled(f"{arm}_arm", toward(at, to, (frame + 1) / frames))
                with suppress(Refusal):
                    held.update(stream(robot, action, self.grant).limits.values())
                robot.run(0.02)
            at = to
        if chance.random() < 0.1:
            robot.estop()
            robot.run(0.5)
            robot.reset()
            robot.enable()
        robot.run(chance.choice((0.0, 0.0, 0.3)))
        return held

    def _arm_action(self, arm: str) -> dict[str, float]:
        if self.chance.random() < 0.6:
            return dict(
                zip((f"{arm}_arm_ee.{axis}" for axis in "xyz"), self._tempting_point(arm), strict=True)
            )
        return {f"{arm}_arm_{joint}.pos": self.chance.uniform(-130, 130) for joint in so101.JOINTS[:5]}

    def _idle_arm(self) -> str:
        """An arm takes one motion at a time, so wait for one, or brake one as the gateway would."""
        arm = self.chance.choice(_ARMS)
        if self.robot.state.arms[arm].job:
            arm = _ARMS[arm == "left"]
        if job := self.robot.state.arms[arm].job:
            if self.chance.random() < 0.6:
                self.robot.send(m.Cancel, "test", job.start.id, "motion.replaced", "Replaced.")
            self.robot.wait(job.start.id)
        return arm

    def _tempting_point(self, arm: str) -> tuple[float, float, float]:
        """In the arm's frame: anywhere, or close around a keep-out."""
        chance, pose = self.chance, self.robot.state.pose
        if not self.grant.keep_out or chance.random() < 0.5:
            return chance.uniform(0.05, 0.47), chance.uniform(-0.35, 0.35), chance.uniform(-0.05, 0.45)
        zone = chance.choice(self.grant.keep_out)
        x, y, z = (chance.uniform(zone.box_m[i] - 0.12, zone.box_m[i + 3] + 0.12) for i in range(3))
        if zone.frame == "floor":
            x, y, c, s = x - pose.x, y - pose.y, math.cos(pose.heading), math.sin(pose.heading)
            x, y = c * x + s * y, c * y - s * x
        mount = self.robot.robot.body.arms[arm].mount_m
        return x - mount[0], y - mount[1], z - mount[2]

    def _point(self) -> int:
        arm, speed = self._idle_arm(), self.chance.choice((None, 0.1, 5.0))
        return self.robot.begin(
            "arm_to_point", arm, *self._tempting_point(arm), None, None, speed, grant=self.grant
        )

    def _joints(self) -> int:
        arm, names = self._idle_arm(), self.chance.sample(so101.JOINTS[:5], self.chance.randint(1, 5))
        joints = {name: self.chance.uniform(-105, 105) for name in names}
        return self.robot.begin("arm_to_joints", arm, joints, grant=self.grant)

    def _raw_path(self) -> int:
        """Out through anywhere, at any speed, to an end that is likely to be allowed."""
        arm, chance = self._idle_arm(), self.chance
        start = self.robot.state.arms[arm].reference
        via = [chance.uniform(-2, 2), *(chance.uniform(-1.2, 1.2) for _ in range(3)), chance.uniform(-3, 3)]
        finish = [q + chance.gauss(0, 0.15) for q in start]
        leg_s = chance.choice((0.01, 0.5, 2.0))
        waypoints = tuple((q[0], q[1], q[2], q[3], q[4]) for q in (start, via, finish))
        return self.robot.start(m.ArmPath(arm, waypoints, (0.0, leg_s, 2 * leg_s)), 6.0, self.grant)

    def _jaw(self) -> int:
        chance = self.chance
        move = m.GripperMove(
            chance.choice(_ARMS), chance.uniform(-1, 3), chance.uniform(0, 200), chance.random() < 0.5
        )
        return self.robot.start(move, 5.0, self.grant)

    def _head(self) -> int:
        move = m.HeadMove(
            self.chance.uniform(-2, 2), self.chance.uniform(-1, 2), self.chance.uniform(0.1, 20)
        )
        return self.robot.start(move, 5.0, self.grant)

    def _drive(self) -> int:
        chance = self.chance
        x, y = (at + chance.uniform(-1.2, 1.2) for at in START_POSE[:2])
        heading, reverse = chance.choice((None, chance.uniform(-4, 4))), chance.random() < 0.3
        if chance.random() < 0.5:
            return self.robot.begin("drive_to", x, y, heading, 3.0, reverse, grant=self.grant)
        return self.robot.start(m.DriveTo(x, y, heading, 3.0, reverse), 30.0, self.grant)

    def _stream(self) -> int:
        chance = self.chance
        twist = m.DriveVelocity(chance.choice((-2, 0, 0.1, 2)), 0.0, chance.choice((-5, 0, 0, 0.3, 5)))
        for _ in range(chance.choice((1, 5, 25))):
            last = self.robot.start(twist, 60.0, self.grant)
            self.robot.run(0.1)
        return last
