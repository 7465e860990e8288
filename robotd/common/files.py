"""The one reader for owners' JSON and TOML files, and a write that survives a power cut.

A typo must never lift a limit, so whatever is unknown, repeated or not a plain finite number is an error.
"""

import contextlib
import json
import math
import os
import re
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, TypeVar

from robotd.common.errors import SetupError
from robotd.common.schema import Mismatch, child, conform, printable
from robotd.common.text import decode_text

T = TypeVar("T")
Format = Literal["json", "toml"]

MAX_BYTES = 1 << 20  # A choice: a grant with all 256 keep-outs is under a tenth of this.
MAX_DEPTH = 32  # A choice: our deepest format has 6 levels.
_TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep. Check that it is the right file."

# tomllib's time and memory grow with the square of a dotted key's length, so it must never see a long one.
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_DEEP_KEY = rf"(?m)(?:^|[{{,\[])[ \t]*+(?:{_KEY_PART}[ \t]*+\.[ \t]*+){{{MAX_DEPTH + 1}}}"


def load(path: str | os.PathLike[str], type: type[T], what: str) -> T:
    """Read a JSON or TOML file as `type`. `what` says what the file is for, such as "grant"."""
    label = describe(what, path)
    text = _decode(_read(path, label), label)
    suffix = Path(path).suffix.lower()
    is_json = suffix == ".json" or (suffix != ".toml" and text.lstrip().startswith("{"))
    return convert(_parse(text, "json" if is_json else "toml", label), type, label)


def read_text(path: str | os.PathLike[str], what: str) -> str:
    """A file that is plain text, such as a token, with every line ending as a line feed."""
    label = describe(what, path)
    return _decode(_read(path, label), label)


def parse(data: bytes, format: Format, type: type[T], what: str) -> T:
    """Read a document that is already in memory. Messages begin with `what`."""
    return convert(_parse(_decode(data, what), format, what), type, what)


def convert(document: object, type: type[T], what: str, key: str = "") -> T:
    """Check decoded JSON or TOML by the same rules as a file. `key` is its place in a larger document."""
    try:
        return conform(_plain(document, key, None, 1), type, key)
    except Mismatch as error:
        raise SetupError(f"{what}: {error}") from None


def describe(what: str, path: str | os.PathLike[str]) -> str:
    """How messages name a file."""
    return f"{what} {printable(os.fspath(path), 400)}"


def resolve(text: str, folder: str | os.PathLike[str], what: str) -> Path:
    """A path as an owner wrote it in a file: `~` is home, and a relative one starts at `folder`."""
    if not text.strip() or "\0" in text:
        raise SetupError(f'{what} is "{printable(text)}", which is not a path. Give a path.')
    try:
        return (Path(folder) / Path(text).expanduser()).absolute()
    except RuntimeError:
        raise SetupError(f'{what}: "{printable(text)}" names an unknown home. Give the full path.') from None


