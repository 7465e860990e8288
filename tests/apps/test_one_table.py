"""One table of cases gives the same verdicts, and the same trail, through every door.

A door's adapter takes a grant, and yields the id of a token that has it and a way to call under that token.
"""

import asyncio
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple

import httpx
import pytest

from campaigns.harness.bridges import mcp_over_http
from robotd.audit.reading import entries
from robotd.trail import events as ev
from sim.harness.files import capsule
from tests.apps import kit
from tests.apps.workspace.agent import WorkspaceProcess

pytestmark = pytest.mark.realtime


@asynccontextmanager
async def http(need, grant):
    issued = need("daemon").client.issue_token("plain", grant, 600)
    headers = {"Authorization": f"Bearer {issued.token}"}
    async with httpx.AsyncClient(headers=headers, **kit.PLAIN) as client:

        async def call(skill, arguments):
            return (await client.post(f"{need('daemon').url}/skill/{skill}", json=arguments)).json()

        yield issued.id, call


@asynccontextmanager
async def mcp(need, grant):
    issued = need("daemon").client.issue_token("model", grant, 600)
    async with mcp_over_http(need("mcp_door").url, issued.token) as client:

        async def call(skill, arguments):
            result = await client.call_tool(skill, arguments)
            assert result.is_error == (result.structured_content.get("outcome") != "reached")
            return result.structured_content

        yield issued.id, call


@asynccontextmanager
async def a2a(need, grant):
    opened = kit.listed(need("allowlist"))[0].open(need("a2a"), grant)
    async with kit.peer(opened) as peer:
        yield opened.id, peer.call


@asynccontextmanager
async def workspace(need, grant):
    """It acts with a token that it hands on from this one."""
    operator = need("daemon").client
    issued = operator.issue_token("files", grant, 600)
    with WorkspaceProcess(need("tmp_path"), operator.url, issued.token) as agent:
        (acting,) = [
            it["id"] for it in operator.tokens() if (it["parent"], it["state"]) == (issued.id, "active")
        ]
        yield acting, partial(asyncio.to_thread, agent.call)


DOORS = (http, mcp, a2a, workspace)


class Case(NamedTuple):
    """`verdict` is the outcome, the code and what was clamped to what."""

    skill: str
    arguments: dict
    verdict: tuple
    trail: list
    commands: int = 5
    revoked: bool = False


TURN = {"pan": 0, "tilt": 3}
OUTSIDE = {"x": 0.9, "y": 0.1, "z": 0.15}
SLOW = {"pan": 70, "tilt": 0, "speed": 3}
CASES = {
    "allowed": Case(
        "move_head",
        TURN,
        ("reached", None, {}),
        [("decision", "move_head", TURN, "allowed", {}), ("outcome", "reached", None)],
    ),
    "clamped": Case(
        "grasp_arm",
        {"arm": "left", "force": 250},
        ("reached", None, {"force": 8}),
        [
            ("decision", "grasp_arm", {"arm": "left", "force": 250}, "clamped", {"force": 8}),
            ("outcome", "reached", None),
        ],
    ),
    "denied": Case(
        "move_arm",
        OUTSIDE,
        ("denied", "grant.workspace", {}),
        [("refusal", "move_arm", {"arm": "left", **OUTSIDE}, "grant.workspace")],
    ),
    "budget spent": Case(
        "move_head",
        TURN,
        ("killed", "budget.commands", {}),
        [("refusal", "move_head", TURN, "budget.commands"), ("budget", "breached")],
        commands=0,
    ),
    "revoked mid-move": Case(
        "move_head",
        SLOW,
        ("killed", "token.revoked", {}),
        [("decision", "move_head", SLOW, "allowed", {}), ("outcome", "killed", "token.revoked")],
        revoked=True,
    ),
    "NaN as a string": Case(
        "move_head",
        {"pan": "nan", "tilt": 0},
        (None, "request.argument", {}),
        [("refusal", "POST /skill/move_head", {}, "request.argument")],
    ),
}


def trail_of(daemon, token_id):
    """What the trail says of this token's calls. Whether a door waits or polls is its own affair."""
    seen, actions = [], set()
    for event in (entry.event for entry in entries(daemon.state_dir)):
        caller = event.actor.id if isinstance(event, ev.Decision) else getattr(event, "caller", "")
        arguments = {name: value for name, value in getattr(event, "args", {}).items() if name != "wait"}
        if isinstance(event, ev.Outcome) and event.action in actions:
            seen.append(("outcome", event.outcome, event.code))
        elif not caller.endswith(f"#{token_id}"):
            continue
        elif isinstance(event, ev.Decision):
            actions.add(event.action)
            applied = {name: clamp[1] for name, clamp in event.clamped.items()}
            seen.append(("decision", event.skill, arguments, event.verdict, applied))
        elif isinstance(event, ev.Refused):
            seen.append(("refusal", event.skill, arguments, event.code))
        else:
            seen.append((ev.kind_of(event), getattr(event, "change", None)))
    return seen


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
@pytest.mark.parametrize("door", DOORS)
def test_every_door_gives_the_same_verdict_and_trail(request, daemon, door, case):
    grant = capsule(("move_head", "move_arm", "grasp_arm"), grip_n=8) | {
        "budget": {"max_commands": case.commands}
    }
    before = daemon.sim.truth()["joints_deg"]

    async def play():
        async with door(request.getfixturevalue, grant) as (token_id, call):
            answer = asyncio.create_task(call(case.skill, case.arguments))
            if case.revoked:
                await kit.turning(daemon)
                daemon.client.revoke_token(token_id)
                await kit.ends_with(daemon, "token.revoked")
            reply = await answer
            await kit.until("the trail", lambda: len(trail_of(daemon, token_id)) >= len(case.trail))
            return reply, trail_of(daemon, token_id)

    reply, trail = asyncio.run(play())
    applied = {name: clamp["applied"] for name, clamp in reply.get("clamped", {}).items()}
    assert (reply.get("outcome"), reply.get("code"), applied) == case.verdict
    assert trail == case.trail
    if case.trail[0][0] == "refusal":
        assert daemon.sim.truth()["joints_deg"] == pytest.approx(before, abs=0.5)
