"""Between an action with LeRobot's keys and control's messages. Every kind of stream goes through here.

Joints are in LeRobot's degrees, grippers from 0 to 100, `ee.x`, `ee.y` and `ee.z` in metres in the arm's
frame, `ee.pitch` in degrees, `x.vel` and `y.vel` in m/s, and `theta.vel` in degrees a second, as in LeRobot.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from robotd.authority.leases import limbs_of
from robotd.body import inverse, kinematics
from robotd.body.calibration import from_degrees, to_degrees
from robotd.common.errors import Refusal
from robotd.common.schema import printable, suggest
from robotd.envelope import messages as m
from robotd.envelope.bounds import Envelope
from robotd.envelope.grant import Grant
from robotd.envelope.messages import SLOWED
from robotd.envelope.refusals import base_moving, require_pose
from robotd.envelope.robot import Robot
from robotd.motion.base import BasePlanner
from robotd.motion.plan import Plan, by_grant, clamp, refused, world_of

BASE_KEYS = ("x.vel", "y.vel", "theta.vel")
_POINT_KEYS = ("ee.x", "ee.y", "ee.z", "ee.pitch")
# A stream's motion ends when its targets do. This only keeps its deadline finite.
_LONGEST_STREAM_S = 86400.0
# A point further than this is approached along the straight line, and not by whatever arc the joints make.
_STRIDE_M = 0.06
_INSET_M = 0.002


class Targets(Struct, frozen=True):
    """One action. Each limb in `angles` needs its plan in `follows` to be under way, and then an `Aim`."""

    follows: dict[str, Plan]
    angles: dict[str, tuple[float | None, ...]]
    drive: Plan | None  # None too for a base that is at rest and asked to stay so
    limits: dict[str, str]
    keys: tuple[str, ...]
    now: m.Snapshot


class Actions:
    """Keeps no state."""

    def __init__(self, robot: Robot) -> None:
        self._robot, body = robot, robot.body
        self._motors: dict[str, Sequence[str]] = {}
        self._points: dict[str, tuple[str, ...]] = {}
        for name, arm in body.arms.items():
            self._motors |= {f"{name}_arm": arm.motors[:5], f"{name}_gripper": arm.motors[5:]}
            prefix = arm.motors[5].removesuffix("gripper")
            self._points[f"{name}_arm"] = tuple(prefix + key for key in _POINT_KEYS)
        if body.head:
            self._motors["head"] = body.head.motors
        self._joints = {limb: [f"{motor}.pos" for motor in motors] for limb, motors in self._motors.items()}
        self._limbs = {key: limb for by in (self._joints, self._points) for limb in by for key in by[limb]}
        self._limbs |= dict.fromkeys(BASE_KEYS if body.base else (), "base")

    def joint_keys(self, limb: str) -> list[str]:
        return self._joints[limb]

    def keys(self, grant: Grant) -> dict[str, list[str]]:
        every = self._joints | ({"base": list(BASE_KEYS)} if self._robot.body.base else {})
        return {limb: keys for limb, keys in every.items() if limb in limbs_of(grant)}

    def plan(
        self, grant: Grant, now: m.Snapshot, action: Mapping[str, float], operator: bool = False
    ) -> Targets:
        """Raises Refusal. Places are not refused here: control goes as near to them as it may."""
        for key, value in action.items():
            if key not in self._limbs:
                detail = f"{self._robot.body.name} has no `{printable(key)}`. {suggest(key, self._limbs)}"
                raise Refusal("action.key", detail)
            if not math.isfinite(value):
                raise Refusal("motion.malformed", f"`{key}` must be a finite number. Nothing moved.")
        follows, angles, drive = {}, {}, None
        limits: dict[str, str] = {}
        for limb in dict.fromkeys(map(self._limbs.__getitem__, action)):
            if limb == "base":
                drive = self._drive(grant, now, action, operator)
                limits |= {"base": SLOWED} if drive and drive.clamped else {}
                continue
            follows[limb] = self._follow(grant, now, limb)
            if any(key in action for key in self._points.get(limb, ())):
                angles[limb], limit = self._to_point(grant, now, limb, action)
                limits |= {limb: limit} if limit else {}
            else:
                angles[limb] = self._to_angles(limb, action)
        return Targets(follows, angles, drive, limits, tuple(action), now)

    def applied(
        self, targets: Targets, results: Iterable[m.Result]
    ) -> tuple[dict[str, float], dict[str, str]]:
        """The action as control took it, with every joint of each limb, and by limb what held it back.

        A limb that control did not take at all is given as where it was.
        """
        values = dict.fromkeys((key for key in BASE_KEYS if key in targets.keys), 0.0)
        limits = dict(targets.limits)
        taken = {limb: _reference(targets.now, limb) for limb in targets.angles}
        for result in results:
            for limb, code in (result.limits or {}).items():
                limits[limb] = limits.get(limb, code) if code == SLOWED else code
            taken |= result.applied or {}
        for limb, numbers in taken.items():
            if limb == "base":
                twist = zip(BASE_KEYS, (*numbers[:2], math.degrees(numbers[2])), strict=True)
                values |= {key: speed for key, speed in twist if key in targets.keys}
                continue
            values |= self.spelled(limb, numbers)
            if any(key in targets.keys for key in self._points.get(limb, ())):
                place = (*kinematics.tip(numbers), math.degrees(kinematics.pitch(numbers)))
                values |= zip(self._points[limb], place, strict=True)
        return {key: round(value, 4) + 0.0 for key, value in values.items()}, limits

    def spelled(self, limb: str, angles_rad: Sequence[float]) -> dict[str, float]:
        """A limb's angles as part of an action."""
        if limb.endswith("_gripper"):
            return {
                self._joints[limb][0]: self._robot.scales[self._motors[limb][0]].to_percent(angles_rad[0])
            }
        return dict(
            zip(self._joints[limb], to_degrees(angles_rad, self._robot.offsets_rad[limb]), strict=True)
        )

    def limp(self, grant: Grant, now: m.Snapshot, limb: str, seconds: float) -> Plan:
        """Let a limb go for this long, after the warning. Raises Refusal."""
        self._require(grant, limb)
        if "base" in now.busy:
            raise base_moving()
        return Plan(m.Limp(limb), {}, seconds + m.LIMP_WARNING_S, seconds + m.LIMP_WARNING_S)

    def require_granted(
        self, grant: Grant, now: m.Snapshot, arm: str, poses: Iterable[Sequence[float]], with_jaw: bool
    ) -> None:
        """Raises Refusal if a pose, in an action's units, is past the workspace or in a keep-out."""
        for limb in (f"{arm}_arm", f"{arm}_gripper")[: 1 + with_jaw]:
            self._follow(grant, now, limb)
        envelope, world = Envelope(self._robot, grant), world_of(now)
        if with_jaw:  # it may let go on the way, so what it holds is left to each tick
            world = world._replace(loads={})
        jaw = self._robot.scales[self._motors[f"{arm}_gripper"][0]]
        for number, (*joints, percent) in enumerate(poses):
            angles = map(from_degrees, joints, self._robot.offsets_rad[f"{arm}_arm"])
            q = (*angles, jaw.from_percent(percent) if with_jaw else world.arms[arm][5])
            for key in envelope.arm_breaches(arm, q, world, "plan"):
                if key.startswith(("workspace", "keep_out")):
                    advice = "Teach it again inside the grant, or ask for a wider one."
                    raise refused(envelope, key, f"At frame {number} the {arm} arm would", advice)

    def _require(self, grant: Grant, limb: str) -> None:
        name, _, part = limb.rpartition("_")
        if limb not in self._motors:
            arms = ", ".join(self._robot.body.arms)
            raise Refusal("limb.unknown", f"{self._robot.body.name} has no such arm. It has: {arms}.")
        if not {"arm": name in grant.arms, "gripper": name in grant.grippers, "head": grant.head}[part]:
            raise Refusal(
                "grant.limb",
                f"The {limb.replace('_', ' ')} is not in {by_grant(grant)}. Nothing moved. "
                "Leave it out, or ask the operator for it.",
            )

    def _follow(self, grant: Grant, now: m.Snapshot, limb: str) -> Plan:
        self._require(grant, limb)
        self._robot.require_trusted(limb)
        name, _, part = limb.rpartition("_")
        if name and not now.pose.known:
            require_pose(Envelope(self._robot, grant), now.pose)
        force_n = 0.0
        if part == "gripper":
            most = {by_grant(grant): grant.grippers[name], "the floors": self._robot.floors.max_grip_force_n}
            force_n = clamp({}, "force", None, most)
        return Plan(m.Follow(limb, force_n), {}, m.STREAM_LIFETIME_S, _LONGEST_STREAM_S)

    def _drive(
        self, grant: Grant, now: m.Snapshot, action: Mapping[str, float], operator: bool
    ) -> Plan | None:
        vx, vy, turn_dps = (action.get(key, 0.0) for key in BASE_KEYS)
        if not (vx or vy or turn_dps or (now.base and now.base.moving and grant.base)):
            return None
        planner = BasePlanner(self._robot, Envelope(self._robot, grant), now)
        plan = planner.at_velocity(vx, vy, math.radians(turn_dps), operator)
        assert isinstance(plan.motion, m.DriveVelocity)
        return replace(plan, motion=replace(plan.motion, slide=True))

    def _to_angles(self, limb: str, action: Mapping[str, float]) -> tuple[float | None, ...]:
        if limb.endswith("_gripper"):
            return (self._robot.scales[self._motors[limb][0]].from_percent(action[self._joints[limb][0]]),)
        joints = zip(self._joints[limb], self._robot.offsets_rad[limb], strict=True)
        return tuple([from_degrees(action[key], offset) if key in action else None for key, offset in joints])

    def _to_point(
        self, grant: Grant, now: m.Snapshot, limb: str, action: Mapping[str, float]
    ) -> tuple[tuple[float | None, ...], str | None]:
        name, (*axes, pitch_key), joints = limb.removesuffix("_arm"), self._points[limb], self._joints[limb]
        if not all(key in action for key in axes) or any(key in action for key in joints[:4]):
            raise Refusal(
                "action.key",
                f"A point needs all of {', '.join(axes)}, and of that arm's joints only {joints[4]} may go "
                "with it. Nothing moved.",
            )
        seed, box = now.arms[name].reference_rad[:5], grant.arms[name].workspace_m
        asked, start = [action[key] for key in axes], kinematics.tip(seed)
        point = [
            at if low <= at <= high else max(low + _INSET_M, min(high - _INSET_M, at))
            for at, low, high in zip(asked, box[:3], box[3:], strict=True)
        ]
        share = min(1.0, _STRIDE_M / max(1e-9, math.dist(start, point)))
        limit = "grant.workspace" if point != asked else SLOWED if share < 1 else None
        ranges = [self._robot.limits_rad(motor) for motor in self._motors[limb]]
        ranges = [(min(low, q), max(high, q)) for (low, high), q in zip(ranges, seed, strict=True)]
        roll = self._to_angles(limb, action)[4]
        roll = max(ranges[4][0], min(ranges[4][1], seed[4] if roll is None else roll))
        x, y, z = (a + (b - a) * share for a, b in zip(start, point, strict=True))
        if pitch_key in action:
            was = kinematics.pitch(seed)
            pitch = was + share * math.remainder(math.radians(action[pitch_key]) - was, math.tau)
            with suppress(Refusal):
                q = inverse.solve(x, y, z, seed=seed, limits=ranges, pitch_rad=pitch, roll_rad=roll)
                return q, limit
        q = inverse.approach((*seed[:4], roll), (x, y, z), ranges)
        missed = pitch_key in action or math.dist(kinematics.tip(q), (x, y, z)) > _INSET_M
        return q, "arm.out_of_reach" if missed and limit != "grant.workspace" else limit


def _reference(now: m.Snapshot, limb: str) -> tuple[float, ...]:
    name, _, part = limb.rpartition("_")
    if name:
        return now.arms[name].reference_rad[:5] if part == "arm" else now.arms[name].reference_rad[5:]
    assert now.head is not None
    return now.head.pan_rad, now.head.tilt_rad
