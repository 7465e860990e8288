"""Which runs of a trail may count for its key. Refereeing is slow, so the gateway never does this."""

from hashlib import sha256
from pathlib import Path

import msgspec

from robotd.audit.verify import verify
from robotd.common.errors import Refusal
from robotd.trail import events as ev

MAX_MARKS = 64  # the first motions of a run, by which it is known


class _Runs:
    """A run is what follows a `start`. Only what is signed is kept, since anyone can add to the rest.

    One that rotation has thinned is emptied, since the referee has not seen all of it.
    """

    def __init__(self) -> None:
        self.signed: list[list[str]] = []
        self._unsigned: list[str | None] = []
        self._whole = False

    def take(self, entry: ev.Entry) -> None:
        event = entry.event
        if isinstance(event, ev.Started):
            self._unsigned.append(None)
            self._whole = True
        elif isinstance(event, ev.Rotated):
            self._sign()
            if self._whole:
                self.signed[-1].clear()
            self._whole = False
        elif isinstance(event, ev.Outcome) and event.outcome == "reached" and self._whole:
            # The measurement and its instant alone: no key, number, hash or file has a part in it.
            measured = msgspec.json.encode(event.end, order="deterministic")
            self._unsigned.append(sha256(measured).hexdigest()[:16])
        elif isinstance(event, ev.Checkpoint):
            self._sign()

    def _sign(self) -> None:
        for mark in self._unsigned:
            if mark is None:
                self.signed.append([])
            elif len(self.signed[-1]) < MAX_MARKS:
                self.signed[-1].append(mark)
        self._unsigned.clear()


def refereed(path: Path) -> tuple[str, list[list[str]]]:
    """The key that signed a trail, and the marks of each run in it. Raises Refusal, or SetupError."""
    runs = _Runs()
    verdict = verify(path, watch=runs.take)
    found = [marks for marks in runs.signed if marks]
    if fault := verdict.first_fault:
        why = f"at event {fault.seq}, {fault.detail} ({fault.code})"
    elif verdict.lost:
        why = f"{verdict.lost} of its events were lost, so the referee has not seen it all"
    elif verdict.rotated and not found:
        why = "rotation has dropped events from each of its runs that moved"
    elif not (found and verdict.robot):
        why = "it holds no run with its start and a signed motion that was reached"
    else:
        return verdict.robot, found
    raise Refusal("peer.unproven", f"That trail earns nothing: {why}.")
