"""A grant as geometry: which bounds a pose of the robot breaks, and by how much.

The planner asks along a whole path and control asks again on every tick. To keep that cheap, a
full check also finds how much room there is, and is not repeated until the robot could have used
that room up. The answers are the same with or without this memory.

Every link and load is widened by the doubt in its arm's zeros.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

import msgspec

from robotd.body import kinematics, own_parts, touching
from robotd.body.geometry import (
    Capsule,
    rect_box_distance,
    segment_box_distance,
    segment_segment_distance,
)
from robotd.body.load import Load
from robotd.common.errors import Refusal
from robotd.envelope.grant import Box, Grant
from robotd.envelope.intersection import intersect
from robotd.envelope.messages import Pose
from robotd.envelope.robot import Robot

# Kept between a link's capsule and a keep-out: what an arm may stray from its path before it is
# slowed, and then some. `make keep-out` tests it on the simulator.
KEEP_OUT_MARGIN_M = 0.02
# For the base: what it covers in the watchdog's default deadline.
DRIVING_MARGIN_M = 0.03
# Two encoder steps at full reach, so that a pose on a face of its box counts as inside.
WORKSPACE_TOLERANCE_M = 0.001
_BETWEEN_ARMS_M = 0.01
_FROM_ITSELF_M = 0.005  # a choice; the shapes of `own_parts` have a few millimetres to spare as well
_HORIZON_M = 0.1  # room beyond this is not worth measuring
_ROUGH_M = 0.04  # with this much between bounding boxes, the exact distance is not worth it either

# How far any part of an arm can move per radian of each joint, and each link's share of that.
_REACH = tuple(max(link[joint] for link in kinematics.REACH_M) for joint in range(6))
_SHARE = tuple(max(a / b for a, b in zip(link, _REACH, strict=True)) for link in kinematics.REACH_M)
_ON_TABLE_SHARE = _SHARE[:4] + (1.0,) * 6  # there the hand may be in six parts
_TIP_SHARE = max(a / b for a, b in zip(kinematics.TIP_REACH_M, _REACH, strict=True))
_ARM_SPAN_M = 0.55  # no capsule gets further than this from its arm's mount, along the floor or upward

Breaches = dict[str, float]  # a bound's key, and the depth in metres by which it is broken
# A key is a kind, a colon and a name. What is held has kinds of its own, which end in this, so that its being
# past a bound excuses no link.
_HELD = "+held"
_SLACK_M = 0.002  # lets a path that heads back inside begin along a curve
_Solid = TypeVar("_Solid", Box, Capsule)


class World(NamedTuple):
    arms: Mapping[str, Sequence[float]]  # five joints and the jaw
    pose: Pose
    sweep_m: float = 0.0
    loads: Mapping[str, Load] = {}  # by arm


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


def pace(world: World) -> float:
    """How many times further than `travel_m` anything that is held may move; at least 1."""
    ends = [end for load in world.loads.values() for end in (load.capsule[:3], load.capsule[3:6])]
    reaches = [kinematics.rolling_reach(f, math.hypot(x, y)) for f, x, y in ends]
    return max([1.0, *(a / b for reach in reaches for a, b in zip(reach, _REACH, strict=True))])


def is_held(key: str) -> bool:
    """Whether this bound is on what a gripper holds."""
    return key.partition(":")[0].endswith(_HELD)


def _for_held(parts: Sequence[tuple[str, _Solid]]) -> list[tuple[str, _Solid]]:
    return [(key.replace(":", f"{_HELD}:", 1), solid) for key, solid in parts]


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


def _room_from_itself(
    meetings: Sequence[own_parts.Meeting], kind: str, margin_m: float, found: Breaches
) -> float:
    room_m = _HORIZON_M
    for part, boxes, capsules, overlap_m in meetings:
        shape, keyed = _Shape(capsules, [1.0] * len(capsules)), [(f"{kind}:{part}", box) for box in boxes]
        room_m = min(room_m, shape.room_from_boxes(keyed, margin_m - overlap_m, found))
    return room_m


class Envelope:
    def __init__(self, robot: Robot, grant: Grant) -> None:
        self.grant = grant
        self._arms = arms = robot.body.arms
        zones = [(f"keep_out:{index}", zone) for index, zone in enumerate(grant.keep_out)]
        self._floor_zones = [(key, zone.box_m) for key, zone in zones if zone.frame == "floor"]
        self._held_floor_zones = _for_held(self._floor_zones)
        self._held_zones = _for_held([(key, zone.box_m) for key, zone in zones if zone.frame == "robot"])
        self._doubts, self._touches = robot.doubts, robot.touches
        self._pace = max([1.0, *(doubt.pace for doubt in robot.doubts.values())])
        spans_m = {name: _ARM_SPAN_M + doubt.wider_m for name, doubt in robot.doubts.items()}
        self._zones = {}
        for name, arm in arms.items():
            span = _bounds((*arm.mount_m, *arm.mount_m, spans_m[name] + KEEP_OUT_MARGIN_M))
            self._zones[name] = [
                (key, zone.box_m)
                for key, zone in zones
                if zone.frame == "robot" and _gap(span, zone.box_m) < 0
            ]
        self._solids = [(f"body:{box.name}", (*box.low_m, *box.high_m)) for box in robot.body.boxes]
        solids = list(zip(self._solids, robot.body.boxes, strict=True))
        self._tables = [solid for solid, box in solids if box.touchable]
        self._cases = [solid for solid, box in solids if not box.touchable]
        self._posts = [(f"body:{p.name}", (*p.a_m, *p.b_m, p.radius_m)) for p in robot.body.posts]
        self._plinths = {n: kinematics.base_capsule(a.mount_m, a.mount_yaw_rad) for n, a in arms.items()}
        self.radius_m = max(
            [math.hypot(*arm.mount_m[:2]) + spans_m[name] for name, arm in arms.items()]
            + [math.hypot(max(-b[0], b[3]), max(-b[1], b[4])) for _, b in self._solids]
            + [math.hypot(*p[i : i + 2]) + p[6] for _, p in self._posts for i in (0, 3)],
            default=0.0,
        )
        self._rooms: dict[tuple[str, str, float], _Room] = {}
        self._own_rooms: dict[tuple[str, str, float], tuple[Sequence[float], float]] = {}
        self._base_room: _Room | None = None

    @property
    def needs_pose(self) -> bool:
        return bool(self._floor_zones)

    def arm_breaches(
        self, arm: str, q: Sequence[float], world: World, probe: str, margin_m: float = KEEP_OUT_MARGIN_M
    ) -> Breaches:
        """The gripper against the workspace, and every link, and what is held, against everything else.

        `probe` names a series of nearby poses, each of which can reuse the room found for the last.
        With no margin the pose is a goal, where the arm would go if its load fell away, so nothing is held.
        A lost arm breaks nothing: only its jaw may move, and that must be able to let go.
        """
        found: Breaches = {}
        if self._doubts[arm].lost:
            return found
        room = self._rooms.get((arm, probe, margin_m))
        moved_m = travel_m(q, room.q) if room else math.inf
        if room is None or not self._still_clear(arm, moved_m, world, room):
            self._rooms[arm, probe, margin_m] = self._measure(arm, q, world, margin_m, found)
        elif moved_m >= room.workspace_m:
            self._room_in_workspace(arm, q, found)
        # With one memory for both, a folded arm, which has little room, would measure all the rest as often.
        then, room_m = self._own_rooms.get((arm, probe, margin_m), (q, 0.0))
        if travel_m(q, then) >= room_m:
            room_m = _room_from_itself(
                own_parts.meetings(q), "self", _FROM_ITSELF_M if margin_m else 0, found
            )
            self._own_rooms[arm, probe, margin_m] = q, room_m / own_parts.PACE
        return found

    def base_breaches(self, at: tuple[float, float, float], world: World) -> Breaches:
        """The whole robot, were it standing at this pose, against the keep-outs on the floor."""
        found: Breaches = {}
        if not self._floor_zones:
            return found
        world = world._replace(pose=msgspec.structs.replace(world.pose, x=at[0], y=at[1], heading=at[2]))
        if (room := self._base_room) and world.loads == room.world.loads:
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
                capsules += self._cover(name, q)
            if capsules:
                shape = _Shape(_on_floor(capsules, *at), [1.0] * len(capsules))
                room_m = shape.room_from_boxes(zones, margin_m, found)
            for key, box in zones:
                for _, solid in self._solids:
                    gap = rect_box_distance(*at, solid, box) - margin_m
                    if gap < 0:
                        found[key] = max(found.get(key, 0.0), -gap)
                    room_m = min(room_m, gap)
        for name, load in world.loads.items():
            shape = _Shape(_on_floor(self._held(name, world.arms[name], load.at_most), *at), [pace(world)])
            room_m = min(room_m, shape.room_from_boxes(self._held_floor_zones, margin_m, found))
        self._base_room = _Room((), world, 0.0, 0.0, room_m / self._pace)
        return found

    def refusal(self, key: str, subject: str) -> Refusal:
        """`subject` starts the sentence, as in "The left arm would"."""
        kind, _, name = key.partition(":")
        kind, by = kind.removesuffix(_HELD), f'grant "{self.grant.name}"'
        come, hit = ("bring what is held", "knock what is held against") if is_held(key) else ("come", "hit")
        if kind == "workspace":
            return Refusal(
                "grant.workspace", f"{subject} take its gripper outside the workspace box of {by}."
            )
        if kind == "keep_out":
            zone = self.grant.keep_out[int(name)].name
            return Refusal("grant.keep_out", f"{subject} {come} too close to keep-out [{zone}] of {by}.")
        if kind == "area":
            return Refusal("grant.floor_area", f"{subject} leave the floor area of {by}.")
        if kind == "other":
            return Refusal("collision.arm", f"{subject} hit what the {name} arm holds.")
        what = {"self": f"its own {name}", "arm": f"the {name} arm"}.get(kind, f"the {name}")
        if kind == "arm" and self._doubts[name].lost:
            what = f"the {name} arm, which could be in many places until it is calibrated"
        return Refusal(f"collision.{kind}", f"{subject} {hit} {what}.")

    def _capsules(self, name: str, q: Sequence[float]) -> list[Capsule]:
        arm = self._arms[name]
        return self._doubts[name].capsules(q, arm.mount_m, arm.mount_yaw_rad)

    def _cover(self, name: str, q: Sequence[float]) -> list[Capsule]:
        arm = self._arms[name]
        return self._doubts[name].cover(q, arm.mount_m, arm.mount_yaw_rad)

    def _held(self, name: str, q: Sequence[float], load: Capsule) -> list[Capsule]:
        arm = self._arms[name]
        return self._doubts[name].capsules(q, arm.mount_m, arm.mount_yaw_rad, [load])[6:]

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
        if moved_m >= room.fixed_m or world.loads != room.world.loads:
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
            self._room_from_solids(arm, q, capsules, shape, found),
            *(shape.room_from_capsule(key, post, 0.0, found, True, first=1) for key, post in self._posts),
        )
        arms_m = floor_m = _HORIZON_M
        gap_m = _BETWEEN_ARMS_M if margin_m else 0.0
        for name, other in world.arms.items():
            if name != arm:
                for capsule in (self._plinths[name], *self._cover(name, other)):
                    arms_m = min(arms_m, shape.room_from_capsule(f"arm:{name}", capsule, gap_m, found, False))
        if self._floor_zones:
            pose = world.pose
            carried = _Shape(_on_floor(capsules, pose.x, pose.y, pose.heading), (1.0,) * 6)
            floor_m = carried.room_from_boxes(self._floor_zones, margin_m + self._doubt_m(world), found)
        if world.loads and margin_m:
            gaps_m, faster = self._measure_held(arm, q, world, margin_m, found), pace(world)
            fixed_m, arms_m, floor_m = map(min, (fixed_m, arms_m, floor_m), [gap / faster for gap in gaps_m])
        return _Room(q, world, fixed_m / self._pace, arms_m / self._pace, floor_m / self._pace, workspace_m)

    def _room_from_solids(
        self, arm: str, q: Sequence[float], capsules: list[Capsule], shape: _Shape, found: Breaches
    ) -> float:
        room_m = _HORIZON_M
        if self._cases:
            capsules, faster = touching.at_rest(q, capsules)
            shape = _Shape(capsules, _SHARE) if faster > 1 else shape
            room_m = shape.room_from_boxes(self._cases, 0.0, found, first=1) / faster
        if self._tables:
            capsules, faster = touching.on_table(q, self._arms[arm], self._doubts[arm], arm in self._touches)
            shape = _Shape(capsules, _ON_TABLE_SHARE)
            room_m = min(room_m, shape.room_from_boxes(self._tables, 0.0, found, first=1) / faster)
        return room_m

    def _measure_held(
        self, arm: str, q: Sequence[float], world: World, margin_m: float, found: Breaches
    ) -> tuple[float, float, float]:
        """The gaps from what is fixed, from the other arms, and from the keep-outs on the floor.

        Keep-outs count all that a load may be, and the robot's own body only what is known to be there. A
        wrist and its hand may touch what another arm holds, so that it can be handed over.
        """
        fixed_m = arms_m = floor_m = _HORIZON_M
        others = {name: other for name, other in world.arms.items() if name != arm}
        for name in others.keys() & world.loads.keys():
            (theirs,) = self._held(name, others[name], world.loads[name].capsule)
            links = _Shape(self._capsules(arm, q)[:3], _SHARE)
            arms_m = min(arms_m, links.room_from_capsule(f"other{_HELD}:{name}", theirs, 0.0, found, False))
        if load := world.loads.get(arm):
            (widened,), most = self._held(arm, q, load.capsule), self._held(arm, q, load.at_most)
            known, sink_m = _Shape([widened], [1.0]), touching.SINK_M + widened[6] - load.capsule[6]
            fixed_m = min(
                _Shape(most, [1.0]).room_from_boxes(self._held_zones, margin_m, found),
                known.room_from_boxes(_for_held(self._cases), 0.0, found),
                known.room_from_boxes(_for_held(self._tables), -sink_m * (arm in self._touches), found),
                *(
                    known.room_from_capsule(key, post, 0.0, found, False)
                    for key, post in _for_held(self._posts)
                ),
                _room_from_itself(own_parts.meetings(q, [load.capsule]), f"self{_HELD}", 0.0, found),
            )
            for name, other in others.items():
                count = None if self._doubts[name].lost else 3
                for link in (self._plinths[name], *self._cover(name, other)[:count]):
                    arms_m = min(
                        arms_m, known.room_from_capsule(f"arm{_HELD}:{name}", link, 0.0, found, False)
                    )
            carried = _Shape(_on_floor(most, world.pose.x, world.pose.y, world.pose.heading), [1.0])
            floor_m = carried.room_from_boxes(self._held_floor_zones, margin_m + self._doubt_m(world), found)
        return fixed_m, arms_m, floor_m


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
    """What a motion outside the envelope may still break: it only ever shrinks."""
    if allowance is None:
        return {key: depth_m + _SLACK_M for key, depth_m in breaches.items()}
    return {key: min(depth_m + _SLACK_M, allowance[key]) for key, depth_m in breaches.items()}


def of_links(breaches: Breaches) -> Breaches:
    """Those that a motion must come back from.

    What is held need only go no deeper: a thing that was grasped beside a keep-out may be lifted along it.
    """
    return {key: depth_m for key, depth_m in breaches.items() if not is_held(key)}


def no_way_back(start: Breaches, finish: Breaches) -> str | None:
    """The bound that forbids ending so. A motion that ends with a link outside must have come closer."""
    if key := worsened(finish, allowance_for(start) | of_links(start)):
        return key
    start, finish = of_links(start), of_links(finish)
    if finish and sum(finish.values()) > sum(start.values()) - 0.0005:
        return max(finish, key=finish.__getitem__)
    return None
