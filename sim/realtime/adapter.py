"""A USB bus adapter, played by a pseudo-terminal behind a symlink."""

import contextlib
import fcntl
import os
import struct
import termios
import tty
from collections import deque
from pathlib import Path

from sim.servo.bus import Bus, Reply

READ_BYTES = 1024  # 10 ms of wire
_TCGETS2, _TERMIOS2 = 0x802C542A, struct.Struct("=40xI")  # the only call that tells any baud rate


class Adapter:
    def __init__(self, bus: Bus, link: Path, reply_per_servo: bool) -> None:
        self.bus = bus
        self.link = link
        self.due: deque[Reply] = deque()
        self.fd: int | None = None
        self._reply_per_servo = reply_per_servo
        self._host_end = -1

    def plug(self) -> None:
        if self.fd is not None:
            return
        # The host's end stays open here too: otherwise ours would report a hang-up whenever no host has it.
        self.fd, self._host_end = os.openpty()
        tty.setraw(self._host_end)
        settings = termios.tcgetattr(self._host_end)
        settings[4] = settings[5] = termios.B1000000  # type: ignore[attr-defined,unused-ignore]
        termios.tcsetattr(self._host_end, termios.TCSANOW, settings)
        os.set_blocking(self.fd, False)
        self.link.unlink(missing_ok=True)
        self.link.symlink_to(os.ttyname(self._host_end))

    def unplug(self) -> None:
        if self.fd is None:
            return
        self.link.unlink(missing_ok=True)
        os.close(self.fd)
        os.close(self._host_end)
        self.fd = None
        self.due.clear()

    def receive(self, now_s: float, age_s: float) -> None:
        assert self.fd is not None
        try:
            data = os.read(self.fd, READ_BYTES)
        except BlockingIOError:  # the host flushed what it had sent
            return
        (self.bus.baud,) = _TERMIOS2.unpack(fcntl.ioctl(self._host_end, _TCGETS2, bytes(_TERMIOS2.size)))
        replies = self.bus.transmit(data, now_s, age_s)
        if self.bus.latency_s:
            replies = [(at_s + self.bus.latency_s, reply) for at_s, reply in replies]
        if self._reply_per_servo:
            self.due.extend(replies)
        elif replies:
            self.due.append((replies[-1][0], b"".join([reply for _, reply in replies])))

    def deliver(self) -> None:
        """Hand over the first reply that is due. A host that never reads loses what does not fit."""
        assert self.fd is not None
        with contextlib.suppress(BlockingIOError):
            os.write(self.fd, self.due.popleft()[1])
