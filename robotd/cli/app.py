"""The command line's grammar. Each command's work is in another module, imported when it runs."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from robotd import __version__
from robotd.cli import (
    bridges,
    calibrate,
    credentials,
    lending,
    local,
    models,
    planner,
    policies,
    recipes,
    remote,
    setup,
    trail,
    training,
    workspace,
)
from robotd.cli.grammar import AsJson, Config, ask, remotely
from robotd.cli.output import BAD_SETUP, UsageError, complain, report_failure
from robotd.cli.replay import replay
from robotd.cli.stop import stop as stop_robot
from robotd.cli.target import Options, simulator_state_dir

app = typer.Typer(
    help="Hand a real robot to software you do not fully trust.",
    epilog="No robot? Start `robotd sim`, then try `robotd status` in another terminal.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_OPERATE, _RUN = "Talk to a running daemon", "Run a robot or the simulator"
_LEND = "Lend it, and check what it did"

app.add_typer(lending.token, name="token", rich_help_panel=_LEND)
app.add_typer(lending.approval, name="approval", rich_help_panel=_LEND)
app.add_typer(credentials.grant, name="grant", rich_help_panel=_LEND)
app.add_typer(credentials.tls, name="tls", rich_help_panel=_LEND)
app.add_typer(recipes.app, name="recipe", rich_help_panel=_LEND)
app.add_typer(policies.app, name="policy", rich_help_panel=_LEND)
app.add_typer(trail.app, name="trail", rich_help_panel=_LEND)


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


# A slip of the fingers must not get in the way of a stop.
@app.command(
    rich_help_panel=_OPERATE, context_settings={"ignore_unknown_options": True, "allow_extra_args": True}
)
@remotely
def stop(options: Options, context: typer.Context, as_json: AsJson = False) -> None:
    """Stop the robot now. Needs no token."""
    code = stop_robot(options, as_json)
    if context.args:
        complain(f"Unknown, so ignored: {' '.join(context.args)}. Check that the right robot stopped.")
        code = code or BAD_SETUP
    raise typer.Exit(code)


@app.command(rich_help_panel=_OPERATE)
@remotely
def status(options: Options, as_json: AsJson = False) -> None:
    """Show the state, arms, base and servo health."""
    from robotd.cli.tables import show_status

    ask(options, as_json, remote.gather_status, show_status)


@app.command(rich_help_panel=_OPERATE)
@remotely
def reset(options: Options, as_json: AsJson = False) -> None:
    """Clear a stop, leaving the robot disabled."""
    ask(options, as_json, lambda robot: {"state": robot.reset()}, remote.show_state)


@app.command(rich_help_panel=_OPERATE)
@remotely
def enable(options: Options, as_json: AsJson = False) -> None:
    """Check the servos and let callers move the robot."""
    ask(options, as_json, lambda robot: {"state": robot.enable()}, remote.show_state)


@app.command(rich_help_panel=_OPERATE)
@remotely
def disable(
    options: Options,
    release: Annotated[bool, typer.Option("--release", help="Let the arms go limp. Support them.")] = False,
    as_json: AsJson = False,
) -> None:
    """End all motion. The arms keep holding."""
    ask(options, as_json, lambda robot: {"state": robot.disable(release)}, remote.show_state)


# Unknown options are let through so that a negative number is read as one.
@app.command(rich_help_panel=_OPERATE, context_settings={"ignore_unknown_options": True})
@remotely
def pose(
    options: Options,
    x: Annotated[float, typer.Argument(help="Metres, in the floor frame.")],
    y: Annotated[float, typer.Argument(help="Metres, in the floor frame.")],
    heading: Annotated[float, typer.Argument(help="Radians anticlockwise from +x.")],
    as_json: AsJson = False,
) -> None:
    """Tell the robot where it stands."""
    ask(options, as_json, lambda robot: robot.set_pose(x, y, heading), remote.show_pose)


@app.command(rich_help_panel=_OPERATE)
@remotely
def skills(options: Options, as_json: AsJson = False) -> None:
    """List the skills that you may call."""
    from robotd.cli.tables import show_skills

    ask(options, as_json, lambda robot: {"skills": robot.skills()}, show_skills)


@app.command(rich_help_panel=_OPERATE)
@remotely
def call(
    options: Options,
    skill: Annotated[str, typer.Argument(help="One of `robotd skills`.")],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="NAME=VALUE", help="As x=0.2 or joints.wrist_roll=9.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Call a skill: call move_arm x=0.25 y=0.1 z=0.15"""
    try:
        given = remote.parse_arguments(arguments or [])
    except UsageError as error:
        report_failure("usage", str(error), as_json)
        raise typer.Exit(BAD_SETUP) from None
    ask(options, as_json, lambda robot: robot.call(skill, **given), remote.show_call)


