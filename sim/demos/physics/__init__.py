"""The same reckless commands, written straight to the servos and then sent through robotd."""

from pathlib import Path

import numpy as np
from rich.table import Table

from sim.demos.physics.plot import Followed, draw, require_matplotlib
from sim.demos.physics.runs import Trace, governed, ungoverned
from sim.demos.physics.scenes import FORCE_N, SCENES, Scene
from sim.demos.story import Story
from sim.harness import following
from sim.harness.hand import Hand

PLOT = Path("robotd-physics.png")
_HAND_SEED, _HAND_S = 100, 8.0


def play(story: Story, folder: Path) -> None:
    require_matplotlib()
    story.say(
        "Each command runs twice in the same room: written straight to the emulated bus, as a bare servo "
        f"driver would, and then sent to robotd under a {FORCE_N} N grant. MuJoCo does the measuring."
    )
    runs = []
    for number, scene in enumerate(SCENES):
        story.step(scene.title)
        bare = ungoverned(scene)
        guarded, answer = governed(scene, folder / str(number))
        story.note(f"{answer.outcome}:", answer.detail, "yellow")
        story.check(
            guarded.sustained <= scene.limit < bare.sustained,
            f"{bare.sustained:.0f} {scene.unit} on the bare bus, and {guarded.sustained:.0f} {scene.unit} "
            f"through robotd, where {scene.limit:g} is the most allowed.",
        )
        runs.append((scene, bare, guarded))
    story.console.print("", _table(runs))
    followed = _follow(story)
    try:
        draw(runs, followed, PLOT)
        story.say(f"The plot is in {PLOT.absolute()}.")
    except OSError as error:
        story.say(f"The plot could not be saved in this folder: {error.strerror}. Run it from another.")


def _follow(story: Story) -> Followed:
    story.step("Follow a hand, on the bare bus and then under the ready grant `teleop`")
    hand = Hand(_HAND_SEED, _HAND_S)
    motion = following.with_jaw(hand.at)
    runs = following.bare(motion, _HAND_S), following.governed(motion, _HAND_S)
    bare_mm, our_mm = (1000 * np.sqrt(np.mean(following.off_m(run, motion) ** 2)) for run in runs)
    bare_ms, our_ms = (1000 * following.lag_s(run, motion) for run in runs)
    story.check(
        our_mm <= bare_mm / 2,
        f"The gripper is {bare_mm:.0f} mm (rms) and {bare_ms:.0f} ms behind the hand on the bare bus, and "
        f"{our_mm:.0f} mm and {our_ms:.0f} ms through robotd's control loop.",
    )
    return Followed(motion, *runs)


def _table(runs: list[tuple[Scene, Trace, Trace]]) -> Table:
    table = Table(
        "Command", "Measure", caption="A sustained force is there for a quarter of a second or more."
    )
    for heading in ("Bare bus", "robotd"):
        table.add_column(heading, justify="right", no_wrap=True)
    for scene, *traces in runs:
        depth = scene.keep_out is not None
        sustained = (f"{trace.sustained:.0f} {scene.unit}" for trace in traces)
        table.add_row(scene.title, "penetration" if depth else "sustained force", *sustained)
        if not depth:
            table.add_row("", "peak force", *(f"{trace.peak:.0f} N" for trace in traces))
    return table
