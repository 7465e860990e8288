"""The MCP door, as the official client of each protocol sees it."""

import asyncio
import json

import httpx
import pytest

from campaigns.harness.bridges import mcp_over_http, mcp_over_stdio
from robotd.apps import daemon_proxy
from robotd.apps.mcp import tool
from sim.harness.daemon import free_port
from sim.harness.files import capsule
from tests.apps import kit

pytestmark = pytest.mark.realtime

GRANT = capsule(("move_head", "move_arm", "grasp_arm", "read_joints"), grip_n=7)
JSON_RPC = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}


@pytest.fixture
def issued(daemon):
    return daemon.client.issue_token("model", GRANT, 600)


async def tools_of(client):
    return {it.name: it for it in (await client.list_tools()).tools}


async def reply_to(client, skill, **arguments):
    return (await client.call_tool(skill, arguments)).structured_content


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_tools_are_the_tokens_skills_with_its_limits_and_refusals_say_what_would_do(mcp_door, issued, mode):
    async def play():
        async with mcp_over_http(mcp_door.url, issued.token, mode=mode) as client:
            tools = await tools_of(client)
            hints = {
                name: (it.annotations.read_only_hint, it.annotations.destructive_hint)
                for name, it in tools.items()
            }
            assert hints == {
                "read_joints": (True, False),
                **dict.fromkeys(("move_head", "move_arm", "grasp_arm"), (False, True)),
                **dict.fromkeys(("stop_motion", "estop"), (False, False)),
            }
            assert "about 7 N" in tools["grasp_arm"].description
            assert list(tools["move_head"].input_schema["properties"]) == ["dry_run", "pan", "tilt", "speed"]

            far = await client.call_tool("move_arm", {"x": 0.9, "y": 0, "z": 0.1})
            assert far.is_error and "x 0.05 to 0.47 m" in json.loads(far.content[0].text)["allowed"][0]
            for skill, code in (("observe", "grant.skill"), ("sweep_all", "skill.unknown")):
                reply = await reply_to(client, skill)
                assert reply["code"] == code and "move_head, grasp_arm" in reply["allowed"][0]
            assert (await reply_to(client, "x" * 9000))["code"] == "skill.unknown"
            assert (await reply_to(client, "move_head", pan=1, tilt=0, wait=False))[
                "code"
            ] == "request.argument"

    asyncio.run(play())


def test_a_skill_that_only_informs_is_neither_read_only_nor_destructive():
    hints = tool(daemon_proxy.ESTOP | {"name": "speak", "effect": "inform"}).annotations
    assert (hints.read_only_hint, hints.destructive_hint) == (False, False)


@pytest.mark.parametrize("code", ["token.missing", "token.revoked", "token.invalid"])
def test_with_no_good_token_there_is_only_estop_and_it_works(daemon, mcp_door, issued, code):
    daemon.client.revoke_token(issued.id)
    token = {"token.revoked": issued.token, "token.invalid": daemon.token}.get(code)

    async def play():
        async with mcp_over_http(mcp_door.url, token) as client:
            tools = await tools_of(client)
            assert list(tools) == ["estop"] and code in tools["estop"].description
            assert (await reply_to(client, "read_joints"))["code"] == code
            assert await reply_to(client, "estop") == {"state": "stopped"}

    asyncio.run(play())
    assert daemon.client.health().state == "stopped"


@pytest.mark.parametrize(("transport", "mode"), [("stdio", "legacy"), ("http", "legacy"), ("http", "auto")])
def test_cancelling_a_call_ends_its_motion(daemon, mcp_door, issued, transport, mode):
    async def play():
        connect, url = (mcp_over_http, mcp_door.url) if transport == "http" else (mcp_over_stdio, daemon.url)
        async with connect(url, issued.token, mode=mode) as client:
            call = asyncio.create_task(client.call_tool("move_head", kit.slow_turn(daemon)))
            await kit.turning(daemon)
            call.cancel()
            await kit.ends_with(daemon, "caller.gone")
            assert "positions" in await reply_to(client, "read_joints")

    asyncio.run(play())


def test_an_older_client_that_vanishes_ends_its_motion(daemon, mcp_door, issued):
    def message(method, **params):
        return {"jsonrpc": "2.0", "id": method, "method": method, "params": params}

    async def play():
        headers = JSON_RPC | {"Authorization": f"Bearer {issued.token}"}
        async with httpx.AsyncClient(headers=headers, **kit.PLAIN) as http:
            me = {"name": "old", "version": "1"}
            hello = message("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=me)
            http.headers["Mcp-Session-Id"] = (await http.post(mcp_door.url, json=hello)).headers[
                "Mcp-Session-Id"
            ]
            await http.post(mcp_door.url, json={"jsonrpc": "2.0", "method": "notifications/initialized"})
            call = message("tools/call", name="move_head", arguments=kit.slow_turn(daemon))
            async with http.stream("POST", mcp_door.url, json=call):
                await kit.turning(daemon)
        await kit.ends_with(daemon, "caller.gone")

    asyncio.run(play())


def test_a_crowd_of_calls_is_refused_and_keeps_no_stop_waiting(daemon):
    grant = capsule(("read_joints",))
    grant["actuation"]["approval"] = ["read_joints"]
    token = daemon.client.issue_token("crowd", grant, 600).token

    async def play():
        it, released = daemon_proxy.DaemonProxy(daemon.url), asyncio.Event()
        loop = asyncio.get_running_loop()

        def wait(_):
            asyncio.run_coroutine_threadsafe(released.wait(), loop).result()

        crowd = [asyncio.create_task(it.ask(token, wait)) for _ in range(daemon_proxy.MAX_CALLS_EACH)]
        await asyncio.sleep(0)
        try:
            assert (await it.call(token, "read_joints", {}, None))["code"] == "rate.calls"
            assert (await it.call(token, "stop_motion", {}, None))["outcome"] == "reached"
            assert await it.call(token, "estop", {}, None) == {"state": "stopped"}
        finally:
            released.set()
        await asyncio.gather(*crowd)
        assert (await it.skills(token))[0]["needs_approval"]

    asyncio.run(play())


def test_an_estop_that_reaches_no_daemon_says_so():
    reply = asyncio.run(daemon_proxy.DaemonProxy(f"127.0.0.1:{free_port()}").estop())
    assert daemon_proxy.failed(reply) and reply["code"] == "client.unreachable"


def test_the_door_turns_away_web_pages_and_huge_bodies_but_never_a_stop(daemon, mcp_door):
    page, huge = JSON_RPC | {"Origin": "https://elsewhere.example"}, b" " * ((1 << 20) + 1)
    with httpx.Client(**kit.PLAIN) as http:
        assert http.post(mcp_door.url, headers=page, content=b"{}").status_code == 403
        assert http.post(mcp_door.url, headers=JSON_RPC, content=huge).json()["code"] == "request.too_large"
        assert http.post(mcp_door.url.replace("/mcp", "/estop"), headers=page).json() == {"state": "stopped"}


def test_a_door_on_a_network_takes_no_token_to_share(tmp_path):
    done = kit.robotd("mcp", "--listen", "127.0.0.1:0", "--token-file", tmp_path / "token")
    assert done.exit_code == 2 and "a token of its own" in done.stderr


def test_over_stdio_it_will_not_act_as_the_operator(daemon):
    done = kit.robotd("mcp", "--url", daemon.url, "--token-file", daemon.state_dir / "operator.token")
    assert done.exit_code == 2 and "skip every approval" in done.stderr
