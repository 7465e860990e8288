"""A task that also looks for things, and reaches for them."""

import math

from robotd.body.description import Vec3
from robotd.common.errors import Refusal
from robotd.dispatch.handles import Hands
from robotd.dispatch.replies import NoReading
from robotd.envelope.messages import ArmPath, Pose
from robotd.features.cameras.lens import View, aim, on_head
from robotd.features.cameras.names import HEAD
from robotd.features.navigation.floor import relative
from robotd.features.navigation.locator import MarkerLocator
from robotd.features.navigation.task import Task
from robotd.features.picking.grasps import Hold, place_of
from robotd.features.picking.locate import Located
from robotd.features.picking.scene import Scene

FAINT = 0.01  # a detector's score that is no more than a hint
_AIMED_DEG = 6.0
_UNMOVED_M, _UNMOVED_RAD = 0.01, 0.02  # choices: together, what a grasp's clearance allows
_CLOSE_LOOKS_M = (0.15, 0.22, 0.45)


class ArmTask(Task):
    def __init__(self, hands: Hands, scene: Scene, markers: MarkerLocator, speed: float | None) -> None:
        super().__init__(hands, scene.room, speed)
        self.scene, self._markers = scene, markers

    @property
    def turns_head(self) -> bool:
        return bool(self.grant.head and self.room.robot.body.head and self.grant.allows("move_head"))

    def take_arm(self, arm: str) -> None:
        self.hands.occupy([f"{arm}_arm", f"{arm}_gripper"])
        self.arm = arm

    async def locate(
        self, name: str, surface: str | None = None, near: Vec3 | None = None, **more: float
    ) -> Located | None:
        """None means that it is not there. With no answer it raises Refusal."""
        point = near and dict(zip("xyz", near, strict=True))
        seen = await self.hands.step(
            "locate_object", {"name": name, "surface": surface, "near": point, **more}
        )
        if isinstance(seen, NoReading):
            raise Refusal(seen.code, seen.detail)
        return seen if isinstance(seen, Located) else None

    async def look_closely(self, name: str, surface: str, near: Vec3, **more: float) -> Located | None:
        """Wider and wider: a model's answer varies with the crop, and the object may lie across its edge."""
        for within_m in _CLOSE_LOOKS_M:
            if seen := await self.locate(name, surface, near, within_m=within_m, **more):
                return seen
        return None

    async def correct_pose(self) -> None:
        """A correction moves the floor frame, so nothing that was located before it may be used after."""
        if self.drives:
            self.hands.go_on()
            await self._markers.survey()

    async def face(self, at: Vec3) -> None:
        """Turn the head as far toward a point of the floor frame as it may go."""
        now, robot, granted = self.hands.snapshot(), self.room.robot, self.grant.head
        if not (self.turns_head and granted and now.head and robot.body.head):
            return
        there = (*relative(place_of(now.pose), *at[:2]), at[2])
        wanted = aim(robot.body.head, self.scene.vision.cameras[HEAD].lens.mount, there)
        angles = []
        for angle, motor, allowed in zip(
            wanted, robot.body.head.motors, (granted.pan_deg, granted.tilt_deg), strict=True
        ):
            low, high = map(math.degrees, robot.limits_rad(motor))
            angles.append(
                max(allowed[0], min(allowed[1], max(low + 1, min(high - 1, round(math.degrees(angle), 1)))))
            )
        if math.dist(angles, (math.degrees(now.head.pan_rad), math.degrees(now.head.tilt_rad))) > _AIMED_DEG:
            await self.do("move_head", pan=angles[0], tilt=angles[1])

    def has_in_view(self, at: Vec3) -> bool:
        """Whether the head, as it is, takes in a point of the floor frame."""
        now, head = self.hands.snapshot(), self.room.robot.body.head
        lens = self.scene.vision.cameras[HEAD].lens
        if not (head and now.head):
            return False
        view = View(lens.intrinsics, on_head(head, lens.mount, now.head.pan_rad, now.head.tilt_rad), 0.0)
        return view.sees((*relative(place_of(now.pose), *at[:2]), at[2]))

    def require_unmoved(self, then: Pose) -> None:
        """A task that may not drive does not keep the base, and the operator may set the pose at any time."""
        now = self.hands.snapshot().pose
        off_m = math.hypot(now.x - then.x, now.y - then.y)
        off_rad = abs(math.remainder(now.heading - then.heading, math.tau))
        if not now.known or off_m > _UNMOVED_M or off_rad > _UNMOVED_RAD:
            raise Refusal(
                "task.unsure",
                "The base was moved, or its pose changed, while the arm was at work. The gripper stays as "
                "it is. Ask again.",
            )

    async def reach(self, hold: Hold, *points: Vec3) -> None:
        """The planner knows only the grant, so each path is first held against the surfaces."""
        for point in points:
            x, y, z = (round(axis, 4) for axis in point)
            await self._require_clear(hold, (x, y, z))
            await self.do("move_arm", arm=hold.arm, x=x, y=y, z=z, pitch=hold.pitch, roll=round(hold.roll, 2))

    async def _require_clear(self, hold: Hold, point: Vec3) -> None:
        now = self.hands.snapshot()

        def check() -> None:
            path = self.scene.planner.arm_to_point(
                self.grant, now, hold.arm, *point, hold.pitch, hold.roll
            ).motion
            assert isinstance(path, ArmPath)
            reach = self.scene.reach(self.grant, now)
            for q in path.waypoints[1::2]:
                reach.require_clear(hold.arm, (*q, now.arms[hold.arm].reference_rad[5]))

        await self.room.think(check)
