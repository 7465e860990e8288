"""`robotd recipe`: the owner's own skills, on a running daemon."""

from pathlib import Path
from typing import Annotated

import typer

from robotd import recipes
from robotd.client import Client
from robotd.client.results import Json
from robotd.common import files
from robotd.terminal import remote
from robotd.terminal.options import asks
from robotd.terminal.output import UsageError, complain, say

app = typer.Typer(help="List, try and install the owner's own skills.", no_args_is_help=True)

_File = Annotated[Path, typer.Argument(readable=False, help="A recipe, as TOML.")]
_Name = Annotated[str, typer.Argument(help="As `list` shows it.")]


def _show_list(reply: Json) -> None:
    say(*([f"{it['name']}: {it['summary']}" for it in reply["recipes"]] or ["There are no recipes."]))
    for problem in (*(it["fault"]["detail"] for it in reply["recipes"] if it["fault"]), *reply["unread"]):
        complain(f"Warning: {problem}")


@app.command("list")
@asks(_show_list)
def list_recipes(robot: Client) -> Json:
    """List the recipes that you may call, and what is wrong with any."""
    return robot.request("GET", "/recipes")


@app.command()
@asks(lambda it: say(*(line.expandtabs(4) for line in it["text"].splitlines())))
def show(robot: Client, name: _Name) -> Json:
    """Print a recipe's file."""
    return robot.recipe(name)


@app.command("try")
@asks(remote.show_call)
def try_recipe(
    robot: Client,
    file: _File,
    arguments: Annotated[list[str] | None, typer.Argument(metavar="NAME=VALUE")] = None,
) -> Json:
    """A dry run of a file that need not be installed."""
    return robot.try_recipe(_read(file)[1], remote.parse_arguments(arguments or []))


@app.command()
@asks(lambda it: say(f"Installed {it['name']}."))
def install(
    robot: Client,
    file: _File,
    replace: Annotated[bool, typer.Option("--replace", help="Replace the one of that name.")] = False,
) -> Json:
    """Install a recipe. Anyone but the operator waits for the operator's yes."""
    name, text = _read(file)
    present = next((it["digest"] for it in robot.recipes() if it["name"] == name), None)
    if present and not replace:
        raise UsageError(f"There is a recipe {name} already. Add --replace to replace it.")
    return robot.install_recipe(text, replaces=present)


@app.command()
@asks(lambda it: say(f"Removed {it['name']}."))
def remove(robot: Client, name: _Name) -> Json:
    """Remove a recipe, and its file."""
    return robot.remove_recipe(name)


@app.command()
@asks(_show_list)
def reload(robot: Client) -> Json:
    """Read the folder again, after editing it by hand."""
    return robot.request("POST", "/recipes/reload")


def _read(file: Path) -> tuple[str, str]:
    text = files.read_text(file, "recipe")
    return recipes.parse(text, files.describe("recipe", file)).name, text
