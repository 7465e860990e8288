"""A trail for people, and a copy of one to hand over."""

import os
from collections import deque
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from robotd.audit.verify import held, scan
from robotd.common.errors import os_errors
from robotd.trail import events as ev

BOOKKEEPING = ("segment", "checkpoint", "carried", "grant")
KINDS = (*ev.CORE_KINDS, *ev.feature_kinds(), "unknown")


def entries(path: Path, since: int = 0, kinds: Collection[str] = KINDS, last: int = 0) -> Iterator[ev.Entry]:
    """What can be read, unchecked, or only the `last` of it. Raises SetupError."""

    def found(files: list[Path]) -> Iterator[ev.Entry]:
        return (it for _, it, _ in scan(files) if it and it.seq >= since and ev.kind_of(it.event) in kinds)

    with held(path) as every:
        files, newest = _from(every, since), 1
        if not last:
            yield from found(files)
            return
        # A full trail takes minutes to read, so look back only as far as it takes.
        while len(tail := deque(found(files[-newest:]), last)) < last and newest < len(files):
            newest *= 16
        yield from tail


def export(path: Path, output: Path, since: int = 0) -> None:
    """Join whole files, from the one that holds event `since`, into one that verifies alone."""
    with held(path) as files:
        _copy(_from(files, since), output)


def _copy(files: list[Path], output: Path) -> None:
    with os_errors(f"{output} cannot be written", "Choose another name."):
        descriptor = os.open(output, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.writelines(line for line, _, torn in scan(files) if not torn)
                file.flush()
                os.fsync(descriptor)
        except BaseException:
            output.unlink()
            raise


def describe(entry: ev.Entry) -> str:
    try:
        when = datetime.fromtimestamp(entry.at, UTC).strftime("%Y-%m-%d %H:%M:%SZ")
    except (OverflowError, ValueError, OSError):
        when = "no valid time"
    return f"{entry.seq:>7}  {when}  {ev.kind_of(entry.event):<10} {_words(entry.event)}"


def _words(event: ev.Event) -> str:
    match event:
        case ev.Decision():
            cuts = "".join(f", {name} {a:g} to {b:g}" for name, (a, b, _) in event.clamped.items())
            return (
                f"#{event.action} {event.actor.id} {event.skill} {_pairs(event.args)}: {event.verdict}{cuts}"
            )
        case ev.Outcome():
            return f"#{event.action} {event.outcome}{f' ({event.code})' if event.code else ''} {event.detail}"
        case ev.Streamed():
            ending = ", closed" if event.closed else ""
            return f"#{event.action} {event.commands} commands, up to {event.top_mps:g} m/s{ending}"
        case ev.Called():
            return f"{event.actor.id} {event.skill} {_pairs(event.args)}"
        case ev.Paid():
            price = f": {event.cost.cents} cents" if event.cost.cents else ""
            return f"#{event.action} {event.actor.id} {event.skill} {_pairs(event.args)}{price}"
        case ev.Settled():
            code, refund = f" ({event.code})" if event.code else "", ", refunded" if event.refunded else ""
            return f"#{event.action} {event.outcome}{code}{refund} {event.detail}"
        case ev.Refused():
            return f"{event.caller} {event.skill} {_pairs(event.args)}: {event.code}"
        case ev.Concluded():
            code = f" ({event.code})" if event.code else ""
            return f"{event.caller} {event.skill}: {event.outcome}{code} {event.detail}"
        case ev.FeatureEvent() if words := event.words():
            return words
        case ev.Started():
            return f'robotd {event.robotd} on {event.robot.name}, ceiling "{event.ceiling.name}"'
        case ev.Reloaded():
            return f'ceiling "{event.ceiling.name}"'
        case ev.Segment():
            return f"file {event.number}"
        case ev.Granted():
            return f'{event.digest} "{event.grant.name}"'
        case ev.Checkpoint():
            return event.reason
        case ev.Rotated():
            return f"the events from {event.first} to here were rotated away"
        case ev.Carried():
            return _words(event.event)
    return _pairs({name: value for name, value in msgspec.to_builtins(event).items() if name != "type"})


def _pairs(values: dict[str, object]) -> str:
    return " ".join(f"{k}={msgspec.json.encode(v).decode()}" for k, v in values.items() if v is not None)


def _from(files: list[Path], since: int) -> list[Path]:
    for index in reversed(range(len(files)) if since else ()):
        first = next((entry for _, entry, _ in scan([files[index]])), None)
        if first and first.seq <= since:
            return files[index:]
    return files
