"""Checks a trail's hashes and signatures line by line, and holds what was found."""

import re
from dataclasses import dataclass, field

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from msgspec import Struct

from robotd.common.errors import SetupError
from robotd.common.jws import key_id
from robotd.trail import lines
from robotd.trail.events import (
    VERSION,
    Checkpoint,
    Entry,
    Lost,
    Recovered,
    Rotated,
    Segment,
    Started,
    Unknown,
)

MAX_LISTED = 100


class Finding(Struct, frozen=True):
    seq: int
    code: str
    detail: str


@dataclass
class Findings:
    """All are counted, and the first are kept."""

    count: int = 0
    first: list[Finding] = field(default_factory=list)

    def add(self, seq: int, code: str, detail: str) -> None:
        self.count += 1
        if len(self.first) < MAX_LISTED:
            self.first.append(Finding(seq, code, detail))


@dataclass
class Verdict:
    """`problems` are faults in the record, and `violations` faults in what it records.

    `unjudged` events belong to a feature that is not installed, so the trail cannot pass here.

    `unsigned` events follow the last signature. `adopted` ones were found unsigned after a crash, and
    signed by the next start. `rotated` ones were dropped from among those that are here. A known
    checkpoint that matched proves the events from `checkpoint_from` on, where the last such gap ends.
    """

    robot: str | None = None
    key_from_trail: bool = True
    first_seq: int = 0
    events: int = 0
    checkpoint: str | None = None
    checkpoint_matched: bool = False
    checkpoint_from: int = 0
    checkpoint_rotated: bool = False
    rotated: int = 0
    unsigned: int = 0
    adopted: int = 0
    torn_bytes: int = 0
    lost: int = 0
    actions: int = 0
    problems: Findings = field(default_factory=Findings)
    violations: Findings = field(default_factory=Findings)
    excursions: Findings = field(default_factory=Findings)
    unjudged: Findings = field(default_factory=Findings)

    @property
    def first_fault(self) -> Finding | None:
        return next(iter(self.problems.first or self.violations.first or self.unjudged.first), None)

    @property
    def ok(self) -> bool:
        return self.first_fault is None


class IntegrityCheck:
    """After a fault it picks the chain up again, so that one edit is one finding."""

    def __init__(self, key: Ed25519PublicKey | None, checkpoint: str | None) -> None:
        self.verdict = Verdict(key_id(key) if key else None, key is None)
        self._fault = self.verdict.problems.add
        self._key = key
        self._known = (-1, b"")
        if checkpoint is not None:
            if not (parts := re.fullmatch(r"([0-9]{1,18}):([0-9a-f]{64})", checkpoint.strip())):
                raise SetupError("A checkpoint is NUMBER:HASH, as `robotd trail verify` prints it.")
            self._known = int(parts[1]), parts[2].encode()
        self._seq, self._hash = 0, lines.GENESIS
        self._first_file = self._oldest_file = self._claimed_oldest = self._unbroken_from = 0
        self._adrift = self._opening = self._wrong_key = False

    def unreadable(self) -> None:
        self._fault(self._seq + 1, "trail.unreadable", "this line is not an event that this robotd knows")
        self._adrift = True

    def take(self, line: bytes, entry: Entry) -> None:
        verdict, seq, event = self.verdict, entry.seq, entry.event
        if not verdict.events:
            self._first(entry)
        gap = event if isinstance(event, Rotated) else None
        first = gap.first if gap else seq
        if self._adrift:
            self._adrift = False
        elif first > self._seq + 1:
            self._fault(seq, "trail.gap", f"events {self._seq + 1} to {first - 1} are missing or moved")
        elif first <= self._seq:
            self._fault(seq, "trail.order", f"it comes after event {self._seq}")
        elif not (gap or lines.follows(line, self._hash)):
            self._fault(seq, "trail.edited", "its hash is wrong, so it or the line before was changed")
        verdict.events += 1
        if gap:
            self._rotated(line, seq, first)
        elif isinstance(event, Checkpoint):
            if self._key and lines.is_signed(line, self._hash, self._key):
                self._oldest_file = self._claimed_oldest
                verdict.unsigned, verdict.checkpoint = (
                    0,
                    f"{seq}:{lines.hash_of(line).decode(errors='replace')}",
                )
            elif not self._wrong_key:
                self._fault(seq, "trail.signature", "the robot's key did not sign the events up to here")
            self._opening = False
        else:
            if self._opening:
                self._fault(seq, "trail.signature", "the file's opening signature is missing")
            self._opening = False
            self._note(entry)
            verdict.unsigned += 1
            if verdict.unsigned == 2 * lines.MAX_UNSIGNED:
                self._fault(seq, "trail.signature", "robotd never leaves this many events unsigned")
        self._seq, self._hash = seq, lines.hash_of(line)
        if seq == self._known[0] and not verdict.checkpoint_rotated:
            verdict.checkpoint_matched = self._hash == self._known[1]
            verdict.checkpoint_from = self._unbroken_from if verdict.checkpoint_matched else 0

    def _rotated(self, line: bytes, seq: int, first: int) -> None:
        if self._key and lines.is_signed_rotation(line, self._hash, self._key):
            self.verdict.rotated += seq - first + 1
            self.verdict.unsigned, self._unbroken_from = 0, seq + 1
            # The last line's hash is still here, and must be the known one.
            if first <= self._known[0] < seq or self._known == (seq, lines.hash_of(line)):
                self.verdict.checkpoint_rotated = True
        elif not self._wrong_key:
            self._fault(seq, "trail.signature", "events were removed here, and not by the robot's rotation")

    def _first(self, entry: Entry) -> None:
        self.verdict.first_seq, self._seq, self._unbroken_from = entry.seq, entry.seq - 1, entry.seq
        if not isinstance(entry.event, Segment):
            self._fault(entry.seq, "trail.gap", "the start of the file is missing")
            self._adrift = True
            return
        self._first_file, self._hash = entry.event.number, entry.event.previous.encode()
        self.verdict.checkpoint_matched = (self._seq, self._hash) == self._known
        self.verdict.checkpoint_from = entry.seq if self.verdict.checkpoint_matched else 0

    def _note(self, entry: Entry) -> None:
        verdict, event = self.verdict, entry.event
        if isinstance(event, Segment):
            self._opening, self._claimed_oldest = True, event.oldest
            if event.version != VERSION:
                self._fault(entry.seq, "trail.version", f"format {event.version} needs another robotd")
            if self._key is None and re.fullmatch(r"[0-9a-f]{64}", event.key):
                self._key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(event.key))
                verdict.robot = key_id(self._key)
            if not self._wrong_key and not (self._key and self._key.public_bytes_raw().hex() == event.key):
                self._wrong_key = True
                self._fault(entry.seq, "trail.key", "this file was written with another robot's key")
        elif isinstance(event, Lost):
            verdict.lost += event.count
        elif isinstance(event, Started):
            verdict.adopted += verdict.unsigned
        elif isinstance(event, Recovered):
            verdict.adopted -= 1  # the start that follows wrote it
        elif isinstance(event, Unknown):
            detail = f"no feature of this robotd has `{event.kind}` events, so it was not judged"
            verdict.unjudged.add(entry.seq, "trail.unjudged", detail)

    def finish(self, whole: bool) -> None:
        verdict, known = self.verdict, self._known[0]
        verdict.adopted = max(0, verdict.adopted)
        if verdict.checkpoint is None and not verdict.problems.count:
            self._fault(self._seq, "trail.signature", "nothing here is signed")
        if whole and self._first_file > self._oldest_file:
            detail = f"files {self._oldest_file} to {self._first_file - 1} are gone, and not by rotation"
            self._fault(verdict.first_seq, "trail.gap", detail)
        if known < 0 or verdict.checkpoint_matched or verdict.checkpoint_rotated:
            return
        if known > self._seq:
            self._fault(
                known, "trail.truncated", f"the trail ends at event {self._seq}, before the checkpoint"
            )
        elif known < verdict.first_seq - 1 and self._first_file <= self._oldest_file:
            verdict.checkpoint_rotated = True
        elif known < verdict.first_seq - 1:
            detail = f"the trail starts at event {verdict.first_seq}, so it needs a later checkpoint"
            self._fault(known, "trail.checkpoint", detail)
        else:
            self._fault(known, "trail.checkpoint", "it is not the known one, so history was rewritten")
