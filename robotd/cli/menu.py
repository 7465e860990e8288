"""Every command, under what an owner is trying to do. A feature names its own in its manifest."""

import textwrap
from collections.abc import Iterable
from importlib.util import resolve_name

from robotd.common.features import available, manifest

TAGLINE = "Hand a real robot to software you do not fully trust."

# Where the features' commands go.
_SLOT = {"": ""}
# Each is a function or a Typer, whose module is imported only when it is called for.
_CORE = {
    "Stop it now": {"stop": ".robot_commands:stop", "halt": ".daemon_commands:halt"},
    "Try it with no robot": {"demo": "sim.commands:demo", "sim": "sim.commands:sim"},
    "Set up a robot": {
        "setup": ".setup:setup",
        "commission": ".setup:commission",
        **_SLOT,
        "calibrate": ".calibrate:app",  # which takes in a feature's group of the same name
        "tls": ".credentials:tls",
    },
    "Run the daemon": {
        "check": ".config_commands:check",
        "run": ".daemon_commands:run",
        "reload": ".config_commands:reload",
        **_SLOT,
        "heartbeat": ".daemon_commands:heartbeat",
    },
    "Find it and sign in": {"discover": ".discover:discover", **_SLOT},
    "Wake it, and put it away": {
        "status": ".tables:status",
        "reset": ".robot_commands:reset",
        "enable": ".robot_commands:enable",
        "pose": ".robot_commands:pose",
        "disable": ".robot_commands:disable",
        "park": ".robot_commands:park",
    },
    "Move it yourself": {
        "skills": ".tables:skills",
        "call": ".robot_commands:call",
        "teleop": ".teleop:teleop",
    },
    "Ask in plain words": {
        "do": ".assistant:do",
        "chat": ".assistant:chat",
        "llm-test": ".assistant:llm_test",
    },
    "Lend it": {"grant": ".credentials:grant", "token": ".tokens:token", "approval": ".tokens:approval"},
    "Let an agent drive": {
        "mcp": ".agents:mcp",
        "a2a": ".agents:a2a",
        "workspace": ".workspace:workspace",
        "inspect": ".workspace:inspect",
    },
    "Teach it skills": _SLOT,
    "Add devices and robots": _SLOT,
    "Find out what happened": {"doctor": ".setup:doctor", "trail": ".trail:app", "replay": ".replay:replay"},
}


def menu(features: Iterable[str]) -> dict[str, dict[str, str]]:
    """Each command's `module:name`, by heading and name."""
    added = sorted(
        ((command, feature) for feature in features for command in manifest(feature).commands),
        key=lambda it: it[0].rank,
    )
    found: dict[str, dict[str, str]] = {heading: {} for heading in _CORE}
    for heading, commands in _CORE.items():
        for name, place in commands.items():
            if name in _SLOT:
                found[heading] |= {
                    command.name: resolve_name(command.place, f"robotd.features.{feature}")
                    for command, feature in added
                    if command.heading == heading
                }
            else:
                found[heading][name] = resolve_name(place, "robotd.cli")
    return {heading: commands for heading, commands in found.items() if commands}


def overview() -> str:
    """`robotd --help`, which must fit 80 columns by 24 lines."""
    commands = menu(available())
    width = max(map(len, commands)) + 5
    groups = [
        textwrap.fill(
            "  ".join(names), 79, initial_indent=f"  {heading}".ljust(width), subsequent_indent=" " * width
        )
        for heading, names in commands.items()
    ]
    return "\n".join(
        [
            "Usage: robotd COMMAND [OPTIONS]",
            TAGLINE,
            "",
            *groups,
            "",
            "  robotd COMMAND --help    One command's options",
            "  robotd --help-all        A line on each command",
            "  robotd --version",
            "",
            "No robot? Start `robotd sim`, then try `robotd status` in another terminal.",
        ]
    )
