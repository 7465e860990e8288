"""What a caller may name as a picture or a video: a web address, its bytes, or a file of the media folder."""

import asyncio
import base64
import os
import re
import stat
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO, Literal, TypeVar

from robotd.common.errors import Refusal
from robotd.common.network import is_web_address
from robotd.common.schema import printable

Medium = Literal["image", "video"]
T = TypeVar("T")

MAX_ADDRESS = 2048
_DEADLINE_S = 5.0
# Judged by the first bytes, never by the name. SVG is left out, since it is a document with scripts.
_TYPES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "video/mp4": rb"....ftyp",
    "video/webm": rb"\x1a\x45\xdf\xa3",
}
_FORMATS = {"image": "a PNG, JPEG, GIF or WebP picture", "video": "an MP4 or WebM video"}
_HEAD_BYTES = 16

_thread = ThreadPoolExecutor(1, "screen")


async def work(function: Callable[[], T]) -> T:
    """Off the event loop, where a slow card would delay a stop. Raises Refusal."""
    try:
        async with asyncio.timeout(_DEADLINE_S):
            return await asyncio.get_running_loop().run_in_executor(_thread, function)
    except TimeoutError:
        detail = f"The screen's work took over {_DEADLINE_S:g} s. Check the media folder's disk."
        raise Refusal("display.busy", detail) from None


@dataclass(frozen=True)
class Sent:
    type: str
    data: bytes

    @property
    def size(self) -> int:
        return len(self.data)

    async def read(self, offset: int, count: int) -> bytes:
        return self.data[offset : offset + count]


@dataclass(frozen=True)
class Stored:
    type: str
    size: int
    folder: str
    name: str

    async def read(self, offset: int, count: int) -> bytes:
        """The name may lead elsewhere by now, so each read is confined afresh. Raises Refusal."""
        return await work(lambda: _read(self.folder, self.name, offset, count)[0])


Media = Sent | Stored


async def find(source: str, medium: Medium, folder: str | None) -> str | Media:
    """A web address stays one, for the screen to fetch. Raises Refusal."""
    if source[:5].lower() == "data:":
        data = _decode(source)
        return Sent(_type(data, medium, "The data"), data)
    if re.match(r"[A-Za-z][\w+.-]{0,30}://", source):
        return web_address(source)
    if folder is None:
        raise _no_file("This robot has no media folder. The owner can name one under [display]")
    head, size = await work(partial(_read, folder, source, 0, _HEAD_BYTES))
    return Stored(_type(head, medium, f'"{printable(source)}"'), size, folder, source)


def web_address(text: str) -> str:
    """Raises Refusal."""
    plain = len(text) <= MAX_ADDRESS and text.isprintable() and not re.search(r"[\s\\]", text)
    if not (plain and is_web_address(text)):
        raise Refusal(
            "display.source",
            f'"{printable(text)}" is not a web address. Nothing was shown. Give http:// or https:// and a '
            f"host, with no spaces, user or password, in at most {MAX_ADDRESS} characters.",
        )
    return text


def _decode(source: str) -> bytes:
    header, _, payload = source.partition(",")
    try:
        if not header.lower().endswith(";base64"):
            raise ValueError
        return base64.b64decode(payload, validate=True)
    except ValueError:
        detail = "The data is not base64. Nothing was shown. Send data:image/jpeg;base64, and the bytes."
        raise Refusal("display.source", detail) from None


def _type(data: bytes, medium: Medium, what: str) -> str:
    for name, signature in _TYPES.items():
        if name.startswith(medium) and re.match(signature, data, re.DOTALL):
            return name
    raise Refusal("display.format", f"{what} is not {_FORMATS[medium]}. Nothing was shown. Convert it.")


def _read(folder: str, name: str, offset: int, count: int) -> tuple[bytes, int]:
    """Those bytes, and the file's size. What is absent and what is outside get the same answer."""
    try:
        with _open_inside(Path(folder).resolve(), name) as file:
            return os.pread(file.fileno(), count, offset), os.fstat(file.fileno()).st_size
    except (OSError, ValueError, RuntimeError):
        raise _no_file(f'The media folder has no file "{printable(name)}" that robotd can read') from None


def _open_inside(folder: Path, name: str) -> BinaryIO:
    # O_PATH opens no device or pipe, and pins the file, so a link cannot be swapped after the check.
    found = os.open(folder / name, os.O_PATH)
    try:
        pinned = Path(f"/proc/self/fd/{found}")
        if not (stat.S_ISREG(os.fstat(found).st_mode) and pinned.readlink().is_relative_to(folder)):
            raise FileNotFoundError
        return pinned.open("rb", buffering=0)
    finally:
        os.close(found)


def _no_file(fact: str) -> Refusal:
    return Refusal("display.no_file", f"{fact}. Nothing was shown. A web address or a data: URL also works.")
