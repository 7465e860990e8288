"""Where a streamed arm should head: toward its target, and along any bound that is in the way.

This only steers. Whatever it proposes, `arm` checks each step and brakes before a bound.
"""

import math
from typing import NamedTuple

from robotd.body.kinematics import tip
from robotd.body.vectors import Joints, dot, furthest, least_squares, moved, scaled, toward, within
from robotd.control import brisk
from robotd.control.context import Context
from robotd.control.state import Track
from robotd.envelope.bounds import Breaches, Envelope, of_links
from robotd.envelope.messages import SLOWED

CONTACT = "arm.contact"
LET_GO_S = 1.0  # a stream may not push the same way again until it has let go for this long
# Short of a bound by this much, a slide along its curve does not keep touching it.
_STANDOFF_M = 0.003
_BARELY_M = 0.002  # an arm that is less far outside a bound is treated as on it
_TOUCHED_WITHIN_M = 0.1  # further from where the gripper touched something, that says nothing
_NUDGE_RAD = 0.002
_FLAT_M_PER_RAD = 0.005  # deep inside a box the depth has no slope to follow
# In a slide, a radian of any joint counts as this much travel of the gripper. With less, the wrist flails.
_JOINT_LEVER_M = 0.08
_ROUNDS = 3
_LONGEST_SLIDE_RAD = 0.5  # beyond this, a bound is nothing like flat
_TOUCHED = "touched"


class _Plane(NamedTuple):
    """A bound, taken as flat. Of the ways out of it, `way` moves the gripper least."""

    at: Joints
    depth_m: float
    slope: Joints
    way: Joints


def is_outside(breaches: Breaches) -> bool:
    return bool(breaches) and max(breaches.values()) > _BARELY_M


def code_of(envelope: Envelope, key: str) -> str:
    return CONTACT if key == _TOUCHED else envelope.refusal(key, "").code


def steer(ctx: Context, name: str, track: Track, envelope: Envelope, top: tuple[float, float]) -> None:
    """Set the aim: as far as the arm could soon get, at `top` (rad/s and m/s)."""
    arm, robot, now = ctx.state.arms[name], ctx.robot, track.position
    ranges = robot.arm_ranges[name]
    target, bounds = within(track.target, ranges, now), _Bounds(ctx, name, envelope)
    track.age, track.limit = 0, "floor.joint_range" if furthest(target, track.target) > 1e-3 else None
    arm.allowance = bounds.present if is_outside(bounds.present) else {}
    if not arm.allowance:
        arm.unfinished_ways_back = 0
    elif is_outside(outside := of_links(arm.allowance)):
        there = of_links(bounds.breaches(target, "target"))
        if sum(there.values()) > sum(outside.values()) - 0.0005:
            track.aim, track.limit = arm.ahead, code_of(envelope, max(there, key=there.__getitem__))
            return

    time_s = brisk.horizon_s(track) * track.reach
    aim = toward(now, target, top[0] * time_s / max(1e-9, furthest(now, target)))
    aim = toward(now, aim, top[1] * time_s / max(1e-9, math.dist(tip(now), tip(aim))))
    if aim != target or brisk.is_outrun(track, top[0]):
        track.limit = track.limit or SLOWED
    for attempt in range(_ROUNDS + 1):
        probe = f"aim {attempt}"
        found = bounds.depths(aim, probe)
        if not found:
            track.aim = aim
            return
        if not attempt:
            track.limit = code_of(envelope, max(found, key=found.__getitem__))
            if arm.touched and _TOUCHED in found:
                arm.touched.until_s = ctx.state.now_s + LET_GO_S
        if attempt < _ROUNDS:
            aim = bounds.pushed_out(aim, found, probe, ranges, now) or toward(now, aim, 0.4)
    track.aim, track.reach = arm.ahead, max(0.1, track.reach / 2)


