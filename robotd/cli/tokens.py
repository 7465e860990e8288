"""`robotd token` and `robotd approval`, which talk to a running daemon."""

import json
import os
import re
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from robotd.client import Client
from robotd.client.results import Json
from robotd.common.errors import SetupError
from robotd.terminal.options import AsJson, asks, command
from robotd.terminal.output import UsageError, complain, report, say

token = typer.Typer(help="Lend the robot, and take it back.", no_args_is_help=True)
approval = typer.Typer(help="Answer calls that wait for a person's yes.", no_args_is_help=True)

_Id = Annotated[str, typer.Argument(metavar="ID", help="As `list` shows it.")]
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


class Rank(StrEnum):
    AGENT = "agent"
    TELEOPERATOR = "teleoperator"


def _show_issued(issued: Json) -> None:
    cut = " and ".join(issued["narrowed"])
    note = f" It has less {cut} than you asked for; see `robotd token show`." if cut else ""
    complain(f"Token {issued['id']} lasts {_spoken(issued['expires_in_s'])}.{note}")
    say(issued["token"])


@token.command()
@asks(_show_issued)
def issue(
    robot: Client,
    subject: Annotated[str, typer.Argument(help="A name for its holder.")],
    grant: Annotated[str, typer.Option(help="observer, tabletop, household, teleop, or a grant file.")],
    ttl: Annotated[str, typer.Option(help="How long it lasts, as 90s, 10m, 8h or 30d.")] = "1h",
    rank: Annotated[Rank, typer.Option(help="A teleoperator takes limbs from agents.")] = Rank.AGENT,
    holder: Annotated[str | None, typer.Option(help="Bind it to this `token keygen` thumbprint.")] = None,
) -> Json:
    """Print a new token. It is shown only this once."""
    from robotd.cli.credentials import grant_to_send  # late, so that `revoke` does not wait for it

    ttl_s = seconds(ttl)
    return asdict(robot.issue_token(subject, grant_to_send(grant), ttl_s, rank=rank.value, holder=holder))


def _show_tokens(reply: Json) -> None:
    say(*([_headline(one) for one in reply["tokens"]] or ["There are no tokens."]))


@token.command("list")
@asks(_show_tokens)
def list_tokens(robot: Client) -> Json:
    """List your token and those below it; for the operator, all."""
    return {"tokens": robot.tokens()}


def _show_token(one: Json) -> None:
    spent = "Has spent {commands} actions, {seconds:g} s, {cents} cents and {api_calls} outside calls."
    say(_headline(one), *one["allows"], spent.format_map(one["spent"]))


@token.command("show")
@asks(_show_token)
def show_token(robot: Client, id: _Id) -> Json:
    """Say what a token allows, and what it has spent."""
    return robot.token(id)


def _show_revoked(reply: Json) -> None:
    say(f"Revoked {', '.join(reply['revoked'])}." if reply["revoked"] else "None was still in force.")


@token.command()
@asks(_show_revoked)
def revoke(
    robot: Client,
    id: Annotated[str | None, typer.Argument(metavar="ID", help="As `list` shows it.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every token that you can list.")] = False,
) -> Json:
    """End a token, those below it, and their motions."""
    if everything == (id is not None):
        raise UsageError("Give one token's id, or --all. Nothing was revoked.")
    return {"revoked": robot.revoke_all_tokens() if id is None else robot.revoke_token(id)}


def _show_rotated(reply: Json) -> None:
    complain("The old token no longer works. The new one is also in the robot's operator.token.")
    say(reply["token"])


@token.command()
@asks(_show_rotated)
def rotate_operator(robot: Client) -> Json:
    """Replace the operator's token. Consoles are signed out; other tokens stay."""
    return {"token": robot.rotate_operator()}


@token.command()
@command
def keygen(
    file: Annotated[Path, typer.Argument(readable=False, help="The private key's file, to make.")],
    as_json: AsJson = False,
) -> None:
    """Make a holder's key, and print the thumbprint for `issue --holder`."""
    from robotd.client.holder import Holder

    holder = Holder()
    try:
        with os.fdopen(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as key:
            key.write(holder.to_pem())
    except OSError as error:
        raise SetupError(f"{file} cannot be made: {error.strerror}. Choose another name.") from None
    report(as_json, {"thumbprint": holder.thumbprint}, holder.thumbprint)


def _show_approvals(reply: Json) -> None:
    lines = [f"{it['id']}  {it['expires_in_s']:.0f} s left  {_call(it)}" for it in reply["approvals"]]
    say(*(lines or ["No call is waiting."]))


@approval.command("list")
@asks(_show_approvals)
def list_approvals(robot: Client) -> Json:
    """List the calls that wait."""
    return {"approvals": robot.approvals()}


@approval.command()
@asks(lambda it: say(f"Approved: {_call(it)}"))
def approve(robot: Client, id: _Id) -> Json:
    """Let that one call run."""
    return robot.approve(id)


@approval.command()
@asks(lambda it: say(f"Refused: {_call(it)}"))
def refuse(robot: Client, id: _Id) -> Json:
    """Turn it down."""
    return robot.refuse(id)


def _call(question: Json) -> str:
    return f"{question['caller']} {question['skill']} {json.dumps(question['arguments'])}"


def _headline(one: Json) -> str:
    facts = [one["state"] + (f" for {_spoken(one['expires_in_s'])}" if one["expires_in_s"] else "")]
    facts += [one["rank"], "a console" if one["console"] else f'grant "{one["grant_name"]}"']
    facts += [f"from {one['parent']}"] * bool(one["parent"]) + ["bound to a key"] * bool(one["holder"])
    return f"{one['id']}  {one['subject']}: {', '.join(facts)}"


def seconds(text: str) -> float:
    found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([smhd]?)", text.strip().lower())
    if not found:
        raise UsageError(f"--ttl is `{text[:60]}`. Give a time such as 90s, 10m, 8h or 30d.")
    return float(found[1]) * _SECONDS[found[2]]


def _spoken(seconds: float) -> str:
    unit = next((unit for unit in "dhm" if seconds >= 2 * _SECONDS[unit]), "s")
    return f"{seconds / _SECONDS[unit]:.0f} {'min' if unit == 'm' else unit}"
