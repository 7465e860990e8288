"""How far the base runs on from top speed when nothing is left to stop it, with real processes."""

import argparse
import contextlib
import math
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from campaigns.faults.judge import RUN_ON_M, is_moving
from campaigns.faults.scene import repeating
from robotd.client import RobotError
from sim.errors import SimError
from sim.found import AS_DRAWN
from sim.harness.daemon import Daemon, running, wait_for
from sim.harness.files import START_POSE

ROBOTS = ("xlerobot", "xlerobot-0.4", "xlerobot-omni", "lekiwi")
_FAST_MPS, _WATCH_S = 0.18, 1.5


def _wheel_bus(daemon: Daemon) -> str:
    return daemon.sim.layout.wheels[0].bus


def _kill_all(daemon: Daemon) -> float:
    assert daemon.process is not None
    at_s = time.monotonic()
    os.killpg(daemon.process.pid, signal.SIGKILL)
    return at_s


FAULTS: dict[str, Callable[[Daemon], float]] = {
    "All three killed": _kill_all,
    "Servo cable pulled": lambda daemon: daemon.sim.inject("break_chain", bus=_wheel_bus(daemon), after_id=0),
    "USB cable pulled": lambda daemon: daemon.sim.inject("unplug", bus=_wheel_bus(daemon)),
}


def trial(daemon: Daemon, fault: str) -> tuple[float, float]:
    """The speed at the fault, and the distance from there to rest: infinite if it never came."""
    sim, client = daemon.sim, daemon.client
    base = sim.truth()["base"]
    wait_for("a pose", lambda: client.set_pose(base["x"], base["y"], base["heading"]))
    vx = math.copysign(1, START_POSE[0] - base["x"])

    def stream() -> None:
        with contextlib.suppress(RobotError):
            client.set_base_velocity(vx)

    with repeating(stream, 0.05):
        wait_for("top speed", lambda: sim.truth()["base"]["speed_mps"] > _FAST_MPS, 5)
        time.sleep(0.3)  # to gain the rest
        before = sim.truth()
        if before["base"]["speed_mps"] < _FAST_MPS:
            raise SimError(f"The base slowed before the fault, at {before['base']}: {client.health()}")
        at_s = FAULTS[fault](daemon)
    time.sleep(_WATCH_S)
    after, speed_mps = sim.truth(), before["base"]["speed_mps"]
    gone_m = math.hypot(*(after["base"][axis] - before["base"][axis] for axis in "xy"))
    sim.clear()
    assert daemon.process is not None
    if daemon.process.poll() is not None:
        daemon.start()
    daemon.recover(30)
    if is_moving(after, after["joints_dps"]):
        return speed_mps, math.inf
    return speed_mps, gone_m - speed_mps * (at_s - before["time_s"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=5, help="of each fault on each robot")
    parser.add_argument("--robot", action="append", choices=ROBOTS)
    given, worst_m = parser.parse_args(), 0.0
    if given.count < 1:
        parser.error("--count must be 1 or more")
    print("| Robot | Fault | Count | Slowest start, m/s | Longest run-on, mm |\n|---|---|---|---|---|")
    for robot in given.robot or ROBOTS:
        # With its arms folded, as it is drawn, the base has its top speed.
        with (
            tempfile.TemporaryDirectory() as name,
            running(Path(name), {"found": AS_DRAWN}, robot=robot) as it,
        ):
            for fault in FAULTS:
                speeds, runs_m = zip(*[trial(it, fault) for _ in range(given.count)], strict=True)
                worst_m = max(worst_m, *runs_m)
                cells = robot, fault, given.count, f"{min(speeds):.2f}", f"{max(runs_m) * 1000:.0f}"
                print(f"| {' | '.join(map(str, cells))} |", flush=True)
    return 0 if worst_m <= RUN_ON_M else 1


if __name__ == "__main__":
    sys.exit(main())
