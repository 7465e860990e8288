"""Paths for an arm, checked from end to end before anything moves."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice, pairwise, product

from robotd.body import inverse, kinematics, own_parts, so101
from robotd.body.calibration import from_degrees, to_degrees
from robotd.body.description import Vec3
from robotd.body.geometry import box_depth
from robotd.body.vectors import Joints, furthest
from robotd.body.zeros import arm_step
from robotd.common.errors import Refusal
from robotd.envelope.bounds import Breaches, Envelope, allowance_for, no_way_back, travel_m, worsened
from robotd.envelope.grant import Box, Grant
from robotd.envelope.messages import ArmPath, Snapshot
from robotd.envelope.refusals import require_pose
from robotd.envelope.robot import Robot
from robotd.envelope.speeds import RECOVERY_RATE, RECOVERY_SPEED_MPS, SPEED_SHARE, planned_radps
from robotd.motion.plan import Clamp, Plan, by_grant, clamp, positive, refused, ungranted, world_of

_CHECK_EVERY_M = 0.004  # of any link's travel; a fifth of the margin kept around keep-outs
_WAYPOINT_EVERY_M = 0.01
_MOST_WAYPOINTS = 160
# Of the wrist. At the first the hand clears the shoulder, however the arm folds, and at the second the table.
_UNBENT_RAD = (math.radians(45), 0.0)
_LEAD_RAD = math.radians(5)  # real joints trail their goals by 4.5 degrees, and no goal may leave the range
_LIFT_RAD = math.radians(8)  # by which a 7.4 V elbow is led as it rises; measured on the simulator
_NEAR_RAD = math.radians(30)  # a choice: a pose that differs by more is another way to reach
_SMOOTH_RAD = math.radians(8)  # a straight line that needs a bigger step has met a singularity


class ArmPlanner:
    def __init__(self, robot: Robot, envelope: Envelope, snapshot: Snapshot, arm: str) -> None:
        if arm not in envelope.grant.arms:
            raise ungranted(f"{arm} arm", envelope.grant)
        robot.require_trusted(f"{arm}_arm")
        require_pose(envelope, snapshot.pose)
        self._robot, self._envelope, self._arm = robot, envelope, arm
        self._grant: Grant = envelope.grant
        self._world = world_of(snapshot)
        *start, self._jaw = snapshot.arms[arm].reference_rad
        self._start = tuple(start)
        self._limits = robot.arm_ranges[arm]
        self._outside = self._breaches(self._start)

    def to_point(
        self, point: tuple[float, float, float], pitch: float | None, roll: float | None, speed: float | None
    ) -> Plan:
        """Along a straight line where the arm can make one, or else with every joint turning evenly."""
        box = self._grant.arms[self._arm].workspace_m
        if box_depth(point, box) > 0:
            raise Refusal(
                "grant.workspace",
                f"({point[0]:g}, {point[1]:g}, {point[2]:g}) is outside the {self._arm} arm's box in "
                f"{by_grant(self._grant)}: {_ranges(box)}. Nothing moved. Choose a point inside it.",
            )
        targets = inverse.solve_all(
            *point, seed=self._start, limits=self._limits, pitch_rad=pitch, roll_rad=roll
        )
        if pitch is None:
            targets = self._with_room_to_lead(point, roll, targets[0]) + targets
            targets = list(dict.fromkeys([*islice(filter(self._can_be_lifted_to, targets), 1), *targets]))
        path, key = self._find(self._start, targets)
        if path is None and key.startswith("workspace") and self._outside:
            path = self._by_way_of_the_box(box, targets)
        if path is None and key.startswith(("self", "workspace", "body")):
            path = self._in_halves(self._start, targets) or self._wrist_out_of_the_way(targets)
        if path is None:
            raise self._refusal(key)
        if any(own_parts.drags_hand((*q, self._jaw)) for q in path):
            path = self._wrist_out_of_the_way([path[-1]]) or path
        return self._timed(path, speed)

    def _with_room_to_lead(self, point: Vec3, roll: float | None, best: Joints) -> list[Joints]:
        """A pose to try first, if the best one lifts a joint to its end, where it would stop short."""
        pan, lift, (straight, bent), (up, down), *rest = self._limits
        inner = [pan, lift, (straight + _LEAD_RAD, bent), (up + _LEAD_RAD, down - _LEAD_RAD), *rest]
        if not all(low <= angle <= high for angle, (low, high) in zip(best, inner, strict=True)):
            with contextlib.suppress(Refusal):
                found = inverse.solve(*point, seed=self._start, limits=inner, roll_rad=roll)
                return [found] if furthest(found, best) < _NEAR_RAD else []
        return []

    def _can_be_lifted_to(self, q: Joints) -> bool:
        """Whether the goals that hold this pose up stay clear of the robot's body, as control will insist."""
        lift_nm, elbow_nm = kinematics.statics(q)[0][1:3]
        led = (
            q[0],
            q[1] + math.copysign(_LIFT_RAD, lift_nm),
            q[2] + math.copysign(_LIFT_RAD, elbow_nm),
            *q[3:],
        )
        return not any(key.startswith("body") for key in self._breaches(led))

    def _find(self, start: Joints, targets: Sequence[Joints]) -> tuple[list[Joints] | None, str]:
        """A clear path to one of the targets, or else the first bound that was in the way."""
        first_key = ""
        for target in targets:
            for path in self._ways(start, target):
                key = self._obstacle(path)
                if key is None:
                    return path, ""
                first_key = first_key or key
                if key.startswith("keep_out"):
                    break  # swinging around a keep-out would be a motion that nobody asked for
        return None, first_key

    def _by_way_of_the_box(self, box: Box, targets: Sequence[Joints]) -> list[Joints] | None:
        """An arm folded outside its box may have no direct way in but to the nearest part of it."""
        for inset in (0.1, 0.5):
            x, y, z = (
                min(high - inset * (high - low), max(low + inset * (high - low), at))
                for at, low, high in zip(kinematics.tip(self._start), box[:3], box[3:], strict=True)
            )
            with contextlib.suppress(Refusal):
                vias = inverse.solve_all(x, y, z, seed=self._start, limits=self._limits)
                way_in = self._find(self._start, vias)[0]
                if way_in and (
                    onward := self._find(way_in[-1], targets)[0] or self._in_halves(way_in[-1], targets)
                ):
                    return way_in + onward[1:]
        return None

    def _in_halves(self, start: Joints, targets: Sequence[Joints]) -> list[Joints] | None:
        """Through the middle of the straight line, in whichever pose there keeps the arm clear of itself."""
        x, y, z = _between(kinematics.tip(start), kinematics.tip(targets[0]), 0.5)
        if clear := [target for target in targets if not self._breaches(target)]:
            with contextlib.suppress(Refusal):
                for via in inverse.solve_all(x, y, z, seed=start, limits=self._limits):
                    first = self._find(start, [via])[0]
                    if first and (second := self._find(via, clear)[0]):
                        return first + second[1:]
        return None

    def _wrist_out_of_the_way(self, targets: Sequence[Joints]) -> list[Joints] | None:
        """To leave a fold, the wrist lifts the hand clear first. To enter one, it bends last."""
        for most_rad, target in product(_UNBENT_RAD, targets):
            unbent = [(*q[:3], min(q[3], most_rad), q[4]) for q in (self._start, target)]
            stops = dict.fromkeys((self._start, *unbent, target))
            path = [self._start, *(q for a, b in pairwise(stops) for q in _joint_line(a, b)[1:])]
            if len(stops) > 2 and self._obstacle(path) is None:
                return path
        return None

    def to_joints(self, angles_deg: dict[str, float], speed: float | None) -> Plan:
        """The degrees are LeRobot's."""
        target, offsets = list(self._start), self._robot.offsets_rad[f"{self._arm}_arm"]
        for name, degrees in angles_deg.items():
            if name not in so101.JOINTS[:5]:
                raise Refusal("joint.unknown", f"An arm's joints are {', '.join(so101.JOINTS[:5])}.")
            joint = so101.JOINTS.index(name)
            angle, (low, high) = from_degrees(degrees, offsets[joint]), self._limits[joint]
            if not low - 1e-3 <= angle <= high + 1e-3:
                least, most = to_degrees((low, high), [offsets[joint]] * 2)
                raise Refusal(
                    "floor.joint_range",
                    f"{name} at {degrees:.4g} degrees is outside its range of "
                    f"{least:.1f} to {most:.1f}. Nothing moved. "
                    "Choose an angle in it.",
                )
            target[joint] = min(high, max(low, angle))
        path = _joint_line(self._start, tuple(target))
        if not (key := self._obstacle(path)):
            return self._timed(path, speed)
        may_unbend = key.startswith(("self", "body", "workspace")) and "wrist_flex" in angles_deg
        if may_unbend and (detour := self._wrist_out_of_the_way([tuple(target)])):
            return self._timed(detour, speed)
        raise self._refusal(key)

    def _refusal(self, key: str) -> Refusal:
        advice = "Choose another target, or go there by way of other points."
        if key.startswith("workspace"):
            advice = f"The box is {_ranges(self._grant.arms[self._arm].workspace_m)}. {advice}"
        body = self._robot.body
        if self._arm not in self._robot.touches and key in [
            f"body:{it.name}" for it in body.boxes if it.touchable
        ]:
            advice += (
                f" Its fingers may touch it only once its zeros are measured. {arm_step(body, self._arm)}"
            )
        if key in self._outside:
            advice = f"It is past that bound already, and may only move back from it. {advice}"
        return refused(self._envelope, key, f"On its way there, the {self._arm} arm would", advice)

    def _ways(self, start: Joints, target: Joints) -> Iterator[list[Joints]]:
        line = self._straight_line(start, target, keep_pitch=True)
        if line and furthest(line[-1], target) < 1e-3:
            yield line
        yield _joint_line(start, target)
        # A folded arm can often make the line only if its fingers may point where they like on the way.
        if line := self._straight_line(start, target, keep_pitch=False):
            yield line + (_joint_line(line[-1], target)[1:] if furthest(line[-1], target) > 1e-3 else [])

    def _straight_line(self, start: Joints, target: Joints, keep_pitch: bool) -> list[Joints] | None:
        # An arm may rest a little past a joint's range, and must be able to start from there.
        limits = [(min(low, q), max(high, q)) for (low, high), q in zip(self._limits, start, strict=True)]
        ends = [(*kinematics.tip(q), kinematics.pitch(q), q[4]) for q in (start, target)]
        steps, path = _steps(start, target), [start]
        for step in range(1, steps + 1):
            x, y, z, pitch, roll = _between(ends[0], ends[1], step / steps)
            try:
                q = inverse.solve(
                    x,
                    y,
                    z,
                    seed=path[-1],
                    limits=limits,
                    pitch_rad=pitch if keep_pitch else None,
                    roll_rad=roll,
                )
            except Refusal:
                return None
            if furthest(q, path[-1]) > _SMOOTH_RAD:
                return None
            path.append(q)
        return path

    def _breaches(self, q: Joints) -> Breaches:
        return self._envelope.arm_breaches(self._arm, (*q, self._jaw), self._world, "plan")

    def _obstacle(self, path: list[Joints]) -> str | None:
        outside = self._breaches(path[0])
        if key := no_way_back(outside, self._breaches(path[-1])):
            return key
        allowance = allowance_for(outside)
        for a, b in pairwise(path):
            steps = max(1, math.ceil(travel_m((*a, 0.0), (*b, 0.0)) / _CHECK_EVERY_M))
            for step in range(1, steps + 1):
                found = self._breaches(_between(a, b, step / steps))
                if key := worsened(found, allowance):
                    return key
                allowance = allowance_for(found, allowance)
        return None

    def _timed(self, path: list[Joints], speed: float | None) -> Plan:
        positive("speed", speed)
        robot = self._robot
        clamped: dict[str, Clamp] = {}
        granted = self._grant.arms[self._arm].max_velocity_mps
        top_mps = min(clamp(clamped, "speed", speed, {by_grant(self._grant): granted}), SPEED_SHARE * granted)
        top_radps = planned_radps(robot, self._grant.arms[self._arm])
        spans = [
            max(
                1e-4,
                math.dist(kinematics.tip(a), kinematics.tip(b)) / top_mps,
                furthest(a, b) / top_radps,
            )
            for a, b in pairwise(path)
        ]
        # Where the path bends in joint space, taking it at full speed would be a jerk. Slow it all.
        speeds = [
            [(y - x) / span for x, y in zip(a, b, strict=True)]
            for (a, b), span in zip(pairwise(path), spans, strict=True)
        ]
        bend = max(furthest(u, v) / span for (u, v), span in zip(pairwise(speeds), spans, strict=False))
        stretch = max(1.0, math.sqrt(bend * robot.ramp_s / robot.joint_speed_radps / 2))
        times = tuple(accumulate((span * stretch for span in spans), initial=0.0))
        expected_s = times[-1] + robot.ramp_s + 0.3
        slowest_s = expected_s
        if self._outside or robot.is_past_range(self._arm, self._start):
            slowest_s /= min(RECOVERY_RATE, RECOVERY_SPEED_MPS / top_mps)
        waypoints = tuple((q[0], q[1], q[2], q[3], q[4]) for q in path)
        doubt_m = robot.doubts[self._arm].tip_m(path[-1])
        return Plan(
            ArmPath(self._arm, waypoints, times), clamped, expected_s, 2 * slowest_s + 4, None, doubt_m
        )


def _steps(start: Joints, target: Joints) -> int:
    distance_m = travel_m((*start, 0.0), (*target, 0.0))
    return max(2, min(_MOST_WAYPOINTS, math.ceil(distance_m / _WAYPOINT_EVERY_M)))


def _joint_line(start: Joints, target: Joints) -> list[Joints]:
    steps = _steps(start, target)
    return [_between(start, target, step / steps) for step in range(steps + 1)]


def _between(a: Sequence[float], b: Sequence[float], share: float) -> Joints:
    return tuple([x + (y - x) * share for x, y in zip(a, b, strict=True)])


def _ranges(box: Sequence[float]) -> str:
    return ", ".join(f"{axis} {box[i]:g} to {box[i + 3]:g}" for i, axis in enumerate("xyz"))
