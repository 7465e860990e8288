"""A recording as a picture, drawn from its channels alone."""

import io
import math
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from robotd.audit.flight.read import Recording
from robotd.common.errors import SetupError
from robotd.common.schema import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GAP_S = 0.1  # a line is broken where nothing was heard for this long
_MOVED_DEG = 1.0


def stopped_at(recording: Recording) -> str:
    return f"{datetime.fromtimestamp(recording.about.stopped_ns / 1e9, UTC):%Y-%m-%d %H:%M:%S} UTC"


def _series(recording: Recording, servo: str, field: str) -> tuple[list[float], list[float]]:
    times: list[float] = []
    values: list[float] = []
    for at_s, rows in recording.servos:
        if servo in rows:
            if times and at_s - times[-1] > _GAP_S:
                times.append(at_s)
                values.append(math.nan)
            times.append(at_s)
            limp_goal = field == "goal_deg" and not rows[servo].torque
            values.append(math.nan if limp_goal else getattr(rows[servo], field))
    return times, values


def draw(recording: Recording, kind: str, diverges_s: float | None = None) -> bytes:
    """`kind` is png or svg. Raises SetupError."""
    try:
        import matplotlib
        from matplotlib.figure import Figure
    except ImportError:
        raise SetupError(
            "Plots need matplotlib, which is not installed. Install robotd with its `plot` extra: "
            "in a checkout, pip install '.[plot]'."
        ) from None
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}):
        figure = Figure(figsize=(12, 10), layout="constrained")
        panels = list(figure.subplots(5, sharex=True, height_ratios=(3, 2, 2, 1, 1)))
        tab20 = matplotlib.colormaps["tab20"]
        _servos(recording, panels[:4], [tab20(2 * i % 20 + i // 10) for i in range(20)])
        full = [(at_s, row.since_full_ms) for at_s, row in recording.ticks if row.full]
        panels[4].plot([at_s for at_s, _ in full], [ms for _, ms in full], ".", color="0.2", markersize=2)
        panels[4].set(ylabel="Tick gap (ms)", xlabel="Seconds after the stop")
        panels[4].set_ylim(0, 1.15 * max([10, *(ms for _, ms in full)]))
        _moments(recording, panels, diverges_s)
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
        about = recording.about
        title = f"{printable(about.robot)} stopped by {printable(about.code)}, {stopped_at(recording)}"
        figure.suptitle(f"{title}\n{printable(about.detail, 150)}")
        file = io.BytesIO()
        figure.savefig(file, format=kind, dpi=110)
    return file.getvalue()


def _servos(recording: Recording, panels: list["Axes"], colours: list[tuple[float, ...]]) -> None:
    """Servos that moved get a colour each, and the rest are grey."""
    position, speed, load, supply = panels
    moved = 0
    for name in dict.fromkeys(name for _, rows in recording.servos for name in rows):
        angles = [rows[name].position_deg for _, rows in recording.servos if name in rows]
        colour, layer = (0.8, 0.8, 0.8), 1
        if max(angles) - min(angles) > _MOVED_DEG:
            colour, layer, moved = colours[moved % len(colours)][:3], 2, moved + 1  # type: ignore[assignment]
            position.plot([], [], color=colour, label=printable(name))
        lines = [(speed, "speed_dps", "-"), (load, "load_pct", "-"), (supply, "voltage_v", "-")]
        if "wheel" not in name:
            lines += [(position, "position_deg", "-"), (position, "goal_deg", ":")]
        for panel, field, style in lines:
            panel.plot(*_series(recording, name, field), style, color=colour, linewidth=1.1, zorder=layer)
    position.plot([], [], color="0.8", label="servos that kept still")
    position.plot([], [], ":", color="0.3", label="goal")
    for panel, label in zip(panels, ("Joint (deg)", "Speed (deg/s)", "Load (%)", "Supply (V)"), strict=True):
        panel.set_ylabel(label)


def _moments(recording: Recording, panels: list["Axes"], diverges_s: float | None) -> None:
    ticks = recording.ticks
    gaps = [
        (max((tick_s for tick_s, _ in ticks if tick_s < at_s), default=at_s), at_s)
        for at_s, event in recording.events
        if event.kind == "gap"
    ]
    for panel in panels:
        panel.axvline(0, color="red", linewidth=1, label="the stop")
        for index, gap in enumerate(gaps[:20]):
            panel.axvspan(*gap, color="red", alpha=0.08, label=None if index else "no steps recorded")
        if diverges_s is not None:
            panel.axvline(diverges_s, color="black", linestyle="--", label="the other grant diverges")
        panel.grid(alpha=0.25)
        panel.margins(x=0)
