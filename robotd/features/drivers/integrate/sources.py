"""The text files of a folder or an archive, held in memory. Nothing is unpacked, and no link is followed."""

import bz2
import gzip
import lzma
import os
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any, cast

from robotd.common.errors import SetupError, os_errors
from robotd.common.schema import printable
from robotd.common.text import decode_text

# Choices, each several times what LeRobot's repository needs.
MAX_ENTRIES, MAX_PATH = 20_000, 400
MAX_ARCHIVE_BYTES, MAX_UNPACKED_BYTES = 128 << 20, 256 << 20
MAX_FILE_BYTES, MAX_TEXT_BYTES = 512 << 10, 24 << 20

CODE = (".py", ".pyi", ".c", ".cc", ".cpp", ".h", ".hpp", ".ino", ".rs", ".go", ".js", ".ts", ".proto")
_PROSE = (".md", ".rst", ".txt", ".toml", ".cfg", ".xml")
_NAMED = ("METADATA", "PKG-INFO", "README", "package.json")
_NOT_THE_SDK = ("__pycache__", "node_modules", "site-packages", "venv")
_NARROW = "Give the folder that holds only the SDK's source."
_UNPACKERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_DAMAGE = (OSError, EOFError, ValueError, RuntimeError, zlib.error, lzma.LZMAError)


class SourceFiles:
    """`texts` maps each path to its text. `passed_over` counts those that were too large, or links."""

    def __init__(self, label: str) -> None:
        self.texts: dict[str, str] = {}
        self.passed_over = 0
        self._label, self._entries, self._bytes = printable(label, 200), 0, 0

    def add_path(self, path: Path) -> None:
        """A folder, a source file or an archive."""
        with os_errors(f"{self._label} cannot be read", "Check that you may read it."):
            if path.is_dir():
                self.add_folder(path)
            elif not path.is_file():
                raise self._refusal("is a pipe, socket or device. Give a folder, a file or an archive.")
            elif _wanted(path.name):
                self.add_file(path.resolve(), path.name)
            else:
                self._add_archive(path)

    def add_folder(self, folder: Path, under: str = "") -> None:
        for path in sorted(folder.iterdir()):
            if path.is_symlink() or not path.is_dir():
                self.add_file(path, under + path.name)
            elif not _foreign(path.name):
                self._count(under + path.name)
                self.add_folder(path, f"{under}{path.name}/")

    def add_file(self, path: Path, name: str) -> None:
        found = path.lstat()
        self._add(name, found.st_size, stat.S_ISREG(found.st_mode), lambda: path.open("rb"))

    def _add_tar(self, stream: IO[bytes]) -> None:
        metered = cast("IO[bytes]", _Metered(stream, self._refusal))
        with self._intact(), tarfile.open(fileobj=metered, mode="r|") as archive:
            for member in archive:
                opened = cast("Callable[[], IO[bytes]]", partial(archive.extractfile, member))
                self._add(member.name, member.size, member.isreg(), opened)

    def _add_archive(self, path: Path) -> None:
        if path.stat().st_size > MAX_ARCHIVE_BYTES:
            raise self._refusal(f"is over {MAX_ARCHIVE_BYTES >> 20} MiB. {_NARROW}")
        with path.open("rb") as file:
            start = file.read(8)
        if not start.startswith(b"PK"):
            unpack = next((it for magic, it in _UNPACKERS.items() if start.startswith(magic)), open)
            with unpack(path, "rb") as stream:
                self._add_tar(stream)
            return
        with self._intact(), zipfile.ZipFile(path) as archive:
            for item in archive.infolist():
                # Only these two methods are unpacked a bounded piece at a time.
                bounded = item.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
                plain = bounded and not item.is_dir() and not stat.S_ISLNK(item.external_attr >> 16)
                self._add(item.filename, item.file_size, plain, partial(archive.open, item))

    def _add(self, name: str, size: int, plain: bool, opened: Callable[[], IO[bytes]]) -> None:
        self._count(name)
        path = PurePosixPath(name.replace("\\", "/"))
        if path.is_absolute() or ".." in path.parts:
            raise self._refusal(f'holds "{printable(name)}", which points outside it. Do not trust it.')
        if not _wanted(path.name) or any(map(_foreign, path.parts)):
            return
        if not plain or size > MAX_FILE_BYTES:
            self.passed_over += 1
            return
        with opened() as file:
            data = file.read(MAX_FILE_BYTES)
        self._bytes += len(data)
        if self._bytes > MAX_TEXT_BYTES:
            raise self._refusal(f"has over {MAX_TEXT_BYTES >> 20} MiB of text. {_NARROW}")
        self.texts[printable(os.fspath(path), MAX_PATH)] = decode_text(data, "replace")

    def _count(self, name: str) -> None:
        self._entries += 1
        if self._entries > MAX_ENTRIES:
            raise self._refusal(f"has over {MAX_ENTRIES} entries. {_NARROW}")
        if len(name) > MAX_PATH:
            raise self._refusal(f"has a path of over {MAX_PATH} characters. {_NARROW}")

    @contextmanager
    def _intact(self) -> Iterator[None]:
        try:
            yield
        except (*_DAMAGE, tarfile.TarError, zipfile.BadZipFile):
            raise self._refusal(
                "is not source code, nor a whole zip, wheel or tar archive. Unpack it, and give the folder."
            ) from None

    def _refusal(self, fault: str) -> SetupError:
        return SetupError(f"{self._label} {fault}")


class _Metered:
    """Counts all that is unpacked, since a tar's headers can be as large as its files."""

    def __init__(self, stream: IO[bytes], refusal: Callable[[str], SetupError]) -> None:
        self._stream, self._refusal, self._bytes = stream, refusal, 0

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        self._bytes += len(data)
        if self._bytes > MAX_UNPACKED_BYTES:
            raise self._refusal(f"unpacks to over {MAX_UNPACKED_BYTES >> 20} MiB. {_NARROW}")
        return data


def _wanted(name: str) -> bool:
    return name.lower().endswith((*CODE, *_PROSE)) or name in _NAMED


def _foreign(name: str) -> bool:
    """Hidden files are left out too: they are where keys are kept."""
    return name.startswith(".") or name in _NOT_THE_SDK
