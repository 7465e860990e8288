"""The form of every workspace file (version 1): YAML front matter, prose and fenced YAML.

The YAML is JSON's data and no more. There are no anchors or tags, and `no` or `010` is text.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, TypeVar

import yaml
from markdown_it import MarkdownIt

from robotd.common.schema import Mismatch, child, conform, printable
from robotd.common.text import decode_text

T = TypeVar("T")

VERSION = 1
MAX_DEPTH = 16  # A choice: an action's deepest argument is at 5.

# Without lists, quotes or HTML, so that no prose can hide a block. `code` keeps an indented fence as prose.
_MARKDOWN = MarkdownIt("zero").enable(["code", "fence"]).disable("inline")
_KEY = re.compile(r" {0,3}(\w++):")
_NUMBER = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}


class FileError(Exception):
    """Why a file cannot be used."""

    def __init__(self, detail: str, line: int | None = None, code: str = "workspace.malformed") -> None:
        super().__init__(detail)
        self.detail, self.line, self.code = detail, line, code


@dataclass(frozen=True)
class Block:
    """`lines` gives the file's line for each key path in `value`, such as `pending[0].skill`."""

    value: Any
    lines: Mapping[str, int]

    def as_type(self, shape: type[T]) -> T:
        """Raises FileError."""
        try:
            return conform({} if self.value is None else self.value, shape)
        except Mismatch as error:
            raise FileError(str(error), self.line_of(error.key)) from None

    def line_of(self, key: str) -> int:
        while key not in self.lines:
            key = key[: max(key.rfind("."), key.rfind("["), 0)]
        return self.lines[key]


@dataclass(frozen=True)
class Document:
    """`unread` holds each fenced block that is not marked as YAML, with its line.

    `stray` gives the line of each word that begins a line of prose as a key would.
    """

    front: Block
    prose: str
    blocks: list[Block]
    unread: list[tuple[int, str]]
    stray: dict[str, int]

    def forbid_stray(self, keys: Iterable[str]) -> None:
        """Raises FileError for one of these in the prose or the front matter, where it would be ignored."""
        for key in keys:
            if line := self.stray.get(key) or self.front.lines.get(key):
                raise FileError(f"`{key}` has no effect here. Move it into a ```yaml block.", line)


def parse(data: bytes) -> Document:
    """Raises FileError. A block counts only once its fence is closed, so half a number is never read."""
    lines = _decode(data).split("\n")
    if lines[0].rstrip() != "---":
        raise FileError(
            f"It must begin with front matter: `---`, `version: {VERSION}` and `---`, a line each.", 1
        )
    end = next((at for at in range(1, len(lines)) if lines[at].rstrip() == "---"), None)
    if end is None:
        raise FileError("The front matter is never closed. If the file is whole, end it with `---`.", 1)
    front = _load(lines[1:end], 2)
    version = front.value.get("version") if isinstance(front.value, dict) else None
    if type(version) is not int or version != VERSION:
        detail = f"The front matter must say `version: {VERSION}`, which is the one that this robotd reads."
        raise FileError(detail, front.line_of("version"))

    blocks, unread = [], []
    prose = dict(enumerate(lines[end + 1 :], end + 2))
    for language, opened, closed in _fences(prose.values(), end + 2):
        inside = [prose.pop(number) for number in range(opened, closed + 1)][1:-1]
        if language in ("yaml", "yml"):
            blocks.append(_load(inside, opened + 1))
        else:
            unread.append((opened, "\n".join(inside)))
    stray = {key[1]: number for number, line in prose.items() if (key := _KEY.match(line))}
    return Document(front, "\n".join(prose.values()).strip(), blocks, unread, stray)


def render(front: Mapping[str, Any], *parts: str | Mapping[str, Any]) -> str:
    """Each part is a paragraph of prose, or else a block."""
    body = [part if isinstance(part, str) else f"```yaml\n{dump(part)}```" for part in parts]
    return f"---\n{dump({'version': VERSION, **front}, flow=False)}---\n\n" + "\n\n".join(body) + "\n"


def dump(value: Mapping[str, Any], flow: bool | None = None) -> str:
    return yaml.dump(
        value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 30, default_flow_style=flow
    )


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def text(self, text: str) -> yaml.ScalarNode:
        """Text stays on one line, so that nothing which the robot has read can close a fence."""
        plain = text.isprintable() and _scalar(text) is text and not text.startswith("~")
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if plain else '"')


