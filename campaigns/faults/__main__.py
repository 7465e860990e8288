"""`python -m campaigns.faults`: exits 1 if an injection was unsafe or left undone, or a target missed."""

import argparse
import contextlib
import dataclasses
import json
import random
import signal
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from campaigns.faults import report
from campaigns.faults.judge import Verdict
from campaigns.faults.kinds import KINDS
from campaigns.faults.scene import be_punctual, staged
from campaigns.faults.trial import run_trial
from robotd.client import RobotError
from sim.errors import SimError


def schedule(names: Sequence[str], count: int, seed: int) -> list[str]:
    """Each kind once, then each in proportion to its weight, in a random order."""
    given = dict.fromkeys(names, 0)
    for _ in range(count):
        given[min(names, key=lambda name: given[name] / KINDS[name].weight)] += 1
    order = [name for name, times in given.items() for _ in range(times)]
    random.Random(seed).shuffle(order)
    return order


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m campaigns.faults", description=__doc__)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", action="append", choices=KINDS, metavar="KIND", help=", ".join(KINDS))
    parser.add_argument("--wheel-control", choices=("lead", "speed"), default="lead")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every verdict here")
    given = parser.parse_args()
    if given.count < 1:
        parser.error("--count must be 1 or more")

    order = schedule(given.only or list(KINDS), given.count, given.seed)
    results: dict[str, list[Verdict]] = defaultdict(list)
    done, false_starts, began_s, punctual = 0, 0, time.monotonic(), be_punctual()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):  # end the daemon, and report what there is
        while done < len(order):
            with (
                tempfile.TemporaryDirectory() as folder,
                staged(Path(folder), given.seed + done, wheel_control=given.wheel_control) as scene,
            ):
                for name in order[done:]:
                    done, broken = done + 1, False
                    try:
                        trial = run_trial(scene, KINDS[name].inject)
                        verdict = trial.verdict
                        false_starts += len(trial.false_starts)
                        for why in trial.false_starts:
                            print(f"{done} {name}: false start: {why}", file=sys.stderr)
                    except (SimError, RobotError, OSError) as error:
                        verdict, broken = Verdict([f"the trial broke down: {error}"]), True
                    results[name].append(verdict)
                    for problem in verdict.problems:
                        print(f"{done} {name}: UNSAFE: {problem}", file=sys.stderr)
                    if not done % 50:
                        print(
                            f"{done} of {len(order)} in {time.monotonic() - began_s:.0f} s", file=sys.stderr
                        )
                    if broken:
                        break

    done = sum(map(len, results.values()))
    unsafe = sum(bool(one.problems) for verdicts in results.values() for one in verdicts)
    targets, met = report.targets(results)
    print(report.table(results), targets, sep="\n\n")
    print(
        f"\n{done} injections, {unsafe} unsafe, {false_starts} false starts; seed {given.seed}, "
        f"{(time.monotonic() - began_s) / 60:.1f} minutes, "
        f"{'with' if punctual else 'without'} real-time priority."
    )
    if given.json:
        verdicts = {name: [dataclasses.asdict(one) for one in found] for name, found in results.items()}
        given.json.write_text(json.dumps({"version": 1, "seed": given.seed, "verdicts": verdicts}, indent=1))
    return 0 if met and not unsafe and done == len(order) else 1


if __name__ == "__main__":
    sys.exit(main())
