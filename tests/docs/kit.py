"""The examples in the docs.

A user's `sh` and `python` blocks run against the simulator, unless the word `no-run` follows the language.
An `sh` block needs no such mark if it plainly cannot run there: see `runs`.
"""

import re
import shlex
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
USER_PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("docs/features/*.md"))]
SIMULATOR = r"(?:localhost|127\.0\.0\.1):8900"

_PROGRAMS = {"robotd", "curl", "echo", "printf", "cat"}
# Those that end by themselves, and reach nothing but the simulator and the current folder.
_COMMANDS = re.compile(
    r"(stop|status|reset|enable|disable|pose|park|pair|skills|call|do|grant|token|approval|recipe|lookup|trail"
    r"|inspect|a2a card|calibrate (board|card|marker)|driver (list|new|test)|policy list)\b"
)
_NOT_HERE = re.compile(rf"\b[A-Z]{{2,}}\b|/dev/|/etc/|://(?!{SIMULATOR})|localhost:(?!8900)")


class Block(NamedTuple):
    line: int
    language: str
    marked: bool
    text: str


class Command(NamedTuple):
    """`remarks` are the comments on it and under it."""

    text: str
    remarks: str


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def inline(page):
    return [child for token in tokens(page) for child in token.children or ()]


def blocks(page, *languages):
    fences = [(it, it.info.split()) for it in tokens(page) if it.type == "fence" and it.info]
    found = [Block(it.map[0] + 1, info[0], "no-run" in info, it.content) for it, info in fences]
    return [block for block in found if block.language in languages]


def commands(block):
    found, pending = [], ""
    for line in block.text.replace("\\\n", " ").splitlines():
        if line.startswith("#") and found and not pending:
            found[-1] = found[-1]._replace(remarks=f"{found[-1].remarks}\n{line}")
            continue
        pending += line + "\n"
        try:
            words = shlex.split(pending, comments=True)
        except ValueError:  # a quotation goes on in the next line
            continue
        if words:
            text, _, remarks = pending.strip().partition("  # ")
            found.append(Command(text.strip(), remarks))
        pending = ""
    assert not pending, f"Line {block.line}: a quotation is never closed."
    return found


def programs(text):
    """The words of each program in a line of shell, without its redirections."""
    lexer = shlex.shlex(text, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    for between, group in groupby(lexer, lambda word: word in ("&&", "||", "|", ";", "&")):
        words = list(group)
        if not between:
            yield words[: next((at for at, word in enumerate(words) if word in (">", ">>", "<")), None)]


def runs(block):
    """A block of shell cannot run if it has a placeholder, a device, another host or another program."""
    if block.marked or block.language == "python":
        return not block.marked
    for command in commands(block):
        for program, *words in programs(command.text):
            if program not in _PROGRAMS or _NOT_HERE.search(" ".join(words).replace("-X POST", "")):
                return False
            if program == "robotd" and not _COMMANDS.match(" ".join(words)):
                return False
            if program == "curl" and not re.search(SIMULATOR, command.text):
                return False
    return True


def file_name(block):
    """An example that begins with `# NAME.toml` is that file."""
    found = re.match(r"# ([\w-]+\.toml)\n", block.text)
    return found and found[1]
