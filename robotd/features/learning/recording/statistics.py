"""The statistics by which LeRobot normalises a feature: of one episode, and of all together."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

Statistics = dict[str, Any]

_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}


def of_episode(rows: ArrayLike, frames: int, shape: tuple[int, ...] = (-1,)) -> Statistics:
    values = np.asarray(rows, np.float64)
    values = values.reshape(len(values), -1)
    found = {"min": values.min(0), "max": values.max(0), "mean": values.mean(0), "std": values.std(0)}
    found |= zip(_QUANTILES, np.quantile(values, list(_QUANTILES.values()), axis=0), strict=True)
    return {name: value.reshape(shape).tolist() for name, value in found.items()} | {"count": [frames]}


def together(episodes: Sequence[Statistics]) -> Statistics:
    """Quantiles are the episodes' own, averaged, as LeRobot has them."""
    each = {name: np.array([episode[name] for episode in episodes]) for name in episodes[0]}
    counts = each.pop("count").ravel()
    found = {name: np.average(values, 0, counts) for name, values in each.items()}
    variance = np.average(each["std"] ** 2 + (each["mean"] - found["mean"]) ** 2, 0, counts)
    found |= {"min": each["min"].min(0), "max": each["max"].max(0), "std": np.sqrt(variance)}
    return {name: value.tolist() for name, value in found.items()} | {"count": [int(counts.sum())]}
