"""The workspace's folder. Anything in it may be the agent's doing, so no link is followed or pipe opened."""

import fcntl
import hashlib
import os
import re
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Generic, TypeVar

from robotd.apps.workspace.markdown import Document, FileError, parse
from robotd.common import files
from robotd.common.errors import SetupError, os_errors

T = TypeVar("T")

MAX_BYTES = 256 << 10  # A choice: room for thousands of actions, and read in well under a second.
MAX_KEPT_BYTES = 4 << 20
ARTIFACTS = "artifacts"
_SCRATCH = ".robotd.tmp"
_LOG_BYTES = 1 << 20
_CAREFUL = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_SEAL = re.compile(rb"---\nchecksum: c([0-9a-f]{16})\n")


class Folder:
    def __init__(self, path: Path) -> None:
        self.label = files.describe("workspace", path)
        with os_errors(f"{self.label} cannot be opened", "Name a folder."):
            self._fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        self._written: dict[str, tuple[str, object]] = {}

    def close(self) -> None:
        os.close(self._fd)

    def claim(self) -> None:
        """Raises SetupError if another process keeps this folder."""
        try:
            fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            raise SetupError(f"{self.label} is kept by another `robotd workspace`. End that first.") from None

    def mark(self, name: str) -> tuple[int, ...] | None:
        """Differs once the file has been written or replaced. None if there is none."""
        try:
            it = os.stat(name, dir_fd=self._fd, follow_symlinks=False)
        except OSError:
            return None
        return it.st_ino, it.st_size, it.st_mtime_ns, it.st_ctime_ns

    def read(self, name: str, limit: int = MAX_BYTES) -> bytes:
        """Raises FileError."""
        try:
            with os.fdopen(self._open(name, os.O_RDONLY), "rb") as file:
                data = file.read(limit + 1)
        except FileNotFoundError:
            raise FileError("It is missing. Put it back.", code="workspace.unreadable") from None
        except OSError as error:
            raise FileError(f"It cannot be read: {error.strerror}.", code="workspace.unreadable") from None
        if len(data) > limit:
            raise FileError(f"It is larger than {limit >> 10} KiB. Move what is old to another file.")
        return data

    def offer(self, name: str, text: str, mode: int = 0o666) -> None:
        """Make a file for someone else to write, unless there is one. Raises OSError."""
        with suppress(FileExistsError):
            _create(self._fd, name, text.encode(), mode)

    def keep(self, name: str, text: str) -> None:
        """Replace one of robotd's own files. An edited one goes to the artifacts. Raises OSError."""
        if self._written.get(name) == (text, self.mark(name)):
            return
        body = text.encode().removeprefix(b"---\n")
        with suppress(FileNotFoundError):
            os.unlink(_SCRATCH, dir_fd=self._fd)
        _create(self._fd, _SCRATCH, b"---\nchecksum: c%s\n%s" % (_checksum(body), body))
        if self.mark(name) is not None and not self._is_ours(name):
            self._set_aside(name)
        os.rename(_SCRATCH, name, src_dir_fd=self._fd, dst_dir_fd=self._fd)
        # Checked again, or a write that came just now would be taken for ours.
        mark = self.mark(name)
        self._written[name] = text, mark if self._is_ours(name) else ()

    def append(self, name: str, heading: str, text: str) -> None:
        """Raises OSError."""
        with suppress(FileNotFoundError):
            it = os.stat(name, dir_fd=self._fd, follow_symlinks=False)
            if not _ordinary(it) or it.st_size > _LOG_BYTES:
                self._set_aside(name)
        self.offer(name, heading, 0o644)
        with os.fdopen(self._open(name, os.O_WRONLY | os.O_APPEND), "ab") as file:
            file.write(text.encode())

    def add_artifact(self, name: str, data: bytes) -> str:
        """Gives its path in the workspace. Raises OSError."""
        with self.artifacts() as folder:
            try:
                _create(folder, name, data)
            except FileExistsError:
                _create(folder, name := _unique(name), data)
        return f"{ARTIFACTS}/{name}"

    def drop_artifact(self, path: str) -> None:
        with suppress(OSError), self.artifacts() as folder:
            os.unlink(path.removeprefix(f"{ARTIFACTS}/"), dir_fd=folder)

    @contextmanager
    def artifacts(self) -> Iterator[int]:
        """Made if it is missing. Raises OSError."""
        with suppress(FileNotFoundError):
            if not stat.S_ISDIR(os.stat(ARTIFACTS, dir_fd=self._fd, follow_symlinks=False).st_mode):
                os.rename(ARTIFACTS, _unique(ARTIFACTS), src_dir_fd=self._fd, dst_dir_fd=self._fd)
        with suppress(FileExistsError):
            os.mkdir(ARTIFACTS, dir_fd=self._fd)
        folder = os.open(ARTIFACTS, os.O_RDONLY | os.O_DIRECTORY | _CAREFUL, dir_fd=self._fd)
        try:
            yield folder
        finally:
            os.close(folder)

    def _open(self, name: str, flags: int) -> int:
        """Looked at before it is opened, since opening a device can disturb it, and again after."""
        if _ordinary(os.stat(name, dir_fd=self._fd, follow_symlinks=False)):
            fd = os.open(name, flags | _CAREFUL, dir_fd=self._fd)
            if _ordinary(os.fstat(fd)):
                return fd
            os.close(fd)
        raise OSError(0, "it is a link, a pipe, a device or a folder, and must be an ordinary file")

    def _is_ours(self, name: str) -> bool:
        try:
            data = self.read(name, MAX_KEPT_BYTES)
        except FileError:
            return False
        seal = _SEAL.match(data)
        return seal is not None and seal[1] == _checksum(data[seal.end() :])

    def _set_aside(self, name: str) -> None:
        with self.artifacts() as folder:
            os.rename(name, _unique(name), src_dir_fd=self._fd, dst_dir_fd=folder)


class WatchedFile(Generic[T]):
    """A file that someone else writes. It is read only once it has lain still from one look to the next."""

    def __init__(self, folder: Folder, name: str, reader: Callable[[Document], T]) -> None:
        self.name, self.settled = name, False
        self.value: T | None = None
        self.fault: FileError | None = None
        self._folder, self._reader = folder, reader
        self._mark: tuple[int, ...] | None = ()

    def look(self) -> bool:
        """Whether it has just been read anew."""
        before, self._mark = self._mark, self._folder.mark(self.name)
        if before != self._mark:
            self.settled = False
        if before != self._mark or self.settled:
            return False
        value = fault = None
        try:
            value = self._reader(parse(self._folder.read(self.name)))
        except FileError as found:
            fault = found
        if self._folder.mark(self.name) == self._mark:
            self.value, self.fault, self.settled = value, fault, True
        return self.settled


def _create(folder: int, name: str, data: bytes, mode: int = 0o644) -> None:
    with os.fdopen(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder), "wb") as file:
        file.write(data)


def _ordinary(it: os.stat_result) -> bool:
    return stat.S_ISREG(it.st_mode) and it.st_nlink <= 1


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).hexdigest()[:16].encode()


def _unique(name: str) -> str:
    return f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{os.urandom(4).hex()}-{name}"
