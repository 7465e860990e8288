"""The command line's parser, built from the menu for only the command that is called."""

import importlib
import sys
from typing import Annotated

import typer

from robotd import __version__
from robotd.cli.menu import MENU, TAGLINE
from robotd.terminal.output import BAD_SETUP, report_failure

_LENIENT = {
    # A slip of the fingers must not get in the way of a stop.
    "stop": {"ignore_unknown_options": True, "allow_extra_args": True},
    # So that a negative number is read as one.
    "pose": {"ignore_unknown_options": True},
}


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
    every = [(aim, name, place) for aim, commands in MENU.items() for name, place in commands.items()]
    for aim, name, place in [entry for entry in every if entry[1] == wanted] or every:
        module, _, attribute = place.rpartition(".")
        command = getattr(
            importlib.import_module(f"robotd.{module if chr(46) in module else 'cli.' + module}"), attribute
        )
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, rich_help_panel=aim)
        else:
            app.command(name, rich_help_panel=aim, context_settings=_LENIENT.get(name))(command)
    return app


def invoke(arguments: list[str]) -> None:
    """With `--json`, a mistake in the command line is a JSON object like any other failure."""
    app = build(arguments[0] if arguments else None)
    if "--json" not in arguments:
        app(arguments, prog_name="robotd")
        return
    try:
        sys.exit(app(arguments, prog_name="robotd", standalone_mode=False))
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
