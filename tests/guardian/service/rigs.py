"""A stand-in for systemd's socket, the mock GPIO chip, and the command line."""

import contextlib
import os
import socket
import subprocess
import sys
import threading
import time
from itertools import pairwise
from pathlib import Path

from robotd.common.processes import IMPORT_ROOT
from sim.harness.daemon import wait_for

MOCK = {"PYTHONPATH": str(Path(__file__).with_name("mock_gpio"))}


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


class Chip:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        os.mkfifo(folder / "edges")

    def tap(self):
        (self.folder / "edges").write_bytes(b"/")

    def press(self):
        (self.folder / "open").touch()

    def release(self):
        (self.folder / "open").unlink()

    def edges(self, since_s=0.0):
        """The time, level and writer of each."""
        rows = [line.split() for line in (self.folder / "1.written").read_text().split("\n")[:-1]]
        return [(float(at_s), int(level), int(pid)) for at_s, level, pid in rows if float(at_s) > since_s]

    def longest_gap_s(self, since_s):
        times = [since_s, *(at_s for at_s, _, _ in self.edges(since_s)), time.monotonic()]
        return max(after - before for before, after in pairwise(times))


@contextlib.contextmanager
def keeping(config, state_dir):
    command = [sys.executable, "-m", "robotd", "heartbeat", "--config", config]
    with subprocess.Popen(command, cwd=IMPORT_ROOT, env=os.environ | MOCK) as process:
        try:
            wait_for("the standby", (state_dir / "heartbeat.sock").exists, 60)
            yield process
        finally:
            process.kill()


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
