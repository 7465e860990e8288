"""Joins the screen to the gateway's other parts."""

import logging
import socket
from pathlib import Path

from robotd.authority.office import Authority
from robotd.authority.pairing import Offer
from robotd.config import Config
from robotd.devices import screen_file
from robotd.devices.cameras import Cameras
from robotd.devices.screen import Screen
from robotd.errors import SetupError

_log = logging.getLogger(__name__)


def open_screen(config: Config, authority: Authority, cameras: Cameras) -> Screen:
    screen = Screen(config.display, authority.confirm)
    certificate = Path(config.tls[0]) if config.tls else None
    everywhere = screen_file.LOOPBACK.get(config.host)
    own = _address(config, everywhere or config.host)
    name = socket.gethostname().partition(".")[0]
    screen.console_address = _address(config, f"{name}.local") if everywhere else own
    try:
        url = f"{own}/display?lang={config.display.language}"
        screen.key = screen_file.publish(Path(config.state_dir), url, certificate).key
    except SetupError as error:
        _log.error("%s Then restart robotd. Until then it has no screen.", error)

    def signing_in(offer: Offer | None) -> None:
        # A caller could otherwise point a wrist's camera at the code, and become the operator.
        cameras.cover(offer is not None)
        screen.reserved = offer is not None
        screen.announce()

    authority.pairing.listeners.add(signing_in)
    return screen


def _address(config: Config, host: str) -> str:
    return f"{'https' if config.tls else 'http'}://{f'[{host}]' if ':' in host else host}:{config.port}"
