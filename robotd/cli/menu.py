"""Every command, under what an owner is trying to do. A feature names its own in its manifest."""

import textwrap
from collections.abc import Iterable

from robotd.common.features import available, manifest

TAGLINE = "Hand a real robot to software you do not fully trust."

# Where the features' commands go.
_SLOT = {"": ""}
# Each is a function or a Typer in a module of robotd.cli, which is imported only when it is called for.
_CORE = {
    "Stop it now": {"stop": "operating:stop", "halt": "running:halt"},
    "Try it with no robot": {"demo": "running:demo", "sim": "running:sim"},
    "Set up a robot": {
        "setup": "setup:setup",
        "commission": "setup:commission",
        **_SLOT,
        "tls": "credentials:tls",
    },
    "Run the daemon": {
        "check": "running:check",
        "run": "running:run",
        "reload": "running:reload",
        **_SLOT,
        "heartbeat": "running:heartbeat",
    },
    "Find it and sign in": {"discover": "operating:discover", **_SLOT},
    "Wake it, and put it away": {
        "status": "operating:status",
        "reset": "operating:reset",
        "enable": "operating:enable",
        "pose": "operating:pose",
        "disable": "operating:disable",
        "park": "operating:park",
    },
    "Move it yourself": {
        "skills": "operating:skills",
        "call": "operating:call",
        "teleop": "operating:teleop",
    },
    "Ask in plain words": {"do": "assistant:do", "chat": "assistant:chat", "llm-test": "assistant:llm_test"},
    "Lend it": {"grant": "credentials:grant", "token": "lending:token", "approval": "lending:approval"},
    "Let an agent drive": {
        "mcp": "bridges:mcp",
        "a2a": "bridges:a2a",
        "workspace": "workspace:workspace",
        "inspect": "workspace:inspect",
    },
    "Teach it skills": _SLOT,
    "Add devices and robots": _SLOT,
    "Find out what happened": {"doctor": "setup:doctor", "trail": "trail:app", "replay": "replay:replay"},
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
                    command.name: f"robotd.features.{feature}.{command.place}"
                    for command, feature in added
                    if command.heading == heading
                }
            else:
                found[heading][name] = f"robotd.cli.{place}"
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
