"""From the call of `speak` to the first sound of each voice, and from a stop to the last."""

import argparse
import contextlib
import os
import statistics
import tempfile
import time
from pathlib import Path

import psutil

from campaigns.harness import speech_models
from campaigns.harness.loopback import DEVICE, Loopback
from sim.harness.daemon import Daemon, wait_for
from sim.harness.vision import serving
from sim.process import SimProcess

FIRST = "I have found the red cup."
TEXT = f"{FIRST} It is on the counter, beside the sink. Shall I bring it to the table?"


def _trial(daemon: Daemon, card: Loopback, text: str) -> tuple[float, float]:
    """Seconds to the first sound, and from a stop to the last."""
    robot = daemon.client
    wait_for("the reset", lambda: robot.reset() == "disabled")
    with card.tapped() as loud_s:
        began_s = time.monotonic()
        job = robot.job(robot.speak(text, wait=False))
        wait_for("sound", lambda: bool(loud_s) or job.poll().check().outcome == "reached", 120, 0.05)
        time.sleep(0.15)
        stopped_s = time.monotonic()
        robot.estop()
        job.wait(20)
        time.sleep(0.4)
    return loud_s[0] - began_s, max(0.0, loud_s[-1] - stopped_s)


def _rest(busy: list[psutil.Process]) -> None:
    """A sentence that was being made at the stop must not be charged to the next trial."""
    wait_for("the model to rest", lambda: all(it.cpu_percent(0.1) < 5 for it in busy), 60)


def _measure(name: str, card: Loopback, rounds: int) -> None:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        table = f'engine = "{name}"\ndevice = "{DEVICE}"\n'
        if name == "kokoro":
            table += f'model = "{speech_models.kokoro()}"'
        elif name == "openai":
            url = stack.enter_context(serving("colour", "--speech", str(speech_models.kokoro())))
            table += f'url = "{url}/v1"\nvoice = "af_heart"'
        extra = f'[voice]\nmodels_dir = "{speech_models.piper()}"\n[voice.speak]\n{table}'
        sim = stack.enter_context(SimProcess(folder / "servos", robot="so101", physics=False))
        daemon = stack.enter_context(Daemon(folder, sim, robot="so101", extra=extra, env=card.env))
        cold_s, _ = _trial(daemon, card, FIRST)
        (worker,) = psutil.Process(daemon.pids()["gateway"]).children()
        busy = [worker, *(it for it in psutil.Process().children() if "--speech" in it.cmdline())]
        trials = []
        for text in [TEXT] * rounds + [TEXT.replace(". ", ", ")]:
            _rest(busy)
            trials.append(_trial(daemon, card, text))
        warm_s = statistics.median(first_s for first_s, _ in trials[:-1])
        quiet_ms = 1000 * max(quiet_s for _, quiet_s in trials)
        print(
            f"| `{name}` | {warm_s:.2f} s | {warm_s / trials[-1][0]:.2f}x | {cold_s:.1f} s "
            f"| {quiet_ms:.0f} ms | {worker.memory_info().rss >> 20} MiB |",
            flush=True,
        )


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--rounds", type=int, default=2)
    flags.add_argument("--engine", choices=("kokoro", "piper", "openai"), action="append")
    options = flags.parse_args()
    print(f"Load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores.")
    print("| Voice | First sound | Against the text in one piece | First use | Stop to silence | Worker |")
    with Loopback() as card:
        for name in options.engine or ("kokoro", "piper", "openai"):
            _measure(name, card, max(1, options.rounds))


if __name__ == "__main__":
    main()
