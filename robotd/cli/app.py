"""The command line's parser, built from the menu for only the command that is called."""

import functools
import pkgutil
import sys
from collections.abc import Iterable
from typing import Annotated, Any

import typer

from robotd import __version__
from robotd.cli.menu import TAGLINE, menu
from robotd.common.features import available
from robotd.terminal.output import BAD_SETUP, report_failure

_LENIENT = {
    # A slip of the fingers must not get in the way of a stop.
    "stop": {"ignore_unknown_options": True, "allow_extra_args": True},
    # So that a negative number is read as one.
    "pose": {"ignore_unknown_options": True},
}
# A feature cannot import the assistant or the referee, so these are added to its group from here.
_SUBCOMMANDS = {"recipe": "robotd.cli.assistant:save", "peer": "robotd.cli.credit:credit"}


def build(wanted: str | None = None) -> typer.Typer:
    """With every command, unless `wanted` is one."""
    app = typer.Typer(
        help=TAGLINE,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    # The core is searched first, so that no feature can get in the way of a stop.
    chosen = [entry for entry in _entries(()) if entry[1] == wanted]
    if not chosen:
        every = _entries(available())
        chosen = [entry for entry in every if entry[1] == wanted] or every
    for heading, name, place in chosen:
        command = _load(name, place)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, rich_help_panel=heading)
        else:
            app.command(name, rich_help_panel=heading, context_settings=_LENIENT.get(name))(command)
    return app


def _entries(features: Iterable[str]) -> list[tuple[str, str, str]]:
    return [(heading, *entry) for heading, commands in menu(features).items() for entry in commands.items()]


@functools.cache
def _load(name: str, place: str) -> Any:
    command = pkgutil.resolve_name(place)
    if name in _SUBCOMMANDS:
        command.command()(pkgutil.resolve_name(_SUBCOMMANDS[name]))
    return command


def invoke(arguments: list[str]) -> None:
    """With `--json`, a mistake in the command line is a JSON object like any other failure."""
    app = build(arguments[0] if arguments else None)
    if "--json" not in arguments:
        app(arguments, prog_name="robotd")
        return
    try:
        sys.exit(app(arguments, prog_name="robotd", standalone_mode=False) or 0)
    except Exception as error:
        # Where typer keeps the class of these errors depends on its version.
        if not hasattr(error, "format_message"):
            raise
        report_failure("usage", error.format_message(), as_json=True)
        sys.exit(BAD_SETUP)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"robotd {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass
