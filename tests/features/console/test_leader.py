"""From poses and buttons to actions. The page's own modules run in Chromium, with no daemon and no WebXR."""

import math

import msgspec
import numpy as np
import pytest

from robotd.body.description_file import load_description
from robotd.envelope.capsule import grant_from_capsule, to_capsule
from robotd.envelope.grant import BRISKEST_DPS
from robotd.features.console.feature import ConsoleFeature
from sim.harness.files import capsule

pytestmark = [pytest.mark.realtime, pytest.mark.heavy]

START = {
    "x": 0.25,
    "y": 0.0,
    "z": 0.2,
    "pitch": 30,
    "roll": -80,
    "gripper": 40,
    "tilt": 10,
    "positions": [0, 13],
}
# WebXR's axes.
RIGHT, UP, BACK = (1, 0, 0), (0, 1, 0), (0, 0, 1)
PLAY = """async ({robot, scale, steps, start}) => {
  const [{Leader}, {heading, tracked}] = await Promise.all([import("/leader.js"), import("/frames.js")]);
  const leader = new Leader(robot, scale);
  return steps.map(({seconds = 0.1, known = true, let_go, ...hands}) => {
    if (let_go) leader.letGo();
    const input = Object.entries(hands).map(([side, hand]) => [side, {...hand, pose: tracked(hand.pose)}]);
    return leader.step({...Object.fromEntries(input), forward: heading}, seconds, () => known ? start : null);
  });
}"""
COUNT = """async ({frames, granted}) => {
  const tally = new (await import("/tally.js")).Tally();
  for (const [limb, code, count] of frames) for (let i = 0; i < count; i++) tally.count(limb, code);
  return tally.verdict(granted);
}"""


@pytest.fixture(scope="module")
def page(browser):
    def serve(route):
        if name := route.request.url.rpartition("/")[2]:
            route.fulfill(path=ConsoleFeature.WEB / "headset" / name)
        else:
            route.fulfill(body="", content_type="text/html")

    page = browser.new_page()
    page.route("**/*", serve)  # so nothing is asked of the network
    page.goto("http://localhost/")
    yield page
    page.close()


def ceiling(**grant):
    return to_capsule(grant_from_capsule(capsule(**grant), "ceiling"))


@pytest.fixture
def play(page):
    """Every control is first seen released, as the first step has it posed."""

    def played(*steps, body="xlerobot", grant=None, scale=1, yaw_deg=0):
        robot = {
            "body": msgspec.to_builtins(load_description(body)),
            "ceiling": {"grant": grant or ceiling()},
        }
        robot["body"]["arms"]["left"]["mount_yaw_rad"] = math.radians(yaw_deg)
        first = {side: hand() | {"pose": steps[0].get(side, hand())["pose"]} for side in ("left", "right")}
        given = {"robot": robot, "scale": scale, "steps": [first, *steps], "start": START}
        return page.evaluate(PLAY, msgspec.json.decode(msgspec.json.encode(given)))[1:]

    return played


def hand(at=(0, 0, 0), turns=(), guessed=False, **controls):
    """Each of `turns` is (axis, degrees), about the hand's own axis as it then lies."""
    w, v = 1.0, np.zeros(3)
    for axis, degrees in turns:
        c, s = math.cos(math.radians(degrees) / 2), math.sin(math.radians(degrees) / 2) * np.array(axis)
        w, v = float(w * c - v @ s), w * s + c * v + np.cross(v, s)
    transform = {
        "position": dict(zip("xyz", at, strict=True)),
        "orientation": dict(zip("xyzw", [*v.tolist(), w], strict=True)),
    }
    released = {"trigger": 0, "close": 0, "open": 0, "stick": [0, 0]}
    return released | controls | {"pose": {"transform": transform, "emulatedPosition": guessed}}


def left(*arguments, **controls):
    return {"left": hand(*arguments, **{"trigger": 1} | controls)}


def change(step):
    """Of x, y, z, pitch and roll."""
    values = step["actions"]["left_arm"].values()
    return pytest.approx([now - was for now, was in zip(values, START.values(), strict=False)], abs=1e-6)


