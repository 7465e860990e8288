"""Sockets in the state folder, which only the daemon's user and root can enter."""

import contextlib
import os
import socket
from collections.abc import Iterator
from pathlib import Path

STANDBY, RELOAD = "heartbeat.sock", "reload.sock"


@contextlib.contextmanager
def address(state_dir: str, name: str) -> Iterator[str]:
    """A socket's path may have 107 bytes, and a folder's any number."""
    folder = os.open(state_dir, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{name}"
    finally:
        os.close(folder)


def bind(state_dir: str, name: str, kind: socket.SocketKind) -> socket.socket:
    """Takes the place of one that an earlier process left. Raises OSError."""
    with address(state_dir, name) as path:
        bound = socket.socket(socket.AF_UNIX, kind)
        Path(path).unlink(missing_ok=True)
        bound.bind(path)
        Path(path).chmod(0o600)
    return bound
