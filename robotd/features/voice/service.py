"""The gateway's side of the voice: whose turn it is, and what ends a turn."""

import asyncio
from collections.abc import Callable, Coroutine

from msgspec import Struct

from firmware_limits.latch import Cause
from robotd.authority.identity import Caller
from robotd.common.errors import Refusal
from robotd.common.listeners import Listeners
from robotd.config.model import Config
from robotd.envelope.messages import Snapshot
from robotd.features.voice import sentences
from robotd.features.voice.messages import Done, Hear, Load, Say, VoiceError
from robotd.features.voice.process import VoiceWorker
from robotd.features.voice.settings import VoiceSettings

# Speech that has waited longer, or behind more, would be out of date when it came. All are choices.
MAX_SPEECHES_PER_CALLER, MAX_SPEECHES = 4, 16
TURN_S = 60.0
_WATCH_S = 0.05

_STOPPED = Cause("state.stopped", "The robot was stopped, which silences it.")
_HUNG_UP = Cause("caller.gone", "The caller hung up.")


class VoiceStatus(Struct, frozen=True):
    speaking: bool = False
    microphone_open: bool = False


class Turn:
    """One call's use of the speaker or the microphone."""

    def __init__(self, caller: Caller, work: Coroutine[None, None, Done], among: set["Turn"]) -> None:
        self.caller = caller
        self._ended: Cause | None = None
        self._task = asyncio.create_task(work)
        self._task.add_done_callback(lambda task: task.cancelled() or task.exception())
        self._task.add_done_callback(lambda _: among.remove(self))
        among.add(self)

    def end(self, cause: Cause) -> None:
        if self._ended is None:
            self._ended = cause
            self._task.cancel()

    async def result(self) -> Done:
        """Raises VoiceError. Cancelling this ends the turn."""
        try:
            await asyncio.wait([self._task])
        except asyncio.CancelledError:
            self.end(_HUNG_UP)
            raise
        if self._ended and self._task.cancelled():
            raise VoiceError(self._ended.code, self._ended.detail, "killed")
        return self._task.result()


class Voice:
    """`microphone` is told True before the microphone opens, and False once it has closed.

    `confirm` raises Refusal for a caller whose authority has ended.
    """

    def __init__(
        self,
        config: Config,
        fresh: Callable[[], Snapshot | None],
        confirm: Callable[[Caller], None],
    ) -> None:
        self.microphone = Listeners[bool]()
        self.microphone_open = False
        self._speaking = False
        self._fresh, self._confirm = fresh, confirm
        settings = config.table("voice", VoiceSettings)
        needed = (config.state_dir, settings.speak.token_file)
        given = settings, config.state_dir, tuple(path for path in config.secrets if path not in needed)
        self._speaker_process = VoiceWorker(Load("speak", *given), self._speaker_held)
        self._listener_process = VoiceWorker(Load("listen", *given), self._microphone_held)
        self._speeches: set[Turn] = set()
        self._hearings: set[Turn] = set()
        self._speaker = asyncio.Lock()
        self._timer: asyncio.TimerHandle | None = None
        self._closed: Cause | None = None

    def status(self) -> VoiceStatus:
        return VoiceStatus(self._speaking, self.microphone_open)

    def speak(self, caller: Caller, text: str) -> Turn:
        """Speeches are said whole, in the order of their arrival. Raises Refusal."""
        self._check_open()
        if self._stopped():
            detail = "The robot is stopped, so it is silent. Nothing was said. The operator can reset it."
            raise Refusal(_STOPPED.code, detail)
        own = sum(turn.caller.id == caller.id for turn in self._speeches)
        if own >= MAX_SPEECHES_PER_CALLER or len(self._speeches) >= MAX_SPEECHES:
            raise Refusal(
                "voice.busy",
                f"Too much is waiting to be said: {MAX_SPEECHES_PER_CALLER} texts a caller, {MAX_SPEECHES} "
                "in all. Wait for one to end.",
            )
        return self._begin(caller, self._say(text), self._speeches)

    def listen(self, caller: Caller, wait_s: float, most_s: float) -> Turn:
        """What is heard goes to one caller alone. Raises Refusal."""
        self._check_open()
        if self._hearings:
            raise Refusal("voice.busy", "Another call is listening. Try again when it has ended.")
        return self._begin(caller, self._listener_process.run(Hear(wait_s, most_s)), self._hearings)

    def observe(self, snapshot: Snapshot) -> None:
        if snapshot.state == "stopped":
            self._silence()

    def close(self, cause: Cause) -> None:
        self._closed = cause
        for turn in self._speeches | self._hearings:
            turn.end(cause)
        self._speaker_process.kill()
        self._listener_process.kill()

    async def _say(self, text: str) -> Done:
        if not (pieces := sentences.split(text)):
            raise VoiceError("voice.no_words", "The text has no letter or digit in it, so nothing was said.")
        try:
            async with asyncio.timeout(TURN_S):
                await self._speaker.acquire()
        except TimeoutError:
            detail = f"The robot was saying other things for {TURN_S:g} s. Nothing was said; try again."
            raise VoiceError("voice.busy", detail, "denied") from None
        try:
            return await self._speaker_process.run(Say(pieces))
        finally:
            self._speaker.release()

    def _check_open(self) -> None:
        if self._closed:
            raise Refusal(self._closed.code, self._closed.detail)

    def _begin(self, caller: Caller, work: Coroutine[None, None, Done], among: set[Turn]) -> Turn:
        self._timer = self._timer or asyncio.get_running_loop().call_later(_WATCH_S, self._watch)
        return Turn(caller, work, among)

    def _watch(self) -> None:
        turns = self._speeches | self._hearings
        self._timer = asyncio.get_running_loop().call_later(_WATCH_S, self._watch) if turns else None
        if self._stopped():
            self._silence()
        for turn in turns:
            try:
                self._confirm(turn.caller)
            except Refusal as refusal:
                turn.end(Cause(refusal.code, refusal.detail))

    def _stopped(self) -> bool:
        """A silent control could not report a stop, so it counts as one."""
        snapshot = self._fresh()
        return snapshot is None or snapshot.state == "stopped"

    def _silence(self) -> None:
        for turn in self._speeches:
            turn.end(_STOPPED)

    def _speaker_held(self, held: bool) -> None:
        self._speaking = held

    def _microphone_held(self, held: bool) -> None:
        if held != self.microphone_open:
            self.microphone_open = held
            self.microphone.tell(held)
