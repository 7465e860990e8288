"""The one recording of a limp arm that may be under way."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from robotd.authority.identity import Caller
from robotd.common.errors import Refusal
from robotd.dispatch.follower import Loose
from robotd.dispatch.rates import AtOnce
from robotd.envelope.messages import LIMP_WARNING_S, Snapshot
from robotd.features.teaching import storage
from robotd.features.teaching.storage import Lesson, MotionFolder, Pose, Verdict

_SNAPSHOT_S = 0.5  # ten of them


@dataclass(eq=False)
class Take:
    """`draft` has no frames. `saved` is None until they are on disk, and `error` says why not."""

    name: str
    owner: str
    draft: Lesson
    loose: Loose | None = None
    times_s: list[float] = field(default_factory=list)
    poses: list[Pose] = field(default_factory=list)
    keep_still: bool = False
    work: asyncio.Task[None] | None = None
    saved: Verdict | None = None
    error: str | None = None
    ending: str = ""  # why the arm took its weight again, unless it was asked to

    @property
    def recording(self) -> bool:
        return self.work is None or not self.work.done()


class MotionRecorder:
    def __init__(self, state_dir: str, warn: Callable[[Caller, str, float], None]) -> None:
        self.warn = warn
        self.reading = AtOnce("readings of taught motions", "rate.cameras")
        self.folder = MotionFolder(Path(state_dir) / "taught")
        self.take: Take | None = None
        self._heard = asyncio.Event()

    def observe(self, now: Snapshot) -> None:
        self._heard.set()
        take = self.take
        if take is None or take.loose is None or take.loose.over:
            return
        arm = now.arms[take.draft.arm]
        latest_s = take.times_s[-1] if take.times_s else take.loose.began_s + LIMP_WARNING_S
        if arm.fresh and now.time_s - latest_s >= 0.5 / storage.MAX_FPS:
            a, b, c, d, e = map(math.degrees, arm.joints_rad[:5])
            take.times_s.append(now.time_s)
            take.poses.append((a, b, c, d, e, arm.gripper_percent))

    async def next_snapshot(self) -> None:
        self._heard.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(_SNAPSHOT_S):
                await self._heard.wait()

    def require_idle(self) -> None:
        if self.take and self.take.recording:
            raise Refusal(
                "teach.busy", f"`{self.take.name}` is being taught. End that with teach_stop first."
            )

    def record(self, take: Take, loose: Loose) -> None:
        """However it ends, what was taught is saved."""

        async def work() -> None:
            take.ending = await loose.ended()
            await self.save(take)

        take.loose, take.work = loose, asyncio.create_task(work())

    async def save(self, take: Take) -> None:
        def write() -> Verdict:
            frames = storage.evenly(take.times_s, take.poses, take.draft.fps, take.keep_still)
            if len(frames) < 2:
                raise Refusal("teach.empty", "The arm was not moved, so there is nothing to save.")
            self.folder.require_room(take.name)
            self.folder.save(take.name, lesson := replace(take.draft, frames=frames))
            return storage.judge(lesson)

        try:
            take.saved, take.error = await asyncio.to_thread(write), None
        except Refusal as refusal:
            take.error = refusal.detail
