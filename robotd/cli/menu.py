"""Every command, under what an owner is trying to do. A new one is one more entry here."""

import textwrap

TAGLINE = "Hand a real robot to software you do not fully trust."

# Each is a function or a Typer in a module of robotd.cli, which is imported only when it is called for.
MENU = {
    "Stop it now": {"stop": "operating.stop", "halt": "running.halt"},
    "Try it with no robot": {"demo": "running.demo", "sim": "running.sim"},
    "Set up a robot": {
        "setup": "setup.setup",
        "commission": "setup.commission",
        "calibrate": "features.cameras.commands.app",
        "models": "features.voice.commands.app",
        "tls": "credentials.tls",
    },
    "Run the daemon": {
        "check": "running.check",
        "run": "running.run",
        "reload": "running.reload",
        "kiosk": "running.kiosk",
        "heartbeat": "running.heartbeat",
    },
    "Find it and sign in": {"discover": "operating.discover", "pair": "operating.pair"},
    "Wake it, and put it away": {
        "status": "operating.status",
        "reset": "operating.reset",
        "enable": "operating.enable",
        "pose": "operating.pose",
        "disable": "operating.disable",
        "park": "operating.park",
    },
    "Move it yourself": {
        "skills": "operating.skills",
        "call": "operating.call",
        "teleop": "operating.teleop",
    },
    "Ask in plain words": {"do": "assistant.do", "chat": "assistant.chat", "llm-test": "assistant.llm_test"},
    "Lend it": {"grant": "credentials.grant", "token": "lending.token", "approval": "lending.approval"},
    "Let an agent drive": {
        "mcp": "bridges.mcp",
        "a2a": "bridges.a2a",
        "workspace": "workspace.workspace",
        "inspect": "workspace.inspect",
    },
    "Teach it skills": {
        "recipe": "features.recipes.commands.app",
        "lookup": "features.lookups.commands.app",
        "policy": "features.learning.commands.app",
        "train": "features.learning.training_commands.app",
        "eval": "features.learning.training_commands.evaluate",
    },
    "Add devices and robots": {
        "driver": "features.drivers.commands.app",
        "fleet": "features.fleet.commands.app",
        "peer": "features.peers.commands.app",
    },
    "Find out what happened": {"doctor": "setup.doctor", "trail": "trail.app", "replay": "replay.replay"},
}


def overview() -> str:
    """`robotd --help`, which must fit 80 columns by 24 lines."""
    width = max(map(len, MENU)) + 5
    groups = [
        textwrap.fill(
            "  ".join(names), 79, initial_indent=f"  {aim}".ljust(width), subsequent_indent=" " * width
        )
        for aim, names in MENU.items()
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
