"""Asking a running daemon from a command: a skill's arguments, its reply and the exit code."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any, get_args

from robotd.client import BadRequest, Client, NotFound, RobotError, StopIncomplete
from robotd.client.results import Json, Outcome, Result
from robotd.common.errors import SetupError
from robotd.terminal.output import BAD_SETUP, FAILED, UsageError, report_failure, say, say_json
from robotd.terminal.target import Options, with_client

_LINE_CHARS = 80
_HOW_TO_IDENTIFY = "This command takes it from --config, --state-dir, --token-file or ROBOTD_TOKEN."
_UNIDENTIFIED = ("token.missing", "token.invalid", "operator.required")


def run(options: Options, as_json: bool, ask: Callable[[Client], Json], show: Callable[[Json], None]) -> int:
    """Ask, show the reply, and give the exit code."""
    try:
        reply = with_client(options, ask)
    except SetupError as error:
        report_failure("usage", str(error), as_json)
        return BAD_SETUP
    except RobotError as error:
        hint = f" {_HOW_TO_IDENTIFY}" if error.code in _UNIDENTIFIED else ""
        more = error.reply if isinstance(error, StopIncomplete) else None
        report_failure(error.code, error.detail + hint, as_json, more)
        return BAD_SETUP if isinstance(error, BadRequest | NotFound) else FAILED
    if as_json:
        say_json(reply)
    else:
        show(reply)
    succeeded = reply.get("outcome", "reached") in ("reached", "accepted")
    return 0 if succeeded and "error" not in reply and reply.get("ok", True) else FAILED


def show_call(reply: Json) -> None:
    code = f" ({reply['code']})" if reply.get("code") else ""
    if "outcome" in reply:
        say(f"{reply['outcome']}{code}: {reply.get('detail', '')}")
        for extra in ("grip", "job", "needs_approval"):
            if extra in reply:
                say(f"{extra}: {reply[extra]}")
        told = {*Result.__dataclass_fields__, "step", "ok", "error", "unconfirmed"}
        if reply["outcome"] in get_args(Outcome):
            _show_fields({name: value for name, value in reply.items() if name not in told}, "")
    elif "error" in reply:
        say(f"no reading{code}: {reply['error']}")
    else:
        _show_fields({name: value for name, value in reply.items() if name != "ok"}, "")


def _show_fields(fields: Json, indent: str) -> None:
    for name, value in fields.items():
        if name == "jpeg_b64":
            value = f"{len(str(value))} characters; --json prints them"
        line = f"{indent}{name}: {json.dumps(value, ensure_ascii=False)}"
        if isinstance(value, dict) and len(line) > _LINE_CHARS:
            say(f"{indent}{name}:")
            _show_fields(value, f"{indent}  ")
        else:
            say(line)


def parse_arguments(pairs: list[str]) -> Json:
    """`x=0.2 arm=left joints.wrist_roll=10`. A value is JSON if it can be, and otherwise text."""
    arguments: Json = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        *parents, name = key.split(".")
        if not (equals and name and all(parents)) or len(parents) > 8:
            raise UsageError(f"`{pair[:60]}` is not an argument. Write each as name=value, such as x=0.25.")
        table: Any = arguments
        for parent in parents:
            table = table.setdefault(parent, {}) if isinstance(table, dict) else None
        if not isinstance(table, dict) or name in table:
            raise UsageError(f"`{key[:60]}` is given twice. Give it once.")
        table[name] = _value(text)
    return arguments


def _value(text: str) -> object:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    # People write .5 and +1, which JSON does not allow.
    with suppress(ValueError):
        if text.lstrip("+-.")[:1].isdigit():
            return float(text)
    return text
