"""A stand-in for systemd's socket, and the command line."""

import os
import socket
import subprocess
import sys
import threading
import time

from robotd.wiring import IMPORT_ROOT
from sim.harness.daemon import wait_for


class Manager:
    """Collects each `NAME=value` line that is sent to $NOTIFY_SOCKET."""

    def __init__(self, address):
        self.env = {"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "1000000"}
        self.heard = []
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind(address.replace("@", "\0"))
        self._thread = threading.Thread(target=self._listen, daemon=True)
        self._thread.start()

    def _listen(self):
        while message := self._socket.recv(4096):
            self.heard += [(time.monotonic(), line) for line in message.decode().split("\n")]

    def close(self):
        self._socket.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._socket.close()

    def lines(self, since_s=0.0):
        return [line for at_s, line in self.heard if at_s >= since_s]

    def expect(self, start, since_s=0.0):
        return wait_for(start, lambda: [line for line in self.lines(since_s) if line.startswith(start)])[0]


def robotd(*arguments, env=None):
    done = subprocess.run(
        [sys.executable, "-m", "robotd", *map(str, arguments)],
        cwd=IMPORT_ROOT,
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=120,
    )
    said = " ".join((done.stdout + done.stderr).split())
    assert "Traceback" not in said, said
    return done.returncode, said
