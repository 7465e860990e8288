"""What the TOML files that each declare a skill have in common: recipes and lookups."""

import hashlib
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol, TypeVar

from robotd.common import files
from robotd.common.arguments import Parameter, check_parameter
from robotd.common.errors import SetupError
from robotd.common.schema import Mismatch, child, printable

# Choices. They bound what a folder can cost the gateway, and what a person must read.
MAX_FILES = 128
MAX_PARAMETERS = 16

NAME = r"[a-z][a-z0-9_]{0,39}"
RESERVED = ("wait", "dry_run")


class Named(Protocol):
    @property
    def name(self) -> str: ...


N = TypeVar("N", bound=Named)


class Unresolved(Exception):
    """A reference to something that is not known, or not yet."""


def parse(text: str, label: str, type: type[N], check: Callable[[N], None], max_bytes: int, advice: str) -> N:
    """Raises SetupError, also for a Mismatch from `check`. `advice` is for a file that is too large."""
    data = text.encode(errors="replace")
    if len(data) > max_bytes:
        raise SetupError(f"{label} is larger than {max_bytes >> 10} KiB. {advice}")
    item = files.parse(data, "toml", type, label)
    try:
        check(item)
    except Mismatch as error:
        raise SetupError(f"{label}: {error}") from None
    return item


def check_heading(name: str, summary: str, parameters: Mapping[str, Parameter]) -> None:
    """What every skill that comes from a file begins with. Raises Mismatch."""
    check_name(name, "name")
    # Joiners and the non-breaking space are ordinary in emoji, Persian and French.
    if not re.sub("[\xa0\u200c\u200d]", " ", summary).isprintable():
        raise Mismatch("`summary` has a line break or a control character. Write it as one line.")
    for key, parameter in parameters.items():
        check_name(key, child("parameters", key))
        check_parameter(parameter, child("parameters", key))


def check_name(name: str, key: str) -> None:
    """Raises Mismatch."""
    if not re.fullmatch(NAME, name) or name in RESERVED:
        raise Mismatch(
            f'`{key}` names "{printable(name)}". Use up to 40 lower-case letters, digits and underscores, '
            "beginning with a letter, and neither `wait` nor `dry_run`."
        )


def digest(text: str) -> str:
    """Names one edition of a file, in replies and in the trail."""
    plain = re.sub(r"\r\n?", "\n", text.lstrip("\ufeff"))
    return hashlib.sha256(plain.encode(errors="replace")).hexdigest()[:32]


def read_folder(
    folder: Path, kind: str, parse: Callable[[str, str], N], taken: Callable[[str], bool]
) -> tuple[dict[str, tuple[N, str]], list[str]]:
    """Each good file of this `kind` with its text, by name, and a sentence for each that is left out."""
    found: dict[str, tuple[N, str]] = {}
    try:
        paths = sorted(it for it in folder.iterdir() if it.suffix.lower() == ".toml" and it.name[0] != ".")
    except FileNotFoundError:
        return {}, []
    except OSError as error:
        if not os.path.exists(folder):  # noqa: PTH110 - it is inside a state folder that is closed to us
            return {}, []
        return {}, [
            f"{files.describe(f'`{kind}s`', folder)} cannot be read: {error.strerror}. Name a folder."
        ]
    problems = [f"only the first {MAX_FILES} {kind}s are read. Remove some."] * (len(paths) > MAX_FILES)
    for path in paths[:MAX_FILES]:
        label = files.describe(kind, path)
        try:
            text = files.read_text(path, kind)
            item = parse(text, label)
        except SetupError as error:
            problems.append(str(error))
            continue
        if path.name != f"{item.name}.toml":
            problems.append(f"{label} is named `{item.name}` inside. Call the file {item.name}.toml.")
        elif taken(item.name):
            problems.append(f"{kind} {item.name} has the name of another skill. Rename it.")
        else:
            found[item.name] = item, text
    return found, problems


def item_at(within: Any, path: str) -> Any:
    """The item at a path such as `grasps.0.pitch`. Raises Unresolved."""
    for part in path.split("."):
        if isinstance(within, Mapping) and part in within:
            within = within[part]
        elif isinstance(within, list | tuple) and part.isdecimal() and int(part) < len(within):
            within = within[int(part)]
        else:
            raise Unresolved(f"there is no `{printable(path)}`")
    return within
