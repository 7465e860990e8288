"""The cells that a robot covers: standing, on a path, and on one command to its base.

It counts as a disc that holds its arms at full stretch, so no turn and no motion of an arm needs more.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import combinations

from robotd.common.errors import Refusal
from robotd.config.model import Config
from robotd.envelope.bounds import Envelope
from robotd.envelope.grant import Area
from robotd.envelope.messages import STREAM_LIFETIME_S, DriveTo, DriveVelocity, Pose, Snapshot
from robotd.envelope.robot import Robot
from robotd.envelope.route import ARRIVED_M, braking_time_s
from robotd.features.fleet.protocol import CELL_M, MAX_CELLS, MAX_INDEX, Cell
from robotd.motion.base import doubt_after

Point = tuple[float, float]
Disc = tuple[float, float, float]  # its centre and radius
Cells = frozenset[Cell]

# Both are choices: how far steering may stray from its line, and how much wider a claim is than a drive
# needs, since the robot may not be quite where it was.
_STRAY_M, _SLACK_M = 0.04, 0.04
_MOST_M2 = MAX_CELLS * CELL_M**2


def near(discs: Sequence[Disc]) -> Cells:
    """Every cell that the discs' convex hull touches. Raises Refusal, quickly, for far too many."""
    xs, ys, radii = zip(*discs, strict=True)
    span_m, most_m = max(max(xs) - min(xs), max(ys) - min(ys)), max(radii)
    if not most_m * (span_m + math.pi * most_m / 2) <= _MOST_M2:
        raise too_large()
    if not max(map(abs, xs + ys)) + most_m < MAX_INDEX * CELL_M:
        raise Refusal("claim.too_large", "That is over 10 km from the floor's origin. Check the numbers.")
    # The outline is made of the discs' arcs and of their common tangents.
    sides = []
    for (ax, ay, ar), (bx, by, br) in combinations(discs, 2):
        if (apart_m := math.hypot(bx - ax, by - ay)) > abs(ar - br):
            bearing, spread = math.atan2(by - ay, bx - ax), math.acos((ar - br) / apart_m)
            for angle in (bearing - spread, bearing + spread):
                c, s = math.cos(angle), math.sin(angle)
                sides.append((ax + c * ar, ay + s * ar, bx + c * br, by + s * br))
    cells: list[Cell] = []
    for j in range(_index(min(ys) - most_m), _index(max(ys) + most_m) + 1):
        low, high = j * CELL_M, (j + 1) * CELL_M
        ends = [
            ax + (bx - ax) * (edge - ay) / (by - ay)
            for ax, ay, bx, by in sides
            for edge in (low, high)
            if min(ay, by) <= edge <= max(ay, by) and ay != by
        ]
        for x, y, radius_m in discs:
            if (off_m := max(low - y, y - high, 0.0)) <= radius_m:
                half_m = math.sqrt(radius_m**2 - off_m**2)
                ends += [x - half_m, x + half_m]
        if ends:
            cells += [(i, j) for i in range(_index(min(ends)), _index(max(ends)) + 1)]
    return frozenset(cells)


def too_large() -> Refusal:
    return Refusal(
        "claim.too_large",
        f"One claim may cover {_MOST_M2:g} square metres, the robot's reach and the doubt about its pose "
        "included. Claim a part at a time, or ask the operator to set the pose.",
    )


def bounds(cells: Iterable[Cell]) -> tuple[Point, Point]:
    """The ranges of x and y that hold them."""
    columns, rows = zip(*cells, strict=True)
    xs = min(columns) * CELL_M, (max(columns) + 1) * CELL_M
    ys = min(rows) * CELL_M, (max(rows) + 1) * CELL_M
    return xs, ys


def bounds_in_words(cells: Iterable[Cell]) -> str:
    (x0, x1), (y0, y1) = bounds(cells)
    return f"x {x0:g} to {x1:g}, y {y0:g} to {y1:g}"


def _index(at_m: float) -> int:
    return math.floor(at_m / CELL_M)


