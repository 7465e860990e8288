"""`robotd lookup`: informational skills, on a running daemon."""

from pathlib import Path
from typing import Annotated

import typer

from robotd.client import Client
from robotd.client.results import Json
from robotd.common import files
from robotd.common.schema import printable, suggest
from robotd.features.lookups.format import parse
from robotd.features.lookups.shipped import CATALOGUE, adapted
from robotd.terminal import remote
from robotd.terminal.options import AsJson, asks, command
from robotd.terminal.output import UsageError, complain, say, say_json
from robotd.terminal.target import Options

app = typer.Typer(help="Add skills that ask a web service, such as the weather.", no_args_is_help=True)


def _show_list(reply: Json) -> None:
    lines = [f"{it['name']} ({_reach(it)}): {it['summary']}" for it in reply["lookups"]]
    say(*(lines or ["There are no lookups. `robotd lookup catalogue` lists some to install."]))
    for problem in reply["unread"]:
        complain(f"Warning: {problem}")


@app.command()
def catalogue(as_json: AsJson = False) -> None:
    """List the lookups that come with robotd."""
    rows: list[Json] = []
    for path in CATALOGUE.values():
        it = parse(text := path.read_text(encoding="utf-8"))
        rows.append(
            {"name": it.name, "summary": it.summary, "reaches": [*map(str, it.origins())], "text": text}
        )
    if as_json:
        say_json({"lookups": rows})
    else:
        _show_list({"lookups": rows, "unread": []})


@app.command("list")
@asks(_show_list)
def list_lookups(robot: Client) -> Json:
    """List the installed lookups that you may call."""
    return robot.request("GET", "/lookups")


@app.command()
@command
def install(
    options: Options,
    source: Annotated[str, typer.Argument(metavar="NAME|FILE", help="From the catalogue, or a TOML file.")],
    at: Annotated[str | None, typer.Option(metavar="URL", help="Another server with the same API.")] = None,
    secret: Annotated[
        str | None, typer.Option(metavar="NAME", help="Send this secret of the config.")
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace the one of that name.")] = False,
    as_json: AsJson = False,
) -> int:
    """Install a lookup. Anyone but the operator waits for the operator's yes."""
    granted: list[str] = []

    def installing(robot: Client) -> Json:
        name, text = _read(source, at, secret)
        present = next((it["digest"] for it in robot.lookups() if it["name"] == name), None)
        if present and not replace:
            raise UsageError(f"There is a lookup {name} already. Add --replace to replace it.")
        installed = robot.install_lookup(text, replaces=present)
        granted.extend(it["name"] for it in robot.skills())
        return installed

    def show(it: Json) -> None:
        say(f"Installed {it['name']}, which reaches {_reach(it)}.")
        if it["name"] not in granted:
            say(f'Nobody may call it yet: add "{it["name"]}" to the ceiling\'s skills; then `robotd reload`.')
        elif "callers" in it:
            say(f"It may be called by: {', '.join(['operator', *it['callers']])}.")

    return remote.run(options, as_json, installing, show)


@app.command()
@asks(lambda it: say(f"Removed {it['name']}."))
def remove(robot: Client, name: Annotated[str, typer.Argument(help="As `list` shows it.")]) -> Json:
    """Remove a lookup, and its file."""
    return robot.remove_lookup(name)


@app.command()
@asks(_show_list)
def reload(robot: Client) -> Json:
    """Read the folder again, after editing it by hand."""
    return robot.request("POST", "/lookups/reload")


def _read(source: str, at: str | None, secret: str | None) -> tuple[str, str]:
    if source.isidentifier() and source not in CATALOGUE:
        raise UsageError(f"The catalogue has no `{printable(source)}`. {suggest(source, CATALOGUE)}")
    path = CATALOGUE.get(source, Path(source))
    lookup = parse(text := files.read_text(path, "lookup"), files.describe("lookup", path))
    if (at, secret) == (None, None):
        return lookup.name, text
    if lookup.request is None:
        raise UsageError(f"{lookup.name} sends no request. Leave out --at and --secret.")
    return lookup.name, adapted(text, at, secret)


def _reach(it: Json) -> str:
    return ", ".join(it["reaches"]) or "no network"
