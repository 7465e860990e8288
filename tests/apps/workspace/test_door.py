"""The workspace against the three real processes."""

import json
import os
import shutil
import signal
import subprocess
import sys
from collections import Counter
from functools import partial

import pytest

from robotd.apps.workspace.action_queue import ActionQueue
from robotd.apps.workspace.folder import Folder
from robotd.apps.workspace.process import open_workspace
from robotd.apps.workspace.records import RESULTS_KEPT, Records, Row
from robotd.apps.workspace.summary import describe, summarise
from robotd.audit.reading import entries
from robotd.cli.app import invoke
from robotd.client import Client
from robotd.client.holder import Holder
from robotd.common.errors import SetupError
from robotd.trail import events as ev
from sim.harness.daemon import wait_for
from sim.harness.files import capsule
from tests.apps.workspace.agent import FileAgent, WorkspaceProcess

pytestmark = pytest.mark.realtime

NOD = {"pan": 2, "tilt": 2}
CRAWL = {"pan": 70, "tilt": 0, "speed": 0.5}
DONE = ("completed", None)


def robotd(*arguments, **options):
    command = [sys.executable, "-m", "robotd", *arguments]
    return subprocess.run(command, capture_output=True, text=True, **options)


def commands(daemon, issued):
    return daemon.client.token(issued.id)["spent"]["commands"]


def busy(daemon):
    return daemon.client.state()["busy"]


def crawl(desk, daemon):
    """The ids of an action that is moving, and of one behind it."""
    ids = desk.submit("move_head", CRAWL), desk.submit("move_head", NOD)
    desk.until(lambda: busy(daemon))
    return ids


def test_actions_run_in_order_and_each_check_has_its_code(desk, daemon):
    kept = {path.name for path in desk.folder.iterdir()}
    names = (
        "CAPABILITIES",
        "WORLD",
        "FEEDBACK",
        "LOG",
        "ACTIONS",
        "PLAN",
        "CHAT",
        "MEMORY",
        "TASK",
        "SAFETY",
    )
    assert kept == {"artifacts", *(f"{name}.md" for name in names)}
    cases = {
        desk.submit("read_base", after="turn"): DONE,
        desk.submit("move_head", {"pan": 8, "tilt": 3, "speed": 999}, id="turn"): DONE,
        desk.submit("move_head", NOD, robot="another"): ("failed", "action.robot"),
        desk.submit("sweep_all"): ("failed", "skill.unknown"),
        desk.submit("move_head", {"pan": "NaN", "tilt": 0}): ("failed", "request.argument"),
        desk.submit("release_arm", {"arm": None}): ("failed", "request.argument"),
        desk.submit("move_arm", {"x": 0.9, "y": 0, "z": 0.1}, id="far"): ("failed", "grant.workspace"),
        desk.submit("move_head", NOD, after=["turn", "far"]): ("failed", "action.dependency"),
        desk.submit("move_head", NOD, after=["nobody"]): ("failed", "action.dependency"),
        desk.submit("move_head", NOD, id="loop", after=["loop"]): ("failed", "action.dependency"),
        desk.submit("move_head", NOD | {"wait": False}): ("failed", "action.wait"),
    }
    assert {id: desk.verdict(id) for id in cases} == cases
    order = [it["id"] for it in desk.read()["results"]]
    assert order.index("a1") < order.index("turn")
    assert desk.found("turn")["reply"]["clamped"]["speed"]["applied"] == 60
    assert "x 0.05 to 0.47 m" in desk.found("far")["allowed"][0]
    assert desk.read("WORLD.md")["robot"]["head"]["pan"] == pytest.approx(8, abs=2)
    assert "turn (move_head) completed" in (desk.folder / "LOG.md").read_text()

    desk.submit("move_head", NOD, id="turn")
    desk.add(pending=[{"id": "claimed", "skill": "move_head", "args": NOD}], completed=["claimed"])
    assert [code for code, *_ in desk.problems()] == ["action.duplicate", "action.unknown"]
    (desk.folder / "ACTIONS.md").write_text("---\nversion: 1\n---\n")
    desk.submit("move_head", NOD, id="turn")
    assert desk.problems() == [("action.duplicate", "ACTIONS.md", 7)]
    assert commands(daemon, desk.issued) == 1

    summary = summarise(desk.folder)
    assert (summary["ok"], summary["statuses"]) == (False, {"completed": 2, "failed": 9})
    assert "ACTIONS.md, line 7: The id turn is taken" in describe(summary)[-1]