_Dumper.add_representer(str, _Dumper.text)


def _decode(data: bytes) -> str:
    try:
        return decode_text(data)
    except UnicodeDecodeError as error:
        raise FileError(
            "This is not UTF-8 text. Save it as UTF-8.", data.count(b"\n", 0, error.start) + 1
        ) from None


def _fences(lines: Iterable[str], first: int) -> Iterator[tuple[str, int, int]]:
    """Each fenced block's language, and the lines that open and close it. Raises FileError."""
    for token in _MARKDOWN.parse("".join(f"{_as_commonmark(line)}\n" for line in lines)):
        if token.type == "fence" and token.map:
            opened, closed = first + token.map[0], first + token.map[1] - 1
            # CommonMark lets the end of the file close a block, whose last line is then its content.
            if token.content.count("\n") == closed - opened:
                advice = f"If the file is whole, end it with a line of {token.markup[:9]}."
                raise FileError(f"This block is never closed. {advice}", opened)
            yield "".join(token.info.lower().split()[:1]), opened, closed


def _as_commonmark(line: str) -> str:
    """Here no fence has a backtick after it, and a pasted non-breaking space does not keep one open."""
    return "" if "`" in line.lstrip(" ").lstrip("`") else re.split(r"[^\S \t]", line, maxsplit=1)[0]


def _load(lines: list[str], first: int) -> Block:
    try:
        return _BlockReader("\n".join(lines), first).read()
    except yaml.MarkedYAMLError as error:
        at = min(error.problem_mark.line if error.problem_mark else 0, max(len(lines) - 1, 0))
        hint = " Indent with spaces, not tabs." * ("\t" in lines[at])
        raise FileError(
            f"This is not valid YAML: {printable(str(error.problem), 200)}.{hint}", first + at
        ) from None
    except yaml.reader.ReaderError:
        at = next((at for at, line in enumerate(lines) if not line.replace("\t", " ").isprintable()), 0)
        raise FileError("This line has a control character. Remove it.", first + at) from None


class _BlockReader:
    """Builds a value from the parser's events. `first` is the file's line on which `text` begins."""

    def __init__(self, text: str, first: int) -> None:
        self._events: Iterator[Any] = yaml.parse(text, yaml.CSafeLoader)
        self._first, self._lines = first, {"": first}

    def read(self) -> Block:
        next(self._events)
        if not isinstance(next(self._events), yaml.DocumentStartEvent):
            return Block(None, self._lines)
        value = self._value(next(self._events), "", 1)
        next(self._events)
        if isinstance(more := next(self._events), yaml.DocumentStartEvent):
            raise FileError("A block holds one YAML document. Remove this `---`.", self._line(more))
        return Block(value, self._lines)

    def _value(self, event: Any, key: str, depth: int) -> Any:
        line = self._line(event)
        self._lines.setdefault(key, line)
        if event.anchor or event.tag:
            detail = "Anchors, aliases and tags are not read. Write the value out, or put it in quotes."
            raise FileError(detail, line)
        if isinstance(event, yaml.ScalarEvent):
            return event.value if event.style else _scalar(event.value)
        if depth > MAX_DEPTH:
            raise FileError(f"This is nested more than {MAX_DEPTH} levels deep. Flatten it.", line)
        members = takewhile(lambda it: not isinstance(it, yaml.CollectionEndEvent), self._events)
        if isinstance(event, yaml.SequenceStartEvent):
            return [self._value(item, child(key, index), depth + 1) for index, item in enumerate(members)]
        table: dict[str, Any] = {}
        for name in members:
            if not isinstance(name, yaml.ScalarEvent) or name.anchor or name.tag:
                raise FileError("A key must be plain text.", self._line(name))
            if name.value in table:
                raise FileError(f"`{printable(name.value)}` is given twice. Keep one.", self._line(name))
            self._lines[child(key, name.value)] = self._line(name)
            table[name.value] = self._value(next(self._events), child(key, name.value), depth + 1)
        return table

    def _line(self, event: Any) -> int:
        return self._first + int(event.start_mark.line)


def _scalar(text: str) -> object:
    if _NUMBER.fullmatch(text):
        return int(text) if text.lstrip("+-").isdigit() and len(text) < 19 else float(text)
    return _WORDS.get(text.lower(), text)
