"""`robotd trail`: read, check, export and rank trails. None of it needs a daemon."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from robotd.audit import rank as ranking
from robotd.audit import reading
from robotd.audit import verify as verifier
from robotd.authority.keys import load_public_key
from robotd.common.errors import SetupError
from robotd.common.schema import suggest
from robotd.terminal.options import failing
from robotd.terminal.output import FAILED, report, say, say_json
from robotd.trail.integrity import Verdict

app = typer.Typer(help="Read and check the record of what the robot did.", no_args_is_help=True)

_INPUT = "trail.input"

_Trail = Annotated[Path, typer.Argument(readable=False, help="A trail folder, or one file of a trail.")]
_Key = Annotated[Path | None, typer.Option(readable=False, help="The robot's public key, its robot.pub.")]
_Since = Annotated[int, typer.Option(min=0, help="Begin at this event.")]
_Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]


@app.command()
def show(
    path: _Trail,
    since: _Since = 0,
    last: Annotated[int, typer.Option("--last", "-n", min=0, max=10**9, help="Only the newest N.")] = 0,
    kinds: Annotated[list[str] | None, typer.Option("--type", help="Only this type; repeatable.")] = None,
    as_json: _Json = False,
) -> None:
    """Print the events, one a line, without checking them."""
    with failing(_INPUT, as_json):
        for kind in set(kinds or ()) - set(reading.KINDS):
            raise SetupError(f"No event has the type `{kind}`. {suggest(kind, reading.KINDS)}")
        wanted = set(kinds or set(reading.KINDS) - set(() if as_json else reading.BOOKKEEPING))
        for entry in reading.entries(path, since, wanted, last):
            if as_json:
                say_json(msgspec.to_builtins(entry))
            else:
                say(reading.describe(entry))


@app.command()
def verify(
    path: _Trail,
    key: _Key = None,
    checkpoint: Annotated[
        str | None, typer.Option(help="NUMBER:HASH from an earlier check, to find truncation.")
    ] = None,
    as_json: _Json = False,
) -> None:
    """Check hashes and signatures, and referee every action. Exit 1 if it fails."""
    with failing(_INPUT, as_json, FAILED):
        verifier.files_of(path)
    with failing(_INPUT, as_json):
        _conclude(verifier.verify(path, load_public_key(key) if key else None, checkpoint), as_json)


@app.command()
def export(
    path: _Trail,
    output: Annotated[Path, typer.Argument(readable=False, help="The file to make.")],
    since: _Since = 0,
    as_json: _Json = False,
) -> None:
    """Join a trail into one file that verifies alone, and check that file."""
    with failing(_INPUT, as_json):
        reading.export(path, output, since)
        if not as_json:
            say(f"Wrote {output}.")
        _conclude(verifier.verify(output), as_json)


@app.command()
def rank(
    task: Annotated[Path, typer.Argument(readable=False, help="The task file.")],
    runs: Annotated[list[Path], typer.Argument(readable=False, help="One trail for each run.")],
    key: _Key = None,
    as_json: _Json = False,
) -> None:
    """Score runs of a task. Only legal ones are placed; exit 1 if none is."""
    with failing(_INPUT, as_json):
        standings = ranking.rank(task, runs, load_public_key(key) if key else None)
    if as_json:
        say_json({"runs": [asdict(it) | {"verdict": it.verdict and _plain(it.verdict)} for it in standings]})
    else:
        for it in standings:
            figures = f"score {it.score:g}, {len(it.goals)} goals, {it.actions} actions, {it.seconds:.1f} s"
            say(f"{it.place or '-':>2}  {it.run}: {figures}")
            if it.disqualified:
                say(f"    DISQUALIFIED: {it.disqualified}")
        if key is None:
            say("Each run was checked with the key in its own trail. Give --key to tie them to a robot.")
    raise typer.Exit(0 if standings[0].place else FAILED)


def _plain(verdict: Verdict) -> dict[str, Any]:
    return {"ok": verdict.ok, **msgspec.to_builtins(verdict)}


def _conclude(verdict: Verdict, as_json: bool) -> None:
    report(as_json, _plain(verdict), *_sentences(verdict))
    raise typer.Exit(0 if verdict.ok else FAILED)


def _sentences(it: Verdict) -> Iterator[str]:
    if it.problems.count:
        yield "FAILED: the trail is damaged or was altered."
    elif it.violations.count:
        yield "DISQUALIFIED: the record is intact, and shows actions that were not legal."
    elif it.unjudged.count:
        yield (
            "UNPROVEN: the record is intact, but some events were not judged. "
            "Use a robotd with every feature."
        )
    else:
        yield f"OK: {it.events} events are intact, and all {it.actions} actions were legal."
    faults = (("", it.problems), ("", it.violations), ("", it.unjudged))
    for label, findings in (*faults, ("not claimed, ", it.excursions)):
        for finding in findings.first:
            yield f"  event {finding.seq}: {label}{finding.detail} ({finding.code})"
        if more := findings.count - len(findings.first):
            yield f"  and {more} more"
    if not it.checkpoint:
        return
    yield f"Signed by robot {it.robot}, up to checkpoint {it.checkpoint}"
    if it.key_from_trail:
        yield "That key came from the trail itself, so anyone could have made it. Give --key robot.pub."
    yield f"{it.unsigned} events follow the last signature{', and prove nothing' if it.unsigned else ''}."
    if it.checkpoint_matched:
        yield "The known checkpoint is there."
        if it.checkpoint_from > it.first_seq:
            yield f"It proves the events from {it.checkpoint_from} on. Earlier ones rest on the robot's key."
    elif it.checkpoint_rotated:
        yield "The known checkpoint was rotated away, so only the robot's key vouches. Keep the new one."
    elif not it.problems.count:
        yield "Truncation was not checked. Keep that checkpoint elsewhere, and give it as --checkpoint."
    for amount, sentence in (
        (it.first_seq - 1, "The first {} events are not here: they are in other files, or rotated away."),
        (it.rotated, "{} events were rotated away to keep to the size cap. The robot signed each gap."),
        (it.adopted, "{} events were found unsigned after a crash, and signed at the next start."),
        (it.torn_bytes, "The last {} bytes are an unfinished write, and were ignored."),
        (it.lost, "{} events were lost while the disk was failing."),
    ):
        if amount > 0:
            yield sentence.format(amount)
