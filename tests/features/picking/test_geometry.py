"""Locating, routes and the room's config, with no camera and no physics."""

import math
import random
import statistics

import pytest
from msgspec.structs import replace

from robotd.body.kinematics import gap_m
from robotd.common.errors import Refusal, SetupError
from robotd.envelope.messages import Pose
from robotd.features.cameras.lens import Intrinsics, Transform, View
from robotd.features.cameras.vision_client import Detection
from robotd.features.navigation.floor import Floor, length_m
from robotd.features.navigation.layout import Surface, Thing
from robotd.features.picking.grasps import standing_at
from robotd.features.picking.outline import Outline, from_two, on_level
from robotd.features.picking.parking import straight_on
from sim.harness.files import capsule
from sim.harness.lockstep import Lockstep

CUP = Thing(2.5, 1.2, 0.85, 0.06, 0.1)
LENS = Intrinsics.ideal(640, 480, 70)


def photograph(thing, x, y, yaw=0.0, pitch=0.5, tilt_error=0.0, jitter=lambda: 0.0, lens=LENS):
    """The box around the pictures of many points on its two rims."""
    true, believed = (
        View(lens, Transform.of((x, y, 1.19), pitch=pitch + off, yaw=yaw), math.radians(0.3))
        for off in (tilt_error, 0)
    )
    r = thing.width_m / 2
    us, vs = zip(
        *(
            true.pixel((thing.x + r * math.cos(step / 50), thing.y + r * math.sin(step / 50), z))
            for step in range(315)
            for z in (thing.z, thing.z + thing.height_m)
        ),
        strict=True,
    )
    left, right, top, bottom = (edge + 0.5 + jitter() for edge in (min(us), max(us), min(vs), max(vs)))
    box = Detection(
        "cup", (left + right) / 1280, (top + bottom) / 960, (right - left) / 640, (bottom - top) / 480, 1
    )
    return Outline(believed, box, Pose(x, y, yaw, known=True))


@pytest.mark.parametrize("bend", [0, -0.15])
def test_one_box_and_a_surface_give_the_place_and_the_size(bend):
    dice, lens = random.Random(1), replace(LENS, distortion=(bend, 0, 0, 0, 0))
    for _ in range(20):
        thing = Thing(2.5, 1.2, dice.uniform(0.7, 0.9), dice.uniform(0.03, 0.08), dice.uniform(0.03, 0.2))
        seen = photograph(
            thing, dice.uniform(1.3, 2), dice.uniform(1, 1.4), dice.uniform(-0.2, 0.2), lens=lens
        )
        found = on_level(seen, thing.z).thing
        assert math.dist(found.centre, thing.centre) < 0.003
        assert (found.width_m, found.height_m) == pytest.approx((thing.width_m, thing.height_m), abs=0.002)


@pytest.mark.parametrize("x", [2.1, 1.2])
def test_the_uncertainty_is_about_as_large_as_the_error(x):
    dice, shares = random.Random(2), []
    for _ in range(60):
        seen = photograph(
            CUP, x, 1.1, tilt_error=dice.gauss(0, math.radians(0.3)), jitter=lambda: dice.gauss(0, 1.3)
        )
        fix = on_level(seen, CUP.z)
        shares.append((math.dist(fix.thing.centre, CUP.centre) / fix.error_m) ** 2)
    assert 0.5 < math.sqrt(statistics.mean(shares)) < 1.3


def test_nothing_stands_on_a_surface_that_is_above_the_line_of_sight():
    assert on_level(photograph(CUP, 2, 1.1), 1.3) is None


def test_two_views_need_no_surface_but_must_differ_and_agree():
    first = photograph(CUP, 1.9, 1.0)
    assert math.dist(from_two(first, photograph(CUP, 1.9, 1.3)).thing.centre, CUP.centre) < 0.001
    assert from_two(first, photograph(CUP, 1.9, 1.02)) is None
    assert from_two(first, photograph(replace(CUP, z=0.95), 1.9, 1.3)) is None


def test_the_jaws_gap_is_the_meshs():
    for jaw_deg, gap_mm in ((-10, 2), (0, 16), (20, 43), (45, 75)):
        assert gap_m(math.radians(jaw_deg)) * 1000 == pytest.approx(gap_mm, abs=1)


@pytest.fixture(scope="module")
def robot():
    robot = Lockstep(physics=False)
    robot.enable()
    return robot


def zones(robot, *boxes):
    return robot.narrow(capsule(keep_out=[{"name": "z", "frame": "floor", "box_m": box} for box in boxes]))


