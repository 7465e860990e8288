"""The trail's files: recovery, appending and rotation. Everything here blocks, and may raise OSError."""

import errno
import fcntl
import os
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from firmware_limits.latch import State
from robotd.common.files import sync, write_atomic
from robotd.envelope.grant import Grant
from robotd.trail import lines
from robotd.trail.events import VERSION, Checkpoint, Recovered, Rotated, Segment, Started
from robotd.trail.lines import Chain, Stamp
from robotd.trail.rotation import Rotation

Context = tuple[str, bytes]  # a name, and the event to write once in each file that refers to it


class Item(NamedTuple):
    stamp: Stamp
    event: bytes
    needs: tuple[Context, ...] = ()
    provides: str = ""
    state: State | None = None
    ceiling: Grant | None = None
    share: str = ""


class TrailFiles:
    """After a failure nothing here has advanced, so the same call can simply be made again."""

    def __init__(
        self, folder: Path, key: Ed25519PrivateKey, started: Started, cap_bytes: int, file_bytes: int
    ) -> None:
        self.checkpoint: str | None = None
        self.unsigned = 0
        self._folder, self._key, self._started = folder, key, started
        self._public = key.public_key().public_bytes_raw().hex()
        self._file_bytes, self._oldest = file_bytes, 1
        self.rotation = Rotation(folder, key, cap_bytes, file_bytes)
        self._rotator = ThreadPoolExecutor(1, "trail-rotation")
        self._rotating: Future[None] | None = None
        self._rotating_before = 0
        self._lock: int | None = None
        self._file: int | None = None
        self._recovered = self._sealed = self._dirty = False
        self._found: Recovered | None = None
        self._chain = Chain()
        self._number = self._size = 0
        self._seen: set[str] = set()
        self._state: State | None = None

    @property
    def last_line(self) -> str:
        """Its number and hash, as in a checkpoint."""
        return str(self._chain)

    def write(self, items: Iterable[Item], now: Stamp, sign: str | None) -> int:
        """Make some of the items durable with one sync, and say how many. `sign` applies after them all."""
        if not self._recovered:
            self._recover()
        if self._size >= self._file_bytes or self._sealed:
            self._begin_file(now)
        chain, unsigned, state, seen = replace(self._chain), self.unsigned, self._state, set()
        data, count, checkpoint = bytearray(), 0, self.checkpoint
        ceiling = self._started.ceiling
        if self._found:
            data += chain.line(now, msgspec.json.encode(self._found))
            unsigned += 1
        room = min(lines.BATCH_BYTES, self._file_bytes - self._size)
        for item in items:
            if count and (len(data) >= room or unsigned >= lines.MAX_UNSIGNED - 10):
                sign = None
                break
            for name, event in (*item.needs, ("", item.event)):
                if not name or not (name in self._seen or name in seen):
                    data += chain.line(item.stamp, event, "" if name else item.share)
                    seen.add(name or item.provides)
                    unsigned += 1
            count, state, ceiling = count + 1, item.state or state, item.ceiling or ceiling
            if item.state == "stopped":
                sign = "stop"
                break
        if self._size + len(data) >= self._file_bytes:
            sign = sign or "rotation"
        elif unsigned >= lines.MAX_UNSIGNED - 10:
            sign = sign or "periodic"
        if sign and unsigned:
            data += chain.checkpoint(now, sign, self._key)
            unsigned, checkpoint = 0, str(chain)
        if data:
            self._append(data)
        self._chain, self.unsigned, self._state, self.checkpoint = chain, unsigned, state, checkpoint
        self._started = msgspec.structs.replace(self._started, ceiling=ceiling)
        self._seen |= seen
        self._found = None
        return count

    def close(self) -> None:
        self._rotated()
        for descriptor in (self._file, self._lock):
            if descriptor is not None:
                with suppress(OSError):
                    os.close(descriptor)
        self._file = self._lock = None

    def _append(self, data: bytearray) -> None:
        if self._file is None:
            self._file = os.open(self._folder / lines.file_name(self._number), os.O_WRONLY)
        if os.fstat(self._file).st_nlink == 0:
            self.close()
            self._recovered = False
            raise OSError(errno.ENOENT, "its newest file was deleted")
        if self._dirty:
            os.ftruncate(self._file, self._size)
        self._dirty, done = True, 0
        while done < len(data):
            done += os.pwrite(self._file, data[done:], self._size + done)
        os.fdatasync(self._file)
        self._dirty, self._size = False, self._size + done

    def _rotate(self) -> None:
        """Room is made in the closed files while the open one fills, so that no motion waits for it."""
        self._rotating = self._rotator.submit(self.rotation.run, self._number, self._oldest)
        self._rotating_before = self._number

    def _may_run_ahead(self) -> bool:
        """A run that must read or rewrite every file takes minutes, and nothing may wait for that."""
        busy = self._rotating is not None and not self._rotating.done()
        return busy and self._number < self._rotating_before + self.rotation.ahead

    def _rotated(self) -> bool:
        """Waits for the run under way, and says whether it worked."""
        return self._rotating is None or self._rotating.exception() is None

    def _begin_file(self, now: Stamp) -> None:
        """The new file appears whole and signed, and names the files that may go before any does."""
        if self._dirty:
            self._append(bytearray())
        if not (ahead := self._may_run_ahead()) and not self._rotated():
            self.rotation.run(self._number, self._oldest)
        oldest = max(self._oldest, self.rotation.oldest)
        chain, number, started = replace(self._chain), self._number + 1, self._started
        previous = chain.hash.decode()
        header = Segment(
            VERSION, number, oldest, previous, self._public, started.robot, started.ceiling, self._state
        )
        data = chain.line(now, msgspec.json.encode(header)) + chain.checkpoint(now, "opening", self._key)
        write_atomic(self._folder / lines.file_name(number), data)
        finished, self._file = self._file, None
        self._chain, self._number, self._size, self._seen = chain, number, len(data), set()
        self.unsigned, self.checkpoint, self._sealed = 0, str(chain), False
        self._oldest = oldest
        if not ahead:
            self._rotate()
        if finished is not None:
            os.close(finished)

    def _recover(self) -> None:
        """Reads only the newest file, so the time this takes does not depend on the trail's size."""
        self._take_folder()
        for scratch in self._folder.glob(".*.tmp"):
            scratch.unlink()
        self._sealed, self._dirty = True, False
        # A trail that was deleted begins again at its first event, so that it cannot pass for rotated.
        self._chain, self._number, self._oldest, self.rotation.oldest = Chain(), 0, 1, 1
        for path in reversed(lines.segments(self._folder)):
            with path.open("rb") as file:
                first, second = (lines.parse(file.readline(lines.MAX_LINE_BYTES)) for _ in range(2))
            if first is None or second is None or not isinstance(first.event, Segment):
                self._found = Recovered(damaged=_set_aside(path, "damaged").name)
            elif first.event.key != self._public or first.event.version != VERSION:
                _set_aside(self._folder, "retired")
                self.close()
                self._take_folder()
                break
            else:
                self._resume(path, first.event)
                break
        self._recovered = True
        if not self._sealed:
            self._rotate()

    def _take_folder(self) -> None:
        if self._lock is not None:
            return
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        sync(self._folder.parent)
        self._lock = os.open(self._folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            self.close()
            raise OSError(errno.EBUSY, "another robotd is writing it") from None

    def _resume(self, path: Path, header: Segment) -> None:
        """Only an unfinished write is cut off. A file with other damage stays as it is, for `verify`."""
        chain, size, unsigned, torn, damaged = Chain(0, header.previous.encode()), 0, 0, 0, False
        joined = 0
        with path.open("rb") as file:
            for line in lines.read_lines(file):
                entry = lines.parse(line)
                if entry is None and not damaged and (torn := lines.torn_bytes(line, file)):
                    break
                if entry and isinstance(entry.event, Rotated):
                    joined = max(joined, entry.event.file, header.number)
                else:
                    damaged = damaged or entry is None or not lines.follows(line, chain.hash)
                if entry:
                    chain, size = Chain(entry.seq, lines.hash_of(line)), size + len(line)
                    unsigned = 0 if isinstance(entry.event, Checkpoint) else unsigned + 1
        self._chain, self._size, self.unsigned = chain, size, unsigned
        self._number, self._oldest = max(int(path.stem), joined), header.oldest
        self._sealed = damaged or bool(joined)
        self._dirty, self._seen = not self._sealed, set()
        if damaged or torn:
            self._found = Recovered(torn, path.name if damaged else "")


def last_key(folder: Path) -> Ed25519PublicKey | None:
    """The key that signed the opening of the newest file that has a sound one. Raises nothing."""
    with suppress(OSError, ValueError):
        for path in reversed(lines.segments(folder)):
            with path.open("rb") as file:
                first, second = (file.readline(lines.MAX_LINE_BYTES) for _ in range(2))
            if (entry := lines.parse(first)) and isinstance(entry.event, Segment):
                key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(entry.event.key))
                if lines.is_signed(second, lines.hash_of(first), key):
                    return key
    return None


def _set_aside(path: Path, why: str) -> Path:
    number = 1
    while (aside := path.with_name(f"{path.name}.{why}-{number}")).exists():
        number += 1
    return path.rename(aside)
