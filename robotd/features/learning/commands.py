"""`robotd policy`: install policies on the robot, or run one from another computer."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from robotd.client import Client
from robotd.client.results import Json
from robotd.common.errors import SetupError
from robotd.terminal import remote
from robotd.terminal.options import AsJson, ask, remotely
from robotd.terminal.output import BAD_SETUP, UsageError, complain, say
from robotd.terminal.target import USUAL_CONFIGS, Options, find_network, find_pin, simulator_state_dir

app = typer.Typer(help="Install, list and run learned policies.", no_args_is_help=True)

_Folder = Annotated[Path, typer.Argument(readable=False, help="A folder with a policy.toml.")]
_Config = Annotated[Path | None, typer.Option("--config", "-c", help="The robot's robotd.toml.")]
_StateDir = Annotated[Path | None, typer.Option(help="A simulator's state folder, in place of a config.")]


@app.command("list")
@remotely
def list_policies(options: Options, as_json: AsJson = False) -> None:
    """List the policies that a running daemon has."""

    def show(reply: Json) -> None:
        if "installed" not in reply:
            remote.show_call(reply)
            return
        for line in reply["installed"] or ["There are no policies. Add one with `robotd policy install`."]:
            say(line)

    ask(options, as_json, lambda robot: robot.call("policy_status"), show)


@app.command()
def describe(
    checkpoint: Annotated[Path, typer.Argument(help="A LeRobot checkpoint's pretrained_model folder.")],
    dataset: Annotated[Path, typer.Option(help="The folder of the dataset that it was trained on.")],
    arm: Annotated[str, typer.Option(help="The arm that a lone arm's keys stand for.")] = "left",
    degrees: Annotated[bool, typer.Option("--degrees/--range", help="The dataset's unit mode.")] = True,
) -> None:
    """Write a policy.toml into a LeRobot checkpoint."""
    from robotd.features.learning.policies import folder as shelf
    from robotd.features.learning.policies import manifest

    def work() -> str:
        if (checkpoint / manifest.MANIFEST).exists():
            raise SetupError(f"{checkpoint / manifest.MANIFEST} exists already. Edit it, or delete it.")
        manifest.save_manifest(checkpoint, shelf.describe_checkpoint(checkpoint, dataset, arm, degrees))
        return f"Wrote {checkpoint / manifest.MANIFEST}. Check its cameras, and add a [success] table."

    _locally(work)


@app.command()
def install(
    folder: _Folder,
    name: Annotated[str | None, typer.Option(help="Else the folder's own.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace the one of that name.")] = False,
    config: _Config = None,
    state_dir: _StateDir = None,
) -> None:
    """Copy a policy into the robot's folder of them. Run it on the robot; no restart is needed."""
    from robotd.features.learning.policies import folder as shelf

    def work() -> str:
        where = shelf.install(
            folder, _shelf(config, state_dir), name or folder.resolve().name, replace=replace
        )
        return f"Installed {where}. Try it: robotd call run_policy name={where.name}"

    _locally(work)


@app.command()
def remove(name: str, config: _Config = None, state_dir: _StateDir = None) -> None:
    """Delete an installed policy."""
    from robotd.features.learning.policies import folder as shelf

    def work() -> str:
        shelf.remove(_shelf(config, state_dir), name)
        return f"Removed {name}."

    _locally(work)


@app.command()
@remotely
def run(
    options: Options,
    folder: _Folder,
    goal: Annotated[tuple[float, float, float] | None, typer.Option(help="X Y Z in the arm's frame.")] = None,
    task: Annotated[str | None, typer.Option(help="In words, for a model that reads them.")] = None,
    seconds: Annotated[float | None, typer.Option(min=0.1, max=600, help="Else the policy's own.")] = None,
    device: Annotated[str, typer.Option(help="Such as cuda.")] = "cpu",
    python: Annotated[Path | None, typer.Option(help="That of LeRobot's environment.")] = None,
    unconfined: Annotated[bool, typer.Option("--unconfined", help="Go without Landlock.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run a policy on this computer, with a narrowed token. Exits 0 only if the robot shows its success."""
    import asyncio

    from robotd.features.learning.policies import remote as running
    from robotd.features.learning.policies.manifest import load_manifest
    from robotd.features.learning.policies.messages import Load
    from robotd.features.learning.policies.supervisor import summary

    def running_it(robot: Client) -> Json:
        try:
            manifest, secrets = load_manifest(folder), _secrets(options)
        except SetupError as error:
            raise UsageError(str(error)) from None
        pin, confinement = find_pin(options, robot.url), "off" if unconfined else "required"
        network = find_network(options, robot.url)
        load = Load(str(folder.resolve()), manifest, robot.url, pin, secrets, confinement, device, network)
        other = str(python.absolute()) if python else None
        verdict, progress = asyncio.run(running.run(robot, load, other, goal, task, seconds))
        return verdict._asdict() | {"detail": summary(verdict, progress)} | vars(progress)

    ask(options, as_json, running_it, remote.show_call)


def _secrets(options: Options) -> tuple[str, ...]:
    """Wherever this command could have found a token or a key."""
    from robotd.config.load import load_config

    paths: list[str | Path | None] = [options.token_file, options.key_file, options.state_dir]
    for config in (options.config, *USUAL_CONFIGS):
        if config and os.access(config, os.R_OK):
            paths += load_config(config).secrets
    return tuple(str(Path(path).absolute()) for path in (*paths, simulator_state_dir()) if path)


def _shelf(config: Path | None, state_dir: Path | None) -> Path:
    from robotd.config.load import load_config
    from robotd.features.learning.settings import LearningSettings, settings_of

    config = config or next(
        (path for path in USUAL_CONFIGS if not state_dir and os.access(path, os.F_OK)), None
    )
    if config is None:
        return LearningSettings().policies_folder(state_dir or simulator_state_dir())
    loaded = load_config(config)
    return settings_of(loaded).policies_folder(loaded.state_dir)


def _locally(work: Callable[[], str]) -> None:
    try:
        say(work())
    except (SetupError, OSError) as error:
        complain(str(error))
        raise typer.Exit(BAD_SETUP) from None
