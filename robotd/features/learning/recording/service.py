"""The gateway's side of recording an episode: it samples, and never touches the disk or a pixel."""

import asyncio
import time
from collections.abc import Callable, Sequence

from firmware_limits.latch import Cause
from robotd.authority.identity import Caller
from robotd.common.errors import Refusal
from robotd.common.schema import printable, suggest
from robotd.common.worker import Ready, WorkerProcess
from robotd.config.model import Config
from robotd.dispatch.ports import CANCELLED
from robotd.dispatch.replies import Report
from robotd.envelope.messages import Snapshot
from robotd.features.cameras.service import Cameras
from robotd.features.learning.keys import keys_by_part, own_keys
from robotd.features.learning.recording import timeline
from robotd.features.learning.recording.messages import Begin, End, Saved, Working
from robotd.features.learning.recording.timeline import Timeline
from robotd.features.learning.settings import settings_of
from robotd.trail.writer import Trail

_PATIENCE_S = 120.0  # for the worker's imports from a slow card, or one second's worth of video
_MOST_BACKLOG_BYTES = 64 << 20  # about 15 s of three webcams


class EpisodeRecorder:
    """One episode at a time."""

    def __init__(self, config: Config, cameras: Cameras, trail: Trail, confirm: Callable[[Caller], None]):
        self.config, self.cameras, self.trail, self.confirm = config, cameras, trail, confirm
        self.sampler: EpisodeSampler | None = None

    def observe(self, snapshot: Snapshot) -> None:
        if self.sampler and self.sampler.timeline:
            self.sampler.timeline.observe(snapshot)

    async def open(
        self,
        caller: Caller,
        dataset: str,
        task: str,
        fps: int,
        parts: Sequence[str] | None,
        cameras: Sequence[str] | None,
    ) -> "EpisodeSampler":
        """Answers once everything is ready. It must then be run, or closed. Raises Refusal."""
        known = keys_by_part(self.config.description)
        if unknown := [part for part in parts or () if part not in known]:
            detail = f"This robot has no part `{printable(unknown[0])}`. {suggest(unknown[0], known)}"
            raise Refusal("limb.unknown", detail)
        keys = tuple(key for part in known if not parts or part in parts for key in known[part])
        names = list(dict.fromkeys(self.cameras.settings if cameras is None else cameras))
        for skill in ("observe", *["read_camera"] * bool(names)):
            if not caller.may(skill):
                detail = f'Recording needs {skill}, which grant "{caller.grant.name}" does not freely allow.'
                raise Refusal("grant.skill", f"{detail} Ask the operator for a grant that names it.")
        if self.sampler:
            raise Refusal("recording.busy", "Another episode is being recorded or saved. Wait for it.")
        self.sampler = sampler = EpisodeSampler(self, caller)
        try:
            await sampler.prepare(dataset, task, fps, keys, names)
        except BaseException:
            sampler.close()
            raise
        return sampler


