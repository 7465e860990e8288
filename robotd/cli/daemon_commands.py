"""The commands that run the daemon. Their work is imported when they run."""

import typer

from robotd.cli import local
from robotd.terminal.options import AsJson, Config
from robotd.terminal.setup_errors import guarded


def run(config: Config) -> None:
    """Run the daemon. It starts disabled."""
    raise typer.Exit(guarded(lambda: local.run(config)))


def check(config: Config, as_json: AsJson = False) -> None:
    """Check a config, its grants and its calibration."""
    raise typer.Exit(guarded(lambda: local.check(config, as_json), as_json))


def halt(config: Config) -> None:
    """Write the stop to the buses when no daemon runs."""
    raise typer.Exit(guarded(lambda: local.halt(config)))


def reload(config: Config, as_json: AsJson = False) -> None:
    """Give the running daemon the grants now on disk."""
    from robotd.cli.reload import reload as reload_grants

    raise typer.Exit(guarded(lambda: reload_grants(config, as_json), as_json))


def heartbeat(config: Config) -> None:
    """Keep the relay closed while the daemon restarts."""
    raise typer.Exit(guarded(lambda: local.heartbeat(config)))
