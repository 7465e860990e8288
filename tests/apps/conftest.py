"""One daemon with a door of each kind. Its local grant allows everything, which no door may lend out."""

import pytest

from campaigns.harness.bridges import a2a_door, door, write_allowlist
from sim.harness.daemon import running
from sim.harness.fetching import violations
from sim.harness.files import capsule


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("bridges")


@pytest.fixture(scope="module")
def shared_daemon(folder):
    with running(folder, {"physics": False}, local=capsule()) as daemon:
        yield daemon
    assert "Traceback" not in daemon.log()
    assert violations(daemon.state_dir) == []


@pytest.fixture
def daemon(shared_daemon):
    if shared_daemon.client.health().state != "enabled":
        shared_daemon.recover()
    return shared_daemon


@pytest.fixture(scope="module")
def mcp_door(folder, shared_daemon):
    with door(folder, "mcp", shared_daemon.url) as opened:
        yield opened


@pytest.fixture(scope="module")
def allowlist(folder):
    return write_allowlist(folder / "a2a.toml", {})


@pytest.fixture(scope="module")
def a2a(folder, shared_daemon, allowlist):
    skills = ("move_head", "move_arm", "grasp_arm", "read_joints", "read_grant")
    token = shared_daemon.client.issue_token("a2a", capsule(skills, grip_n=12), 3600).token
    with a2a_door(folder, shared_daemon.url, token, allowlist) as opened:
        yield opened
