"""A run's progress bars, and its learning curves."""

import io
import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from robotd.common import files

PLOT, RECORD = "curves.png", "training.json"


@contextmanager
def bar(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """On standard error. Call what it yields with how much more has been done."""
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=2) as progress:
        task = progress.add_task(f"{label:<28}", total=total)
        yield lambda done: progress.advance(task, done)


class Curves:
    def __init__(self) -> None:
        self._points: dict[tuple[str, str], list[tuple[float, float]]] = defaultdict(list)

    def add(self, name: str, over: str, further: float, value: float) -> None:
        """A point that lies `further` along the axis `over` than this curve's last."""
        points = self._points[name, over]
        points.append(((points[-1][0] if points else 0) + further, value))

    def save(self, folder: Path, figures: dict[str, Any]) -> None:
        """Raises OSError."""
        from matplotlib.figure import Figure

        curves = [{"name": name, "over": over, "points": it} for (name, over), it in self._points.items()]
        record = {"version": 1, **figures, "curves": curves}
        files.write_atomic(folder / RECORD, json.dumps(record).encode() + b"\n", 0o644)
        if not curves:
            return
        figure, picture = Figure((3.6 * len(curves), 2.8), layout="constrained"), io.BytesIO()
        panels = figure.subplots(1, len(curves), squeeze=False)[0]
        for axes, ((name, over), points) in zip(panels, self._points.items(), strict=True):
            axes.plot(*zip(*points, strict=True), marker="o" if len(points) < 20 else "")
            axes.set(title=name, xlabel=over, yscale="log" if name == "loss" else "linear")
            if name.endswith("%"):
                axes.set_ylim(-3, 103)
            axes.locator_params("x", nbins=5, integer=True)
            axes.grid(alpha=0.3)
        figure.savefig(picture, format="png", dpi=80)
        files.write_atomic(folder / PLOT, picture.getvalue(), 0o644)
