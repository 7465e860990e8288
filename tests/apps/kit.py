"""Callers of the A2A door, and what the tests ask of a simulated robot."""

import asyncio
import ssl
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import count

import httpx
from a2a.client import ClientConfig, create_client
from a2a.helpers import get_data_parts, new_data_message
from a2a.types import GetTaskRequest, Role, SendMessageRequest
from typer.testing import CliRunner

from campaigns.harness.bridges import write_allowlist
from robotd.audit.reading import entries
from robotd.bridges.a2a import make_card, open_session
from robotd.cli.app import build
from robotd.client.holder import Holder
from robotd.trail import events as ev
from sim.harness.daemon import wait_for

# For httpx: no proxy, and no time spent loading authorities that plain HTTP does not need.
PLAIN = {"trust_env": False, "timeout": 120, "verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}
_numbers = count()


class Agent:
    def __init__(self):
        holder = Holder()
        self.name, self.key, self.thumbprint = f"agent-{next(_numbers)}", holder.to_pem(), holder.thumbprint
        self.card = make_card(self.key, "A test's agent")

    def open(self, door, grant, **options):
        return open_session(door.url, door.key, self.key, self.card, grant, **options)


def listed(path, number=1, terms=""):
    """New agents, who are from now on the only ones on this allowlist."""
    agents = [Agent() for _ in range(number)]
    write_allowlist(path, {agent.name: agent.thumbprint for agent in agents}, terms)
    return agents


def asking(skill, arguments):
    message = new_data_message({"skill": skill, "arguments": arguments}, role=Role.ROLE_USER)
    return SendMessageRequest(message=message)


def reply_of(task):
    return get_data_parts(task.artifacts[0].parts)[0]


@dataclass
class Peer:
    """The official client, in a session. `events` is what the last call streamed."""

    client: object
    events: tuple = ()

    async def task(self, request):
        self.events = [event async for event in self.client.send_message(request)]
        return await self.client.get_task(GetTaskRequest(id=self.events[0].task.id))

    async def call(self, skill, arguments):
        return reply_of(await self.task(asking(skill, arguments)))


@asynccontextmanager
async def peer(opened, **config):
    async with httpx.AsyncClient(headers=opened.headers, **PLAIN) as http:
        yield Peer(await create_client(opened.card, ClientConfig(httpx_client=http, **config)))


def robotd(*words):
    """The command line, in this process."""
    return CliRunner().invoke(build(), [str(word) for word in words])


async def until(what, probe):
    return await asyncio.to_thread(wait_for, what, probe)


def head_deg(daemon):
    return daemon.sim.truth()["joints_deg"]["head_motor_1"]


def slow_turn(daemon):
    """Arguments for a `move_head` that takes 20 s or more."""
    return {"pan": -60 if head_deg(daemon) > 0 else 60, "tilt": 0, "speed": 3}


async def turning(daemon):
    start_deg = head_deg(daemon)
    await until("the head to turn", lambda: abs(head_deg(daemon) - start_deg) > 0.5)


async def ends_with(daemon, *codes):
    """The last motion ends `killed` with one of these codes, and the servo then stays where it is."""

    def ended():
        events = [entry.event for entry in entries(daemon.state_dir)]
        last = [event for event in events if isinstance(event, ev.Decision | ev.Outcome)][-1]
        return isinstance(last, ev.Outcome) and last

    outcome = await until("the motion to end", ended)
    assert outcome.outcome == "killed" and outcome.code in codes, outcome
    await until("the head to rest", lambda: not daemon.client.state()["busy"])
    rest_deg = head_deg(daemon)
    await asyncio.sleep(0.3)
    assert abs(head_deg(daemon) - rest_deg) < 0.4 and abs(rest_deg) < 55
