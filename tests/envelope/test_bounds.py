"""The envelope's shortcuts and its memory never change an answer."""

import functools
import math
import random
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import msgspec
import pytest
from pytest import approx

from robotd.body import kinematics
from robotd.body.load import Load
from robotd.envelope.bounds import (
    Envelope,
    Envelopes,
    World,
    allowance_for,
    no_way_back,
    pace,
    travel_m,
    worsened,
)
from robotd.envelope.grant import ArmGrant, Grant, KeepOut
from robotd.envelope.messages import Pose
from robotd.envelope.robot import Robot
from tests.envelope import oracle
from tests.envelope.oracle import ROBOTS

XLEROBOT = ROBOTS["xlerobot"]
AHEAD, RAISED = (0.0,) * 6, (0.0, 0.0, -1.5, 0.0, 0.0, 0.0)
PARKED = World({"left": AHEAD, "right": AHEAD}, Pose())
POSE, DOUBT = range(12, 15), range(15, 18)  # places in a scene, after two arms' joints


def grant_with(*boxes, frame="robot", **more):
    return Grant("g", keep_out=tuple(KeepOut(f"zone {i}", frame, box) for i, box in enumerate(boxes)), **more)


def random_joints(rng):
    return [rng.uniform(low, high) for low, high in kinematics.JOINT_LIMITS_RAD]


def random_loads(rng, body):
    """Some are so long that they outrun every link."""

    def end(reach_m):
        return [at + rng.uniform(-reach_m, reach_m) for at in (0.16, 0, 0)]

    return {
        name: Load((*end(reach_m), *end(reach_m), rng.uniform(0, 0.04)), rng.choice([0, 0.05]))
        for name in body.arms
        if (reach_m := rng.choice([0, 0.03, 0.3]))
    }


def random_scene(rng):
    """Both arms' joints, the base's place, and three kinds of doubt about it."""
    place = [rng.uniform(-5, 5), rng.uniform(-5, 5), rng.uniform(-3, 3)]
    doubt = [rng.choice([0, 0, 0.03, 0.3]) * rng.random() for _ in DOUBT]
    return [*random_joints(rng), *random_joints(rng), *place, *doubt]


def world_of(body, scene, loads):
    arms = dict(zip(body.arms, (tuple(scene[:6]), tuple(scene[6:12])), strict=False))
    return World(arms, Pose(*scene[12:15], True, *scene[15:17]), scene[17], loads)


def random_grant(rng, robot, scene, frames, count):
    body, zones, reach = robot.body, [], oracle.radius_m(robot) + 0.2
    x, y, z = body.arms["left"].mount_m if body.arms else (0, 0, 0)
    for _ in range(count):
        frame = rng.choice(frames)
        around, span = ((x, y), 0.5) if frame == "robot" else (scene[12:14], reach)
        centre = [at + rng.uniform(-span, span) for at in around] + [z + rng.uniform(-0.2, 0.5)]
        halves = [rng.choice([0, 0.02, 0.1, 0.3]) for _ in centre]
        box = [at + sign * half for sign in (-1, 1) for at, half in zip(centre, halves, strict=True)]
        zones.append(KeepOut("zone", frame, tuple(box)))
    return Grant("g", keep_out=tuple(zones))


class Question(NamedTuple):
    """About an arm or, with none, about the base. Lists of them are cached for the mutation runs' sake."""

    robot: Robot
    grant: Grant
    arm: str | None
    margin_m: float = 0.02
    loads: Mapping = MappingProxyType({})

    def envelope(self):
        return Envelope(self.robot, self.grant)

    def ask(self, envelope, scene):
        """The world's own entry for the limb is where it stands, not where it is asked about."""
        arms, pose, sweep_m, loads = world_of(self.robot.body, scene, self.loads)
        if self.arm:
            world = World(arms | {self.arm: RAISED}, pose, sweep_m, loads)
            return envelope.arm_breaches(self.arm, arms[self.arm], world, "probe", self.margin_m)
        elsewhere = msgspec.structs.replace(pose, x=99.0, y=99.0, heading=1.0)
        return envelope.base_breaches(tuple(scene[12:15]), World(arms, elsewhere, sweep_m, loads))

    def truth(self, scene):
        world = world_of(self.robot.body, scene, self.loads)
        if self.arm:
            return oracle.arm_breaches(
                self.robot, self.grant, self.arm, world.arms[self.arm], world, self.margin_m
            )
        return oracle.base_breaches(self.robot, self.grant, tuple(scene[12:15]), world)


