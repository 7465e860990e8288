"""One driver as the gateway keeps it: started, asked, stopped, and replaced when it fails."""

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec

from firmware_limits.latch import Cause
from robotd.common import files
from robotd.common.errors import Refusal, SetupError
from robotd.dispatch.replies import Reply
from robotd.driver import Why
from robotd.features.drivers.channel import (
    Answer,
    Confirmed,
    DriverChannel,
    DriverFailure,
    Held,
    Opened,
    Step,
)
from robotd.features.drivers.events import DriverChanged
from robotd.features.drivers.status import DriverStatus
from robotd.features.drivers.tables import DriverSettings

# All are choices.
MAX_CALLS = 8  # readings and checks at once
BACKOFF_S = (0.5, 30.0)  # first, and longest
SILENCE_S = 2.0  # without word from the gateway, after which a worker stops its device
_HEALTHY_S = 60.0  # after which a failure starts the back-off afresh
_WATCH_S = 0.02  # between checks that a call may go on
_STEP_S = 0.01  # between a call's steps
_MOST_PINGS = 100  # that a driver may be behind with

Kind = Literal["read", "check", "act", "shutoff"]
Stepper = Callable[[str, dict[str, Any]], Awaitable[Reply]]

_FITTING = {"read": ("read",), "check": ("quoted",), "act": ("reached", "stalled", "unbegun")}
_FITTING["shutoff"] = ("reached", "stalled")
_log = logging.getLogger(__name__)


class Late(Refusal):
    """The call's deadline passed."""


@dataclass(eq=False)
class _Call:
    """It lasts until the driver answers, even once nobody waits for that."""

    kind: Kind
    answer: asyncio.Future[Answer | DriverFailure]
    timer: asyncio.TimerHandle
    step: Stepper | None
    stepping: asyncio.Task[None] | None = None
    owed: bool = False  # a reply to its step


