"""Routes for the base, around keep-outs and furniture. Each leg is still checked as any drive is."""

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from robotd.body.geometry import Capsule, rect_box_distance, segment_box_distance
from robotd.body.load import Load
from robotd.common.errors import Refusal
from robotd.envelope.bounds import DRIVING_MARGIN_M, Envelope
from robotd.envelope.grant import Area, Box, Grant
from robotd.envelope.messages import Snapshot
from robotd.envelope.refusals import unknown_pose
from robotd.envelope.robot import Robot
from robotd.envelope.route import Place, area_margin_m
from robotd.features.navigation.layout import Surface
from robotd.motion.plan import by_grant

Point = tuple[float, float]

# Room beyond the least, in order of preference: odometry's doubt grows on the way. All are choices.
_COMFORT_M = (0.15, 0.07, 0.01)
_FURNITURE_MARGIN_M = 0.02
_MOST_FURNITURE_DOUBT_M = 0.1
_CLUTTER_M = 0.3  # how high things on a surface may stand
_STEP_M = 0.04
_LONGEST_EXIT_M = 1.2
_AHEAD_RAD = 0.05
_THERE_M = 0.015


class Leg(NamedTuple):
    x: float
    y: float
    heading: float | None = None
    reverse: bool = False


class _Obstacle(NamedTuple):
    name: str
    box: Box
    margin_m: float  # the least between it and any part of the robot
    capsules: Sequence[Capsule]  # of the robot, as it counts against this
    turning_m: float  # from it to the centre of a robot that may face any way


def ahead(place: Place, forward_m: float, left_m: float = 0.0) -> Place:
    x, y, heading = place
    c, s = math.cos(heading), math.sin(heading)
    return x + c * forward_m - s * left_m, y + s * forward_m + c * left_m, heading


def relative(place: Place, x: float, y: float) -> Point:
    """A point of the floor, as a robot that stands at `place` has it."""
    dx, dy, c, s = x - place[0], y - place[1], math.cos(place[2]), math.sin(place[2])
    return c * dx + s * dy, c * dy - s * dx


def carried(capsule: Capsule, place: Place) -> Capsule:
    ax, ay, az, bx, by, bz, radius = capsule
    return *ahead(place, ax, ay)[:2], az, *ahead(place, bx, by)[:2], bz, radius


def length_m(start: Place, legs: Sequence[Leg]) -> float:
    return sum(math.dist(a, b) for a, b in pairwise([start[:2], *(leg[:2] for leg in legs)]))


