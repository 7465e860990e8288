"""The command line's grammar. Each command's work is in another module, imported when it runs."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from robotd import __version__
from robotd.cli import local, remote
from robotd.cli.output import BAD_SETUP, UsageError, complain, report_failure
from robotd.cli.replay import replay
from robotd.cli.stop import stop as stop_robot
from robotd.cli.target import Options, simulator_state_dir
from robotd.client import Client
from robotd.client.results import Json

app = typer.Typer(
    help="Hand a real robot to software you do not fully trust.",
    epilog="No robot? Start `robotd sim`, then try `robotd status` in another terminal.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_OPERATE, _RUN = "Talk to a running daemon", "Run a robot or the simulator"
_WHERE = "Which daemon"

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object, for scripts.")]
Url = Annotated[
    str | None,
    typer.Option(
        "--url", envvar="ROBOTD_URL", help="Its address, else the config's.", rich_help_panel=_WHERE
    ),
]
# `readable=False` leaves an unreadable file to the command, so that it cannot get in the way of a stop.
TokenFile = Annotated[
    Path | None,
    typer.Option(readable=False, help="A file with a token; or set ROBOTD_TOKEN.", rich_help_panel=_WHERE),
]
StateDir = Annotated[
    Path | None,
    typer.Option(readable=False, help="The folder with its operator.token.", rich_help_panel=_WHERE),
]
ItsConfig = Annotated[
    Path | None,
    typer.Option("--config", "-c", readable=False, help="Its robotd.toml.", rich_help_panel=_WHERE),
]
Config = Annotated[Path, typer.Option("--config", "-c", readable=False, help="The robot's robotd.toml.")]


def _ask(
    options: Options, as_json: bool, ask: Callable[[Client], Json], show: Callable[[Json], None]
) -> NoReturn:
    raise typer.Exit(remote.run(options, as_json, ask, show))


def invoke(arguments: list[str]) -> None:
    """With `--json`, a mistake in the command line is a JSON object like any other failure."""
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


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


# fmt: off
# A slip of the fingers must not get in the way of a stop.
@app.command(
    rich_help_panel=_OPERATE, context_settings={"ignore_unknown_options": True, "allow_extra_args": True}
)
def stop(
    context: typer.Context,
    as_json: AsJson = False, url: Url = None, token_file: TokenFile = None, state_dir: StateDir = None,
    config: ItsConfig = None,
) -> None:
    """Stop the robot now. Needs no token."""
    code = stop_robot(Options(url, token_file, state_dir, config), as_json)
    if context.args:
        complain(f"Unknown, so ignored: {' '.join(context.args)}. Check that the right robot stopped.")
        code = code or BAD_SETUP
    raise typer.Exit(code)


@app.command(rich_help_panel=_OPERATE)
def status(
    as_json: AsJson = False, url: Url = None, token_file: TokenFile = None, state_dir: StateDir = None,
    config: ItsConfig = None,
) -> None:
    """Show the state, arms, base and servo health."""
    from robotd.cli.tables import show_status

    _ask(Options(url, token_file, state_dir, config), as_json, remote.gather_status, show_status)


@app.command(rich_help_panel=_OPERATE)
def reset(
    as_json: AsJson = False, url: Url = None, token_file: TokenFile = None, state_dir: StateDir = None,
    config: ItsConfig = None,
) -> None:
    """Clear a stop, leaving the robot disabled."""
    options = Options(url, token_file, state_dir, config)
    _ask(options, as_json, lambda robot: {"state": robot.reset()}, remote.show_state)


@app.command(rich_help_panel=_OPERATE)
def enable(
    as_json: AsJson = False, url: Url = None, token_file: TokenFile = None, state_dir: StateDir = None,
    config: ItsConfig = None,
) -> None:
    """Check the servos and let callers move the robot."""
    options = Options(url, token_file, state_dir, config)
    _ask(options, as_json, lambda robot: {"state": robot.enable()}, remote.show_state)


@app.command(rich_help_panel=_OPERATE)
def disable(
    release: Annotated[bool, typer.Option("--release", help="Let the arms go limp. Support them.")] = False,
    as_json: AsJson = False, url: Url = None, token_file: TokenFile = None, state_dir: StateDir = None,
    config: ItsConfig = None,
) -> None:
    """End all motion. The arms keep holding."""
    options = Options(url, token_file, state_dir, config)
    _ask(options, as_json, lambda robot: {"state": robot.disable(release)}, remote.show_state)


# Unknown options are let through so that a negative number is read as one.
@app.command(rich_help_panel=_OPERATE, context_settings={"ignore_unknown_options": True})
def pose(
    x: Annotated[float, typer.Argument(help="Metres, in the floor frame.")],
    y: Annotated[float, typer.Argument(help="Metres, in the floor frame.")],
    heading: Annotated[float, typer.Argument(help="Radians anticlockwise from +x.")],
    as_json: AsJson = False, url: Url = None, token_file: TokenFile = None, state_dir: StateDir = None,
    config: ItsConfig = None,
) -> None:
    """Tell the robot where it stands."""
    options = Options(url, token_file, state_dir, config)
    _ask(options, as_json, lambda robot: robot.set_pose(x, y, heading), remote.show_pose)


@app.command(rich_help_panel=_OPERATE)
def skills(
    as_json: AsJson = False, url: Url = None, token_file: TokenFile = None, state_dir: StateDir = None,
    config: ItsConfig = None,
) -> None:
    """List the skills that you may call."""
    from robotd.cli.tables import show_skills

    options = Options(url, token_file, state_dir, config)
    _ask(options, as_json, lambda robot: {"skills": robot.skills()}, show_skills)


@app.command(rich_help_panel=_OPERATE)
def call(
    skill: Annotated[str, typer.Argument(help="One of `robotd skills`.")],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="NAME=VALUE", help="As x=0.2 or joints.wrist_roll=9.")
    ] = None,
    as_json: AsJson = False, url: Url = None, token_file: TokenFile = None, state_dir: StateDir = None,
    config: ItsConfig = None,
) -> None:
    """Call a skill: call move_arm x=0.25 y=0.1 z=0.15"""
    try:
        given = remote.parse_arguments(arguments or [])
    except UsageError as error:
        report_failure("usage", str(error), as_json)
        raise typer.Exit(BAD_SETUP) from None
    options = Options(url, token_file, state_dir, config)
    _ask(options, as_json, lambda robot: robot.call(skill, **given), remote.show_call)
# fmt: on


@app.command(rich_help_panel=_RUN)
def run(config: Config) -> None:
    """Run the daemon. It starts disabled."""
    raise typer.Exit(local.guarded(lambda: local.run(config)))


@app.command(rich_help_panel=_RUN)
def check(config: Config, as_json: AsJson = False) -> None:
    """Check a config, its grants and its calibration."""
    raise typer.Exit(local.guarded(lambda: local.check(config, as_json), as_json))


@app.command(rich_help_panel=_RUN)
def halt(config: Config) -> None:
    """Write the stop to the buses when no daemon runs."""
    raise typer.Exit(local.guarded(lambda: local.halt(config)))


app.command(rich_help_panel=_RUN)(replay)


@app.command(rich_help_panel=_RUN)
def sim(
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = 8900,
    state_dir: Annotated[
        Path | None, typer.Option(help="Where its files go.", show_default="~/.local/state/robotd/sim")
    ] = None,
    view: Annotated[bool, typer.Option("--view", help="Open MuJoCo's viewer.")] = False,
    robot: Annotated[str, typer.Option(help="Which built-in robot.")] = "xlerobot",
    physics: Annotated[bool, typer.Option(help="Without it: servos alone, and no room.")] = True,
) -> None:
    """Run the daemon, enabled, on a simulated robot."""
    folder = state_dir or simulator_state_dir()
    raise typer.Exit(local.guarded(lambda: local.simulate(port, folder, view, robot, physics)))


@app.command(rich_help_panel=_RUN)
def demo(
    name: Annotated[str | None, typer.Argument(help="A scenario; the main one if left out.")] = None,
) -> None:
    """Play a narrated scenario in the simulator."""
    raise typer.Exit(local.guarded(lambda: local.demonstrate(name)))
