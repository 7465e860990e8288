"""Skills that say where things are, and how they could be grasped."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct
from msgspec.structs import replace

from robotd.body import kinematics
from robotd.body.description import Vec3
from robotd.body.geometry import box_depth, segment_segment_distance
from robotd.common.errors import Refusal
from robotd.dispatch.handles import Senses
from robotd.dispatch.registry import Arguments, Side, sense
from robotd.dispatch.replies import Point, point
from robotd.envelope.grant import Grant
from robotd.envelope.messages import Pose, Snapshot
from robotd.envelope.refusals import unknown_pose
from robotd.envelope.robot import Robot
from robotd.features.cameras.frame import Frame
from robotd.features.cameras.lens import View
from robotd.features.cameras.names import HEAD
from robotd.features.cameras.vision import Vision
from robotd.features.cameras.vision_client import Region
from robotd.features.navigation.floor import carried
from robotd.features.navigation.layout import Surface, Thing, named
from robotd.features.navigation.skills import FloorMetres, Label
from robotd.features.picking.grasps import Grasp, between_fingers, place_of, to_arm, to_floor
from robotd.features.picking.outline import Fix, Outline, from_two, on_level
from robotd.features.picking.scene import Scene

Name = Annotated[str, Meta(pattern=r"^\S.{0,99}$(?!\n)", description='What to look for, such as "red cup".')]

_WHOLE: Region = (0.0, 0.0, 1.0, 1.0)
_LEAST_CROP_PX = 96
_TALLEST_M = 0.25  # above a surface, of the part of the picture that is searched
_VIEW_LASTS_S = 120.0
_IN_HAND_M = 0.035
_SETTLING_FRAMES = 5
_MOST_BOXES = 10


class FloorPoint(Arguments, frozen=True, kw_only=True):
    x: FloorMetres
    y: FloorMetres
    z: FloorMetres


class Locate(Arguments, frozen=True, kw_only=True):
    name: Name
    surface: Annotated[Label, Meta(description="Look only on this surface.")] | None = None
    near: Annotated[FloorPoint, Meta(description="Look only within `within_m` of this point.")] | None = None
    within_m: Annotated[float, Meta(ge=0.05, le=10)] = 0.15
    min_confidence: (
        Annotated[float, Meta(ge=0.001, le=1, description="In place of the service's own.")] | None
    ) = None
    two_views: Annotated[bool, Meta(description="Assume no surface: use this view and your last.")] = False


class Transform(FloorPoint, frozen=True, kw_only=True):
    arm: Side | None = None


class DetectGrasps(Locate, frozen=True, kw_only=True):
    arm: Side | None = None


class ArmPoint(Struct, frozen=True):
    arm: str
    x: float
    y: float
    z: float


class Located(Struct, frozen=True, omit_defaults=True):
    """`world` is its centre. `uncertainty_m` is of that, and `arm_uncertainty_m` leaves odometry's out."""

    outcome: Literal["found"]
    world: Point
    arm_frame: ArmPoint
    detail: str
    uncertainty_m: float
    arm_uncertainty_m: float
    width_m: float
    height_m: float
    confidence: float
    surface: str | None = None
    held_by: str | None = None

    @property
    def thing(self) -> Thing:
        at = self.world
        return Thing(at.x, at.y, at.z - self.height_m / 2, self.width_m, self.height_m)


class NotFound(Struct, frozen=True):
    outcome: Literal["not_found"]
    detail: str
    code: str


class Transformed(Struct, frozen=True):
    outcome: Literal["found"]
    arm_frame: ArmPoint
    uncertainty_m: float


class Proposal(Struct, frozen=True):
    """Open the gripper to `opening`, pass through `path` with `move_arm`, grasp, and go to `lift`."""

    arm: str
    score: float
    pitch: float
    roll: float
    opening: float
    path: list[Point]
    lift: Point


class Grasps(Struct, frozen=True):
    """Best first. With none, `detail` says why."""

    outcome: Literal["found"]
    grasps: list[Proposal]
    world: Point
    detail: str


class _Placed(NamedTuple):
    fix: Fix
    how: str
    surface: str | None = None
    held_by: str | None = None


