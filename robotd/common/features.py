"""The list of features. Each is a folder of `robotd/features/`, and the core knows it only by this name.

A folder has `__init__.py` with its `MANIFEST`, and whichever of these it needs: `settings.py` for its keys
of the config, `feature.py` for the gateway, `commands.py`, and `events.py` for the trail.
"""

import importlib
import importlib.util
from types import ModuleType
from typing import Literal, NamedTuple

# They start in this order, so each needs only those above it.
FEATURES = (
    "cameras",
    "teaching",
    "navigation",
    "picking",
    "learning",
    "voice",
    "console",
    "display",
    "peers",
    "fleet",
    "drivers",
    "lookups",
    "recipes",
)


Heading = Literal[
    "Set up a robot", "Run the daemon", "Find it and sign in", "Teach it skills", "Add devices and robots"
]


class Command(NamedTuple):
    """`robotd NAME`. `place` is a function or a Typer as `module:name`, such as `.commands:app`.

    `robotd --help` lists it under `heading`, where a lower `rank` comes first among the features' commands.
    """

    name: str
    place: str
    heading: Heading
    rank: int = 0


class Manifest(NamedTuple):
    """`needs` names the features that it imports, and cannot run without."""

    needs: tuple[str, ...] = ()
    commands: tuple[Command, ...] = ()


def manifest(feature: str) -> Manifest:
    found: Manifest = importlib.import_module(f"robotd.features.{feature}").MANIFEST
    return found


def available() -> tuple[str, ...]:
    """Every listed feature but those that need one which is not."""
    found: list[str] = []
    for feature in FEATURES:
        if all(needed in found for needed in manifest(feature).needs):
            found.append(feature)
    return tuple(found)


def part(feature: str, module: str) -> ModuleType | None:
    """One module of a feature's folder, if it has one of that name."""
    name = f"robotd.features.{feature}.{module}"
    return importlib.import_module(name) if importlib.util.find_spec(name) else None
