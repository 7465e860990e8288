"""`robotd token` and `robotd approval`, which talk to a running daemon."""

import json
import re
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from robotd.cli import credentials
from robotd.client import Client
from robotd.client.results import Json
from robotd.common.errors import SetupError
from robotd.terminal.options import AsJson, ask, remotely
from robotd.terminal.output import UsageError, complain, say
from robotd.terminal.setup_errors import guarded
from robotd.terminal.target import Options

token = typer.Typer(help="Lend the robot, and take it back.", no_args_is_help=True)
approval = typer.Typer(help="Answer calls that wait for a person's yes.", no_args_is_help=True)

_Id = Annotated[str, typer.Argument(metavar="ID", help="As `list` shows it.")]
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


class Rank(StrEnum):
    AGENT = "agent"
    TELEOPERATOR = "teleoperator"


@token.command()
@remotely
def issue(
    options: Options,
    subject: Annotated[str, typer.Argument(help="A name for its holder.")],
    grant: Annotated[str, typer.Option(help="observer, tabletop, household, or a grant file.")],
    ttl: Annotated[str, typer.Option(help="How long it lasts, as 90s, 10m, 8h or 30d.")] = "1h",
    rank: Annotated[Rank, typer.Option(help="A teleoperator takes limbs from agents.")] = Rank.AGENT,
    holder: Annotated[str | None, typer.Option(help="Bind it to this `token keygen` thumbprint.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print a new token. It is shown only this once."""

    def issuing(robot: Client) -> Json:
        ttl_s = seconds(ttl)
        try:
            given = credentials.grant_to_send(grant)
        except SetupError as error:
            raise UsageError(str(error)) from None
        return asdict(robot.issue_token(subject, given, ttl_s, rank=rank.value, holder=holder))

    def show(issued: Json) -> None:
        cut = " and ".join(issued["narrowed"])
        note = f" It has less {cut} than you asked for; see `robotd token show`." if cut else ""
        complain(f"Token {issued['id']} lasts {_spoken(issued['expires_in_s'])}.{note}")
        say(issued["token"])

    ask(options, as_json, issuing, show)


@token.command("list")
@remotely
def list_tokens(options: Options, as_json: AsJson = False) -> None:
    """List your token and those below it; for the operator, all."""

    def show(reply: Json) -> None:
        for line in [_headline(one) for one in reply["tokens"]] or ["There are no tokens."]:
            say(line)

    ask(options, as_json, lambda robot: {"tokens": robot.tokens()}, show)


@token.command("show")
@remotely
def show_token(options: Options, id: _Id, as_json: AsJson = False) -> None:
    """Say what a token allows, and what it has spent."""

    def show(one: Json) -> None:
        spent = "Has spent {commands} actions, {seconds:g} s, {cents} cents and {api_calls} outside calls."
        for line in (_headline(one), *one["allows"], spent.format_map(one["spent"])):
            say(line)

    ask(options, as_json, lambda robot: robot.token(id), show)


@token.command()
@remotely
def revoke(
    options: Options,
    id: Annotated[str | None, typer.Argument(metavar="ID", help="As `list` shows it.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every token that you can list.")] = False,
    as_json: AsJson = False,
) -> None:
    """End a token, those below it, and their motions."""

    def revoking(robot: Client) -> Json:
        if everything == (id is not None):
            raise UsageError("Give one token's id, or --all. Nothing was revoked.")
        return {"revoked": robot.revoke_all_tokens() if id is None else robot.revoke_token(id)}

    def show(reply: Json) -> None:
        say(f"Revoked {', '.join(reply['revoked'])}." if reply["revoked"] else "None was still in force.")

    ask(options, as_json, revoking, show)


@token.command()
@remotely
def rotate_operator(options: Options, as_json: AsJson = False) -> None:
    """Replace the operator's token. Consoles are signed out; other tokens stay."""

    def show(reply: Json) -> None:
        complain("The old token no longer works. The new one is also in the robot's operator.token.")
        say(reply["token"])

    ask(options, as_json, lambda robot: {"token": robot.rotate_operator()}, show)


@token.command()
def keygen(
    file: Annotated[Path, typer.Argument(readable=False, help="The private key's file, to make.")],
    as_json: AsJson = False,
) -> None:
    """Make a holder's key, and print the thumbprint for `issue --holder`."""
    raise typer.Exit(guarded(lambda: credentials.make_key(file, as_json), as_json))


@approval.command("list")
@remotely
def list_approvals(options: Options, as_json: AsJson = False) -> None:
    """List the calls that wait."""

    def show(reply: Json) -> None:
        lines = [f"{it['id']}  {it['expires_in_s']:.0f} s left  {_call(it)}" for it in reply["approvals"]]
        for line in lines or ["No call is waiting."]:
            say(line)

    ask(options, as_json, lambda robot: {"approvals": robot.approvals()}, show)


@approval.command()
@remotely
def approve(options: Options, id: _Id, as_json: AsJson = False) -> None:
    """Let that one call run."""
    ask(options, as_json, lambda robot: robot.approve(id), lambda it: say(f"Approved: {_call(it)}"))


@approval.command()
@remotely
def refuse(options: Options, id: _Id, as_json: AsJson = False) -> None:
    """Turn it down."""
    ask(options, as_json, lambda robot: robot.refuse(id), lambda it: say(f"Refused: {_call(it)}"))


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
