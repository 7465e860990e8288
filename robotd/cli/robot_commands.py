"""The commands that talk to a running daemon. Their work is imported when they run."""

from pathlib import Path
from typing import Annotated

import typer

from robotd.cli.stop import stop as stop_robot
from robotd.client import Client, NotAllowed
from robotd.client.results import Json
from robotd.terminal import remote
from robotd.terminal.options import AsJson, ask, remotely
from robotd.terminal.output import BAD_SETUP, UsageError, complain, report_failure, say
from robotd.terminal.setup_errors import guarded
from robotd.terminal.target import Options

_STATES = {
    "enabled": "The robot is enabled: callers may move it.",
    "disabled": "The robot is disabled. `robotd enable` lets callers move it.",
    "stopped": "The robot is stopped. `robotd reset` clears that, once the cause is gone.",
}


@remotely
def stop(options: Options, context: typer.Context, as_json: AsJson = False) -> None:
    """Stop the robot now. Needs no token."""
    code = stop_robot(options, as_json)
    if context.args:
        complain(f"Unknown, so ignored: {' '.join(context.args)}. Check that the right robot stopped.")
        code = code or BAD_SETUP
    raise typer.Exit(code)


@remotely
def status(options: Options, as_json: AsJson = False) -> None:
    """Show the state, arms, base and servo health."""
    from robotd.cli.tables import show_status

    ask(options, as_json, _gather_status, show_status)


@remotely
def reset(options: Options, as_json: AsJson = False) -> None:
    """Clear a stop, leaving the robot disabled."""
    ask(options, as_json, lambda robot: {"state": robot.reset()}, _show_state)


@remotely
def enable(options: Options, as_json: AsJson = False) -> None:
    """Check the servos and let callers move the robot."""
    ask(options, as_json, lambda robot: {"state": robot.enable()}, _show_state)


@remotely
def disable(
    options: Options,
    release: Annotated[bool, typer.Option("--release", help="Let the arms go limp. Support them.")] = False,
    as_json: AsJson = False,
) -> None:
    """End all motion. The arms keep holding."""
    ask(options, as_json, lambda robot: {"state": robot.disable(release)}, _show_state)


@remotely
def pose(
    options: Options,
    x: Annotated[float, typer.Argument(help="Metres, in the floor frame.")],
    y: Annotated[float, typer.Argument(help="Metres, in the floor frame.")],
    heading: Annotated[float, typer.Argument(help="Radians anticlockwise from +x.")],
    as_json: AsJson = False,
) -> None:
    """Tell the robot where it stands."""
    ask(options, as_json, lambda robot: robot.set_pose(x, y, heading), _show_pose)


@remotely
def skills(options: Options, as_json: AsJson = False) -> None:
    """List the skills that you may call."""
    from robotd.cli.tables import show_skills

    ask(options, as_json, lambda robot: {"skills": robot.skills()}, show_skills)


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


@remotely
def park(options: Options, as_json: AsJson = False) -> None:
    """Fold the arms and disable, before switching off."""
    from robotd.cli import park as parking

    ask(options, as_json, parking.park, parking.show)


def discover(
    wait: Annotated[float, typer.Option(help="Seconds to listen.")] = 2.0,
    interface: Annotated[str | None, typer.Option(help="Ask only from this address of ours.")] = None,
    as_json: AsJson = False,
) -> None:
    """Find the robots on this network."""
    from robotd.cli.discover import discover as find

    raise typer.Exit(guarded(lambda: find(wait, interface, as_json), as_json))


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

    raise typer.Exit(guarded(lambda: teleoperate(options, port, calibration, arm, rate, seconds)))


def _show_state(reply: Json) -> None:
    say(_STATES.get(reply["state"], f"The robot is {reply['state']}."))


def _show_pose(reply: Json) -> None:
    say(f"The robot now stands at x {reply['x']:g} m, y {reply['y']:g} m, heading {reply['heading']:g} rad.")


def _gather_status(client: Client) -> Json:
    """The operator's `/state`, or else as much of it as this caller may read."""
    try:
        return client.state()
    except NotAllowed as error:
        if error.status == 401 and error.code != "token.missing":
            raise
        identified = error.status == 403
    health = client.health()
    status: Json = {"ok": health.ok, "state": health.state, "operator": False}
    if health.unconfirmed:
        status["unconfirmed"] = health.unconfirmed
    if not identified:
        return status
    if "error" not in (seen := client.call("observe")):
        return seen | status
    for part, skill in (("joints", "read_joints"), ("arms", "read_arm_pose")):
        readings = {arm: client.call(skill, arm=arm) for arm in ("left", "right")}
        status[part] = {arm: reading for arm, reading in readings.items() if _exists(reading)}
    if _exists(base := client.call("read_base")):
        status["base"] = base
    return status


def _exists(reading: Json) -> bool:
    return reading.get("outcome") != "denied" and reading.get("code") != "limb.unknown"
