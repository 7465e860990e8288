"""Drives for the base, checked from end to end before anything moves."""

import math
from collections.abc import Iterator
from itertools import pairwise

from msgspec.structs import replace

from robotd.body.wheels import DRIFT, TURN_DRIFT, VEER_RAD_PER_M
from robotd.common.errors import Refusal
from robotd.envelope import route
from robotd.envelope.bounds import Envelope
from robotd.envelope.messages import STREAM_LIFETIME_S, DriveTo, DriveVelocity, Pose, Snapshot
from robotd.envelope.refusals import unknown_pose
from robotd.envelope.robot import Robot
from robotd.envelope.speeds import carried_push_n, carrying_share
from robotd.motion.plan import Clamp, Plan, by_grant, clamp, positive, refused, ungranted, world_of

_STEP_M, _STEP_RAD = 0.02, 0.03
_LONGEST_M = 100.0  # by then odometry is good for nothing


def doubt_after(pose: Pose, driven_m: float, turned_rad: float) -> Pose:
    """The pose with no less doubt than odometry would give it for a turn and a drive, in either order."""
    doubt_rad = pose.uncertainty_rad + driven_m * VEER_RAD_PER_M + turned_rad * TURN_DRIFT
    doubt_m = pose.uncertainty_m + driven_m * (DRIFT + doubt_rad)
    return replace(pose, uncertainty_m=doubt_m, uncertainty_rad=doubt_rad)


def _arriving_heading(move: DriveTo, pose: Pose, axle_m: float) -> float:
    """An axle that leads the cart's centre must pass the target, so it needs a heading.

    A near target may be behind the axle, or beside it, although it lies straight ahead of the centre.
    """
    dx, dy = move.x - pose.x, move.y - pose.y
    if route.needs_no_drive(replace(move, heading=pose.heading), pose, axle_m):
        return pose.heading
    if math.hypot(dx, dy) < 2 * abs(axle_m):
        return math.atan2(-dy, -dx) if move.reverse else math.atan2(dy, dx)
    return route.axle_leg(move, (pose.x, pose.y, pose.heading), axle_m)[0]


