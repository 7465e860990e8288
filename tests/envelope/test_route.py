"""Steering reaches its target, and the base is refused any step that it could not take back."""

import math
import random

from msgspec.structs import replace
from pytest import approx

from robotd.body.load import Load
from robotd.body.wheels import advance
from robotd.envelope import route
from robotd.envelope.bounds import Envelope, World
from robotd.envelope.grant import BaseGrant, Grant, KeepOut
from robotd.envelope.messages import DriveTo, Pose
from robotd.envelope.route import DONE, DRIVE, FACE, TURN
from tests.envelope.oracle import ROBOTS

STILL = (0, 0, 0)
# Each edge of the area: a point on it, and the way out.
EDGES = (((1, 4), (-1, 0)), ((5, 4), (1, 0)), ((3, 2), (0, -1)), ((3, 7), (0, 1)))


def envelope(*boxes):
    zones = tuple(KeepOut("zone", "floor", box) for box in boxes)
    return Envelope(ROBOTS["cart"], Grant("g", base=BaseGrant((1, 2, 5, 7), 0.2), keep_out=zones))


def world(x=0.0, y=0.0, heading=0.0, doubt_m=0.0):
    return World({}, Pose(x, y, heading, True, doubt_m))


def to(x, y, heading=None, speed_mps=0.2, reverse=False):
    return DriveTo(x, y, heading, speed_mps, reverse)


def steer(move, phase, axle_x_m=0.0):
    return route.steer(move, phase, Pose(), axle_x_m)


def polar(distance_m, bearing):
    return distance_m * math.cos(bearing), distance_m * math.sin(bearing)


def test_a_leg_runs_from_axle_to_axle():
    assert route.axle_leg(to(4, 6), (1, 2, 0.3), 0) == approx((math.atan2(4, 3), 5))
    assert route.axle_leg(to(4, 6, reverse=True), (1, 2, 0.3), 0) == approx((math.atan2(4, 3) + math.pi, 5))
    rng = random.Random(1)
    for _ in range(100):
        heading, axle_x_m = rng.choice([None, rng.uniform(-3, 3)]), rng.uniform(-0.2, 0.2)
        move = to(rng.uniform(2, 3), rng.uniform(-3, 3), heading, reverse=rng.random() < 0.5)
        here = (rng.uniform(-1, 1), rng.uniform(-1, 1), rng.uniform(-3, 3))
        bearing, distance_m = route.axle_leg(move, here, axle_x_m)
        x, y, _ = advance(*here, axle_x_m, 0, 0)
        x, y, _ = advance(x, y, bearing, -distance_m if move.reverse else distance_m, 0, 0)
        centre = advance(x, y, bearing if heading is None else heading, -axle_x_m, 0, 0)
        assert centre[:2] == approx((move.x, move.y))


def test_it_faces_the_target_before_it_drives():
    assert steer(to(0, 1), FACE) == (FACE, approx((0, 0, math.sqrt(1.6 * math.pi / 2))))
    assert steer(to(*polar(1, -0.011)), FACE) == (FACE, approx((0, 0, -0.057)))
    assert steer(to(*polar(1, 0.009)), FACE) == (DRIVE, approx((0.2, 0, 12 * 0.2 * 0.009)))
    assert steer(to(-1, 0, reverse=True), FACE) == (DRIVE, approx((-0.2, 0, 0)))


def test_a_target_under_its_wheels_is_not_turned_to():
    assert [route.needs_no_drive(to(0, y), Pose(), 0) for y in (0.0149, 0.015)] == [True, False]
    assert steer(to(0, 0.01), FACE) == (DONE, STILL)
    assert steer(to(0, 0.01, heading=-0.1), FACE) == (TURN, approx((0, 0, -0.235)))


def test_it_slows_for_the_target_and_holds_its_course_at_the_very_end():
    speeds = [steer(to(x, 0, speed_mps=0.5), DRIVE)[1][0] for x in (2, 0.45, 0.02, 0.0031)]
    assert speeds == approx([0.5, 0.45, 0.035, 0.00965])
    assert steer(to(*polar(0.02, 1)), DRIVE)[1][0] == approx(0.03 * math.cos(1) + 0.005)
    assert steer(to(0.024, 0.032), DRIVE)[1][2] == 0 < steer(to(0.024, 0.033), DRIVE)[1][2]


def test_it_does_not_turn_back_for_a_target_that_it_has_passed():
    assert steer(to(0.003, 0), DRIVE) == steer(to(-0.02, 0), DRIVE) == (DONE, STILL)
    assert steer(to(-0.02, 0, heading=0.1), DRIVE) == (TURN, approx((0, 0, 0.235)))


def test_the_last_turn_takes_the_short_way_and_ends():
    assert route.steer(to(9, 9, heading=-3.1), TURN, Pose(heading=3.1), 0)[1][2] == approx(0.2014, abs=1e-4)
    assert [steer(to(9, 9, heading), TURN)[0] for heading in (0.0061, 0.006, None)] == [TURN, DONE, DONE]
    assert steer(to(9, 9, heading=1), DONE) == (DONE, STILL)


