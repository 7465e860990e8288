"""After each stop, copy the flight recorder's ring and have a child process save it.

The copies are made at once, so that nothing that follows a stop can overwrite what led to it.
Decoding, compressing and the disk are the child's: none of that holds this interpreter.
"""

import contextlib
import logging
import os
import queue
import subprocess
import sys
import threading
from typing import NamedTuple

from robotd.trail.flight import AFTER_S
from robotd.trail.flight.ring_reader import Reader

_POLL_S = 0.1
_BACKLOG = 4  # copies that wait for the disk, at up to 8 MiB each
_NICER_BY = 10  # than the gateway; at the very lowest priority a busy computer would never finish
_STUCK_S = 120.0

_log = logging.getLogger(__name__)


class _Copy(NamedTuple):
    data: bytes
    since: int
    until: int


class FlightSaver:
    def __init__(self, ring_fd: int, config_fd: int) -> None:
        os.set_inheritable(ring_fd, False)
        self._config_fd = config_fd
        self._leaving, self._done = threading.Event(), threading.Event()
        self._copies: queue.SimpleQueue[_Copy | None] = queue.SimpleQueue()
        try:
            self._ring = Reader(ring_fd)
        except OSError as error:
            _log.error("The flight recorder has no memory (%s), so stops are not recorded.", error.strerror)
            self._done.set()
            return
        for work in (self._watch, self._save_all):
            threading.Thread(target=work, name="flight", daemon=True).start()

    def finish(self, timeout_s: float) -> None:
        """Save a recent stop with as much as has followed it. A child that needs longer is left to go on."""
        self._leaving.set()
        self._done.wait(timeout_s)

    def _watch(self) -> None:
        since, last = self._ring.saved, False
        while not last:
            last = self._leaving.wait(_POLL_S)
            if (until := self._ring.marked) > since:
                before, place = self._ring.copy()
                self._leaving.wait(AFTER_S)
                if self._copies.qsize() < _BACKLOG:
                    self._copies.put(_Copy(before + self._ring.copy(place)[0], since, until))
                else:
                    _log.warning("A stop was not recorded: earlier recordings still wait for the disk.")
                since, before = until, b""
        self._copies.put(None)

    def _save_all(self) -> None:
        while copy := self._copies.get():
            try:
                self._save(copy)
            except OSError as error:
                _log.warning("A stop was not recorded: %s.", error.strerror)
            self._ring.saved = copy.until
            del copy
        self._done.set()

    def _save(self, copy: _Copy) -> None:
        # In a file rather than a pipe, so that the child has all of it even if the gateway ends now.
        with os.fdopen(os.memfd_create("robotd-flight-copy"), "w+b") as file:
            file.write(copy.data)
            file.seek(0)
            arguments = map(str, (self._config_fd, copy.since, copy.until))
            child = subprocess.Popen(
                [sys.executable, "-m", "robotd.trail.flight.save", *arguments],
                stdin=file,
                stdout=subprocess.PIPE,
                pass_fds=(self._config_fd,),
                text=True,
            )
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, child.pid, os.getpriority(os.PRIO_PROCESS, 0) + _NICER_BY)
        try:
            said = child.communicate(timeout=_STUCK_S)[0]
        except subprocess.TimeoutExpired:
            child.kill()
            said = child.communicate()[0]
        silent = f"A stop was not recorded: the process that saves it ended with status {child.returncode}."
        for line in said.splitlines() or [silent]:
            _log.log(logging.WARNING if child.returncode else logging.INFO, "%s", line)
