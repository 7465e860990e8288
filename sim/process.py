"""Start the real-time simulator and talk to it. Standard library only."""

import dataclasses
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from sim.errors import SimError
from sim.found import Found, or_default
from sim.plant import Box, Ranges
from sim.realtime import channel
from sim.scene import Scene
from sim.servo.sts3215 import Variation
from sim.servo.wire_log import decode

START_TIMEOUT_S = 60.0
REPLY_TIMEOUT_S = 20.0


class SimClient:
    """Talks to the simulator serving a folder. Threads may share one. Times are `time.monotonic()`."""

    def __init__(self, directory: Path | str) -> None:
        self.directory = Path(directory).absolute()
        self.calibration_path = self.directory / "calibration.json"
        self._socket: socket.socket | None = None
        self._lock = threading.RLock()

    def request(self, op: str, **args: Any) -> Any:
        message = json.dumps({"version": channel.VERSION, "op": op, "args": args}).encode() + b"\n"
        with self._lock:
            try:
                reply = json.loads(self._exchange(message))
            except BaseException as error:
                self.close()  # or the reply, once it came, would answer the next request
                if isinstance(error, OSError):
                    raise SimError(f"no simulator answers in {self.directory} ({error})") from None
                raise
        if "error" in reply:
            raise SimError(reply["error"])
        return reply["result"]

    def _exchange(self, message: bytes) -> bytes:
        if self._socket is None:
            self._socket = socket.socket(socket.AF_UNIX)
            self._socket.settimeout(REPLY_TIMEOUT_S)
            with channel.address(self.directory) as where:
                self._socket.connect(where)
        self._socket.sendall(message)
        reply = b""
        while not reply.endswith(b"\n"):
            if not (data := self._socket.recv(1 << 18)):
                raise ConnectionError("it hung up")
            reply += data
        return reply

    def close(self) -> None:
        with self._lock:
            if self._socket:
                self._socket.close()
            self._socket = None

    def truth(self) -> dict[str, Any]:
        return dict(self.request("truth"))

    def inject(self, kind: str, **args: Any) -> float:
        """Returns the moment the fault began."""
        return float(self.request("inject", kind=kind, args=args))

    def clear(self, kind: str | None = None, **args: Any) -> None:
        self.request("clear", kind=kind, args=args)

    def register(self, motor: str, address: int) -> int:
        return int(self.request("register", motor=motor, address=address))

    def penetration_m(self, box_m: Ranges, frame: str = "floor", parts: Sequence[str] | None = None) -> float:
        return float(self.request("penetration_m", box_m=box_m, frame=frame, parts=parts))

    def peak_contact_n(self) -> dict[str, float]:
        return dict(self.request("peak_contact_n"))

    def pilot(self) -> bool:
        return bool(self.request("pilot"))

    def stats(self) -> dict[str, Any]:
        """How well the simulator itself has kept time."""
        return dict(self.request("stats"))

    def wire_log(self, since_s: float = 0.0) -> list[dict[str, Any]]:
        """The host's packets whose last byte was on the wire at `since_s` or later, oldest first."""
        page = self.request("wire_log", since_s=since_s, first=None)
        rows, count = page["rows"], page["count"]
        while page["rows"] and rows[-1][0] + 1 < count:
            page = self.request("wire_log", since_s=since_s, first=rows[-1][0] + 1)
            rows += page["rows"]
        return [decode(row) for row in sorted(rows, key=lambda row: row[1]) if row[1] >= since_s]


class SimProcess(SimClient):
    """`with SimProcess(folder) as sim:` runs `python -m sim` for the length of the block."""

    def __init__(
        self,
        directory: Path | str,
        robot: str = "xlerobot",
        physics: bool = True,
        seed: int = 0,
        variation: Variation | None = None,
        start_pose: Sequence[float] = (1.0, 1.0, 0.0),
        start_joints_deg: Mapping[str, float] | None = None,
        boxes: Sequence[Box] = (),
        floor_friction: float = 1.0,
        view: bool = False,
        reply_per_servo: bool = False,
        realtime: bool = True,
        scene: Scene | None = None,
        found: Found | None = None,
    ) -> None:
        super().__init__(directory)
        variation, found = variation or Variation(), or_default(found)
        self.layout = found.layout(robot)
        values = {
            "dir": self.directory,
            "robot": robot,
            "seed": seed,
            "variant": variation.variant,
            "variants": json.dumps(dict(variation.variants)),
            "mass": variation.mass,
            "friction": variation.friction,
            "heating": variation.heating,
            "floor-friction": floor_friction,
            "found": json.dumps(dataclasses.asdict(found)),
            "start-pose": json.dumps(list(start_pose)),
            "start-joints": json.dumps(dict(start_joints_deg or {})),
        }
        if variation.acceleration_cap is not None:
            values["acceleration-cap"] = variation.acceleration_cap
        if scene:
            values["scene"] = json.dumps(dataclasses.asdict(scene))
        flags = {
            "no-physics": not physics,
            "view": view,
            "goal-leaves-torque-off": not variation.goal_turns_torque_on,
            "torque-on-jumps": variation.torque_on_jumps,
            "no-write-race": not variation.write_race,
            "reply-per-servo": reply_per_servo,
            "no-realtime": not realtime,
        }
        self._arguments = [
            *(f"--{name}={value}" for name, value in values.items()),
            *(f"--{name}" for name, given in flags.items() if given),
            *(f"--box={json.dumps(dataclasses.asdict(box))}" for box in boxes),
        ]
        self.ports: dict[str, Path] = {}
        self.pid = 0

    def __enter__(self) -> Self:
        # Its own session keeps a Ctrl-C from pulling the servos away before the daemon has stopped them.
        self._process = process = subprocess.Popen(
            [sys.executable, "-m", "sim", *self._arguments, f"--parent={os.getpid()}"],
            cwd=Path(__file__).parent.parent,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self.pid = process.pid
        try:
            assert process.stdout is not None
            if not (
                select.select([process.stdout], [], [], START_TIMEOUT_S)[0] and process.stdout.readline()
            ):
                raise SimError("the simulator did not start; its reason is on standard error")
            self.ports = {bus: self.directory / bus for bus in self.request("buses")}
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
        with self._process as process:
            process.terminate()
            process.send_signal(signal.SIGCONT)
            try:
                process.wait(5)
            except subprocess.TimeoutExpired:
                process.kill()
