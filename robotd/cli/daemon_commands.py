"""The commands that run a robot or the simulator. Their work is imported when they run."""

from pathlib import Path
from typing import Annotated

import typer

from robotd.cli import local
from robotd.terminal.options import AsJson, Config
from robotd.terminal.setup_errors import guarded
from robotd.terminal.target import simulator_state_dir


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


def sim(
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = 8900,
    state_dir: Annotated[
        Path | None, typer.Option(help="Where its files go.", show_default="~/.local/state/robotd/sim")
    ] = None,
    view: Annotated[bool, typer.Option("--view", help="Open MuJoCo's viewer.")] = False,
    robot: Annotated[str, typer.Option(help="Which built-in robot.")] = "xlerobot",
    physics: Annotated[bool, typer.Option(help="Without it: servos alone, and no room.")] = True,
) -> None:
    """Run the daemon, enabled, on a simulated robot."""
    folder = state_dir or simulator_state_dir()
    raise typer.Exit(guarded(lambda: local.simulate(port, folder, view, robot, physics)))


def demo(
    name: Annotated[str | None, typer.Argument(help="A scenario; the main one if left out.")] = None,
    detector: Annotated[str, typer.Option(help="colour, or transformers for the real model.")] = "colour",
) -> None:
    """Play a narrated scenario in the simulator."""
    raise typer.Exit(guarded(lambda: local.demonstrate(name, detector)))
