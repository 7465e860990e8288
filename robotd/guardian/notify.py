"""What systemd is told: one datagram at a time, never waited for."""

import os
import socket
from typing import Any

RETRY_LATER = 75  # EX_TEMPFAIL: the unit retries this, and not the 2 of a bad config
_FEED_PERIOD_S = 0.1
_STATUS_CHARS = 600


def one_line(text: str) -> str:
    """A line break would let a stop's reason, which anyone may give, pass for a command to systemd."""
    return "".join(char if char.isprintable() else " " for char in text[:_STATUS_CHARS])


def describe(state: str, cause: dict[str, Any] | None) -> str:
    return f"{state} ({cause['code']}): {cause['detail']}" if cause else state


class Notifier:
    """Does nothing unless systemd started this process. Its variables are taken, so no child has them."""

    def __init__(self) -> None:
        address = os.environ.pop("NOTIFY_SOCKET", "")
        for name in ("WATCHDOG_USEC", "WATCHDOG_PID"):
            os.environ.pop(name, None)
        self.supervised = bool(address)
        self._address = f"\0{address[1:]}" if address.startswith("@") else address
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._unsent: dict[str, str] = {}
        self._feed_due_s = 0.0

    def tell(self, **fields: str) -> None:
        """What systemd has no room for now goes with the next message."""
        if not self.supervised:
            return
        self._unsent |= fields
        message = "\n".join(f"{name}={one_line(value)}" for name, value in self._unsent.items())
        try:
            self._socket.sendto(message.encode(), self._address)
        except OSError:
            self._unsent.pop("WATCHDOG", None)  # it is true only of the moment
        else:
            self._unsent.clear()

    def feed(self, now_s: float) -> None:
        if now_s >= self._feed_due_s:
            self._feed_due_s = now_s + _FEED_PERIOD_S
            self.tell(WATCHDOG="1")
