"""The page of commands, from the command line's own parser."""

from collections.abc import Iterator
from enum import EnumType
from typing import Any, get_args, get_type_hints

from typer.main import get_command

from docs.generate.markdown import table
from robotd.cli.app import build

_SHARED = "Which daemon"  # the help's panel of the options that most commands have
_HEADS = ("Argument or option", "Default", "Meaning")


def page() -> Iterator[str]:
    commands = list(_walk(get_command(build()), "robotd"))[1:]
    yield "# Commands"
    yield (
        "`robotd --help` groups the commands by what you want to do, and `robotd COMMAND --help` shows what "
        "is below. `--json` makes a command print JSON, for scripts. [Clients](clients.md) has the exit "
        "codes, and how a command finds its daemon."
    )
    yield "## Daemon options"
    yield "Each command that talks to a daemon takes these, to say which daemon and with which token."
    status = dict(commands)["robotd status"]
    yield table(_HEADS, (_row(status, it) for it in _shared(status)))
    for name, command in commands:
        as_json = [it for it in command.params if it.opts == ["--json"]]
        own = [it for it in command.params if not (it.hidden or it in as_json or it in _shared(command))]
        takes = ["`--json`"] * len(as_json) + ["the [daemon options](#daemon-options)"] * bool(
            _shared(command)
        )
        yield f"{'#' * len(name.split())} {name}"
        yield " ".join(command.help.split()) + (f" It takes {' and '.join(takes)}." if takes else "")
        if own:
            yield table(_HEADS, (_row(command, it) for it in own))


def _walk(command: Any, name: str) -> Iterator[tuple[str, Any]]:
    yield name, command
    for word, inner in sorted(getattr(command, "commands", {}).items()):
        if not inner.hidden:
            yield from _walk(inner, f"{name} {word}")


def _shared(command: Any) -> list[Any]:
    return [it for it in command.params if it.rich_help_panel == _SHARED]


def _choices(annotation: Any) -> list[str]:
    if isinstance(annotation, EnumType):
        return list(annotation.__members__)
    return (
        [annotation]
        if isinstance(annotation, str)
        else [it for arg in get_args(annotation) for it in _choices(arg)]
    )


def _row(command: Any, parameter: Any) -> tuple[str, str, str]:
    value = parameter.metavar or "|".join(_choices(get_type_hints(command.callback)[parameter.name]))
    if parameter.param_type_name == "argument":
        name = (value or parameter.name.upper()) + "..." * (parameter.nargs == -1)
    else:
        name = ", ".join([*parameter.opts, *parameter.secondary_opts])
        name += "" if parameter.is_flag else f" {value or 'VALUE'}"
    if parameter.required:
        default = "required"
    elif isinstance(parameter.show_default, str):
        default = parameter.show_default
    else:
        default = "" if parameter.default is None or parameter.default is False else f"`{parameter.default}`"
    variable = f" The environment's `{parameter.envvar}` sets it too." if parameter.envvar else ""
    return f"`{name}`", default, (parameter.help or "") + variable
