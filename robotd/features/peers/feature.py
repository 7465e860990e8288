"""Peers in the gateway. A robot with no `[peers]` has only the routes, which say so."""

import logging
from collections.abc import Iterable, Sequence

from robotd.common.errors import SetupError
from robotd.dispatch.registry import Registry, Skill
from robotd.features.display.feature import DisplayFeature
from robotd.features.peers import routes
from robotd.features.peers.access import PeerAccess, PeerReader
from robotd.gateway.feature import Core, Feature

_log = logging.getLogger(__name__)


class PeersFeature(Feature):
    ROUTES = routes.ROUTES

    def configured_skills(self, earlier: Registry) -> Iterable[Skill]:
        if not self.config.tables["peers"]:
            return ()
        from robotd.features.peers.skills import SKILLS

        return SKILLS

    def warnings(self, skills: Registry) -> Iterable[str]:
        if not self.config.tables["peers"]:
            return ()
        from robotd.features.peers.skills import peer_warnings

        return peer_warnings(self.config, skills)

    def start(self, core: Core) -> Sequence[object]:
        self.peers = None
        if self.config.tables["peers"]:
            from robotd.features.peers.service import Peers

            try:
                self.peers = Peers(
                    self.config, core.authority, core.trail, core.dispatch.call, core.mover.clock
                )
            except SetupError as error:
                _log.error("%s Then restart robotd. Until then it has no peers.", error)
        access = PeerAccess(self.peers)
        return access, PeerReader(access), core.feature(DisplayFeature).screen


FEATURE = PeersFeature
