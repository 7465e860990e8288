"""`robotd policy`: install policies on the robot, or run one from another computer."""

import asyncio
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from robotd.client import Client
from robotd.client.results import Json
from robotd.common.errors import SetupError
from robotd.config.load import load_config
from robotd.features.learning.policies import folder as installed
from robotd.features.learning.policies.manifest import MANIFEST
from robotd.features.learning.settings import LearningSettings, settings_of
from robotd.terminal import remote
from robotd.terminal.options import AsJson, asks, command
from robotd.terminal.output import BAD_SETUP, complain, say
from robotd.terminal.target import USUAL_CONFIGS, Options, find_network, find_pin, simulator_state_dir

app = typer.Typer(help="Install, list and run learned policies.", no_args_is_help=True)

_Folder = Annotated[Path, typer.Argument(readable=False, help="A folder with a policy.toml.")]
_Config = Annotated[Path | None, typer.Option("--config", "-c", help="The robot's robotd.toml.")]
_StateDir = Annotated[Path | None, typer.Option(help="A simulator's state folder, in place of a config.")]


@contextmanager
def _on_files() -> Iterator[None]:
    try:
        yield
    except (SetupError, OSError) as error:
        complain(str(error))
        raise typer.Exit(BAD_SETUP) from None


def _show_list(reply: Json) -> None:
    if "installed" not in reply:
        remote.show_call(reply)
        return
    say(*(reply["installed"] or ["There are no policies. Add one with `robotd policy install`."]))


@app.command("list")
@asks(_show_list)
def list_policies(robot: Client) -> Json:
    """List the policies that a running daemon has."""
    return robot.call("policy_status")


@app.command()
@_on_files()
def describe(
    checkpoint: Annotated[Path, typer.Argument(help="A LeRobot checkpoint's pretrained_model folder.")],
    dataset: Annotated[Path, typer.Option(help="The folder of the dataset that it was trained on.")],
    arm: Annotated[str, typer.Option(help="The arm that a lone arm's keys stand for.")] = "left",
    degrees: Annotated[bool, typer.Option("--degrees/--range", help="The dataset's unit mode.")] = True,
    task: Annotated[str | None, typer.Option(help="In words. Else the dataset's, if it has one.")] = None,
) -> None:
    """Write a policy.toml into a LeRobot checkpoint."""
    from robotd.features.learning.policies.describe import describe as describing

    if (checkpoint / MANIFEST).exists():
        raise SetupError(f"{checkpoint / MANIFEST} exists already. Edit it, or delete it.")
    policy = describing(checkpoint, dataset, arm, degrees, task)
    say(f"Wrote {checkpoint / MANIFEST}. Check its cameras, and add a [success] table.")
    if policy.reads_task and not policy.manifest.description:
        say("Its model reads a task, so give one with each run, or add a `description`.")


@app.command()
@_on_files()
def install(
    folder: _Folder,
    name: Annotated[str | None, typer.Option(help="Else the folder's own.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace the one of that name.")] = False,
    config: _Config = None,
    state_dir: _StateDir = None,
) -> None:
    """Copy a policy into the robot's folder of them. Run it on the robot; no restart is needed."""
    policies = _policies_folder(config, state_dir)
    where = installed.install(folder, policies, name or folder.resolve().name, replace=replace)
    say(f"Installed {where}. Try it: robotd call run_policy name={where.name}")


@app.command()
@_on_files()
def remove(name: str, config: _Config = None, state_dir: _StateDir = None) -> None:
    """Delete an installed policy."""
    installed.remove(_policies_folder(config, state_dir), name)
    say(f"Removed {name}.")


@app.command()
@command
def run(
    options: Options,
    folder: _Folder,
    goal: Annotated[tuple[float, float, float] | None, typer.Option(help="X Y Z in the arm's frame.")] = None,
    task: Annotated[str | None, typer.Option(help="In words, for a model that reads them.")] = None,
    seconds: Annotated[float | None, typer.Option(min=0.1, max=600, help="Else the policy's own.")] = None,
    fast: Annotated[bool, typer.Option("--fast", help="Use a grant's speed above 60°/s.")] = False,
    device: Annotated[str, typer.Option(help="Such as cuda.")] = "cpu",
    python: Annotated[Path | None, typer.Option(help="That of LeRobot's environment.")] = None,
    unconfined: Annotated[bool, typer.Option("--unconfined", help="Do not confine the policy.")] = False,
    as_json: AsJson = False,
) -> int:
    """Run a policy on this computer, with a narrowed token. Exits 0 only if its success is shown."""
    from robotd.features.learning.policies import remote as running
    from robotd.features.learning.policies.messages import Load
    from robotd.features.learning.policies.prompt import ask_at_terminal
    from robotd.features.learning.policies.supervisor import summary

    def running_it(robot: Client) -> Json:
        policy, secrets = installed.read_policy(folder), _secrets(options)
        manifest = policy.manifest
        if manifest.success and manifest.success.evidence == "person" and not sys.stdin.isatty():
            raise SetupError(
                "A person judges this policy, and there is no terminal to ask at. Run it in one."
            )
        pin, confinement = find_pin(options, robot.url), "off" if unconfined else "required"
        network = find_network(options, robot.url)
        load = Load(str(folder.resolve()), manifest, robot.url, pin, secrets, confinement, device, network)
        other = str(python.absolute()) if python else None
        verdict, progress = asyncio.run(
            running.run(robot, policy, load, other, goal, task, seconds, fast, ask_at_terminal)
        )
        return verdict._asdict() | {"detail": summary(verdict, progress)} | progress.counts()

    return remote.run(options, as_json, running_it, remote.show_call)


def _secrets(options: Options) -> tuple[str, ...]:
    """Wherever this command could have found a token or a key."""
    paths: list[str | Path | None] = [options.token_file, options.key_file, options.state_dir]
    for config in (options.config, *USUAL_CONFIGS):
        if config and os.access(config, os.R_OK):
            paths += load_config(config).secrets
    return tuple(str(Path(path).absolute()) for path in (*paths, simulator_state_dir()) if path)


def _policies_folder(config: Path | None, state_dir: Path | None) -> Path:
    config = config or next(
        (path for path in USUAL_CONFIGS if not state_dir and os.access(path, os.F_OK)), None
    )
    if config is None:
        return LearningSettings().policies_folder(state_dir or simulator_state_dir())
    loaded = load_config(config)
    return settings_of(loaded).policies_folder(loaded.state_dir)
