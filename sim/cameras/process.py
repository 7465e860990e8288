"""Start a simulator's cameras in a process of their own. Standard library only."""

import dataclasses
import http.client
import json
import os
import select
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from sim.cameras.optics import SIZE, Poster, config_tables
from sim.errors import SimError
from sim.process import REPLY_TIMEOUT_S, START_TIMEOUT_S, SimProcess


class SimCameras:
    """`with SimCameras(sim) as cameras:`, then give the daemon `extra=cameras.config()`.

    Entering raises SimError where there is no GL library. After `kill`, `start` uses the same port.
    """

    def __init__(
        self, sim: SimProcess, fps: int = 10, size: tuple[int, int] = SIZE, posters: Sequence[Poster] = ()
    ) -> None:
        self._folder, self._size, self._port = sim.directory, size, 0
        self._head = sim.layout.head
        self._arguments = [f"--dir={sim.directory}", f"--fps={fps}", "--size", *map(str, size)]
        self._arguments += [f"--poster={json.dumps(dataclasses.asdict(poster))}" for poster in posters]
        self.process: subprocess.Popen[bytes] | None = None
        self.urls: dict[str, str] = {}

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        mine = [f"--port={self._port}", f"--parent={os.getpid()}"]
        self.process = process = subprocess.Popen(
            [sys.executable, "-m", "sim.cameras", *self._arguments, *mine],
            cwd=Path(__file__).parents[2],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        try:
            assert process.stdout is not None
            line = select.select([process.stdout], [], [], START_TIMEOUT_S)[0] and process.stdout.readline()
            answer = json.loads(line) if line else {}
            if "urls" not in answer:
                raise SimError(answer.get("error", "the cameras did not start; see standard error"))
        except BaseException:
            self.kill()
            raise
        self.urls = answer["urls"]
        self._port = int(next(iter(self.urls.values())).rpartition(":")[2].partition("/")[0])

    def kill(self) -> None:
        process, self.process = self.process, None
        if process is not None:
            with process:
                process.kill()

    def config(self, *names: str) -> str:
        """The `[cameras]` tables for these cameras, or for all, calibrated."""
        sources = {name: self.urls[name] for name in names or self.urls}
        return config_tables(self._folder, sources, self._size, self._head)

    def fault(self, name: str, kind: str) -> None:
        """Make a camera `unplugged`, `silent`, `frozen` or `damaged`; `none` mends it."""
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=REPLY_TIMEOUT_S)
        try:
            connection.request("POST", f"/{name}/{kind}")
            if connection.getresponse().status != 204:
                raise SimError(f"there is no camera {name!r}, or no fault {kind!r}")
        finally:
            connection.close()
