"""Starting a worker process, and both ends of the pipes to it. Each message is msgpack, after its length."""

import asyncio
import os
import signal
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Annotated, Any, BinaryIO, NoReturn, Self

import msgspec
from msgspec import Meta, Struct

from robotd.common.errors import Refusal, SetupError
from robotd.common.processes import IMPORT_ROOT
from robotd.common.schema import printable

_LENGTH_BYTES = 4
_MAX_REPLY_BYTES = 1 << 16
_EXIT_S = 2.0


class Message(Struct, frozen=True, tag=True):
    pass


class Ready(Message, frozen=True):
    pass


class Failed(Message, frozen=True):
    code: Annotated[str, Meta(pattern=r"^[a-z_]{1,24}\.[a-z_]{1,24}$")]
    detail: str


def packed(message: Message) -> bytes:
    body = msgspec.msgpack.encode(message)
    return len(body).to_bytes(_LENGTH_BYTES) + body


class WorkerProcess:
    """Nothing that it says is trusted. `kind` begins the codes of its failures, and names it."""

    def __init__(self, process: asyncio.subprocess.Process, kind: str) -> None:
        assert process.stdin and process.stdout
        self._process, self._input, self._output, self._kind = process, process.stdin, process.stdout, kind
        self._length: int | None = None

    @classmethod
    async def start(
        cls,
        module: str,
        kind: str,
        python: str | None = None,
        env: Mapping[str, str] | None = None,
        remedy: str = "Free some memory and try again.",
    ) -> Self:
        """Another `python` brings its own robotd, since ours lies beside libraries that are not for it."""
        pipe = asyncio.subprocess.PIPE
        try:
            process = await asyncio.create_subprocess_exec(
                *(python or sys.executable, "-m", module),
                stdin=pipe,
                stdout=pipe,
                cwd="/" if python else IMPORT_ROOT,
                env=env,
                process_group=0,
            )
        except OSError as error:
            detail = f"{printable(python or sys.executable, 400)} cannot be started: {error.strerror}."
            raise Refusal(f"{kind}.crashed", f"{detail} {remedy}") from None
        return cls(process, kind)

    @property
    def backlog_bytes(self) -> int:
        return self._input.transport.get_write_buffer_size()

    def send(self, message: Message) -> None:
        if not self._input.is_closing():
            self._input.write(packed(message))

    async def receive(self, type: Any, timeout_s: float | None) -> Any:
        """The next message, which must be a `type`. Raises Refusal. Cancelling it loses nothing."""
        try:
            async with asyncio.timeout(timeout_s):
                if (length := self._length) is None:
                    length = self._length = int.from_bytes(await self._output.readexactly(_LENGTH_BYTES))
                body = await self._output.readexactly(length) if length <= _MAX_REPLY_BYTES else b""
            self._length = None
            message = msgspec.msgpack.decode(body, type=type | Failed)
        except TimeoutError:
            detail = f"The {self._kind}'s process did not answer for {timeout_s:g} s, and was ended."
            raise Refusal(f"{self._kind}.hung", detail) from None
        except (EOFError, ValueError, RecursionError):
            detail = f"The {self._kind}'s process died, as when memory runs out. The log may say why."
            raise Refusal(f"{self._kind}.crashed", detail) from None
        if isinstance(message, Failed):
            raise Refusal(message.code, printable(message.detail, 600))
        return message

    def kill(self) -> None:
        """With whatever it has started."""
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self.hang_up()

    def hang_up(self) -> None:
        if not self._input.is_closing():
            self._input.transport.abort()

    async def gone(self, timeout_s: float | None = _EXIT_S) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait(), timeout_s)


class ParentPipe:
    """The worker's end."""

    def __init__(self, input: BinaryIO, output: BinaryIO) -> None:
        self._input, self._output = input, output

    def receive(self, type: Any) -> Any:
        """Raises EOFError once the parent has gone."""
        length = int.from_bytes(self._input.read(_LENGTH_BYTES))
        body = self._input.read(length)
        if not body or len(body) < length:
            raise EOFError
        return msgspec.msgpack.decode(body, type=type)

    def send(self, message: Message) -> None:
        self._output.write(packed(message))
        self._output.flush()


def serve(kind: str, extra: str, work: Callable[[ParentPipe], None]) -> NoReturn:
    """A worker's whole life. A Refusal, or any other failure, is told to the parent.

    `extra` is the one that installs its libraries.
    """
    # Libraries print, and nothing but messages may go down the pipe.
    parent = ParentPipe(sys.stdin.buffer, os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)
    with suppress(OSError, EOFError):
        try:
            work(parent)
        except EOFError:
            raise
        except Refusal as refusal:
            parent.send(Failed(refusal.code, refusal.detail))
        except SetupError as error:
            parent.send(Failed(f"{kind}.invalid", str(error)))
        except ModuleNotFoundError as error:
            step = f"The owner can run: pip install '.[{extra}]'"
            parent.send(Failed(f"{kind}.library", f"The package {error.name} is missing. {step}"))
        except Exception as error:
            traceback.print_exc()
            what = f"{type(error).__name__}: {printable(str(error), 300)}"
            parent.send(Failed(f"{kind}.crashed", f"The {kind}'s process failed with {what}"))
    os._exit(0)
