"""One panel for each scene, and two for following a hand."""

import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from robotd.common.errors import SetupError
from sim.demos.physics.runs import Trace
from sim.demos.physics.scenes import Scene
from sim.harness.following import Motion, Run, off_m

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BARE, _OURS = "#c2410c", "#1d4ed8"


class Followed(NamedTuple):
    hand: Motion
    bare: Run
    governed: Run


def require_matplotlib() -> None:
    if importlib.util.find_spec("matplotlib") is None:
        raise SetupError("This demo draws a plot. Install robotd's `sim` extra, which brings matplotlib.")


def draw(runs: list[tuple[Scene, Trace, Trace]], followed: Followed, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 8.5), dpi=90, layout="constrained")
    named = figure.subplot_mosaic("aab\ncde\nfgh")
    joint, distance, *panels, spare = (named[name] for name in "abcdefgh")
    _draw_following(joint, distance, followed)
    for axes, (scene, bare, guarded) in zip(panels, runs, strict=True):
        axes.plot(bare.times_s, bare.values, color=_BARE, label="written straight to the bus")
        axes.plot(guarded.times_s, guarded.values, color=_OURS, linewidth=2, label="through robotd")
        axes.axhline(scene.limit, color="0.4", linestyle=":", label="the most allowed")
        axes.set(title=scene.title, xlabel="seconds", ylabel="force (N)" if scene.force else "depth (mm)")
        top = max(35, 1.5 * bare.sustained)
        axes.set_ylim(-0.03 * top, top)
    for axes in named.values():
        axes.spines[["top", "right"]].set_visible(False)
    spare.axis("off")
    note = "Measured in MuJoCo, on emulated servos.\nImpact peaks may be off the scale."
    spare.legend(*panels[0].get_legend_handles_labels(), loc="center", frameon=False, title=note)
    figure.savefig(path)


def _draw_following(joint: "Axes", distance: "Axes", followed: Followed) -> None:
    times_s = followed.bare.times_s
    told = followed.hand(times_s)[:, :4]
    most = int(told.std(axis=0).argmax())
    joint.plot(times_s, told[:, most], color="black", linestyle="--", label="the hand")
    for run, colour in ((followed.bare, _BARE), (followed.governed, _OURS)):
        joint.plot(run.times_s, run.angles[:, most], color=colour)
        distance.plot(run.times_s, 1000 * off_m(run, followed.hand), color=colour)
    joint.set(title="Follow a hand: the joint that turns most", xlabel="seconds", ylabel="degrees")
    joint.legend(frameon=False)
    distance.set(title="The gripper's distance from the hand", xlabel="seconds", ylabel="mm")
