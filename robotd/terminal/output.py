"""Plain output and exit codes. Whatever a daemon or a file says is shown as text, never obeyed."""

import json
import sys
from collections.abc import Mapping
from contextlib import suppress

FAILED = 1  # The robot said no, did not get there, or could not be reached.
BAD_SETUP = 2  # The command line or a file is wrong.


class UsageError(Exception):
    """Ends the command with BAD_SETUP."""


def clean(text: object) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def say(text: str) -> None:
    print(clean(text))


def complain(text: str) -> None:
    with suppress(OSError):
        print(f"robotd: {clean(text)}", file=sys.stderr)


def say_json(value: object) -> None:
    print(json.dumps(value))


def report_failure(code: str, detail: str, as_json: bool, more: Mapping[str, object] | None = None) -> None:
    if as_json:
        say_json({**(more or {}), "error": detail, "code": code, "detail": detail})
    else:
        complain(f"{detail} ({code})")