def limbs(steps):
    return [sorted(step["actions"]) for step in steps]


@pytest.mark.parametrize(
    ("turns", "options", "expected"),
    [
        ([], {}, [0.03, -0.01, 0.02]),
        ([], {"scale": 0.5}, [0.015, -0.005, 0.01]),
        ([], {"yaw_deg": 90}, [-0.01, -0.03, 0.02]),
        ([(UP, 90)], {}, [-0.01, -0.03, 0.02]),
        ([(UP, 90), (RIGHT, -90)], {}, [-0.01, -0.03, 0.02]),  # a phone that lies flat
        ([(RIGHT, -40), (BACK, 90)], {}, [0.03, -0.01, 0.02]),
    ],
)
def test_a_gripper_goes_as_the_hand_has_gone_since_the_press(play, turns, options, expected):
    pressed, moved = play(left((1, 1, 1), turns), left((1.01, 1.02, 0.97), turns), **options)
    assert change(pressed) == [0] * 5
    assert change(moved) == [*expected, 0, 0]


@pytest.mark.parametrize("held", [[], [(UP, 140)], [(RIGHT, -80)], [(UP, -60), (RIGHT, 30)]])
def test_the_wrist_dips_and_rolls_however_the_hand_was_held(play, held):
    turns = [], [(RIGHT, -25)], [(BACK, 40)], [(RIGHT, -25), (BACK, 40)], [(UP, 20)]
    steps = play(*(left(turns=held + more) for more in turns))
    expected = (0, 0), (25, 0), (0, 40), (25, 40), (0, 0)
    assert [change(step) for step in steps] == [[0, 0, 0, *angles] for angles in expected]


def test_a_roll_past_half_a_turn_does_not_flip(play):
    steps = play(*(left(turns=[(BACK, degrees)]) for degrees in (0, 100, 170, 200)))
    assert change(steps[-1]) == [0, 0, 0, 0, 200]


def test_the_hand_counts_from_the_press_while_the_arm_is_awaited(play):
    waiting, begun = play(left() | {"known": False}, left((0, 0.02, 0)))
    assert waiting["actions"] == {"left_arm": None}
    assert change(begun) == [0, 0, 0.02, 0, 0]


@pytest.mark.parametrize(
    "fault",
    [
        {},
        left(guessed=True),
        left((None, 0, "far")),
        left((0.5, 0, 0)),
        left(turns=[(UP, 170)]),
        left() | {"seconds": 0.6},
    ],
    ids=["gone", "guessed", "not a number", "jumped", "spun", "no frames"],
)
def test_lost_tracking_lets_go_until_each_control_is_pressed_anew(play, fault):
    everything = left(close=1, stick=[0, 1])
    if fault:
        fault = fault | {"left": everything["left"] | {"pose": fault["left"]["pose"]}}
    steps = play(
        everything, fault, everything, everything, left(trigger=0, close=1, stick=[0, 1]), everything
    )
    assert limbs(steps) == [["base", "left_arm", "left_gripper"], [], [], [], [], ["left_arm"]]
    assert [step["lost"] for step in steps] == [False, True, False, False, False, False]


def test_one_lost_controller_leaves_the_other_leading(play):
    both = left() | {"right": hand(trigger=1)}
    assert limbs(play(both, left(), both, both | {"let_go": True})) == [
        ["left_arm", "right_arm"],
        ["left_arm"],
        ["left_arm"],
        [],
    ]


def test_a_trigger_that_wavers_keeps_its_hold(play):
    steps = play(*(left(trigger=value) for value in (0.5, 0.7, 0.5, 0.3, 0.5)))
    assert limbs(steps) == [[], ["left_arm"], ["left_arm"], [], []]


def test_a_jaw_moves_only_while_its_button_is_held(play):
    presses = {}, {"close": 0.1}, {"close": 0.6}, {"close": 1}, {"close": 1}, {"close": 1}, {}, {"open": 1}
    steps = play(*(left(**press) for press in presses))
    jaws = [step["actions"].get("left_gripper", {}).get("left_arm_gripper.pos") for step in steps]
    assert jaws == pytest.approx([None, None, 32.5, 17.5, 2.5, 0, None, 55])


