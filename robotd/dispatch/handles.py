"""What a skill's handler is given. Its effect decides which, so mypy rejects a reader that moves."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from firmware_limits.latch import Cause
from robotd.authority.budgets import Cost
from robotd.authority.identity import Caller
from robotd.common.errors import Refusal
from robotd.dispatch.activity import Activity
from robotd.dispatch.clearance import no_arbiter
from robotd.dispatch.follower import Follower, Loose
from robotd.dispatch.ledger import Bounded, Payment, Session
from robotd.dispatch.mover import Mover, Planning
from robotd.dispatch.ports import NO_CONTROL
from robotd.dispatch.replies import Report
from robotd.dispatch.sight import BLIND, Sight
from robotd.envelope.messages import STREAM_LIFETIME_S, Snapshot
from robotd.features.cameras.frame import Frame
from robotd.features.cameras.settings import CameraSettings
from robotd.features.cameras.vision_client import VisionClient
from robotd.features.display.screen import Content, Screen, Tap
from robotd.features.picking.service import Surroundings
from robotd.features.teaching.recorder import MotionRecorder
from robotd.features.voice.service import Voice
from robotd.motion import Plan
from robotd.motion.actions import Actions
from robotd.skills.readings import MarkerSighting

if TYPE_CHECKING:
    from robotd.features.drivers.service import DriverHost
    from robotd.features.fleet.claims import Claims
    from robotd.features.learning.policies.service import PolicyHost
    from robotd.features.learning.recording.service import EpisodeRecorder
    from robotd.features.peers.service import Peers

Stepping = Callable[[Activity, str, Mapping[str, Any]], Awaitable[Struct]]
Attending = Callable[[Coroutine[None, None, Report], Callable[[Cause], None], bool], Awaitable[Report]]


class Senses:
    """Reads the robot. It holds nothing that can move it."""

    def __init__(self, caller: Caller, fresh: Callable[[], Snapshot | None], sight: Sight = BLIND) -> None:
        self.caller = caller
        self._fresh = fresh
        self._sight = sight

    def snapshot(self) -> Snapshot:
        """Raises Refusal rather than pass the past off as the present."""
        snapshot = self._fresh()
        if snapshot is None:
            raise Refusal(NO_CONTROL.code, NO_CONTROL.detail)
        return snapshot

    async def frame(self, name: str, max_age_s: float = 0.0) -> Frame:
        """A camera's newest frame; by default one exposed after this call. Raises Refusal."""
        return await self._sight.cameras.frame(name, max_age_s)

    def looking(self) -> AbstractContextManager[None]:
        """Counts a call that holds a picture. Raises Rejected if too many do."""
        return self._sight.looking(self.caller.id)

    def marker(self) -> MarkerSighting | None:
        return self._sight.marker()

    @property
    def cameras(self) -> Mapping[str, CameraSettings]:
        return self._sight.cameras.settings

    @property
    def vision(self) -> VisionClient:
        """Raises Refusal on a robot that has no vision service."""
        if self._sight.vision is None:
            detail = "This robot has no vision service. The owner can name one under [vision] in the config."
            raise Refusal("vision.unconfigured", detail)
        return self._sight.vision

    @property
    def voice(self) -> Voice:
        if self._sight.voice is None:
            raise Refusal("voice.device", "This gateway has no speaker or microphone.")
        return self._sight.voice

    @property
    def room(self) -> Surroundings:
        if self._sight.room is None:
            raise Refusal("room.unknown", "This gateway knows nothing of the room.")
        return self._sight.room

    @property
    def studio(self) -> "EpisodeRecorder":
        if self._sight.studio is None:
            raise Refusal("recording.absent", "This gateway cannot record.")
        return self._sight.studio

    @property
    def policies(self) -> "PolicyHost":
        """Running one takes `Hands`."""
        if self._sight.policies is None:
            raise Refusal("policy.unknown", "This gateway has no policies.")
        return self._sight.policies

    @property
    def drivers(self) -> "DriverHost":
        """Acting through one takes `Hands`."""
        if self._sight.drivers is None:
            raise Refusal("driver.unavailable", "This gateway has no drivers.")
        return self._sight.drivers

    @property
    def peers(self) -> "Peers":
        """Buying from one takes `Hands`."""
        if self._sight.peers is None:
            raise Refusal("peer.unconfigured", "This gateway could not set up [peers]. Its log says why.")
        return self._sight.peers

    @property
    def teacher(self) -> MotionRecorder:
        if self._sight.teacher is None:
            raise Refusal("teach.disk", "This gateway has nowhere to keep taught motions.")
        return self._sight.teacher

    @property
    def claims(self) -> "Claims":
        if self._sight.claims is None:
            raise no_arbiter()
        return self._sight.claims

    async def tap(self, timeout_s: float) -> tuple[Tap | None, bool]:
        """The unread tap on the caller's own prompt, and whether that prompt is still showing."""
        screen = self._screen()
        return await screen.wait_for_tap(self.caller, timeout_s), screen.is_asking(self.caller)

    def _screen(self) -> Screen:
        if self._sight.screen is None:
            raise Refusal("display.absent", "This gateway has no screen.")
        return self._sight.screen


