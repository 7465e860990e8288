"""The oracle reads the capsules as they were written, and shares no code with `intersect`."""

import random
from collections import Counter

from robotd.envelope.capsule import grant_from_capsule, to_capsule
from robotd.envelope.intersection import intersect
from robotd.gateway.catalog import built_in
from tests.authority.desk import Desk

SPELLINGS = {"move_arm": ["move_arm", "move_to"], "grasp_arm": ["grasp_arm", "grasp"], "observe": ["observe"]}
WORDS = ["*", *(word for words in SPELLINGS.values() for word in words)]
BUDGETS = ["wall_clock_secs", "max_commands", "max_money_cents", "max_api_calls"]
SIDES = ["left", "right"]


def some_capsule(rng):
    def ranges(count):
        return [sorted([rng.choice([0, 0, 0, 1, 3]), rng.choice([1, 3, 4, 4, 4])]) for _ in range(count)]

    def amount():
        return rng.randint(0, 4)

    def most(names):
        return [name for name in names if rng.random() < 0.85]

    actuation = {
        "skills": rng.sample(WORDS, rng.randint(1, 4)),
        "approval": rng.sample(WORDS, rng.choice([0, 0, 0, 1])),
        "arms": {
            side: {"workspace_m": ranges(3), "max_velocity_mps": amount(), "max_force_n": amount()}
            for side in most(SIDES)
        },
        "grippers": {side: {"max_grip_force_n": amount()} for side in most(SIDES)},
        "bases": {name: {"floor_area_m": ranges(2), "max_speed_mps": amount()} for name in most(["base"])},
        "keep_out": [
            {"name": "zone", "frame": rng.choice(["robot", "floor"]), "box_m": ranges(3)}
            for _ in range(rng.randint(0, 1))
        ],
    }
    if most(["head"]):
        actuation["head"] = {"pan_deg": ranges(1)[0], "tilt_deg": ranges(1)[0], "max_speed_dps": amount()}
    return {
        "actuation": actuation,
        "budget": {key: amount() for key in rng.sample(BUDGETS, rng.randint(0, 2))},
    }


def verdicts(capsule, side, skill, frame, budget, point, a, b):
    def inside(*ranges):
        ends = [(r["min"], r["max"]) if isinstance(r, dict) else r for r in ranges]
        return all(low <= at <= high for (low, high), at in zip(ends, point, strict=False))

    given = capsule["actuation"]
    arm, gripper = given["arms"].get(side), given["grippers"].get(side)
    base, head, names = given["bases"].get("base"), given.get("head"), {"*", *SPELLINGS[skill]}
    return {
        "skill": names & set(given["skills"]),
        "unasked": not names & set(given["approval"]),
        "arm": arm
        and inside(*arm["workspace_m"])
        and a <= arm["max_velocity_mps"]
        and b <= arm["max_force_n"],
        "gripper": gripper and a <= gripper["max_grip_force_n"],
        "base": base and inside(*base["floor_area_m"]) and a <= base["max_speed_mps"],
        "head": head and inside(head["pan_deg"], head["tilt_deg"]) and a <= head["max_speed_dps"],
        "place": not any(zone["frame"] == frame and inside(*zone["box_m"]) for zone in given["keep_out"]),
        "spend": a <= capsule.get("budget", {}).get(budget, a),
    }


def compare(rng, grant, parts, seen):
    """Both ways, so that a grant which forbids everything cannot pass."""
    whole = to_capsule(grant)
    for _ in range(25):
        probe = [rng.choice(list(options)) for options in (SIDES, SPELLINGS, ["robot", "floor"], BUDGETS)]
        probe += [[rng.randint(0, 8) / 2 for _ in range(3)], rng.randint(0, 3), rng.randint(0, 3)]
        each = [verdicts(part, *probe) for part in parts]
        for kind, allowed in verdicts(whole, *probe).items():
            assert bool(allowed) == all(one[kind] for one in each), (kind, probe, parts)
            seen[kind, bool(allowed)] += 1


def load(capsule):
    return grant_from_capsule(capsule, "part")


def test_an_intersection_allows_exactly_what_every_part_allows():
    rng, seen = random.Random(1), Counter()
    for _ in range(150):
        parts = [some_capsule(rng) for _ in range(rng.randint(2, 4))]
        grants = [built_in().canonical(load(part)) for part in parts]
        while len(grants) > 1:
            rng.shuffle(grants)
            grants.append(intersect(grants.pop(), grants.pop()))
        compare(rng, grants[0], parts, seen)
    assert len(seen) == 16 and min(seen.values()) >= 20


def test_a_chain_allows_exactly_what_every_link_and_todays_ceiling_allow(tmp_path):
    rng, seen = random.Random(2), Counter()
    with Desk(tmp_path) as desk:
        made = []
        for _ in range(15):
            ceiling = some_capsule(rng)
            desk.ceiling = built_in().canonical(load(ceiling))
            desk.restart()
            by, links, least_s = desk.operator, [], float("inf")
            for _ in range(4):
                links, ttl_s = [*links, some_capsule(rng)], rng.randint(1, 1000)
                token, least_s = desk.issue(load(links[-1]), ttl_s, by).token, min(least_s, ttl_s)
                by = desk.who(token)
                assert by.expires_s == desk.up_s + least_s
                made.append((token, links))
            for token, links in made[-8:]:
                compare(rng, desk.who(token).grant, [*links, ceiling], seen)
    assert len(seen) == 16 and min(seen.values()) >= 10