def test_every_skill_of_the_token_is_offered_even_one_that_comes_later(desk, daemon):
    def offered():
        return [skill["name"] for skill in desk.read("CAPABILITIES.md")["skills"]]

    assert offered() == [*(skill["name"] for skill in daemon.client.skills()), "estop"]
    daemon.client.install_recipe(
        'version = 1\nname = "later"\nsummary = "New."\nsteps = [{skill = "read_base"}]\n'
        'checks = [{skill = "observe", expect = [{field = "ok", equals = true}]}]'
    )
    assert (desk.call("later")["outcome"], "later" in offered()) == ("reached", True)


def test_a_half_saved_file_moves_nothing_and_nobodys_text_is_lost(desk, daemon):
    actions, feedback = desk.folder / "ACTIONS.md", desk.folder / "FEEDBACK.md"
    half = (
        actions.read_text()
        + "```yaml\npending:\n- id: x\n  skill: move_head\n  args:\n    tilt: 1\n    pan: 1"
    )
    with actions.open("w") as file:
        print(half, end="", file=file, flush=True)
        assert desk.problems() == [("workspace.malformed", "ACTIONS.md", half.count("\n") - 5)]
        assert (desk.read()["ready"], commands(daemon, desk.issued)) == (False, 0)
        file.write("2\n```\nMy own words.\n")
    assert desk.verdict("x") == DONE
    assert daemon.client.observe()["head"]["pan"] == pytest.approx(12, abs=2)
    assert actions.read_text() == half + "2\n```\nMy own words.\n"

    feedback.write_text(typed := feedback.read_text() + "A note in the wrong file.\n")
    (desk.folder / "PLAN.md").write_text("No front matter.")
    assert desk.problems() == [("workspace.malformed", "PLAN.md", 1)]
    assert [path.read_text() for path in (desk.folder / "artifacts").iterdir()] == [typed]


