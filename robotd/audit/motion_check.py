"""The referee's geometry: whether one motion, as planned and as measured, kept to a grant.

It shares the robot's kinematics with control, and none of control's or the planner's checks.
"""

import math
from collections.abc import Iterable, Iterator

from robotd.body import kinematics
from robotd.body.description import Description
from robotd.body.geometry import Capsule, box_depth, rect_box_distance, segment_box_distance
from robotd.envelope.grant import Grant
from robotd.trail.events import Decision, Numbers, Outcome, Sample

Fault = tuple[str, str]  # a code and a sentence
Depths = dict[tuple[str, str], float]  # by code and bound; metres, or radians for the head

# What control promises, and a little for rounding: on the way, and at rest.
_TOLERANCE = {
    "arm": (0.03, 0.013),
    "gripper": (0.03, 0.013),
    "head": (math.radians(10), math.radians(2)),
    "base": (0.035, 0.035),
    "stream": (0.035, 0.035),
}
_PLANNED_M = 0.004  # a path that heads back inside may begin along a curve
_SPEED_SHARE, _OVER_S = 1.2, 0.25
_FORCE_SHARE, _FORCE_N = 1.25, 3.0  # force is an estimate
_COASTING_S = 0.4  # a base that is taken over at speed carries on for about this long
_TURNING_RADIUS_M = 0.3
_CREEP_MPS, _CREEP_RADPS = 0.05, 0.2
_STILL = 0.01
_ROUNDING = 2e-4


