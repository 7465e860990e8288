"""Driving as geometry, shared by control and the planner: steering, braking room, the floor area."""

import math

from robotd.body.wheels import advance
from robotd.envelope.bounds import Envelope, World, is_held
from robotd.envelope.grant import Area
from robotd.envelope.messages import DriveTo, Pose

Twist = tuple[float, float, float]  # vx, vy, omega of the cart's centre
Place = tuple[float, float, float]  # x, y, heading

FACE, DRIVE, TURN, DONE = range(4)
ARRIVED_M, ARRIVED_RAD = 0.03, 0.05
CREEP_MPS, CREEP_RADPS = 0.05, 0.2  # with an unknown pose, and outside the envelope
BRAKING_MPS2 = 0.8
TURNING_RADIUS_M = 0.3  # to a corner of the cart
_NEAR_M = 0.015  # closer than this, a target has no bearing worth turning to
# From a command to the wheels obeying it: a tick, the bus and the servo's speed loop. On the
# simulator this leaves about 2 cm to spare at top speed.
_REACTION_S = 0.15
# A base that skims an edge of its area is not stopped for wheel noise, up to this far beyond it.
_SKIM_M = 0.01
# The area bounds only the cart's centre, so doubt smaller than this is lost in the cart's own size.
_HARMLESS_DOUBT_M = 0.05


def axle_leg(move: DriveTo, here: Place, axle_x_m: float) -> tuple[float, float]:
    """The bearing to face and the distance to cover. The base turns about its axle, not its centre."""
    x, y, heading = here
    dx = move.x - x - axle_x_m * math.cos(heading)
    dy = move.y - y - axle_x_m * math.sin(heading)
    overshoot_m = -axle_x_m if move.reverse else axle_x_m
    if move.heading is not None:
        dx, dy = dx + axle_x_m * math.cos(move.heading), dy + axle_x_m * math.sin(move.heading)
        overshoot_m = 0.0
    bearing = math.atan2(dy, dx) + (math.pi if move.reverse else 0.0)
    return bearing, math.hypot(dx, dy) + overshoot_m


def needs_no_drive(move: DriveTo, pose: Pose, axle_x_m: float) -> bool:
    return abs(axle_leg(move, (pose.x, pose.y, pose.heading), axle_x_m)[1]) < _NEAR_M


def _turn_rate(error_rad: float) -> float:
    """Slows in time, and never asks for less than the wheels' smallest step."""
    size = abs(error_rad)
    return math.copysign(min(math.sqrt(1.6 * size), 2.0 * size + 0.035), error_rad)


def steer(move: DriveTo, phase: int, pose: Pose, axle_x_m: float) -> tuple[int, Twist]:
    """The phase that a `DriveTo` is in now, and the speed it would like before any limit."""
    bearing, distance_m = axle_leg(move, (pose.x, pose.y, pose.heading), axle_x_m)
    error_rad = math.remainder(bearing - pose.heading, math.tau)
    if phase == FACE:
        if needs_no_drive(move, pose, axle_x_m):
            phase = TURN
        elif abs(error_rad) > 0.01:
            return FACE, (0.0, 0.0, _turn_rate(error_rad))
        else:
            phase = DRIVE
    if phase == DRIVE:
        along_m = distance_m * math.cos(error_rad)
        if abs(along_m) > 0.003 and math.cos(error_rad) > 0:
            speed = min(move.speed_mps, math.sqrt(0.45 * abs(along_m)), 1.5 * abs(along_m) + 0.005)
            omega = 12 * speed * error_rad if distance_m > 0.04 else 0.0
            return DRIVE, (math.copysign(speed, -along_m if move.reverse else along_m), 0.0, omega)
        phase = TURN
    if phase == TURN and move.heading is not None:
        error_rad = math.remainder(move.heading - pose.heading, math.tau)
        if abs(error_rad) > 0.006:
            return TURN, (0.0, 0.0, _turn_rate(error_rad))
    return DONE, (0.0, 0.0, 0.0)


def braking_time_s(rim_speed_mps: float) -> float:
    """The time at the present speed that covers as much ground as braking from it would."""
    return _REACTION_S + rim_speed_mps / (2 * BRAKING_MPS2)


def area_margin_m(pose: Pose) -> float:
    return max(0.0, pose.uncertainty_m - _HARMLESS_DOUBT_M)


def _beyond_edges(area: Area, place: Place, margin_m: float) -> list[float]:
    x, y, _ = place
    return [area[0] - x + margin_m, area[1] - y + margin_m, x - area[2] + margin_m, y - area[3] + margin_m]


def forbidden_step(envelope: Envelope, world: World, start: Place, finish: Place) -> str | None:
    """The bound, if any, that moving between two nearby places would break or break further."""
    assert envelope.grant.base is not None
    area, margin_m = envelope.grant.base.floor_area_m, area_margin_m(world.pose)
    step_m = math.hypot(finish[0] - start[0], finish[1] - start[1])
    edges = zip(_beyond_edges(area, start, margin_m), _beyond_edges(area, finish, margin_m), strict=True)
    for before, after in edges:
        if after > 0 and after - before > (1e-9 if after > _SKIM_M else 0.1 * step_m + 1e-4):
            return "area:"
    if breaches := envelope.base_breaches(finish, world):
        already = envelope.base_breaches(start, world)
        for key, depth_m in breaches.items():
            # Deep inside a keep-out, a step along it changes nothing, and is no way back out.
            # What is held need only go no deeper, so that it can be carried off the top of one.
            if depth_m >= already.get(key, 0.0) + (1e-9 if is_held(key) else 0.0):
                return key
    return None


def is_outside(envelope: Envelope, world: World) -> bool:
    assert envelope.grant.base is not None
    here = (world.pose.x, world.pose.y, world.pose.heading)
    beyond_m = max(_beyond_edges(envelope.grant.base.floor_area_m, here, area_margin_m(world.pose)))
    return beyond_m > _SKIM_M or bool(envelope.base_breaches(here, world))


def forbidden_twist(envelope: Envelope, world: World, twist: Twist, rim_speed_mps: float) -> str | None:
    """The bound, if any, that the base could no longer brake short of at this speed."""
    pose, time_s = world.pose, braking_time_s(rim_speed_mps)
    here = (pose.x, pose.y, pose.heading)
    rest = advance(*here, twist[0] * time_s, twist[1] * time_s, twist[2] * time_s)
    return forbidden_step(envelope, world, here, rest)
