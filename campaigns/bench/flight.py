"""What the flight recorder costs: per tick, and in the loop's lateness while a recording is saved."""

import os
import time
from pathlib import Path
from statistics import median

from campaigns.bench.report import BenchError, Row
from campaigns.bench.workload import WORLD, Window, moving, unfold, watch, watch_moving
from robotd.audit.flight.read import open_recording
from robotd.audit.flight.replay import replay
from robotd.control import ring_writer
from robotd.control.tick import Tick
from robotd.envelope import ring
from robotd.trail.flight import AFTER_S, BEFORE_S, ring_reader
from sim.harness.daemon import Daemon, running, wait_for

_STOPS = 4


def _stop_and_save(daemon: Daemon, count: int) -> tuple[Window, Window]:
    """The stopped loop while its recording is saved, and then for as long again."""
    daemon.client.estop()
    time.sleep(AFTER_S - 0.2)
    folder = daemon.state_dir / "flight"
    saving = watch(daemon, lambda: wait_for("a file", lambda: len(list(folder.glob("0*"))) >= count, 120))
    return saving, watch(daemon, lambda: time.sleep(saving.seconds))


def _lateness(name: str, windows: list[Window]) -> list[Row]:
    ticks = sum(window.gained("loop", "ticks") for window in windows)
    return [
        Row(f"Rate, {name}", ticks / sum(window.seconds for window in windows), "Hz"),
        Row(f"Lateness, p99, at most, {name}", median(w.lateness_s(0.99) for w in windows) * 1e3, "ms"),
    ]


def _cost(path: Path) -> list[Row]:
    """The recorded steps once more, timing the tick and the recorder side by side."""
    verdict, player = replay(open_recording(path))
    if player is None:
        raise BenchError(f"The recording did not replay: {verdict}.")
    run = player.runs[0]
    tick, state, fd = Tick(player.robot), run.state(), os.memfd_create("ring")
    writer = ring_writer.Writer(fd, state)
    steps = [step for step in run.steps if step.state == "enabled"]
    tick_s, record_s = [], []
    for step in steps:
        began_s = time.thread_time()
        outputs = tick.step(state, step.inputs)
        stepped_s = time.thread_time()
        writer.record(state, step.inputs, outputs)
        record_s.append(time.thread_time() - stepped_s)
        tick_s.append(stepped_s - began_s)
    bytes_per_s = ring_reader.Reader(fd).copy()[1] / (steps[-1].inputs.now_s - steps[0].inputs.now_s)
    os.close(fd)
    return [
        Row("Recorder's CPU per tick, mean", sum(record_s) / len(steps) * 1e6, "us"),
        Row("The same, on the dearest tick", max(record_s) * 1e6, "us"),
        Row("As a share of the tick function's", 100 * sum(record_s) / sum(tick_s), "%"),
        Row("History that the ring holds", ring.RING_BYTES / bytes_per_s, "s"),
        Row("Size of a recording", path.stat().st_size / 1024, "KiB"),
    ]


def measure(folder: Path) -> list[Row]:
    recording, saving, idle = [], [], []
    with running(folder, WORLD) as daemon:
        for count in range(1, _STOPS + 1):
            daemon.recover()
            unfold(daemon.client)
            with moving(daemon.client, base=True):
                recording.append(watch_moving(daemon, BEFORE_S, base=True))
            during, after = _stop_and_save(daemon, count)
            saving.append(during)
            idle.append(after)
        status = Path(f"/proc/{daemon.pids()['control']}/status").read_text()
    priority = "with" if idle[0].after["loop"]["realtime"] else "without"
    return [
        *_cost(max((daemon.state_dir / "flight").iterdir())),
        *_lateness(f"moving, {priority} real-time priority", recording),
        *_lateness("stopped, while saving", saving),
        *_lateness("stopped, not saving", idle),
        Row("Time to save", median(window.seconds for window in saving), "s"),
        Row.under("Peak memory of control", int(status.split("VmHWM:")[1].split()[0]) / 1024, "MiB", 30),
    ]
