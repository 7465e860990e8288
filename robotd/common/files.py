"""The one reader for owners' JSON and TOML files, and a write that survives a power cut.

A typo must never lift a limit, so whatever is unknown, repeated or not a plain finite number is an error.
"""

import contextlib
import json
import os
import re
import stat
from bisect import bisect_left
from pathlib import Path
from typing import Literal, TypeVar

from robotd.common import strict_json
from robotd.common.errors import SetupError
from robotd.common.schema import Mismatch, conform, printable
from robotd.common.text import decode_text

T = TypeVar("T")
Format = Literal["json", "toml"]

MAX_BYTES = 1 << 20  # A choice: a grant with all 256 keep-outs is under a tenth of this.
# Choices. Quoting a faulty line of TOML costs a dozen parses, and a caller's text is read on the event loop.
_QUOTED_FILE_CHARS, _QUOTED_TEXT_CHARS = 64 << 10, 4 << 10

# tomllib's time and memory grow with the square of a dotted key's length, so it must never see a long one.
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_DEEP_KEY = rf"(?m)(?:^|[{{,\[])[ \t]*+(?:{_KEY_PART}[ \t]*+\.[ \t]*+){{{strict_json.MAX_DEPTH + 1}}}"


def load(path: str | os.PathLike[str], type: type[T], what: str) -> T:
    """Read a JSON or TOML file as `type`. `what` says what the file is for, such as "grant"."""
    label = describe(what, path)
    text = _decode(_read(path, label), label)
    suffix = Path(path).suffix.lower()
    is_json = suffix == ".json" or (suffix != ".toml" and text.lstrip().startswith("{"))
    return convert(_parse(text, "json" if is_json else "toml", label, _QUOTED_FILE_CHARS), type, label)


def read_text(path: str | os.PathLike[str], what: str) -> str:
    """A file that is plain text, such as a token, with every line ending as a line feed."""
    label = describe(what, path)
    return _decode(_read(path, label), label)


def parse(data: bytes, format: Format, type: type[T], what: str) -> T:
    """Read a document that is already in memory. Messages begin with `what`."""
    return convert(_parse(_decode(data, what), format, what, _QUOTED_TEXT_CHARS), type, what)


def convert(document: object, type: type[T], what: str, key: str = "") -> T:
    """Check decoded JSON or TOML by the same rules as a file. `key` is its place in a larger document."""
    try:
        strict_json.check(document, key=key)
        return conform(_plain(document), type, key)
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
    sync(target.parent)


def sync(path: Path) -> None:
    """Wait until a file's contents, or a folder's names, are on the disk. Raises OSError."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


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


def _parse(text: str, format: Format, label: str, quoted_chars: int) -> object:
    if not text.strip():
        raise SetupError(f"{label} is empty. Fill it in, or restore it from a copy.")
    try:
        return strict_json.loads(text) if format == "json" else _parse_toml(text)
    except Mismatch as error:
        raise SetupError(f"{label}: {error}") from None
    except json.JSONDecodeError as error:
        usual = "JSON needs double quotes, and allows no comments or trailing commas."
        fault = _near(text.split("\n")[error.lineno - 1], error.colno, usual)
        raise SetupError(
            f"{label} is not valid JSON: {error.msg}: line {error.lineno} column {error.colno}{fault}"
        ) from None
    except ValueError as error:
        raise SetupError(f"{label} is not valid TOML: {_toml_fault(error, text, quoted_chars)}") from None


def _parse_toml(text: str) -> object:
    import tomllib

    if re.search(_DEEP_KEY, text):
        raise strict_json.TooDeep
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise strict_json.TooDeep from None


def _toml_fault(error: ValueError, text: str, quoted_chars: int) -> str:
    """tomllib's error has no attribute for its place, so the line is the first with which it appears."""
    import tomllib

    def fault(part: str) -> str | None:
        try:
            tomllib.loads(part)
        except (ValueError, RecursionError) as found:
            return str(found)
        return None

    if not isinstance(error, tomllib.TOMLDecodeError):
        return "a number has thousands of digits. Shorten it."
    reason, advice = printable(str(error), 200), "Correct that line; text needs quotes around it."
    if len(text) > quoted_chars:
        return f"{reason}. {advice}"
    if fault(f"{text}\n='''" + '"""') != str(error):  # what follows the end changes only a fault at the end
        return f"{reason}. Check that the file is complete."
    lines = [f"{line}\n" for line in text.split("\n")]
    at = bisect_left(range(len(lines) - 1), True, key=lambda n: fault("".join(lines[: n + 1])) == str(error))
    if not fault("".join(lines[:at])) and not fault(lines[at]):
        advice = "That key is given twice; keep one."
    return reason + _near(lines[at], 0, advice)


def _near(line: str, column: int, advice: str) -> str:
    """Quotes the place, with `advice` unless it shows one of the usual marks of pasted text."""
    near = line[max(0, column - 40) :][:80].strip()
    if re.search("[\u2018\u2019\u201c\u201d]", near):
        advice = "Replace the curly quotes with straight ones."
    elif "\xa0" in near:
        advice = "Replace the non-breaking space, shown as \\xa0, with an ordinary one."
    elif near.startswith("```"):
        advice = "Remove the Markdown fence lines."
    return f", near `{printable(near, 120)}`. {advice}"


def _plain(value: object) -> object:
    """A copy with lists for tuples, and with 2.0 as 2, since many tools write counts so."""
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1 << 53 else value
