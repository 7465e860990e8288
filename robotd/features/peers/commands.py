"""`robotd peer`: the other robots that this one knows, on a running daemon."""

from typing import Annotated
from urllib.parse import quote

import typer

from robotd.client import Client, NotFound, RobotError
from robotd.client.results import Json
from robotd.terminal import remote
from robotd.terminal.options import AsJson, ask, remotely
from robotd.terminal.output import say
from robotd.terminal.target import Options

app = typer.Typer(help="Pair with other robots, and weigh their runs.", no_args_is_help=True)

_SCAN_S = 20.0


@app.command()
@remotely
def invite(options: Options, as_json: AsJson = False) -> None:
    """Show an invitation on this robot's screen, and print it."""

    def show(reply: Json) -> None:
        if "invitation" in reply:
            say(reply["invitation"])
            say(reply["detail"])
        else:
            remote.show_call(reply)

    ask(options, as_json, lambda robot: _call(robot, "invite_peer"), show)


@app.command()
@remotely
def pair(
    options: Options,
    invitation: Annotated[str | None, typer.Argument(show_default="read by the head camera")] = None,
    as_json: AsJson = False,
) -> None:
    """Pair with the robot that made an invitation."""

    def pairing(robot: Client) -> Json:
        text = invitation or robot.scan_qr(timeout_s=_SCAN_S)
        if not text:
            detail = f"The head camera saw no QR code in {_SCAN_S:g} s. Face the screen, or give its text."
            raise RobotError("peer.invitation", detail)
        return _call(robot, "pair_peer", invitation=text)

    ask(options, as_json, pairing, remote.show_call)


@app.command("list")
@remotely
def list_peers(options: Options, as_json: AsJson = False) -> None:
    """List the paired robots, their reputations and their offers."""
    ask(options, as_json, lambda robot: robot.request("GET", "/peers"), _show_list)


@app.command()
@remotely
def forget(
    options: Options,
    key: Annotated[
        str, typer.Argument(help="As `list` shows it. Put -- before one that begins with a dash.")
    ],
    as_json: AsJson = False,
) -> None:
    """Unpair a robot, and end any delivery to it."""
    path = f"/peers/{quote(key, safe='')}"
    ask(
        options, as_json, lambda robot: robot.request("DELETE", path), lambda it: say(f"Forgot {it['name']}.")
    )


def _call(robot: Client, skill: str, **arguments: str) -> Json:
    try:
        return robot.call(skill, **arguments)
    except NotFound as error:
        if error.code != "skill.unknown":
            raise
        raise NotFound(
            "peer.unconfigured", "This robot's config has no [peers]. Add it, and restart."
        ) from None


def _show_list(reply: Json) -> None:
    say(f"This robot's key is {reply['key']}.{'' if reply['peers'] else ' It has no peers.'}")
    for peer in reply["peers"]:
        where = peer["address"] or "no address"
        say(f'{peer["peer"]}  "{peer["name"]}", {where}, reputation {peer["reputation"]}')
        for item, offer in peer["offers"].items():
            say(f"  {item}: {offer['price_cents']} cents. {offer['summary']}")
