"""Recipes on the three real processes. The trail of it all must verify."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from openapi_spec_validator import validate

from robotd.client import Client, RobotError
from sim.harness.daemon import running, wait_for
from sim.harness.fetching import violations
from sim.harness.files import ROOM_TABLES, capsule

pytestmark = pytest.mark.realtime

LOOK = re.findall(
    r"(?s)```toml\n(.*?)```", (Path(__file__).parents[3] / "docs/features/recipes.md").read_text()
)[0]
STEPS = ["move_head", "observe"]
CHECK = 'checks = [{skill = "observe", expect = [{field = "ok", equals = true}]}]'
HEAD = '{skill = "move_head", args = {pan = %s, tilt = 10, speed = %s}}'


def recipe(name, *steps):
    return f'version = 1\nname = "{name}"\nsummary = "A test."\nsteps = [{", ".join(steps)}]\n{CHECK}\n'


def robotd(*arguments):
    return subprocess.run([sys.executable, "-m", "robotd", *arguments], capture_output=True, text=True)


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipes")
    (folder / "mine").mkdir()
    for name, text in {
        "look_at": LOOK,
        "old": recipe("old", HEAD % (-30, 60), '{skill = "move_head", args = {pann = 1, tilt = 0}}'),
        "torn": LOOK[:90],
    }.items():
        (folder / "mine" / f"{name}.toml").write_text(text)
    extra = f'recipes = "mine"\n{ROOM_TABLES}'
    with running(folder, world={"physics": False}, extra=extra) as daemon:
        daemon.recipes = folder / "mine"
        yield daemon
        daemon.end()
        assert "Traceback" not in daemon.log()
        assert "torn.toml" in daemon.log()
        assert violations(daemon.state_dir) == []


@pytest.fixture
def lend(daemon):
    if daemon.client.health().state != "enabled":
        daemon.recover()

    def lending(skills=STEPS, approval=(), **budget):
        grant = capsule(skills) | {"budget": budget}
        grant["actuation"]["approval"] = approval
        issued = daemon.client.issue_token("cook", grant, 600)
        client = Client(daemon.url, issued.token)
        client.id = issued.id
        return client

    return lending


def pan(daemon):
    return daemon.client.observe()["head"]["pan"]


def code(call, *arguments, **options):
    with pytest.raises(RobotError) as caught:
        call(*arguments, **options)
    return caught.value.code


def test_a_recipe_is_a_skill_for_those_who_have_its_steps(daemon, lend):
    cook, watcher = lend(), lend(["observe", "look_at"])
    listed = {skill["name"]: skill for skill in cook.skills()}
    assert listed["look_at"]["arguments"]["properties"]["pan"]["maximum"] == 60
    api = cook.request("GET", "/openapi.json")
    validate(api)
    assert "/skill/look_at" in api["paths"]
    assert cook.call("look_at", pan=12)["outcome"] == "reached"
    assert pan(daemon) == pytest.approx(12, abs=2)
    assert code(cook.call, "look_at", pan=61) == "request.argument"

    assert ("look_at" in [skill["name"] for skill in watcher.skills()], watcher.recipes()) == (False, [])
    refused = watcher.call("look_at")
    assert (refused["code"], "move_head" in refused["detail"]) == ("grant.skill", True)
    assert code(watcher.recipe, "look_at") == "recipe.unknown"


def test_a_schema_mismatch_names_its_step_and_argument_before_anything_moves(daemon, lend):
    cook = lend()
    reply = cook.call("old")
    assert (reply["outcome"], reply["code"]) == ("denied", "recipe.schema")
    assert reply["step"] == {"recipe": "old", "at": "steps[1]", "skill": "move_head", "argument": "pann"}
    assert cook.recipe("old")["fault"]["step"] == reply["step"]
    assert cook.token(cook.id)["spent"]["commands"] == 0


def test_steps_are_clamped_paid_for_and_checked(daemon, lend):
    there = '{skill = "move_head", args = {pan = "$was.head.pan", tilt = 10}}'
    nod = recipe("nod", '{skill = "observe", id = "was"}', HEAD % (0, 999), there)
    daemon.client.install_recipe(nod)
    daemon.client.install_recipe(LOOK.replace("look_at", "squint").replace('near = "$pan"', "near = 50"))
    cook, before = lend(max_commands=4), pan(daemon)
    reply = cook.call("nod")
    assert (reply["outcome"], reply["clamped"]["speed"]["applied"]) == ("reached", 60)
    assert pan(daemon) == pytest.approx(before, abs=2)
    reply = cook.call("squint", pan=5)
    assert (reply["outcome"], reply["code"], reply["step"]["at"]) == (
        "stalled",
        "recipe.unverified",
        "checks[0]",
    )
    reply = cook.call("nod")
    assert (reply["outcome"], reply["code"], reply["step"]["at"]) == ("killed", "budget.commands", "steps[2]")


def test_a_nested_run_keeps_its_limbs_and_ends_with_its_token(daemon, lend):
    operator = daemon.client
    operator.install_recipe(recipe("crawl", '{skill = "go_to", args = {x = 1.6, y = 1, speed = 0.01}}'))
    operator.install_recipe(recipe("tour", HEAD % (3, 60), '{skill = "crawl"}', HEAD % (-40, 60)))
    cook = lend([*STEPS, "go_to", "move_base"])
    job = cook.call("tour", wait=False)["job"]
    wait_for("the base to drive", lambda: "base" in operator.state()["busy"])
    assert lend().move_head(9, 9).code == "limb.busy"
    operator.revoke_token(cook.id)
    ended = operator.job(job).wait(20)
    assert (ended.outcome, ended.code) == ("killed", "token.revoked")
    assert operator.request("GET", f"/jobs/{job}")["step"]["recipe"] == "crawl"
    assert (operator.leases(), round(pan(daemon) / 10)) == ([], 0)


def test_a_recipe_is_no_way_around_approval(daemon, lend):
    cook = lend(approval=["move_head"])
    assert cook.dry_run("look_at").needs_approval
    job = cook.job(cook.call("look_at", pan=-50, wait=False)["job"])
    (question,) = wait_for("the question", daemon.client.approvals)
    assert (question["skill"], question["arguments"]["pan"]) == ("move_head", -50)
    daemon.client.refuse(question["id"])
    assert (job.wait(20).outcome, job.poll().code) == ("denied", "approval.refused")


def test_a_draft_is_tried_dry(daemon, lend):
    cook, draft = lend(), recipe("draft", HEAD % (5, 999), HEAD % (20, 60))
    reply = cook.try_recipe(draft, {"dry_run": False})
    assert (reply["outcome"], reply["dry_run"], "speed" in reply["clamped"]) == ("accepted", True, True)
    reply = cook.try_recipe(draft.replace("pan = 20", "pan = 85"))
    assert (reply["outcome"], reply["code"], reply["step"]["at"]) == ("denied", "grant.head", "steps[1]")
    assert cook.try_recipe(recipe("draft", '{skill = "draft"}'))["code"] == "recipe.recursive"
    assert code(cook.try_recipe, draft[:40]) == "recipe.malformed"
    assert (code(cook.call, "draft"), cook.token(cook.id)["spent"]["commands"]) == ("skill.unknown", 0)


def test_only_the_operators_yes_installs_and_nothing_typed_is_overwritten(daemon, lend):
    operator, cook, old = daemon.client, lend(), daemon.client.recipe("old")
    mended, path = old["text"].replace("pann", "pan"), daemon.recipes / "old.toml"
    assert code(cook.install_recipe, mended) == "recipe.changed"
    assert code(cook.install_recipe, old["text"], replaces=old["digest"]) == "recipe.schema"
    assert code(cook.install_recipe, recipe("grab", '{skill = "grasp"}')) == "grant.skill"

    def propose(answer):
        with ThreadPoolExecutor(1) as pool:
            asked = pool.submit(cook.install_recipe, mended, replaces=old["digest"])
            (question,) = wait_for("the question", operator.approvals)
            assert re.search(r"(?m)^-.*pann = 1.*\n\+.*pan = 1", question["arguments"]["diff"])
            assert code(cook.approve, question["id"]) == "operator.required"
            answer(question["id"])
            return asked.result()

    assert (code(propose, operator.refuse), path.read_text()) == ("approval.refused", old["text"])
    path.write_text(old["text"] + "# mine\n")
    assert (code(propose, operator.approve), path.read_text()[-7:]) == ("recipe.changed", "# mine\n")
    path.write_text(old["text"])
    assert (propose(operator.approve)["fault"], path.read_text()) == (None, mended)
    assert cook.dry_run("old").outcome == "accepted"

    operator.remove_recipe("old")
    assert (code(cook.call, "old"), path.exists()) == ("skill.unknown", False)
    path.write_text(mended)
    listed = robotd("recipe", "reload", "--config", daemon.config_path)
    assert ("old: A test." in listed.stdout, "torn.toml" in listed.stderr) == (True, True)
