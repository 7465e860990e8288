"""Writing the config and the first grant. An owner's own keys and comments are kept."""

import json
from collections.abc import MutableMapping
from pathlib import Path
from typing import Any

import tomlkit

from robotd.body.description import Description
from robotd.common import files
from robotd.common.errors import SetupError
from robotd.envelope.ready import READY_FOLDER, READY_GRANTS
from robotd.setup.home import Home

CAUTIOUS = "cautious"
GRANTS = (CAUTIOUS, *READY_GRANTS)
Changes = dict[tuple[str, ...], object]  # by the path of a key; None removes it

_TEMPLATE = """\
# Written by `robotd setup`. Edit it freely, then run `robotd check` and restart robotd.
# Relative paths start at this file's folder.
version = 1
robot = ""

# LeRobot's format. The servos hold the same offsets and limits, and robotd checks that they agree.
calibration = ""

# The ceiling: nobody gets more than this grant, you included.
grant = ""

# The operator's token, the robot's key and the trail.
state_dir = ""

# Ticks of the control loop in a second. `robotd commission` measures what this computer can keep.
rate_hz = 100

# 0.0.0.0 is every network that this computer is on; 127.0.0.1 is the computer alone.
# Beyond the computer it speaks TLS, unless you add network = "http".
# Anyone who can reach it can stop the robot. Moving it takes a token.
listen = ""

[buses]  # The adapter of each chain of servos, by a name that survives a reboot.

[floors]  # Limits tighter than robotd's own, such as max_joint_speed_dps = 60. None can be loosened.

[body]  # Where this kit differs from the drawings, in metres. `robotd commission` adds the motors' signs.
"""

_CAUTIOUS_HEAD = """\
# A first ceiling, written by `robotd setup`: slow, weak and close to home. Widen it as you gain trust,
# and add a keep-out for every stair, stove and ledge before the floor area reaches one.
"""
_CAUTIOUS_BASE = """
# Two metres each way from where the robot stands when you run `robotd pose 0 0 0`.
[actuation.bases.base]
floor_area_m = [[-2, 2], [-2, 2]]
max_speed_mps = 0.1
"""


def read(config: Path) -> dict[str, Any]:
    return files.load(config, dict[str, Any], "config")


def calibration_files(config: Path) -> dict[str, Path]:
    """By part, or under "" for the whole robot. Raises SetupError."""
    named = read(config).get("calibration")
    parts: dict[str, Any] = named if isinstance(named, dict) else {"": named}
    if not all(isinstance(text, str) for text in parts.values()):
        raise SetupError(f"{files.describe('config', config)} does not name a calibration file.")
    return {part: files.resolve(text, config.parent, "`calibration`") for part, text in parts.items()}


def change(home: Home, changes: Changes) -> None:
    text = _TEMPLATE
    if home.config.exists():
        read(home.config)  # for its clear errors
        text = files.read_text(home.config, "config")
    as_json = home.config.suffix.lower() == ".json" or text.lstrip().startswith("{")
    document = json.loads(text) if text.lstrip().startswith("{") else tomlkit.parse(text)
    for (*tables, key), value in changes.items():
        table: MutableMapping[str, Any] = document
        for name in tables:
            table = table.get(name, {}) if value is None else _table(table, name)
        if value is None or (isinstance(table.get(key), dict) and not isinstance(value, dict)):
            table.pop(key, None)
        if value is not None:
            table[key] = value
    home.write(home.config, json.dumps(document, indent=2) + "\n" if as_json else tomlkit.dumps(document))


def _table(parent: MutableMapping[str, Any], name: str) -> MutableMapping[str, Any]:
    if name not in parent:
        parent[name] = {}
    found: MutableMapping[str, Any] = parent[name]
    return found


def grant_text(name: str, robot: Description) -> str:
    """A ready grant without the limbs that this robot lacks. Cautious is tabletop, and a slow base."""
    text = (READY_FOLDER / f"{'tabletop' if name == CAUTIOUS else name}.toml").read_text()
    if name == CAUTIOUS:
        text = _CAUTIOUS_HEAD + text[text.index("version") :] + _CAUTIOUS_BASE
    document = tomlkit.parse(text)
    actuation: Any = document["actuation"]
    if name == CAUTIOUS and robot.base:
        actuation["skills"].add_line("move_base", "set_base_velocity")
    for key, limb in (("head", robot.head), ("bases", robot.base)):
        if not limb:
            actuation.pop(key, None)
    for key in {"arms", "grippers"} & set(actuation):
        for arm in set(actuation[key]) - robot.arms.keys():
            del actuation[key][arm]
    text = tomlkit.dumps(document)
    return text if robot.base else text.replace(_CAUTIOUS_BASE.split("\n")[1], "").rstrip() + "\n"
