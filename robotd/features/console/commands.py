"""`robotd pair`: a one-time code for the console, as words, a link and a QR code."""

import re
import sys
from contextlib import suppress
from typing import Annotated

import segno
import typer

from robotd.client import Client
from robotd.client.results import Json
from robotd.common.network import is_local
from robotd.terminal.options import asks
from robotd.terminal.output import UsageError, complain, say

_ADDRESS = re.compile(r"(?:(https?)://)?([\w.-]{1,253}|\[[0-9a-fA-F:.]{2,45}\])(:[0-9]{1,5})?/?", re.ASCII)


def _show(reply: Json) -> None:
    link = reply["link"]
    if sys.stdout.isatty():
        with suppress(UnicodeEncodeError):
            segno.make_qr(link).terminal(compact=True, border=2)
    say(f"Open {link}")
    say(f"or type {reply['code']} at {link.partition('#')[0]}")
    say(f"It works once, for {reply['expires_in_s'] / 60:.0f} minutes, and gives full control of the robot.")
    if is_local(link):
        complain('Only this machine can open that. For a phone, set `listen = "0.0.0.0:8900"` in the config.')


@asks(_show)
def pair(
    robot: Client,
    screen: Annotated[bool, typer.Option("--screen", help="Also show it on the robot's screen.")] = False,
    address: Annotated[str | None, typer.Option(help="The robot's address, as the phone knows it.")] = None,
) -> Json:
    """Sign a phone or laptop in to the web console."""
    return offer(robot, screen, address)


def offer(robot: Client, screen: bool, address: str | None) -> Json:
    """The link leads where this command found the robot, unless that is this machine."""
    wanted = address or (None if is_local(robot.url) else robot.url)
    given = _ADDRESS.fullmatch(wanted or "")
    if address and not given:
        raise UsageError(f"--address is `{address[:60]}`. Give a name or a number, such as 192.168.1.20.")
    reply: Json = robot.request("POST", "/pair", {"screen": screen})
    own_address, mark, code = reply["link"].partition("/#")
    if given and (own := _ADDRESS.fullmatch(own_address)):
        reply["link"] = f"{given[1] or own[1]}://{given[2]}{given[3] or own[3]}{mark}{code}"
    return reply
