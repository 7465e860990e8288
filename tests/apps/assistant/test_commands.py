"""The commands, against a real daemon on servos alone."""

import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from robotd.apps.assistant.folder import read_record, runs
from robotd.apps.assistant.plans import Blocked
from robotd.apps.assistant.robot import Robot
from robotd.apps.assistant.voice import Voice
from robotd.audit.reading import entries
from robotd.client import Client
from robotd.trail import events as ev
from sim.harness.daemon import running, wait_for
from sim.harness.scripted import ScriptedModel, says

ROOM = "[places]\nnear = [1.12, 1.0, 0.0]\nfar = [3.5, 1.0, 0.0]"
STALE = """\
# The owner's own words.
version = 1
name = "nod"
summary = "Lower the head."

[[steps]]
skill = "move_heads"
args = { pan_deg = 0, tilt = "8" }

[[checks]]
skill = "observe"
expect = [{ field = "head.tilt", near = 8, within = 3 }]
"""


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with running(tmp_path_factory.mktemp("daemon"), {"physics": False}, extra=ROOM) as started:
        yield started
    assert "Traceback" not in started.log()


@pytest.fixture
def planner(daemon):
    with Client(daemon.url, daemon.client.issue_token("mine", "household", 600).token) as client:
        yield client


@pytest.fixture
def stale(daemon):
    def write(text):
        (daemon.state_dir / "recipes").mkdir(exist_ok=True)
        (path := daemon.state_dir / "recipes" / "nod.toml").write_text(text)
        daemon.client.request("POST", "/recipes/reload")
        return path

    return write


def test_a_goal_runs_under_a_lent_token_and_is_saved_as_a_recipe(daemon, robotd):
    where, operator = ("--config", daemon.config_path), daemon.client
    dry = json.loads(robotd("do", "go to near", "--dry-run", "--json", *where)[1])
    assert (dry["verdict"], operator.read_base().x) == ("planned", 1.0)
    assert robotd("do", "go", "to", "near", *where)[0] == 0
    assert operator.read_base().x == pytest.approx(1.12, abs=0.03)
    decided = [it.event for it in entries(daemon.state_dir) if isinstance(it.event, ev.Decision)]
    assert decided and all(it.actor.id.startswith("planner#") for it in decided)
    assert not [it for it in operator.tokens() if it["subject"] == "planner" and it["state"] == "active"]

    assert robotd("recipe", "save", "come_near", *where)[0] == 0
    assert operator.recipe("come_near")["uses"] == ["go_to", "read_base"]
    operator.set_pose(1.0, 1.0, 0.0)
    status, said = robotd("chat", *where, text="remember that I am at near\nrun come_near\n")
    assert status == 0 and operator.read_base().x == pytest.approx(1.12, abs=0.03), said
    assert "> run come_near\nDone." in robotd("chat", "--resume", "--once", "history", *where)[1]


def test_ending_the_command_ends_the_drive_and_closes_the_run(daemon, home):
    command = [sys.executable, "-m", "robotd", "do", "go to far", "--config", daemon.config_path]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            wait_for("the drive", lambda: daemon.client.read_base().moving, 60)
        finally:
            process.send_signal(signal.SIGTERM)
    wait_for("the base to rest", lambda: not daemon.client.state()["busy"])
    assert process.returncode == 130 and daemon.client.read_base().x < 3
    assert read_record(runs(home)[-1]).verdict == "blocked"


def test_stop_needs_no_token_and_no_model_and_nothing_is_planned_after_it(
    daemon, robotd, assistant, planner, person, tmp_path
):
    (tmp_path / ".env").write_text("OPENAI_BASE_URL=broken")
    assert robotd("do", "Stop!", "--url", daemon.url)[0] == 0
    with ScriptedModel(says({"steps": [{"skill": "go_to", "arguments": {"place": "far"}}]})) as script:
        record = assistant(script, "json", planner).do("go to far", person()).record
    assert "state.stopped" in record.reason and len(script.requests) == 1
    daemon.recover()