@app.command(rich_help_panel=_OPERATE)
@remotely
def park(options: Options, as_json: AsJson = False) -> None:
    """Fold the arms and disable, before switching off."""
    from robotd.cli import park as parking

    ask(options, as_json, parking.park, parking.show)


@app.command(rich_help_panel=_OPERATE)
@remotely
def pair(
    options: Options,
    screen: Annotated[bool, typer.Option("--screen", help="Also show it on the robot's screen.")] = False,
    address: Annotated[str | None, typer.Option(help="The robot's address, as the phone knows it.")] = None,
    as_json: AsJson = False,
) -> None:
    """Sign a phone or laptop in to the web console."""
    from robotd.cli import pair as pairing

    ask(options, as_json, lambda robot: pairing.offer(robot, screen, address), pairing.show)


@app.command(rich_help_panel=_OPERATE)
def discover(
    wait: Annotated[float, typer.Option(help="Seconds to listen.")] = 2.0,
    interface: Annotated[str | None, typer.Option(help="Ask only from this address of ours.")] = None,
    as_json: AsJson = False,
) -> None:
    """Find the robots on this network."""
    from robotd.cli.discover import discover as find

    raise typer.Exit(local.guarded(lambda: find(wait, interface, as_json), as_json))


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


@app.command(rich_help_panel=_RUN)
def reload(config: Config, as_json: AsJson = False) -> None:
    """Give the running daemon the grants now on disk."""
    from robotd.cli.reload import reload as reload_grants

    raise typer.Exit(local.guarded(lambda: reload_grants(config, as_json), as_json))


@app.command(rich_help_panel=_RUN)
def heartbeat(config: Config) -> None:
    """Keep the relay closed while the daemon restarts."""
    raise typer.Exit(local.guarded(lambda: local.heartbeat(config)))


@app.command(rich_help_panel=_OPERATE)
@remotely
def teleop(
    options: Options,
    port: Annotated[str, typer.Option(help="The leader arm's serial port, on this computer.")],
    calibration: Annotated[Path, typer.Option(help="LeRobot's calibration file for the leader.")],
    arm: Annotated[str, typer.Option(help="The arm that follows.")] = "left",
    rate: Annotated[int, typer.Option(min=10, max=100, help="Targets a second.")] = 50,
    seconds: Annotated[float | None, typer.Option(min=0, help="End after this long.")] = None,
) -> None:
    """Make an arm follow a leader arm, easing in from wherever it is."""
    from robotd.cli.teleop import teleoperate

    raise typer.Exit(local.guarded(lambda: teleoperate(options, port, calibration, arm, rate, seconds)))


app.command(rich_help_panel=_RUN)(replay)


@app.command(rich_help_panel=_RUN)
def kiosk(
    file: Annotated[
        Path | None, typer.Argument(help="screen.json, of the state folder.", show_default="the simulator's")
    ] = None,
    link: Annotated[bool, typer.Option("--link", help="Only print the link. It is a secret.")] = False,
) -> None:
    """Open the robot's touchscreen, full-screen."""
    from robotd.cli.kiosk import kiosk as open_kiosk

    raise typer.Exit(local.guarded(lambda: open_kiosk(file or simulator_state_dir() / "screen.json", link)))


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
    detector: Annotated[str, typer.Option(help="colour, or transformers for the real model.")] = "colour",
) -> None:
    """Play a narrated scenario in the simulator."""
    raise typer.Exit(local.guarded(lambda: local.demonstrate(name, detector)))


bridges.attach(app)
planner.attach(app)
training.attach(app)
setup.attach(app)
app.add_typer(models.app, name="models", rich_help_panel="Set up a robot")
workspace.attach(app, "Let an agent drive")
app.add_typer(calibrate.app, name="calibrate", rich_help_panel="Set up a robot")
