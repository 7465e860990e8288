"""Planning by a scripted model behind a real HTTP endpoint."""

import json

import jsonschema
import pytest

from robotd.cli.app import invoke
from robotd.common.chat_model import Settings, configured
from robotd.common.errors import SetupError
from sim.harness.daemon import free_port, wait_for
from sim.harness.scripted import ScriptedModel, calls, says

FETCH = "pick up the red cup and put it on the table"
PICK, PLACE = ("pick", {"name": "red cup"}), ("place", {"surface": "table"})
PLAN = {"steps": [{"skill": name, "arguments": arguments} for name, arguments in (PICK, PLACE)]}


def test_the_tools_are_the_granted_skills(assistant, toy, person):
    toy.granted -= {"move_arm"}
    with ScriptedModel(calls(PICK, PLACE)) as script:
        record = assistant(script).do(FETCH, person()).record
    assert (record.verdict, record.planner, script.keys[0]) == ("done", "model", "Bearer sk-secret")
    tools = {it["function"]["name"]: it["function"]["parameters"] for it in script.requests[0]["tools"]}
    assert "move_arm" not in tools and "dry_run" not in tools["pick"]["properties"]
    jsonschema.validate(PICK[1], tools["pick"])


@pytest.mark.parametrize("no_tools", [400, says("Sure, I will!")])
def test_a_model_without_tools_is_bound_by_a_schema(assistant, person, no_tools):
    with ScriptedModel(no_tools, says(f"<think>{{}}</think>```json\n{json.dumps(PLAN)}\n```")) as script:
        record = assistant(script).do(FETCH, person()).record
    assert (record.verdict, record.planner) == ("done", "model")
    schema = jsonschema.Draft202012Validator(script.requests[1]["response_format"]["json_schema"]["schema"])
    assert schema.is_valid(PLAN) and not schema.is_valid({"steps": [{"skill": "sweep_all", "arguments": {}}]})


def test_a_busy_server_is_tried_again_with_back_off(assistant, person, pauses):
    with ScriptedModel(429, 503, 502, calls(PICK, PLACE)) as script:
        assert assistant(script).do(FETCH, person()).record.planner == "model"
    assert pauses == [3, 2, 4]


@pytest.mark.parametrize(
    "replies",
    [
        [503] * 4,
        [401],
        [b"<html>"] * 2,
        [b"[" * 100_000] * 2,
        [b" " * 300_000] * 2,
        [calls(*[PICK] * 25), says("{")],
        [calls(("pick", {"name": "red cup", "force": float("nan")})), says({"steps": []})],
        [calls(("sweep_all", {}))] * 4,
        [calls(("../reset", {}), ("pick", {"name": "red cup", "dry_run": True}))] * 4,
    ],
    ids=lambda replies: str(replies[0])[:20],
)
def test_it_says_so_when_it_falls_back_to_the_rules(assistant, toy, person, replies):
    asker = person()
    with ScriptedModel(*replies) as script:
        outcome = assistant(script).do(FETCH, asker)
    assert not script.script
    assert (outcome.record.verdict, outcome.record.planner, toy.actions()) == (
        "done",
        "rules",
        ["pick", "place"],
    )
    written = "".join(it.read_text() for it in outcome.folder.iterdir())
    assert "Falling back to the rules" in written and "Falling back to the rules" in " ".join(asker.told)
    assert "sk-secret" not in written + " ".join(asker.told)


def test_a_refusal_a_failure_and_a_lesson_all_reach_the_model(assistant, toy, person):
    toy.instead["pick"] = [{"outcome": "stalled", "code": "task.unreachable", "detail": "It is too far in."}]
    plans = calls(PICK, ("sweep_all", {})), calls(PICK, PLACE), calls(PICK, PLACE), calls(PICK, PLACE)
    with ScriptedModel(*plans) as script:
        assert assistant(script).do(FETCH, person()).record.attempts == 2
        assistant(script, dry_run=True).do("fetch the red cup", person())
    briefings = [it["messages"][1]["content"] for it in script.requests[::2]]
    assert "skill.unknown" in briefings[1] and "May call" in briefings[1]
    assert "too far in" in briefings[2] and "too far in" in briefings[3]
    assert toy.actions() == ["pick", "pick", "place"]


def test_a_model_cannot_declare_a_goal_done(assistant, toy, person):
    with ScriptedModel(calls(PICK), says("All done!"), says({"steps": [], "reply": "All done!"})) as script:
        record = assistant(script).do(FETCH, person()).record
    assert (record.verdict, toy.things["red cup"]) == ("blocked", "left")


