"""The console's chat in real Chromium, answered by `robotd chat --serve` under its own token."""

import os
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from campaigns.harness.browser import NO_WEBGL
from robotd.client import Client, NotAllowed
from robotd.common.processes import IMPORT_ROOT
from sim.harness.daemon import running, wait_for
from sim.harness.files import ROOM_TABLES

pytestmark = [pytest.mark.realtime, pytest.mark.heavy]

MARKUP = "<img src=x onerror=alert(1)>"


def test_a_goal_a_question_and_a_cancel(tmp_path, new_page):
    with running(tmp_path, {"physics": False}, extra=ROOM_TABLES) as daemon:
        operator, page = daemon.client, new_page(390, 800)
        page.add_init_script(NO_WEBGL)
        page.goto(f"{daemon.url}/#pair={operator.request('POST', '/pair', {})['code']}")
        page.get_by_role("link", name="Chat").click()
        box, lines = page.get_by_label("Message to the planner"), page.get_by_role("log")

        def say(text):
            box.press("Control+a")
            box.press_sequentially(text)
            box.press("Enter")

        say("go to the table")
        expect(page.get_by_role("alert").filter(has_text="nothing was done")).to_be_visible()

        with Client(daemon.url, operator.issue_token("other", "household", 600).token) as other:
            posing = Client(daemon.url, other.issue_token("chat", "household", 600).token)
            for client in (other, posing):
                with client, pytest.raises(NotAllowed, match=r"chat\.token"):
                    client.request("POST", "/chat/next")

        token = operator.issue_token("chat", "household", 600).token
        command = [sys.executable, "-m", "robotd", "chat", "--serve", "--rules", "--url", daemon.url]
        env = os.environ | {"ROBOTD_TOKEN": token, "ROBOTD_AGENT_DIR": str(tmp_path / "agent")}
        with subprocess.Popen(command, env=env, cwd=IMPORT_ROOT) as planner:
            try:
                expect(page.get_by_text("No planner is running")).to_be_hidden()
                say("pick it up")
                expect(lines.locator("[data-kind=question]")).to_have_text("What do you mean by that?")
                expect(box).to_have_value("")
                say(MARKUP)
                expect(lines.locator("[data-kind=answer]")).to_contain_text(MARKUP)
                assert operator.read_base().x == 1, "the message that was refused must not run later"

                expect(box).to_have_value("")
                say("go to the fridge")
                wait_for("the drive", lambda: operator.read_base().moving)
                page.get_by_role("button", name="Cancel the task").click()
                expect(lines).to_contain_text("Blocked. go_to did not work (motion.cancelled)")
            finally:
                planner.terminate()
        assert (planner.returncode, operator.health().state) == (0, "enabled")
