"""Measurements from the simulator's side, for a demo's claims."""

import math
import time
from collections.abc import Callable

from robotd.client import Client, Result
from sim.harness.daemon import wait_for
from sim.process import SimClient

_GOAL_SPEED = 46
AT_REST_MPS = 0.003


def top_speed(sim: SimClient, client: Client, started: Result) -> tuple[Result, float]:
    """How a job ends, and the fastest that the base truly went meanwhile."""
    job, fastest = client.job(started), 0.0
    while (result := job.poll()).outcome == "accepted":
        fastest = max(fastest, sim.truth()["base"]["speed_mps"])
        time.sleep(0.05)
    return result, fastest


def without_motion(sim: SimClient, ask: Callable[[], Result]) -> tuple[Result, float, int]:
    """The answer, how far the cart or a gripper moved, and how many wheel speeds went out on the wire."""
    began_s, before = time.monotonic(), _places(sim)
    result = ask()
    time.sleep(0.4)
    moved_m = max(map(math.dist, before, _places(sim)))
    return result, moved_m, sum(1 for _, _, speed in wheel_writes(sim, began_s) if speed)


def _places(sim: SimClient) -> list[list[float]]:
    truth = sim.truth()
    return [[truth["base"]["x"], truth["base"]["y"]], *(a["gripper_floor_m"] for a in truth["arms"].values())]


def wheel_writes(sim: SimClient, since_s: float) -> list[tuple[float, str, int]]:
    """When each wheel was told a speed, and which."""
    return [
        (packet["time_s"], write["motor"], write["registers"][_GOAL_SPEED])
        for packet in sim.wire_log(since_s)
        for write in packet["writes"]
        if write["heard"] and write["motor"].endswith("_wheel") and _GOAL_SPEED in write["registers"]
    ]


def await_rest(sim: SimClient) -> float:
    """The moment at which the wheels were first seen still."""

    def still() -> float | None:
        turning = max(map(abs, sim.truth()["wheels_mps"].values())) > AT_REST_MPS
        return None if turning else time.monotonic()

    return wait_for("the wheels to stop", still, 5.0, 0.004)


def await_speed(sim: SimClient, speed_mps: float) -> float:
    def fast() -> float | None:
        found: float = sim.truth()["base"]["speed_mps"]
        return found if found >= speed_mps else None

    return wait_for("the base to pick up speed", fast)