class BasePlanner:
    def __init__(self, robot: Robot, envelope: Envelope, snapshot: Snapshot) -> None:
        if robot.body.base is None or snapshot.base is None:
            raise Refusal("limb.unknown", f"{robot.body.name} has no base.")
        if envelope.grant.base is None:
            raise ungranted("base", envelope.grant)
        self._robot, self._envelope, self._world = robot, envelope, world_of(snapshot)
        self._body, self._area = robot.body.base, envelope.grant.base.floor_area_m
        granted, own = envelope.grant.base.max_speed_mps, "the robot's floors, supply and arms' reach"
        forces = {name: limits.max_force_n for name, limits in envelope.grant.arms.items()}
        push_n = carried_push_n(
            [
                (self._robot.doubts[name].furthest_out(q), forces.get(name, math.inf))
                for name, q in self._world.arms.items()
            ]
        )
        share, floors = carrying_share(push_n), robot.floors
        self._top_mps = {by_grant(envelope.grant): granted}
        self._top_radps = {by_grant(envelope.grant): granted / route.TURNING_RADIUS_M}
        if push_n < math.inf:
            sticks_out = "an arm that sticks out past the base (fold it to drive faster)"
            self._top_mps[sticks_out] = share * floors.max_base_speed_mps
            self._top_radps[sticks_out] = share * floors.max_base_turn_radps
        self._top_mps[own], self._top_radps[own] = snapshot.base.top_speed_mps, snapshot.base.top_turn_radps
        if self._body.unstated:
            # First, so that it is the one named where control's own top speed is the same.
            unstated = f"wheels of unstated size: {self._body.how_to_state}"
            self._top_mps = {unstated: route.CREEP_MPS} | self._top_mps
            self._top_radps = {unstated: route.CREEP_RADPS} | self._top_radps

    def to_place(self, x: float, y: float, heading: float | None, speed: float, reverse: bool) -> Plan:
        pose, area = self._world.pose, self._area
        if not pose.known:
            raise unknown_pose()
        if not (area[0] <= x <= area[2] and area[1] <= y <= area[3]):
            raise Refusal(
                "grant.floor_area",
                f"({x:g}, {y:g}) is outside the floor area of {by_grant(self._envelope.grant)}: "
                f"x {area[0]:g} to {area[2]:g}, y {area[1]:g} to {area[3]:g}. Nothing moved. "
                "Choose a point inside it.",
            )
        if math.hypot(x - pose.x, y - pose.y) > _LONGEST_M:
            raise Refusal("motion.too_long", f"One drive may cover {_LONGEST_M:g} m. Split it into legs.")
        positive("speed", speed)
        clamped: dict[str, Clamp] = {}
        speed = clamp(clamped, "speed", speed, self._top_mps)
        move = DriveTo(x, y, None if heading is None else math.remainder(heading, math.tau), speed, reverse)
        axle_m = self._body.axle_x_m
        if heading is None and (-axle_m if reverse else axle_m) > 0:
            move = replace(move, heading=_arriving_heading(move, pose, axle_m))
        places = list(self._places(move))
        for a, b in pairwise(places):
            key = route.forbidden_step(self._envelope, self._world, a, b)
            arriving = key == "area:" and math.hypot(x - a[0], y - a[1]) < route.ARRIVED_M
            if key and not arriving:
                advice = "Choose another target, or go there by way of other points."
                if pose.uncertainty_m > 0.01:
                    advice += (
                        f" Margins include the {pose.uncertainty_m:.2f} m by which odometry may be wrong."
                    )
                raise refused(self._envelope, key, f"Near ({b[0]:.2f}, {b[1]:.2f}) the robot would", advice)
        driven_m = sum(math.dist(a[:2], b[:2]) for a, b in pairwise(places))
        turned_rad = sum(abs(b[2] - a[2]) for a, b in pairwise(places))
        turn_radps = min(self._top_radps.values())
        expected_s = driven_m / speed + turned_rad / turn_radps + 2.0
        # An arm that reaches out on the way slows the base, at worst to about a creep.
        slowest_s = driven_m / min(speed, route.CREEP_MPS) + turned_rad / min(turn_radps, route.CREEP_RADPS)
        return Plan(move, clamped, expected_s, 1.3 * slowest_s + 10)

    def _places(self, move: DriveTo) -> Iterator[route.Place]:
        """The poses that control will steer through: a turn about the axle, a line, another turn."""
        pose, axle_m = self._world.pose, self._body.axle_x_m
        x, y = pose.x + axle_m * math.cos(pose.heading), pose.y + axle_m * math.sin(pose.heading)
        heading = pose.heading

        def centre() -> route.Place:
            return x - axle_m * math.cos(heading), y - axle_m * math.sin(heading), heading

        legs: list[tuple[float, float]] = []
        if not route.needs_no_drive(move, pose, axle_m):
            bearing, distance_m = route.axle_leg(move, centre(), axle_m)
            legs.append((bearing, -distance_m if move.reverse else distance_m))
        if move.heading is not None:
            legs.append((move.heading, 0.0))
        yield centre()
        for bearing, distance_m in legs:
            turn_rad = math.remainder(bearing - heading, math.tau)
            for _ in range(steps := math.ceil(abs(turn_rad) / _STEP_RAD)):
                heading += turn_rad / steps
                yield centre()
            for _ in range(steps := math.ceil(abs(distance_m) / _STEP_M)):
                x, y = x + distance_m / steps * math.cos(heading), y + distance_m / steps * math.sin(heading)
                yield centre()

    def at_velocity(self, vx: float, vy: float, omega: float, operator: bool) -> Plan:
        """All three are scaled together, so that the base keeps to the curve that was asked for."""
        if not self._world.pose.known:
            if not operator:
                raise unknown_pose()
            self._top_mps["the unknown pose"] = route.CREEP_MPS
            self._top_radps["the unknown pose"] = route.CREEP_RADPS
        if vy and self._body.kind == "differential":
            raise Refusal("base.no_sideways", "This base has two wheels and cannot move sideways. Send vy 0.")
        cuts: dict[str, Clamp] = {}
        share, limit = 1.0, ""
        for name, asked, limits in (
            ("speed", math.hypot(vx, vy), self._top_mps),
            ("turn", abs(omega), self._top_radps),
        ):
            allowed = clamp(cuts, name, asked, limits)
            if allowed < asked * share:
                share, limit = allowed / asked, cuts[name].limit
        clamped = {
            name: Clamp(value, round(value * share, 4), limit)
            for name, value in (("vx", vx), ("vy", vy), ("omega", omega))
            if value and share < 1
        }
        motion = DriveVelocity(vx * share, vy * share, omega * share)
        return Plan(motion, clamped, STREAM_LIFETIME_S, STREAM_LIFETIME_S)
