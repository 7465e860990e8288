"""The commands that talk to a running daemon. `robotd stop` waits for this module's imports."""

from typing import Annotated

import typer

from robotd.cli import park as parking
from robotd.cli.stop import stop as stop_robot
from robotd.client import Client
from robotd.client.results import Json
from robotd.terminal import remote
from robotd.terminal.options import AsJson, asks, command
from robotd.terminal.output import BAD_SETUP, complain, say
from robotd.terminal.target import Options

_STATES = {
    "enabled": "The robot is enabled: callers may move it.",
    "disabled": "The robot is disabled. `robotd enable` lets callers move it.",
    "stopped": "The robot is stopped. `robotd reset` clears that, once the cause is gone.",
}


def _show_state(reply: Json) -> None:
    say(_STATES.get(reply["state"], f"The robot is {reply['state']}."))


def _show_pose(reply: Json) -> None:
    say(f"The robot now stands at x {reply['x']:g} m, y {reply['y']:g} m, heading {reply['heading']:g} rad.")


@command
def stop(options: Options, context: typer.Context, as_json: AsJson = False) -> int:
    """Stop the robot now. Needs no token."""
    code = stop_robot(options, as_json)
    if context.args:
        complain(f"Unknown, so ignored: {' '.join(context.args)}. Check that the right robot stopped.")
        code = code or BAD_SETUP
    return code


@asks(_show_state)
def reset(robot: Client) -> Json:
    """Clear a stop, leaving the robot disabled."""
    return {"state": robot.reset()}


@asks(_show_state)
def enable(robot: Client) -> Json:
    """Check the servos and let callers move the robot."""
    return {"state": robot.enable()}


@asks(_show_state)
def disable(
    robot: Client,
    release: Annotated[bool, typer.Option("--release", help="Let the arms go limp. Support them.")] = False,
) -> Json:
    """End all motion. The arms keep holding."""
    return {"state": robot.disable(release)}


@asks(_show_pose)
def pose(
    robot: Client,
    x: Annotated[float, typer.Argument(help="Metres, in the floor frame.")],
    y: Annotated[float, typer.Argument(help="Metres, in the floor frame.")],
    heading: Annotated[float, typer.Argument(help="Radians anticlockwise from +x.")],
) -> Json:
    """Tell the robot where it stands."""
    return robot.set_pose(x, y, heading)


@asks(remote.show_call)
def call(
    robot: Client,
    skill: Annotated[str, typer.Argument(help="One of `robotd skills`.")],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="NAME=VALUE", help="As x=0.2 or joints.wrist_roll=9.")
    ] = None,
) -> Json:
    """Call a skill: call move_arm x=0.25 y=0.1 z=0.15"""
    return robot.call(skill, **remote.parse_arguments(arguments or []))


@asks(parking.show)
def park(robot: Client) -> Json:
    """Fold the arms and disable, before switching off."""
    return parking.park(robot)
