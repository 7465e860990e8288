"""The four roles, planning by rules, on the toy robot."""

import json

import pytest

from robotd.apps.assistant import folder
from robotd.apps.assistant.chat import Chat
from robotd.apps.assistant.memory import Memory
from robotd.common.errors import SetupError
from sim.harness.daemon import wait_for

FETCH = "pick up the red cup and put it on the table"
PICK, PLACE = 'pick name="red cup"', 'place surface="table"'


def failure(code, outcome="stalled"):
    return {"outcome": outcome, "code": code, "detail": f"It ended {code}."}


@pytest.mark.parametrize(
    ("goal", "steps"),
    [
        (FETCH, [PICK, PLACE]),
        ("Could you please put the Red Cup on the table?", [PICK, PLACE]),
        ("bring the red cup to the table, then go back to start.", [PICK, PLACE, 'go_to place="start"']),
        ("take the red cup from the counter to the table", [f'{PICK} surface="counter"', PLACE]),
        ("bring me the red cup", [PICK, "go_to x=1 y=1 heading=0"]),
        ("pick the red cup up; go to table; put it down on the table", [PICK, 'go_to place="table"', PLACE]),
        ("look left", ["move_head pan=20 tilt=15", "list_visible_items"]),
        ('say "Hi, go and get it" and look', ['speak text="Hi, go and get it"', "list_visible_items"]),
        ("say hello and go to the table", ['speak text="hello"', 'go_to place="table"']),
        ("run move_head pan=5 tilt=10", ["move_head pan=5 tilt=10"]),
    ],
)  # fmt: skip
def test_what_the_rules_make_of_a_goal(assistant, toy, person, goal, steps):
    planned = assistant(dry_run=True).do(goal, person()).record
    assert (planned.verdict, [*map(str, planned.steps)], toy.actions()) == ("planned", steps, [])
    assert assistant().do(goal, person()).record.verdict == "done"


@pytest.mark.parametrize(
    "goal",
    [
        "don't pick up the red cup",
        "pick up the cup but not the red one",
        "pick up the red cup and the blue cup",
        "go to the table if it is clear",
        "pick up the red cup and throw it",
        "put the red cup on the shelf",
        "put the red cup next to the plate",
        "say I will go and pick up the red cup",
        "run move_head pan=NaN tilt=1",
        "run move_head pan=1 tilt=1 wait=false",
        'run "',
        "and, " * 199,
        "\x1b[2J<img src=x> [a](b)",
    ],
)
def test_what_is_not_understood_in_full_moves_nothing(assistant, toy, person, goal):
    outcome = assistant().do(goal, person())
    assert (outcome.record.verdict, toy.actions()) == ("blocked", [])
    pages = "".join(page.read_text() for page in outcome.folder.glob("*.md"))
    assert "\x1b" not in pages and " [a](" not in pages and pages.count("<img") == pages.count("\\<img")


def test_a_run_leaves_its_folder(assistant, person):
    outcome = assistant().do(FETCH, person())
    names = {"run.json", "plan.md", "trace.jsonl", "summary.md", "review.md"}
    assert {it.name for it in outcome.folder.iterdir()} == names
    assert folder.read_record(outcome.folder) == outcome.record
    assert f"2. `{PLACE}`, after 1" in (outcome.folder / "plan.md").read_text()
    assert "Verdict: done" in (outcome.folder / "review.md").read_text()
    trace = [json.loads(line) for line in (outcome.folder / "trace.jsonl").read_text().splitlines()]
    assert [f"{it['role']} {it['event']}" for it in trace if it["role"] != "strategist"] == [
        *["worker sent", "worker ended", "worker observed"] * 2,
        *("worker looked", "auditor observed", "auditor looked"),
    ]


@pytest.mark.parametrize("after", ["pick", "place", "locate_object"])
def test_a_cup_that_is_knocked_away_is_fetched_again(assistant, toy, person, after):
    toy.after[after] = [lambda: toy.things.update({"red cup": "counter"})]
    outcome = assistant().do(FETCH, person())
    assert (outcome.record.verdict, outcome.record.attempts, toy.things["red cup"]) == ("done", 2, "table")
    assert "Attempt 1: retry" in (outcome.folder / "review.md").read_text()


def test_a_cup_that_is_knocked_out_of_reach_is_never_done(assistant, toy, person):
    toy.after["place"] = [lambda: toy.things.pop("red cup")]
    record = assistant().do(FETCH, person()).record
    assert (record.verdict, record.attempts) == ("blocked", 2) and "task.not_found" in record.reason


def test_retries_are_bounded_and_leave_a_lesson(assistant, toy, person, home):
    toy.instead["pick"] = [failure("task.missed")] * 9
    record = assistant().do(FETCH, person()).record
    assert (record.verdict, toy.actions()) == ("blocked", ["pick"] * 3)
    assert [it.code for it in Memory(home).read().lessons] == ["task.missed"]
    again = assistant(dry_run=True).do("bring me the red cup", person())
    assert "ended task.missed" in (again.folder / "plan.md").read_text()


def test_after_a_skid_the_next_run_drives_slowly(assistant, toy, person):
    toy.instead["go_to"] = [failure("base.slipping")]
    assert assistant().do("go to the table", person()).record.verdict == "blocked"
    assert assistant().do("go to the table", person()).record.steps[0].arguments["speed"] == 0.1