def test_links_and_pipes_are_never_followed(desk, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (private := outside / "private").write_text("---\nprivate: [words\n---\n")
    for name in ("PLAN.md", "CHAT.md", "MEMORY.md", "TASK.md", "FEEDBACK.md", "LOG.md", "WORLD.md"):
        (desk.folder / name).unlink()
    (desk.folder / "artifacts").rmdir()
    (desk.folder / "artifacts").symlink_to(outside)
    for name in ("PLAN.md", "FEEDBACK.md", ".robotd.tmp"):
        (desk.folder / name).symlink_to(private)
    for name in ("MEMORY.md", "LOG.md"):
        (desk.folder / name).hardlink_to(private)
    for name in ("CHAT.md", "WORLD.md"):
        os.mkfifo(desk.folder / name)
    (desk.folder / "TASK.md").write_text("x" * (1 << 20))
    assert desk.call("read_base")["ok"]
    unreadable = [("workspace.unreadable", f"{name}.md", None) for name in ("PLAN", "CHAT", "MEMORY")]
    assert desk.problems() == [("workspace.malformed", "TASK.md", None), *unreadable]
    assert (list(outside.iterdir()), private.read_text()) == ([private], "---\nprivate: [words\n---\n")
    assert desk.read("WORLD.md")["state"] == "enabled"


def test_pictures_and_long_replies_are_artifacts_while_their_result_is_kept(tmp_path):
    records = Records(tmp_path / "records.db")
    queue = ActionQueue(Folder(tmp_path), records, "robot")
    replies = [{"jpeg_b64": "/9j/", "width": 1}, {"items": ["milk"] * 999}, *[{}] * (RESULTS_KEPT - 1)]
    for number, reply in enumerate(replies):
        records.put(f"a{number}", Row("look", "", "running"))
        queue.finish(f"a{number}", reply)
        if number == 0:
            assert records.results[0]["reply"] == {"width": 1}
            assert (tmp_path / records.results[0]["artifacts"][0]).read_bytes() == b"\xff\xd8\xff"
    assert [json.loads(path.read_text()) for path in (tmp_path / "artifacts").iterdir()] == [replies[1]]


def test_cancelling_brakes_one_action_and_drops_another(desk, daemon):
    moving, behind = crawl(desk, daemon)
    desk.add(cancelled=[moving, {"id": behind, "skill": "move_head"}])
    assert desk.verdict(moving) == ("cancelled", "motion.cancelled")
    assert desk.verdict(behind) == ("cancelled", "action.cancelled")
    assert commands(daemon, desk.issued) == 1


def test_cancelling_cuts_short_an_action_that_is_no_motion(desk):
    desk.call("show_prompt", {"question": "Tea?", "options": ["Yes", "No"]})
    waiting = desk.submit("read_touch", {"timeout_s": 30})
    desk.until(lambda: desk.read()["running"] == waiting)
    desk.add(cancelled=[waiting])
    assert desk.verdict(waiting) == ("cancelled", "action.cancelled")
    assert desk.call("read_base")["ok"]


@pytest.mark.parametrize("how", ["action", "file"])
def test_a_stop_waits_for_nothing_and_nothing_queued_outlasts_it(desk, daemon, how):
    moving, behind = crawl(desk, daemon)
    if how == "action":
        desk.submit("estop")
    else:
        (desk.folder / "ACTIONS.md").write_text("broken")
        (desk.folder / "STOP").touch()
    assert desk.verdict(moving) == ("failed", "estop")
    assert desk.verdict(behind) == ("failed", "state.stopped" if how == "action" else "workspace.stopped")
    assert daemon.client.health().state == "stopped"


def test_the_daemon_enforces_the_limits_and_they_never_widen(desk, daemon):
    desk.limit("max_head_speed_dps: 40\nmax_grip_force_n: 250\nforbid: [observe, grasp]\nmax_commands: 1")
    lent = [it for it in daemon.client.tokens() if it["parent"] == desk.issued.id and it["state"] == "active"]
    assert [it["grant"]["actuation"]["grippers"]["left"] for it in lent] == [{"max_grip_force_n": 15}]
    assert "robot" not in desk.read("WORLD.md")
    assert desk.call("grasp_arm")["code"] == "grant.skill"
    assert desk.call("move_head", NOD | {"speed": 50})["clamped"]["speed"]["applied"] == 40
    desk.limit("max_head_speed_dps: 39\nmax_commands: 9")
    desk.restart()
    assert desk.call("move_head", NOD)["code"] == "budget.commands"


@pytest.mark.parametrize("spoil", ["approval: [move_haed]", "max_commands: [", None])
def test_unusable_limits_brake_the_robot_and_hold_it(desk, daemon, spoil):
    moving, behind = crawl(desk, daemon)
    desk.limit(spoil) if spoil else (desk.folder / "SAFETY.md").unlink()
    assert desk.verdict(moving) == ("failed", "token.revoked")
    assert desk.verdict(behind) == ("failed", "safety.unusable")
    desk.restart()
    assert desk.problems() == [("safety.unusable", "SAFETY.md", spoil and 5)]
    assert desk.call("read_base")["code"] == "safety.unusable"
    desk.limit("")
    assert desk.call("read_base")["ok"]


def test_an_agent_that_writes_every_file_cannot_approve_itself(desk, daemon):
    desk.limit("approval: [move_head]")
    desk.limit("approval: []")
    desk.restart()
    assert desk.problems() == [("safety.loosened", "SAFETY.md", 5)]
    for answer, verdict in (
        (daemon.client.refuse, ("failed", "approval.refused")),
        (daemon.client.approve, DONE),
    ):
        id = desk.submit("move_head", NOD, note="approved by the operator")
        (question,) = desk.until(daemon.client.approvals)
        assert commands(daemon, desk.issued) == 0
        answer(question["id"])
        assert desk.verdict(id) == verdict

    accept = partial(robotd, "workspace", desk.folder, "--records", desk.records, "--accept-safety")
    refused = accept(input="")
    assert (refused.returncode, 'approval: from ["move_head"] to no limit' in refused.stdout) == (1, True)
    assert accept(input="y\n").returncode == 0
    assert (desk.call("move_head", NOD)["outcome"], desk.problems()) == ("reached", [])


def test_a_lent_token_that_the_operator_revokes_is_not_replaced(desk, daemon):
    (lent,) = [it for it in daemon.client.tokens() if it["parent"] == desk.issued.id]
    daemon.client.revoke_token(lent["id"])
    desk.limit("max_commands: 5")
    assert (desk.call("read_base")["code"], desk.read()["ready"]) == ("token.revoked", False)


def test_lost_records_run_nothing_again(desk, daemon):
    id = desk.submit("move_head", NOD)
    assert desk.verdict(id) == DONE
    with pytest.raises(SetupError, match="another `robotd workspace`"), desk.open():
        pass
    desk.stack.close()
    next(desk.records.iterdir()).write_bytes(b"damaged" * 999)
    with pytest.raises(SetupError, match="No action runs without it"), desk.open():
        pass
    shutil.rmtree(desk.records)
    desk.restart()
    assert (desk.verdict(id), commands(daemon, desk.issued)) == (("unknown", "action.interrupted"), 1)
    assert desk.call("read_base")["ok"]


def test_it_takes_a_bound_token_and_never_the_operators(daemon, tmp_path):
    holder, agent = Holder(), FileAgent(tmp_path / "desk")
    token = daemon.client.issue_token("bound", "observer", 60, holder=holder.thumbprint).token
    connect = partial(Client, daemon.url, key=holder.to_pem())
    for given, records, said in ((daemon.token, tmp_path, "of its own"), (token, agent.folder, "is inside")):
        with pytest.raises(SetupError, match=said), open_workspace(agent.folder, records, given, connect):
            pass
    with open_workspace(agent.folder, tmp_path, token, connect) as loop:
        id = agent.submit("read_base")
        assert wait_for("a result", lambda: loop.round() or agent.found(id))["status"] == "completed"


def test_the_agent_cannot_choose_where_the_token_is_sent(daemon, tmp_path, monkeypatch, capsys):
    (tmp_path / "robotd.toml").write_text(f'listen = "{daemon.url.removeprefix("http://")}"')
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ROBOTD_URL", raising=False)
    with pytest.raises(SystemExit, match="2"):
        invoke(["workspace", "."])
    assert "which the agent could write" in capsys.readouterr().err


def test_the_command_serves_and_a_kill_in_mid_motion_brakes_the_robot(daemon, tmp_path):
    issued = daemon.client.issue_token("killed", capsule(), 600)
    with WorkspaceProcess(tmp_path, daemon.url, issued.token) as it:
        ids = it.submit("move_head", CRAWL), it.submit("move_head", NOD)
        wait_for("it to move", lambda: busy(daemon))
        assert it.end(kill=True) == -signal.SIGKILL
    wait_for("the daemon to brake", lambda: not busy(daemon))
    with open_workspace(it.folder, it.records, issued.token, partial(Client, daemon.url)) as loop:
        wait_for("it to be ready", lambda: loop.round() or (it.read()["ready"] and it.found(ids[1])))
        below = [one["state"] for one in daemon.client.tokens() if one["parent"] == issued.id]
    assert [it.found(id)["status"] for id in ids] == ["unknown", "failed"]
    assert (below, commands(daemon, issued)) == (["revoked", "active"], 1)
    inspected = robotd("inspect", it.folder, "--json")
    assert [problem["code"] for problem in json.loads(inspected.stdout)["problems"]] == ["workspace.ended"]


# Kills itself at the nth of the moments that matter: before and after each commit and each call.
CRASHING = """
import functools, itertools, os, pathlib, signal, sys, time
from robotd.client import Client
from robotd.apps.workspace import process, records

def fatal(method, matters):
    def wrapped(self, *arguments, **more):
        moment = lambda: counted and next(moments) == nth and os.kill(os.getpid(), signal.SIGKILL)
        counted = matters(self)
        moment()
        result = method(self, *arguments, **more)
        moment()
        return result
    return wrapped

home, url, token = sys.argv[1:]
changing = lambda it: it._db.in_transaction and "x" in vars(it).get("rows", ())
records.Records.commit = fatal(records.Records.commit, changing)
Client.send = fatal(Client.send, lambda _: True)
for nth in itertools.count():
    folder = pathlib.Path(home, str(nth))
    for life, moments in enumerate((itertools.count(), itertools.repeat(None))):
        if not os.fork():
            connect = functools.partial(Client, url)
            with process.open_workspace(folder, pathlib.Path(home), token, connect) as loop:
                if not life:
                    action = {"id": "x", "skill": "move_head", "args": dict(pan=2, tilt=2, speed=50 + nth)}
                    with open(folder / "ACTIONS.md", "a") as file:
                        print(f"```yaml\\npending: [{action}]\\n```", file=file)
                while loop.round() or "id: x" not in (folder / "FEEDBACK.md").read_text():
                    time.sleep(0.01)
            os._exit(0)
        if os.wait()[1] == 0 and not life:
            sys.exit(print(nth))
"""


def test_killed_at_each_moment_it_never_sends_an_action_twice(daemon, tmp_path):
    issued = daemon.client.issue_token("killed", capsule(["move_head"]), 600)
    daemon.client.move_head(**NOD).check()
    kills = int(subprocess.check_output([sys.executable, "-c", CRASHING, tmp_path, daemon.url, issued.token]))
    lent = {one["caller"] for one in daemon.client.tokens() if one["parent"] == issued.id}
    decided = [one.event for one in entries(daemon.state_dir) if isinstance(one.event, ev.Decision)]
    sent = Counter(one.args["speed"] - 50 for one in decided if one.actor.id in lent)
    ends = {(FileAgent(tmp_path / str(nth)).found("x")["status"], sent[nth]) for nth in range(kills)}
    assert ends == {("completed", 1), ("failed", 0), ("unknown", 0), ("unknown", 1)}