def test_sticks_ask_only_for_what_the_base_can_do(play):
    sticks = ([0.1, 0.1], [0, 0]), ([0, 1], [0, 0]), ([1, 0], [0, 0]), ([0, 0], [-1, 0])
    steps = [{"left": hand(stick=one), "right": hand(stick=other)} for one, other in sticks]

    def speeds(body):
        return [list(step["actions"].get("base", {}).values()) for step in play(*steps, body=body)]

    turn = pytest.approx(math.degrees(0.5))
    assert speeds("xlerobot") == [[], [0.15, 0, 0], [0, 0, pytest.approx(-math.degrees(0.5))], [0, 0, turn]]
    assert speeds("lekiwi") == [[], [0.15, 0, 0], [0, -0.15, 0], [0, 0, turn]]
    assert speeds("so101") == [[]] * 4


def test_the_head_tilts_in_lerobots_degrees_as_far_as_the_ceiling(play):
    steps = play(*[{"right": hand(stick=[0, 1])}] * 12)
    assert [steps[n]["actions"] for n in (0, -1)] == [{"head": {"head_motor_2.pos": at}} for at in (9.5, -22)]


def test_a_limb_that_is_not_granted_is_never_asked_for(play):
    grant = ceiling()
    grant["actuation"] |= {"grippers": {}, "bases": {}, "head": None}
    everything = left(close=1, stick=[0, 1]) | {"right": hand(stick=[0, 1])}
    assert limbs(play(everything, grant=grant)) == [["left_arm"]]


def test_either_hand_leads_an_only_arm_but_not_both(play):
    one, both = {"left": hand(), "right": hand(trigger=1)}, left() | {"right": hand(trigger=1)}
    steps = play(one, both, left(), body="so101")
    assert list(steps[0]["actions"]["left_arm"]) == ["ee.x", "ee.y", "ee.z", "ee.pitch", "wrist_roll.pos"]
    assert limbs(steps[1:]) == [[], []]


def test_a_session_is_told_of_limits_only_past_one_frame_in_twenty(page):
    def verdict(*frames):
        return page.evaluate(
            COUNT, {"frames": [list(it) for it in frames], "granted": ceiling()["actuation"]}
        )

    free = ("left_arm", None, 95)
    assert verdict() is None
    assert verdict(free, ("left_arm", "stream.speed", 5)) is None
    assert verdict(free, ("left_gripper", "stream.speed", 50)) is None
    assert verdict(free, ("left_arm", "stream.speed", 6))["share"] == pytest.approx(6 / 101)
    assert verdict(free, ("left_arm", "stream.speed", 6), ("base", None, 100))["share"] == pytest.approx(
        6 / 101
    )


def test_a_joint_speed_that_cannot_be_raised_is_not_named(page):
    granted = ceiling()["actuation"]
    granted["arms"]["left"]["max_joint_speed_dps"] = BRISKEST_DPS
    (cause,) = page.evaluate(COUNT, {"frames": [["left_arm", "stream.speed", 1]], "granted": granted})[
        "causes"
    ]
    assert [it["key"] for it in cause["keys"]] == ["actuation.arms.left.max_velocity_mps"]


@pytest.mark.parametrize(
    ("limb", "code", "base_mps", "keys"),
    [
        ("left_arm", "stream.speed", 0.5, ["arms.left.max_joint_speed_dps", "arms.left.max_velocity_mps"]),
        ("right_arm", "grant.workspace", 0.5, ["arms.right.workspace_m"]),
        ("right_gripper", "grant.keep_out", 0.5, ["keep_out"]),
        ("base", "stream.speed", 0.1, ["bases.base.max_speed_mps"]),
        ("base", "stream.speed", 0.5, []),
        ("left_arm", "collision.self", 0.5, []),
    ],
)
def test_each_limit_names_the_keys_that_lift_it(page, limb, code, base_mps, keys):
    given = {"frames": [[limb, code, 1]], "granted": ceiling(base_mps=base_mps)["actuation"]}
    (cause,) = page.evaluate(COUNT, given)["causes"]
    assert [it["key"] for it in cause["keys"]] == [f"actuation.{key}" for key in keys]
