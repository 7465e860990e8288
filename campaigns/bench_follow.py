"""`make bench-follow`: how closely an arm follows a hand through robotd, beside a bare bus."""

import argparse
import sys
from collections import Counter
from collections.abc import Callable

import numpy as np

from sim.harness import following
from sim.harness.following import RATE_HZ, Run
from sim.harness.hand import Hand, tips_m
from sim.rig import Variation


def describe(hands: list[Hand]) -> str:
    """The figures by which these motions can be compared with real ones."""
    speeds, accelerations, tips = [], [], []
    for hand in hands:
        angles = hand.at(np.arange(0, hand.seconds, 1 / RATE_HZ))
        dps = np.diff(angles, axis=0) * RATE_HZ
        speeds.append(np.abs(dps).max(axis=1))
        accelerations.append(np.abs(dps[2:] - dps[:-2]).max(axis=1) * RATE_HZ / 2)
        tips.append(np.linalg.norm(np.diff(tips_m(angles), axis=0), axis=1) * RATE_HZ)
    dps, dps2, mps = map(np.concatenate, (speeds, accelerations, tips))
    spreads = [
        f"{', '.join(f'{it:.{digits}f}' for it in np.percentile(values, (50, 99, 100)))} {unit}"
        for values, digits, unit in ((dps, 0, "deg/s"), (dps2, 0, "deg/s²"), (mps, 2, "m/s"))
    ]
    fast = np.mean((dps > 60) | (mps > 0.25))
    return f"The hands' p50, p99 and peak: {'; '.join(spreads)}. {fast:.0%} are over 60 deg/s or 0.25 m/s."


def opening_s(play: Callable[..., Run], variation: Variation) -> float:
    """Until the jaw is within two points of the 80% that it was told."""
    run = play(following.opening, 2.0, variation)
    return float(min(run.times_s[run.angles[:, 5] > 78], default=np.inf) - 0.1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=200, help="of the first hand")
    parser.add_argument("--hands", type=int, default=50)
    parser.add_argument("--seconds", type=float, default=20, help="of each")
    parser.add_argument("--jitter-s", type=float, default=0.0, help="the most by which a frame is late")
    parser.add_argument("--variant", default="12V")
    parser.add_argument("--friction", type=float, default=1.0)
    parser.add_argument("--mass", type=float, default=1.0)
    given = parser.parse_args()
    hands = [Hand(given.seed + number, given.seconds) for number in range(given.hands)]
    variation = Variation(variant=given.variant, friction=given.friction, mass=given.mass)
    print(describe(hands))
    figures, limited, frames = [], Counter[str](), 0
    for play in (following.bare, following.governed):
        squares, lags_s, overshoots = [], [], []
        for hand in hands:
            motion = following.with_jaw(hand.at)
            run = play(motion, hand.seconds, variation, given.jitter_s)
            squares.append(np.mean(following.off_m(run, motion) ** 2))
            lags_s.append(following.lag_s(run, motion))
            overshoots.append(following.overshoot_deg(run, motion))
            limited, frames = limited + Counter(run.limited), frames + run.frames
        rms_m = np.sqrt(np.mean(squares))
        figures.append(
            (1000 * rms_m, 1000 * np.mean(lags_s), 1000 * opening_s(play, variation), max(overshoots))
        )
    (*bare, bare_deg), (*ours, our_deg) = figures
    share, missed = limited.total() / frames, our_deg >= 2
    print("\n| Figure | Bare bus | robotd | Ratio | Target |\n|---|---|---|---|---|")
    rows = (
        ("The gripper's rms distance from the hand, mm", 0.5),
        ("Lag, ms", 0.6),
        ("Jaw, shut to 80%, ms", 1.2),
    )
    for (name, most), theirs, one in zip(rows, bare, ours, strict=True):
        print(f"| {name} | {theirs:.1f} | {one:.1f} | {one / theirs:.2f} | {most} |")
        missed = missed or one > most * theirs
    print(f"| Worst overshoot, degrees | {bare_deg:.1f} | {our_deg:.1f} | | 2 |")
    print(f"| Frames limited | | {share:.2%} {dict(limited) or ''} | | 2% |")
    return 1 if missed or share >= 0.02 else 0


if __name__ == "__main__":
    sys.exit(main())
