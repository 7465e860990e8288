"""The guardian's log. A terminal or journal that stops reading must never hold up a stop."""

import contextlib
import os
import queue
import threading
from collections.abc import Callable

from robotd.guardian.notify import describe, one_line

_WARNING, _INFO = 4, 6


def _find_journal() -> Callable[..., None] | None:
    """systemd-python's `send`, if that is installed and stderr is the journal."""
    with contextlib.suppress(OSError, ImportError):
        stderr = os.fstat(2)
        if os.environ.get("JOURNAL_STREAM") == f"{stderr.st_dev}:{stderr.st_ino}":
            from systemd import journal

            send: Callable[..., None] = journal.send
            return send
    return None


_journal = _find_journal()
_fields: dict[str, str] = {"SYSLOG_IDENTIFIER": "robotd"}
_lines: queue.Queue[tuple[str, int, dict[str, str]] | None] = queue.Queue(maxsize=256)


def _pump() -> None:
    while (entry := _lines.get()) is not None:
        line, priority, fields = entry
        with contextlib.suppress(OSError, ValueError):
            if _journal:
                _journal(line, PRIORITY=priority, **fields)
                continue
        with contextlib.suppress(OSError):
            os.write(2, f"robotd: {line}\n".encode(errors="replace"))


_thread = threading.Thread(target=_pump, daemon=True)


def _put(entry: tuple[str, int, dict[str, str]] | None) -> None:
    with contextlib.suppress(queue.Full):
        _lines.put_nowait(entry)


def start() -> None:
    """Starting a thread waits for it, so that is done before there is a robot to watch."""
    _thread.start()


def say(line: str) -> None:
    _put((line, _WARNING, dict(_fields)))


def note_state(state: str, cause: dict[str, str] | None) -> None:
    """Only the journal gets an entry: on plain stderr, the gateway already says each change."""
    _fields.update(ROBOTD_STATE=state, ROBOTD_CAUSE=one_line(cause["code"]) if cause else "")
    if _journal:
        _put((f"State: {one_line(describe(state, cause))}", _WARNING if cause else _INFO, dict(_fields)))


def close() -> None:
    _put(None)
    _thread.join(1.0)
