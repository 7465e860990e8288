"""What a skill sees with: the cameras' pictures, and the vision service that reads them."""

from contextlib import AbstractContextManager

from robotd.authority.identity import Caller
from robotd.common.errors import Refusal
from robotd.dispatch.rates import AtOnce
from robotd.features.cameras.service import CameraSet
from robotd.features.cameras.vision_client import VisionClient


class Vision:
    def __init__(self, cameras: CameraSet, client: VisionClient | None) -> None:
        self.cameras, self.frame = cameras.settings, cameras.frame
        self._client = client
        self._looks = AtOnce("camera calls", "rate.cameras")

    def looking(self, caller: Caller) -> AbstractContextManager[None]:
        """Counts a call that holds a picture. Raises Rejected if too many do."""
        return self._looks.counting(caller.id)

    def service(self) -> VisionClient:
        """Raises Refusal on a robot that has none."""
        if self._client is None:
            detail = "This robot has no vision service. The owner can name one under [vision] in the config."
            raise Refusal("vision.unconfigured", detail)
        return self._client

    async def close(self) -> None:
        if self._client:
            await self._client.close()
