"""A socket that knows when its bytes reached this computer, however long they then waited to be read."""

import fcntl
import socket
import struct
import termios
import time
from typing import Any

# One TLS record. Reading no more at once bounds the work that one connection adds to a turn of the loop.
READ_BYTES = 1 << 14
_SO_TIMESTAMPNS = 35  # Python has no name for it
_TIMESPEC = struct.Struct("@ll")
_STAMP_BYTES = socket.CMSG_SPACE(_TIMESPEC.size)
# The kernel stamps by the wall clock. Nothing waits this long, so a greater age is that clock's jump.
_OLDEST_S = 600.0


def stamp_arrivals(listening: socket.socket) -> None:
    """Its connections inherit this, even while they wait to be accepted."""
    listening.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)


class StampedSocket(socket.socket):
    """`arrived_s` is for the bytes last read, on the monotonic clock."""

    arrived_s = 0.0
    _backlog = 0

    def unread(self) -> int:
        return int(struct.unpack("@i", fcntl.ioctl(self, termios.FIONREAD, bytes(4)))[0])

    def backdate(self) -> None:
        """After a pause in reading. The kernel keeps only the newest stamp of the bytes that it merges."""
        self._backlog = self.unread()

    def recv(self, bufsize: int, flags: int = 0) -> bytes:
        data, stamps, _, _ = self.recvmsg(min(bufsize, READ_BYTES), _STAMP_BYTES, flags)
        self._note(len(data), stamps)
        return data

    def recv_into(self, buffer: Any, nbytes: int = 0, flags: int = 0) -> int:
        count, stamps, _, _ = self.recvmsg_into([memoryview(buffer)[: nbytes or None]], _STAMP_BYTES, flags)
        self._note(count, stamps)
        return count

    def _note(self, count: int, stamps: list[tuple[int, int, bytes]]) -> None:
        if self._backlog > 0:
            self._backlog -= count
            return
        self.arrived_s = time.monotonic()
        for _, _, stamp in stamps:
            seconds, nanoseconds = _TIMESPEC.unpack(stamp)
            age_s = time.time() - seconds - nanoseconds / 1e9
            self.arrived_s -= age_s if 0 < age_s < _OLDEST_S else 0.0
