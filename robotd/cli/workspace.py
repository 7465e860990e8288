"""`robotd workspace` and `robotd inspect`: the door for agents that only read and write files."""

import json
import logging
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from robotd.client.results import Json
from robotd.common.errors import SetupError
from robotd.terminal import target
from robotd.terminal.options import AsJson, command
from robotd.terminal.output import FAILED, report, say
from robotd.terminal.setup_errors import require_extra
from robotd.terminal.target import Options

_Folder = Annotated[Path, typer.Argument(metavar="DIR", readable=False, help="The workspace's folder.")]


@command
def workspace(
    options: Options,
    folder: _Folder,
    records: Annotated[
        Path | None,
        typer.Option(
            help="A folder out of the agent's reach, for what has run.",
            show_default="~/.local/state/robotd/workspaces",
        ),
    ] = None,
    accept_safety: Annotated[
        bool, typer.Option("--accept-safety", help="Only put a loosened SAFETY.md in force, and exit.")
    ] = False,
) -> int:
    """Let an agent drive through a folder of Markdown files."""
    require_extra("workspace", "yaml")
    return _accept(folder, records) if accept_safety else _serve(options, folder, records)


@command
def inspect(folder: _Folder, as_json: AsJson = False) -> int:
    """Summarise a workspace."""
    require_extra("workspace", "yaml")
    from robotd.apps.workspace.summary import describe, summarise

    summary = summarise(folder)
    report(as_json, summary, *describe(summary))
    return 0 if summary["ok"] else FAILED


def _serve(options: Options, folder: Path, records: Path | None) -> int:
    from robotd.apps.workspace.process import serve

    for secret in filter(None, (options.token_file, options.key_file)):
        if secret.resolve().is_relative_to(folder.resolve()):
            raise SetupError(f"{secret} is inside the workspace, where the agent could read it. Move it out.")
    # The config says where the token is sent.
    for config in [options.config] if options.config else () if options.url else target.USUAL_CONFIGS:
        if any(it.resolve().is_relative_to(folder.resolve()) for it in (config, config.parent)):
            raise SetupError(
                f"The daemon's address would be read from {config.absolute()}, which the agent could write. "
                "Run this outside the workspace, or give --url."
            )
    token, url = target.given_token(options) or "", target.find_url(options)
    pin, network = target.find_pin(options, url), target.find_network(options, url)
    connect = partial(target.connect, url, pin=pin, key=target.given_key(options), network=network)
    connect(token or None).close()
    logging.basicConfig(level=logging.INFO, format="robotd: %(message)s")
    serve(folder, records, token, connect)
    return 0


def _accept(folder: Path, records: Path | None) -> int:
    from robotd.apps.workspace.process import accept_safety

    def agrees(old: Json, new: Json) -> bool:
        changed = [key for key in old | new if old.get(key) != new.get(key)]
        for key in changed:
            was, now = (json.dumps(limits[key]) if key in limits else "no limit" for limits in (old, new))
            say(f"{key}: from {was} to {now}")
        if changed:
            print("Put these in force? [y/N] ", end="", flush=True)
        return not changed or sys.stdin.readline().strip().lower() in ("y", "yes")

    accepted = accept_safety(folder, records, agrees)
    say("SAFETY.md is in force as it is written." if accepted else "Nothing was changed.")
    return 0 if accepted else FAILED
