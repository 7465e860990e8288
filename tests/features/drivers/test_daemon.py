"""A driver from `robotd driver new`, unedited, and an unruly one, in the real daemon."""

import asyncio
import json
import os
import shutil
import signal
import socket
import subprocess

import psutil
import pytest
from openapi_spec_validator import validate

from campaigns.harness.bridges import ROBOTD, a2a_door, mcp_over_stdio
from robotd.apps.assistant.assistant import Assistant
from robotd.apps.assistant.memory import Memory
from robotd.apps.assistant.model import Model
from robotd.apps.assistant.plans import Person
from robotd.apps.daemon_proxy import DaemonProxy
from robotd.cli import tables
from robotd.client import Client, RobotError, StopIncomplete
from robotd.common import confinement
from robotd.common.chat_model import Endpoint, Settings
from robotd.common.processes import IMPORT_ROOT
from sim.harness.daemon import running, wait_for
from sim.harness.drivers import UNRULY, granting, stops_of
from sim.harness.fetching import violations
from sim.harness.files import capsule
from sim.harness.scripted import NAME, ScriptedModel, calls, says
from tests.apps import kit
from tests.apps.workspace.agent import WorkspaceProcess

pytestmark = pytest.mark.realtime


def robotd(*arguments):
    return json.loads(subprocess.check_output([*ROBOTD, *arguments, "--json"], cwd=IMPORT_ROOT))


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drivers")
    assert robotd("driver", "new", folder / "lift")["name"] == "lift"
    extra = 'rate_hz = 50\n[drivers.lift]\nsource = "./lift"\nmock = true\n'
    extra += '[drivers.unruly]\nsource = "./unruly"\n'
    manifest = shutil.copytree(UNRULY, folder / "unruly") / "driver.toml"
    manifest.write_text("network = true\n" + manifest.read_text().replace("stop_s = 2", "stop_s = 10"))
    ceiling = granting({"lift": {}, "unruly": {}})
    with running(folder, {"physics": False}, robot="so101", extra=extra, ceiling=ceiling) as daemon:
        yield daemon
    assert violations(daemon.state_dir) == []
    wait_for("the last stop", lambda: stops_of(daemon.state_dir)[-1] == "shutdown")


def test_a_new_driver_passes_the_kit_and_is_called_through_mcp(daemon):
    assert robotd("driver", "test", daemon.config_path.parent / "lift")["ok"]
    skills = capsule(["read_lift", "set_lift"])
    with pytest.raises(RobotError, match="not a limit"):
        daemon.client.issue_token("model", granting({"lift": {"level": [0, 30]}}, skills), 600)
    issued = daemon.client.issue_token("model", granting({"lift": {"level_pct": [0, 30]}}, skills), 600)

    async def play():
        async with mcp_over_stdio(daemon.url, issued.token) as client:
            tools = {it.name: it for it in (await client.list_tools()).tools}
            assert tools.keys() == {"read_lift", "set_lift", "stop_motion", "estop"}
            assert tools["read_lift"].annotations.read_only_hint
            far = await client.call_tool("set_lift", {"level": 31})
            assert far.is_error and "`level` may be 0 to 30." in far.structured_content["allowed"]
            assert (await client.call_tool("set_lift", {"level": 5})).structured_content[
                "outcome"
            ] == "reached"
            assert (await client.call_tool("read_lift", {})).structured_content == {"level": 5}

    asyncio.run(play())
    document = daemon.client.request("GET", "/openapi.json")
    paths = {path: document["paths"][path] for path in ("/skill/set_lift", "/skill/read_unruly")}
    validate(document | {"paths": paths})


def test_its_skills_are_at_the_a2a_door_in_a_workspace_and_in_a_plan(daemon, tmp_path):
    grant = granting({"lift": {"level_pct": [0, 30]}}, capsule(["read_lift", "set_lift"]))
    token = daemon.client.issue_token("agent", grant, 600).token

    async def by_a2a(opened):
        async with kit.peer(opened) as peer:
            return [await peer.call("set_lift", {"level": level}) for level in (31, 6)]

    (agent,) = kit.listed(tmp_path / "a2a.toml")
    with a2a_door(tmp_path, daemon.url, token, tmp_path / "a2a.toml") as served:
        far, near = asyncio.run(by_a2a(agent.open(served, grant)))
    assert (far["code"], near["outcome"], near["level"]) == ("grant.range", "reached", 6)

    with WorkspaceProcess(tmp_path / "files", daemon.url, token) as files:
        assert "`level` may be 0 to 30." in (files.folder / "CAPABILITIES.md").read_text()
        assert files.call("set_lift", {"level": 7})["level"] == 7
        daemon.client.call("misbehave", how="doubt_stops")
        stops = [files.call("estop"), asyncio.run(DaemonProxy(daemon.url).estop())]
        (files.folder / "STOP").touch()
        wait_for("the log", lambda: "The robot is stopped, but" in (files.folder / "LOG.md").read_text())
    assert all(it["state"] == "stopped" and "unruly" in it["unconfirmed_drivers"] for it in stops)
    daemon.recover()
    daemon.client.call("misbehave", how="")

    script = ScriptedModel(calls(("set_lift", {"level": 8})), says({"reason": "It is.", "verdict": "done"}))
    with script, Client(daemon.url, token) as client:
        planner = Assistant(client, Memory(tmp_path / "memory"), Model(Endpoint(Settings(script.url, NAME))))
        assert planner.do("raise the lift a little", Person(print, lambda _: None)).record.verdict == "done"
    assert daemon.client.call("read_lift") == {"level": 8}


def test_a_driver_with_a_network_cannot_call_robotd_as_its_local_caller(daemon):
    if confinement.landlock_version() < 4:
        pytest.skip("This kernel's Landlock has no rules for ports.")
    with socket.create_server(("127.0.0.1", 0)) as device:
        assert daemon.client.call("dial", port=device.getsockname()[1])["connected"]
    assert not daemon.client.call("dial", port=daemon.port)["connected"]


def test_a_stop_reaches_an_idle_driver_and_so_does_the_gateways_death(daemon, capsys):
    def ready():
        state = daemon.client.state()
        return all(it["state"] == "ready" for it in state["drivers"].values()) and state

    wait_for("the drivers", ready)
    daemon.client.disable()
    wait_for("the stop", lambda: stops_of(daemon.state_dir)[-1] == "disabled")
    frozen = psutil.Process(ready()["drivers"]["lift"]["pid"])
    frozen.suspend()
    with pytest.raises(StopIncomplete, match="robot is stopped") as raised:
        daemon.client.estop()
    assert raised.value.code == "stop.driver" and "lift" in raised.value.drivers
    wait_for("the stop", lambda: stops_of(daemon.state_dir)[-1] == "estop")
    failed = wait_for(
        "the failure", lambda: (it := daemon.client.state())["drivers"]["lift"]["unconfirmed"] and it
    )
    tables.show_status(failed)
    assert "NO STOP CONFIRMED" in capsys.readouterr().out
    daemon.recover()

    assert daemon.client.call("misbehave", how="wait", wait=False)["outcome"] == "accepted"
    state, before = wait_for("the drivers", ready), len(stops_of(daemon.state_dir))
    worker = psutil.Process(state["drivers"]["unruly"]["pid"])
    os.kill(state["processes"]["gateway"], signal.SIGKILL)
    wait_for("the worker to end", lambda: not worker.is_running())
    assert "shutdown" in stops_of(daemon.state_dir)[before:]
    wait_for("new drivers", ready)