class Signs(Senses):
    """Tells the people in the room something. It holds nothing that can move the robot."""

    def __init__(
        self, caller: Caller, fresh: Callable[[], Snapshot | None], sight: Sight, attend: Attending
    ) -> None:
        """`attend(work, end, wait)` sees out something that takes a while, or makes a job of it."""
        super().__init__(caller, fresh, sight)
        self.attend = attend

    @property
    def screen(self) -> Screen:
        return self._screen()

    def pace(self) -> None:
        """Counts a change of the screen. Raises Rejected if they come too fast."""
        self._sight.showings.spend(self.caller.id)


class Brakes:
    """Ends the caller's own motions, and can start none."""

    def __init__(self, caller: Caller, mover: Mover) -> None:
        self._caller = caller
        self._mover = mover

    async def end_motions(self, cause: Cause) -> Report:
        return await self._mover.end_all(self._caller.id, cause)


class Hands(Senses):
    """Moves the robot, inside the caller's grant."""

    def __init__(
        self,
        activity: Activity,
        mover: Mover,
        fresh: Callable[[], Snapshot | None],
        sight: Sight,
        step: Stepping,
        follower: Follower,
    ) -> None:
        super().__init__(activity.call.caller, fresh, sight)
        self._activity = activity
        self._step = step
        self._follower = follower
        self._mover = mover

    async def move(self, planning: Planning, *, inline: bool = False) -> Report:
        """Plan a motion, run it, and report how it ended. Raises Refusal if it never starts.

        `planning` runs on the planner's thread, perhaps more than once; `inline` is for a trivial one.
        """
        return await self._mover.move(self._activity, planning, inline, self._activity.asked_s())

    def require_claim(self) -> None:
        """From here on this call drives only over claimed floor, even if its grant does not ask that."""
        self._activity.call.claimed = True

    async def apply(self, action: Mapping[str, float], lasts_s: float = STREAM_LIFETIME_S) -> Report:
        """Give limbs their next targets. Raises Refusal."""
        return await self._follower.apply(self._activity, action, lasts_s)

    @property
    def actions(self) -> Actions:
        return self._mover.planner.actions

    @asynccontextmanager
    async def streaming(self) -> AsyncIterator[None]:
        """Whatever `apply` sets going within is braked at the end."""
        session = self._activity.call.session = Session()
        try:
            yield
        finally:
            await asyncio.shield(self._follower.close(session))

    async def let_go(self, limbs: Sequence[str], seconds: float) -> Loose | None:
        """Make limbs limp, once control's time for a warning is over. None for a dry run. Raises Refusal."""
        return await self._follower.let_go(self._activity, limbs, seconds)

    def warn(self, text: str, seconds: float) -> None:
        """Tell the room, by whichever of the speaker and the screen the robot has."""
        with suppress(Refusal):
            self.voice.speak(self.caller, text)
        with suppress(Refusal):
            screen = self._screen()
            shown = screen.show(self.caller, Content("text", text))
            asyncio.get_running_loop().call_later(seconds, screen.withdraw, shown)

    def begin(self, limbs: Iterable[str], *, keeping: bool = False, spends: bool = True) -> bool:
        """Begin a task that keeps these limbs between its steps. True for a dry run. Raises Refusal.

        One that is `keeping` also keeps each limb that a step has moved. One that `spends` needs budget.
        """
        self._activity.keeping = keeping
        return self._mover.begin_task(self._activity, limbs, spends)

    def afford(self, cost: Cost, limbs: Iterable[str] = ()) -> None:
        """Raises Refusal as `begin` and `paying` would. Takes nothing."""
        self._mover.afford(self._activity, cost, limbs)

    def paying(
        self,
        cost: Cost,
        driver: str = "",
        bounded: Bounded | None = None,
        measured: Mapping[str, float] | None = None,
    ) -> AbstractAsyncContextManager[Payment]:
        """After `begin`, for a deed that is no servo's motion. See `Ledger.paying`. Raises Refusal."""
        return self._mover.ledger.paying(
            self._activity.call, cost, self.go_on, True, driver, bounded, measured
        )

    def within(self, payment: Payment) -> None:
        """Raises Refusal once a timed deed has used up the caller's seconds."""
        self._mover.ledger.within(payment, self._mover.clock())

    async def written(self) -> None:
        """Wait until the trail so far is on disk, or is found to be failing."""
        await self._mover.ledger.written()

    def go_on(self) -> None:
        """Raises Refusal once the task may not."""
        self._mover.confirm(self._activity)

    def occupy(self, limbs: Iterable[str]) -> None:
        """Keep these too. Raises Refusal."""
        self._mover.occupy(self._activity, limbs)

    async def survey(self) -> None:
        """Let any markers in view correct the pose. Raises Refusal."""
        if self._sight.survey:
            self._mover.confirm(self._activity)
            await self._sight.survey()

    async def step(self, skill: str, arguments: Mapping[str, Any]) -> Struct:
        """Call another skill as the caller would. Raises Refusal once the task may not go on."""
        return await self._step(self._activity, skill, arguments)


def unasked(plan: Plan, amount: str) -> Plan:
    """An amount that the caller left out keeps to its limits too, but nothing of theirs was clamped."""
    clamped = {name: clamp for name, clamp in plan.clamped.items() if name != amount}
    return Plan(plan.motion, clamped, plan.expected_s, plan.timeout_s, plan.force_n)
