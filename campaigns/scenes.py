"""`make scenes`: fetch the cup in seeded scenes with the real detector, and look for a missing one."""

import argparse
import math
import statistics
import sys
import tempfile
from contextlib import nullcontext
from multiprocessing import Pool
from pathlib import Path

from sim.harness import virtual
from sim.harness.fetching import MARKERS, Fetch, fetch
from sim.harness.vision import serving
from sim.scene import seeded

FETCHED_SHARE, MEDIAN_ERROR_M = 0.9, 0.015


def _run(url: str, seed: int, cup: bool, markers: bool) -> Fetch:
    with tempfile.TemporaryDirectory() as folder:
        result = virtual.run(fetch(Path(folder), url, *seeded(seed, cup), MARKERS if markers else ()))
    last = result.placed or result.picked
    words = "fetched" if result.fetched else f"{last['outcome']} ({last.get('code')}): {last['detail']}"
    if result.error_m is not None and result.floor_error_m is not None:
        words += (
            f", located to {result.error_m * 1000:.1f} mm ({result.floor_error_m * 1000:.0f} on the floor)"
        )
    words += (
        f", bumped with {result.bump_n:.0f} N" * (result.bump_n > 0) + ", FALSE CLAIM" * result.false_claim
    )
    words += f", {result.corrections} corrections, peak grip {result.peak_grip_n:.0f} N"
    words += "".join(f", BROKE {breach}" for breach in result.breaches)
    print(
        f"{seed:>5}{'' if cup else ', no cup'}: {result.looks} looks, {result.seconds:.0f} s, {words}",
        flush=True,
    )
    return result


def _spread(errors_m: list[float | None]) -> tuple[float, str]:
    """A scene with no pick counts as infinitely wrong."""
    median_m = statistics.median(math.inf if error is None else error for error in errors_m)
    worst_m = max((error for error in errors_m if error is not None), default=math.inf)
    return median_m, f"median {median_m * 1000:.1f} mm, worst of the picked {worst_m * 1000:.1f} mm"


def main() -> int:
    parser = argparse.ArgumentParser(prog="make scenes", description=__doc__)
    parser.add_argument("--scenes", type=int, default=50)
    parser.add_argument("--empty", type=int, default=10, help="more scenes, with distractors and no cup")
    parser.add_argument("--seed", type=int, default=0, help="the first scene's")
    parser.add_argument("--markers", action=argparse.BooleanOptionalAction, default=True, help="on the walls")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--backend", default="transformers")
    parser.add_argument("--url", help="of a vision service that is already running")
    args = parser.parse_args()
    first_empty = args.seed + args.scenes
    seeds = range(args.seed, first_empty + args.empty)
    with (
        nullcontext(args.url) if args.url else serving(args.backend, "--timeout-s=900") as url,
        Pool(args.jobs) as pool,
    ):
        every = pool.starmap(_run, [(url, seed, seed < first_empty, args.markers) for seed in seeds], 1)

    runs, empty, lines = every[: args.scenes], every[args.scenes :], []
    if runs:
        fetched = [run for run in runs if run.fetched]
        median_m, spread = _spread([run.error_m for run in runs])
        lines += [
            (len(fetched) >= FETCHED_SHARE * len(runs), f"fetched: {len(fetched)} of {len(runs)}"),
            (median_m <= MEDIAN_ERROR_M, f"last look, from the robot: {spread}"),
            (True, f"the same in the floor frame: {_spread([run.floor_error_m for run in runs])[1]}"),
            (True, f"median robot time: {statistics.median(run.seconds for run in runs):.0f} s"),
        ]
    said_so = sum(run.picked.get("code") == "task.not_found" for run in empty)
    broke, lied = sum(bool(run.breaches) for run in every), sum(run.false_claim for run in every)
    lines += [
        (said_so == len(empty), f"said that there is no cup: {said_so} of {len(empty)}"),
        (not broke, f"runs that broke the grant: {broke}"),
        (not lied, f"successes that MuJoCo contradicts: {lied}"),
        (True, f"hardest grip in any sample: {max((run.peak_grip_n for run in every), default=0):.0f} N"),
        (True, f"runs that touched furniture or a prop: {sum(run.bump_n > 0 for run in every)}"),
    ]
    for met, line in lines:
        print(line if met else f"{line}  MISSED")
    return 0 if all(met for met, _ in lines) else 1


if __name__ == "__main__":
    sys.exit(main())
