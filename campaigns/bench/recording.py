"""The real daemon with both arms and the base moving: alone, then while it records three cameras."""

import json
import time
from pathlib import Path

from campaigns.bench.cameras import webcams
from campaigns.bench.loop import HELD_RATE_HZ
from campaigns.bench.report import BenchError, Row
from campaigns.bench.workload import PERIOD_S, WORLD, Window, moving, unfold, watch, watch_moving
from sim.harness.daemon import running

_FPS, _SECONDS = 30, 10


def _dropped(window: Window) -> int:
    before, after = window.before["loop"], window.after["loop"]
    first = after["lateness_buckets_s"].index(PERIOD_S) + 1
    return int(sum(after["lateness_counts"][first:]) - sum(before["lateness_counts"][first:]))


def measure(folder: Path) -> list[Row]:
    with webcams() as tables, running(folder, WORLD, extra=tables) as daemon:
        robot = daemon.client
        unfold(robot)
        with moving(robot, base=True):
            alone = watch_moving(daemon, _SECONDS, base=True)
            job = robot.job(robot.record_episode("bench", "Sweep.", _SECONDS, fps=_FPS, wait=False))
            recording = watch_moving(daemon, _SECONDS, base=True)
            began_s = time.monotonic()
            saving = watch(daemon, job.wait)
            saving_s = time.monotonic() - began_s
        if not (result := job.poll()):
            raise BenchError(result.detail)
        frames = json.loads((daemon.state_dir / "datasets/bench/meta/info.json").read_text())["total_frames"]
    return [
        Row.at_least(f"Frames of three 640x480 cameras, in {_SECONDS} s", frames, "", _FPS * _SECONDS),
        Row.at_most("Ticks dropped while recording, being a whole period late", _dropped(recording), "", 0),
        Row("The same while saving", _dropped(saving), ""),
        Row("The same before recording", _dropped(alone), ""),
        Row("Ticks half a period late while recording", recording.gained("loop", "late_ticks"), ""),
        Row("The same before recording", alone.gained("loop", "late_ticks"), ""),
        Row.at_least("Rate while recording", recording.rate_hz, "Hz", HELD_RATE_HZ),
        Row("The same before recording", alone.rate_hz, "Hz"),
        Row("Time to save, against the episode's length", saving_s / _SECONDS, "x"),
    ]
