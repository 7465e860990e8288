"""`robotd peer`: the other robots that this one knows, on a running daemon."""

from typing import Annotated
from urllib.parse import quote

import typer

from robotd.client import Client, NotFound, RobotError
from robotd.client.results import Json
from robotd.terminal import remote
from robotd.terminal.options import asks
from robotd.terminal.output import say

app = typer.Typer(help="Pair with other robots, and weigh their runs.", no_args_is_help=True)

_SCAN_S = 20.0


def _show_list(reply: Json) -> None:
    say(f"This robot's key is {reply['key']}.{'' if reply['peers'] else ' It has no peers.'}")
    for peer in reply["peers"]:
        where = peer["address"] or "no address"
        say(f'{peer["peer"]}  "{peer["name"]}", {where}, reputation {peer["reputation"]}')
        for item, offer in peer["offers"].items():
            say(f"  {item}: {offer['price_cents']} cents. {offer['summary']}")


def _show_invitation(reply: Json) -> None:
    if "invitation" in reply:
        say(reply["invitation"])
        say(reply["detail"])
    else:
        remote.show_call(reply)


@app.command()
@asks(_show_invitation)
def invite(robot: Client) -> Json:
    """Show an invitation on this robot's screen, and print it."""
    return _call(robot, "invite_peer")


@app.command()
@asks(remote.show_call)
def pair(
    robot: Client,
    invitation: Annotated[str | None, typer.Argument(show_default="read by the head camera")] = None,
) -> Json:
    """Pair with the robot that made an invitation."""
    text = invitation or robot.scan_qr(timeout_s=_SCAN_S)
    if not text:
        detail = f"The head camera saw no QR code in {_SCAN_S:g} s. Face the screen, or give its text."
        raise RobotError("peer.invitation", detail)
    return _call(robot, "pair_peer", invitation=text)


@app.command("list")
@asks(_show_list)
def list_peers(robot: Client) -> Json:
    """List the paired robots, their reputations and their offers."""
    return robot.request("GET", "/peers")


@app.command()
@asks(lambda it: say(f"Forgot {it['name']}."))
def forget(
    robot: Client,
    key: Annotated[
        str, typer.Argument(help="As `list` shows it. Put -- before one that begins with a dash.")
    ],
) -> Json:
    """Unpair a robot, and end any delivery to it."""
    return robot.request("DELETE", f"/peers/{quote(key, safe='')}")


def _call(robot: Client, skill: str, **arguments: str) -> Json:
    try:
        return robot.call(skill, **arguments)
    except NotFound as error:
        if error.code != "skill.unknown":
            raise
        raise NotFound(
            "peer.unconfigured", "This robot's config has no [peers]. Add it, and restart."
        ) from None
