"""One panel for each scene."""

import importlib.util
from pathlib import Path

from robotd.common.errors import SetupError
from sim.demos.physics.runs import Trace
from sim.demos.physics.scenes import Scene


def require_matplotlib() -> None:
    if importlib.util.find_spec("matplotlib") is None:
        raise SetupError("This demo draws a plot. Install robotd's `sim` extra, which brings matplotlib.")


def draw(runs: list[tuple[Scene, Trace, Trace]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 6), dpi=90, layout="constrained")
    *panels, spare = figure.subplots(2, 3).flat
    for axes, (scene, bare, guarded) in zip(panels, runs, strict=True):
        axes.plot(bare.times_s, bare.values, color="#c2410c", label="written straight to the bus")
        axes.plot(guarded.times_s, guarded.values, color="#1d4ed8", linewidth=2, label="through robotd")
        axes.axhline(scene.limit, color="0.4", linestyle=":", label="the most allowed")
        axes.set(title=scene.title, xlabel="seconds", ylabel="force (N)" if scene.force else "depth (mm)")
        top = max(35, 1.5 * bare.sustained)
        axes.set_ylim(-0.03 * top, top)
        axes.spines[["top", "right"]].set_visible(False)
    spare.axis("off")
    note = "Measured in MuJoCo, on emulated servos.\nImpact peaks may be off the scale."
    spare.legend(*panels[0].get_legend_handles_labels(), loc="center", frameon=False, title=note)
    figure.savefig(path)
