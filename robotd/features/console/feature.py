"""The console in the gateway."""

from collections.abc import Sequence
from pathlib import Path

from robotd.features.console import chat, sign_in, watch
from robotd.features.console.mailbox import Mailbox
from robotd.features.navigation.feature import NavigationFeature
from robotd.gateway.feature import Core, Feature
from robotd.gateway.http import pages
from robotd.gateway.http.exchange import Route

_WEB = Path(__file__).with_name("web")
_page = pages.page(_WEB, "console/index.html")


class ConsoleFeature(Feature):
    WEB = _WEB
    ROUTES = (
        Route("GET", "/", "anyone", _page, "The owner's console.", limited=False),
        Route("GET", "/control", "anyone", _page, "The same, opened at its controls.", limited=False),
        Route("GET", "/teach", "anyone", _page, "The same, opened at teaching by hand.", limited=False),
        Route("GET", "/vr", "anyone", _page, "The same, opened at the headset's tab.", limited=False),
        *sign_in.ROUTES,
        *watch.ROUTES,
        *chat.ROUTES,
    )

    def start(self, core: Core) -> Sequence[object]:
        room, actions = core.feature(NavigationFeature).room, core.mover.planner.actions
        return Mailbox(), sign_in.WrongCodes(), room, actions


FEATURE = ConsoleFeature