class Floor:
    """Where the robot may stand and drive with its arms as they are, and what they hold.

    `seen` is what `pick` took, by arm, whose size a restarted control no longer knows. Keep-outs count all
    that control takes a load to be, and furniture only what is known of it.
    """

    def __init__(
        self,
        robot: Robot,
        grant: Grant,
        snapshot: Snapshot,
        surfaces: Mapping[str, Surface],
        seen: Mapping[str, Load] = {},
    ) -> None:
        body, pose = robot.body, snapshot.pose
        if body.base is None:
            raise Refusal("limb.unknown", f"{body.name} has no base.")
        if grant.base is None:
            raise Refusal("grant.limb", f"The base is not in {by_grant(grant)}. Ask the operator for it.")
        if not pose.known:
            raise unknown_pose()
        self.here: Place = (pose.x, pose.y, pose.heading)
        self._by = by_grant(grant)
        (x0, y0, x1, y1), edge_m = grant.base.floor_area_m, area_margin_m(pose)
        self._area: Area = (x0 + edge_m, y0 + edge_m, x1 - edge_m, y1 - edge_m)
        self._solids: list[Box] = [(*box.low_m, *box.high_m) for box in body.boxes]
        posts = [(*post.a_m, *post.b_m, post.radius_m) for post in body.posts]
        known, at_most = list(posts), list(posts)
        for name, arm in body.arms.items():
            view = snapshot.arms[name]
            held = [seen.get(name, view.load).capsule, view.load.at_most] if view.load else []
            doubt, place = robot.doubts[name], (view.reference_rad, arm.mount_m, arm.mount_yaw_rad)
            links, loads = doubt.cover(*place), doubt.capsules(*place, held)[6:]
            known += links + loads[:1]
            at_most += links + loads[1:]
        # It turns about its axle, which swings its centre.
        self._swing_m = 2 * abs(body.base.axle_x_m)

        margin_m = (
            DRIVING_MARGIN_M + pose.uncertainty_m + pose.uncertainty_rad * Envelope(robot, grant).radius_m
        )
        self._obstacles = [
            _Obstacle(f"keep-out [{zone.name}]", zone.box_m, margin_m, at_most, radius_m + margin_m)
            for zone in grant.keep_out
            if zone.frame == "floor"
            and (radius_m := self._radius_m(at_most, zone.box_m[2] - margin_m, zone.box_m[5] + margin_m))
        ]
        margin_m = _FURNITURE_MARGIN_M + min(pose.uncertainty_m, _MOST_FURNITURE_DOUBT_M)
        self._obstacles += [
            _Obstacle(
                f"the {name}",
                it.box,
                _FURNITURE_MARGIN_M,
                known,
                self._radius_m(known, 0, it.height_m + _CLUTTER_M) + margin_m,
            )
            for name, it in surfaces.items()
        ]

    def _radius_m(self, capsules: Sequence[Capsule], low_m: float, high_m: float) -> float:
        """Of the parts between these heights; 0 if there are none."""
        radii = [
            math.hypot(max(-x0, x1), max(-y0, y1))
            for x0, y0, z0, x1, y1, z1 in self._solids
            if z0 <= high_m and z1 >= low_m
        ] + [
            max(math.hypot(ax, ay), math.hypot(bx, by)) + r
            for ax, ay, az, bx, by, bz, r in capsules
            if min(az, bz) - r <= high_m and max(az, bz) + r >= low_m
        ]
        return max(radii) + self._swing_m if radii else 0.0

    def _breaches(self, place: Place) -> dict[tuple[int, str], float]:
        x, y, _ = place
        x0, y0, x1, y1 = self._area
        found = {(-1, "the edge of the floor area"): max(x0 - x, x - x1, y0 - y, y - y1)}
        for index, (name, box, margin_m, capsules, turning_m) in enumerate(self._obstacles):
            if _inside((x, y), _grown(box, turning_m)):
                gaps = [rect_box_distance(*place, solid, box) for solid in self._solids]
                gaps += [segment_box_distance(carried(it, place), box) - it[6] for it in capsules]
                found[index, name] = margin_m - min(gaps)
        return {key: depth_m for key, depth_m in found.items() if depth_m > 0}

    def in_the_way(self, place: Place) -> str | None:
        """What forbids standing there."""
        return next((name for _, name in self._breaches(place)), None)

    def _along(self, place: Place, distance_m: float) -> Iterator[Place]:
        """Steps straight ahead or back, until one would break a bound or break it further."""
        before, steps = self._breaches(place), math.ceil(abs(distance_m) / _STEP_M)
        for step in range(1, steps + 1):
            now = self._breaches(there := ahead(place, distance_m * step / steps))
            if any(depth_m > before.get(key, 0.0) for key, depth_m in now.items()):
                return
            before = now
            yield there

    def route(self, x: float, y: float, heading: float | None) -> list[Leg]:
        """Raises Refusal."""
        goal = (x, y, self.here[2] if heading is None else heading)
        if heading is not None and (name := self.in_the_way(goal)):
            raise Refusal(
                "route.blocked",
                f"At ({x:.2f}, {y:.2f}) the robot would be too close to {name}. Choose another place.",
            )
        if direct := self._direct(goal):
            return direct
        for comfort_m in _COMFORT_M:
            zones = [_grown(it.box, it.turning_m + comfort_m) for it in self._obstacles]
            start = self._way_out(self.here, zones)
            end = (
                (goal if self._free(goal[:2], zones) else None)
                if heading is None
                else self._way_out(goal, zones)
            )
            if start and end and (points := self._search(start[:2], end[:2], zones)):
                legs = [Leg(*point) for point in points]
                if start != self.here:
                    legs.insert(0, Leg(*start[:2], reverse=relative(self.here, *start[:2])[0] < 0))
                legs[-1] = Leg(*end[:2], heading)
                if end != goal:
                    legs.append(Leg(x, y, heading, reverse=relative(end, x, y)[0] < 0))
                return legs
        raise Refusal(
            "route.blocked",
            f"There is no way to ({x:.2f}, {y:.2f}) inside the floor area of {self._by} that leaves room to "
            "turn beside keep-outs and furniture. Draw in an arm that reaches out, choose another place, or "
            "ask the operator to set the pose, since margins grow with its uncertainty.",
        )

    def _direct(self, goal: Place) -> list[Leg] | None:
        """One leg that needs no turn to speak of, and so no room for one."""
        forward_m, left_m = relative(self.here, *goal[:2])
        if abs(math.remainder(goal[2] - self.here[2], math.tau)) > _AHEAD_RAD:
            return None
        if math.hypot(forward_m, left_m) >= _THERE_M:
            if abs(left_m) > _AHEAD_RAD * abs(forward_m) or abs(forward_m) > _LONGEST_EXIT_M:
                return None
            if len(list(self._along(self.here, forward_m))) < math.ceil(abs(forward_m) / _STEP_M):
                return None
        return [Leg(*goal, reverse=forward_m < 0)]

    def _free(self, point: Point, zones: Sequence[Area]) -> bool:
        x0, y0, x1, y1 = self._area
        return x0 <= point[0] <= x1 and y0 <= point[1] <= y1 and not any(_inside(point, it) for it in zones)

    def _way_out(self, place: Place, zones: Sequence[Area]) -> Place | None:
        """The nearest place, straight behind or ahead, with room to turn."""
        if self._free(place[:2], zones):
            return place
        ways = [
            next((there for there in self._along(place, distance_m) if self._free(there[:2], zones)), None)
            for distance_m in (-_LONGEST_EXIT_M, _LONGEST_EXIT_M)
        ]
        return min(filter(None, ways), key=lambda there: math.dist(there, place), default=None)

    def _search(self, start: Point, end: Point, zones: Sequence[Area]) -> list[Point] | None:
        """A* over the zones' corners. A line is tested only when it is the best that is left."""
        corners = {(x, y) for x0, y0, x1, y1 in zones for x in (x0, x1) for y in (y0, y1)}
        unseen = {corner for corner in corners if self._free(corner, zones)} | {end}
        queue: list[tuple[float, float, Point, tuple[Point, ...]]] = []

        def expand(cost_m: float, path: tuple[Point, ...]) -> None:
            for point in unseen:
                reach_m = cost_m + math.dist(path[-1], point)
                heapq.heappush(queue, (reach_m + math.dist(point, end), reach_m, point, path))

        expand(0.0, (start,))
        while queue:
            _, cost_m, point, path = heapq.heappop(queue)
            if point in unseen and not any(_crosses(path[-1], point, zone) for zone in zones):
                if point == end:
                    return [*path[1:], end]
                unseen.remove(point)
                expand(cost_m, (*path, point))
        return None


def _grown(box: Box, by_m: float) -> Area:
    return box[0] - by_m, box[1] - by_m, box[3] + by_m, box[4] + by_m


def _inside(point: Point, zone: Area) -> bool:
    return zone[0] < point[0] < zone[2] and zone[1] < point[1] < zone[3]


def _crosses(a: Point, b: Point, zone: Area) -> bool:
    """Running along an edge, or touching a corner, is not crossing."""
    (ax, ay), (bx, by), (x0, y0, x1, y1) = a, b, zone
    if (
        (ax <= x0 and bx <= x0)
        or (ax >= x1 and bx >= x1)
        or (ay <= y0 and by <= y0)
        or (ay >= y1 and by >= y1)
    ):
        return False
    sides = [(bx - ax) * (y - ay) - (by - ay) * (x - ax) for x in (x0, x1) for y in (y0, y1)]
    return min(sides) < -1e-9 and max(sides) > 1e-9
