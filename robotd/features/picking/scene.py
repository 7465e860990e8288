"""What picking works with, and what it remembers of things until the gateway restarts."""

from collections import deque
from typing import NamedTuple

from robotd.body.load import Load
from robotd.common.errors import Refusal
from robotd.common.recent import Recent
from robotd.envelope.grant import Grant
from robotd.envelope.messages import Snapshot
from robotd.features.cameras.names import HEAD
from robotd.features.cameras.service import no_such_camera
from robotd.features.cameras.vision import Vision
from robotd.features.navigation.layout import Thing
from robotd.features.navigation.room import Room
from robotd.features.picking.grasps import Hold, Reach
from robotd.features.picking.outline import Outline
from robotd.motion.planner import Planner

_REMEMBERED = 64


class Held(NamedTuple):
    """What `pick` took. `thing` is where it stood."""

    name: str
    thing: Thing
    hold: Hold
    load: Load


class Scene:
    def __init__(self, room: Room, vision: Vision, planner: Planner) -> None:
        self.room, self.vision, self.planner = room, vision, planner
        self.held: dict[str, Held] = {}  # by arm
        self.set_down: deque[Thing] = deque(maxlen=_REMEMBERED)
        self.outlines: Recent[tuple[str, str], tuple[float, Outline]] = Recent(_REMEMBERED)  # by caller, name
        room.loads = lambda: {arm: it.load for arm, it in list(self.held.items())}

    def observe(self, snapshot: Snapshot) -> None:
        """A control process that has just started knows of no grip until it is enabled."""
        if self.held and snapshot.state == "enabled":
            self.held = {arm: it for arm, it in self.held.items() if snapshot.arms[arm].grip == "held"}

    def require_sight(self) -> None:
        """A lens that was never calibrated may be tens of degrees wider than it is taken to be."""
        self.vision.service()
        if HEAD not in self.vision.cameras:
            raise no_such_camera(HEAD, self.vision.cameras)
        if not self.vision.cameras[HEAD].lens.calibrated:
            detail = "The head camera is not calibrated, so robotd cannot tell where things are."
            raise Refusal("camera.uncalibrated", f"{detail} The owner can run `robotd calibrate camera`.")

    def reach(self, grant: Grant, snapshot: Snapshot) -> Reach:
        return Reach(self.room.robot, grant, snapshot, self.room.surfaces)
