"""The screen in the gateway."""

import asyncio
import hmac
import logging
from collections.abc import Sequence
from pathlib import Path

from aiohttp import web

from robotd.authority.identity import Caller
from robotd.authority.pairing import Offer
from robotd.common.errors import SetupError
from robotd.features.cameras.feature import CamerasFeature
from robotd.features.display import routes, screen_file, skills
from robotd.features.display.screen import Content, Screen
from robotd.features.display.settings import DisplaySettings
from robotd.features.voice.feature import VoiceFeature
from robotd.gateway.feature import Core, Feature
from robotd.gateway.http.locality import not_local

_log = logging.getLogger(__name__)


class DisplayFeature(Feature):
    """It needs the cameras and the voice, since the screen tells the room when either is in use."""

    SKILLS = skills.SKILLS
    ROUTES = routes.ROUTES
    WEB = routes.WEB

    def start(self, core: Core) -> Sequence[object]:
        config, voice = self.config, core.feature(VoiceFeature).voice
        self.screen = screen = Screen(config.table("display", DisplaySettings), core.authority.confirm)
        try:
            url = f"{config.own_url}/display?lang={screen.settings.language}"
            certificate = Path(config.tls[0]) if config.tls else None
            screen.key = screen_file.publish(Path(config.state_dir), url, certificate).key
        except SetupError as error:
            _log.error("%s Then restart robotd. Until then it has no screen.", error)
        core.authority.pairing.listeners.add(self._signing_in)
        voice.microphone.add(lambda _: screen.announce())
        return screen, core.feature(CamerasFeature).cameras, voice

    def warn(self, caller: Caller, text: str, seconds: float) -> None:
        shown = self.screen.show(caller, Content("text", text))
        asyncio.get_running_loop().call_later(seconds, self.screen.withdraw, shown)

    def is_screen(self, request: web.BaseRequest) -> bool:
        """It has the key, and is on this machine, so a key that leaks is no use from another."""
        scheme, _, key = request.headers.get("Authorization", "").partition(" ")
        if scheme != "Screen" or self.screen.key is None:
            return False
        genuine = hmac.compare_digest(key.encode(errors="replace"), self.screen.key.encode())
        return genuine and not_local(request.remote, request.headers, self.config.allowed_hosts) is None

    def _signing_in(self, offer: Offer | None) -> None:
        self.screen.reserved = offer is not None
        self.screen.announce()


FEATURE = DisplayFeature
