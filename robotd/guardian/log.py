"""The guardian's log. A terminal or journal that stops reading must never hold up a stop."""

import contextlib
import os
import queue
import threading

_lines: queue.Queue[str | None] = queue.Queue(maxsize=256)


def _pump() -> None:
    while (line := _lines.get()) is not None:
        with contextlib.suppress(OSError):
            os.write(2, f"robotd: {line}\n".encode(errors="replace"))


_thread = threading.Thread(target=_pump, daemon=True)


def say(line: str | None) -> None:
    if _thread.ident is None:
        _thread.start()
    with contextlib.suppress(queue.Full):
        _lines.put_nowait(line)


def close() -> None:
    say(None)
    _thread.join(1.0)
