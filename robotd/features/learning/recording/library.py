"""The gateway's side of the recorded datasets: listing them, deleting an episode, and sending one whole."""

import asyncio
import os
import re
import tarfile
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from robotd.common import files
from robotd.common.errors import Refusal, SetupError
from robotd.common.schema import printable, suggest
from robotd.common.worker import WorkerProcess
from robotd.features.learning.events import DatasetHandled
from robotd.features.learning.policies.manifest import NAME
from robotd.features.learning.recording.layout import INFO, ORIGINS, STATS, TASKS
from robotd.features.learning.recording.messages import Delete, Deleted, Listed, Show, Shown, Working
from robotd.trail.writer import Trail

PATIENCE_S = 120.0  # for the worker's imports from a slow card, or one second's worth of video
_PIECE_BYTES = 1 << 18
_END_OF_ARCHIVE = bytes(2 * tarfile.BLOCKSIZE)


class DatasetSummary(Struct, frozen=True):
    name: str
    episodes: int
    frames: int
    fps: int


class Archive(NamedTuple):
    """A tar file. Each piece is read from the disk as it is asked for, so ask on a thread."""

    size_bytes: int
    pieces: Iterator[bytes]


class Library:
    """A dataset is recorded into, deleted from or downloaded by one caller at a time. Raises Refusal."""

    def __init__(self, folder: Path, secrets: tuple[str, ...], trail: Trail) -> None:
        self.folder, self._secrets, self._trail = folder, secrets, trail
        self._taken: dict[str, str] = {}
        self._one_worker = asyncio.Lock()

    @contextmanager
    def taking(self, name: str, doing: str) -> Iterator[None]:
        if name in self._taken:
            raise Refusal(
                "recording.busy", f"The dataset {name} is being {self._taken[name]}. Wait for that."
            )
        self._taken[name] = doing
        try:
            yield
        finally:
            del self._taken[name]

    async def summaries(self) -> list[DatasetSummary]:
        return await asyncio.to_thread(self._summaries)

    async def episodes(self, name: str) -> tuple[list[Listed], int]:
        """With the dataset's rate."""
        listed = []
        async with self._worker(Show(await self._find(name), self._secrets)) as child:
            while isinstance(news := await child.receive(Listed | Shown, PATIENCE_S), Listed):
                listed.append(news)
        return listed, news.fps

    async def delete(self, by: str, name: str, episode: int, trail_last: str | None) -> int:
        """Gives how many episodes are left. Hanging up does not cut it short."""
        work = asyncio.create_task(self._delete(by, name, episode, trail_last))
        work.add_done_callback(lambda _: work.cancelled() or work.exception())
        return await asyncio.shield(work)

    @asynccontextmanager
    async def archive(self, by: str, name: str) -> AsyncIterator[Archive]:
        """It holds only the episodes that the dataset counts, and nothing that a failed save has left."""
        await self._find(name)
        with self.taking(name, "downloaded"):
            listed, _ = await self.episodes(name)
            if not listed:
                raise Refusal("recording.unknown", f"The dataset {name} has no episode. Record one.")
            names = [INFO, STATS, TASKS, ORIGINS, *(file for episode in listed for file in episode.files)]
            archive = await asyncio.to_thread(_archive, self.folder / name, names)
            self._trail.append(DatasetHandled("downloaded", by, name))
            yield archive

    async def _delete(self, by: str, name: str, episode: int, trail_last: str | None) -> int:
        asked = Delete(await self._find(name), self._secrets, episode, trail_last)
        with self.taking(name, "changed"):
            async with self._worker(asked) as child:
                while isinstance(news := await child.receive(Working | Deleted, PATIENCE_S), Working):
                    pass
        self._trail.append(DatasetHandled("deleted", by, name, episode, news.origin.trail_last))
        return int(news.left)

    @asynccontextmanager
    async def _worker(self, asked: Show | Delete) -> AsyncIterator[WorkerProcess]:
        async with self._one_worker:
            child = await start_worker()
            try:
                child.send(asked)
                yield child
            finally:
                child.kill()

    async def _find(self, name: str) -> str:
        plain = re.fullmatch(NAME, name) is not None
        if plain and await asyncio.to_thread(os.path.isfile, self.folder / name / ORIGINS):
            return str(self.folder / name)
        known = [it.name for it in await self.summaries()]
        advice = suggest(name, known) if known else "Record one first."
        raise Refusal("recording.unknown", f"robotd has recorded no dataset `{printable(name)}`. {advice}")

    def _summaries(self) -> list[DatasetSummary]:
        found = []
        for origins in sorted(self.folder.glob(f"*/{ORIGINS}")):
            root = origins.parents[1]
            with suppress(SetupError, KeyError):  # it has no episode; or it is damaged, as showing it tells
                info = files.load(root / INFO, dict[str, Any], "dataset")
                found.append(
                    DatasetSummary(root.name, info["total_episodes"], info["total_frames"], info["fps"])
                )
        return [it for it in found if re.fullmatch(NAME, it.name)]


async def start_worker() -> WorkerProcess:
    return await WorkerProcess.start("robotd.features.learning.recording.worker", "recording")


def _archive(root: Path, names: Sequence[str]) -> Archive:
    members = []
    for name in names:
        path = (root / name).resolve()
        # The worker named it, and may not reach the robot's keys that way.
        if not (path.is_relative_to(root.resolve()) and path.is_file()):
            detail = (
                f"The dataset {root.name} lacks {printable(name, 200)}. Restore it, or delete its episode."
            )
            raise Refusal("recording.invalid", detail)
        member, stat = tarfile.TarInfo(f"{root.name}/{name}"), path.stat()
        member.size, member.mtime = stat.st_size, int(stat.st_mtime)
        members.append((member.tobuf(), path, member.size))

    def pieces() -> Iterator[bytes]:
        for header, path, size in members:
            yield header
            with path.open("rb") as file:
                for at in range(0, size, _PIECE_BYTES):
                    wanted = min(_PIECE_BYTES, size - at)
                    if len(piece := file.read(wanted)) < wanted:
                        raise OSError(f"{path} shrank while it was read")
                    yield piece
            yield bytes(-size % tarfile.BLOCKSIZE)
        yield _END_OF_ARCHIVE

    size_bytes = sum(len(header) + size + -size % tarfile.BLOCKSIZE for header, _, size in members)
    return Archive(size_bytes + len(_END_OF_ARCHIVE), pieces())
