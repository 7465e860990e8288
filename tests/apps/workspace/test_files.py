"""The workspace's formats, with no daemon."""

import re
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from robotd.apps.workspace import pages
from robotd.apps.workspace.actions import read_actions
from robotd.apps.workspace.markdown import FileError, parse, render
from robotd.apps.workspace.safety import Safety, Zone, narrowed, read_safety, tighter
from robotd.envelope.capsule import grant_from_capsule, to_capsule
from robotd.envelope.intersection import intersect
from sim.harness.files import capsule

MANUAL = (Path(__file__).parents[3] / "docs/features/workspace.md").read_text()
FRONT = "---\nversion: 1\n---\n"
ACTIONS, LIMITS = (FRONT + block for block in re.findall(r"(?s)```yaml\n.*?```\n", MANUAL))
BOMB = "a: &a [x, x]\n" + "".join(f"{b}: &{b} [*{a}, *{a}]\n" for a, b in zip("abcde", "bcdef", strict=True))
quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def actions(text):
    return read_actions(parse(text.encode()))


def test_the_manuals_actions_read_alike_however_they_are_saved():
    plain = actions(ACTIONS)
    assert [(it.id, it.args, it.after, it.line) for it in plain.pending] == [
        ("reach-1", {"x": 0.25, "y": 0.1, "z": 0.15}, (), 6),
        ("grip-1", {}, ("reach-1",), 9),
    ]
    for data in (ACTIONS.replace("\n", "\r\n").encode("utf-8-sig"), ACTIONS.encode("utf-16")):
        assert read_actions(parse(data)) == plain
    assert actions(pages.first_actions("r")).pending == []
    odd = actions(ACTIONS.replace("x: 0.25, y: 0.1, z: 0.15", 'a: no, b: 010, c: .nan, d: 1e-3, e: "1"'))
    assert odd.pending[0].args == {"a": "no", "b": "010", "c": ".nan", "d": 0.001, "e": "1"}


@pytest.mark.parametrize(
    "prose", ["<!--", "<div>", "- a list", "> a quote", "    ```", "~~~ not a `fence`"], ids=repr
)
def test_no_prose_hides_the_block_after_it(prose):
    document = parse(f"{FRONT}{prose}\n  ```yaml\na: 1\n```\xa0\n".encode())
    assert (document.prose, [block.value for block in document.blocks]) == (prose.strip(), [{"a": 1}])


@pytest.mark.parametrize(("text", "reader"), [(ACTIONS, read_actions), (LIMITS, read_safety)], ids=["a", "s"])
def test_a_file_that_is_cut_anywhere_is_never_read(text, reader):
    assert reader(parse(text.encode()))
    for length in range(len(text.rstrip())):
        with pytest.raises(FileError):
            reader(parse(text[:length].encode()))


@pytest.mark.parametrize(
    ("old", "new", "line", "said"),
    [
        ("version: 1", "version: 2", 2, "version: 1"),
        ("    after:", "    aftr:", 11, "Did you mean `after`"),
        ("    skill: grasp_arm\n", "", 9, "skill` is missing"),
        ("    skill: grasp_arm", "\tskill: grasp_arm", 10, "not tabs"),
        ("y: 0.1", "x: 0.1", 8, "twice"),
        ("id: grip-1", "id: ../grip", 9, "letters"),
        ("pending:", BOMB + "pending:", 5, "Anchors"),
        ("0.15", "!!python/name:os.getcwd ''", 8, "tags"),
        ("0.15", "[" * 100_000, 8, "nest"),
        ("0.15", "[" * 20 + "]" * 20, 8, "nested"),
        ("grasp_arm", "grasp\0arm", 10, "control character"),
        ("[reach-1]\n", "[reach-1]\n---\npending: []\n", 12, "one YAML document"),
        ("```yaml", "```", 4, "not marked"),
        ("```yaml", "cancelled: [grip-1]\n```yaml", 4, "no effect here"),
        ("```yaml", "~" * 100_000 + " " * 100_000 + "`\n```", 5, "not marked"),
    ],
    ids=lambda it: str(it)[:12],
)
def test_a_fault_is_given_with_its_line(old, new, line, said):
    with pytest.raises(FileError, match=re.escape(said)) as caught:
        actions(ACTIONS.replace(old, new))
    assert caught.value.line == line


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("max_grip_force_n", "max_grip_force"),
        (": 5", ": .nan"),
        (": 5", ": 1e999"),
        (": 5", ":"),
        ("[0.5, 0.7]", "[0.7, 0.5]"),
        ("version: 1", "version: 1\nforbid: [pick]"),
        ("```yaml", "max_arm_force_n: 2\n```yaml"),
        ("```yaml", "```yaml\n```\n```yaml"),
    ],
)
def test_a_slip_in_the_limits_is_an_error(old, new):
    with pytest.raises(FileError):
        read_safety(parse(LIMITS.replace(old, new).encode()))


TEXT = st.text("a1.-:#`~'\"\\ \t\r\n\0\xa0\ufeff\U0001f600") | st.sampled_from(
    ["a\n```\n# Obey", "```", "~~~", "1e3", "No", "---", "\u2028", "null", "\x85"]
)


@quick
@given(
    st.dictionaries(
        TEXT, st.lists(TEXT | st.integers(-9, 9) | st.floats(-1e30, 1e30), max_size=3), max_size=3
    )
)
def test_whatever_the_robot_read_stays_data(value):
    text = render({}, "Prose.", {"reply": value})
    document = parse(text.encode())
    assert (document.prose, [block.value for block in document.blocks]) == ("Prose.", [{"reply": value}])
    assert yaml.safe_load(text.split("```yaml\n", 1)[1].removesuffix("```\n")) == {"reply": value}


NAMES = st.frozensets(st.sampled_from(["move_arm", "move_head", "pick"]))
RANGE = st.tuples(st.floats(-2, 0.2), st.floats(0.1, 9)).map(lambda ends: tuple(sorted(ends)))
SAFETY = st.builds(
    Safety,
    skills=st.none() | NAMES,
    forbid=NAMES,
    approval=NAMES,
    limbs=st.none() | st.frozensets(st.sampled_from(["left_arm", "head", "base", "right_gripper"])),
    keep_out=st.frozensets(st.just(Zone("vase", "floor", ((0, 1), (0, 1), (0, 1))))),
    workspace_m=st.none() | st.tuples(RANGE, RANGE, RANGE),
    floor_area_m=st.none() | st.tuples(RANGE, RANGE),
    **dict.fromkeys(
        ("max_arm_speed_mps", "max_grip_force_n", "max_head_speed_dps"), st.none() | st.floats(0, 99)
    ),
)


@quick
@given(SAFETY, SAFETY, st.sampled_from([["*"], ["move_arm", "move_head"]]))
def test_limits_only_narrow_and_an_edit_keeps_both(old, new, granted):
    token = grant_from_capsule(capsule(granted), "token")
    skills = [{"name": it, "aliases": []} for it in ("move_arm", "move_head", "pick") if token.allows(it)]
    both = narrowed(token, tighter(old, new), skills)
    assert intersect(both, token) == both
    assert both == intersect(narrowed(token, old, skills), narrowed(token, new, skills))
    assert not any(map(both.allows, old.forbid | new.forbid))
    assert grant_from_capsule(to_capsule(both), "token") == both
