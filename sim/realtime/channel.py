"""The control channel: one JSON object a line, each way, on a Unix socket."""

import contextlib
import json
import os
import socket
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sim.errors import SimError

SOCKET_NAME = "control.sock"
VERSION = 1
MAX_REQUEST_BYTES = 65536
MAX_CLIENTS = 64
_MAX_ADDRESS_BYTES = 100


@contextlib.contextmanager
def address(directory: Path) -> Iterator[str]:
    """A socket's address must be short, so a deep folder is reached through a descriptor."""
    if len(bytes(directory / SOCKET_NAME)) <= _MAX_ADDRESS_BYTES:
        yield str(directory / SOCKET_NAME)
        return
    fd = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{fd}/{SOCKET_NAME}"
    finally:
        os.close(fd)


@dataclass
class _Client:
    socket: socket.socket
    received: bytes = b""
    unsent: bytes = b""


class Channel:
    """Never blocks, and answers one request of a client at a time, so no client can hold up a bus."""

    def __init__(self, directory: Path, answer: Callable[[str, dict[str, Any]], object]) -> None:
        self._path = directory / SOCKET_NAME
        self._answer = answer
        self._clients: dict[int, _Client] = {}
        self._path.unlink(missing_ok=True)
        self._listener = socket.socket(socket.AF_UNIX)
        with address(directory) as where:
            self._listener.bind(where)
        self._path.chmod(0o600)
        self._listener.listen(MAX_CLIENTS)
        self._listener.setblocking(False)

    def waiting_for(self) -> tuple[list[int], list[int]]:
        """The descriptors to watch for reading, and for writing."""
        busy = [fd for fd, client in self._clients.items() if client.unsent or b"\n" in client.received]
        return [self._listener.fileno(), *(fd for fd in self._clients if fd not in busy)], busy

    def serve(self, fd: int) -> None:
        if fd == self._listener.fileno():
            self._accept()
            return
        client = self._clients[fd]
        try:
            alive = self._converse(client)
        except BlockingIOError:
            alive = True
        except OSError:
            alive = False
        if not alive:
            self._clients.pop(fd).socket.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            connection, _ = self._listener.accept()
            if len(self._clients) >= MAX_CLIENTS:
                connection.close()
                return
            connection.setblocking(False)
            self._clients[connection.fileno()] = _Client(connection)

    def _converse(self, client: _Client) -> bool:
        if not client.unsent and b"\n" not in client.received:
            data = client.socket.recv(MAX_REQUEST_BYTES)
            client.received += data
            if not data or len(client.received) > MAX_REQUEST_BYTES:
                return False
        if not client.unsent and b"\n" in client.received:
            line, _, client.received = client.received.partition(b"\n")
            client.unsent = json.dumps(self._reply(line), separators=(",", ":")).encode() + b"\n"
        if client.unsent:
            client.unsent = client.unsent[client.socket.send(client.unsent) :]
        return True

    def _reply(self, line: bytes) -> dict[str, object]:
        try:
            request = json.loads(line)
            if request["version"] != VERSION:
                raise SimError(f"this simulator speaks version {VERSION} of the control channel")
            return {"result": self._answer(request["op"], request["args"])}
        except SimError as error:
            return {"error": str(error)}
        except (ValueError, TypeError, LookupError, RecursionError) as error:
            return {
                "error": f'bad request ({error}); send {{"version": {VERSION}, "op": ..., "args": {{...}}}}'
            }

    def close(self) -> None:
        for client in self._clients.values():
            client.socket.close()
        self._listener.close()
        self._path.unlink(missing_ok=True)
