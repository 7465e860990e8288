"""Rewrites closed files without some shares' lines. The lines that stay keep their bytes and their hashes."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from robotd.trail import events as ev
from robotd.trail import lines
from robotd.trail.shares import share_in

Row = tuple[bytes, ev.Entry]


class Damaged(Exception):
    """The files cannot be read, or are not as robotd wrote them."""


def read(paths: Sequence[Path]) -> list[Row]:
    """Raises Damaged."""
    rows = []
    try:
        for path in paths:
            with path.open("rb") as file:
                for line in lines.read_lines(file):
                    if (entry := lines.parse(line)) is None:
                        raise Damaged
                    rows.append((line, entry))
    except OSError:
        raise Damaged from None
    if not rows:
        raise Damaged
    return rows


def read_intact(paths: Sequence[Path], key: Ed25519PrivateKey) -> list[Row]:
    """To sign a gap is to sign all before it, so that must be the robot's own. Raises Damaged."""
    from robotd.trail.integrity import IntegrityCheck  # late: only a full trail needs it

    rows, check = read(paths), IntegrityCheck(key.public_key(), None)
    for row in rows:
        check.take(*row)
    if check.verdict.problems.count or check.verdict.unsigned:
        raise Damaged
    return rows


def share_sizes(rows: Sequence[Row]) -> dict[str, int]:
    """The bytes that each share holds."""
    held = Counter[str]()
    for (line, _), owners in zip(rows, _owners(rows), strict=True):
        for share in owners:
            held[share] += len(line) // len(owners)
    return dict(held)


def compacted(rows: Sequence[Row], dropped: Collection[str], key: Ed25519PrivateKey) -> bytes:
    """One file that opens as the first did, with a signed line in place of each run that is dropped."""
    data, previous = bytearray(), b""
    for keep, pairs in groupby(zip(_kept(rows, dropped), rows, strict=True), lambda pair: pair[0]):
        run = [row for _, row in pairs]
        first, last = run[0][1], run[-1][1]
        if keep or (first is last and isinstance(first.event, ev.Rotated)):
            data += b"".join(line for line, _ in run)
        else:
            begins = first.event.first if isinstance(first.event, ev.Rotated) else first.seq
            data += lines.rotated(previous, begins, last, last_file(run), key)
        previous = last.hash.encode()
    return bytes(data)


def last_file(rows: Sequence[Row]) -> int:
    """The number of the last file whose opening these rows hold or stand for, or 0."""
    events = [entry.event for _, entry in rows]
    numbers = [event.number for event in events if isinstance(event, ev.Segment)]
    return max(numbers + [event.file for event in events if isinstance(event, ev.Rotated)], default=0)


def _kept(rows: Sequence[Row], dropped: Collection[str]) -> Iterator[bool]:
    """A checkpoint stays while any of what it signed does, since someone may have kept it."""
    unsigned, grants = False, set[str]()
    for index, ((_, entry), owners) in enumerate(zip(rows, _owners(rows), strict=True)):
        event, keep = entry.event, index == 0 or any(share not in dropped for share in owners)
        if isinstance(event, ev.Granted) and keep:
            keep = event.digest not in grants
            grants.add(event.digest)
        if isinstance(event, ev.Checkpoint):
            keep, unsigned = unsigned, False
        else:
            unsigned |= keep
        yield keep


def _owners(rows: Sequence[Row]) -> list[set[str]]:
    """For each line, the shares that need it. One that later lines refer to belongs to theirs too."""
    users: dict[str, set[str]] = {}
    found = []
    for _, entry in reversed(rows):
        event, owners = entry.event, set[str]()
        if isinstance(event, ev.Carried):
            event = event.event
        elif not isinstance(event, ev.Segment | ev.Checkpoint | ev.Rotated | ev.Granted):
            owners.add(share_in(entry))
        if isinstance(event, ev.Granted):
            owners |= users.get(event.digest, set())
        elif isinstance(event, ev.Decision):
            owners |= users.pop(f"action {event.action}", set())
        elif isinstance(event, ev.ApprovalChanged) and event.change == "approved":
            owners |= users.get(f"approval {event.id}", set())
        for name in _referred_to(event):
            users.setdefault(name, set()).update(owners)
        found.append(owners)
    return found[::-1]


def _referred_to(event: ev.Event) -> Iterator[str]:
    if isinstance(event, ev.Outcome | ev.Streamed):
        yield f"action {event.action}"
    if isinstance(event, ev.Decision | ev.Called | ev.Paid | ev.TokenChanged) and event.grant:
        yield event.grant
    if isinstance(event, ev.Decision | ev.Called | ev.Paid) and event.approval:
        yield f"approval {event.approval}"
