"""A real daemon of commissioning's own: on loopback, with a throwaway state and a grant only to creep."""

import contextlib
import ctypes
import dataclasses
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self, TypeVar

from robotd.body.description import BUILT_IN
from robotd.client import Client, RobotError
from robotd.common.errors import SetupError
from robotd.common.processes import IMPORT_ROOT
from robotd.config.load import load_wiring
from robotd.config.model import Config
from robotd.guardian import offline
from robotd.setup import config_file
from robotd.setup.jog import PRESSED, gentle
from robotd.setup.owner import uninterrupted

T = TypeVar("T")

BUTTON = "stop.button"
_CARRIED = ("body", "watchdog_ms", "position_gain", "servo_variant", "wheel_control", "battery")
_START_S = 60.0
_PR_SET_PDEATHSIG = 1


class Trial:
    def __init__(self, config: Config, rate_hz: int) -> None:
        self.config, self._rate_hz = config, rate_hz
        self.document = config_file.read(Path(config.path))
        self.client = Client()
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self._scratch = tempfile.TemporaryDirectory(prefix="robotd-commission-")
        self._folder = Path(self._scratch.name)
        self.path = self._folder / "robotd.json"
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with uninterrupted(), self._scratch:
            self.client.close()
            if self._process:
                self._process.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._process.wait(10)
                if self._process.returncode != 0:
                    self.kill()
                    confirmed, lines = self.halt()
                    if not confirmed:
                        raise SetupError(" ".join(lines))

    def _write(self, port: int) -> None:
        config, robot = self.config, self.document["robot"]
        floors = gentle(config.floors)
        actuation: dict[str, Any] = {"skills": ["observe", "set_base_velocity"]}
        if config.description.base:
            area = [[-100, 100], [-100, 100]]
            actuation["bases"] = {"base": {"floor_area_m": area, "max_speed_mps": floors.max_base_speed_mps}}
        (self._folder / "grant.json").write_text(json.dumps({"version": 1, "actuation": actuation}))
        paths = {part: str(path) for part, path in config_file.calibration_files(Path(config.path)).items()}
        own_file = Path(config.path).parent / Path(robot).expanduser()
        document = {key: self.document[key] for key in _CARRIED if key in self.document} | {
            "robot": robot if robot in BUILT_IN else str(own_file),
            "calibration": paths.get("", paths),
            "zeros": config.zeros_path,
            "buses": config.buses,
            "grant": "grant.json",
            "listen": f"127.0.0.1:{port}",
            "rate_hz": self._rate_hz,
            "floors": dataclasses.asdict(floors),
        }
        if config.gpio.stop_button is not None:  # not the heartbeat, which commissioning keeps throughout
            document["gpio"] = {"chip": config.gpio.chip, "stop_button": config.gpio.stop_button}
        self.path.write_text(json.dumps(document))

    def _start(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self._write(port)
        prctl = ctypes.CDLL(None).prctl
        with (self._folder / "log").open("wb") as log, uninterrupted():
            self._process = subprocess.Popen(
                [sys.executable, "-m", "robotd", "run", "--config", str(self.path)],
                cwd=IMPORT_ROOT,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                # Should commissioning be killed outright, its daemon stops the robot and frees the ports.
                preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
            )
        token = self._folder / "state" / "operator.token"
        self.until("start", token.exists, _START_S)
        self.client = Client(
            f"http://127.0.0.1:{port}", token.read_text().strip(), timeout_s=5, skill_timeout_s=5
        )
        self.until("answer", lambda: self.client.state()["ok"], _START_S)

    def until(self, what: str, probe: Callable[[], T | None], timeout_s: float = 15.0) -> T:
        give_up_s, last = time.monotonic() + timeout_s, ""
        while True:
            try:
                if value := probe():
                    return value
            except RobotError as error:
                last = f" {error.detail}"
            if self._process and self._process.poll() is not None:
                log = (self._folder / "log").read_text(errors="replace").strip().rpartition("\n")[2]
                raise SetupError(f"robotd ended while it was being tried. {log}")
            if time.monotonic() > give_up_s:
                raise SetupError(f"robotd did not {what} within {timeout_s:g} s.{last}")
            time.sleep(0.01)

    def enable(self) -> None:
        """Resets the stops that commissioning makes, but never the owner's."""

        def enabled() -> object:
            try:
                if (self.client.state()["cause"] or {}).get("code") == BUTTON:
                    raise SetupError(PRESSED)
                return self.client.reset() and self.client.enable()
            except RobotError as error:
                if error.code == BUTTON:
                    raise SetupError(PRESSED) from None
                raise

        self.until("enable", enabled)

    def kill(self) -> None:
        """All three processes, frozen first so that none of them sees another die."""
        process, self._process = self._process, None
        if process:
            for number in (signal.SIGSTOP, signal.SIGKILL):
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, number)
            process.wait()

    def halt(self) -> tuple[bool, list[str]]:
        """What the service runs after robotd has ended. The dead let go of the ports within moments."""
        for _ in range(20):
            confirmed, lines = offline.halt(self.path, load_wiring)
            if confirmed or len(lines) == 1:
                break
            time.sleep(0.05)
        return confirmed, lines