def test_every_leg_of_a_route_passes_the_planners_own_check(robot):
    dice, detours = random.Random(3), 0
    for _ in range(60):
        corners = [(dice.uniform(0.5, 3.3), dice.uniform(0, 2.8), dice.uniform(0, 1.1)) for _ in range(3)]
        grant = zones(robot, *([[at, at + dice.uniform(0.05, 0.4)] for at in corner] for corner in corners))
        start, goal = ((x, dice.uniform(0.2, 2.8), dice.uniform(-3, 3)) for x in (0.2, dice.uniform(1, 3.8)))
        try:
            legs = Floor(robot.robot, grant, standing_at(robot.snapshot(), start), {}).route(*goal)
        except Refusal as refusal:
            assert refusal.code == "route.blocked"
            continue
        x, y, heading = start
        for leg in legs:
            now = standing_at(robot.snapshot(), (x, y, heading))
            robot.planner.drive_to(grant, now, leg.x, leg.y, leg.heading, reverse=leg.reverse)
            bearing = math.atan2(leg.y - y, leg.x - x) + math.pi * leg.reverse
            x, y, heading = leg.x, leg.y, bearing if leg.heading is None else leg.heading
        assert (x, y, heading) == goal
        detours += length_m(start, legs) > math.dist(start[:2], goal[:2]) + 0.1
    assert detours > 15


def test_a_route_takes_a_doorway_passes_under_a_lamp_and_gives_up_at_a_wall(robot):
    def route(*boxes):
        return Floor(robot.robot, zones(robot, *boxes), robot.snapshot(), {}).route(3, 1, None)

    legs = route([[2, 2.1], [-1, 1.8], [0, 2]], [[2, 2.1], [2.6, 4], [0, 2]])
    assert [2.1 < leg.y < 2.3 for leg in legs] == [True, True, False]
    assert len(route([[2, 2.1], [-1, 4], [1.6, 2]])) == 1
    with pytest.raises(Refusal, match="There is no way"):
        route([[2, 2.1], [-1, 4], [1.2, 2]])


def test_a_robot_that_faces_furniture_backs_out_before_it_turns(robot):
    floor = Floor(robot.robot, robot.grant, robot.snapshot(), {"desk": Surface(((1.25, 2), (0, 2)), 0.8)})
    first = floor.route(0.3, 2.5, None)[0]
    assert first.reverse and first.y == 1 and 1.25 - first.x > math.hypot(0.1955, 0.2295)
    with pytest.raises(Refusal, match="too close to the desk"):
        floor.route(1.1, 1, 0)


def test_with_no_room_to_turn_it_finds_a_place_straight_on_but_short_of_the_furniture(robot):
    floor = Floor(robot.robot, robot.grant, robot.snapshot(), {"desk": Surface(((1.4, 2), (0, 2)), 0.8)})
    # It must work from 2 cm short as well.
    assert straight_on(floor, lambda place: place[0] > 1.07) == pytest.approx((1.1, 1, 0))
    assert straight_on(floor, lambda place: place[0] > 1.2) is None


def test_an_arm_that_reaches_out_closes_a_narrow_way_and_the_refusal_says_to_draw_it_in(robot):
    room = {
        "counter": Surface(((2.425, 2.925), (0.6, 1.45)), 0.85),
        "table": Surface(((1.5, 2.4), (2.395, 2.995)), 0.8),
    }
    folded = standing_at(robot.snapshot(), (2.083, 2.067, math.pi / 2))
    assert Floor(robot.robot, robot.grant, folded, room).route(1, 1, 0)[0].reverse
    aside = replace(folded.arms["left"], reference_rad=(-0.67, -0.65, 1.05, -0.4, -1.52, 1.18))
    reaching = replace(folded, arms={**folded.arms, "left": aside})
    with pytest.raises(Refusal, match="Draw in an arm"):
        Floor(robot.robot, robot.grant, reaching, room).route(1, 1, 0)


@pytest.mark.parametrize(
    ("toml", "named"),
    [
        ("[places]\nsink = [1, 2]", "places.sink"),
        ("[places]\nsink = [1, nan, 0]", "places.sink"),
        ("[places]\nsink = [1, 2, 90]", "90 degrees is 1.5708"),
        ('[places]\n"a\\nb" = [1, 2, 0]', "printable"),
        ("[surfaces.a]\narea_m = [[2, 1], [0, 1]]\nheight_m = 0.8", "surfaces.a.area_m"),
        ("[surfaces.a]\narea_m = [[1, 2], [0, 1]]\nheight_m = 850", "surfaces.a.height_m"),
        ("[surfaces.a]\narea_m = [[1, 2], [0, 1]]\nheight_m = 0.8\nside = []", "sides"),
        ("[places]\n" + "".join(f"p{n} = [0, 0, 0]\n" for n in range(65)), "65 entries"),
    ],
)
def test_a_bad_room_is_named(toml, named):
    with pytest.raises(SetupError, match=named):
        Lockstep(physics=False, extra=toml)
