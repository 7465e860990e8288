"""Checks a trail's hashes and signatures and has it refereed, in one pass and in constant memory."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from robotd.authority.grant import Grant
from robotd.authority.keys import fingerprint
from robotd.errors import SetupError
from robotd.trail import lines
from robotd.trail.events import VERSION, Checkpoint, Entry, Lost, Recovered, Segment, Started
from robotd.trail.referee import Findings, Referee


@dataclass
class Verdict:
    """`problems` are faults in the record, and `violations` faults in what it records.

    `unsigned` events follow the last signature. `adopted` ones were found unsigned after a crash, and
    signed by the next start.
    """

    robot: str | None = None
    key_from_trail: bool = True
    first_seq: int = 0
    events: int = 0
    checkpoint: str | None = None
    checkpoint_matched: bool = False
    unsigned: int = 0
    adopted: int = 0
    torn_bytes: int = 0
    lost: int = 0
    actions: int = 0
    problems: Findings = field(default_factory=Findings)
    violations: Findings = field(default_factory=Findings)
    excursions: Findings = field(default_factory=Findings)

    @property
    def ok(self) -> bool:
        return not (self.problems.count or self.violations.count)


def files_of(path: Path) -> list[Path]:
    """The files of a trail folder, of a state folder's trail, or the one file. Raises SetupError."""
    try:
        if path.is_dir():
            folder = path / "trail" if (path / "trail").is_dir() else path
            if files := lines.segments(folder):
                return files
            raise SetupError(f"{path} holds no trail files. A robot's are in <state_dir>/trail.")
        if path.is_file():
            return [path]
    except OSError as error:
        raise SetupError(f"{path} cannot be read: {error.strerror}.") from None
    raise SetupError(f"{path} is not a file or a folder. Name a trail folder or one of its files.")


def scan(files: list[Path]) -> Iterator[tuple[bytes, Entry | None, int]]:
    """Each line, its entry if it parses, and the size of an unfinished write if one begins there."""
    for path in files:
        try:
            if not path.is_file():
                raise SetupError(f"{path} is gone or is no ordinary file. If it was rotated, try again.")
            with path.open("rb") as file:
                for line in lines.read_lines(file):
                    entry = lines.parse(line)
                    torn = lines.torn_bytes(line, file) if entry is None and path == files[-1] else 0
                    yield line, entry, torn
                    if torn:
                        return
        except OSError as error:
            raise SetupError(f"{path} cannot be read: {error.strerror}.") from None


def verify(
    path: Path,
    key: Ed25519PublicKey | None = None,
    checkpoint: str | None = None,
    *,
    referee: bool = True,
    rules: Grant | None = None,
    watch: Callable[[Entry], None] | None = None,
) -> Verdict:
    """Without `key`, the trail's own is used. Raises SetupError if there is nothing to read."""
    check, judge = _Check(key, checkpoint), Referee(rules)
    verdict = check.verdict
    for line, entry, torn in scan(files_of(path)):
        if torn:
            verdict.torn_bytes = torn
        elif entry is None:
            check.unreadable()
            if not verdict.events:
                break
        else:
            check.take(line, entry)
            if referee:
                judge.take(entry)
            if watch:
                watch(entry)
    check.finish(whole=path.is_dir())
    judge.finish()
    verdict.actions, verdict.violations, verdict.excursions = (
        judge.actions,
        judge.violations,
        judge.excursions,
    )
    return verdict


class _Check:
    """After a fault it picks the chain up again, so that one edit is one finding."""

    def __init__(self, key: Ed25519PublicKey | None, checkpoint: str | None) -> None:
        self.verdict = Verdict(fingerprint(key) if key else None, key is None)
        self._fault = self.verdict.problems.add
        self._key = key
        self._known = (-1, b"")
        if checkpoint is not None:
            if not (parts := re.fullmatch(r"([0-9]{1,18}):([0-9a-f]{64})", checkpoint.strip())):
                raise SetupError("A checkpoint is NUMBER:HASH, as `robotd trail verify` prints it.")
            self._known = int(parts[1]), parts[2].encode()
        self._seq, self._hash = 0, lines.GENESIS
        self._first_file = self._oldest_file = 0
        self._adrift = self._opening = self._wrong_key = False

    def unreadable(self) -> None:
        self._fault(self._seq + 1, "trail.unreadable", "this line is not an event that this robotd knows")
        self._adrift = True

    def take(self, line: bytes, entry: Entry) -> None:
        verdict, seq, event = self.verdict, entry.seq, entry.event
        if not verdict.events:
            self._first(entry)
        if self._adrift:
            self._adrift = False
        elif seq > self._seq + 1:
            self._fault(seq, "trail.gap", f"events {self._seq + 1} to {seq - 1} are missing or moved")
        elif seq <= self._seq:
            self._fault(seq, "trail.order", f"it comes after event {self._seq}")
        elif not lines.follows(line, self._hash):
            self._fault(seq, "trail.edited", "its hash is wrong, so it or the line before was changed")
        verdict.events += 1
        if isinstance(event, Checkpoint):
            if self._key and lines.is_signed(line, self._hash, self._key):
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
        if seq == self._known[0]:
            verdict.checkpoint_matched = self._hash == self._known[1]

    def _first(self, entry: Entry) -> None:
        self.verdict.first_seq, self._seq = entry.seq, entry.seq - 1
        if not isinstance(entry.event, Segment):
            self._fault(entry.seq, "trail.gap", "the start of the file is missing")
            self._adrift = True
            return
        self._first_file, self._hash = entry.event.number, entry.event.previous.encode()
        self.verdict.checkpoint_matched = (self._seq, self._hash) == self._known

    def _note(self, entry: Entry) -> None:
        verdict, event = self.verdict, entry.event
        if isinstance(event, Segment):
            self._opening, self._oldest_file = True, event.oldest
            if event.version != VERSION:
                self._fault(entry.seq, "trail.version", f"format {event.version} needs another robotd")
            if self._key is None and re.fullmatch(r"[0-9a-f]{64}", event.key):
                self._key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(event.key))
                verdict.robot = fingerprint(self._key)
            if not self._wrong_key and not (self._key and self._key.public_bytes_raw().hex() == event.key):
                self._wrong_key = True
                self._fault(entry.seq, "trail.key", "this file was written with another robot's key")
        elif isinstance(event, Lost):
            verdict.lost += event.count
        elif isinstance(event, Started):
            verdict.adopted += verdict.unsigned
        elif isinstance(event, Recovered):
            verdict.adopted -= 1  # the start that follows wrote it

    def finish(self, whole: bool) -> None:
        verdict, known = self.verdict, self._known[0]
        verdict.adopted = max(0, verdict.adopted)
        if verdict.checkpoint is None and not verdict.problems.count:
            self._fault(self._seq, "trail.signature", "nothing here is signed")
        if whole and self._first_file > self._oldest_file:
            detail = f"files {self._oldest_file} to {self._first_file - 1} are gone, and not by rotation"
            self._fault(verdict.first_seq, "trail.gap", detail)
        if known < 0 or verdict.checkpoint_matched:
            return
        if known > self._seq:
            self._fault(
                known, "trail.truncated", f"the trail ends at event {self._seq}, before the checkpoint"
            )
        elif known < verdict.first_seq - 1:
            detail = f"the trail starts at event {verdict.first_seq}, so it needs a later checkpoint"
            self._fault(known, "trail.checkpoint", detail)
        else:
            self._fault(known, "trail.checkpoint", "it is not the known one, so history was rewritten")