def write_atomic(path: str | os.PathLike[str], data: bytes, mode: int = 0o600) -> None:
    """Replace a file so that a power cut leaves the old contents or the new. Raises OSError."""
    target = Path(path)
    scratch = target.with_name(f".{target.name[:100]}.{os.urandom(6).hex()}.tmp")
    try:
        with os.fdopen(os.open(scratch, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            os.fchmod(file.fileno(), mode)
            os.fsync(file.fileno())
        scratch.replace(target)
    except BaseException:
        with contextlib.suppress(OSError):
            scratch.unlink()
        raise
    folder = os.open(target.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def _read(path: str | os.PathLike[str], label: str) -> bytes:
    try:
        # Looked at before it is opened: opening a FIFO blocks, and opening a serial port disturbs it.
        kind = Path(path).stat().st_mode
        if stat.S_ISDIR(kind):
            raise SetupError(f"{label} is a folder. Name the file itself.")
        if not stat.S_ISREG(kind):
            raise SetupError(f"{label} is a pipe, socket or device. Name an ordinary file.")
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
            return file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise SetupError(f"{label} does not exist. Create it, or correct the path.") from None
    except OSError as error:
        raise SetupError(
            f"{label} cannot be read: {error.strerror}. Check the path, and that this user may read it."
        ) from None
    except ValueError:
        raise SetupError(f"{label} is not a usable path. Correct it.") from None


def _decode(data: bytes, label: str) -> str:
    if len(data) > MAX_BYTES:
        raise SetupError(f"{label} is larger than 1 MiB. Check that it is the right file.")
    try:
        return decode_text(data)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SetupError(f"{label} is not UTF-8 text (see line {line}). Save it as UTF-8.") from None


def _parse(text: str, format: Format, label: str) -> object:
    if not text.strip():
        raise SetupError(f"{label} is empty. Fill it in, or restore it from a copy.")
    try:
        if format == "json":
            return json.loads(text, object_pairs_hook=_without_repeats)
        if re.search(_DEEP_KEY, text):
            raise SetupError(f"{label} {_TOO_DEEP}")
        import tomllib

        return tomllib.loads(text)
    except RecursionError:
        raise SetupError(f"{label} {_TOO_DEEP}") from None
    except Mismatch as error:
        raise SetupError(f"{label}: {error}") from None
    except ValueError as error:
        raise SetupError(f"{label} is not valid {format.upper()}: {_syntax_fault(error, text)}") from None


def _syntax_fault(error: ValueError, text: str) -> str:
    reason = str(error)
    if "integer string conversion" in reason:
        return "a number has thousands of digits. Shorten it."
    place = re.search(r"line (\d+),? column (\d+)", reason)
    reason = printable(re.sub(r" \(char \d+\)", "", reason), 200)
    if not place:
        return f"{reason}. Check that the file is complete."
    start = max(0, int(place[2]) - 40)
    near = text.split("\n")[int(place[1]) - 1][start : start + 80].strip()
    if re.search("[\u2018\u2019\u201c\u201d]", near):
        advice = "Replace the curly quotes with straight ones."
    elif "\xa0" in near:
        advice = "Replace the non-breaking space, shown as \\xa0, with an ordinary one."
    elif near.startswith("```"):
        advice = "Remove the Markdown fence lines."
    elif "Cannot overwrite" in reason or "twice" in reason:
        advice = "That key is given twice; keep one."
    elif isinstance(error, json.JSONDecodeError):
        advice = "JSON needs double quotes, and allows no comments or trailing commas."
    else:
        advice = "Correct that line; text needs quotes around it."
    return f"{reason}, near `{printable(near, 120)}`. {advice}"


def _without_repeats(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise Mismatch(f"the key `{printable(key)}` is given twice. Keep one.")
        table[key] = value
    return table


def _plain(value: object, key: str, name: object, depth: int) -> object:
    """A checked copy of the item `name` below `key`, with 2.0 as 2, since many tools write counts so."""
    if fault := _fault(name) or _fault(value):
        raise Mismatch(f"it {fault}" if name is None else f"`{child(key, name)}` {fault}")
    if isinstance(value, float) and value.is_integer() and abs(value) < 1 << 53:
        return int(value)
    if not isinstance(value, dict | list | tuple):
        return value
    if depth > MAX_DEPTH:
        raise Mismatch(f"it {_TOO_DEEP}")
    key = key if name is None else child(key, name)
    if isinstance(value, dict):
        return {inner: _plain(item, key, inner, depth + 1) for inner, item in value.items()}
    return [_plain(item, key, index, depth + 1) for index, item in enumerate(value)]


def _fault(value: object) -> str | None:
    if isinstance(value, float) and not math.isfinite(value):
        return f"is {value}. Give a finite number."
    if isinstance(value, int) and abs(value) >= 1 << 63:
        return "is too large a number. Give a smaller one."
    if isinstance(value, str) and not value.isascii() and re.search("[\ud800-\udfff]", value):
        return "holds a broken Unicode escape. Retype it."
    return None