def test_steering_arrives_from_anywhere_within_its_speed():
    rng = random.Random(2)
    for _ in range(30):
        heading, axle_x_m = rng.choice([None, rng.uniform(-3, 3)]), rng.choice([0, -0.15, 0.1])
        move = to(*polar(rng.choice([0.05, 0.2, 1]), rng.uniform(-3, 3)), heading, 0.2, rng.random() < 0.5)
        place, phase = (0.0, 0.0, rng.uniform(-3, 3)), FACE
        if heading is None and (-axle_x_m if move.reverse else axle_x_m) > 0:
            # An axle that leads the centre passes over the target, so it needs a heading to aim by.
            move = replace(move, heading=route.axle_leg(move, place, axle_x_m)[0])
        for _ in range(600):
            phase, (vx, vy, omega) = route.steer(move, phase, Pose(*place), axle_x_m)
            assert abs(vx) <= 0.2 and vy == 0
            if phase == DONE:
                break
            place = advance(*place, vx * 0.05, -omega * axle_x_m * 0.05, omega * 0.05)
        assert phase == DONE and math.dist(place[:2], (move.x, move.y)) < route.ARRIVED_M == 0.03
        assert (
            heading is None or abs(math.remainder(place[2] - heading, math.tau)) < route.ARRIVED_RAD == 0.05
        )


def step(edge, before_m, after_m, along_m=0.0, doubt_m=0.0):
    (x, y), (dx, dy) = edge
    start = (x + dx * before_m, y + dy * before_m, 0.3)
    finish = (x + dx * after_m + dy * along_m, y + dy * after_m + dx * along_m, 0.7)
    return route.forbidden_step(envelope(), world(doubt_m=doubt_m), start, finish)


def test_no_edge_of_the_area_may_be_crossed_and_from_outside_only_the_way_back_is_open():
    for edge in EDGES:
        assert step(edge, -0.5, 0) is None
        assert step(edge, -0.05, 0.001) == step(edge, 0.2, 0.2002, along_m=0.05) == "area:"
        assert step(edge, 0.2, 0.1) is step(edge, 0.2, 0.2, along_m=0.05) is None


def test_skimming_an_edge_is_allowed_for_a_centimetre():
    for edge in EDGES:
        assert step(edge, 0, 0.00505, along_m=0.05) is step(edge, 0.008, 0.009, along_m=0.05) is None
        assert step(edge, 0, 0.0052, along_m=0.05) == step(edge, 0.0095, 0.0105, along_m=0.05) == "area:"


def test_doubt_beyond_five_centimetres_shrinks_the_area():
    assert [route.area_margin_m(Pose(uncertainty_m=m)) for m in (0, 0.05, 0.25)] == approx([0, 0, 0.2])
    for edge in EDGES:
        assert [step(edge, -0.25, out, doubt_m=0.25) for out in (-0.201, -0.199)] == [None, "area:"]
        assert step(edge, -0.1, -0.11, doubt_m=0.25) is None


def test_a_keep_out_may_only_be_left():
    # The cart's front is 0.2 m ahead of its centre, and 0.03 m is kept clear.
    fenced = envelope((9, 9, 0, 10, 10, 1), (3, 0, 0, 4, 9, 1))
    for start, finish, expected in (
        ((2.7, 4), (2.769, 4), None),
        ((2.7, 4), (2.771, 4), "keep_out:1"),
        ((2.9, 4), (2.91, 4), "keep_out:1"),
        ((2.9, 4), (2.9, 4.5), "keep_out:1"),
        ((2.9, 4), (2.89, 4), None),
    ):
        assert route.forbidden_step(fenced, world(), (*start, 0), (*finish, 0)) == expected


def test_outside_means_past_the_skim_or_in_a_keep_out():
    for (x, y), (dx, dy) in EDGES:
        for out_m, doubt_m, expected in ((0.009, 0, False), (0.011, 0, True), (-0.1, 0.25, True)):
            assert route.is_outside(envelope(), world(x + dx * out_m, y + dy * out_m, 0, doubt_m)) is expected
    fenced = envelope((3, 0, 0, 4, 9, 1))
    assert [route.is_outside(fenced, world(2.75, 4, heading)) for heading in (0, 1.57)] == [False, True]


def test_a_speed_is_refused_once_braking_from_it_would_cross_a_bound():
    room_m = 0.2 * 0.15 + 0.2**2 / (2 * 0.8)  # reacting, then braking
    assert 0.2 * route.braking_time_s(0.2) == approx(room_m)
    for twist, heading in (((0.2, 0, 0), 0), ((-0.2, 0, 0), math.pi), ((0, 0.2, 0), -math.pi / 2)):
        for spare_m, expected in ((0.001, None), (-0.001, "area:")):
            here = world(5 - room_m - spare_m, 4, heading)
            assert route.forbidden_twist(envelope(), here, twist, 0.2) == expected
    fenced, beside = envelope((3, 0, 0, 4, 9, 1)), world(2.75, 4)
    assert [route.forbidden_twist(fenced, beside, (0, 0, w), 0.2) for w in (0.2, 0.4)] == [None, "keep_out:0"]


def test_what_is_held_over_a_keep_out_may_be_carried_level_but_no_deeper():
    ball = Load((0.16, 0, 0, 0.16, 0, 0, 0.0), 0.3)
    holding = World({"left": (0.0,) * 6}, Pose(known=True), loads={"left": ball})
    for box, expected in (((0.6, -9, 0, 9, 9, 9), "keep_out+held:0"), ((-9, -9, 0.6, 9, 9, 9), None)):
        grant = Grant("g", base=BaseGrant((-5, -5, 5, 5), 0.2), keep_out=(KeepOut("zone", "floor", box),))
        fenced = Envelope(ROBOTS["lekiwi"], grant)
        assert fenced.base_breaches((0, 0, 0), holding).keys() == {"keep_out+held:0"}
        assert route.forbidden_step(fenced, holding, (0, 0, 0), (0.001, 0, 0)) == expected
