"""From a request in public units to a checked motion. Places are refused; amounts are clamped."""

import math

from msgspec.structs import replace

from robotd.body.load import Size
from robotd.common.errors import Refusal
from robotd.envelope.bounds import Envelope, worsened
from robotd.envelope.grant import Grant
from robotd.envelope.messages import GripperMove, HeadMove, Snapshot
from robotd.envelope.refusals import require_pose
from robotd.envelope.robot import Robot
from robotd.envelope.settings import Settings
from robotd.envelope.speeds import RECOVERY_SPEED_RADPS, jaw_share, planned_radps
from robotd.motion.actions import Actions
from robotd.motion.arm import ArmPlanner
from robotd.motion.base import BasePlanner
from robotd.motion.plan import Clamp, Plan, by_grant, clamp, positive, refused, ungranted, world_of

_POSITIONING_N = 8.0  # plenty to move a free jaw, and gentle on whatever is in its way
_JAW_STEP_RAD = 0.05


def _radians(degrees: float | None) -> float | None:
    return None if degrees is None else math.radians(degrees)


class Planner:
    """Each method raises Refusal, or returns a Plan. They keep no state, so any thread may call them."""

    def __init__(self, config: Settings) -> None:
        self._robot = Robot(config)
        self.actions = Actions(self._robot)

    def arm_to_point(
        self,
        grant: Grant,
        snap: Snapshot,
        arm: str,
        x: float,
        y: float,
        z: float,
        pitch_deg: float | None = None,
        roll_deg: float | None = None,
        speed_mps: float | None = None,
        force_n: float | None = None,
    ) -> Plan:
        planner = ArmPlanner(self._robot, self._envelope(grant, arm), snap, arm)
        if roll_deg is not None:
            self._robot.require_roll(arm, "a `roll`")
        plan = planner.to_point((x, y, z), _radians(pitch_deg), _radians(roll_deg), speed_mps)
        if force_n is None:
            return plan
        force_n = clamp(plan.clamped, "force", force_n, {by_grant(grant): grant.arms[arm].max_force_n})
        return replace(plan, force_n=force_n)

    def arm_to_joints(
        self,
        grant: Grant,
        snap: Snapshot,
        arm: str,
        joints_deg: dict[str, float],
        speed_mps: float | None = None,
    ) -> Plan:
        planner = ArmPlanner(self._robot, self._envelope(grant, arm), snap, arm)
        return planner.to_joints(joints_deg, speed_mps)

    def head_to(
        self, grant: Grant, snap: Snapshot, pan_deg: float, tilt_deg: float, speed_dps: float | None = None
    ) -> Plan:
        robot = self._robot
        if robot.body.head is None or snap.head is None:
            raise Refusal("limb.unknown", f"{robot.body.name} has no head.")
        if grant.head is None:
            raise ungranted("head", grant)
        robot.require_trusted("head")
        axes = (("pan", pan_deg, grant.head.pan_deg), ("tilt", tilt_deg, grant.head.tilt_deg))
        for (name, angle, granted), motor in zip(axes, robot.body.head.motors, strict=True):
            own = [math.degrees(end) for end in robot.limits_rad(motor)]
            for code, whose, (low, high) in (
                ("grant.head", by_grant(grant), granted),
                ("floor.joint_range", "the joint", own),
            ):
                if not low <= angle <= high:
                    raise Refusal(
                        code,
                        f"A {name} of {angle:g} degrees is outside the range of {whose}, "
                        f"{low:.1f} to {high:.1f}. Nothing moved. Choose an angle in it.",
                    )
        positive("speed", speed_dps)
        clamped: dict[str, Clamp] = {}
        limits = {
            by_grant(grant): grant.head.max_speed_dps,
            "the floors": math.degrees(robot.joint_speed_radps),
        }
        speed = math.radians(clamp(clamped, "speed", speed_dps, limits))
        move = HeadMove(math.radians(pan_deg), math.radians(tilt_deg), speed)
        turn_rad = math.hypot(move.pan_rad - snap.head.pan_rad, move.tilt_rad - snap.head.tilt_rad)
        return Plan(
            move, clamped, turn_rad / speed + robot.ramp_s, turn_rad / min(speed, RECOVERY_SPEED_RADPS) + 4
        )

    def grasp(self, grant: Grant, snap: Snapshot, arm: str, force_n: float, seen: Size | None = None) -> Plan:
        """Lex clients have no release, and open the gripper with a force of 0."""
        if force_n <= 0:
            return self.gripper_to(grant, snap, arm, 100.0, release=True)
        plan = self._jaw(grant, snap, arm, 0.0, force_n, stop_short=False)
        assert isinstance(plan.motion, GripperMove)
        return replace(plan, motion=replace(plan.motion, seen=seen))

    def gripper_to(
        self, grant: Grant, snap: Snapshot, arm: str, percent: float, release: bool = False
    ) -> Plan:
        if not 0 <= percent <= 100:
            raise Refusal(
                "floor.joint_range", f"A gripper goes from 0 (shut) to 100 (open), not to {percent:g}."
            )
        return self._jaw(grant, snap, arm, percent, None, stop_short=release)

    def drive_to(
        self,
        grant: Grant,
        snap: Snapshot,
        x: float,
        y: float,
        heading: float | None = None,
        speed_mps: float = 0.3,
        reverse: bool = False,
    ) -> Plan:
        return BasePlanner(self._robot, self._envelope(grant), snap).to_place(
            x, y, heading, speed_mps, reverse
        )

    def drive_velocity(
        self, grant: Grant, snap: Snapshot, vx: float, vy: float, omega: float, operator: bool
    ) -> Plan:
        return BasePlanner(self._robot, self._envelope(grant), snap).at_velocity(vx, vy, omega, operator)

    def _envelope(self, grant: Grant, arm: str | None = None) -> Envelope:
        arms = self._robot.body.arms
        if arm is not None and arm not in arms:
            raise Refusal(
                "limb.unknown", f"{self._robot.body.name} has no such arm. It has: {', '.join(arms)}."
            )
        return Envelope(self._robot, grant)

    def _jaw(
        self, grant: Grant, snap: Snapshot, arm: str, percent: float, grip_n: float | None, stop_short: bool
    ) -> Plan:
        robot, envelope, world = self._robot, self._envelope(grant, arm), world_of(snap)
        if arm not in grant.grippers:
            raise ungranted(f"{arm} gripper", grant)
        robot.require_trusted(f"{arm}_gripper")
        require_pose(envelope, snap.pose)
        clamped: dict[str, Clamp] = {}
        limits = {by_grant(grant): grant.grippers[arm], "the floors": robot.floors.max_grip_force_n}
        force_n = clamp(clamped, "force", grip_n, limits)
        scale = robot.scales[robot.body.arms[arm].motors[5]]
        *joints, start = world.arms[arm]
        target = reached = scale.from_percent(percent)
        allowance = envelope.arm_breaches(arm, (*joints, start), world, "plan")
        steps = max(1, math.ceil(abs(target - start) / _JAW_STEP_RAD))
        for step in range(1, steps + 1):
            jaw = start + (target - start) * step / steps
            if key := worsened(envelope.arm_breaches(arm, (*joints, jaw), world, "plan"), allowance):
                if not stop_short or step <= 2:
                    raise refused(envelope, key, f"The {arm} jaw would", "Move the arm away from it first.")
                reached = start + (target - start) * (step - 2) / steps
                limit = envelope.refusal(key, "").code
                clamped["position"] = Clamp(percent, round(scale.to_percent(reached), 1), limit)
                break
        move = GripperMove(
            arm, reached, force_n if grip_n else min(force_n, _POSITIONING_N), grasp=bool(grip_n)
        )
        share = jaw_share((scale.min_tick, scale.max_tick), force_n if grip_n else None)
        expected_s = abs(reached - start) / (share * planned_radps(robot, grant.arms.get(arm))) + 0.4
        return Plan(move, clamped, expected_s, 4 * expected_s + 4)
