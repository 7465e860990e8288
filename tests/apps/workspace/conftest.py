"""One daemon for all, and a workspace whose rounds the test makes itself."""

from contextlib import ExitStack
from functools import partial

import pytest

from robotd.apps.workspace.process import open_workspace
from robotd.client import Client
from sim.harness.daemon import running, wait_for
from sim.harness.fetching import violations
from sim.harness.files import capsule
from tests.apps.workspace.agent import FileAgent


class Desk(FileAgent):
    def __init__(self, home, url, issued):
        super().__init__(home / "workspace")
        self.records, self.issued, self.stack = home / "records", issued, ExitStack()
        self.open = partial(open_workspace, self.folder, self.records, issued.token, partial(Client, url))

    def restart(self):
        self.stack.close()
        self.loop = self.stack.enter_context(self.open())
        self.settle()

    def settle(self):
        """A file is read in the second round that finds it unchanged."""
        self.loop.round()
        self.loop.round()

    def until(self, probe):
        return wait_for("the workspace", lambda: self.loop.round() or probe(), 30, 0.01)

    def result(self, id):
        return self.until(lambda: self.found(id))

    def verdict(self, id):
        result = self.result(id)
        return result["status"], result["reply"].get("code")

    def problems(self):
        self.settle()
        return [(it["code"], it.get("file"), it.get("line")) for it in self.read()["problems"]]

    def limit(self, text):
        (self.folder / "SAFETY.md").write_text(f"---\nversion: 1\n---\n```yaml\n{text}\n```\n")
        self.settle()


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with running(tmp_path_factory.mktemp("daemon"), {"physics": False}) as daemon:
        yield daemon
        daemon.end()
        assert "Traceback" not in daemon.log()
        assert violations(daemon.state_dir) == []


@pytest.fixture
def daemon(shared):
    if shared.client.health().state != "enabled":
        shared.recover()
    wait_for("the robot to rest", lambda: not shared.client.state()["busy"])
    return shared


@pytest.fixture
def desk(daemon, tmp_path):
    desk = Desk(tmp_path, daemon.url, daemon.client.issue_token("files", capsule(), 600))
    with desk.stack:
        desk.restart()
        yield desk
