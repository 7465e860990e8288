"""The guardian's side of `robotd reload`, on a thread so that the watch goes on.

A request carries nothing. The grants are read from the daemon's own config by a process that the
guardian starts, so whoever can reach the socket can put in force only what the owner has written.
"""

import contextlib
import fcntl
import json
import os
import queue
import socket
import subprocess
import sys
import threading
from typing import Any

from robotd.guardian import log, sockets

PATIENCE_S = 30.0  # for each of reading the files and bringing the motions to rest
_SEALS = fcntl.F_SEAL_WRITE | fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL


# The new config, control's settings from it, and an event to set once both children use them.
Offers = queue.SimpleQueue[tuple[int, int, threading.Event]]


def new_config_fd() -> int:
    return os.memfd_create("robotd-config", os.MFD_ALLOW_SEALING | os.MFD_CLOEXEC)


def seal(config_fd: int) -> None:
    """No child that is given this file may write the ceiling of the one that replaces it."""
    fcntl.fcntl(config_fd, fcntl.F_ADD_SEALS, _SEALS)


class Reloads:
    """The supervisor takes each new config from `offered`."""

    def __init__(self, state_dir: str, config_fd: int) -> None:
        self.offered: Offers = queue.SimpleQueue()
        self._config_fd = config_fd
        try:
            self._listener = sockets.bind(state_dir, sockets.RELOAD, socket.SOCK_STREAM)
        except OSError as error:
            log.say(f"`robotd reload` will not work: {state_dir} cannot hold a socket ({error.strerror}).")
            return
        self._listener.listen()
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        while True:
            with contextlib.suppress(OSError), self._listener.accept()[0] as asker:
                asker.settimeout(1.0)
                asker.sendall(json.dumps(self._reload()).encode())

    def _reload(self) -> dict[str, Any]:
        config_fd, settings_fd = new_config_fd(), new_config_fd()
        fds = (self._config_fd, config_fd, settings_fd)
        try:
            command = [sys.executable, "-m", "robotd.config.reread", *map(str, fds)]
            output = subprocess.check_output(
                command, pass_fds=fds, stdin=subprocess.DEVNULL, timeout=PATIENCE_S
            )
            report: dict[str, Any] = json.loads(output)
            seal(config_fd)
            seal(settings_fd)
        except (OSError, ValueError, subprocess.SubprocessError):
            report = {"error": "The daemon could not read its config; see its log. The old grants stay."}
        if not report.get("changed"):
            os.close(config_fd)
            os.close(settings_fd)
            return report
        self._config_fd = config_fd
        in_force = threading.Event()
        self.offered.put((config_fd, settings_fd, in_force))
        if not in_force.wait(PATIENCE_S):
            report["error"] = "The new grants are accepted, but not yet in force. Check `robotd status`."
        return report