@sense
async def locate_object(senses: Senses, args: Locate, scene: Scene) -> Located | NotFound:
    """Where an object in the head camera's view is, in the floor frame and an arm's, and how sure that is."""
    scene.require_sight()
    surfaces, service = scene.room.surfaces, scene.vision.service()
    if args.surface is not None:
        surfaces = {args.surface: named("surface", args.surface, surfaces)}
    with scene.vision.looking(senses.caller):
        frame = await _still_frame(scene.vision)
        view, stance = frame.view(), frame.stance
        assert stance is not None
        if (region := _region(view, _searched(args, surfaces, stance.base))) is None:
            return NotFound("not_found", "That is out of view. Turn the head to it.", "locate.unseen")
        gripping = {arm: q for arm, q in stance.arms.items() if senses.snapshot().arms[arm].grip == "held"}
        sighting = await service.detect(
            frame.jpeg, [args.name], region=region, min_confidence=args.min_confidence
        )
    near, pose = args.near and (args.near.x, args.near.y, args.near.z), senses.snapshot().pose
    if pose.wheel_ticks == stance.base.wheel_ticks:
        # It has not driven since, but a marker or the operator may have corrected its pose.
        stance = replace(stance, base=pose)
        view = dataclasses.replace(frame, stance=stance).view()
    outlines = [Outline(view, box, stance.base, region) for box in sighting.detections[:_MOST_BOXES]]
    if not outlines:
        return NotFound("not_found", f"The head camera shows no {args.name}.", "locate.unseen")

    whole, key = [outline for outline in outlines if not outline.cut_off], (senses.caller.id, args.name)
    then_s, earlier = scene.outlines.get(key, (-math.inf, None))
    if whole:
        scene.outlines[key] = frame.time_s, whole[0]
    for outline in outlines:
        placed = _in_hand(scene, outline, gripping)
        if not (placed or outline.cut_off or args.two_views):
            placed = _on_surface(outline, surfaces)
        if not (placed or outline.cut_off or args.surface) and frame.time_s - then_s < _VIEW_LASTS_S:
            fix = from_two(earlier, outline) if earlier else None
            placed = fix and _Placed(fix, "placed from two views")
        if placed and not placed.held_by and _hidden(scene, frame, outline, placed.fix.thing.centre):
            continue
        if placed and (not near or math.dist(placed.fix.thing.centre, near) <= args.within_m):
            return _located(senses, scene, args.name, outline, placed)
    why = "not on a known surface. Move 0.2 m across the line of sight and ask again, for a second view"
    if not whole:
        why = "cut off by the edge of what was searched. Turn the head toward it"
    elif near or args.surface:
        why = "not there, or is behind an arm"
    return NotFound("not_found", f"The {args.name} is in view, but {why}.", "locate.unplaced")


@sense
async def transform_to_arm(senses: Senses, args: Transform, scene: Scene) -> Transformed:
    """A point of the floor frame in an arm's own frame, from where the base stands now."""
    pose, at = senses.snapshot().pose, (args.x, args.y, args.z)
    return Transformed("found", _arm_point(senses, scene, pose, at, args.arm), round(_doubt_m(pose, at), 4))


@sense
async def detect_grasps(senses: Senses, args: DetectGrasps, scene: Scene) -> Grasps | NotFound:
    """Ranked grasps of an object in view, which a free gripper can reach from here inside your grant."""
    arms = free_arms(scene.room.robot, senses.caller.grant, senses.snapshot(), args.arm)
    seen = await locate_object.handler(senses, args, scene)
    if not isinstance(seen, Located):
        assert isinstance(seen, NotFound)
        return seen
    found, hindrance = await plan_grasps(scene, senses.caller.grant, senses.snapshot(), arms, seen.thing)
    proposals = [
        Proposal(
            it.hold.arm,
            round(it.score, 3),
            it.hold.pitch,
            round(it.hold.roll, 2),
            it.opening,
            [point(each) for each in (it.carry, it.before, it.beside, it.at)],
            point(it.lifted),
        )
        for it in found
    ]
    detail = seen.detail if found else f"{seen.detail} No grasp works from here. {hindrance}"
    return Grasps("found", proposals, seen.world, detail)