def same(found, expected):
    return found.keys() == expected.keys() and all(abs(found[key] - expected[key]) < 1e-9 for key in found)


@functools.cache
def scattered():
    rng, cases = random.Random(1), []
    for robot in [it for name, it in ROBOTS.items() if name != "calibrated"] * 15 + [
        ROBOTS["calibrated"]
    ] * 15:
        scene = random_scene(rng)
        grant = random_grant(rng, robot, scene, ["robot", "floor"], rng.choice([0, 8, 8]))
        grant.arms["left"] = ArmGrant((0.05, -0.2, 0, 0.4, 0.3, 0.35), 1, 1)
        for arm in (None, *robot.body.arms):
            question = Question(robot, grant, arm, rng.choice([0.0, 0.02]), random_loads(rng, robot.body))
            cases.append((question, scene, question.truth(scene)))
    return cases


def test_a_fresh_envelope_finds_what_measuring_every_pair_finds():
    kinds = set()
    for question, scene, expected in scattered():
        assert same(question.ask(question.envelope(), scene), expected)
        kinds |= {(bool(question.arm), key.partition(":")[0]) for key in expected}
    assert len(kinds) == 12


@functools.cache
def walk(seed):
    rng, robot, cases = random.Random(seed), ROBOTS[("xlerobot", "lekiwi", "tail")[seed % 3]], []
    scene = random_scene(rng)
    grant = random_grant(rng, robot, scene, ["robot", "floor"], 3)
    for step in range(30):
        if not step % 10:
            speeds = [rng.choice([0, 0.01, 0.05]) * rng.uniform(-1, 1) for _ in range(15)]
            loads = random_loads(rng, robot.body)
        scene = [at + speed for at, speed in zip(scene, speeds, strict=False)] + scene[15:]
        question = Question(
            robot, grant, rng.choice([None, *robot.body.arms]), rng.choice([0.0, 0.02]), loads
        )
        cases.append((question, scene, question.truth(scene)))
    return cases


def test_along_a_walk_the_remembered_answers_equal_a_fresh_envelopes_and_the_oracles():
    verdicts = []
    for cases in map(walk, range(9)):
        envelope = cases[0][0].envelope()
        for question, scene, expected in cases:
            found = question.ask(envelope, scene)
            assert found == question.ask(question.envelope(), scene) and same(found, expected)
            verdicts.append(bool(found))
    assert 0.2 < sum(verdicts) / len(verdicts) < 0.8


def moved(scene, moves, share):
    return [value + share * moves.get(place, 0) for place, value in enumerate(scene)]


@functools.cache
def approaches(names, arm, frames, places, kind):
    """Scenes a hair over the edge of this kind of bound, each with scenes that lead up to it."""
    rng, cases = random.Random(3), []
    while len(cases) < (8 if "held" in kind else 30):
        robot, scene = ROBOTS[rng.choice(names)], random_scene(rng)
        grant = random_grant(rng, robot, scene, frames, 2 * len(frames))
        question = Question(robot, grant, arm, 0.02, random_loads(rng, robot.body) if "held" in kind else {})
        moves = {
            p: 0.3 if p in DOUBT else rng.choice([-1, 1]) for p in rng.sample(places, rng.choice([1, 1, 2]))
        }
        if question.truth(scene):
            continue
        clear, broken = 0.0, next((at for at in (0.3, 1.0) if question.truth(moved(scene, moves, at))), None)
        if broken is None:
            continue
        for _ in range(9):
            middle = (clear + broken) / 2
            clear, broken = (
                (clear, middle) if question.truth(moved(scene, moves, middle)) else (middle, broken)
            )
        over, *before = (moved(scene, moves, broken - back) for back in (0, 0.004, 0.05, 0.1, 0.17, 0.3, 0.6))
        if not any(key.startswith(f"{kind}:") for key in question.truth(over)):
            continue
        cases.append((question, [one for one in before if min(one[15:]) >= 0], over, question.truth(over)))
    return cases


