import copy
import functools
import json
import math
import operator
import random

import msgspec
import pytest
from msgspec.structs import replace

from robotd.authority.signing import compact_capsule
from robotd.common.errors import SetupError
from robotd.envelope.capsule import grant_from_capsule, load_grant, to_capsule
from robotd.envelope.explain import explain
from robotd.envelope.grant import ArmGrant, BaseGrant, Budget, DriverLimit, Grant, HeadGrant, KeepOut
from robotd.envelope.intersection import intersect

STOVE = {"name": "stove", "frame": "floor", "box_m": [[1, 2], [3, 4], [0, 5]]}
CAPSULE = {
    "goal": {"description": "Clear the table", "done_signal": None},
    "grant": {"filesystem": "ReadOnly", "network": "Allowlist", "exec": "None"},
    "isolation_floor": "Namespace",
    "egress": [],
    "budget": {"wall_clock_secs": 60, "max_commands": 0},
    "actuation": {
        "skills": ["move_arm", "move_base"],
        "approval": ["move_base"],
        "arms": {
            "left": {
                "workspace_m": [{"min": 0.1, "max": 0.4}, [-0.1, 0.3], [0, 0.5]],
                "max_velocity_mps": 0.25,
                "max_force_n": 12,
            }
        },
        "grippers": {"left": {"max_grip_force_n": 9}},
        "bases": {"base": {"floor_area_m": [[0, 4], [-1, 3]], "max_speed_mps": 0.2}},
        "head": {"pan_deg": [-45, 50], "tilt_deg": {"min": -10, "max": 60}, "max_speed_dps": 30},
        "keep_out": [STOVE, STOVE],
    },
}
GRANT = Grant(
    name="kitchen",
    skills=frozenset({"move_arm", "move_base"}),
    arms={"left": ArmGrant((0.1, -0.1, 0, 0.4, 0.3, 0.5), 0.25, 12)},
    grippers={"left": 9},
    base=BaseGrant((0, -1, 4, 3), 0.2),
    head=HeadGrant((-45, 50), (-10, 60), 30),
    keep_out=(KeepOut("stove", "floor", (1, 3, 0, 2, 4, 5)),),
    budget=Budget(60, 0, None, None),
    approval=frozenset({"move_base"}),
    not_enforced=("grant.filesystem", "grant.network", "grant.exec", "isolation_floor", "egress"),
)


def test_a_capsule_file_resolves_and_crosses_a_pipe(tmp_path):
    (tmp_path / "kitchen.json").write_text(json.dumps(CAPSULE))
    grant = load_grant(tmp_path / "kitchen.json")
    assert grant == GRANT == grant_from_capsule(CAPSULE, "kitchen")
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(grant), type=Grant) == grant


def test_toml_and_the_wildcard(tmp_path):
    (tmp_path / "all.toml").write_text('version = 1\n[actuation]\nskills = ["*"]\napproval = ["*"]')
    grant = load_grant(tmp_path / "all.toml")
    assert grant.allows("anything")
    assert grant.needs_approval("anything")
    assert not grant.arms


