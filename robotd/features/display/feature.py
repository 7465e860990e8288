"""Joins the screen to the gateway's other parts."""

import logging
from pathlib import Path

from robotd.authority.pairing import Offer
from robotd.authority.service import Authority
from robotd.common.errors import SetupError
from robotd.config.load import Config
from robotd.features.cameras.service import Cameras
from robotd.features.console.sign_in import address
from robotd.features.display import screen_file
from robotd.features.display.screen import Screen

_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}

_log = logging.getLogger(__name__)


def open_screen(config: Config, authority: Authority, cameras: Cameras) -> Screen:
    screen = Screen(config.display, authority.confirm)
    certificate = Path(config.tls[0]) if config.tls else None
    own = address(config, _LOOPBACK.get(config.host))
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
