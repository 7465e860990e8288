"""A grant as geometry: which bounds a pose of the robot breaks, and by how much.

The planner asks along a whole path and control asks again on every tick. To keep that cheap, a
full check also finds how much room there is, and is not repeated until the robot could have used
that room up. The answers are the same with or without this memory.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from robotd.authority.grant import Box, Grant, intersect
from robotd.body import kinematics
from robotd.body.geometry import (
    Capsule,
    rect_box_distance,
    segment_box_distance,
    segment_segment_distance,
)
from robotd.control.messages import Pose
from robotd.control.robot import Robot
from robotd.errors import Refusal

# Kept between a link's capsule and a keep-out: what an arm may stray from its path before it is
# slowed, and then some. `make keep-out` tests it on the simulator.
KEEP_OUT_MARGIN_M = 0.02
# For the base: what it covers in the watchdog's default deadline.
DRIVING_MARGIN_M = 0.03
# Two encoder steps at full reach, so that a pose on a face of its box counts as inside.
WORKSPACE_TOLERANCE_M = 0.001
_BETWEEN_ARMS_M = 0.01
_HORIZON_M = 0.1  # room beyond this is not worth measuring
_ROUGH_M = 0.04  # with this much between bounding boxes, the exact distance is not worth it either

# How far any part of an arm can move per radian of each joint, and each link's share of that.
_REACH = tuple(max(link[joint] for link in kinematics.REACH_M) for joint in range(6))
_SHARE = tuple(max(a / b for a, b in zip(link, _REACH, strict=True)) for link in kinematics.REACH_M)
_TIP_SHARE = max(a / b for a, b in zip(kinematics.TIP_REACH_M, _REACH, strict=True))
_ARM_SPAN_M = 0.55  # no capsule gets further than this from its arm's mount, along the floor or upward

Breaches = dict[str, float]  # a bound's key, and the depth in metres by which it is broken


class World(NamedTuple):
    arms: Mapping[str, Sequence[float]]  # five joints and the jaw
    pose: Pose
    sweep_m: float = 0.0


class _Room(NamedTuple):
    q: Sequence[float]
    world: World
    fixed_m: float
    arms_m: float
    floor_m: float
    workspace_m: float = 0.0


def travel_m(a: Sequence[float], b: Sequence[float]) -> float:
    """No part of an arm is further than this from itself in the other pose."""
    r0, r1, r2, r3, r4, r5 = _REACH
    return (
        r0 * abs(a[0] - b[0])
        + r1 * abs(a[1] - b[1])
        + r2 * abs(a[2] - b[2])
        + r3 * abs(a[3] - b[3])
        + r4 * abs(a[4] - b[4])
        + r5 * abs(a[5] - b[5])
    )


def _bounds(capsule: Capsule) -> Box:
    ax, ay, az, bx, by, bz, r = capsule
    if ax > bx:
        ax, bx = bx, ax
    if ay > by:
        ay, by = by, ay
    if az > bz:
        az, bz = bz, az
    return ax - r, ay - r, az - r, bx + r, by + r, bz + r


def _gap(a: Box, b: Box) -> float:
    return max(a[0] - b[3], b[0] - a[3], a[1] - b[4], b[1] - a[4], a[2] - b[5], b[2] - a[5])


class _Shape:
    """Capsules with their bounding boxes, and how fast each can move compared with the fastest."""

    __slots__ = ("parts", "whole")

    def __init__(self, capsules: Sequence[Capsule], shares: Sequence[float]) -> None:
        boxes = list(map(_bounds, capsules))
        self.parts = list(zip(capsules, boxes, shares, strict=False))
        x0, y0, z0, x1, y1, z1 = zip(*boxes, strict=True)
        self.whole = (min(x0), min(y0), min(z0), max(x1), max(y1), max(z1))

    def room_from_boxes(
        self, boxes: Sequence[tuple[str, Box]], margin_m: float, found: Breaches, first: int = 0
    ) -> float:
        room = _HORIZON_M
        pad = margin_m + _HORIZON_M
        x0, y0, z0, x1, y1, z1 = self.whole
        x0, y0, z0, x1, y1, z1 = x0 - pad, y0 - pad, z0 - pad, x1 + pad, y1 + pad, z1 + pad
        for key, box in boxes:
            if box[0] > x1 or box[3] < x0 or box[1] > y1 or box[4] < y0 or box[2] > z1 or box[5] < z0:
                continue
            if (gap := _gap(self.whole, box) - margin_m) > _ROUGH_M:
                room = min(room, gap)
                continue
            for capsule, bounds, share in self.parts[first:]:
                gap = _gap(bounds, box) - margin_m
                if gap < _ROUGH_M * share:
                    gap = segment_box_distance(capsule, box) - capsule[6] - margin_m
                    if gap < 0:
                        found[key] = max(found.get(key, 0.0), -gap)
                room = min(room, gap / share)
        return room

    def room_from_capsule(
        self, key: str, other: Capsule, margin_m: float, found: Breaches, shared: bool, first: int = 0
    ) -> float:
        """With `shared`, the room is for this shape's own motion, and counted in its fastest part's."""
        around = _bounds(other)
        if (gap := _gap(self.whole, around) - margin_m) > _ROUGH_M:
            return gap
        room = _HORIZON_M
        for capsule, bounds, share in self.parts[first:]:
            gap = _gap(bounds, around) - margin_m
            if gap < _ROUGH_M:
                gap = segment_segment_distance(capsule, other) - capsule[6] - other[6] - margin_m
                if gap < 0:
                    found[key] = max(found.get(key, 0.0), -gap)
            room = min(room, gap / share if shared else gap)
        return room


def _on_floor(capsules: Sequence[Capsule], x: float, y: float, heading: float) -> list[Capsule]:
    c, s = math.cos(heading), math.sin(heading)
    return [
        (x + c * ax - s * ay, y + s * ax + c * ay, az, x + c * bx - s * by, y + s * bx + c * by, bz, r)
        for ax, ay, az, bx, by, bz, r in capsules
    ]


class Envelope:
    def __init__(self, robot: Robot, grant: Grant) -> None:
        self.grant = grant
        self._arms = arms = robot.body.arms
        zones = [(f"keep_out:{index}", zone) for index, zone in enumerate(grant.keep_out)]
        self._floor_zones = [(key, zone.box_m) for key, zone in zones if zone.frame == "floor"]
        self._zones = {}
        for name, arm in arms.items():
            span = _bounds((*arm.mount_m, *arm.mount_m, _ARM_SPAN_M + KEEP_OUT_MARGIN_M))
            self._zones[name] = [
                (key, zone.box_m)
                for key, zone in zones
                if zone.frame == "robot" and _gap(span, zone.box_m) < 0
            ]
        self._solids = [(f"body:{box.name}", (*box.low_m, *box.high_m)) for box in robot.body.boxes]
        self._posts = [(f"body:{p.name}", (*p.a_m, *p.b_m, p.radius_m)) for p in robot.body.posts]
        self._plinths = {n: kinematics.base_capsule(a.mount_m, a.mount_yaw_rad) for n, a in arms.items()}
        self.radius_m = max(
            [math.hypot(*arm.mount_m[:2]) + _ARM_SPAN_M for arm in arms.values()]
            + [math.hypot(max(-b[0], b[3]), max(-b[1], b[4])) for _, b in self._solids]
            + [math.hypot(*p[i : i + 2]) + p[6] for _, p in self._posts for i in (0, 3)],
            default=0.0,
        )
        self._rooms: dict[tuple[str, str, float], _Room] = {}
        self._base_room: _Room | None = None

    @property
    def needs_pose(self) -> bool:
        return bool(self._floor_zones)

    def arm_breaches(
        self, arm: str, q: Sequence[float], world: World, probe: str, margin_m: float = KEEP_OUT_MARGIN_M
    ) -> Breaches:
        """The gripper against the workspace, and every link against everything else.

        `probe` names a series of nearby poses, each of which can reuse the room found for the last.
        """
        found: Breaches = {}
        room = self._rooms.get((arm, probe, margin_m))
        moved_m = travel_m(q, room.q) if room else math.inf
        if room is None or not self._still_clear(arm, moved_m, world, room):
            self._rooms[arm, probe, margin_m] = self._measure(arm, q, world, margin_m, found)
        elif moved_m >= room.workspace_m:
            self._room_in_workspace(arm, q, found)
        return found

    def base_breaches(self, at: tuple[float, float, float], world: World) -> Breaches:
        """The whole robot, were it standing at this pose, against the keep-outs on the floor."""
        found: Breaches = {}
        if not self._floor_zones:
            return found
        world = World(
            world.arms, msgspec.structs.replace(world.pose, x=at[0], y=at[1], heading=at[2]), world.sweep_m
        )
        if room := self._base_room:
            arms_m = max((travel_m(q, room.world.arms[name]) for name, q in world.arms.items()), default=0.0)
            if arms_m + self._floor_shift_m(world, room.world) < room.floor_m:
                return found
        margin_m = DRIVING_MARGIN_M + self._doubt_m(world)
        near = _bounds((at[0], at[1], 0.0, at[0], at[1], 1e3, self.radius_m + margin_m + _HORIZON_M))
        zones = [(key, box) for key, box in self._floor_zones if _gap(near, box) < 0]
        room_m = _HORIZON_M
        if zones:
            capsules = [capsule for _, capsule in self._posts] + list(self._plinths.values())
            for name, q in world.arms.items():
                capsules += self._capsules(name, q)
            if capsules:
                shape = _Shape(_on_floor(capsules, *at), [1.0] * len(capsules))
                room_m = shape.room_from_boxes(zones, margin_m, found)
            for key, box in zones:
                for _, solid in self._solids:
                    gap = rect_box_distance(*at, solid, box) - margin_m
                    if gap < 0:
                        found[key] = max(found.get(key, 0.0), -gap)
                    room_m = min(room_m, gap)
        self._base_room = _Room((), world, 0.0, 0.0, room_m)
        return found

    def refusal(self, key: str, subject: str) -> Refusal:
        """`subject` starts the sentence, as in "The left arm would"."""
        kind, _, name = key.partition(":")
        by = f'grant "{self.grant.name}"'
        if kind == "workspace":
            return Refusal(
                "grant.workspace", f"{subject} take its gripper outside the workspace box of {by}."
            )
        if kind == "keep_out":
            zone = self.grant.keep_out[int(name)].name
            return Refusal("grant.keep_out", f"{subject} come too close to keep-out [{zone}] of {by}.")
        if kind == "area":
            return Refusal("grant.floor_area", f"{subject} leave the floor area of {by}.")
        return Refusal(f"collision.{kind}", f"{subject} hit the {name}{' arm' if kind == 'arm' else ''}.")

    def _capsules(self, name: str, q: Sequence[float]) -> list[Capsule]:
        arm = self._arms[name]
        return kinematics.capsules(q, arm.mount_m, arm.mount_yaw_rad)

    def _doubt_m(self, world: World) -> float:
        return world.pose.uncertainty_m + world.pose.uncertainty_rad * self.radius_m + world.sweep_m

    def _floor_shift_m(self, now: World, then: World) -> float:
        a, b = now.pose, then.pose
        if a is b and now.sweep_m == then.sweep_m:
            return 0.0
        turned = abs(math.remainder(a.heading - b.heading, math.tau))
        grown = self._doubt_m(now) - self._doubt_m(then)
        return math.hypot(a.x - b.x, a.y - b.y) + turned * self.radius_m + max(0.0, grown)

    def _room_in_workspace(self, arm: str, q: Sequence[float], found: Breaches) -> float:
        limits = self.grant.arms.get(arm)
        if limits is None:
            return math.inf
        (x, y, z), (x0, y0, z0, x1, y1, z1) = kinematics.tip(q), limits.workspace_m
        beyond = (x0 - x, y0 - y, z0 - z, x - x1, y - y1, z - z1)
        room_m = WORKSPACE_TOLERANCE_M - max(beyond)
        if room_m < 0:
            # Each face is a bound of its own, or a way back through one could lead out through another.
            for face, beyond_m in enumerate(beyond):
                if beyond_m > WORKSPACE_TOLERANCE_M:
                    found[f"workspace:{face}"] = beyond_m - WORKSPACE_TOLERANCE_M
        return room_m / _TIP_SHARE

    def _still_clear(self, arm: str, moved_m: float, world: World, room: _Room) -> bool:
        if moved_m >= room.fixed_m:
            return False
        for name, other in world.arms.items():
            if name != arm and moved_m + travel_m(other, room.world.arms[name]) >= room.arms_m:
                return False
        if not self._floor_zones:
            return True
        return moved_m + self._floor_shift_m(world, room.world) < room.floor_m

    def _measure(self, arm: str, q: Sequence[float], world: World, margin_m: float, found: Breaches) -> _Room:
        workspace_m = self._room_in_workspace(arm, q, found)
        capsules = self._capsules(arm, q)
        shape = _Shape(capsules, _SHARE)
        # The shoulder link only turns on the spot, and its capsule always overlaps what it stands on.
        fixed_m = min(
            shape.room_from_boxes(self._zones[arm], margin_m, found),
            shape.room_from_boxes(self._solids, 0.0, found, first=1),
            *(shape.room_from_capsule(key, post, 0.0, found, True, first=1) for key, post in self._posts),
        )
        arms_m = floor_m = _HORIZON_M
        gap_m = _BETWEEN_ARMS_M if margin_m else 0.0
        for name, other in world.arms.items():
            if name != arm:
                for capsule in (self._plinths[name], *self._capsules(name, other)):
                    arms_m = min(arms_m, shape.room_from_capsule(f"arm:{name}", capsule, gap_m, found, False))
        if self._floor_zones:
            pose = world.pose
            carried = _Shape(_on_floor(capsules, pose.x, pose.y, pose.heading), (1.0,) * 6)
            floor_m = carried.room_from_boxes(self._floor_zones, margin_m + self._doubt_m(world), found)
        return _Room(q, world, fixed_m, arms_m, floor_m, workspace_m)


class Envelopes:
    """The envelope of each grant lately used, always inside the owner's ceiling."""

    def __init__(self, robot: Robot) -> None:
        self._robot = robot
        self._known: dict[bytes, Envelope] = {}
        self._ceiling = robot.config.grant

    def within(self, ceiling: Grant | None) -> "Envelopes":
        ceiling = ceiling or self._robot.config.grant
        if ceiling is not self._ceiling:
            self._ceiling, self._known = ceiling, {}
        return self

    def get(self, packed_grant: bytes) -> Envelope:
        envelope = self._known.get(packed_grant)
        if envelope is None:
            if len(self._known) >= 32:
                del self._known[next(iter(self._known))]
            grant = intersect(msgspec.msgpack.decode(packed_grant, type=Grant), self._ceiling)
            envelope = self._known[packed_grant] = Envelope(self._robot, grant)
        return envelope


def worsened(breaches: Breaches, allowance: Breaches) -> str | None:
    """The first bound that is broken more deeply than a motion which began outside it may."""
    for key, depth_m in breaches.items():
        if depth_m > allowance.get(key, 0.0):
            return key
    return None


def allowance_for(breaches: Breaches, allowance: Breaches | None = None) -> Breaches:
    """What a motion outside the envelope may still break: it only ever shrinks.

    The 2 mm lets a path that heads back inside begin along a curve.
    """
    if allowance is None:
        return {key: depth_m + 0.002 for key, depth_m in breaches.items()}
    return {key: min(depth_m + 0.002, allowance[key]) for key, depth_m in breaches.items()}


def no_way_back(start: Breaches, finish: Breaches) -> str | None:
    """The bound that forbids ending so. A motion that ends outside must have come closer."""
    if key := worsened(finish, start):
        return key
    if finish and sum(finish.values()) > sum(start.values()) - 0.0005:
        return max(finish, key=finish.__getitem__)
    return None