def test_what_is_not_named_is_denied():
    assert grant_from_capsule({}, "empty") == Grant("empty")
    assert not Grant("empty").allows("move_arm")
    assert [GRANT.allows(skill) for skill in ("move_arm", "move", "*")] == [True, False, False]
    assert [GRANT.needs_approval(skill) for skill in ("move_arm", "move_base")] == [False, True]


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("version", 2, "`version` is 2"),
        ("budgett", {}, "Did you mean `budget`"),
        ("budget.max_commands", -1, "`budget.max_commands` is -1"),
        ("budget.max_commands", 1.5, "whole number"),
        ("budget.wall_clock_secs", -1, "`budget.wall_clock_secs` is -1"),
        ("grant.netwrok", "None", "Did you mean `network`"),
        ("actuation.keepout", [], "Did you mean `keep_out`"),
        ("actuation.keep_out", None, "`actuation.keep_out` is null"),
        ("actuation.keep_out", [STOVE] * 257, "length <= 256"),
        ("actuation.keep_out", [STOVE | {"frame": "world"}], 'Expected "robot" or "floor"'),
        ("actuation.keep_out", [STOVE | {"name": "a\nb"}], r'keep_out\[0\].name` is "a\\nb"'),
        ("actuation.keep_out", [STOVE | {"name": " "}], "printable"),
        ("actuation.keep_out", [STOVE | {"name": "x" * 129}], "1 to 128"),
        ("actuation.keep_out", [STOVE | {"box_m": [[0, 1], [0, 1]]}], "length 3"),
        ("actuation.keep_out", [STOVE | {"box_m": [[0, 1], [0, 1], [1, 0]]}], r"box_m\[2\]` has min 1 above"),
        ("actuation.skills", "*", "Expected a list"),
        ("actuation.skills", ["move_*"], 'skills` names "move_\\*"'),
        ("actuation.approval", ["move_arm "], 'approval` names "move_arm "'),
        ("actuation.arms.Left", CAPSULE["actuation"]["arms"]["left"], 'arms` names "Left"'),
        ("actuation.arms.right", {}, "`actuation.arms.right.workspace_m` is missing"),
        ("actuation.arms.left.max_force_n", -1, "left.max_force_n` is -1"),
        ("actuation.arms.left.max_force_n", True, "is true. Expected a number"),
        ("actuation.arms.left.max_force_n", "12", "Expected a number"),
        ("actuation.arms.left.max_force_n", None, "is null"),
        ("actuation.arms.left.max_force_n", math.nan, "left.max_force_n` is nan"),
        ("actuation.arms.left.max_velocity_mps", 1e300, "max_velocity_mps"),
        ("actuation.arms.left.workspace_m", [[0, 1], [1, 0], [0, 1]], r"left.workspace_m\[1\]` has min"),
        ("actuation.grippers.left\x1b", {"max_grip_force_n": 1}, r'grippers` names "left\\x1b"'),
        ("actuation.grippers.left.max_grip_force_n", -0.1, "max_grip_force_n` is -0.1"),
        ("actuation.bases.cart", {}, "unknown key `actuation.bases.cart`"),
        ("actuation.bases.base.floor_area_m", [[1, 0], [0, 1]], r"floor_area_m\[0\]` has min"),
        ("actuation.head.pan_deg", [1, 0], "pan_deg` has min"),
        ("actuation.head.tilt_deg", {"min": 0}, "tilt_deg.max` is missing"),
    ],
)
def test_a_bad_capsule_is_explained(key, value, message):
    capsule = copy.deepcopy(CAPSULE)
    *parents, last = key.split(".")
    functools.reduce(operator.getitem, parents, capsule)[last] = value
    with pytest.raises(SetupError, match=f'^grant "kitchen": .*{message}'):
        grant_from_capsule(capsule, "kitchen")


def test_the_most_keep_outs_load_and_a_bad_name_does_not():
    boxes = [STOVE | {"name": str(index)} for index in range(256)]
    assert len(grant_from_capsule({"actuation": {"keep_out": boxes}}, "g").keep_out) == 256
    with pytest.raises(SetupError, match="its name"):
        grant_from_capsule({}, "two\nlines")


@pytest.mark.parametrize("name", ["K\xfcche", "four\xa0: chaud", "\U0001f468\u200d\U0001f527 bench"])
def test_a_keep_out_keeps_its_name_in_any_script(name):
    capsule = {"goal": {"description": None}, "actuation": {"keep_out": [STOVE | {"name": name}]}}
    assert grant_from_capsule(capsule, "g").keep_out[0].name == name


def random_grant(rng):
    """Small whole numbers, so that bounds often touch, coincide or miss."""

    def ranges(count):
        return [
            [rng.randint(0, 2), rng.randint(2, 4)] if rng.random() < 0.9 else [4, 4] for _ in range(count)
        ]

    def some(table):
        return {key: value for key, value in table.items() if rng.random() < 0.8}

    def amounts(*keys):
        return {key: rng.randint(0, 4) for key in keys}

    sides, skills = ("left", "right"), ["a", "b", "c", "*"]
    actuation = {
        "skills": rng.sample(skills, rng.randint(0, 3)),
        "approval": rng.sample(skills, rng.randint(0, 1)),
        "arms": some(
            {s: {"workspace_m": ranges(3), **amounts("max_velocity_mps", "max_force_n")} for s in sides}
        ),
        "grippers": some({side: amounts("max_grip_force_n") for side in sides}),
        "bases": some({"base": {"floor_area_m": ranges(2), **amounts("max_speed_mps")}}),
        "head": {"pan_deg": ranges(1)[0], "tilt_deg": ranges(1)[0], **amounts("max_speed_dps")},
        "keep_out": [{"name": "k", "frame": rng.choice(["robot", "floor"]), "box_m": ranges(3)}],
    }
    capsule = some({"budget": some(amounts(*Budget.__struct_fields__)), "egress": []})
    return grant_from_capsule(capsule | {"actuation": some(actuation)}, rng.choice("xyz"))


