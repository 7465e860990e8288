"""The statistics by which LeRobot normalises a feature: of one episode, and of all together.

A dataset's quantiles cannot be had from its episodes' own: their average is far too narrow.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Statistics = dict[str, Any]

LEVELS = 256
_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_NAMES = ("min", "max", "mean", "std", *_QUANTILES)


def of_rows(rows: NDArray[Any]) -> Statistics:
    """Exact. It goes column by column, so that a whole dataset is never copied."""
    found = []
    for column in rows.reshape(len(rows), -1).T:
        values = column.astype(np.float64)
        quantiles = np.quantile(values, list(_QUANTILES.values()))
        found.append((values.min(), values.max(), values.mean(), values.std(), *quantiles))
    return dict(zip(_NAMES, np.transpose(found).tolist(), strict=True)) | {"count": [len(rows)]}


def of_pictures(shares: NDArray[np.float64], frames: int) -> Statistics:
    """`shares` has, for red, green and blue, the share of the pixels at each level."""
    levels, found = np.linspace(0, 1, LEVELS), []
    for share in shares:
        present, mean = levels[share > 0], share @ levels
        quantiles = levels[np.searchsorted(share.cumsum(), list(_QUANTILES.values()))]
        found.append((present[0], present[-1], mean, np.sqrt(share @ (levels - mean) ** 2), *quantiles))
    shaped = np.transpose(found).reshape(-1, 3, 1, 1).tolist()
    return dict(zip(_NAMES, shaped, strict=True)) | {"count": [frames]}


def of_all_pictures(episodes: Sequence[tuple[Statistics, NDArray[np.float64] | None]]) -> Statistics:
    """From each episode's statistics and its shares, which the first release did not store."""
    counts = np.array([own["count"][0] for own, _ in episodes])
    shares = [_implied_shares(own) if stored is None else stored for own, stored in episodes]
    means, stds = (np.array([own[name] for own, _ in episodes]) for name in ("mean", "std"))
    mean = np.average(means, 0, counts)
    std = np.sqrt(np.average(stds**2 + (means - mean) ** 2, 0, counts))
    found = of_pictures(np.average(shares, 0, counts), int(counts.sum()))
    return found | {"mean": mean.tolist(), "std": std.tolist()}


def _implied_shares(own: Statistics) -> NDArray[np.float64]:
    """As if the pixels were spread evenly between the quantiles."""
    marks = np.array([own[name] for name in ("min", *_QUANTILES, "max")]).reshape(-1, 3).T
    edges = (np.arange(LEVELS + 1) - 0.5) / (LEVELS - 1)
    return np.diff([np.interp(edges, colour, [0, *_QUANTILES.values(), 1]) for colour in marks])
