"""Cameras in the gateway."""

import logging
from collections.abc import Sequence

from robotd.common.errors import SetupError
from robotd.common.remote_service import RemoteService
from robotd.dispatch.registry import listed_before
from robotd.envelope.messages import Snapshot
from robotd.features.cameras import routes, skills
from robotd.features.cameras.camera import CameraStatus
from robotd.features.cameras.service import Cameras, CameraSet
from robotd.features.cameras.settings import cameras_of
from robotd.features.cameras.vision import Vision
from robotd.features.cameras.vision_client import VisionClient
from robotd.gateway.feature import Core, Feature

_log = logging.getLogger(__name__)


class CamerasFeature(Feature):
    SKILLS = listed_before("move_arm", *skills.SKILLS)
    ROUTES = routes.ROUTES
    STATE = (("cameras", dict[str, CameraStatus], {}),)

    stand_in: CameraSet | None = None  # what skills look through, on a robot whose clock is simulated

    def start(self, core: Core) -> Sequence[object]:
        self.cameras = Cameras(cameras_of(self.config), self.config.description)
        self.vision = Vision(self.stand_in or self.cameras, self._client())
        # A caller could otherwise point a wrist's camera at a sign-in code, and become the operator.
        core.authority.pairing.listeners.add(lambda offer: self.cameras.cover(offer is not None))
        return self.cameras, self.vision

    def observe(self, snapshot: Snapshot) -> None:
        self.cameras.observe(snapshot)

    def state(self) -> dict[str, object]:
        return {"cameras": self.cameras.status()}

    async def close(self) -> None:
        self.cameras.close()
        await self.vision.close()

    def _client(self) -> VisionClient | None:
        if not self.config.tables["vision"]:
            return None
        try:
            return VisionClient(self.config.table("vision", RemoteService))
        except SetupError as error:
            _log.error("%s Then restart robotd. Until then it has no vision service.", error)
            return None


FEATURE = CamerasFeature