def verdicts(grant, point, amount):
    """Every kind of question that a grant answers, as True where it allows."""

    def inside(bounds):
        axes = len(bounds) // 2
        return all(bounds[i] <= point[i] <= bounds[axes + i] for i in range(axes))

    answers = [grant.allows(skill) for skill in "abcd"] + [not grant.needs_approval(s) for s in "abcd"]
    for side in ("left", "right"):
        arm = grant.arms.get(side)
        for limit in ("max_velocity_mps", "max_force_n"):
            answers.append(bool(arm) and inside(arm.workspace_m) and amount <= getattr(arm, limit))
        answers.append(amount <= grant.grippers.get(side, -1))
    base, head = grant.base, grant.head
    answers.append(bool(base) and inside(base.floor_area_m) and amount <= base.max_speed_mps)
    window = head and (head.pan_deg[0], head.tilt_deg[0], head.pan_deg[1], head.tilt_deg[1])
    answers.append(bool(head) and inside(window) and amount <= head.max_speed_dps)
    answers += [not any(k.frame == f and inside(k.box_m) for k in grant.keep_out) for f in ("robot", "floor")]
    return answers + [
        cap is None or amount <= cap for cap in msgspec.structs.astuple(grant.budget or Budget())
    ]


def test_an_intersection_allows_exactly_what_all_its_parts_allow():
    rng = random.Random(1)
    allowed = set()
    for _ in range(300):
        parts = [random_grant(rng) for _ in range(rng.randint(2, 3))]
        whole = functools.reduce(intersect, parts)
        for _ in range(20):
            request = [rng.randint(0, 4) for _ in range(3)], rng.randint(0, 4)
            expected = [all(each) for each in zip(*(verdicts(part, *request) for part in parts), strict=True)]
            assert verdicts(whole, *request) == expected
            allowed |= set(enumerate(expected))
    assert len(allowed) == 2 * len(expected)  # Every question was answered both ways.


def test_intersecting_again_changes_nothing_and_the_result_is_a_valid_capsule():
    rng = random.Random(2)
    for _ in range(300):
        a, b = random_grant(rng), random_grant(rng)
        both = intersect(a, b)
        assert intersect(a, a) == a
        assert intersect(both, a) == intersect(both, b) == both
        assert set(both.not_enforced) == {*a.not_enforced, *b.not_enforced}
        capsule = json.loads(json.dumps(to_capsule(both)))
        assert grant_from_capsule(capsule, both.name) == replace(both, not_enforced=())


def test_an_intersection_names_both_grants():
    assert intersect(GRANT, Grant("guest")).name == "kitchen & guest"
    assert intersect(Grant("tea & tea"), Grant("tea & tea")).name == "tea & tea"


def driven(**limits):
    return grant_from_capsule({"actuation": {"drivers": {"lift": limits}}}, "lent")


def test_a_drivers_limits_intersect_are_explained_and_survive_a_token():
    a = driven(height_m=[0, 1], speed=2, price=-3, doors=["a", "b"], lamps=["x"], tilt={"min": -1, "max": 1})
    b = driven(height_m=[0.5, 2], speed=1, doors=["b", "c"], force=4)
    both = driven(height_m=[0.5, 1], speed=1, price=-3, doors=["b"], lamps=[], tilt=[-1, 1], force=4)
    assert intersect(a, b) == intersect(b, a) == intersect(both, a) == both
    assert grant_from_capsule(json.loads(json.dumps(compact_capsule(both))), "lent") == both
    assert (
        "May use the driver lift within its own limits, with height_m from 0.5 to 1, speed at most 1, "
        "price at most -3, doors only b, no lamps, tilt from -1 to 1 and force at most 4."
    ) in explain(both)
    for other in (Grant("lent"), driven(height_m=[2, 3]), driven(height_m=1), driven(speed=["a"])):
        assert intersect(a, other).drivers == intersect(other, a).drivers == {}
    assert intersect(a, driven(height_m=[1, 2])).drivers["lift"]["height_m"] == DriverLimit(1, 1)


def test_claims_are_required_if_either_grant_requires_them():
    free, claimed = (Grant("a", base=BaseGrant((0, 0, 1, 1), 0.1, required)) for required in (False, True))
    assert intersect(free, claimed) == intersect(claimed, free) == claimed
    assert intersect(free, free) == free


@pytest.mark.parametrize("limit", [[1], [1, "a"], [2, 1], [1, 2, 3], "a", True, [""], {"max": 1}])
def test_a_drivers_limit_of_no_kind_is_refused(limit):
    with pytest.raises(SetupError, match=r"actuation\.drivers\.lift\.speed"):
        driven(speed=limit)
