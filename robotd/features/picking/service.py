"""What skills know of the room, and remember of it until the gateway restarts."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from robotd.body.load import Load, Size
from robotd.common.errors import Refusal
from robotd.common.recent import Recent
from robotd.config.load import Config
from robotd.envelope.grant import Grant
from robotd.envelope.messages import Snapshot
from robotd.envelope.robot import Robot
from robotd.features.navigation.floor import Floor
from robotd.features.navigation.layout import Thing
from robotd.features.picking.grasps import Hold, Reach
from robotd.features.picking.outline import Outline
from robotd.motion import Planner

T = TypeVar("T")

_REMEMBERED = 64
_MOST_WAITING = 8


class Held(NamedTuple):
    """What `pick` took. `thing` is where it stood."""

    name: str
    thing: Thing
    hold: Hold
    load: Load


class Surroundings:
    def __init__(self, config: Config) -> None:
        self.places, self.surfaces = config.places, config.surfaces
        self.robot, self.planner = Robot(config), Planner(config)
        self.held: dict[str, Held] = {}  # by arm
        # What `pick` is about to close a gripper on. A caller may not give a size: it could give too little.
        self.grasping: dict[str, Size] = {}
        self.set_down: deque[Thing] = deque(maxlen=_REMEMBERED)
        self.outlines: Recent[tuple[str, str], tuple[float, Outline]] = Recent(_REMEMBERED)  # by caller, name
        # Not the planner's thread, where a long search would keep every caller's moves waiting.
        self._thread = ThreadPoolExecutor(1, "routes")
        self._waiting = 0

    def observe(self, snapshot: Snapshot) -> None:
        """A control process that has just started knows of no grip until it is enabled."""
        if self.held and snapshot.state == "enabled":
            self.held = {arm: it for arm, it in self.held.items() if snapshot.arms[arm].grip == "held"}

    def floor(self, grant: Grant, snapshot: Snapshot) -> Floor:
        """Raises Refusal."""
        seen = {arm: it.load for arm, it in list(self.held.items())}
        return Floor(self.robot, grant, snapshot, self.surfaces, seen)

    def reach(self, grant: Grant, snapshot: Snapshot) -> Reach:
        return Reach(self.robot, grant, snapshot, self.surfaces)

    async def think(self, work: Callable[[], T]) -> T:
        """Off the event loop, which must stay free for a stop. Raises Refusal."""
        if self._waiting >= _MOST_WAITING:
            raise Refusal("route.busy", "Too many routes and grasps are waiting to be planned. Try again.")
        self._waiting += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        finally:
            self._waiting -= 1
