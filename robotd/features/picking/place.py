"""`place` sets down what `pick` took."""

import math
from functools import partial

from msgspec.structs import replace

from robotd.body import kinematics
from robotd.common.errors import Refusal
from robotd.dispatch.handles import Hands
from robotd.dispatch.ports import Rejected
from robotd.dispatch.registry import Side, Waitable, actuate
from robotd.dispatch.replies import Report
from robotd.envelope.refusals import unknown_pose
from robotd.envelope.route import Place
from robotd.features.navigation.floor import Floor
from robotd.features.navigation.layout import Thing, named
from robotd.features.navigation.locator import MarkerLocator
from robotd.features.navigation.skills import FloorMetres, Label
from robotd.features.navigation.task import ATTEMPTS
from robotd.features.picking import parking
from robotd.features.picking.grasps import LIFT_M, Grasp, standing_at
from robotd.features.picking.scene import Held, Scene
from robotd.features.picking.task import FAINT, ArmTask
from robotd.skills.driving import Speed

STEPS = ("locate_object", "move_arm", "set_gripper")
_ELBOW_ROOM_M = 0.14  # between centres, for the open jaw
_STANDS_M = 0.04  # from where it was let go


class SetDown(Waitable, frozen=True, kw_only=True):
    surface: Label
    x: FloorMetres | None = None
    y: FloorMetres | None = None
    arm: Side | None = None
    speed: Speed | None = None


@actuate()
async def place(hands: Hands, args: SetDown, scene: Scene, markers: MarkerLocator) -> Report:
    """Carry what `pick` took to a named surface, set it down, and check by sight that it stands there."""
    if (args.x is None) != (args.y is None):
        raise Rejected(400, "request.argument", "place: give both `x` and `y`, or neither.")
    task = ArmTask(hands, scene, markers, args.speed)
    task.require(*STEPS)
    scene.require_sight()
    surface = named("surface", args.surface, task.room.surfaces)
    held = next((it for arm, it in task.scene.held.items() if args.arm in (None, arm)), None)
    if held is None:
        raise Refusal(
            "task.empty_handed",
            f"{f'The {args.arm} gripper holds nothing' if args.arm else 'No gripper holds anything'} that "
            "`pick` took. Pick something first, or use move_arm and release_arm.",
        )
    arm = held.hold.arm
    if arm not in task.grant.arms or arm not in task.grant.grippers:
        raise Refusal(
            "grant.limb", f'Grant "{task.grant.name}" lacks the {arm} arm or its gripper. Ask the operator.'
        )
    if args.x is not None and args.y is not None and surface.inset_m(args.x, args.y) < held.thing.width_m / 2:
        raise Refusal(
            "task.unreachable", f"({args.x:g}, {args.y:g}) is not on the {args.surface}. See read_room."
        )
    if not hands.snapshot().pose.known:
        raise unknown_pose()
    limbs = [f"{arm}_arm", f"{arm}_gripper", *["head"] * task.turns_head]
    return await task.run(limbs, _Placing(task, args, held).run)


