"""The recipe file, with no daemon."""

import re
from pathlib import Path

import pytest

from robotd import recipes
from robotd.common import skill_files
from robotd.common.errors import SetupError
from robotd.gateway.catalog import Catalog
from robotd.recipes import Expectation
from sim.harness.lockstep import Lockstep

EXAMPLES = re.findall(
    r"(?s)```toml\n(.*?)```", (Path(__file__).parents[3] / "docs/features/recipes.md").read_text()
)
LOOK = EXAMPLES[0]
CHECK = 'checks = [{skill = "observe", expect = [{field = "ok", equals = true}]}]'


def calling(name, *skills):
    steps = ", ".join(f'{{skill = "{skill}"}}' for skill in skills)
    return f'version = 1\nname = "{name}"\nsummary = "A test."\nsteps = [{steps}]\n{CHECK}\n'


def problems(folder, *texts):
    for text in texts:
        (folder / f"{recipes.parse(text).name}.toml").write_text(text)
    return Catalog(Lockstep(physics=False, extra=f'recipes = "{folder}"').config).survey()[1]


def test_the_manuals_recipes_fit_the_skills_and_survive_being_written_again(tmp_path):
    assert problems(tmp_path, *EXAMPLES) == []
    for recipe in map(recipes.parse, EXAMPLES):
        assert recipes.parse(recipes.dumps(recipe)) == recipe
    assert "\xa0" in recipes.parse(LOOK.replace("Turn the", "Turn\xa0the")).summary
    assert skill_files.digest("\ufeff" + LOOK.replace("\n", "\r\n")) == skill_files.digest(LOOK)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("version = 1", "version = 2", "`version`"),
        ("version = 1", "", "`version` is missing"),
        ('"look_at"', '"../up"', "`name`"),
        ("[[checks]]", "[[chekcs]]", "`checks`"),
        ("expect = [", "# [", "could not fail"),
        (", within = 3", "", "`checks[0].expect[0]`"),
        ("within = 3", 'within = "3"', "`checks[0].expect[0].within`"),
        ('pan = "$pan"', 'pan = "$pun"', "`$pun`"),
        ("tilt = 10", "tilt = nan", "finite"),
        ("tilt = 10", "wait = false", "`steps[0].args.wait`"),
        ("default = 20", "default = 99", "`parameters.pan.default`"),
        ("min = -60", "min = 61", "`parameters.pan`"),
        ('"number"', '"string"', "`parameters.pan`"),
        ('skill = "move_head"', 'skill = "move_head"\nid = "pan"', "taken"),
        ("# look_at.toml", "#" * 20_000, "16 KiB"),
        ("tilt = 10", "tilt = " + "[" * 2000, "nested"),
    ],
    ids=lambda it: it[:20],
)
def test_a_bad_file_is_refused_with_its_key(old, new, named):
    with pytest.raises(SetupError, match=re.escape(named)):
        recipes.parse(LOOK.replace(old, new))


@pytest.mark.parametrize(
    ("texts", "said"),
    [
        ([calling("a", "b"), calling("b", "a")], "call itself: a > b > a"),
        ([calling(a, b) for a, b in zip("abcde", [*"bcde", "observe"], strict=True)], "over 4 deep"),
        ([calling("a", *"b" * 20), calling("b", *["observe"] * 20)], "over 256 calls"),
        ([calling("a", "stop_motion")], "a stream or a stop"),
        ([calling("a", "set_base_velocity")], "a stream or a stop"),
        ([calling("a", "move_head")], "`pan` is missing"),
        ([calling("a", "obsrve")], "Did you mean `observe`"),
        ([calling("grasp", "observe")], "name of another skill"),
        ([LOOK.replace('"observe"', '"release_arm"')], "must be a reading"),
    ],
)
def test_a_recipe_that_could_not_run_is_a_warning(tmp_path, texts, said):
    assert said in problems(tmp_path, *texts)[0]


def test_a_callers_text_is_never_a_reference():
    known = {"a": "$b", "b": 1, "none": None, "seen": {"path": [{"x": 2}]}}
    written = {"a": "$a", "gone": "$none", "x": ["$seen.path.0.x"], "cost": recipes.literal("$5")}
    assert recipes.resolve(written, known) == {"a": "$b", "x": [2], "cost": "$5"}


@pytest.mark.parametrize(
    ("tests", "good", "bad"),
    [
        ({"equals": True}, True, [1, "true", None]),
        ({"contains": "milk"}, ["milk"], [[], 3, "mil"]),
        ({"min": 0, "max": 1}, 1, [-0.1, 1.1, True, None]),
        ({"near": "$x", "within": 0.5}, 2.5, [2.6, "2"]),
    ],
)
def test_an_expectation_holds_only_of_what_it_says(tests, good, bad):
    expectation = Expectation(field="it", **tests)
    assert recipes.unmet(expectation, {"it": good}, {"x": 2}) is None
    assert all(recipes.unmet(expectation, reply, {"x": 2}) for reply in ({}, *({"it": it} for it in bad)))
