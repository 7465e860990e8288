"""Looks for markers while the robot is idle, and corrects its pose by them."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Literal

from robotd.common.errors import Refusal
from robotd.dispatch.ports import ControlLink
from robotd.envelope.messages import Pose, SetPose, Snapshot
from robotd.features.cameras import opencv
from robotd.features.cameras.frame import Frame
from robotd.features.cameras.names import HEAD
from robotd.features.cameras.vision import Vision
from robotd.features.navigation.events import MarkerSeen
from robotd.features.navigation.settings import Marker
from robotd.skills.readings import MarkerSighting
from robotd.trail.events import Event

if TYPE_CHECKING:
    from robotd.features.navigation.markers import Fix

Verdict = Literal["confirmed", "corrected", "placed", "disputed"]

_POLL_S = 0.2
_AGAIN_S = 5.0  # with nothing moved; the robot may have been carried
_ANSWER_S = 1.0
_VAGUEST_M, _VAGUEST_RAD = 0.15, 0.1
_LEVER_M = 1.0  # weighs a heading against a place
_WORTHWHILE = 0.8
# Odometry's own bound is a guess, so it takes this many of them, and the slack, to dispute it.
_BOUNDS, _SLACK_M, _SLACK_RAD = 3, 0.1, 0.1

_log = logging.getLogger(__name__)


def _apart(one: Pose | Fix, other: Fix) -> tuple[float, float]:
    turn = math.remainder(one.heading - other.heading, math.tau)
    return math.hypot(one.x - other.x, one.y - other.y), abs(turn)


def _agree(one: Pose | Fix, other: Fix) -> bool:
    off_m, off_rad = _apart(one, other)
    within_m = off_m <= one.uncertainty_m + other.uncertainty_m
    return within_m and off_rad <= one.uncertainty_rad + other.uncertainty_rad


def judge(pose: Pose, fix: Fix) -> Verdict:
    if not pose.known:
        return "placed"
    off_m, off_rad = _apart(pose, fix)
    if (
        off_m > _BOUNDS * pose.uncertainty_m + fix.uncertainty_m + _SLACK_M
        or off_rad > _BOUNDS * pose.uncertainty_rad + fix.uncertainty_rad + _SLACK_RAD
    ):
        return "disputed"
    old, new = (it.uncertainty_m + _LEVER_M * it.uncertainty_rad for it in (pose, fix))
    return "confirmed" if _agree(pose, fix) and new >= _WORTHWHILE * old else "corrected"


class MarkerLocator:
    """`idle` says that no action is under way. One that has located a thing needs the floor frame fixed."""

    def __init__(
        self,
        markers: Sequence[Marker],
        vision: Vision,
        link: ControlLink,
        idle: Callable[[], bool],
        record: Callable[[Event], object],
    ) -> None:
        self._markers = markers
        self._vision, self._link, self._idle, self._record = vision, link, idle, record
        self._last: tuple[Verdict, Fix, float, float] | None = None
        self._disputed = False

    def sighting(self) -> MarkerSighting | None:
        if self._last is None:
            return None
        verdict, fix, off_m, time_s = self._last
        return MarkerSighting(verdict, fix.ids, round(off_m, 4), round(time.monotonic() - time_s, 1))

    async def run(self) -> None:
        looked, looked_s = None, -math.inf
        while self._markers:
            await asyncio.sleep(_POLL_S)
            if (now := self._at_rest()) is None or now.head is None:
                continue
            outlook = now.pose, round(now.head.pan_rad, 1), round(now.head.tilt_rad, 1)
            if outlook == looked and time.monotonic() - looked_s < _AGAIN_S:
                continue
            looked, looked_s = outlook, time.monotonic()
            try:
                with suppress(Refusal):  # the camera logs its own faults
                    if not await self.look():
                        looked = None
            except Exception:
                _log.exception("Looking for markers failed inside robotd.")

    async def survey(self) -> None:
        """For a task that has the base, and nothing located just now. Raises Refusal."""
        if self._markers:
            await self.look(asked=True)

    async def look(self, asked: bool = False) -> bool:
        """Whether the robot kept still for it. Two pictures must agree. Raises Refusal."""
        if (before := self._at_rest(asked)) is None:
            return False
        pose, fixes = before.pose, []
        self._disputed &= not pose.known
        if self._disputed:
            return True
        for _ in range(2):
            frame = await self._vision.frame(HEAD)
            if not frame.still:
                return False
            fix = await opencv.work(self._locate, frame)
            if fix is None or not (fix.uncertainty_m <= _VAGUEST_M and fix.uncertainty_rad <= _VAGUEST_RAD):
                return True
            fixes.append(fix)
        if (after := self._at_rest(asked)) is None or after.pose != pose:
            return False
        return await self._adopt(pose, fixes[1]) if _agree(*fixes) else True

    async def _adopt(self, pose: Pose, fix: Fix) -> bool:
        verdict, off_m = judge(pose, fix), _apart(pose, fix)[0] if pose.known else 0.0
        if verdict != "confirmed":
            known = verdict != "disputed"
            answer = self._link.request(SetPose(self._link.next_id(), *fix[:5], known, pose))
            await asyncio.wait([answer], timeout=_ANSWER_S)
            if not answer.done() or answer.result().outcome != "reached":
                return False
            self._disputed = not known
            before = (pose.x, pose.y, pose.heading) if pose.known else ()
            numbers = (tuple(round(each, 4) for each in some) for some in (before, fix[:3], fix[3:5]))
            self._record(MarkerSeen(verdict, fix.ids, *numbers))
        if verdict == "disputed":
            _log.warning(
                "Markers %s put the robot at (%.2f, %.2f, %.2f), and odometry at (%.2f, %.2f, %.2f). The "
                "pose is now unknown. Check where they hang, then run `robotd pose X Y HEADING`.",
                *(list(fix.ids), *fix[:3], pose.x, pose.y, pose.heading),
            )
        self._last = verdict, fix, off_m, time.monotonic()
        return True

    def _locate(self, frame: Frame) -> Fix | None:
        from robotd.features.navigation.markers import find_corners, fix_from

        return fix_from(find_corners(frame.pixels(grey=True)), self._markers, frame.robot_view())

    def _at_rest(self, asked: bool = False) -> Snapshot | None:
        now = self._link.fresh()
        resting = now and now.base and now.base.fresh and not now.base.moving and not now.busy
        return now if resting and (asked or self._idle()) else None