class _Placing:
    def __init__(self, task: ArmTask, args: SetDown, held: Held) -> None:
        self._task, self._args, self._held = task, args, held
        self._surface, self._arm = task.room.surfaces[args.surface], task.room.robot.body.arms[held.hold.arm]
        self._taken: list[Thing] = []
        self._now = task.hands.snapshot()  # as of the last plan

    async def run(self) -> Report:
        task, held, surface = self._task, self._held, self._args.surface
        task.arm = held.hold.arm
        await task.correct_pose()
        await task.locate(held.name)  # so that a dead camera or service leaves the robot as it was
        await self._raise()
        for _ in range(ATTEMPTS):
            spot = await self._approach()
            await task.face(spot.centre)
            await task.correct_pose()
            self._now = task.hands.snapshot()
            if not (grasp := await task.room.think(partial(self._grasp, spot, None))):
                continue
            if not task.has_in_view(spot.centre):
                raise Refusal(
                    "task.unreachable",
                    f"The head camera cannot see the spot on the {surface}. The gripper holds on. Turn the "
                    "head to it, or ask the operator for a grant that can.",
                )
            await task.reach(held.hold, grasp.aside)
            other = await task.locate(held.name, surface, spot.centre)
            self._require_held()
            if other and other.surface and math.dist(other.thing.centre, spot.centre) < _ELBOW_ROOM_M:
                self._taken.append(other.thing)
            else:
                self._require_sure(spot)
                return await self._set_down(spot, grasp)
        raise Refusal("task.unreachable", f"{ATTEMPTS} spots on the {surface} were taken or out of reach.")

    async def _raise(self) -> None:
        """Before driving, so that what it holds clears the surface."""
        hold = self._held.hold
        x, y, z = kinematics.tip(self._task.hands.snapshot().arms[hold.arm].reference_rad)
        wanted = self._surface.height_m + hold.grip_m + LIFT_M - self._arm.mount_m[2]
        if wanted > z + 0.01:
            await self._task.reach(hold, (x, y, wanted))

    def _grasp(self, spot: Thing, standing: Place | None) -> Grasp | None:
        task, now = self._task, self._now
        reach = task.scene.reach(task.grant, standing_at(now, standing) if standing else now)
        return reach.grasp(spot, self._held.hold, gap=0.0)

    async def _approach(self) -> Thing:
        """The spot that it has parked at."""
        task, args, thing = self._task, self._args, self._held.thing
        self._now = now = task.hands.snapshot()
        floor = task.floor() if task.drives else None
        points = parking.spots(task.room.robot.body, self._arm, self._surface, thing.width_m, now.pose)
        if args.x is not None and args.y is not None:
            points = [(args.x, args.y)]
        spots = [replace(thing, x=x, y=y, z=self._surface.height_m) for x, y in points]

        def crowded(spot: Thing, others: list[Thing]) -> bool:
            return any(math.dist(spot.centre, other.centre) < _ELBOW_ROOM_M for other in others)

        # What was set down earlier may have been cleared away since, so its spot is the last choice.
        spots = [spot for spot in spots if not crowded(spot, self._taken)]
        spots.sort(key=partial(crowded, others=list(task.scene.set_down)))

        def choose(floor: Floor | None) -> tuple[Thing, Place | None]:
            for spot in spots:
                if self._grasp(spot, None):
                    return spot, None
                if floor:
                    places = parking.stands(floor, self._arm, self._surface, spot, partial(self._works, spot))
                    if place := parking.nearest(floor, places):
                        return spot, place
            for spot in spots:
                if floor and (place := parking.straight_on(floor, partial(self._works, spot))):
                    return spot, place
            raise Refusal(
                "task.unreachable",
                f"No free spot on the {args.surface} can be reached inside the grant. Choose another.",
            )

        spot, place = await task.room.think(partial(choose, floor))
        if place:
            await task.drive(*place)
        return spot

    def _works(self, spot: Thing, standing: Place) -> bool:
        return self._grasp(spot, standing) is not None

    def _require_held(self) -> None:
        if self._task.scene.held.get(self._held.hold.arm) is not self._held:
            raise Refusal(
                "task.dropped", f"The gripper no longer holds the {self._held.name}. Pick it again."
            )

    def _require_sure(self, spot: Thing) -> None:
        """No camera here sees a table's edge, so only the pose says that there is a table to let go over."""
        doubt_m, room_m = self._now.pose.uncertainty_m, self._surface.inset_m(spot.x, spot.y)
        if doubt_m > 2 * room_m:
            raise Refusal(
                "task.unsure",
                f"The pose may be {doubt_m:.2f} m off, and the spot is {room_m:.2f} m from an edge of the "
                f"{self._args.surface}. The gripper holds on. A marker or `robotd pose` can correct it.",
            )

    async def _set_down(self, spot: Thing, grasp: Grasp) -> Report:
        task, name, hold, surface = self._task, self._held.name, grasp.hold, self._args.surface
        for point in (grasp.lifted, grasp.at):
            await task.reach(hold, point)
            task.require_unmoved(self._now.pose)
        self._require_held()
        await task.do("set_gripper", arm=hold.arm, position=grasp.opening)
        task.scene.set_down.append(spot)
        await task.reach(hold, grasp.beside, grasp.before, grasp.carry, grasp.aside)
        # Here a faint box will do, since its place and height must be right too.
        seen = await task.look_closely(name, surface, spot.centre, min_confidence=FAINT)
        if seen is None or not seen.surface:
            raise Refusal(
                "task.unverified", f"The gripper let go, but the {name} is not to be seen on the {surface}."
            )
        off_m = math.dist(seen.thing.centre[:2], spot.centre[:2])
        if off_m > _STANDS_M or seen.height_m < 0.75 * spot.height_m:
            how = f"{off_m * 1000:.0f} mm from where it was let go, and {seen.height_m * 1000:.0f} mm tall"
            raise Refusal("task.unverified", f"The {name} is {how}. It may have fallen over.")
        return Report("reached", f"The camera sees the {name} standing on the {surface}.", world=seen.world)
