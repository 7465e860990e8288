"""Keeps the closed files within the size cap. Everything here blocks, and may raise OSError."""

import logging
import shutil
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec import Struct

from robotd.common.files import write_atomic
from robotd.trail import compaction, eviction, lines
from robotd.trail import events as ev
from robotd.trail.shares import ROBOT

INDEX = "index.json"
_JOINED_BYTES = 256 << 10  # a choice: each join checks all of the file again
_MOST_AHEAD = 16  # files; a choice: an hour of streaming
_DAY_S = 86400
# Choices, for a disk that is too small for the cap.
_KEEP_FREE_BYTES = 1 << 30  # more than recording a dataset needs to find
_LEAST_ROOM_BYTES = 256 << 20  # so that whatever else fills the disk cannot erase the trail

_log = logging.getLogger(__name__)


class _File(Struct):
    """What a closed file held when it had this size and time. A `damaged` one is never rewritten."""

    size: int
    changed_ns: int
    shares: dict[str, int]
    last_file: int = 0
    last_at: float = 0.0
    rotated_at: float | None = None
    damaged: bool = False


class Rotation:
    """`oldest` is the first file to keep. Those before it go once a signed opening has said so."""

    def __init__(self, folder: Path, key: Ed25519PrivateKey, cap_bytes: int, file_bytes: int) -> None:
        self.oldest = 1
        self.oldest_at: float | None = None
        self.whole_since: float | None = None
        self._folder, self._key = folder, key
        self._cap_bytes, self._file_bytes = cap_bytes, file_bytes
        self._room = min(cap_bytes, _LEAST_ROOM_BYTES)
        self._files: dict[int, _File] = {}
        self._told = False

    @property
    def ahead(self) -> int:
        """How many files may be begun during one run."""
        return min(self._room // 64 // self._file_bytes, _MOST_AHEAD)

    def run(self, open_file: int, announced_oldest: int) -> None:
        (self._folder / lines.READERS).touch(0o600)
        for path in lines.segments(self._folder):
            if int(path.stem) < min(announced_oldest, open_file):
                path.unlink()
        self._note_times()
        self._measure_room(open_file)
        saved = self._index(open_file)
        # Beside these: what is written during this run and the next, and what waits to be announced.
        room = self._room - 3 * (1 + self.ahead) * self._file_bytes
        while self._files and (excess := self._size() - room) > 0:
            self._drop(excess, open_file)
            self._join_small()
        self._note_times()
        if self._files != saved:
            with suppress(OSError):  # it only saves reading every file at the next start
                write_atomic(self._folder / INDEX, msgspec.json.encode(self._files))

    def _path(self, number: int) -> Path:
        return self._folder / lines.file_name(number)

    def _size(self) -> int:
        return sum(file.size for file in self._files.values())

    def _measure_room(self, open_file: int) -> None:
        closed = sum(
            path.stat().st_size for path in lines.segments(self._folder) if int(path.stem) < open_file
        )
        on_disk = closed + shutil.disk_usage(self._folder).free - _KEEP_FREE_BYTES
        self._room = min(self._cap_bytes, max(on_disk, _LEAST_ROOM_BYTES))

    def _index(self, open_file: int) -> dict[int, _File]:
        """Reads the closed files that are new or changed, and gives the index as it was."""
        known, self._files, previous = self._files, {}, None
        if not known:
            with suppress(OSError, ValueError, RecursionError):
                known = msgspec.json.decode((self._folder / INDEX).read_bytes(), type=dict[int, _File])
        for path in lines.segments(self._folder):
            if not self.oldest <= (number := int(path.stem)) < open_file:
                continue
            if previous and self._holds(previous, number):
                path.unlink()  # a power cut left it behind, once it had been joined
                continue
            file, now = known.get(number), path.stat()
            if file and (file.size, file.changed_ns) == (now.st_size, now.st_mtime_ns):
                self._files[number] = file
            else:
                self._read(number)
            previous = number
        return known

    def _holds(self, number: int, later: int) -> bool:
        """The index is only a hint, so nothing is deleted on its word."""
        with suppress(compaction.Damaged):
            if self._files[number].last_file >= later:
                return compaction.last_file(compaction.read_intact([self._path(number)], self._key)) >= later
        return False

    def _read(self, number: int) -> None:
        try:
            rows = compaction.read([self._path(number)])
        except compaction.Damaged:
            self._keep_as_evidence(number)
            return
        now = self._path(number).stat()
        gaps = [entry.at for _, entry in rows if isinstance(entry.event, ev.Rotated)]
        self._files[number] = _File(
            now.st_size,
            now.st_mtime_ns,
            compaction.share_sizes(rows),
            compaction.last_file(rows),
            rows[-1][1].at,
            max(gaps, default=None),
        )

    def _keep_as_evidence(self, number: int) -> None:
        now = self._path(number).stat()
        self._files[number] = _File(now.st_size, now.st_mtime_ns, {ROBOT: now.st_size}, damaged=True)

    def _drop(self, excess: int, open_file: int) -> None:
        """Each call drops something. The robot's own events go only with the whole of the oldest file."""
        now = next(reversed(self._files.values())).last_at
        held = [(number, it.shares, abs(now - it.last_at) < _DAY_S) for number, it in self._files.items()]
        dropped: defaultdict[int, set[str]] = defaultdict(set)
        for number, share, size in eviction.drop_order(held):
            if share == ROBOT:
                break
            dropped[number].add(share)
            self._tell(share)
            if (excess := excess - size) <= 0:
                break
        for number, shares in dropped.items():
            self._rewrite([number], shares)
        if not dropped:
            self._tell(ROBOT)
            del self._files[next(iter(self._files))]
            self.oldest = next(iter(self._files), open_file)

    def _join_small(self) -> None:
        """Or the openings of compacted files would take up the room that compaction has made."""
        runs: list[list[int]] = [[]]
        size = 0
        for number, file in self._files.items():
            small = file.rotated_at is not None and not file.damaged
            if not small or (size := size + file.size) > min(self._file_bytes // 2, _JOINED_BYTES):
                runs.append([])
                size = file.size if small else 0
            if small:
                runs[-1].append(number)
        with lines.unread(self._folder) as unread:
            for run in runs:
                if unread and len(run) > 1:
                    self._rewrite(run, set())

    def _rewrite(self, numbers: list[int], dropped: set[str]) -> None:
        first, *others = paths = [self._path(number) for number in numbers]
        try:
            rows = compaction.read_intact(paths, self._key)
        except compaction.Damaged:
            _log.error("%s is damaged, and is kept as it is. Run `robotd trail verify`.", paths[-1])
            self._keep_as_evidence(numbers[-1])
            return
        write_atomic(first, compaction.compacted(rows, dropped, self._key))
        self._read(numbers[0])
        for number, path in zip(numbers[1:], others, strict=True):
            path.unlink()
            del self._files[number]

    def _tell(self, share: str) -> None:
        if not self._told:
            self._told = True
            _log.warning(
                "The trail is full, so it drops the oldest events of whoever holds the most, now `%s`. "
                "To keep more, export it or raise `trail_cap_mib`.",
                share,
            )

    def _note_times(self) -> None:
        gaps = [file.rotated_at for file in self._files.values() if file.rotated_at is not None]
        opening = oldest = None
        for path in lines.segments(self._folder):
            with suppress(OSError), path.open("rb") as file:
                for entry in filter(None, map(lines.parse, lines.read_lines(file))):
                    opening = opening or entry
                    if not isinstance(entry.event, ev.Segment | ev.Checkpoint | ev.Rotated):
                        oldest = entry
                        break
            if oldest:
                break
        if opening:
            self.oldest_at = (oldest or opening).at
            self.whole_since = max(gaps + [opening.at] * (opening.seq > 1), default=None)
