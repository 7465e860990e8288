"""`pick`: from a name to a held object. Perceive, plan, execute, verify, and try again."""

import math
from collections import deque
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from functools import partial
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from robotd.body.description import Vec3
from robotd.body.kinematics import gap_m
from robotd.body.load import gripped
from robotd.common.errors import Refusal
from robotd.dispatch.handles import Hands
from robotd.dispatch.registry import Side, Waitable, actuate
from robotd.dispatch.replies import Report
from robotd.envelope.messages import Pose
from robotd.envelope.refusals import unknown_pose
from robotd.envelope.route import Place
from robotd.features.navigation.floor import Floor, relative
from robotd.features.navigation.layout import named
from robotd.features.navigation.locator import MarkerLocator
from robotd.features.navigation.skills import Label
from robotd.features.navigation.task import ATTEMPTS
from robotd.features.picking import parking
from robotd.features.picking.grasps import LIFT_M, MAX_WIDTH_M, Grasp, place_of, standing_at
from robotd.features.picking.locate import Located, Name, free_arms, plan_grasps
from robotd.features.picking.parking import Viewpoint
from robotd.features.picking.scene import Held, Scene
from robotd.features.picking.task import FAINT, ArmTask
from robotd.skills.driving import Speed

STEPS = ("locate_object", "move_arm", "set_gripper", "grasp_arm")
# Parking on a worse guess than this could use up the room between the cart and the furniture.
_GOOD_ENOUGH_M = 0.05
_WELL_IN_SIGHT_M, _IN_SIGHT_M, _IN_SIGHT_RAD = 1.05, 1.4, math.radians(60)  # of a patch's middle
# A faint hint is worth a close look, which must then satisfy the service's own threshold.
_MOST_FALSE_LEADS = 5
_SAME_PLACE_M = 0.04
_SAME_WIDTH_M = 0.02


class Pick(Waitable, frozen=True, kw_only=True):
    name: Name
    surface: Annotated[Label, Meta(description="Search only this surface.")] | None = None
    arm: Side | None = None
    force: (
        Annotated[float, Meta(gt=0, description="Newtons; clamped to the grant. 10 if left out.")] | None
    ) = None
    speed: Speed | None = None


@actuate()
async def pick(hands: Hands, args: Pick, scene: Scene, markers: MarkerLocator) -> Report:
    """Search the known surfaces for an object, drive to it, grasp it, and check that it is held."""
    task, now = ArmTask(hands, scene, markers, args.speed), hands.snapshot()
    task.require(*STEPS)
    scene.require_sight()
    arms = free_arms(task.room.robot, task.grant, now, args.arm)
    if args.surface is not None:
        named("surface", args.surface, task.room.surfaces)
    if not task.room.surfaces:
        raise Refusal(
            "room.unknown", "There is no surface to search. The owner can name some under [surfaces]."
        )
    if not now.pose.known:
        raise unknown_pose()
    return await task.run(["head"] * task.turns_head, _Picking(task, args, arms).run)