class Footprint:
    """Each method raises Refusal for what is too large to claim."""

    def __init__(self, config: Config) -> None:
        base, floors = config.description.base, config.floors
        self._reach_m = Envelope(Robot(config), config.grant).radius_m
        # It turns about its axle, which swings its centre.
        self._driving_m = self._reach_m + _STRAY_M + (2 * abs(base.axle_x_m) if base else 0.0)
        self._accel_mps2 = floors.max_base_accel_mps2
        # Twice the time that covers the braking distance is more than braking takes, from any speed. If
        # control dies just then, the guardian takes the watchdog's time to notice.
        self.halt_s = 2 * braking_time_s(floors.max_base_speed_mps) + config.watchdog_ms / 1000

    def body(self, pose: Pose) -> Cells:
        return near([(pose.x, pose.y, self._reach_m + pose.uncertainty_m)])

    def standing(self, pose: Pose) -> Cells:
        """As wide as a path is at its start, so that a neighbour cannot stand too close for it to leave."""
        return near([(pose.x, pose.y, self._claimed_m(pose))])

    def path(self, pose: Pose, points: Sequence[Point]) -> Cells:
        """Enough for a `move_base` to each point in turn, with any heading, and to stand there."""
        cells: set[Cell] = set()
        start = (pose.x, pose.y, self._claimed_m(pose))
        for x, y in points:
            pose = doubt_after(pose, math.hypot(x - start[0], y - start[1]), math.tau)
            end = (x, y, self._claimed_m(pose) + ARRIVED_M)
            cells |= near([start, end])
            if len(cells) > MAX_CELLS:
                raise too_large()
            start = end
        return frozenset(cells)

    def area(self, pose: Pose, area: Area) -> Cells:
        """Enough for the robot's centre to cross it."""
        x0, y0, x1, y1 = area
        if not (x1 - x0) * (y1 - y0) <= _MOST_M2:
            raise too_large()
        radius_m = self._claimed_m(doubt_after(pose, math.hypot(x1 - x0, y1 - y0), math.tau))
        cells = near([(x, y, radius_m) for x in (x0, x1) for y in (y0, y1)])
        if len(cells) > MAX_CELLS:
            raise too_large()
        return cells

    def motion(self, motion: DriveTo | DriveVelocity, now: Snapshot, age_s: float) -> Cells:
        """From a snapshot of this age until the base is at rest again, whatever it was doing before."""
        pose, base = now.pose, now.base
        assert base is not None
        asked = (motion.vx, motion.vy, motion.omega) if isinstance(motion, DriveVelocity) else (0.0, 0.0, 0.0)
        twists = [asked, (base.vx, base.vy, base.omega)]
        gained_mps = self._accel_mps2 * age_s  # at most, from a command that the snapshot does not show
        speed_mps = max(math.hypot(vx, vy) for vx, vy, _ in twists) + gained_mps
        time_s = age_s + STREAM_LIFETIME_S + braking_time_s(speed_mps)
        c, s = math.cos(pose.heading) * time_s, math.sin(pose.heading) * time_s
        steps = {(0.0, 0.0), *((c * vx - s * vy, s * vx + c * vy) for vx, vy, _ in twists)}
        if isinstance(motion, DriveVelocity) and motion.slide:  # it may go along either axis instead
            steps |= {part for dx, dy in steps for part in ((dx, 0.0), (0.0, dy))}
        driven_m = speed_mps * time_s
        bend_m = driven_m * min(1.0, max(abs(twist[2]) for twist in twists) * time_s / 2)
        radius_m = self._driving_m + bend_m + gained_mps * time_s
        doubt_m = doubt_after(pose, driven_m, math.pi).uncertainty_m
        discs = [(pose.x + dx, pose.y + dy, radius_m + doubt_m) for dx, dy in steps]
        if isinstance(motion, DriveTo):
            # Doubt grows faster and faster, so a straight taper from end to end holds it.
            driven_m = 2 * driven_m + math.hypot(motion.x - pose.x, motion.y - pose.y)
            doubt_m = doubt_after(pose, driven_m, math.pi).uncertainty_m
            discs.append((motion.x, motion.y, self._driving_m + doubt_m))
        return near(discs)

    def _claimed_m(self, pose: Pose) -> float:
        return self._driving_m + _SLACK_M + pose.uncertainty_m