async def plan_grasps(
    scene: Scene, grant: Grant, now: Snapshot, arms: Iterable[str], thing: Thing
) -> tuple[list[Grasp], str]:
    """Best first, and what was first in the way of one."""
    reach = scene.reach(grant, now)
    found = await scene.room.think(lambda: [grasp for arm in arms for grasp in reach.grasps(arm, thing)])
    return sorted(found, key=lambda grasp: -grasp.score), reach.hindrance


def free_arms(robot: Robot, grant: Grant, now: Snapshot, wanted: str | None) -> list[str]:
    """Those granted with their grippers, calibrated, and holding nothing. Raises Refusal if there is none."""
    if wanted is not None and wanted not in now.arms:
        raise Refusal("limb.unknown", f"This robot has no such arm. It has: {', '.join(now.arms)}.")
    arms = [arm for arm in now.arms if wanted in (None, arm) and arm in grant.arms and arm in grant.grippers]
    if not arms:
        which = f"the {wanted}" if wanted else "an"
        raise Refusal(
            "grant.limb", f'Grant "{grant.name}" lacks {which} arm with its gripper. Ask the operator.'
        )
    free, refusals = [], []
    for arm in arms:
        try:
            robot.require_trusted(f"{arm}_arm")
            robot.require_trusted(f"{arm}_gripper")
            robot.require_roll(arm, "a grasp")
            if now.arms[arm].grip == "held":
                raise Refusal(
                    "task.hands_full", f"The {arm} gripper holds something. Place or release it first."
                )
            free.append(arm)
        except Refusal as refusal:
            refusals.append(refusal)
    if not free:
        raise refusals[0]
    return free


async def _still_frame(vision: Vision) -> Frame:
    for _ in range(_SETTLING_FRAMES):
        frame = await vision.frame(HEAD)
        if frame.still or frame.stance is None:
            return frame
    raise Refusal("locate.moving", "The base or the head is moving. Ask again once they are at rest.")


def _searched(args: Locate, surfaces: Mapping[str, Surface], pose: Pose) -> list[tuple[float, float]]:
    """The box in the room to look into, or nothing for all of it."""
    ranges = []
    if args.surface is not None:
        it, pad_m = surfaces[args.surface], 0.03 + min(pose.uncertainty_m, 0.2)
        ranges = [
            *((low - pad_m, high + pad_m) for low, high in it.area_m),
            (it.height_m, it.height_m + _TALLEST_M),
        ]
    if args.near is None:
        return ranges
    # Seen from a corner, a cube of this size covers about as much as the ball.
    half_m = 0.75 * args.within_m
    cube = [(at - half_m, at + half_m) for at in (args.near.x, args.near.y, args.near.z)]
    if ranges and args.within_m > _TALLEST_M:
        return [(max(a[0], b[0]), min(a[1], b[1])) for a, b in zip(cube, ranges, strict=True)]
    return cube


def _region(view: View, ranges: Sequence[tuple[float, float]]) -> Region | None:
    """A square of the picture that shows a box in the room. Models do badly on a strip."""
    pixels = [view.pixel(corner) for corner in itertools.product(*ranges)] if ranges else []
    if not (pixels and all(pixels)):
        return _WHOLE if any(pixels) or not ranges else None
    sizes = view.intrinsics.width, view.intrinsics.height
    spans = [
        (max(0.0, min(along)), min(size, max(along)))
        for along, size in zip(zip(*filter(None, pixels), strict=True), sizes, strict=True)
    ]
    if any(high <= low for low, high in spans):
        return None
    side_px = max(_LEAST_CROP_PX, *(high - low for low, high in spans))

    def widened(span: tuple[float, float], size: int) -> tuple[float, float]:
        low = max(0.0, min(size - side_px, (sum(span) - side_px) / 2))
        return low / size, min(1.0, (low + side_px) / size)

    (left, right), (top, bottom) = map(widened, spans, sizes)
    return left, top, right, bottom


