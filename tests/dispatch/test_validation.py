"""Bad input is turned away with the field's name, before anything else sees it."""

import json
from typing import get_args

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from robotd.dispatch.ports import Rejected
from robotd.dispatch.replies import Problem, as_reply, encode
from robotd.dispatch.validation import MAX_BODY_BYTES, parse, validate
from robotd.gateway.catalog import built_in

GOOD = {
    "move_arm": {"x": 0.2, "y": 0, "z": 0.2},
    "move_arm_joints": {"joints": {"wrist_roll": 1}},
    "apply_action": {"action": {"x.vel": 0}},
    "speak": {"text": "Hello."},
    "record_episode": {"dataset": "cups", "task": "Lift."},
    **{skill: {"name": "lift"} for skill in ("run_policy", "policy_action")},
    "move_head": {"pan": 0, "tilt": 0},
    "set_gripper": {"position": 50},
    "move_base": {"x": 1, "y": 1},
    "transform_to_arm": {"x": 1, "y": 1, "z": 1},
    "place": {"surface": "table", "x": 1, "y": 1},
    **{skill: {"name": "cup"} for skill in ("locate_object", "detect_grasps", "pick")},
    **{skill: {"name": "wave"} for skill in ("teach_start", "teach_replay", "teach_delete")},
}
NUMBERS = [
    (skill.name, field.name)
    for skill in built_in()
    for field in msgspec.structs.fields(skill.arguments)
    if "float" in repr((field.type, get_args(field.type))) and "dict[" not in repr(field.type)
]


def accept(skill, body):
    return validate(parse(body), built_in().find(skill).arguments, skill)


def rejection(skill, body):
    with pytest.raises(Rejected) as caught:
        accept(skill, body)
    return caught.value


@pytest.mark.parametrize(("skill", "field"), NUMBERS)
def test_every_number_of_every_skill_refuses_what_is_not_a_finite_number(skill, field):
    template = json.dumps(GOOD.get(skill, {}) | {field: "VALUE"})
    good = 3.0 if field == "force" else 0.1
    assert getattr(accept(skill, template.replace('"VALUE"', str(good)).encode()), field) == good
    for bad in ("NaN", "Infinity", "-Infinity", "1e999", "1e300", "9" * 5000, "true", '"0.1"', "[1]", "{}"):
        rejected = rejection(skill, template.replace('"VALUE"', bad).encode())
        assert (rejected.status, rejected.code) == (400, "request.argument"), bad
        assert f"`{field}`" in rejected.detail


@pytest.mark.parametrize("skill", [skill.name for skill in built_in()])
def test_an_unknown_argument_is_named(skill):
    assert "`sped`" in rejection(skill, json.dumps(GOOD.get(skill, {}) | {"sped": 1}).encode()).detail


@pytest.mark.parametrize(
    ("skill", "body", "named"),
    [
        ("move_arm", '{"x":0.2,"z":0.2}', "`y`"),
        ("move_arm", '{"x":null,"y":0,"z":0.2}', "`x`"),
        ("move_arm", '{"x":0.2,"y":0,"z":0.2,"x":9}', "`x` is given twice"),
        ("move_arm", '{"x":0.2,"y":0,"z":0.2,"speed":0}', "`speed`"),
        ("move_arm", '{"x":0.2,"y":0,"z":0.2,"wait":"no"}', "`wait`"),
        ("move_arm_joints", '{"joints":{"elbow":3}}', "Did you mean `elbow_flex`?"),
        ("move_arm_joints", '{"joints":{"elbow_flex":NaN}}', "`joints.elbow_flex`"),
        ("move_arm", '{"x":0.2,"y":0,"z":0.2,"speed":5e-324}', "`speed`"),
        ("move_head", '{"pan":9,"tilt":0,"speed":5e-324}', "`speed`"),
        ("move_base", '{"x":2,"y":1,"speed":1e-9}', "`speed`"),
        ("grasp_arm", '{"force":-1}', "`force`"),
        ("read_joints", r'{"arm":"\ud800"}', "`arm`"),
        ("read_joints", r'{"arm":"\u001b[2J"}', "`arm`"),
        ("read_joints", r'{"arm":"left\n"}', "`arm`"),
        ("read_joints", "[]", "JSON object"),
        ("read_joints", '{"arm":', "invalid JSON"),
    ],
)
def test_the_fault_is_named(skill, body, named):
    rejected = rejection(skill, body.encode())
    assert rejected.status == 400
    assert named in rejected.detail
    assert rejected.detail.isprintable()


def test_what_existing_clients_send_is_accepted():
    assert accept("read_joints", b"").arm == "left"
    assert accept("read_joints", b'\xef\xbb\xbf{"arm":"right"}\r\n').arm == "right"
    assert accept("move_to", b'{"x":0.2,"y":0,"z":0.1,"rx":0,"ry":0,"rz":1.5}').z == 0.1


def test_nesting_is_allowed_to_32_levels_and_no_further():
    def nested(levels):
        return b'{"x":' + b"[" * (levels - 1) + b"]" * (levels - 1) + b"}"

    assert parse(nested(32))
    for levels in (33, 400_000):
        rejected = rejection("move_arm", nested(levels))
        assert (rejected.status, rejected.code) == (400, "request.too_deep")
        assert "`x`" in rejected.detail


def test_brackets_inside_text_are_not_nesting():
    assert parse(json.dumps({"text": '\\"[' * 5000}).encode()) == {"text": '\\"[' * 5000}


@pytest.mark.parametrize("unit", [b"[],", b"1,", b'"', b'\\"', b"9", b"\xff"])
def test_a_full_sized_body_of_junk_gets_a_short_answer(unit):
    rejected = rejection("move_arm", (b'{"x":[' + unit * MAX_BODY_BYTES)[:MAX_BODY_BYTES])
    assert rejected.status in (400, 413)
    assert len(rejected.detail) < 300


JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(st.characters(), max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=6,
)
KEYS = st.sampled_from(["x", "y", "z", "arm", "joints", "wait", "speed", "reached", '"reached', "found"])


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.sampled_from(list(built_in())), st.dictionaries(KEYS, JSON | KEYS, max_size=4))
def test_any_json_is_accepted_or_rejected_and_never_reads_as_success(skill, arguments):
    try:
        assert isinstance(accept(skill.name, json.dumps(arguments).encode()), skill.arguments)
    except Rejected as rejected:
        body = encode(as_reply(Problem(rejected.detail, rejected.code, rejected.detail)))
        assert b'"reached"' not in body
        assert b'"found"' not in body


@pytest.mark.parametrize("word", ["reached", "found", "error"])
def test_a_name_cannot_forge_what_lex_searches_for(word):
    reply = {"outcome": "denied", "detail": f'keep-out "{word}', "busy": {word: word}, "path": f'\\"{word}'}
    body = encode(reply)
    assert f'"{word}"'.encode() not in body
    assert json.loads(body) == reply


def test_success_and_failure_still_say_so():
    assert encode({"outcome": "reached", "detail": "ok"}) == b'{"outcome":"reached","detail":"ok"}'
    assert encode({"error": "no"}) == b'{"error":"no"}'
