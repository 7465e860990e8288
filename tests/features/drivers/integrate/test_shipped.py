"""The MCP driver against real servers, and LeRobot's as a mock. tests/lerobot has the real one."""

import asyncio
import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from robotd.dispatch.ports import Rejected
from robotd.driver import Refused
from robotd.features.drivers.shipped.mcp_device.driver import McpDevice
from robotd.features.drivers.tables import SHIPPED
from sim.harness import virtual
from sim.harness.daemon import free_port, wait_for
from sim.harness.drivers import driving, granting

pytestmark = pytest.mark.realtime

SERVER = [sys.executable, str(Path(__file__).with_name("turntable.py"))]


@pytest.fixture(scope="module")
def url():
    port = free_port()

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0 or None

    with subprocess.Popen([*SERVER, str(port)]) as server:
        try:
            wait_for("the MCP server", listening, 60)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            server.kill()


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_an_mcp_device_is_bounded_read_back_and_stopped(tmp_path, request, transport):
    tables = f"[drivers.mcp_device]\nconfig.command = {json.dumps(SERVER)}"
    if transport == "http":
        (tmp_path / "token").write_text("s3cret\n")
        own = (SHIPPED / "mcp_device/driver.toml").read_text().replace("network = false", "network = true")
        (tmp_path / "own.toml").write_text(own)
        tables = f'[drivers.mcp_device]\nmanifest = "{tmp_path}/own.toml"\n'
        tables += f'config = {{ url = "{request.getfixturevalue("url")}", token = "{tmp_path}/token" }}'

    async def scene():
        ceiling = granting({"mcp_device": {"angle_deg": [-90, 120], "max_speed_dps": 40}})
        async with driving(tmp_path, tables, ceiling) as robot:

            async def state():
                return (await robot.call("read_turntable"))["reading"]

            reply = await robot.call("turn_turntable", angle=5, speed=999)
            assert (reply["outcome"], reply["measured"]) == ("reached", {"angle": 5, "moving": False}), reply
            assert (await state())["speed"] == 40
            assert (await robot.call("turn_turntable", angle=150))["code"] == "grant.range"
            jammed = await robot.call("turn_turntable", angle=100)
            assert (jammed["outcome"], jammed["code"]) == ("stalled", "device.failed")
            with pytest.raises(Rejected):
                await robot.call("erase")

            turning = asyncio.create_task(robot.call("turn_turntable", angle=-90, speed=1))
            while not (await state())["moving"]:
                assert not turning.done()
            await robot.call("stop_motion")
            assert (await turning)["outcome"] == "killed"
            assert not (rest := await state())["moving"] and rest["angle"] > -90

    virtual.run(scene())


@pytest.mark.parametrize(
    ("stop_tool", "args", "options", "fault"),
    [
        ("halt", "angle speed", {"expect": {"moving": False}}, "lacks `halt`"),
        ("stop", "angle speed pace", {"expect": {"moving": False}}, "takes no `pace`"),
        ("stop", "angle", {"expect": {"moving": False}}, "needs `speed`"),
        ("stop", "angle speed", {}, "needs `expect`"),
        ("stop", "angle speed", {"expcet": {}}, "takes `tool`"),
    ],
)
def test_a_manifest_that_does_not_fit_the_server_is_refused(url, stop_tool, args, options, fault):
    driver = McpDevice()
    driver.mock, driver.config = False, {"url": url, "token": "s3cret", "stop_tool": stop_tool}
    declared = {name: {} for name in args.split()}
    driver.skills = {"turn": {"effect": "actuate", "args": declared, "options": options}}
    with pytest.raises(Refused, match=fault):
        driver.open()
    if hasattr(driver, "_server"):
        driver.close()


def test_the_mock_lift_platform(tmp_path):
    async def scene():
        ceiling = granting({"lerobot": {"lift_m": [0, 0.3], "max_lift_mps": 0.08}})
        async with driving(tmp_path, "[drivers.lerobot]\nmock = true", ceiling) as robot:
            reply = await robot.call("set_lift_height", height=0.02, speed=9)
            assert (reply["outcome"], reply["clamped"]["speed"]["applied"]) == ("reached", 0.08), reply
            assert (await robot.call("read_body"))["observation"]["lift_axis.height_mm"] == 20
            assert (await robot.call("set_lift_height", height=0.4))["code"] == "grant.range"
            assert (await robot.call("move_joints", joints={"lift_axis": 170}))["code"] == "body.absent"

    virtual.run(scene())
