"""`robotd dataset`: record, prune and download the datasets of a running daemon."""

import os
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from robotd.client import Client, NotFound
from robotd.client.results import Json
from robotd.features.learning.recording.session import Session
from robotd.terminal import remote
from robotd.terminal.options import asks, command
from robotd.terminal.output import UsageError, say
from robotd.terminal.target import Options

app = typer.Typer(help="Record, prune and download LeRobot datasets.", no_args_is_help=True)

_Name = Annotated[str, typer.Argument(help="The dataset's name: letters, digits, - and _.")]


@app.command()
@command
def record(
    options: Options,
    name: _Name,
    task: Annotated[str, typer.Option(help="What is to be done, in words.")],
    seconds: Annotated[
        float, typer.Option(min=0.1, max=600, help="An episode is kept after this long.")
    ] = 60,
    episodes: Annotated[int | None, typer.Option(min=1, help="End after this many are kept.")] = None,
    pause: Annotated[float, typer.Option(min=0, max=600, help="Seconds before a next one or a redo.")] = 5,
    fps: Annotated[int, typer.Option(min=1, max=60)] = 30,
    part: Annotated[
        list[str] | None, typer.Option(help="left, right, head or base.", show_default="all")
    ] = None,
    camera: Annotated[list[str] | None, typer.Option(help="Once for each.", show_default="all")] = None,
) -> int:
    """Record episode after episode while anybody moves the robot: start, keep, redo and next."""

    def work(robot: Client) -> Json:
        chosen: Json = {"fps": fps, "parts": part or None, "cameras": camera or None}
        begin = partial(robot.record_episode, name, task, seconds, wait=False, **chosen)
        robot.recording()  # so that a wrong address or grant is told before the scene is set
        session = Session(robot, name, begin, pause, _typed())
        session.run(episodes)
        return {"ok": not session.failed, "kept": session.kept}

    return remote.run(options, False, work, lambda it: say(f"Kept {_count(it['kept'], 'episode')}."))


def _show_list(reply: Json) -> None:
    if "datasets" in reply:
        lines = [
            f"{it['name']}: {_count(it['episodes'], 'episode')}, {it['frames'] / it['fps']:.0f} s"
            for it in reply["datasets"]
        ]
    else:
        lines = [
            f"{it['episode']:>4}  {_when(it['began_at']):16}  {it['frames'] / reply['fps']:5.1f} s  "
            + it["task"]
            for it in reply["episodes"]
        ]
    say(*(lines or ["Nothing has been recorded. Begin with `robotd dataset record`."]))


@app.command("list")
@asks(_show_list)
def list_datasets(
    robot: Client, name: Annotated[str | None, typer.Argument(help="List its episodes instead.")] = None
) -> Json:
    """List the datasets, or one dataset's episodes."""
    return robot.dataset(name) if name else {"datasets": robot.datasets()}


def _show_deleted(reply: Json) -> None:
    left = _count(reply["episodes_left"], "episode")
    renumbered = " The later ones are numbered anew." * (reply["deleted"] < reply["episodes_left"])
    say(f"Deleted episode {reply['deleted']} of {reply['name']}, which leaves {left}.{renumbered}")


@app.command()
@asks(_show_deleted)
def delete(
    robot: Client,
    name: _Name,
    episode: Annotated[int, typer.Argument(min=0, help="As `list NAME` numbers it.")],
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
) -> Json:
    """Delete one episode for good. The later ones are numbered anew."""
    if yes:
        return robot.delete_episode(name, episode)
    if episode >= len(episodes := robot.dataset(name)["episodes"]):
        detail = f"{name} has {_count(len(episodes), 'episode')}, numbered from 0. Nothing was deleted."
        raise NotFound("recording.unknown", detail)
    if not sys.stdin.isatty():
        raise UsageError("Deleting cannot be undone, and there is no terminal to ask on. Add --yes.")
    say(f'Delete episode {episode}, "{episodes[episode]["task"]}", for good? Type y.')
    if sys.stdin.readline().strip().lower() != "y":
        raise UsageError("Nothing was deleted.")
    return robot.delete_episode(name, episode, episodes[episode]["trail_last"])


@app.command()
@asks(lambda it: say(f"Downloaded to {it['folder']}. Give that to LeRobot as --dataset.root."))
def download(
    robot: Client,
    name: _Name,
    to: Annotated[Path | None, typer.Option(help="A new folder.", show_default="its name")] = None,
) -> Json:
    """Copy a dataset to this computer."""
    try:
        return {"folder": str(robot.download_dataset(name, to or name))}
    except FileExistsError:
        raise UsageError(f"{to or name} exists already. Move it away, or give another with --to.") from None
    except OSError as error:
        raise UsageError(
            f"{to or name} cannot be written: {error.strerror}. Give another with --to."
        ) from None


def _typed() -> Iterator[str]:
    """Not through `sys.stdin`, whose lock a waiting thread would still hold as Python exits."""
    with os.fdopen(os.dup(0), "rb", buffering=0) as raw:
        for line in raw:
            yield line.decode(errors="replace")


def _count(number: int, thing: str) -> str:
    return f"{number} {thing}{'s' * (number != 1)}"


def _when(unix_s: float | None) -> str:
    return "" if unix_s is None else time.strftime("%Y-%m-%d %H:%M", time.localtime(unix_s))