APPROACHES = {
    "keep-outs": (("so101", "lekiwi", "boom"), "left", ("robot",), range(6), "keep_out"),
    "own body": (("xlerobot", "boom", "stay"), "left", (), range(4), "body"),
    "table": (("so101", "calibrated"), "left", (), range(1, 6), "body"),
    "itself": (("so101",), "left", (), range(1, 4), "self"),
    "other arm": (("so101-dual", "xlerobot"), "left", (), (0, 1, 6, 7, 8), "arm"),
    "in doubt": (("swept",), "left", ("robot",), range(6), "keep_out"),
    "arm carried": (("lekiwi",), "left", ("floor",), (0, 1, 2, *POSE, *DOUBT), "keep_out"),
    "base": (("lekiwi", "cart", "tail", "boom"), None, ("floor",), (0, 1, 2, *POSE, *DOUBT), "keep_out"),
    "held, keep-outs": (("calibrated",), "left", ("robot",), range(5), "keep_out+held"),
    "held, own body": (("xlerobot", "boom"), "left", (), range(5), "body+held"),
    "held, table": (("calibrated",), "left", (), range(1, 5), "body+held"),
    "held, itself": (("stay",), "left", (), range(2, 5), "self+held"),
    "held, other arm": (("so101-dual",), "left", (), (0, 4, 6), "arm+held"),
    "held by the other arm": (("so101-dual",), "left", (), (0, 6, 9, 10), "other+held"),
    "held, arm carried": (("lekiwi",), "left", ("floor",), (3, 4, *POSE, *DOUBT), "keep_out+held"),
    "held, base": (("lekiwi",), None, ("floor",), (3, 4, *POSE, *DOUBT), "keep_out+held"),
}


@pytest.mark.parametrize("kind", APPROACHES)
def test_no_remembered_room_reaches_past_a_bound(kind):
    for question, before, over, expected in approaches(*APPROACHES[kind]):
        envelope = question.envelope()
        for scene in before:
            question.ask(envelope, scene)
            assert same(question.ask(envelope, over), expected)


def test_a_link_is_found_from_every_side_and_at_full_stretch():
    robot, world = ROBOTS["bare"], World({}, Pose())
    assert (
        Envelope(robot, grant_with((-1, -1, 0, 1, 1, 1), frame="floor")).base_breaches((0, 0, 0), world) == {}
    )
    robot = ROBOTS["boom"]
    for q in (AHEAD, RAISED, (0.0, 1.3, -1.5, 0.0, 0.0, 0.0), (1.57, 1.3, -1.5, 0.0, 0.0, 0.0)):
        capsules, world = oracle.links(robot, "left", q), World({"left": q}, Pose())
        for axis in range(3):
            for sign in (-1, 1):
                end = max(sign * c[axis + i] + c[6] for c in capsules for i in (0, 3))
                for gap_m, expected in ((0.019, {"keep_out:0": approx(0.001)}), (0.021, {})):
                    wall = [-9.0] * 3 + [9.0] * 3
                    wall[axis + (0 if sign > 0 else 3)] = sign * (end + gap_m)
                    envelope = Envelope(robot, grant_with(tuple(wall)))
                    assert envelope.arm_breaches("left", q, world, "probe") == expected


def test_an_outstretched_arm_swung_at_the_other_is_caught_however_far_it_comes_from():
    robot, stretched = ROBOTS["so101-dual"], (1.3, -1.5, 0.0, 0.0, 0.0)
    world = World(dict.fromkeys(("left", "right"), (0.0, *stretched)), Pose())
    poses = [(step / 200, *stretched) for step in range(70, 140)]
    over = next(q for q in poses if oracle.arm_breaches(robot, Grant("g"), "left", q, world))
    envelope = Envelope(robot, Grant("g"))
    for q in poses[: poses.index(over)]:
        assert envelope.arm_breaches("left", q, world, "probe") == {}
        assert envelope.arm_breaches("left", over, world, "probe").keys() == {"arm:right"}


def test_the_shoulder_may_touch_the_post_that_it_stands_on():
    envelope = Envelope(oracle.ON_A_POST, Grant("g"))
    assert envelope.arm_breaches("left", AHEAD, World({"left": AHEAD}, Pose()), "probe") == {}


