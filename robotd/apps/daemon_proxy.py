"""A server's calls to the daemon. Each goes under its caller's token, and cancelling it hangs up."""

import asyncio
import time
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TypeVar

from robotd.client import Client, Line, NotAllowed, RobotError, StopIncomplete
from robotd.client.advice import allowed, has_advice
from robotd.client.results import Json
from robotd.common.network import Network

ESTOP: Json = {
    "name": "estop",
    "effect": "actuate",
    "summary": "Stop the whole robot now, whoever is moving it. Only the operator can start it again. "
    "To end just your own motion, use stop_motion. If this fails, tell a person at once to cut the power.",
    "aliases": [],
    "arguments": {"type": "object", "properties": {}},
}
STOPS = ("estop", "stop_motion")
# These are choices. Each call under way takes a thread.
MAX_CALLS, MAX_CALLS_EACH = 128, 16
PROGRESS_S = 0.5
_MAX_NAME_CHARS = 128
_MAX_CLIENTS = 256
_LONGEST_CALL_S = 3600.0  # the daemon's own deadlines come first

Progress = Callable[[float], Awaitable[None]]
T = TypeVar("T")


def problem(code: str, detail: str) -> Json:
    return {"error": detail, "code": code, "detail": detail}


def failed(reply: Json) -> bool:
    """Not finding an object is an answer, and no failure."""
    fell_short = reply.get("outcome") in ("denied", "killed", "stalled", "timeout")
    return fell_short or "error" in reply or reply.get("code") == "stop.servo"


class DaemonProxy:
    """A token of None is the daemon's local caller, so a server on a network must never pass one.

    `own` is the server's own token, and `key` the key that it is bound to. Raises ValueError.
    """

    def __init__(
        self,
        url: str,
        fingerprint: str | None = None,
        own: str | None = None,
        key: bytes | None = None,
        network: Network = "tls",
    ) -> None:
        self.own = own
        self._key, self._connect = key, partial(Client, url, fingerprint=fingerprint, network=network)
        self._clients: OrderedDict[str | None, Client] = OrderedDict()
        self._lines: set[Line] = set()
        self._closed = False
        self._under_way: Counter[str | None] = Counter()
        self._threads = ThreadPoolExecutor(MAX_CALLS)
        # Threads of their own, so that no crowd of calls can keep a stop waiting.
        self._stopping = {name: ThreadPoolExecutor(8) for name in STOPS}
        self._anyone = self._connect()
        self._client(own)

    async def ask(self, token: str | None, question: Callable[[Client], T]) -> T:
        """Raises RobotError."""
        return await self._begin(token, question)

    async def skills(self, token: str | None) -> list[Json]:
        """What this caller is offered, `estop` included. Raises RobotError."""
        listed = await self.ask(token, Client.skills)
        return [*(_waiting(skill) for skill in listed if skill["name"] != "estop"), ESTOP]

    async def estop(self) -> Json:
        try:
            return {"state": await asyncio.wrap_future(self._stopping["estop"].submit(self._anyone.estop))}
        except StopIncomplete as error:
            return error.reply
        except RobotError as error:
            return problem(error.code, error.detail)

    async def call(
        self,
        token: str | None,
        skill: str,
        arguments: Json,
        progress: Progress,
        gone: asyncio.Event | None = None,
    ) -> Json:
        """The daemon's reply or its rejection, with `allowed` where a limit was the cause.

        Setting `gone` hangs up, as cancelling does.
        """
        if skill == "estop":
            return await asyncio.shield(self.estop())
        if len(skill) > _MAX_NAME_CHARS:
            return problem("skill.unknown", f"No skill has a name of over {_MAX_NAME_CHARS} characters.")
        try:
            if skill == "stop_motion":
                stopping = self._stopping[skill].submit(self._client(token).send, skill, {})
                return await asyncio.shield(asyncio.wrap_future(stopping))
            if arguments.get("wait") is False:
                detail = "This door has no jobs, so leave `wait` out. Cancel the call to end the motion."
                return problem("request.argument", f"{detail} Nothing was done.")
            reply = await self._send(token, skill, arguments, progress, gone or asyncio.Event())
        except RobotError as error:
            reply = problem(error.code, error.detail)
        if has_advice(code := str(reply.get("code"))):
            with suppress(RobotError):
                if advice := allowed(await self.skills(token), skill, code):
                    return reply | {"allowed": advice}
        return reply

    def close(self) -> None:
        """Hang up on every call under way, and take no more but stops."""
        self._closed = True
        for line in self._lines:
            line.hang_up()

    async def _send(
        self, token: str | None, skill: str, arguments: Json, progress: Progress, gone: asyncio.Event
    ) -> Json:
        if self._closed:
            raise RobotError("daemon.stopping", "This door is closing. Nothing was done.")
        line, began_s = Line(), time.monotonic()
        answer = self._begin(token, lambda robot: robot.send(skill, arguments, line))
        self._lines.add(line)
        leaving = asyncio.create_task(gone.wait())
        leaving.add_done_callback(lambda _: line.hang_up())
        try:
            while not (await asyncio.wait([answer], timeout=PROGRESS_S))[0]:
                await progress(time.monotonic() - began_s)
            return answer.result()
        finally:
            leaving.cancel()
            self._lines.remove(line)
            line.hang_up()

    def _begin(self, token: str | None, work: Callable[[Client], T]) -> asyncio.Future[T]:
        if self._under_way[token] >= MAX_CALLS_EACH or self._under_way.total() >= MAX_CALLS:
            raise RobotError("rate.calls", "Too many calls are under way. Nothing was done; let one end.")

        def ended(answer: asyncio.Future[T]) -> None:
            self._under_way -= Counter([token])
            if not answer.cancelled():
                answer.exception()  # after a hang-up nobody else reads it

        answer = asyncio.get_running_loop().run_in_executor(self._threads, work, self._client(token))
        self._under_way[token] += 1
        answer.add_done_callback(ended)
        return answer

    def _client(self, token: str | None) -> Client:
        if (client := self._clients.pop(token, None)) is None:
            key = self._key if token == self.own else None
            try:
                client = self._connect(token, key=key, skill_timeout_s=_LONGEST_CALL_S)
            except ValueError as error:
                if token == self.own:
                    raise
                raise NotAllowed("token.invalid", str(error)) from None
        self._clients[token] = client
        if len(self._clients) > _MAX_CLIENTS:
            self._clients.popitem(last=False)[1].close()
        return client


def _waiting(skill: Json) -> Json:
    """Without `wait`: both protocols have their own ways to follow and to cancel a call."""
    schema = skill["arguments"]
    properties = {name: it for name, it in schema.get("properties", {}).items() if name != "wait"}
    return skill | {"arguments": schema | {"properties": properties}}