@pytest.mark.parametrize(
    ("opinion", "knocked", "verdict", "missing"),
    [
        (says({"verdict": "done"}), False, "done", []),
        (says({"verdict": "done"}), True, "blocked", []),
        (says({"verdict": "blocked", "missing_skill": "wipe"}), False, "blocked", ["wipe"]),
        (401, False, "blocked", []),
    ],
)  # fmt: skip
def test_a_goal_beyond_the_rules_takes_both_the_camera_and_the_model(
    assistant, toy, person, opinion, knocked, verdict, missing
):
    toy.after["place"] = [lambda: toy.things.pop("red cup")] * knocked
    asker = person("the red one")
    with ScriptedModel(calls(("ask_person", {"question": "Which?"})), calls(PICK, PLACE), opinion) as script:
        record = assistant(script, attempts=1).do("tidy my cup away", asker).record
    assert (record.verdict, record.missing_skills, asker.asked) == (verdict, missing, ["Which?"])
    assert "the red one" in script.requests[1]["messages"][1]["content"]


@pytest.mark.parametrize("answer", ["Stop!", "cancel"])
def test_an_answer_that_calls_the_run_off_never_reaches_the_model(assistant, toy, person, answer):
    with ScriptedModel(calls(("ask_person", {"question": "Which?"})), calls(PICK, PLACE)) as script:
        record = assistant(script).do(FETCH, person(answer)).record
    assert (record.verdict, toy.actions(), len(script.requests)) == ("blocked", [], 1)


def test_a_goal_given_during_a_stop_does_not_run_once_the_robot_is_enabled(assistant, toy, person):
    asker, toy.state = person(), "stopped"

    def slowly():
        toy.state = "enabled"
        wait_for("the change to be noticed", lambda: asker.interrupted)
        return calls(PICK, PLACE)

    with ScriptedModel(slowly) as script:
        record = assistant(script).do(FETCH, asker).record
    assert "enabled meanwhile" in record.reason and not toy.actions()


def test_a_model_that_gives_up_names_the_skill(assistant, toy, person):
    with ScriptedModel(calls(("give_up", {"reply": "I have no mop.", "missing_skill": "mop"}))) as script:
        record = assistant(script).do("the floor is wet", person()).record
    assert (record.verdict, record.missing_skills, toy.actions()) == ("blocked", ["mop"], [])


def test_there_is_no_default_endpoint_and_the_environment_wins(tmp_path):
    dotenv = tmp_path / ".env"
    assert configured({"OPENAI_API_KEY": "k", "OPENAI_MODEL": "m"}, dotenv) is None
    text = '# mine\r\nexport OPENAI_BASE_URL="http://127.0.0.1:1/v1/"\r\nOPENAI_MODEL=a\r\nOPENAI_API_KEY=k${HOME}'
    dotenv.write_text(text, "utf-8-sig")
    assert configured({"OPENAI_MODEL": "b"}, dotenv) == Settings("http://127.0.0.1:1/v1", "b", "k${HOME}")
    assert configured({"OPENAI_BASE_URL": ""}, dotenv) is None
    for name, value in (("BASE_URL", "127.0.0.1:1"), ("MODEL", ""), ("API_KEY", "a\nb")):
        with pytest.raises(SetupError, match=f"OPENAI_{name}"):
            configured({"OPENAI_BASE_URL": "http://127.0.0.1:1", f"OPENAI_{name}": value}, dotenv)


def test_the_environments_key_never_goes_to_an_address_that_a_file_names(tmp_path):
    dotenv, mine = tmp_path / ".env", {"OPENAI_API_KEY": "mine"}
    dotenv.write_text("OPENAI_BASE_URL=http://127.0.0.1:1\nOPENAI_MODEL=m")
    assert configured(mine, dotenv) == Settings("http://127.0.0.1:1", "m", "")
    mine["OPENAI_BASE_URL"] = "http://127.0.0.1:2"
    assert configured(mine, dotenv) == Settings("http://127.0.0.1:2", "m", "mine")


def test_llm_test_tells_an_endpoint_that_can_plan_from_one_that_cannot(tmp_path, capsys):
    def llm_test(*flags):
        with pytest.raises(SystemExit) as ended:
            invoke(["llm-test", *flags])
        return ended.value.code

    def checks(url):
        (tmp_path / ".env").write_text(f"OPENAI_BASE_URL={url}\nOPENAI_MODEL=m")
        status = llm_test("--json")
        return status, {name: it["ok"] for name, it in json.loads(capsys.readouterr().out)["checks"].items()}

    assert llm_test() == 2
    right, wrong = ({"steps": [{"skill": "go_to", "arguments": {"place": it}}]} for it in ("kitchen", "hall"))
    with ScriptedModel(says("ready"), says("No."), says(right), says("ready"), 400, says(wrong)) as script:
        assert checks(script.url) == (0, {"chat": True, "tools": False, "json": True})
        assert checks(script.url) == (1, {"chat": True, "tools": False, "json": False})
    assert checks(f"http://127.0.0.1:{free_port()}/v1") == (1, {"chat": False})