def test_the_upper_arm_and_what_is_held_each_meet_the_robots_body_under_its_whole_name():
    world = World({"left": AHEAD}, Pose(), loads={"left": Load((0.16, 0, 0, 0.16, 0, 0, 0.4))})
    found = Envelope(oracle.BY_A_SHELF, Grant("g")).arm_breaches("left", AHEAD, world, "probe")
    assert found.keys() >= {"body:shelf: top", "body+held:shelf: top"}


def test_a_wrist_may_touch_what_the_other_arm_holds_and_a_forearm_may_not():
    for forward_m, expected in ((0.045, set()), (-0.05, {"other+held:right"})):
        world = PARKED._replace(loads={"right": Load((forward_m, 0, 0.266) * 2 + (0.005,))})
        assert Envelope(XLEROBOT, Grant("g")).arm_breaches("left", AHEAD, world, "probe").keys() == expected


def test_a_keep_out_on_the_floor_stays_behind_when_the_robot_drives_off():
    envelope = Envelope(XLEROBOT, grant_with((-1, -1, 0, 1, 1, 2), frame="floor"))
    assert envelope.arm_breaches("left", AHEAD, PARKED, "probe").keys() == {"keep_out:0"}
    assert envelope.arm_breaches("left", AHEAD, PARKED._replace(pose=Pose(x=3)), "probe") == {}


def test_a_keep_out_on_the_floor_counts_at_any_height():
    for low, high in ((-1, 0), (1.3, 2)):
        grant = grant_with((-1, -1, low, 1, 1, high), frame="floor")
        assert Envelope(XLEROBOT, grant).base_breaches((0, 0, 0), PARKED).keys() == {"keep_out:0"}


def test_small_moves_in_the_clear_are_not_measured_again(monkeypatch):
    measured, capsules = [], kinematics.capsules
    monkeypatch.setattr(kinematics, "capsules", lambda *args: measured.append(args) or capsules(*args))
    envelope = Envelope(XLEROBOT, grant_with((0.7, -1, 0, 1, 1, 1), frame="floor"))
    indoors = Envelope(XLEROBOT, Grant("g"))
    for step in range(5):
        q = (0.0, step * 1e-4, *AHEAD[2:])
        heading = 1 + step * 1e-4 + math.tau * (step % 2)
        world = World({"left": q, "right": q}, Pose(step * 1e-4 - 1, 0.1, heading, True, 0.1, 0.01), 0.01)
        assert not envelope.arm_breaches("left", q, world, "near")
        assert not envelope.arm_breaches("left", RAISED, world, "far")
        assert not indoors.arm_breaches("left", q, world, "near")
        assert not envelope.base_breaches((world.pose.x, 0.1, heading), world)
        assert bool(measured) == (step == 0)
        measured.clear()


def test_no_link_moves_further_than_its_travel_or_leaves_the_robots_radius():
    rng, body = random.Random(4), XLEROBOT.body
    for trial in range(120):
        a = random_joints(rng)
        b = [angle + rng.uniform(-0.2, 0.2) * (joint == trial % 6) for joint, angle in enumerate(a)]
        pairs = list(zip(oracle.links(XLEROBOT, "left", a), oracle.links(XLEROBOT, "left", b), strict=True))
        moved_m = max(math.dist(p[i : i + 3], q[i : i + 3]) for p, q in pairs for i in (0, 3))
        assert moved_m <= travel_m(a, b) == travel_m(b, a) <= 0.5 * math.dist(a, b)
        mount = body.arms["left"].mount_m
        for end, radius_m in ((p[i : i + 3], p[6]) for p, _ in pairs for i in (0, 3)):
            assert max(math.dist(end[:2], mount[:2]), abs(end[2] - mount[2])) + radius_m < 0.55
    for robot in ROBOTS.values():
        assert Envelope(robot, Grant("g")).radius_m == approx(oracle.radius_m(robot))


def test_what_is_held_moves_no_further_than_its_pace_allows():
    rng, body, paces = random.Random(5), XLEROBOT.body, []
    for trial in range(120):
        a, world = random_joints(rng), PARKED._replace(loads=random_loads(rng, body))
        b = [angle + 0.01 * (joint == trial % 6) for joint, angle in enumerate(a)]
        held = [load.capsule for load in world.loads.values()]
        for p, q in zip(*(kinematics.capsules(q, (0, 0, 0), 0, held)[6:] for q in (a, b)), strict=True):
            assert max(math.dist(p[i : i + 3], q[i : i + 3]) for i in (0, 3)) <= pace(world) * travel_m(a, b)
        paces.append(pace(world))
    assert min(paces) == pace(PARKED) == 1 < max(paces) < 6


