"""`robotd recipe`: the owner's own skills, on a running daemon."""

from pathlib import Path
from typing import Annotated

import typer

from robotd.client import Client
from robotd.client.results import Json
from robotd.common.errors import SetupError
from robotd.terminal import remote
from robotd.terminal.options import AsJson, ask, remotely
from robotd.terminal.output import UsageError, complain, say
from robotd.terminal.target import Options

app = typer.Typer(help="List, try and install the owner's own skills.", no_args_is_help=True)

_File = Annotated[Path, typer.Argument(readable=False, help="A recipe, as TOML.")]
_Name = Annotated[str, typer.Argument(help="As `list` shows it.")]


@app.command("list")
@remotely
def list_recipes(options: Options, as_json: AsJson = False) -> None:
    """List the recipes that you may call, and what is wrong with any."""
    ask(options, as_json, lambda robot: robot.request("GET", "/recipes"), _show_list)


@app.command()
@remotely
def show(options: Options, name: _Name, as_json: AsJson = False) -> None:
    """Print a recipe's file."""

    def print_text(recipe: Json) -> None:
        for line in recipe["text"].splitlines():
            say(line.expandtabs(4))

    ask(options, as_json, lambda robot: robot.recipe(name), print_text)


@app.command("try")
@remotely
def try_recipe(
    options: Options,
    file: _File,
    arguments: Annotated[list[str] | None, typer.Argument(metavar="NAME=VALUE")] = None,
    as_json: AsJson = False,
) -> None:
    """A dry run of a file that need not be installed."""

    def trying(robot: Client) -> Json:
        return robot.try_recipe(_read(file)[1], remote.parse_arguments(arguments or []))

    ask(options, as_json, trying, remote.show_call)


@app.command()
@remotely
def install(
    options: Options,
    file: _File,
    replace: Annotated[bool, typer.Option("--replace", help="Replace the one of that name.")] = False,
    as_json: AsJson = False,
) -> None:
    """Install a recipe. Anyone but the operator waits for the operator's yes."""

    def installing(robot: Client) -> Json:
        name, text = _read(file)
        present = next((it["digest"] for it in robot.recipes() if it["name"] == name), None)
        if present and not replace:
            raise UsageError(f"There is a recipe {name} already. Add --replace to replace it.")
        return robot.install_recipe(text, replaces=present)

    ask(options, as_json, installing, lambda it: say(f"Installed {it['name']}."))


@app.command()
@remotely
def remove(options: Options, name: _Name, as_json: AsJson = False) -> None:
    """Remove a recipe, and its file."""
    ask(options, as_json, lambda robot: robot.remove_recipe(name), lambda it: say(f"Removed {it['name']}."))


@app.command()
@remotely
def reload(options: Options, as_json: AsJson = False) -> None:
    """Read the folder again, after editing it by hand."""
    ask(options, as_json, lambda robot: robot.request("POST", "/recipes/reload"), _show_list)


def _read(file: Path) -> tuple[str, str]:
    from robotd import recipes
    from robotd.common import files

    try:
        text = files.read_text(file, "recipe")
        return recipes.parse(text, files.describe("recipe", file)).name, text
    except SetupError as error:
        raise UsageError(str(error)) from None


def _show_list(reply: Json) -> None:
    for line in [f"{it['name']}: {it['summary']}" for it in reply["recipes"]] or ["There are no recipes."]:
        say(line)
    for problem in (*(it["fault"]["detail"] for it in reply["recipes"] if it["fault"]), *reply["unread"]):
        complain(f"Warning: {problem}")
