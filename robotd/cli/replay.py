"""`robotd replay`: check, summarise and plot a flight recording. It needs no daemon."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from robotd import __version__
from robotd.audit.flight import replay as replaying
from robotd.audit.flight.read import Recording, open_recording
from robotd.audit.flight.replay import Verdict
from robotd.audit.flight.what_if import WhatIf, what_if
from robotd.common.errors import SetupError
from robotd.envelope.capsule import load_grant
from robotd.envelope.grant import Grant
from robotd.envelope.ready import READY_GRANTS, ready_grant
from robotd.terminal.options import AsJson, failing
from robotd.terminal.output import FAILED, say, say_json
from robotd.trail.flight.layout import this_platform

_EVENTS_SHOWN = 12


def replay(
    file: Annotated[Path, typer.Argument(readable=False, help="A file from <state_dir>/flight/.")],
    plot: Annotated[Path | None, typer.Option(readable=False, help="Draw it, as .png or .svg.")] = None,
    grant: Annotated[
        str | None, typer.Option(help="Say what this grant file, or ready grant, would have done.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run a recorded stop through the tick again."""
    with failing("replay.input", as_json):
        raise typer.Exit(_replay(file, plot, grant, as_json))


def _replay(file: Path, plot: Path | None, grant: str | None, as_json: bool) -> int:
    if plot and plot.suffix.lower() not in (".png", ".svg"):
        raise SetupError(f"--plot is {plot}. Give a name that ends in .png or .svg.")
    recording = open_recording(file)
    other = None if grant is None else _load_grant(grant)
    verdict, player = replaying.replay(recording)
    answer = what_if(player, other) if player and other else None
    if plot:
        _plot(recording, plot, answer.diverges_s if answer else None)
    if as_json:
        value = {
            "ok": player is not None,
            "recording": recording.about,
            "from_s": recording.ticks[0][0],
            "to_s": recording.ticks[-1][0],
            "steps": len(recording.ticks),
            "events": [{"time_s": at_s, **msgspec.structs.asdict(one)} for at_s, one in recording.events],
            "same_version": recording.about.robotd == __version__,
            "replay": verdict,
            "what_if": answer,
        }
        say_json(msgspec.json.decode(msgspec.json.encode(value)))
    else:
        _summarise(recording)
        _judge(recording, verdict)
        if answer:
            _compare(answer)
        elif other:
            say("Without an identical replay, what the other grant would have done cannot be told.")
        if plot:
            say(f"The plot is in {plot}.")
    return 0 if player else FAILED


def _load_grant(name: str) -> Grant:
    return ready_grant(name) if name in READY_GRANTS else load_grant(name)


def _plot(recording: Recording, path: Path, diverges_s: float | None) -> None:
    from robotd.audit.flight.plot import draw

    picture = draw(recording, path.suffix.lower()[1:], diverges_s)
    try:
        path.write_bytes(picture)
    except OSError as error:
        raise SetupError(f"The plot cannot be written to {path}: {error.strerror}. Choose another.") from None


def _summarise(recording: Recording) -> None:
    from robotd.audit.flight.plot import stopped_at

    about, ticks = recording.about, recording.ticks
    say(f"{about.robot} stopped at {stopped_at(recording)} ({about.code}). {about.detail}")
    say(f"{len(ticks)} steps, from {ticks[0][0]:+.2f} s to {ticks[-1][0]:+.2f} s.")
    # A stream or a flood of stops would bury the rest, so only the last of each is shown.
    shown = {}
    for at_s, event in recording.events:
        if event.kind != "accepted" and at_s <= 0:
            shown[event.kind if event.kind == "stream" else (event.kind, event.text)] = (at_s, event)
    for at_s, event in sorted(shown.values(), key=lambda pair: pair[0])[-_EVENTS_SHOWN:]:
        say(f"  {at_s:+7.2f} s  {event.kind:8} {event.text}{f' ({event.code})' if event.code else ''}")


def _judge(recording: Recording, verdict: Verdict) -> None:
    about, difference = recording.about, verdict.difference
    if about.robotd != __version__:
        say(f"It was recorded by robotd {about.robotd}, and this is {__version__}, whose tick may differ.")
    if verdict.verdict == "identical":
        say(f"Identical: all {verdict.steps} steps gave the recorded outputs. {verdict.detail}".strip())
        return
    if difference:
        say(f"Different at step {difference.step} ({difference.time_s:+.2f} s), in {difference.what}:")
        say(f"  recorded: {difference.recorded}")
        say(f"  replayed: {difference.replayed}")
    else:
        say(f"Not replayed: this tick cannot read the recording's data ({verdict.detail}).")
    if (about.robotd, about.platform) != (__version__, this_platform()):
        say(f"For an exact replay, use robotd {about.robotd} on {about.platform}.")


def _compare(answer: WhatIf) -> None:
    say(f'Under grant "{answer.grant}", inside the recorded ceiling:')
    for one in answer.motions:
        more = f", and {one.commands - 1} more commands" if one.commands > 1 else ""
        when = "" if one.time_s is None else f" at {one.time_s:+.2f} s"
        effect = f"{one.effect}{when}{f' ({one.code})' if one.code else ''}. {one.detail}".strip()
        say(f"{'*' if one.after_divergence else ' '} {one.began_s:+7.2f} s  {one.motion}{more}: {effect}")
    if answer.diverges_s is None:
        say("No recorded motion would have gone differently.")
    else:
        say(
            f"From {answer.diverges_s:+.2f} s the robot would have moved differently, so the recorded "
            "feedback no longer holds. Lines with * are judged from where it really was."
        )
    say("Skills, budgets and approvals are not judged: a recording holds motions, not calls.")