def test_what_is_grasped_or_let_go_counts_at_once_though_nothing_moves():
    x, y, z = (a + b for a, b in zip(kinematics.tip(AHEAD), XLEROBOT.body.arms["left"].mount_m, strict=True))
    envelope = Envelope(XLEROBOT, grant_with((x + 0.09, y, z, 1, 1, 2), frame="floor"))
    holding = PARKED._replace(loads={"left": Load((0.16, 0, 0, 0.16, 0, 0, 0.01), 0.07)})
    for world, expected in ((PARKED, set()), (holding, {"keep_out+held:0"}), (PARKED, set())):
        assert envelope.arm_breaches("left", AHEAD, world, "probe").keys() == expected
        assert envelope.base_breaches((0, 0, 0), world).keys() == expected


def test_the_gripper_may_be_a_millimetre_outside_its_box():
    x = kinematics.tip(AHEAD)[0]
    for outside_m, expected in ((0.0009, {}), (0.0015, {"workspace:3": approx(0.0005)})):
        grant = Grant("g", arms={"left": ArmGrant((0, -1, 0, x - outside_m, 1, 1), 1, 1)})
        assert Envelope(XLEROBOT, grant).arm_breaches("left", AHEAD, PARKED, "probe") == expected


def test_no_remembered_room_reaches_past_the_workspace():
    over = (0.1, *AHEAD[1:])
    box = (0, kinematics.tip(over)[1] + 0.0015, 0, 1, 1, 1)
    grant = Grant("g", arms={"left": ArmGrant(box, 1, 1)})
    for step in range(1, 40):
        envelope, world = Envelope(ROBOTS["so101"], grant), World({"left": AHEAD}, Pose())
        assert envelope.arm_breaches("left", (0.1 - step * 0.005, *AHEAD[1:]), world, "probe") == {}
        assert envelope.arm_breaches("left", over, world, "probe") == {"workspace:1": approx(0.0005)}


def test_an_unchanged_pose_keeps_its_room_only_while_the_base_sweeps_no_further():
    envelope = Envelope(XLEROBOT, grant_with((0.7, -1, 0, 1, 1, 1), frame="floor"))
    for sweep_m, broken in ((0.0, False), (0.0, False), (0.5, True)):
        found = envelope.arm_breaches("left", AHEAD, PARKED._replace(sweep_m=sweep_m), "probe")
        assert bool(found) == broken


def test_only_a_keep_out_on_the_floor_needs_the_pose():
    box = (5, 5, 5, 6, 6, 6)
    assert [Envelope(XLEROBOT, grant_with(box, frame=f)).needs_pose for f in ("robot", "floor")] == [
        False,
        True,
    ]


def test_each_refusal_names_its_bound():
    envelope = Envelope(XLEROBOT, grant_with((0,) * 6, (1,) * 6))
    for key, text in (
        ("workspace:", 'grant.workspace: It would take its gripper outside the workspace box of grant "g".'),
        ("keep_out:1", 'grant.keep_out: It would come too close to keep-out [zone 1] of grant "g".'),
        ("area:", 'grant.floor_area: It would leave the floor area of grant "g".'),
        ("arm:right", "collision.arm: It would hit the right arm."),
        ("self:upper arm", "collision.self: It would hit its own upper arm."),
        ("self+held:base", "collision.self: It would knock what is held against its own base."),
        ("arm+held:left", "collision.arm: It would knock what is held against the left arm."),
        ("other+held:left", "collision.arm: It would hit what the left arm holds."),
        (
            "keep_out+held:0",
            'grant.keep_out: It would bring what is held too close to keep-out [zone 0] of grant "g".',
        ),
        ("body:mast: top", "collision.body: It would hit the mast: top."),
    ):
        assert str(envelope.refusal(key, "It would")) == text
    lost = Envelope(ROBOTS["lost"], Grant("g")).refusal("arm:right", "It would")
    assert lost.detail == "It would hit the right arm, which could be in many places until it is calibrated."


