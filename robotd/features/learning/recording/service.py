"""The gateway's side of recording an episode: it samples, and never touches the disk or a pixel."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Literal

from msgspec import Struct

from firmware_limits.latch import Cause
from robotd.authority.identity import Caller
from robotd.client.limited import LimitedFrames
from robotd.common.errors import Refusal
from robotd.common.schema import printable, suggest
from robotd.common.worker import Ready, WorkerProcess
from robotd.config.model import Config
from robotd.dispatch.ports import CANCELLED
from robotd.dispatch.replies import Report
from robotd.envelope.messages import Snapshot
from robotd.envelope.robot import Robot
from robotd.features.cameras.service import Cameras
from robotd.features.learning.keys import keys_by_part, own_keys
from robotd.features.learning.recording import timeline
from robotd.features.learning.recording.library import PATIENCE_S, Library, start_worker
from robotd.features.learning.recording.messages import Begin, End, Saved, Working
from robotd.features.learning.recording.timeline import Timeline
from robotd.features.learning.settings import settings_of
from robotd.trail.writer import Trail

Phase = Literal["idle", "preparing", "recording", "saving"]

_MOST_BACKLOG_BYTES = 64 << 20  # about 15 s of three webcams
_DISCARDING_S = 5.0
_DISCARDED = "recording.discarded"


class RecordingStatus(Struct, frozen=True, omit_defaults=True):
    """Of another caller's episode, only the operator learns more than the `phase`.

    While it is `idle`, `last` is how the latest episode ended.
    """

    phase: Phase
    dataset: str | None = None
    task: str | None = None
    recorded_s: float | None = None
    last: Report | None = None


class EpisodeRecorder:
    """One episode at a time."""

    def __init__(
        self,
        config: Config,
        robot: Robot,
        cameras: Cameras,
        library: Library,
        trail: Trail,
        confirm: Callable[[Caller], None],
    ) -> None:
        self.config, self.robot, self.cameras, self.library = config, robot, cameras, library
        self.trail, self.confirm = trail, confirm
        self._latest: EpisodeSampler | None = None

    def observe(self, snapshot: Snapshot) -> None:
        if self._latest and (past := self._latest.timeline):
            for sample in snapshot.samples:
                past.observe(sample)

    def count_streamed(self, limits: Mapping[str, str]) -> None:
        """One frame that anybody streamed."""
        if self._latest and self._latest.phase == "recording":
            self._latest.streamed.add_limits(limits)

    def status(self, caller: Caller) -> RecordingStatus:
        if (it := self._latest) is None or not it.answers_to(caller):
            return RecordingStatus(it.phase if it else "idle")
        last = it.report if it.phase == "idle" else None
        return RecordingStatus(it.phase, it.dataset, it.task, round(it.frames / it.fps, 2), last)

    def keep(self, caller: Caller) -> None:
        """Raises Refusal."""
        self._under_way(caller).end(Cause(CANCELLED, f"It was ended by `{caller.id}`."))

    async def discard(self, caller: Caller) -> None:
        """Answers once another can begin. Raises Refusal."""
        sampler = self._under_way(caller)
        sampler.end(Cause(_DISCARDED, f"It was discarded by `{caller.id}`."))
        with suppress(TimeoutError):
            await asyncio.wait_for(sampler.closed.wait(), _DISCARDING_S)

    def _under_way(self, caller: Caller) -> "EpisodeSampler":
        if (it := self._latest) is None or it.phase == "idle" or not it.answers_to(caller):
            raise Refusal("recording.none", "You are recording no episode. Nothing was changed.")
        if it.phase == "saving":
            detail = "The episode has ended, and is being saved. The operator can delete it afterwards."
            raise Refusal("recording.none", detail)
        return it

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
        if not task.strip():
            raise Refusal("request.argument", "`task` is blank. Say in words what is to be done.")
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
        if self._latest and self._latest.phase != "idle":
            raise Refusal("recording.busy", "Another episode is being recorded or saved. Wait for it.")
        self._latest = sampler = EpisodeSampler(self, caller, dataset, task, fps)
        try:
            await sampler.prepare(keys, names)
        except BaseException:
            sampler.close()
            raise
        return sampler


class EpisodeSampler:
    def __init__(self, recorder: EpisodeRecorder, caller: Caller, dataset: str, task: str, fps: int) -> None:
        self.dataset, self.task, self.fps = dataset, task, fps
        self.phase: Phase = "preparing"
        self.timeline: Timeline | None = None
        self.report: Report | None = None
        self.frames, self.streamed, self.closed = 0, LimitedFrames(), asyncio.Event()
        self._recorder, self._caller = recorder, caller
        self._child: WorkerProcess | None = None
        self._watchers: list[asyncio.Task[object]] = []
        self._ended: Cause | None = None
        self._held, self._after = ExitStack(), ""

    def answers_to(self, caller: Caller) -> bool:
        return caller.operator or caller.id == self._caller.id

    async def prepare(self, keys: tuple[str, ...], names: list[str]) -> None:
        config, cameras = self._recorder.config, [self._recorder.cameras.find(name) for name in names]
        body, library = config.description, self._recorder.library
        self._held.enter_context(library.taking(self.dataset, "recorded into"))
        sizes = {}
        for name, camera in zip(names, cameras, strict=True):
            picture = await camera.picture(time.monotonic())
            sizes[f"{name}_wrist" if name in body.arms else name] = picture.width, picture.height
        folder, reserve = str(library.folder / self.dataset), settings_of(config).keep_free_mib << 20
        self._child = child = await start_worker()
        named = tuple(map(own_keys(body).__getitem__, keys))
        child.send(Begin(folder, body.name, self.task, self.fps, named, sizes, reserve, config.secrets))
        await child.receive(Ready, PATIENCE_S)
        self._after = await self._recorder.trail.mark()
        # One that is not kept open has closed meanwhile. Its watcher holds it open while the others start.
        past = Timeline(self._recorder.robot, keys, names)
        self._watchers = [asyncio.create_task(self._watch(name, past)) for name in names]
        for camera in cameras:
            await camera.picture(time.monotonic())
        self.timeline = past

    def end(self, cause: Cause) -> None:
        """Cancelling its job ends an episode early, and keeps it."""
        self._ended = self._ended or cause
        if self._ended.code == CANCELLED and self.phase == "recording":
            self.phase = "saving"

    def close(self) -> None:
        self._stop_sampling()
        if self._child:
            self._child.kill()
        self._held.close()
        self.phase = "idle"
        self.closed.set()

    async def run(self, seconds: float) -> Report:
        child, past = self._child, self.timeline
        assert child and past
        verdict = asyncio.create_task(child.receive(Working | Saved, None))
        try:
            self.phase, began_at = "recording", time.time()
            await self._sample(child, past, max(1, round(seconds * self.fps)), verdict)
            self.phase = "saving"
            self._stop_sampling()
            end = End(self._after, await self._recorder.trail.mark(), round(began_at, 4))
            child.send(end)
            if not (await asyncio.wait([verdict], timeout=PATIENCE_S))[0]:
                raise Refusal("recording.hung", "The disk is not answering. Mend it, and record again.")
            news = verdict.result()
            while isinstance(news, Working):
                news = await child.receive(Working | Saved, PATIENCE_S)
            self.report = Report("reached", self._saved(news.episode, end, past))
        except Refusal as refusal:
            await self._withdraw(child)
            killed = refusal.code.startswith(("token.", "grant.", "caller.", "motion.", _DISCARDED))
            detail = f"The episode was not saved. {refusal.detail}"
            self.report = Report("killed" if killed else "stalled", detail, refusal.code)
        finally:
            verdict.cancel()
            self.close()
        return self.report

    def _saved(self, episode: int, end: End, past: Timeline) -> str:
        line = end.trail_last.partition(":")[0]
        detail = f"Saved episode {episode} of {self.dataset}: {self.frames} frames, up to trail line {line}."
        if past.repeats:
            detail += f" {past.repeats} pictures are repeats, since a camera had no newer one."
        if past.doubtful:
            gap_ms = timeline.DOUBTFUL_GAP_S * 1000
            detail += f" {past.doubtful} frames fell in a gap of over {gap_ms:g} ms between readings."
        if limited := self.streamed.summary():
            detail += f" In what was streamed meanwhile, {limited}"
        return detail

    async def _sample(
        self, child: WorkerProcess, past: Timeline, wanted: int, verdict: asyncio.Task[object]
    ) -> None:
        """Rows are taken from the past, so a stall of the gateway's delays them and loses none."""
        period_s, began_s = 1 / self.fps, time.monotonic()
        while self.frames < wanted and not self._ended:
            await asyncio.sleep(period_s)
            self._recorder.confirm(self._caller)
            for task in (verdict, *self._watchers):
                if task.done():
                    task.result()
            if time.monotonic() - (past.newest_s or began_s) > 4 * timeline.LONGEST_GAP_S:
                raise timeline.gap()
            if child.backlog_bytes > _MOST_BACKLOG_BYTES:
                raise Refusal("recording.disk", "The disk cannot keep up. Record fewer or smaller pictures.")
            while self.frames < wanted and (
                row := past.row(began_s + self.frames * period_s, began_s + (self.frames + 1) * period_s)
            ):
                child.send(row)
                self.frames += 1
        if self._ended and not (self.frames and self._ended.code == CANCELLED):
            raise Refusal(self._ended.code, self._ended.detail)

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
