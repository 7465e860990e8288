"""The gateway's log: plain lines on stderr, written by a thread so that a blocked pipe delays nothing."""

import logging
import os
import queue
import threading
from contextlib import suppress

from robotd.common.schema import printable
from robotd.envelope.messages import Snapshot

_BACKLOG_LINES = 1000
_LINE_CHARS = 2000

_log = logging.getLogger(__name__)


class Journal(logging.Handler):
    """Drops lines once the backlog is full."""

    def __init__(self, fd: int = 2) -> None:
        super().__init__()
        self._fd = fd
        self._lines: queue.Queue[bytes | None] = queue.Queue(_BACKLOG_LINES)
        self._thread = threading.Thread(target=self._write, name="journal", daemon=True)
        self._thread.start()

    def emit(self, record: logging.LogRecord) -> None:
        text = f"robotd: {printable(record.getMessage(), _LINE_CHARS)}\n"
        if record.exc_info:
            trace = logging.Formatter().formatException(record.exc_info)
            text += "".join(f"  {printable(line, _LINE_CHARS)}\n" for line in trace.split("\n"))
        with suppress(queue.Full):
            self._lines.put_nowait(text.encode())

    def finish(self, timeout_s: float) -> None:
        with suppress(queue.Full):
            self._lines.put_nowait(None)
        self._thread.join(timeout_s)

    def _write(self) -> None:
        while (line := self._lines.get()) is not None:
            with suppress(OSError):
                os.write(self._fd, line)


class StateLogger:
    """Says what changed between snapshots."""

    def __init__(self) -> None:
        self._state: tuple[str, str | None] | None = None
        self._problem: str | None = None

    def observe(self, snapshot: Snapshot) -> None:
        cause, problem = snapshot.cause, snapshot.problem
        state = (snapshot.state, cause.code if cause else None)
        if state != self._state:
            self._state = state
            if cause:
                _log.warning("Stopped (%s): %s", cause.code, cause.detail)
            elif snapshot.state == "enabled":
                _log.info("Enabled: callers may move the robot.")
            else:
                _log.info("Disabled: nothing moves until `robotd enable`.")
        # Codes are compared, not details: a detail may quote a voltage that changes on every tick.
        code = problem.code if problem else None
        if snapshot.surveyed and code != self._problem:
            self._problem = code
            if problem:
                _log.warning("Not ready to enable (%s): %s", problem.code, problem.detail)
            else:
                _log.info("The problem has cleared.")
