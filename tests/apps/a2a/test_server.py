"""The A2A door, as the official client and the command line see it."""

import asyncio
import json

import httpx
import pytest
from a2a.client import create_client
from a2a.helpers import new_data_message, new_task, new_text_message
from a2a.server.context import ServerCallContext
from a2a.types import (
    CancelTaskRequest,
    GetExtendedAgentCardRequest,
    GetTaskRequest,
    Role,
    SendMessageRequest,
    TaskState,
)
from a2a.utils.errors import TaskNotFoundError
from a2a.utils.signing import create_signature_verifier
from jwt import PyJWKSet

from campaigns.harness.bridges import a2a_door, write_allowlist
from robotd.apps.a2a import sessions, tasks
from robotd.bridges.a2a import open_session
from robotd.client import RobotError
from robotd.common.tls import make_certificate
from sim.harness.files import capsule
from tests.apps import kit

pytestmark = pytest.mark.realtime

METHODS = (
    "SendMessage",
    "SendStreamingMessage",
    "GetTask",
    "ListTasks",
    "CancelTask",
    "GetExtendedAgentCard",
)


def rpc(door, secret, method="ListTasks", params="{}"):
    headers = {"A2A-Version": "1.0"} | ({"Authorization": f"Bearer {secret}"} if secret else {})
    body = f'{{"jsonrpc": "2.0", "id": 1, "method": "{method}", "params": {params}}}'
    return httpx.post(f"{door.url}/a2a", content=body, headers=headers, **kit.PLAIN)


def refusal(attempt):
    with pytest.raises(RobotError) as raised:
        attempt()
    return raised.value.code


def test_the_card_is_signed_and_only_a_sessions_card_has_limits(daemon, a2a, allowlist):
    keys = PyJWKSet.from_dict(httpx.get(f"{a2a.url}/.well-known/jwks.json", **kit.PLAIN).json())
    verify = create_signature_verifier(lambda kid, _: keys[kid], ["EdDSA"])
    (agent,) = kit.listed(allowlist)
    opened = agent.open(a2a, capsule(("grasp_arm", "observe"), grip_n=99))
    assert {"move_head", "estop"} < {skill.id for skill in opened.card.skills}
    assert "12 N" not in str(opened.card)

    async def play():
        await (await create_client(a2a.url, signature_verifier=verify)).close()
        async with kit.peer(opened) as peer:
            return await peer.client.get_extended_agent_card(
                GetExtendedAgentCardRequest(), signature_verifier=verify
            )

    own = {skill.id: skill.description for skill in asyncio.run(play()).skills}
    assert list(own) == ["grasp_arm", "stop_motion", "estop"]
    assert "about 12 N" in own["grasp_arm"] and '"force"' in own["grasp_arm"]
    assert (
        refusal(lambda: open_session(a2a.url, "x" * 43, agent.key, agent.card, "observer"))
        == "client.certificate"
    )


def test_without_a_session_nothing_works_but_a_stop(daemon, a2a, allowlist):
    kit.listed(allowlist, 0)
    assert refusal(lambda: kit.Agent().open(a2a, "observer")) == "session.stranger"
    for secret, method in [*((None, method) for method in METHODS), (daemon.token, "SendMessage")]:
        answer = rpc(a2a, secret, method)
        assert (answer.status_code, answer.json()["code"]) == (401, "session.required")
    assert httpx.post(f"{a2a.url}/estop", **kit.PLAIN).json() == {"state": "stopped"}


def test_each_session_has_its_own_budget_and_its_own_tasks(daemon, a2a, allowlist):
    agents = kit.listed(allowlist, 2, "max_commands = 1\nttl_s = 300")
    greedy = capsule() | {"budget": {"max_commands": 1000}}
    first, second = (agent.open(a2a, greedy, ttl_s=9999) for agent in agents)
    assert first.expires_in_s == 300 and daemon.client.token(first.id)["subject"] == f"a2a:{agents[0].name}"
    turn = kit.asking("move_head", {"pan": round(kit.head_deg(daemon)), "tilt": 1})

    async def play():
        async with kit.peer(first) as one, kit.peer(second, streaming=False) as other:
            done, spent, far = (
                await one.task(turn),
                await one.task(turn),
                await one.task(kit.asking("observe", {})),
            )
            assert [
                TaskState.Name(task.status.state) for task in (done, spent, far, await other.task(turn))
            ] == [f"TASK_STATE_{state}" for state in ("COMPLETED", "FAILED", "REJECTED", "COMPLETED")]
            assert kit.reply_of(spent)["code"] == "budget.commands"
            assert "May call read_joints" in far.status.message.parts[0].text
            with pytest.raises(TaskNotFoundError):
                await other.client.get_task(GetTaskRequest(id=done.id))

    asyncio.run(play())