class _Bounds:
    """The envelope as one arm meets it on one tick."""

    def __init__(self, ctx: Context, name: str, envelope: Envelope) -> None:
        self._name, self._envelope, self._world = name, envelope, ctx.world(ahead=True)
        self._arm = arm = ctx.state.arms[name]
        self._planes: dict[str, _Plane] = {}
        self.present = self.breaches(arm.ahead, "ahead")
        touched = arm.touched
        if touched and (
            ctx.state.now_s > touched.until_s
            or math.dist(tip(arm.reference), touched.at_m) > _TOUCHED_WITHIN_M
        ):
            arm.touched = None

    def breaches(self, q: Joints, probe: str) -> Breaches:
        jaw = self._world.arms[self._name][5]
        return self._envelope.arm_breaches(self._name, (*q, jaw), self._world, probe)

    def depths(self, q: Joints, probe: str) -> Breaches:
        """How much further than now this pose is past each bound, or into what the arm last touched."""
        arm, found = self._arm, self.breaches(q, probe)
        if arm.allowance:
            found = {key: depth_m - arm.allowance.get(key, 0.0) for key, depth_m in found.items()}
        else:
            # The goal that carries the arm's weight must be in the box too.
            box = self._envelope.grant.arms[self._name].workspace_m
            for axis, at in enumerate(tip(moved(q, tuple(arm.lead), 1.0))):
                for face, depth_m in ((axis, box[axis] - at), (axis + 3, at - box[axis + 3])):
                    if depth_m > 0:
                        found[f"workspace:{face}"] = max(depth_m, found.get(f"workspace:{face}", 0.0))
        if touched := arm.touched:
            along = zip(tip(q), touched.at_m, touched.along, strict=True)
            found[_TOUCHED] = sum([(at - there) * way for at, there, way in along])
        return {key: depth_m for key, depth_m in found.items() if depth_m > 0}

    def pushed_out(
        self, q: Joints, found: Breaches, probe: str, ranges: list[tuple[float, float]], now: Joints
    ) -> Joints | None:
        """The nearest pose that would be clear if each bound were flat, or None if one shows no way out."""
        planes, new = self._planes, [key for key in found if key not in self._planes]
        nudged = [self.depths(_nudged(q, j, _NUDGE_RAD), probe) for j in range(4)] if new else []
        for key, depth_m in found.items():
            if key not in new:
                planes[key] = planes[key]._replace(at=q, depth_m=depth_m)
                continue
            # A nudge that clears the bound hides by how much, so that joint's slope is taken the other way.
            rises = [
                other[key] - depth_m
                if key in other
                else depth_m - self.depths(_nudged(q, j, -_NUDGE_RAD), probe).get(key, 0.0)
                for j, other in enumerate(nudged)
            ]
            slope = scaled(tuple(rises), 1 / _NUDGE_RAD)
            if math.hypot(*slope) < _FLAT_M_PER_RAD:
                return None
            planes[key] = _Plane(q, depth_m, slope, self._way_out(slope))
        out = q
        for at, depth_m, slope, way in list(planes.values()) * 6:
            if (left_m := depth_m + _STANDOFF_M + dot(slope, out) - dot(slope, at)) > 0:
                out = within(moved(out, way, -left_m), ranges, now)
        return out if furthest(out, now) <= _LONGEST_SLIDE_RAD else None

    def _way_out(self, slope: Joints) -> Joints:
        """The turn of each joint for a metre of depth."""
        columns = self._arm.columns[:4]
        x, y, z = (dot(slope, row) for row in zip(*columns, strict=True))
        moving = least_squares(dict(enumerate(columns)), (x, y, z), _JOINT_LEVER_M)
        way = tuple([rise - moving[j] for j, rise in enumerate(slope)])
        return (*scaled(way, 1 / dot(slope, way)), 0.0)


def _nudged(q: Joints, joint: int, by_rad: float) -> Joints:
    return (*q[:joint], q[joint] + by_rad, *q[joint + 1 :])
