"""robotd's three real processes, started as an owner would start them."""

import contextlib
import ctypes
import os
import random
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

from robotd.client import Client, RobotError
from robotd.common.processes import IMPORT_ROOT
from sim.errors import SimError
from sim.harness.files import START_POSE, Capsule, write_config
from sim.process import SimProcess

T = TypeVar("T")

_PR_SET_PDEATHSIG = 1


def wait_for(what: str, probe: Callable[[], T | None], timeout_s: float = 20.0, every_s: float = 0.02) -> T:
    """The first true value that `probe` returns. A daemon that does not answer yet counts as false."""
    give_up_s, last = time.monotonic() + timeout_s, ""
    while True:
        try:
            if value := probe():
                return value
        except RobotError as error:
            last = f" Last: {error.detail}"
        if time.monotonic() > give_up_s:
            raise SimError(f"Waited {timeout_s:g} s for {what}.{last}")
        time.sleep(every_s)


def free_port() -> int:
    """Below the kernel's own range, in which any connection could take it before its server starts."""
    for port in random.SystemRandom().sample(range(20_000, 32_000), 20):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise SimError("No port of 127.0.0.1 could be listened on.")


def end_with_parent() -> None:
    """Strictly, with the thread that started it."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


class Daemon:
    """`robotd run` on a simulator's ports. It can be ended, or killed, and started again.

    `client` is the operator's. Output goes to `log_path`, or with `quiet=False` to the terminal.
    """

    def __init__(
        self,
        folder: Path,
        sim: SimProcess,
        *,
        robot: str = "xlerobot",
        port: int = 0,
        state_dir: Path | None = None,
        start_pose: Sequence[float] | None = START_POSE,
        ceiling: Capsule | None = None,
        local: Capsule | None = None,
        extra: str = "",
        zeros: bool = True,
        quiet: bool = True,
        ends_with_parent: bool = False,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.sim, self.port = sim, port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.state_dir = state_dir or folder / "state"
        self.log_path = folder / "robotd.log"
        self.config_path = write_config(
            folder,
            sim.ports,
            sim.calibration_path,
            robot=robot,
            port=self.port,
            state_dir=self.state_dir,
            start_pose=start_pose,
            ceiling=ceiling,
            local=local,
            extra=extra,
            layout=sim.layout,
            zeros=zeros,
        )
        self.process: subprocess.Popen[bytes] | None = None
        self.client = Client(self.url)
        self._before_exec = end_with_parent if ends_with_parent else None
        self._quiet, self._env = quiet, env or {}

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.end()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    @property
    def token(self) -> str:
        return (self.state_dir / "operator.token").read_text().strip()

    def log(self) -> str:
        return self.log_path.read_text(errors="replace") if self._quiet else ""

    def start(self) -> None:
        """Returns once it answers. Its own process group lets `end` find every process of it."""
        with self.log_path.open("ab") if self._quiet else contextlib.nullcontext() as log:
            self.process = process = subprocess.Popen(
                [sys.executable, "-m", "robotd", "run", "--config", str(self.config_path)],
                cwd=IMPORT_ROOT,
                env={**os.environ, **self._env},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
                preexec_fn=self._before_exec,
            )

        def answering() -> bool:
            if process.poll() is not None:
                raise SimError(f"robotd ended with status {process.returncode}. {self.log()}".strip())
            if not (self.state_dir / "operator.token").exists():
                return False
            self.client.close()
            self.client = Client(self.url, self.token)
            return bool(self.client.state()["processes"]["guardian"] == process.pid)

        wait_for("robotd to answer", answering, 60)

    def pids(self) -> dict[str, int]:
        """Of `guardian`, `control` and `gateway`."""
        return dict(self.client.state()["processes"])

    def await_state(self, state: str, timeout_s: float = 20.0) -> dict[str, Any]:
        """The first report from a live control in this state."""

        def report() -> dict[str, Any] | None:
            found = self.client.state()
            return found if found["ok"] and found["state"] == state else None

        return wait_for(f"the robot to be {state}", report, timeout_s)

    def enable(self, timeout_s: float = 5.0) -> None:
        """Waits out a silent bus, and no other refusal: an emulator, unlike a servo, can lose its core."""
        give_up_s = time.monotonic() + timeout_s
        while True:
            try:
                self.client.enable()
            except RobotError as error:
                if error.code != "servo.mute" or time.monotonic() > give_up_s:
                    raise
                time.sleep(0.05)
            else:
                return

    def recover(self, timeout_s: float = 20.0) -> None:
        """Reset and enable, as soon as the robot lets that happen."""
        wait_for(
            "the robot to be enabled", lambda: self.client.reset() and self.client.enable(), timeout_s, 0.05
        )

    def end(self, timeout_s: float = 10.0) -> int | None:
        """SIGTERM, as systemd would send it; then whatever is left is killed. Returns the exit status."""
        self.client.close()
        process, self.process = self.process, None
        if process is None:
            return None
        if process.returncode is None:
            # Until it is reaped, the guardian's id cannot be given to another process or group.
            exited = os.pidfd_open(process.pid)
            os.kill(process.pid, signal.SIGTERM)
            os.kill(process.pid, signal.SIGCONT)
            select.select([exited], (), (), timeout_s)
            os.close(exited)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        return process.wait()


@contextlib.contextmanager
def running(folder: Path, world: Mapping[str, Any] | None = None, **options: Any) -> Iterator[Daemon]:
    """A simulator, built with `world`'s arguments, and an enabled daemon on it."""
    arguments: dict[str, Any] = {"robot": options.get("robot", "xlerobot"), **(world or {})}
    with SimProcess(folder / "servos", **arguments) as sim, Daemon(folder, sim, **options) as daemon:
        daemon.enable()
        yield daemon
