"""The gateway's end of the socket to one driver's process. Nothing that comes down it is trusted."""

import asyncio
import os
import socket
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Meta, Struct

from robotd.common.schema import printable
from robotd.dispatch.ports import Rejected
from robotd.dispatch.validation import inspect, parse
from robotd.features.drivers.tables import DriverSettings
from robotd.features.drivers.worker import MAX_MESSAGE_BYTES

BOOT = Path(__file__).with_name("boot.py")
_MAX_BACKLOG_BYTES = 8 << 20
_EXIT_S = 2.0
_BRIEF_S, _REST_TIMES = 0.002, 3  # a message that costs more to read is followed by a rest
_INHERITED = ("PATH", "HOME", "LANG", "LC_ALL", "TZ", "SSL_CERT_FILE", "SSL_CERT_DIR")


class DriverFailure(Exception):
    """The process must be replaced."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(detail)
        self.code, self.detail = code, detail


class _Message(Struct, kw_only=True):
    holding: Annotated[tuple[str, ...], Meta(max_length=8)] = ()


class Opened(_Message, tag="opened"):
    confined: bool
    pid: int


class Held(_Message, tag="held"):
    """The answer to a ping, if `holding` has changed."""


class Confirmed(_Message, tag="stopped"):
    id: int
    safe: bool = True


class Step(_Message, tag="step"):
    id: int
    skill: str
    args: dict[str, Any]


class Answer(_Message, tag="answer"):
    id: int
    outcome: Literal["read", "quoted", "reached", "stalled", "refused", "stopped", "unbegun", "failed"]
    detail: str = ""
    code: str | None = None
    cents: Annotated[int, Meta(ge=0)] = 0
    measured: dict[str, float] = {}
    fields: dict[str, Any] = {}


class _Crashed(Struct, tag="broken"):
    detail: str


News = Opened | Held | Confirmed | Step | Answer


class DriverChannel:
    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        parent: asyncio.subprocess.Process | None,
        secrets: Sequence[str],
    ) -> None:
        self._reader, self._writer, self._parent, self._secrets = reader, writer, parent, secrets
        self._cost_s = 0.0

    @classmethod
    async def open(cls, settings: DriverSettings, secrets: Sequence[str]) -> Self:
        """Start a parent process, or have systemd start one as another user. Raises DriverFailure."""
        python = settings.python or sys.executable
        try:
            if settings.socket:
                streams = await asyncio.open_unix_connection(settings.socket, limit=MAX_MESSAGE_BYTES)
                return cls(*streams, None, secrets)
            ours, theirs = socket.socketpair()
            with theirs:
                streams = await asyncio.open_unix_connection(sock=ours, limit=MAX_MESSAGE_BYTES)
                parent = await asyncio.create_subprocess_exec(
                    *(python, "-u", str(BOOT)),
                    stdin=theirs.fileno(),
                    stdout=asyncio.subprocess.DEVNULL,
                    cwd="/",
                    env={name: os.environ[name] for name in _INHERITED if name in os.environ},
                    start_new_session=True,
                )
            return cls(*streams, parent, secrets)
        except OSError as error:
            what = f"Its socket {settings.socket}" if settings.socket else f"Its Python, {python},"
            raise DriverFailure(
                "driver.crashed", f"{what} cannot be used: {error.strerror or error}."
            ) from None

    def send(self, message: dict[str, Any]) -> None:
        """Never waits. What is dropped here, the deadline of whoever awaits its answer makes good."""
        transport = self._writer.transport
        if not transport.is_closing() and transport.get_write_buffer_size() < _MAX_BACKLOG_BYTES:
            self._writer.write(msgspec.json.encode(message) + b"\n")

    async def receive(self) -> News:
        """Raises DriverFailure. However much it has sent, a stop gets its turn between two messages."""
        await asyncio.sleep(_REST_TIMES * self._cost_s if self._cost_s > _BRIEF_S else 0)
        try:
            data = await self._reader.readuntil(b"\n")
            began_s, document = time.thread_time(), parse(data)
            inspect(document)
            news: News | _Crashed = msgspec.convert(document, News | _Crashed)
        except (EOFError, OSError):
            raise DriverFailure("driver.crashed", "Its process ended. The log may say why.") from None
        except asyncio.LimitOverrunError:
            raise DriverFailure(
                "driver.malformed", f"It sent over {MAX_MESSAGE_BYTES} bytes at once."
            ) from None
        except (Rejected, msgspec.ValidationError) as error:
            fault = printable(self._hidden(str(error)), 200)
            raise DriverFailure("driver.malformed", f"It sent what cannot be used: {fault}") from None
        if isinstance(news, _Crashed):
            raise DriverFailure("driver.crashed", printable(self._hidden(news.detail), 400))
        if isinstance(news, Answer):
            news.detail, news.code = printable(self._hidden(news.detail), 600), self._hidden(news.code)
            news.fields = self._hidden(news.fields)
        elif isinstance(news, Step):
            news.skill, news.args = self._hidden(news.skill), self._hidden(news.args)
        self._cost_s = time.thread_time() - began_s
        return news

    async def kill(self) -> None:
        """Returns once the parent has killed all of the driver, so that two never share a device."""
        try:
            with suppress(OSError, TimeoutError):
                self._writer.get_extra_info("socket").shutdown(socket.SHUT_WR)
                async with asyncio.timeout(_EXIT_S):
                    while await self._reader.read(MAX_MESSAGE_BYTES):
                        await asyncio.sleep(0.01)
        finally:
            self.hang_up()
        await self.gone(_EXIT_S)
        if self._parent and self._parent.returncode is None:
            self._parent.kill()

    def hang_up(self) -> None:
        """The worker then stops its device, closes it and ends, as when the gateway dies."""
        self._writer.transport.abort()

    async def gone(self, timeout_s: float) -> bool:
        """Whether a worker of our own is known to have ended well."""
        if self._parent:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._parent.wait(), timeout_s)
        return self._parent is not None and self._parent.returncode == 0

    def _hidden(self, value: Any) -> Any:
        """An error from an HTTP library can quote the header that carried a secret."""
        if not self._secrets:
            return value
        if isinstance(value, str):
            for secret in self._secrets:
                value = value.replace(secret, "[removed]")
        elif isinstance(value, dict):
            return {self._hidden(key): self._hidden(item) for key, item in value.items()}
        return [self._hidden(item) for item in value] if isinstance(value, list) else value