class _Picking:
    def __init__(self, task: ArmTask, args: Pick, arms: list[str]) -> None:
        self._task, self._args, self._arms, self._name = task, args, arms, args.name
        self._searched: dict[str, None] = {}
        self._missed: dict[str, None] = {}
        self._false_leads: list[Vec3] = []
        self._beyond: Located | None = None  # a lead that it could not get close to
        self._attempts = 0
        self._setback: Refusal | None = None

    async def run(self) -> Report:
        async with aclosing(self._sightings()) as sightings:
            async for seen in sightings:
                if any(math.dist(seen.thing.centre, lead) < 2 * _SAME_PLACE_M for lead in self._false_leads):
                    continue
                if report := await self._pursue(seen):
                    return report
                self._false_leads.append(seen.thing.centre)
                if len(self._false_leads) == _MOST_FALSE_LEADS:
                    detail = f"{_MOST_FALSE_LEADS} things looked like a {self._name} from afar, and none was."
                    raise Refusal("task.not_found", f"{detail} The search ended there.")
        if self._setback:
            raise self._setback
        detail = f"There is no {self._name} to be seen on the {' or the '.join(self._searched)}."
        if not self._searched:
            detail = f"There is no {self._name} in view."
        if self._missed:
            detail += f" It could get no full view of the {' or the '.join(self._missed)}."
        if self._beyond:
            at = self._beyond.world
            detail += f" Something like it at ({at.x:.2f}, {at.y:.2f}) is too far off for a close look."
        raise Refusal("task.not_found", detail)

    async def _sightings(self) -> AsyncGenerator[Located]:
        """The first look moves nothing, so a dead camera or service leaves the robot as it was."""
        task, only = self._task, self._args.surface
        await task.correct_pose()
        first = await task.locate(self._name)
        if (
            first
            and first.surface
            and only in (None, first.surface)
            and first.arm_uncertainty_m < _GOOD_ENOUGH_M
        ):
            yield first
        for viewpoint in self._viewpoints(first):
            placed = False
            for near, within_m in viewpoint.crops():
                if not placed:
                    if not await self._overlook(viewpoint):
                        self._missed[viewpoint.surface] = None
                        break
                    await task.face(viewpoint.patch)
                    await task.correct_pose()
                    await task.face(viewpoint.patch)
                    seen_or_not = self._searched if task.has_in_view(viewpoint.patch) else self._missed
                    seen_or_not[viewpoint.surface], placed = None, True
                seen = await task.locate(
                    self._name, viewpoint.surface, near, within_m=within_m, min_confidence=FAINT
                )
                if seen and seen.surface:
                    placed = False
                    yield seen

    def _viewpoints(self, hint: Located | None) -> Iterator[Viewpoint]:
        """A surface at a time, nearest first from wherever the robot has got to."""
        task = self._task
        surfaces = {name: it for name, it in task.room.surfaces.items() if self._args.surface in (None, name)}
        patches: list[Viewpoint] = []
        while patches or surfaces:
            pose = task.hands.snapshot().pose
            here, hint = (hint.world.x, hint.world.y) if hint else (pose.x, pose.y), None
            if not patches:
                name = max(surfaces, key=lambda name: surfaces[name].inset_m(*here))
                patches = list(parking.viewpoints(name, surfaces.pop(name)))
            patches.sort(key=lambda it: math.dist(it.patch[:2], here))
            yield patches.pop(0)

    async def _overlook(self, viewpoint: Viewpoint) -> bool:
        task = self._task
        forward_m, left_m = relative(place_of(task.hands.snapshot().pose), *viewpoint.patch[:2])
        ahead = abs(math.atan2(left_m, forward_m)) < (_IN_SIGHT_RAD if task.turns_head else _IN_SIGHT_RAD / 3)
        far_m = math.hypot(forward_m, left_m) if ahead else math.inf
        if far_m < _WELL_IN_SIGHT_M:
            return True
        parked = task.drives and await task.park(partial(parking.nearest, places=viewpoint.places))
        return parked or far_m < _IN_SIGHT_M

    async def _pursue(self, seen: Located) -> Report | None:
        """None if a close look finds nothing there, so that the search goes on."""
        task, surface = self._task, seen.surface
        assert surface is not None
        while self._attempts < ATTEMPTS:
            # An arm is not kept until it is needed, so another caller may have filled its gripper.
            self._arms = free_arms(task.room.robot, task.grant, task.hands.snapshot(), self._args.arm)
            parked = await self._approach(seen, surface)
            await task.face(seen.thing.centre)
            close = await task.look_closely(self._name, surface, seen.thing.centre)
            if close is None or close.held_by:
                self._beyond = self._beyond if parked else seen
                lost = f"What looked like a {self._name} on the {surface} is not to be seen from close by."
                self._setback = self._setback and Refusal("task.lost", f"{self._setback.detail} {lost}")
                self._searched[surface] = None
                return None
            seen, self._attempts = close, self._attempts + 1
            now = task.hands.snapshot()
            grasps, hindrance = await plan_grasps(task.scene, task.grant, now, self._arms, seen.thing)
            if not grasps:
                at = f"({seen.world.x:.2f}, {seen.world.y:.2f})"
                if task.drives and not parked:
                    hindrance = "There is nowhere to stand that has it in reach. Move it nearer to an edge."
                self._setback = Refusal(
                    "task.unreachable", f"The {self._name} at {at} cannot be grasped. {hindrance}"
                )
                if not parked or seen.width_m > MAX_WIDTH_M:
                    raise self._setback
                continue
            try:
                return await self._take(seen, grasps[0], now.pose)
            except _Miss as miss:
                self._setback = miss
        assert self._setback is not None
        raise Refusal(self._setback.code, f"It gave up after {ATTEMPTS} attempts. {self._setback.detail}")

    async def _approach(self, seen: Located, surface: str) -> bool:
        """Whether it now stands within reach. A width that was judged from afar is no reason to give up."""
        task, now = self._task, self._task.hands.snapshot()
        thing = replace(seen.thing, width_m=min(seen.width_m, 0.9 * MAX_WIDTH_M))
        if (await plan_grasps(task.scene, task.grant, now, self._arms, thing))[0]:
            return True

        def works(arm: str, place: Place) -> bool:
            return task.scene.reach(task.grant, standing_at(now, place)).can_grasp(arm, thing)

        def choose(floor: Floor) -> Place | None:
            body, top = task.room.robot.body, task.room.surfaces[surface]
            places = [
                place
                for arm in self._arms
                for place in parking.stands(floor, body.arms[arm], top, thing, partial(works, arm))
            ]
            return parking.nearest(
                floor, sorted(places, key=lambda place: math.dist(place[:2], floor.here[:2]))
            )

        return task.drives and await task.park(choose)

    async def _take(self, seen: Located, grasp: Grasp, pose: Pose) -> Report:
        """Raises _Miss with the arm drawn back and the gripper open."""
        task, hold, name = self._task, grasp.hold, self._name
        arm, (x, y, z) = hold.arm, seen.thing.centre
        free_arms(task.room.robot, task.grant, task.hands.snapshot(), arm)
        task.take_arm(arm)

        async def retreat(detail: str, *by_way_of: Vec3) -> _Miss:
            await task.do("set_gripper", arm=arm, position=grasp.opening)
            await task.reach(hold, *by_way_of, grasp.carry, grasp.aside)
            return _Miss("task.missed", detail)

        async def slipped() -> _Miss:
            """A soft object that gives way reads as a slip too, and must not be let go in the air."""
            if (await task.do("grasp_arm", arm=arm, force=self._args.force)).grip != "held":
                return await retreat(f"The {name} slipped out of the gripper.")
            await task.reach(hold, grasp.lifted, grasp.at)
            task.require_unmoved(pose)
            return await retreat(f"The {name} gave way, and was put back.", grasp.beside, grasp.before)

        await task.reach(hold, grasp.carry)
        await task.do("set_gripper", arm=arm, position=grasp.opening)
        task.require_unmoved(pose)
        await task.reach(hold, grasp.before, grasp.beside, grasp.at)
        task.hands.expect_load(hold.size_of(seen.thing))
        closed = await task.do("grasp_arm", arm=arm, force=self._args.force)
        task.hands.expect_load(None)
        width_m = gap_m(task.hands.snapshot().arms[arm].joints_rad[5])
        if closed.grip != "held":
            raise await retreat(
                f"The gripper closed on nothing, where the {name} was.", grasp.beside, grasp.before
            )
        if abs(width_m - seen.width_m) > _SAME_WIDTH_M:
            sizes = f"{width_m * 1000:.0f} mm, and the {name} looked {seen.width_m * 1000:.0f} mm wide"
            raise await retreat(f"The gripper closed to {sizes}.", grasp.beside, grasp.before)

        load = gripped(task.hands.snapshot().arms[arm].joints_rad, hold.size_of(seen.thing))
        task.scene.held[arm] = Held(name, replace(seen.thing, width_m=width_m), hold, load)
        await task.reach(hold, grasp.lifted)
        after = await task.locate(name, near=(x, y, z + LIFT_M / 2))
        if arm not in task.scene.held:
            raise await slipped()
        if after and not after.held_by and math.dist(after.thing.centre, (x, y, z)) < _SAME_PLACE_M:
            await task.reach(hold, grasp.at)
            raise await retreat(f"The {name} stayed where it was.", grasp.beside, grasp.before)
        await task.reach(hold, grasp.carry)
        if arm not in task.scene.held:
            raise await slipped()

        kept = (it for it in task.scene.set_down if math.dist(it.centre, (x, y, z)) > 2 * _SAME_PLACE_M)
        task.scene.set_down = deque(kept, task.scene.set_down.maxlen)
        sight = (
            "sees it there" if after and after.held_by == arm else f"no longer sees it on the {seen.surface}"
        )
        detail = f"The {arm} gripper holds the {name}, {width_m * 1000:.0f} mm wide, and the camera {sight}."
        return Report("reached", detail, world=seen.world)


class _Miss(Refusal):
    """An attempt that left the robot ready for another."""
