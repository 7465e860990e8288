"""One worker process, as the gateway sees it: started on first use, and killed when it is late."""

import asyncio
import logging
from collections.abc import Callable

from robotd.common.errors import Refusal
from robotd.common.worker import WorkerProcess
from robotd.features.voice.messages import (
    Cancel,
    Closed,
    Done,
    Feeding,
    Hear,
    Load,
    News,
    Part,
    Say,
    VoiceError,
    Waiting,
)

# A working device takes or gives a block many times a second. A Bluetooth one can need 2 s to wake.
DEVICE_S = 5.0
PROBE_S = 20.0  # to load PortAudio from a slow card, and ask every device what it is
# A cancelled worker is done within one block. If it is not, killing it silences it.
CANCEL_S = 0.5
_EXIT_S = 1.0

_log = logging.getLogger(__name__)


class VoiceWorker:
    """Give it one order at a time, and cancel `run` at most once.

    `holding` is told True before the worker may open its device, and False only once that is closed.
    """

    def __init__(self, load: Load, holding: Callable[[bool], None]) -> None:
        self._load, self._holding = load, holding
        self._process: WorkerProcess | None = None
        self._loading: asyncio.Task[None] | None = None
        self._exit: asyncio.Task[None] | None = None

    async def run(self, order: Say | Hear) -> Done:
        """Raises VoiceError."""
        if self._loading is None or (self._loading.done() and self._process is None):
            self._loading = asyncio.create_task(self._start())
            self._loading.add_done_callback(lambda task: task.cancelled() or task.exception())
        # The load goes on if its caller hangs up, or a slow robot would never answer an impatient one.
        await asyncio.shield(self._loading)
        self._holding(True)
        try:
            return await self._ask(order)
        except asyncio.CancelledError:
            await self._withdraw()
            raise

    def kill(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()

    async def _start(self) -> None:
        if not await self._exited():
            detail = f"The {self._device} is stuck in its driver. Unplug it and plug it in again."
            raise VoiceError("voice.timeout", detail, "timeout")
        try:
            self._process = process = await WorkerProcess.start("robotd.features.voice.worker", "voice")
        except Refusal as refusal:
            raise _voice_error(refusal) from None
        self._exit = asyncio.create_task(self._note_exit(process))
        await self._ask(self._load)

    async def _note_exit(self, process: WorkerProcess) -> None:
        await process.gone(timeout_s=None)
        self._process = None
        self._holding(False)

    async def _exited(self) -> bool:
        if self._exit and not (await asyncio.wait([self._exit], timeout=_EXIT_S))[0]:
            return False
        self._holding(False)
        return True

    async def _ask(self, order: Load | Say | Hear | Cancel) -> Done:
        """Any failure ends the worker: a new one finds a device that has been plugged in since."""
        if (process := self._process) is None:
            await self._exited()
            raise VoiceError("voice.failed", "The voice's process died. See robotd's log, and try again.")
        process.send(order)
        now = asyncio.get_running_loop().time
        part: Part = "model"
        due_s = {part: now() + self._patience_s(part)}
        try:
            while True:
                part = min(due_s, key=due_s.__getitem__)
                async with asyncio.timeout_at(due_s[part]):
                    message = await process.receive(News, None)
                if isinstance(message, Waiting):
                    due_s = {message.part: now() + self._patience_s(message.part)}
                if isinstance(message, Feeding):
                    due_s["device"] = now() + DEVICE_S
                if isinstance(message, Closed | Done):
                    self._holding(False)
                if isinstance(message, Done):
                    return message
        except TimeoutError:
            error = self._late(part)
        except Refusal as refusal:
            error = _voice_error(refusal)
        self.kill()
        await self._exited()
        _log.warning("%s: %s", self._load.role, error.detail)
        raise error

    async def _withdraw(self) -> None:
        try:
            await asyncio.wait_for(self._ask(Cancel()), CANCEL_S)
        except (TimeoutError, VoiceError):
            self.kill()
            await self._exited()

    def _patience_s(self, part: Part) -> float:
        return {"device": DEVICE_S, "probe": PROBE_S, "model": self._load.settings.timeout_s}[part]

    def _late(self, part: Part) -> VoiceError:
        waited = f"{self._patience_s(part):g} s"
        if part != "model":
            detail = f"The {self._device} hung for {waited}. Check it and its cable, then try again."
        elif self._load.role == "speak" and (url := self._load.settings.speak.url):
            detail = f"{url} gave no speech within {waited}. Check it, or raise `voice.timeout_s`."
        else:
            detail = f"The model took over {waited}. Choose a smaller one, or raise `voice.timeout_s`."
        return VoiceError("voice.timeout", detail, "timeout")

    @property
    def _device(self) -> str:
        return "speaker" if self._load.role == "speak" else "microphone"


def _voice_error(refusal: Refusal) -> VoiceError:
    """The launcher's own two codes are `voice.failed` to a caller."""
    code = "voice.failed" if refusal.code in ("voice.crashed", "voice.invalid") else refusal.code
    return VoiceError(code, refusal.detail)
