"""Each official client fetches the cup in real time, and MuJoCo says whether it did."""

import asyncio
import base64

import cv2
import numpy as np
import pytest
from a2a.helpers import get_raw_parts
from a2a.types import TaskState

from campaigns.harness.bridges import a2a_door, door, mcp_over_http, mcp_over_stdio
from sim.harness.fetching import violations
from sim.harness.quick import CUP, DESTINATION, quick
from tests.apps import kit

pytestmark = [pytest.mark.realtime, pytest.mark.heavy]

STEPS = (("pick", {"name": CUP}), ("place", {"surface": DESTINATION}))


@pytest.fixture(scope="module")
def room(gl, tmp_path_factory):
    with quick(tmp_path_factory.mktemp("fetch")) as made:
        yield made
    assert violations(made.daemon.state_dir) == []


@pytest.fixture
def token(room):
    if room.daemon.client.health().state != "enabled":
        room.daemon.recover()
    room.put_back()
    assert not room.fetched()
    return room.daemon.client.issue_token("agent", "household", 600).token


def shows_the_cup(jpeg):
    blue, green, red = cv2.split(cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR).astype(int))
    return ((red > 2 * green + 30) & (red > 2 * blue + 30)).sum() > 500


async def fetch_by_mcp(connecting):
    reports = []

    async def note(progress, total, message):
        reports.append((progress, message))

    async with connecting as client:
        look = await client.call_tool("read_camera", {})
        text, image = look.content
        assert image.mime_type == "image/jpeg" and shows_the_cup(base64.b64decode(image.data))
        assert "jpeg_b64" not in text.text + str(look.structured_content)
        for skill, arguments in STEPS:
            reports.clear()
            result = await client.call_tool(skill, arguments, progress_callback=note)
            assert (result.is_error, result.structured_content["outcome"]) == (False, "reached"), result
            assert len(reports) > 1 and reports == sorted(reports) and skill in reports[0][1]


def test_the_mcp_client_fetches_the_cup_over_stdio(room, token):
    asyncio.run(fetch_by_mcp(mcp_over_stdio(room.daemon.url, token)))
    assert room.fetched()


async def shut_down_in_mid_motion(daemon, served, token):
    async with mcp_over_http(served.url, token) as client:
        call = asyncio.create_task(client.call_tool("move_head", kit.slow_turn(daemon)))
        await kit.turning(daemon)
        served.process.terminate()
        await kit.ends_with(daemon, "caller.gone")
        assert (await call).is_error


def test_the_mcp_client_fetches_the_cup_over_http_and_shutting_the_door_ends_a_motion(room, token, tmp_path):
    with door(tmp_path, "mcp", room.daemon.url) as served:
        asyncio.run(fetch_by_mcp(mcp_over_http(served.url, token)))
        asyncio.run(shut_down_in_mid_motion(room.daemon, served, token))
    assert room.fetched()


def test_the_a2a_client_fetches_the_cup(room, token, tmp_path):
    async def fetch(opened):
        async with kit.peer(opened) as peer:
            look = await peer.task(kit.asking("read_camera", {}))
            assert shows_the_cup(*get_raw_parts(look.artifacts[0].parts))
            for skill, arguments in STEPS:
                task = await peer.task(kit.asking(skill, arguments))
                assert (task.status.state, kit.reply_of(task)["outcome"]) == (
                    TaskState.TASK_STATE_COMPLETED,
                    "reached",
                ), task
                assert sum("elapsed_s" in event.status_update.metadata for event in peer.events) > 1

    (agent,) = kit.listed(tmp_path / "a2a.toml")
    with a2a_door(tmp_path, room.daemon.url, token, tmp_path / "a2a.toml") as served:
        asyncio.run(fetch(agent.open(served, "household")))
    assert room.fetched()
