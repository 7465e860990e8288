"""The commands that run the daemon. Their work is imported when they run."""

from robotd.cli import local
from robotd.terminal.options import Config, command
from robotd.terminal.output import say


@command
def run(config: Config) -> int:
    """Run the daemon. It starts disabled."""
    return local.run(config)


@command
def halt(config: Config) -> int:
    """Write the stop to the buses when no daemon runs."""
    return local.halt(config)


@command
def heartbeat(config: Config) -> None:
    """Keep the relay closed while the daemon restarts."""
    from robotd.cli import launch
    from robotd.config.load import load_config

    launch.keep_heartbeat(load_config(launch.existing(config)))
    say("The config has no `gpio.heartbeat`, so there is none to keep.")
