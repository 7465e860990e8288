"""`robotd calibrate`. A feature that names a command `calibrate` has its own added to this group."""

import os
import pkgutil
import sys
from importlib.util import resolve_name
from typing import Annotated

import typer

from robotd.cli.setup import Config, interactively, one_of
from robotd.common.errors import SetupError
from robotd.common.features import available, manifest
from robotd.setup.home import Home
from robotd.setup.terminal import Terminal
from robotd.terminal.options import command

app = typer.Typer(help="Measure an arm's zeros, or calibrate a camera.", no_args_is_help=True)


@app.command()
@interactively("Measuring was cancelled. The arm may be limp, so rest it. Each finished arm is stored.")
@command
def arm(
    name: Annotated[str | None, typer.Argument(help="left or right.", show_default="each in turn")] = None,
    by: Annotated[
        str | None, typer.Option(help="table or camera.", show_default="asked, if there is a head camera")
    ] = None,
    config: Config = None,
) -> None:
    """Measure each joint's zero, while you move the limp arm by hand."""
    from robotd.setup.measure_arm import WAYS, measure_arms  # NumPy is slow to load

    one_of("--by", by, WAYS)
    if not sys.stdin.isatty():
        raise SetupError("This asks you to move the arm by hand. Run it in a terminal.")
    home = Home.find(config)
    if not os.path.lexists(home.config):
        raise SetupError(f"There is no config at {home.config}. Run `robotd setup` first.")
    measure_arms(home, Terminal(), [] if name is None else [name], by)


for _feature in available():
    for _command in manifest(_feature).commands:
        if _command.name == "calibrate":
            app.add_typer(pkgutil.resolve_name(resolve_name(_command.place, f"robotd.features.{_feature}")))