def test_a_repair_is_a_diff_that_is_tried_dry_and_needs_a_yes(daemon, assistant, planner, person, stale):
    path, mending, operator = stale(STALE), assistant(client=planner), daemon.client
    outcome = mending.do("run nod", person("no"))
    diff = (outcome.folder / "repair.diff").read_text()
    assert '+skill = "move_head"\n+args = {pan = 0, tilt = 8}' in diff and path.read_text() == STALE

    with ThreadPoolExecutor() as pool:
        for decide in (operator.refuse, operator.approve):
            assert path.read_text() == STALE
            asking = pool.submit(mending.do, "run nod", person("yes"))
            [waiting] = wait_for("the question", operator.approvals)
            decide(waiting["id"])
            assert asking.result().record.verdict == "blocked"
    assert path.read_text().startswith("# The owner's own words.")
    assert operator.observe()["head"]["tilt"] != pytest.approx(8, abs=3)
    assert mending.do("run nod", person()).record.verdict == "done"


def test_a_spoken_yes_is_not_the_operators(daemon, robotd, stale, monkeypatch):
    heard, path = iter(["run nod", "yes"]), stale(STALE)
    monkeypatch.setattr(Voice, "_listen", lambda _: (next(heard), 1.0))
    monkeypatch.setattr(Voice, "speak", lambda *_: None)
    with ThreadPoolExecutor() as pool:
        refusing = pool.submit(
            lambda: daemon.client.refuse(wait_for("the question", daemon.client.approvals)[0]["id"])
        )
        status, said = robotd("do", "--voice", "--config", daemon.config_path)
    assert (status, path.read_text(), refusing.result()["skill"]) == (1, STALE, "install_recipe"), said


@pytest.mark.parametrize(("pan", "offered"), [(0, True), (500, False)])
def test_a_models_repair_is_offered_only_if_its_dry_run_passes(
    daemon, assistant, planner, person, stale, pan, offered
):
    path, asker = stale(STALE.replace("pan_deg = 0, ", "")), person("yes")
    gives_up = says({"steps": [], "reply": "It is broken."})
    mended = says({"skill": "move_head", "arguments": {"pan": pan, "tilt": 8}})
    with ScriptedModel(says({"steps": [{"skill": "nod"}]}), gives_up, mended) as script:
        assistant(script, "json", planner, operator=daemon.client).do("nod", asker)
    assert bool(asker.asked) == ("move_heads" not in path.read_text()) == offered


def test_a_fetch_is_saved_with_parameters_and_a_look(assistant, toy, person):
    from robotd import recipes
    from robotd.apps.assistant.run_recipe import recipe_text
    from robotd.features.recipes.skills import Composer
    from robotd.gateway.catalog import built_in

    for goal, check in (
        ("put the red cup on the table", "locate_object"),
        ("get the blue cup", "read_arm_pose"),
    ):
        recipe = recipes.parse(recipe_text("mine", assistant().do(goal, person()).record, Robot(toy)))
        assert recipe.steps[0].args == {"name": "$thing"} and recipe.parameters["thing"].default in goal
        assert [it.skill for it in recipe.checks] == [check]
        assert Composer(built_in(), {"mine": recipe}).misfit(recipe) is None
    with pytest.raises(Blocked, match="only one that is done"):
        recipe_text("mine", assistant().do("get the green cup", person()).record, Robot(toy))


def test_by_voice_doubtful_words_are_read_back(toy):
    def hearing(*heard):
        toy.instead["listen"] = [{"transcript": text, "confidence": sure} for text, sure in heard]
        return Voice(Robot(toy), print)

    assert hearing(("", 0), ("Go to the table.", 0.9)).goal() == "Go to the table."
    assert hearing(("Go to the stable.", 0.3), ("Yes.", 0.9)).goal() == "Go to the stable."
    assert 'Did you say "Go to the stable."?' in toy.sent[-2][1]["text"]
    for heard in ([("Go.", 0.3), ("No.", 0.9)], [("", 0)] * 3, [("Go.", 0.3), ("Stop!", 0.2)]):
        with pytest.raises(Blocked):
            hearing(*heard).goal()
    assert toy.state == "stopped"