@pytest.mark.parametrize(
    "reply", [{"outcome": "accepted", "detail": ""}, {"outcome": "reached", "detail": ""}]
)
def test_sent_is_never_done_and_nor_is_a_report_that_the_wheels_deny(assistant, toy, person, reply):
    toy.instead["go_to"] = [reply] * 9
    assert assistant().do("go to the table", person()).record.verdict == "blocked"


def test_a_cup_that_is_lost_on_the_way_is_not_brought(assistant, toy, person):
    toy.after["go_to"] = [lambda: toy.things.update({"red cup": "table"})]
    assert assistant().do("bring me the red cup", person()).record.verdict == "done"
    assert (toy.actions(), toy.things["red cup"]) == (["pick", "go_to"] * 2, "left")


@pytest.mark.parametrize("reply", [failure("estop", "killed"), failure("approval.refused", "denied")])
def test_a_stop_or_a_no_is_never_tried_again(assistant, toy, person, reply):
    toy.instead["pick"] = [reply]
    assert (assistant().do(FETCH, person()).record.verdict, toy.actions()) == ("blocked", ["pick"])


def test_a_goal_does_not_outlive_a_stop_between_its_steps(assistant, toy, person):
    asker = person()

    def stop_and_enable():
        toy.estop()
        wait_for("the stop to be noticed", lambda: asker.interrupted)
        toy.state = "enabled"

    toy.after["pick"] = [stop_and_enable]
    assert (assistant().do(FETCH, asker).record.verdict, toy.actions()) == ("blocked", ["pick"])


def test_a_missing_skill_is_named_before_anything_moves(assistant, toy, person):
    toy.granted.remove("place")
    outcome = assistant().do(FETCH, person())
    assert (outcome.record.missing_skills, toy.actions()) == (["place"], [])
    assert "Missing skills: place" in (outcome.folder / "review.md").read_text()
    assert assistant().do("wash the dishes", person()).record.missing_skills == ["wash"]


def test_a_search_ends_once_the_thing_is_seen(assistant, toy, person):
    assert assistant().do("find the red cup", person()).record.verdict == "done"
    assert [it["place"] for name, it in toy.sent if name == "go_to"] == ["counter"]
    absent = assistant().do("find the green cup", person()).record
    assert (absent.verdict, absent.attempts) == ("blocked", 1)


def test_it_asks_what_is_meant(assistant, toy, person):
    asker = person("on the table", "the blue one")
    assert assistant().do("pick up the cup and put it down", asker).record.verdict == "done"
    assert [it.split()[0] for it in asker.asked] == ["Where", "Which"] and toy.things["blue cup"] == "table"
    assert "Nobody answered" in assistant().do("pick it up", person()).record.reason


@pytest.mark.parametrize(("answers", "verdict"), [((), "blocked"), (("no",), "blocked"), (("Yes.",), "done")])
def test_it_asks_before_letting_go_and_before_going_on_after_a_bump(assistant, toy, person, answers, verdict):
    toy.things["red cup"] = "left"
    assert assistant().do("let go", person(*answers)).record.verdict == verdict
    toy.instead["go_to"] = [failure("base.blocked")]
    assert assistant().do("go to the table", person(*answers)).record.verdict == verdict
    assert toy.actions() == (["release_arm", "go_to", "go_to"] if verdict == "done" else ["go_to"])


def test_what_another_caller_put_in_the_gripper_is_not_taken_for_the_cup(assistant, toy, person):
    assistant().do("pick up the red cup", person())
    toy.things = {"red cup": "counter", "blue cup": "left"}
    assert assistant().do("bring me the red cup", person()).record.verdict == "blocked"


def test_a_conversation_has_notes_and_a_history_and_can_be_resumed(assistant, toy, person):
    first = Chat(assistant(), "kitchen")
    for note in ("remember that my mug is the blue cup", "remember I am at the table"):
        assert first.say(note, person()).ok
    assert first.say("bring me my mug", person()).ok and toy.pose[:2] == [2, 2]
    resumed = Chat(assistant(), "kitchen")
    assert resumed.say("put it on the table", person()).ok and resumed.say("pick it up", person()).ok
    assert (toy.actions(), toy.things["blue cup"]) == (["pick", "go_to", "place", "pick"], "left")
    assert resumed.say("history", person()).text.startswith("> bring me my mug\nDone.")
    assert resumed.say("forget my mug", person()).ok
    assert resumed.say("notes", person()).text == "I am at the table"
    assert resumed.say("Stop!", person()).ok and toy.state == "stopped"
    with pytest.raises(SetupError):
        Chat(assistant(), "../memory")


@pytest.mark.parametrize("text", ["{", '{"version": 2}'])
def test_a_damaged_memory_is_named_and_kept(assistant, toy, person, home, text):
    home.mkdir(parents=True)
    (home / "memory.json").write_text(text)
    reply = Chat(assistant()).say(FETCH, person())
    assert "memory.json" in reply.text and (home / "memory.json").read_text() == text and not toy.actions()


def test_only_the_newest_runs_are_kept(assistant, person, home, monkeypatch):
    monkeypatch.setattr(folder, "MAX_RUNS", 2)
    (home / "runs" / "mine").mkdir(parents=True)
    made = [assistant().do("look", person()).folder for _ in range(3)]
    assert folder.runs(home) == made[1:] and (home / "runs" / "mine").exists()
