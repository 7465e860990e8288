"""Who holds which cells. A decision costs the cells that it names, however many claims are live.

The arbiter's time is how long it has been running, over all its starts. No date is ever read, and time
that it was down does not count, so a claim can end late here and never early.
"""

import hashlib
import heapq
import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterable

import msgspec

from robotd.features.fleet import protocol as p
from robotd.features.fleet.store import Claim, Store

MAX_CELLS_IN_ALL = 1_000_000  # a choice: it keeps the arbiter within its unit's memory
_MOST_CONFLICTS = 16
_SAVE_CLOCK_S = 10.0


def _uptime() -> float:
    """Unlike the monotonic clock it counts a suspend, through which the robots drive on."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Arbiter:
    """Nothing that it decides may be told until `save` has returned, other than a refusal."""

    def __init__(
        self, store: Store, max_claims: int, max_per_address: int, clock: Callable[[], float] = _uptime
    ) -> None:
        self._store, self._clock = store, clock
        self._max_claims, self._max_per_address = max_claims, max_per_address
        self._offset_s, self._saved_s = store.saved_s - clock(), store.saved_s
        self._claims: dict[int, Claim] = {}
        self._by_claimant: dict[bytes, dict[str, Claim]] = {}
        self._by_cell: dict[p.Cell, tuple[Claim, ...]] = {}
        self._by_address: Counter[str] = Counter()
        self._cells = 0
        self._ends: list[tuple[float, int]] = []
        self._added: list[Claim] = []
        self._removed: list[int] = []
        stored, store.claims = store.claims, []
        for claim in stored:
            # Its holder's clock ran on while this one stood, so by now its window may have begun.
            claim.start_s = 0.0
            self._add(claim)
        self._numbers = itertools.count(max(self._claims, default=0) + 1)

    def __len__(self) -> int:
        return len(self._claims)

    def claim(self, asked: p.ClaimParams, address: str) -> p.Claimed:
        now_s, claimant, cells = self._now(), _digest(asked.secret.encode()), tuple(sorted(set(asked.cells)))
        own = self._by_claimant.get(claimant, {})
        request = _digest(msgspec.msgpack.encode((cells, asked.start_in_s, asked.duration_s)))
        if earlier := own.get(asked.id):
            if earlier.request == request:
                return p.Claimed(True)
            detail = "You hold other cells, or another window, under that id. Choose a new id."
            return p.Claimed(False, "claim.id_used", detail)
        for held, most, what in (
            (len(own), p.MAX_PER_CLAIMANT, "claims for one claimant"),
            (self._by_address[address], self._max_per_address, "claims from one address"),
            (len(self._claims), self._max_claims, "claims in all"),
            (self._cells + len(cells) - 1, MAX_CELLS_IN_ALL, "cells in all"),
        ):
            if held >= most:
                detail = f"The arbiter keeps at most {most:,} {what}. Release one, or wait for one to end."
                return p.Claimed(False, "claim.too_many", detail)
        start_s = now_s + asked.start_in_s
        end_s = start_s + asked.duration_s
        conflicts, taken = self._in_the_way(claimant, cells, start_s, end_s, now_s)
        if conflicts:
            detail = f"Others hold {len(taken)} of those cells in that time. Nothing was claimed."
            return p.Claimed(False, "claim.taken", detail, conflicts, taken)
        number = next(self._numbers)
        claim = Claim(
            number, claimant, asked.id, request, asked.name, address, asked.parked, start_s, end_s, cells
        )
        self._add(claim)
        self._added.append(claim)
        return p.Claimed(True)

    def release(self, asked: p.ReleaseParams) -> p.Released:
        self._now()
        claim = self._by_claimant.get(_digest(asked.secret.encode()), {}).get(asked.id)
        if claim:
            self._remove(claim)
        return p.Released(claim is not None)

    def check(self, asked: p.CheckParams) -> p.Checked:
        now_s, claimant = self._now(), _digest(asked.secret.encode())
        start_s, cells = now_s + asked.start_in_s, sorted(set(asked.cells))
        conflicts, taken = self._in_the_way(claimant, cells, start_s, start_s + asked.duration_s, now_s)
        return p.Checked(not conflicts, conflicts, taken, tuple(self._by_claimant.get(claimant, ())))

    def save(self) -> None:
        """Raises sqlite3.Error, after which this arbiter knows more than its file and must not be used."""
        now_s = self._now()
        if self._added or self._removed or (self._claims and now_s - self._saved_s >= _SAVE_CLOCK_S):
            self._store.write(self._added, self._removed, now_s)
            self._added, self._removed, self._saved_s = [], [], now_s

    def _now(self) -> float:
        """The time, by which whatever has ended is gone."""
        now_s = self._clock() + self._offset_s
        while self._ends and self._ends[0][0] <= now_s:
            if claim := self._claims.get(heapq.heappop(self._ends)[1]):
                self._remove(claim)
        return now_s

    def _in_the_way(
        self, claimant: bytes, cells: Iterable[p.Cell], start_s: float, end_s: float, now_s: float
    ) -> tuple[tuple[p.Conflict, ...], tuple[p.Cell, ...]]:
        """Parked robots come first, since waiting does not clear them."""
        found: dict[int, Claim] = {}
        taken: dict[p.Cell, None] = {}
        for cell in cells:
            for other in self._by_cell.get(cell, ()):
                if other.claimant != claimant and other.start_s < end_s and start_s < other.end_s:
                    found[other.number], taken[cell] = other, None
        first = sorted(found.values(), key=lambda it: (not it.parked, -it.end_s))[:_MOST_CONFLICTS]
        return tuple(p.Conflict(it.name, it.parked, round(it.end_s - now_s, 3)) for it in first), tuple(taken)

    def _add(self, claim: Claim) -> None:
        self._claims[claim.number] = claim
        self._by_claimant.setdefault(claim.claimant, {})[claim.id] = claim
        self._by_address[claim.address] += 1
        self._cells += len(claim.cells)
        alone = (claim,)
        for cell in claim.cells:
            self._by_cell[cell] = self._by_cell.get(cell, ()) + alone
        heapq.heappush(self._ends, (claim.end_s, claim.number))
        # A released claim leaves its end behind.
        if len(self._ends) > 2 * len(self._claims) + 64:
            self._ends = sorted((it.end_s, it.number) for it in self._claims.values())

    def _remove(self, claim: Claim) -> None:
        del self._claims[claim.number]
        own = self._by_claimant[claim.claimant]
        del own[claim.id]
        if not own:
            del self._by_claimant[claim.claimant]
        self._by_address[claim.address] -= 1
        if not self._by_address[claim.address]:
            del self._by_address[claim.address]
        self._cells -= len(claim.cells)
        for cell in claim.cells:
            if len(holders := self._by_cell.pop(cell)) > 1:
                self._by_cell[cell] = tuple(it for it in holders if it is not claim)
        self._removed.append(claim.number)


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()
