"""The room as the owner has described it, and routes across its floor."""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from robotd.body.load import Load
from robotd.common.errors import Refusal
from robotd.config.model import Config
from robotd.envelope.grant import Grant
from robotd.envelope.messages import Snapshot
from robotd.envelope.robot import Robot
from robotd.features.navigation.floor import Floor
from robotd.features.navigation.layout import Place, Surface

T = TypeVar("T")

_MOST_WAITING = 8


class Room:
    """A feature that has seen what the grippers hold sets `loads`, which gives them by arm."""

    def __init__(self, config: Config) -> None:
        self.places = config.table("places", dict[str, Place])
        self.surfaces = config.table("surfaces", dict[str, Surface])
        self.robot = Robot(config)
        self.loads: Callable[[], Mapping[str, Load]] = dict
        # Not the planner's thread, where a long search would keep every caller's moves waiting.
        self._thread = ThreadPoolExecutor(1, "routes")
        self._waiting = 0

    def floor(self, grant: Grant, snapshot: Snapshot) -> Floor:
        """Raises Refusal."""
        return Floor(self.robot, grant, snapshot, self.surfaces, self.loads())

    async def think(self, work: Callable[[], T]) -> T:
        """Off the event loop, which must stay free for a stop. Raises Refusal."""
        if self._waiting >= _MOST_WAITING:
            raise Refusal("route.busy", "Too many routes and grasps are waiting to be planned. Try again.")
        self._waiting += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        finally:
            self._waiting -= 1
