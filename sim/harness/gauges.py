"""Turning a series of forces into one figure."""

from collections.abc import Sequence
from statistics import median_high

_WINDOW_S = 0.5


def steady(forces: Sequence[float], every_s: float) -> float:
    """The highest force that was there for a quarter of a second out of any half. Less is an impact."""
    span = round(_WINDOW_S / every_s)
    return max(median_high(forces[at : at + span]) for at in range(len(forces) - span + 1))
