"""Plain output and exit codes. Whatever a daemon or a file says is shown as text, never obeyed."""

import json
import sys
from collections.abc import Mapping
from contextlib import suppress

from robotd.common.errors import SetupError

FAILED = 1  # The robot said no, did not get there, or could not be reached.
BAD_SETUP = 2  # The command line or a file is wrong.


class UsageError(SetupError):
    """The command line, or a file that it names, is wrong."""


def clean(text: object) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def say(*lines: str) -> None:
    for line in lines:
        print(clean(line))


def complain(text: str) -> None:
    with suppress(OSError):
        print(f"robotd: {clean(text)}", file=sys.stderr)


def say_json(value: object) -> None:
    print(json.dumps(value))


def report(as_json: bool, value: object, *lines: str) -> None:
    """`value` for a script, or `lines` for a person."""
    if as_json:
        say_json(value)
    else:
        say(*lines)


def report_failure(code: str, detail: str, as_json: bool, more: Mapping[str, object] | None = None) -> None:
    if as_json:
        say_json({**(more or {}), "error": detail, "code": code, "detail": detail})
    else:
        complain(f"{detail} ({code})")
