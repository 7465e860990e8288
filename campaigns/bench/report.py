"""Figures, their targets, and the table that shows them."""

import os
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Self


class BenchError(Exception):
    """A figure could not be measured. The message says what to do."""


@dataclass(frozen=True)
class Row:
    """`met` is None for a figure that has no target."""

    figure: str
    value: float
    unit: str
    target: str = ""
    met: bool | None = None

    @classmethod
    def at_most(cls, figure: str, value: float, unit: str, limit: float) -> Self:
        return cls(figure, value, unit, f"<= {_amount(limit, unit)}", value <= limit)

    @classmethod
    def under(cls, figure: str, value: float, unit: str, limit: float) -> Self:
        return cls(figure, value, unit, f"< {_amount(limit, unit)}", value < limit)

    @classmethod
    def at_least(cls, figure: str, value: float, unit: str, limit: float) -> Self:
        return cls(figure, value, unit, f">= {_amount(limit, unit)}", value >= limit)


def ratio(these: Sequence[float], those: Sequence[float]) -> float:
    """The median of round-by-round ratios, which holds while the machine's speed drifts."""
    return median(this / that for this, that in zip(these, those, strict=True))


def _amount(value: float, unit: str) -> str:
    digits = f"{value:.0f}" if value >= 1000 else f"{value:.4g}" if value >= 10 else f"{value:.3g}"
    return digits + ("" if unit in ("x", "%", "") else " ") + unit


def hardware() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    facts = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    name = facts.get("Model") or facts.get("model name") or platform.machine()
    virtual = "virtual " if "hypervisor" in facts.get("flags", "").split() else ""
    cores = len(os.sched_getaffinity(0))
    return f"{name}, {cores} {virtual}cores, Linux {platform.release()}, Python {platform.python_version()}"


def table(title: str, rows: Sequence[Row]) -> str:
    verdicts = {True: "met", False: "MISSED", None: ""}
    cells = [(title, "measured", "target", "")]
    cells += [
        (f"  {row.figure}", _amount(row.value, row.unit), row.target, verdicts[row.met]) for row in rows
    ]
    return "\n".join(f"{a:<70} {b:>11}  {c:<11} {d}".rstrip() for a, b, c, d in cells)