class EpisodeSampler:
    def __init__(self, recorder: EpisodeRecorder, caller: Caller) -> None:
        self.timeline: Timeline | None = None
        self._recorder, self._caller = recorder, caller
        self._child: WorkerProcess | None = None
        self._watchers: list[asyncio.Task[object]] = []
        self._ended: Cause | None = None
        self._dataset, self._fps, self._after = "", 0, ""

    async def prepare(
        self, dataset: str, task: str, fps: int, keys: tuple[str, ...], names: list[str]
    ) -> None:
        config, cameras = self._recorder.config, [self._recorder.cameras.find(name) for name in names]
        body, settings = config.description, settings_of(config)
        self._dataset, self._fps = dataset, fps
        sizes = {}
        for name, camera in zip(names, cameras, strict=True):
            picture = await camera.picture(time.monotonic())
            sizes[f"{name}_wrist" if name in body.arms else name] = picture.width, picture.height
        folder = settings.datasets_folder(config.state_dir) / dataset
        reserve = settings.keep_free_mib << 20
        self._child = child = await WorkerProcess.start(
            "robotd.features.learning.recording.worker", "recording"
        )
        named = tuple(map(own_keys(body).__getitem__, keys))
        child.send(Begin(str(folder), body.name, task, fps, named, sizes, reserve, config.secrets))
        await child.receive(Ready, _PATIENCE_S)
        self._after = await self._recorder.trail.mark()
        # One that is not kept open has closed meanwhile. Its watcher holds it open while the others start.
        past = Timeline(keys, names)
        self._watchers = [asyncio.create_task(self._watch(name, past)) for name in names]
        for camera in cameras:
            await camera.picture(time.monotonic())
        self.timeline = past

    def end(self, cause: Cause) -> None:
        """Cancelling its job ends an episode early, and keeps it."""
        self._ended = self._ended or cause

    def close(self) -> None:
        self._stop_sampling()
        if self._child:
            self._child.kill()
        if self._recorder.sampler is self:
            self._recorder.sampler = None

    async def run(self, seconds: float) -> Report:
        child, past = self._child, self.timeline
        assert child and past
        verdict = asyncio.create_task(child.receive(Working | Saved, None))
        try:
            frames = await self._sample(child, past, max(1, round(seconds * self._fps)), verdict)
            self._stop_sampling()
            end = End(self._after, await self._recorder.trail.mark())
            child.send(end)
            if not (await asyncio.wait([verdict], timeout=_PATIENCE_S))[0]:
                raise Refusal("recording.hung", "The disk is not answering. Mend it, and record again.")
            news = verdict.result()
            while isinstance(news, Working):
                news = await child.receive(Working | Saved, _PATIENCE_S)
        except Refusal as refusal:
            await self._withdraw(child)
            killed = refusal.code.startswith(("token.", "grant.", "caller.", "motion."))
            detail = f"The episode was not saved. {refusal.detail}"
            return Report("killed" if killed else "stalled", detail, refusal.code)
        finally:
            verdict.cancel()
            self.close()
        line = end.trail_last.partition(":")[0]
        detail = f"Saved episode {news.episode} of {self._dataset}: {frames} frames, up to trail line {line}."
        if past.repeats:
            detail += f" {past.repeats} pictures are repeats, since a camera had no newer one."
        return Report("reached", detail)

    async def _sample(
        self, child: WorkerProcess, past: Timeline, wanted: int, verdict: asyncio.Task[object]
    ) -> int:
        """Rows are taken from the past, so a stall of the gateway's delays them and loses none."""
        frames, period_s, began_s = 0, 1 / self._fps, time.monotonic()
        while frames < wanted and not self._ended:
            await asyncio.sleep(period_s)
            self._recorder.confirm(self._caller)
            for task in (verdict, *self._watchers):
                if task.done():
                    task.result()
            if time.monotonic() - (past.newest_s or began_s) > 4 * timeline.LONGEST_GAP_S:
                raise timeline.gap()
            if child.backlog_bytes > _MOST_BACKLOG_BYTES:
                raise Refusal("recording.disk", "The disk cannot keep up. Record fewer or smaller pictures.")
            while frames < wanted and (
                row := past.row(began_s + frames * period_s, began_s + (frames + 1) * period_s)
            ):
                child.send(row)
                frames += 1
        if self._ended and not (frames and self._ended.code == CANCELLED):
            raise Refusal(self._ended.code, self._ended.detail)
        return frames

    async def _watch(self, name: str, past: Timeline) -> None:
        camera, time_s = self._recorder.cameras.find(name), time.monotonic()
        while True:
            jpeg, _, _, time_s = await camera.picture(time_s)
            past.see(name, time_s, jpeg)

    async def _withdraw(self, child: WorkerProcess) -> None:
        """Hanging up first lets the worker delete what it has spooled."""
        self._stop_sampling()
        child.hang_up()
        await child.gone()

    def _stop_sampling(self) -> None:
        self.timeline = None
        for watcher in self._watchers:
            if not watcher.cancel() and not watcher.cancelled():
                watcher.exception()