def test_doubt_widens_the_margin_of_a_keep_out_the_other_arm_and_driving():
    beside = grant_with((0.3, 0.23, 0, 0.6, 0.5, 2))
    on_the_right = grant_with((0.2, -0.6, 0, 0.6, -0.3, 2), frame="floor")
    for name, expected in (("xlerobot", set()), ("swept", {"keep_out:0"})):
        assert Envelope(ROBOTS[name], beside).arm_breaches("left", AHEAD, PARKED, "probe").keys() == expected
    for name, expected in (("xlerobot", False), ("lost", True)):
        assert (
            bool(Envelope(ROBOTS[name], Grant("g")).arm_breaches("left", AHEAD, PARKED, "probe")) == expected
        )
        assert bool(Envelope(ROBOTS[name], on_the_right).base_breaches((0, 0, 0), PARKED)) == expected


def test_a_callers_grant_is_always_cut_to_the_ceiling():
    greedy = grant_with((0,) * 6, skills=frozenset("*"), grippers={"left": 99.0})
    grant = Envelopes(XLEROBOT).get(msgspec.msgpack.encode(greedy)).grant
    assert (grant.skills, grant.grippers, grant.keep_out) == ({"move_arm"}, {}, greedy.keep_out)
    with pytest.raises(msgspec.DecodeError):
        Envelopes(XLEROBOT).get(b"\x01")


def test_a_new_ceiling_also_cuts_the_grants_already_seen():
    envelopes, packed = Envelopes(XLEROBOT), msgspec.msgpack.encode(Grant("g", skills=frozenset("*")))
    first = envelopes.get(packed)
    assert envelopes.within(None).get(packed) is first
    assert envelopes.within(Grant("new", skills=frozenset({"observe"}))).get(packed).grant.skills == {
        "observe"
    }
    assert envelopes.within(None).get(packed).grant.skills == {"move_arm"}


def test_only_the_latest_grants_are_kept():
    envelopes, packed = Envelopes(XLEROBOT), [msgspec.msgpack.encode(Grant(str(i))) for i in range(33)]
    first = [envelopes.get(grant) for grant in packed]
    assert [envelopes.get(grant) for grant in packed[1:]] == first[1:]
    assert envelopes.get(packed[0]) is not first[0]


def test_a_motion_that_began_outside_may_go_two_millimetres_deeper_and_never_regains_ground():
    allowance = allowance_for({"a": 0.05, "b": 0.01})
    assert allowance == approx({"a": 0.052, "b": 0.012})
    assert worsened(allowance, allowance) is None
    assert worsened({"a": 0.05, "b": 0.0121}, allowance) == "b"
    assert worsened({"c": 1e-9}, allowance) == "c"
    assert allowance_for({"a": 0.051}, allowance) == approx({"a": 0.052})
    assert allowance_for({"a": 0.02}, allowance) == approx({"a": 0.022})


def test_a_motion_that_ends_outside_must_have_come_closer():
    start = {"a": 0.01, "b": 0.05}
    assert no_way_back({}, {}) is no_way_back(start, {}) is None
    assert no_way_back(start, {"a": 0.01, "b": 0.0494}) is None
    assert no_way_back(start, {"a": 0.01, "b": 0.0496}) == "b"
    assert no_way_back({"a": 0.05, "b": 0.01}, {"a": 0.05, "b": 0.01}) == "a"
    assert no_way_back(start, {"a": 0.011}) == "a"
    assert no_way_back(start, {"c": 0.001}) == "c"
    assert no_way_back({"a": 0.001}, {"a": 0.0005}) is None


def test_what_is_held_past_a_bound_need_only_go_no_deeper():
    held = {"keep_out+held:0": 0.01}
    assert no_way_back(held, {"keep_out+held:0": 0.0119}) is None
    assert no_way_back(held, {"keep_out+held:0": 0.0121}) == "keep_out+held:0"
    assert no_way_back(held | {"a": 0.01}, {"a": 0.01}) == "a"
    assert no_way_back({"body:x+held": 0.01}, {"body:x+held": 0.01}) == "body:x+held"
    assert no_way_back({"body:x+held:y": 0.01}, {"body:x+held:y": 0.01}) == "body:x+held:y"
