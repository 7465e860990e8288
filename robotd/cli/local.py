"""`robotd run` and `robotd halt`, which systemd calls with no parser."""

from pathlib import Path
from typing import TYPE_CHECKING

from robotd.common.errors import SetupError
from robotd.terminal.output import FAILED, say

if TYPE_CHECKING:
    from robotd.body.description import Description
    from robotd.config.model import Config


def load_ready(path: Path, running: bool = False) -> "Config":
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


def run(path: Path) -> int:
    from robotd.guardian import offline
    from robotd.guardian.notify import Notifier

    # Before anything that can fail or take long: the last daemon may have died with the wheels turning.
    halted = offline.halt_before_start(path, _wiring)
    from robotd.cli import launch

    try:
        config = load_ready(launch.existing(path), running=True)
        launch.run(launch.allow_for(halted.latency_s, config), halted.wheels_were_turning)
    except SetupError as error:
        said = "\n".join(filter(None, (halted.news, str(error))))
        Notifier().tell(STATUS=said)
        raise SetupError(said) from None


def halt(path: Path) -> int:
    from robotd.guardian import offline

    confirmed, lines = offline.halt(path, _wiring)
    say(*lines)
    return 0 if confirmed else FAILED