def _in_hand(scene: Scene, outline: Outline, gripping: Mapping[str, tuple[float, ...]]) -> _Placed | None:
    """Or a held object would be placed on whatever lies behind it."""
    for arm, q in gripping.items():
        x, y, z = at = to_floor(scene.room.robot.body.arms[arm], place_of(outline.pose), between_fingers(q))
        width_m, lens = kinematics.gap_m(q[5]), outline.view.intrinsics
        if (miss_m := outline.miss_m(at)) < _IN_HAND_M and outline.width_m(at) > 0.7 * width_m:
            tall_m = outline.width_m(at) * (outline.box.h * lens.height) / (outline.box.w * lens.width)
            fix = Fix(Thing(x, y, z - tall_m / 2, width_m, tall_m), max(miss_m, 0.01))
            return _Placed(fix, f"in the {arm} gripper", held_by=arm)
    return None


def _hidden(scene: Scene, frame: Frame, outline: Outline, at: Vec3) -> bool:
    """Behind an arm or what it holds. Then the box is of a piece of those, or of too little of the object."""
    assert frame.stance is not None
    sight, solids = (*outline.ray.origin, *at, 0.0), []
    for name, q in frame.stance.arms.items():
        arm = frame.robot.arms[name]
        held = scene.held.get(name)
        parts = kinematics.capsules(q, arm.mount_m, arm.mount_yaw_rad, [held.load.capsule] if held else [])
        # The links' capsules are generous.
        solids += [(link, 0.5 * link[6]) for link in parts[:6]] + [(load, load[6]) for load in parts[6:]]
    return any(
        segment_segment_distance(sight, carried(solid, place_of(outline.pose))) < radius_m
        for solid, radius_m in solids
    )


def _on_surface(outline: Outline, surfaces: Mapping[str, Surface]) -> _Placed | None:
    """Of those that it could stand on, the highest is the first that the line of sight meets."""
    for name, surface in sorted(surfaces.items(), key=lambda entry: -entry[1].height_m):
        if fix := on_level(outline, surface.height_m):
            slack_m = min(2 * fix.error_m, 0.1) + min(_doubt_m(outline.pose, fix.thing.centre), 0.2) + 0.02
            if surface.inset_m(fix.thing.x, fix.thing.y) > -slack_m:
                return _Placed(fix, f"on the {name}", surface=name)
    return None


def _located(senses: Senses, scene: Scene, name: str, outline: Outline, placed: _Placed) -> Located:
    thing, error_m = placed.fix
    doubt_m = math.hypot(error_m, _doubt_m(outline.pose, thing.centre))
    return Located(
        "found",
        point(thing.centre),
        _arm_point(senses, scene, senses.snapshot().pose, thing.centre, placed.held_by),
        f"The {name} is {placed.how}, to about {doubt_m * 1000:.0f} mm.",
        uncertainty_m=round(doubt_m, 4),
        arm_uncertainty_m=round(error_m, 4),
        width_m=round(thing.width_m, 4),
        height_m=round(thing.height_m, 4),
        confidence=round(outline.box.confidence, 3),
        surface=placed.surface,
        held_by=placed.held_by,
    )


def _doubt_m(pose: Pose, at: Vec3) -> float:
    return pose.uncertainty_m + pose.uncertainty_rad * math.hypot(at[0] - pose.x, at[1] - pose.y)


def _arm_point(senses: Senses, scene: Scene, pose: Pose, at: Vec3, wanted: str | None) -> ArmPoint:
    """For the arm whose granted box is nearest to it, and else the nearest arm."""
    body, granted = scene.room.robot.body, senses.caller.grant.arms
    if body.base and not pose.known:
        raise unknown_pose()
    points = {
        name: to_arm(arm, place_of(pose), at) for name, arm in body.arms.items() if wanted in (None, name)
    }
    if not points:
        raise Refusal("limb.unknown", f"This robot has no such arm. It has: {', '.join(body.arms)}.")

    def distance(arm: str) -> tuple[float, float]:
        beyond_m = box_depth(points[arm], granted[arm].workspace_m) if arm in granted else math.inf
        return max(0.0, beyond_m), math.hypot(*points[arm])

    arm = min(points, key=distance)
    there = point(points[arm])
    return ArmPoint(arm, there.x, there.y, there.z)


SKILLS = (locate_object, transform_to_arm, detect_grasps)