def test_a_message_that_is_no_call_is_rejected(daemon, a2a, allowlist):
    def text(words):
        return SendMessageRequest(message=new_text_message(words, role=Role.ROLE_USER))

    def data(value):
        return SendMessageRequest(message=new_data_message(value, role=Role.ROLE_USER))

    wrong = [text("fetch the cup"), text("[" * 50_000), data([1]), data({"skill": "read_joints", "args": {}})]
    for pan in ("NaN", '1, "pan": 2', r'"\ud800"'):
        wrong.append(text('{"skill": "move_head", "arguments": {"tilt": 0, "pan": PAN}}'.replace("PAN", pan)))

    opened = kit.listed(allowlist)[0].open(a2a, "tabletop")

    async def play():
        async with kit.peer(opened, streaming=False) as peer:
            for request in wrong:
                task = await peer.task(request)
                assert (task.status.state, kit.reply_of(task)["code"]) == (
                    TaskState.TASK_STATE_REJECTED,
                    "request.argument",
                )
            assert "positions" in kit.reply_of(await peer.task(text('{"skill": "read_joints"}')))

    asyncio.run(play())
    part = '{"data": {"skill": "read_joints"}, "metadata": {"a": NaN}}'
    message = f'{{"messageId": "1", "role": "ROLE_USER", "parts": [{part}]}}'
    answer = rpc(a2a, opened.session, "SendMessage", f'{{"message": {message}}}').json()
    assert answer["result"]["task"]["status"]["state"] == "TASK_STATE_REJECTED"
    assert rpc(a2a, opened.session).json()["result"]["totalSize"] == len(wrong) + 2


def test_old_tasks_are_forgotten_but_none_that_is_under_way():
    store = tasks.SessionTasks()
    context = ServerCallContext(state={"session": sessions.Session("id", "name", "key", "token", 0.0)})

    async def play():
        await store.save(new_task("first", "talk", TaskState.TASK_STATE_WORKING), context)
        for number in range(tasks.MAX_FINISHED + 1):
            await store.save(new_task(str(number), "talk", TaskState.TASK_STATE_COMPLETED), context)
        return [bool(await store.get(name, context)) for name in ("first", "0", "1")]

    assert asyncio.run(play()) == [True, False, True]


@pytest.mark.parametrize("how", ["cancelled", "closed", "replaced", "struck off", "list damaged"])
def test_a_motion_ends_with_its_task_or_its_session(daemon, a2a, allowlist, how):
    (agent,) = kit.listed(allowlist)
    opened = agent.open(a2a, "tabletop")
    ways = {
        "closed": lambda: httpx.delete(f"{a2a.url}/a2a/session", headers=opened.headers, **kit.PLAIN),
        "replaced": lambda: agent.open(a2a, "observer"),
        "struck off": lambda: kit.listed(allowlist, 0),
        "list damaged": lambda: allowlist.write_text("[callers"),
    }

    async def play():
        async with kit.peer(opened) as peer:
            events = peer.client.send_message(kit.asking("move_head", kit.slow_turn(daemon)))
            task = (await anext(events)).task
            await kit.turning(daemon)
            if how == "cancelled":
                await peer.client.cancel_task(CancelTaskRequest(id=task.id))
            else:
                ways[how]()
            last = [event async for event in events][-1]
            await kit.ends_with(daemon, "caller.gone", "token.revoked")
            return TaskState.Name(last.status_update.status.state)

    assert asyncio.run(play()) == ("TASK_STATE_CANCELED" if how == "cancelled" else "TASK_STATE_FAILED")
    expected = (200, "active") if how == "cancelled" else (401, "revoked")
    assert (rpc(a2a, opened.session).status_code, daemon.client.token(opened.id)["state"]) == expected


def test_a_caller_cannot_go_on_renewing_its_budget(daemon, a2a, allowlist):
    agent, other = kit.listed(allowlist, 2)
    last = [agent.open(a2a, "observer") for _ in range(sessions.OPENINGS)][-1]
    assert refusal(lambda: agent.open(a2a, "observer")) == "rate.sessions"
    assert [rpc(a2a, it.session).status_code for it in (last, other.open(a2a, "observer"))] == [200, 200]


def test_the_command_line_opens_a_session_over_tls_which_ends_with_the_door(daemon, tmp_path):
    def robotd(*words):
        done = kit.robotd(*words)
        assert done.exit_code == 0, done.output
        return done.stdout.strip()

    key, card, certificate, tls_key = (
        tmp_path / name for name in ("my.key", "card.json", "tls.crt", "tls.key")
    )
    allowlist = write_allowlist(tmp_path / "a2a.toml", {"crew": robotd("token", "keygen", key)})
    card.write_text(robotd("a2a", "card", "The crew", "--key", key))
    make_certificate(certificate, tls_key, [])
    token = daemon.client.issue_token("a2a", "tabletop", 600).token
    with a2a_door(
        tmp_path, daemon.url, token, allowlist, "--tls-certificate", certificate, "--tls-key", tls_key
    ) as door:
        options = ("--robot", door.key, "--key", key, "--card", card, "--cacert", certificate)
        opened = json.loads(robotd("a2a", "open", door.url, *options, "--grant", "household", "--json"))
        assert door.url.startswith("https") and "at up to 0.15 m/s" in " ".join(opened["allows"])
        assert daemon.client.token(opened["id"])["state"] == "active"
    assert daemon.client.token(opened["id"])["state"] == "revoked"
