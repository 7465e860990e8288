"""The commands that work on this machine's files and ports."""

from pathlib import Path
from typing import TYPE_CHECKING

from robotd.common.errors import SetupError
from robotd.terminal.output import FAILED, complain, say, say_json

if TYPE_CHECKING:
    from robotd.body.description import Description
    from robotd.config.model import Config


def _load(path: Path, running: bool = False) -> "Config":
    """The config, once its TLS files are known to work, or each gateway would fail."""
    from robotd.config.load import load_config

    config = load_config(path)
    if config.tls:
        from robotd.config import tls

        tls.prepare(config, make=running)
    return config


def _wiring(path: Path) -> "tuple[Description, dict[str, str]]":
    from robotd.config.load import load_wiring  # late, as a halt from the record needs none of its libraries

    return load_wiring(path)


def check(path: Path, as_json: bool) -> int:
    from robotd.gateway.catalog import Catalog

    config = _load(path)
    warnings = [*config.warnings, *Catalog(config).survey()[1]]
    robot = config.description
    if as_json:
        say_json({"ok": True, "robot": robot.name, "servos": len(robot.motors), "warnings": warnings})
        return 0
    for warning in warnings:
        complain(f"Warning: {warning}")
    local = f'local grant "{config.local_grant.name}"' if config.local_grant else "no local grant"
    say(f'{path} is good: {robot.name}, {len(robot.motors)} servos, ceiling "{config.grant.name}", {local}.')
    say("No port was opened; the servos are checked when the robot is enabled.")
    return 0


def run(path: Path) -> int:
    from robotd.guardian import offline
    from robotd.guardian.notify import Notifier

    # Before anything that can fail or take long: the last daemon may have died with the wheels turning.
    halted = offline.halt_before_start(path, _wiring)
    from robotd.cli import launch

    try:
        launch.run(_load(launch.existing(path), running=True), halted.wheels_were_turning)
    except SetupError as error:
        said = "\n".join(filter(None, (halted.news, str(error))))
        Notifier().tell(STATUS=said)
        raise SetupError(said) from None


def heartbeat(path: Path) -> int:
    from robotd.cli import launch
    from robotd.config.load import load_config

    launch.keep_heartbeat(load_config(launch.existing(path)))
    say("The config has no `gpio.heartbeat`, so there is none to keep.")
    return 0


def halt(path: Path) -> int:
    from robotd.guardian import offline

    confirmed, lines = offline.halt(path, _wiring)
    for line in lines:
        say(line)
    return 0 if confirmed else FAILED
