"""The page of codes. The source says which there are, and codes.toml what they mean."""

import ast
import tomllib
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from re import fullmatch

from docs.generate.markdown import require_same, table

_ROOT = Path(__file__).parents[2]
# The doctor's codes and the workspace's are on their own pages, with what to do about each.
_ELSEWHERE = ("robotd/setup/*", "robotd/apps/workspace/*")
_CARRIERS = {"Refusal", "Refused", "Rejected", "Unidentified", "Cause", "RobotError", "report_failure"}
_INTRODUCTION = """\
Every refusal, failure and stop has a `code` that does not change, and a `detail` in words that may. \
Match on the code. "Usually" says how the code comes:

- An *outcome* of an action: `denied`, `stalled`, `timeout` or `killed`. A motion that a stop ends is \
`killed` with that stop's code.
- An *HTTP status*, for a request that was turned away with `{error, code, detail}`. Nothing has moved. \
A 429 has `Retry-After`.
- *No reading*: a reading answered `{ok: false, code, detail}`.
- *A stop*: the `cause` in `/state`. It is also the 409 of a `/reset` or `/enable` while the cause lasts.
- *The client* or *a command*: it comes from the Python client or the command line, not from the daemon.

A driver may have codes of its own. The doctor's are in [Troubleshooting](../troubleshooting.md), and the \
workspace's and the vision service's are on their pages."""


def page() -> Iterator[str]:
    described = tomllib.loads(Path(__file__).with_name("codes.toml").read_text(encoding="utf-8"))
    codes, referee = described["codes"], described["referee"]
    found = _in_source({*codes, *referee}, described["ignored"])
    require_same("code", found, {*codes, *referee}, "codes.toml")

    def rows() -> Iterator[tuple[str, ...]]:
        last = ""
        for code, (usually, meaning) in sorted(codes.items()):
            prefix = code.partition(".")[0]
            anchor, last = "" if prefix == last else f'<a id="{prefix}"></a>', prefix
            yield f"{anchor}`{code}`", usually, meaning

    yield from ("# Codes", _INTRODUCTION, table(("Code", "Usually", "Meaning"), rows()))
    yield "## The referee"
    yield "`robotd trail verify` gives these, for what it finds in a [trail](trail.md)."
    yield table(("Code", "Meaning"), ((f"`{code}`", meaning) for code, meaning in sorted(referee.items())))


def _in_source(described: set[str], ignored: list[str]) -> set[str]:
    """Each code in the source.

    That is any dotted text which is handed to an error or shares a prefix with a known code, and any known
    code that the source puts together, as in `f"budget.{what}"`.
    """
    prefixes = {code.partition(".")[0] for code in described if "." in code}
    found: set[str] = set()
    for node in _nodes():
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in _CARRIERS:
            found.update(filter(_is_dotted, map(_text, node.args[:2])))
        elif isinstance(node, ast.JoinedStr):
            pattern = "".join(_text(part) or "*" for part in node.values)
            if fullmatch(r"[a-z]+\.\*s?|\*\.[a-z_]+", pattern):
                found.update(code for code in described if fnmatch(code, pattern))
        elif (text := _text(node)) in described or (_is_dotted(text) and text.partition(".")[0] in prefixes):
            found.add(text)
    return {code for code in found if not any(fnmatch(code, pattern) for pattern in ignored)}


def _nodes() -> Iterator[ast.AST]:
    for path in (*_ROOT.glob("robotd/**/*.py"), *_ROOT.glob("firmware_limits/*.py")):
        if not any(fnmatch(path.relative_to(_ROOT).as_posix(), pattern) for pattern in _ELSEWHERE):
            yield from ast.walk(ast.parse(path.read_bytes()))


def _text(node: ast.AST) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _is_dotted(text: str) -> bool:
    return bool(fullmatch(r"[a-z]+\.[a-z_]+", text))