class Device:
    def __init__(
        self,
        settings: DriverSettings,
        state_dir: str,
        private: list[str],
        record: Callable[[DriverChanged], None],
        silence_s: float | None,
        hold: Callable[[str, str], None] = lambda limb, driver: None,
        own_port: int | None = None,
    ) -> None:
        self.settings, self.name, self.manifest = settings, settings.name, settings.manifest
        self.acting: str | None = None  # the caller whose action has begun, until it has ended
        self.last_actor: str | None = None  # who may have left it going
        self._hold, self._pings = hold, 0  # those that it may still answer
        self._holding: tuple[str, ...] = ()
        self.last_stop: asyncio.Future[bool] | None = None  # since the last action was sent
        self.resting_why: Why = "start"  # what a new process is told first
        self._record, self._loop, self._ids = record, asyncio.get_running_loop(), itertools.count(1)
        self._setup = {
            "name": settings.name,
            "code": str(Path(settings.folder, "driver.py")),
            "folder": str(Path(state_dir, "drivers", settings.name)),
            "private": private,
            "own_port": own_port,  # closed to it, or it would get the local grant
            "devices": [] if settings.mock else settings.paths("device"),
            "mock": settings.mock,
            "sandboxed": settings.sandboxed,
            "own_unit": settings.socket is not None,
            "allow_unconfined": settings.allow_unconfined,
            "python": settings.python,
            "skills": msgspec.to_builtins(self.manifest.skills),
            "silence_s": silence_s,
            **{key: getattr(self.manifest, key) for key in ("network", "stop_s", "memory_mib")},
        }
        self._channel: DriverChannel | None = None
        self._opened: Opened | None = None
        self._state: Literal["starting", "ready", "failed"] = "starting"
        self._problem: Cause | None = None
        self._restarts, self._unconfirmed, self._owed_estop = 0, False, False
        self._calls: dict[int, _Call] = {}
        self._stops: dict[int, tuple[Why, asyncio.Future[bool], asyncio.TimerHandle]] = {}
        self._broken: asyncio.Future[DriverFailure] = self._loop.create_future()
        self._life = asyncio.create_task(self._live())

    def status(self) -> DriverStatus:
        opened = self._opened
        return DriverStatus(
            self.manifest.name,
            self.manifest.version,
            self._state,
            self.settings.mock,
            opened.confined if opened else None,
            opened.pid if opened else None,
            self.acting,
            self._restarts,
            self._unconfirmed,
            self._problem,
        )

    def holds(self, limb: str) -> bool:
        """A driver that is down cannot say, so it holds all that it might."""
        return limb in (self._holding if self._opened else self.manifest.holds)

    def ping(self) -> None:
        if self._channel and self._opened:
            self._pings = min(self._pings + 1, _MOST_PINGS)
            self._channel.send({"type": "ping"})

    def stop(self, why: Why) -> asyncio.Future[bool]:
        """Sent before this returns. The future, which may be shared, says whether it was confirmed."""
        self.last_actor = None
        self._owed_estop |= why == "estop"
        for pending, confirmed, _ in self._stops.values():
            if pending == why:
                return confirmed
        confirmed = self.last_stop = self._loop.create_future()
        if self._channel is None or self._opened is None:
            self._unconfirmed |= why == "estop"
            confirmed.set_result(False)
            return confirmed
        late = DriverFailure("driver.hung", f"It did not confirm a stop within {self.manifest.stop_s:g} s.")
        self._stops[id := next(self._ids)] = why, confirmed, self._due(self.manifest.stop_s, late)
        self._channel.send({"type": "stop", "id": id, "why": why})
        return confirmed

    async def ready(self, deadline_s: float, watch: Callable[[], object], idle: bool = False) -> None:
        """Wait out a start and, if `idle`, any earlier action or stop. Raises Refusal, as may `watch`."""
        give_up_s = self._loop.time() + deadline_s
        while True:
            watch()
            busy = idle and (self._stops or any(call.kind == "act" for call in self._calls.values()))
            if self._state == "ready" and not busy and not self._broken.done():
                return
            if self._state == "failed" or self._loop.time() > give_up_s:
                why = f"failed. {self._problem.detail}" if self._problem else "is not ready yet."
                detail = f"Nothing was done: the driver {self.name} {why} See `robotd status`, and try again."
                raise Refusal("driver.unavailable", detail)
            await asyncio.sleep(_WATCH_S)

    async def ask(
        self, kind: Kind, order: dict[str, Any], deadline_s: float, step: Stepper, watch: Callable[[], object]
    ) -> Answer:
        """Call it straight after `ready`. Raises Refusal, as may `watch`; the call is then cancelled."""
        channel, id, give_up_s = self._channel, next(self._ids), self._loop.time() + deadline_s
        assert channel
        alike = ("shutoff",) if kind == "shutoff" else ("read", "check")  # readers cannot crowd one out
        if kind != "act" and sum(call.kind in alike for call in self._calls.values()) >= MAX_CALLS:
            raise Refusal("driver.busy", f"The driver {self.name} has {MAX_CALLS} calls in hand. Try again.")
        hung = DriverFailure("driver.hung", f"Its {order['skill']} went on after its deadline.")
        timer = self._due(deadline_s + 2 * self.manifest.stop_s, hung)
        call = self._calls[id] = _Call(kind, self._loop.create_future(), timer, step)
        if kind == "act":
            self.last_stop = None
        channel.send({"type": kind, "id": id, "cents": 0} | order)
        try:
            while not (await asyncio.wait([call.answer], timeout=_WATCH_S))[0]:
                watch()
                if self._loop.time() > give_up_s:
                    detail = f"The driver {self.name} did not finish within its {deadline_s:g} s."
                    raise Late("driver.deadline", detail)
        finally:
            call.step = None
            if call.stepping:
                call.stepping.cancel()
            if not call.answer.done():
                channel.send({"type": "cancel", "id": id})
        answer = call.answer.result()
        if isinstance(answer, DriverFailure):
            raise Refusal(answer.code, f"The driver {self.name} failed, and is being restarted. {answer}")
        return answer

    async def close(self, timeout_s: float) -> bool:
        """Whether it stopped and closed in time. If not, its parent process sees to it."""
        channel = self._channel
        self._life.cancel()
        self._abandon(DriverFailure("daemon.stopping", "robotd is shutting down."))
        if channel:
            channel.hang_up()
        return channel is not None and await channel.gone(timeout_s)

    async def _live(self) -> None:
        delay_s = BACKOFF_S[0]
        while True:
            began_s = self._loop.time()
            try:
                broken = await self._run()
            except DriverFailure as error:
                broken = error
            channel = self._channel
            self._failed(broken)
            if channel:
                await channel.kill()
            delay_s = BACKOFF_S[0] if self._loop.time() - began_s > _HEALTHY_S else delay_s
            await asyncio.sleep(delay_s)
            delay_s, self._state = min(2 * delay_s, BACKOFF_S[1]), "starting"
            self._restarts += 1

    async def _run(self) -> DriverFailure:
        config, secrets = await asyncio.to_thread(self._config)
        self._broken = self._loop.create_future()
        self._channel = channel = await DriverChannel.open(self.settings, secrets)
        channel.send(self._setup | {"config": config, "secrets": secrets})
        late = DriverFailure("driver.hung", f"It did not open within {self.manifest.open_s:g} s.")
        listening = asyncio.create_task(self._listen(channel, timer := self._due(self.manifest.open_s, late)))
        try:
            return await asyncio.shield(self._broken)
        finally:
            timer.cancel()
            listening.cancel()
            await asyncio.wait([listening])

    def _config(self) -> tuple[dict[str, Any], list[str]]:
        secrets: list[str] = []

        def read(kind: str, key: str, path: str) -> str:
            if kind != "secret":
                return path
            if not (text := files.read_text(path, f"`{key}`").strip()):
                raise SetupError(f"{files.describe(f'`{key}`', path)} is empty. Put the secret in it.")
            secrets.extend(dict.fromkeys([text, *filter(lambda line: len(line) > 7, text.splitlines())]))
            return text

        try:
            return self.settings.with_paths(read), secrets
        except SetupError as error:
            raise DriverFailure("driver.crashed", str(error)) from None

    async def _listen(self, channel: DriverChannel, opening: asyncio.TimerHandle) -> None:
        """A driver speaks only when it is spoken to, so it cannot flood."""
        try:
            while True:
                news = await channel.receive()
                self._note_holds(news.holding)
                if isinstance(news, Opened) and self._opened is None:
                    opening.cancel()
                    self._opened = news
                    self.stop("estop" if self._owed_estop else self.resting_why)
                elif isinstance(news, Held) and self._pings:
                    self._pings -= 1
                elif isinstance(news, Confirmed) and news.id in self._stops:
                    self._confirmed(news.id, news.safe)
                elif isinstance(news, Answer) and (call := self._calls.get(news.id)):
                    if news.outcome not in (*_FITTING[call.kind], "refused", "stopped", "failed"):
                        raise DriverFailure("driver.malformed", f"It answered `{news.outcome}` out of place.")
                    self._calls.pop(news.id).timer.cancel()
                    call.answer.set_result(news)
                elif isinstance(news, Step) and (call := self._calls.get(news.id)) and not call.owed:
                    call.owed = True
                    if call.step:
                        call.stepping = asyncio.create_task(self._step(channel, call, call.step, news))
                else:
                    raise DriverFailure("driver.malformed", "It sent a message that nobody had asked for.")
        except DriverFailure as broken:
            self._break(broken)

    def _note_holds(self, limbs: tuple[str, ...]) -> None:
        if not set(limbs) <= set(self.manifest.holds):
            raise DriverFailure(
                "driver.malformed", "Its `holding` named a limb that its manifest's `holds` lacks."
            )
        before, self._holding = self._holding, limbs
        for limb in set(limbs) - set(before):
            self._hold(limb, self.name)

    async def _step(self, channel: DriverChannel, call: _Call, step: Stepper, asked: Step) -> None:
        reply = await step(asked.skill, asked.args)
        await asyncio.sleep(_STEP_S)
        call.owed = False
        channel.send({"type": "reply", "id": asked.id, "reply": reply})

    def _confirmed(self, id: int, safe: bool) -> None:
        why, confirmed, timer = self._stops.pop(id)
        timer.cancel()
        confirmed.set_result(safe)
        self._unconfirmed = not safe
        self._owed_estop &= not (safe and why == "estop")
        if self._state == "starting":
            self._state, self._problem = "ready", None
            self._record(
                DriverChanged("ready", self.name, detail=f"{self.manifest.name} {self.manifest.version}")
            )
            if self._opened and not self._opened.confined:
                _log.warning("The driver %s is not confined, as its config allows.", self.name)

    def _due(self, seconds: float, broken: DriverFailure) -> asyncio.TimerHandle:
        """After a pause of this process, the answer may be waiting unread, so it gets one more moment."""
        whose, due_s = self._broken, self._loop.time() + seconds

        def expire() -> None:
            if not timer.cancelled() and whose is self._broken:
                self._break(broken)

        timer = self._loop.call_at(due_s, self._loop.call_later, _WATCH_S, expire)
        return timer

    def _break(self, broken: DriverFailure) -> None:
        if not self._broken.done():
            self._broken.set_result(broken)

    def _failed(self, broken: DriverFailure) -> None:
        """Once it has been open, nobody knows what the device is doing until a new process stops it."""
        problem, unconfirmed = Cause(broken.code, broken.detail), self._opened is not None
        if problem != self._problem:
            self._record(
                DriverChanged(
                    "unconfirmed" if self._stops else "failed", self.name, broken.code, broken.detail
                )
            )
            _log.error("The driver %s failed, and will be restarted. %s", self.name, broken.detail)
        self._state, self._problem = "failed", problem
        self._unconfirmed |= unconfirmed
        self._abandon(broken)

    def _abandon(self, broken: DriverFailure) -> None:
        self._channel, self._opened, self._state = None, None, "failed"
        calls, stops, self._calls, self._stops = self._calls, self._stops, {}, {}
        for call in calls.values():
            call.timer.cancel()
            call.answer.set_result(broken)
        for _, confirmed, timer in stops.values():
            timer.cancel()
            confirmed.set_result(False)
