"""The one recording of a limp arm that may be under way."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from robotd.authority.identity import Caller
from robotd.body.calibration import to_degrees
from robotd.common.errors import Refusal
from robotd.dispatch.follower import Loose
from robotd.dispatch.rates import AtOnce
from robotd.envelope.messages import LIMP_WARNING_S, Snapshot
from robotd.features.teaching import storage
from robotd.features.teaching.storage import MotionFolder, Pose, TaughtMotion, Verdict

_SNAPSHOT_S = 0.5  # ten of them


@dataclass(eq=False)
class Recording:
    """`draft` has no frames. `saved` is None until they are on disk, and `error` says why not."""

    name: str
    owner: str
    draft: TaughtMotion
    loose: Loose | None = None
    times_s: list[float] = field(default_factory=list)
    poses: list[Pose] = field(default_factory=list)
    keep_still: bool = False
    work: asyncio.Task[None] | None = None
    saved: Verdict | None = None
    error: str | None = None
    ending: str = ""  # why the arm took its weight again, unless it was asked to

    @property
    def running(self) -> bool:
        return self.work is None or not self.work.done()


class MotionRecorder:
    def __init__(self, state_dir: str, warn: Callable[[Caller, str, float], None]) -> None:
        self.warn = warn
        self.reading = AtOnce("readings of taught motions", "rate.cameras")
        self.folder = MotionFolder(Path(state_dir) / "taught")
        self.latest: Recording | None = None
        self._heard = asyncio.Event()

    def observe(self, now: Snapshot) -> None:
        self._heard.set()
        recording = self.latest
        if recording is None or recording.loose is None or recording.loose.over:
            return
        arm = now.arms[recording.draft.arm]
        latest_s = recording.times_s[-1] if recording.times_s else recording.loose.began_s + LIMP_WARNING_S
        if arm.fresh and now.time_s - latest_s >= 0.5 / storage.MAX_FPS:
            a, b, c, d, e = to_degrees(arm.joints_rad, arm.offsets_rad)
            recording.times_s.append(now.time_s)
            recording.poses.append((a, b, c, d, e, arm.gripper_percent))

    async def next_snapshot(self) -> None:
        self._heard.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(_SNAPSHOT_S):
                await self._heard.wait()

    def require_idle(self) -> None:
        if self.latest and self.latest.running:
            raise Refusal(
                "teach.busy", f"`{self.latest.name}` is being taught. End that with teach_stop first."
            )

    def record(self, recording: Recording, loose: Loose) -> None:
        """However it ends, what was taught is saved."""

        async def work() -> None:
            recording.ending = await loose.ended()
            await self.save(recording)

        recording.loose, recording.work = loose, asyncio.create_task(work())

    async def save(self, recording: Recording) -> None:
        def write() -> Verdict:
            frames = storage.evenly(
                recording.times_s, recording.poses, recording.draft.fps, recording.keep_still
            )
            if len(frames) < 2:
                raise Refusal("teach.empty", "The arm was not moved, so there is nothing to save.")
            self.folder.require_room(recording.name)
            self.folder.save(recording.name, motion := replace(recording.draft, frames=frames))
            return storage.judge(motion)

        try:
            recording.saved, recording.error = await asyncio.to_thread(write), None
        except Refusal as refusal:
            recording.error = refusal.detail
