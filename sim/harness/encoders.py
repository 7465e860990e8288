"""Judging a recorded dataset by the emulator's encoders."""

import json
import math
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

from sim.errors import SimError
from sim.harness.daemon import Daemon

Encoders = Sequence[tuple[float, Mapping[str, int]]]  # at each time, the ticks of each motor

_LAGS_S = np.arange(-0.05, 0.05, 0.0005)
_SWEEPS_DEG = {"wrist_roll": 35, "wrist_flex": 15, "shoulder_pan": 8}


class Match(NamedTuple):
    """`lag_s` is the shift in time that fits best. The errors are the worst of any joint in any frame."""

    lag_s: float
    at_that_lag_deg: float
    at_no_lag_deg: float
    top_speed_dps: float


def ticks_of(truth: Mapping[str, Any]) -> dict[str, int]:
    return {motor: servo["position"] for motor, servo in truth["servos"].items()}


def lerobot_deg(swept: Mapping[str, int], tick: int) -> float:
    """As LeRobot works it out, and not by robotd's code: zero is the middle of the sweep."""
    return (tick - (swept["range_min"] + swept["range_max"]) / 2) * 360 / 4095


def compare(
    folder: Path,
    episode: int,
    began_s: float,
    encoders: Encoders,
    calibration: Mapping[str, Mapping[str, int]],
) -> Match:
    keys = json.loads((folder / "meta/info.json").read_text())["features"]["action"]["names"]
    rows = pq.read_table(folder / f"data/chunk-000/file-{episode:03d}.parquet").to_pydict()
    joints = [key.removesuffix(".pos") for key in keys if key.endswith(".pos") and "gripper" not in key]
    state = np.array(rows["observation.state"])[:, [keys.index(f"{joint}.pos") for joint in joints]]
    frames_s, times_s = np.array(rows["timestamp"]), np.array([time_s for time_s, _ in encoders]) - began_s
    if frames_s[0] < times_s[0] or times_s[-1] < frames_s[-1]:
        raise SimError("The encoders were not watched for the whole episode.")
    truth = np.array([[lerobot_deg(calibration[it], ticks[it]) for it in joints] for _, ticks in encoders])

    def errors(lag_s: float) -> NDArray[np.float64]:
        then = np.transpose([np.interp(frames_s - lag_s, times_s, it) for it in truth.T])
        return np.asarray(np.abs(state - then))

    lag_s = float(min(_LAGS_S, key=lambda it: np.square(errors(it)).sum()))
    speed_dps = np.abs(np.diff(state, axis=0)).max() / frames_s[1]
    return Match(lag_s, float(errors(lag_s).max()), float(errors(0).max()), float(speed_dps))


def record_waving(daemon: Daemon, dataset: str, task: str, seconds: float, fps: int = 30) -> Match:
    """One more episode on a real XLeRobot's daemon, while its left arm is streamed to and fro."""
    robot, done = daemon.client, threading.Event()
    joints = robot.read_joints()
    start = dict(zip((it.removeprefix("left_") for it in joints.names), joints.positions, strict=True))

    def watch() -> Encoders:
        seen = {}
        while not done.wait(0.002):
            truth = daemon.sim.truth()
            seen[truth["time_s"]] = ticks_of(truth)
        return list(seen.items())

    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(watch)
        try:
            job = robot.job(robot.record_episode(dataset, task, seconds, fps=fps, parts=["left"], wait=False))
            with robot.stream() as stream:
                began_s = time.monotonic()
                while (elapsed_s := time.monotonic() - began_s) < seconds + 0.2:
                    share = math.sin(math.tau * 0.8 * elapsed_s)
                    stream.send(
                        {f"left_arm_{it}.pos": start[it] + share * far for it, far in _SWEEPS_DEG.items()}
                    )
                    time.sleep(1 / 50)
        finally:
            done.set()
    job.wait(300).check()
    last = robot.dataset(dataset)["episodes"][-1]
    began_s = last["began_at"] - (time.time() - time.monotonic())
    calibration = json.loads(daemon.sim.calibration_path.read_text())
    folder = daemon.state_dir / "datasets" / dataset
    return compare(folder, last["episode"], began_s, watching.result(), calibration)
