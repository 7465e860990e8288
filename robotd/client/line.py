"""Ending a call from another thread."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from robotd.client.errors import Unreachable


class Line:
    """Give it to one `Client.send`. `hang_up` then cancels that call, and the move that it waits for."""

    def __init__(self) -> None:
        self.hung_up = False
        self._socket: socket.socket | None = None
        self._lock = threading.Lock()

    def hang_up(self) -> None:
        with self._lock, suppress(OSError):
            self.hung_up = True
            if self._socket:
                # Beneath TLS, whose own shutdown is not safe beside a thread that reads.
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    @contextmanager
    def carrying(self, connection: socket.socket) -> Iterator[None]:
        with self._lock:
            if self.hung_up:
                raise Unreachable("client.disconnected", "The call was cancelled before it was sent.")
            self._socket = connection
        try:
            yield
        finally:
            with self._lock:
                self._socket = None