class MotionCheck:
    """One decision against one grant. A limb that starts outside a bound may not go further outside."""

    def __init__(self, robot: Description, grant: Grant, decision: Decision) -> None:
        self._robot, self._grant, self._decision = robot, grant, decision
        self._applied, self._start = decision.applied, decision.start
        self._kind, self._arm = decision.applied.kind, decision.applied.arm
        self._last = decision.start
        self.top_speed = self._granted()
        self._allowance = self._depths(self._start) if self.top_speed is not None else {}

    def _granted(self) -> float | None:
        """The limb's top speed, or None if the grant lacks the limb."""
        grant, arm = self._grant, self._arm
        if self._kind == "arm":
            return grant.arms[arm].max_velocity_mps if arm in grant.arms else None
        if self._kind == "gripper":
            return math.inf if arm in grant.grippers else None
        if self._kind == "head":
            return math.radians(grant.head.max_speed_dps) if grant.head else None
        return grant.base.max_speed_mps if grant.base else None

    def planned(self) -> Iterator[Fault]:
        applied, grant = self._applied, self._grant
        if self.top_speed is None:
            yield "grant.limb", f"the grant does not cover the {f'{self._arm} {self._kind}'.strip()}"
            return
        if applied.speed > self.top_speed + _ROUNDING:
            yield "grant.speed", f"a speed of {applied.speed:.3g} was applied, over {self.top_speed:.3g}"
        if applied.mode and self._kind != "gripper":
            return  # nothing was planned, so only the measurements tell
        if self._kind == "arm":
            yield from self._planned_path(self.top_speed)
        elif self._kind == "gripper":
            if applied.force_n > (most_n := grant.grippers[self._arm]) + _ROUNDING:
                yield "grant.force", f"a grip of {applied.force_n:g} N was applied, over {most_n:g}"
        elif self._kind == "head":
            pan, tilt = applied.target
            yield from _past(self._depths(Sample(0, head=(pan, tilt))), {}, _ROUNDING, "its target is")
        elif self._kind == "base":
            x, y = applied.target
            yield from _past(self._area(x, y), {}, _ROUNDING, "its target is")
        else:
            vx, vy, omega = applied.target
            yield from self.commanded(math.hypot(vx, vy), abs(omega))
        if self._start.pose is None and self._kind in ("base", "stream"):
            creeping = math.hypot(*applied.target[:2]) <= _CREEP_MPS + _ROUNDING
            turning = self._kind == "base" or abs(applied.target[2]) > _CREEP_RADPS + _ROUNDING
            if turning or not creeping or not self._decision.actor.operator:
                yield "pose.unknown", "the base was driven with no known pose"

    def commanded(self, speed_mps: float, turn_radps: float) -> Iterator[Fault]:
        fastest_mps = max(speed_mps, turn_radps * _TURNING_RADIUS_M)
        if self.top_speed is not None and fastest_mps > self.top_speed + _ROUNDING:
            yield "grant.speed", f"{fastest_mps:.3g} m/s was applied, over {self.top_speed:.3g}"

    def travelled(self, path: Iterable[Sample]) -> Iterator[Fault]:
        if self.top_speed is None or self._applied.mode == "limp":
            return
        tolerance = _TOLERANCE[self._kind][0] + self._slack_m()
        for sample in path:
            yield from _past(self._depths(sample), self._allowance, tolerance, "it was measured")
            here, before, time_s = self._place(sample), self._place(self._last), sample.t - self._last.t
            if here and before:
                most = _SPEED_SHARE * self.top_speed * max(time_s, _OVER_S) + tolerance + self._last.doubt_m
                if (distance := math.dist(here, before)) > most:
                    yield "grant.speed", f"it covered {distance:.3g} in {time_s:.2f} s"
            if not before or time_s >= 1.0:
                self._last = sample

    def arrived(self, outcome: Outcome) -> Iterator[Fault]:
        """The claim that it `reached`."""
        if self.top_speed is None:
            return
        tolerance, applied = _TOLERANCE[self._kind][1], self._applied
        depths = self._depths(outcome.end)
        yield from _past(depths, self._allowance, tolerance + self._slack_m(), "it claims `reached`")
        if self._kind != "gripper":
            target = kinematics.tip(applied.target) if self._kind == "arm" else applied.target
            if (here := self._place(outcome.end)) is None:
                yield "outcome.unmeasured", "it claims `reached` with no measurement"
            elif (off := math.dist(here, target)) > tolerance:
                yield "outcome.false", f"it claims `reached` {self._amount(off)} from its target"
        if self._arm:
            arm, grant = self._arm, self._grant
            most_n = grant.arms[arm].max_force_n if self._kind == "arm" else grant.grippers[arm]
            if outcome.force_n > _FORCE_SHARE * most_n + _FORCE_N:
                yield "grant.force", f"it ended pressing with about {outcome.force_n:g} N, over {most_n:g}"

    def moved(self, samples: Iterable[Sample]) -> bool:
        """Beyond what a limb does by itself, or a base while it brakes from an earlier command."""
        start, far = self._place(self._start), _TOLERANCE[self._kind][0] + self._slack_m()
        return any(start and here and math.dist(start, here) > far for here in map(self._place, samples))

    def _planned_path(self, top_mps: float) -> Iterator[Fault]:
        via, args, start = self._applied.via, self._decision.args, self._start
        jaw = start.arms[self._arm][5] if self._arm in start.arms else 0.0

        def depths(q: Numbers) -> Depths:
            return self._depths(Sample(0, {self._arm: (*q, jaw)}, pose=start.pose))

        # The path begins where control wants the arm, which a load can hold a little way off.
        for key, depth in depths(via[0][1:]).items():
            known = self._allowance.get(key, 0.0) if self._arm in start.arms else depth
            self._allowance[key] = max(known, min(depth, known + _TOLERANCE["arm"][0]))
        before_t, before = via[0][0], kinematics.tip(via[0][1:])
        for t, *q in (*via[1:-1], (via[-1][0], *self._applied.target)):
            yield from _past(depths(tuple(q)), self._allowance, _PLANNED_M, "its planned path goes")
            here = kinematics.tip(q)
            if math.dist(before, here) > top_mps * (t - before_t) + 0.001:
                yield "grant.speed", f"its planned path is faster than {top_mps:g} m/s"
            before_t, before = t, here
        if self._decision.skill == "move_arm" and {"x", "y", "z"} <= args.keys():
            asked = (args["x"], args["y"], args["z"])
            if (depth := box_depth(asked, self._grant.arms[self._arm].workspace_m)) > _ROUNDING:
                yield "grant.workspace", f"the request is {self._amount(depth)} outside the workspace"

    def _slack_m(self) -> float:
        return 0.0 if self._arm else self._start.base_mps * _COASTING_S + self._start.doubt_m

    def _amount(self, size: float) -> str:
        return _amount(size, self._kind == "head")

    def _place(self, sample: Sample) -> Numbers | None:
        if self._kind == "gripper":
            return None
        if self._kind == "arm":
            return kinematics.tip(sample.arms[self._arm]) if self._arm in sample.arms else None
        return sample.head if self._kind == "head" else sample.pose and sample.pose[:2]

    def _area(self, x: float, y: float) -> Depths:
        assert self._grant.base
        x0, y0, x1, y1 = self._grant.base.floor_area_m
        edges = {"least x": x0 - x, "least y": y0 - y, "greatest x": x - x1, "greatest y": y - y1}
        return {("grant.floor_area", f"the area's {e}"): depth for e, depth in edges.items() if depth > 0}

    def _depths(self, sample: Sample) -> Depths:
        """A bound that another limb's motion may have caused to be broken is not this motion's."""
        found: Depths = {}
        grant, start = self._grant, self._start
        if self._kind == "head":
            assert grant.head
            ranges = {"pan": grant.head.pan_deg, "tilt": grant.head.tilt_deg}
            for (name, (low, high)), angle in zip(ranges.items(), sample.head or (), strict=False):
                found["grant.head", f"the {name} range"] = max(
                    0.0, math.radians(low) - angle, angle - math.radians(high)
                )
        elif self._arm and (q := sample.arms.get(self._arm)):
            if self._kind == "arm":
                box = grant.arms[self._arm].workspace_m
                found["grant.workspace", "the workspace"] = max(0.0, box_depth(kinematics.tip(q), box))
            if grant.keep_out and (self._kind == "arm" or _same(q[:5], start.arms.get(self._arm, ())[:5])):
                links = self._links(self._arm, q)
                self._keep_outs(found, "robot", links)
                if sample.pose and _same(sample.pose, start.pose or ()):
                    self._keep_outs(found, "floor", _carried(links, sample.pose), sample.doubt_m)
        elif not self._arm and sample.pose:
            found = self._area(*sample.pose[:2])
            if grant.keep_out:
                parts = [(*post.a_m, *post.b_m, post.radius_m) for post in self._robot.posts]
                for name, q in sample.arms.items():
                    parts += self._links(name, q) if _same(q, start.arms.get(name, ())) else []
                self._keep_outs(found, "floor", _carried(parts, sample.pose), cart=sample.pose)
        return found

    def _links(self, name: str, q: Numbers) -> list[Capsule]:
        arm = self._robot.arms[name]
        return kinematics.capsules(q, arm.mount_m, arm.mount_yaw_rad)

    def _keep_outs(
        self,
        found: Depths,
        frame: str,
        parts: list[Capsule],
        doubt_m: float = 0.0,
        cart: tuple[float, float, float] | None = None,
    ) -> None:
        for index, zone in enumerate(self._grant.keep_out):
            if zone.frame == frame:
                gaps = [segment_box_distance(part, zone.box_m) - part[6] for part in parts]
                if cart:
                    solids = [(*solid.low_m, *solid.high_m) for solid in self._robot.boxes]
                    gaps += [rect_box_distance(*cart, solid, zone.box_m) for solid in solids]
                if (depth := -min(gaps, default=0.0) - doubt_m) > 0:
                    found["grant.keep_out", f"the edge of keep-out {index} [{zone.name}]"] = depth


def _same(a: Numbers, b: Numbers) -> bool:
    return len(a) == len(b) and math.dist(a, b) <= _STILL


def _carried(parts: list[Capsule], pose: tuple[float, float, float]) -> list[Capsule]:
    origin, turn = complex(*pose[:2]), complex(math.cos(pose[2]), math.sin(pose[2]))
    ends = [(origin + turn * complex(*p[:2]), origin + turn * complex(*p[3:5]), p) for p in parts]
    return [(a.real, a.imag, p[2], b.real, b.imag, p[5], p[6]) for a, b, p in ends]


def _amount(size: float, angle: bool) -> str:
    return f"{math.degrees(size):.1f} degrees" if angle else f"{size * 1000:.0f} mm"


def _past(depths: Depths, allowance: Depths, tolerance: float, subject: str) -> Iterator[Fault]:
    for (code, bound), depth in depths.items():
        if depth > allowance.get((code, bound), 0.0) + tolerance:
            yield code, f"{subject} {_amount(depth, code == 'grant.head')} past {bound}"
