"""`robotd demo` and `robotd sim`. Each scenario is a module with a `play(story, folder)`."""

import importlib
import tempfile
from pathlib import Path

from robotd.client import RobotError
from robotd.common.errors import SetupError
from robotd.common.schema import printable, suggest
from sim.demos.story import Broken, Story
from sim.errors import SimError

SCENARIOS = (
    "fetch",
    "fridge",
    "consent",
    "physics",
    "keepout",
    "grants",
    "referee",
    "planner",
    "peers",
    "depot",
    "fleet",
    "wash",
)
DETECTORS = ("colour", "transformers")


def run(name: str | None, detector: str = "colour") -> int:
    """The exit status: 0 only if every claim held."""
    name = SCENARIOS[0] if name is None else name
    if name not in SCENARIOS:
        raise SetupError(f'There is no demo "{printable(name)}". {suggest(name, SCENARIOS)}')
    if detector not in DETECTORS:
        raise SetupError(f'--detector is "{printable(detector)}". {suggest(detector, DETECTORS)}')
    story = Story(detector)
    try:
        with tempfile.TemporaryDirectory(prefix="robotd-demo-") as folder:
            importlib.import_module(f"sim.demos.{name}").play(story, Path(folder))
    except (Broken, SimError, RobotError) as error:
        story.fail(str(error))
        return 1
    story.finish()
    return 0
