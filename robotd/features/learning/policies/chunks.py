"""The actions that a policy has yet to play, and how a new chunk joins them. All of it is pure.

Time is counted in the policy's steps, and stands still while there is nothing to play. A chunk's first row
is for the step at which its observation was taken, so the rows that passed meanwhile are skipped.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from robotd.features.learning.policies.manifest import Manifest
from robotd.features.learning.policies.steps import Values

# Choices. A fixed mix of old and new would leave a step at the seam, so the new chunk's share grows from
# nothing. Over this time, chunks that disagree by 10 degrees add at most 50 degrees a second.
BLEND_S = 0.3
_DELAY_MARGIN, _SPARE_STEPS, _DELAYS_KEPT = 1.5, 2, 4


class Chunk(NamedTuple):
    """`measured` is the robot at `step`. The model wants to look again after `trusted` of the rows.

    A row holds positions, but for velocities and for the changes that are relative to what was applied.
    """

    step: float
    measured: Values
    rows: Sequence[Values]
    trusted: int

    def at(self, step: float) -> Values:
        """Between rows it interpolates, and beyond its ends it stays there."""
        place = min(max(step - self.step, 0), len(self.rows) - 1)
        before, part = self.rows[int(place)], place % 1
        after = self.rows[int(place) + (part > 0)]
        return {key: value + part * (after[key] - value) for key, value in before.items()}


class ChunkQueue:
    """Without `overlap`, each chunk is played out as it is before the next is wanted."""

    def __init__(self, manifest: Manifest, overlap: bool) -> None:
        self.step = 0.0
        self._overlap, self._rate_hz = overlap, manifest.rate_hz
        self._changes = manifest.relative if manifest.relative_to == "applied" else ()
        self._rates = [*self._changes, *(key for key in manifest.action if key.endswith(".vel"))]
        self._chunk = Chunk(0, {}, (), 0)
        self._delays: deque[float] = deque(maxlen=_DELAYS_KEPT)

    @property
    def left(self) -> float:
        """How many steps can still be played."""
        return max(0, self._chunk.step + len(self._chunk.rows) - self.step)

    @property
    def chunked(self) -> bool:
        """False for a model that gives one action at a time."""
        return len(self._chunk.rows) > 1

    @property
    def wants_more(self) -> bool:
        """With half of the chunk left, or sooner if the model says so or has lately needed longer.

        A model that thinks for longer than a chunk lasts is asked at the end, or its answer would be spent.
        """
        chunk = self._chunk
        if not (self._overlap and self.chunked) or min(self._delays) >= len(chunk.rows):
            return not self.left
        due = self.step - chunk.step >= min(chunk.trusted, len(chunk.rows) / 2)
        return due or self.left <= _DELAY_MARGIN * max(self._delays) + _SPARE_STEPS

    def add(self, new: Chunk, took_s: float = 0.0) -> None:
        self._delays.append(took_s * self._rate_hz)
        if not self._overlap:
            new = new._replace(rows=new.rows[: new.trusted])
        elif self.chunked and len(new.rows) > 1:
            new = self._blended(self._chunk, new)
        self._chunk = new

    def action(self, applied: Values) -> Values:
        """For the present step. `applied` is the last action as robotd applied it."""
        row, start = self._chunk.at(self.step), self._chunk.measured | applied
        return row | {key: start[key] + row[key] for key in self._changes}

    def advance(self, steps: float = 1) -> None:
        end = self._chunk.step + len(self._chunk.rows)
        self.step = max(self.step, min(self.step + steps, end))

    def come_to_rest(self) -> None:
        """Once it has run out: `action` then stays at the last position, and the next chunk starts there."""
        *rows, last = self._chunk.rows
        self._chunk = self._chunk._replace(rows=[*rows, last | dict.fromkeys(self._rates, 0.0)])

    def _blended(self, old: Chunk, new: Chunk) -> Chunk:
        """The new rows, plus a fading share of how far the old ones are from them."""
        played, old_end = self.step - 1, old.step + len(old.rows) - 1
        span = max(1, min(BLEND_S * self._rate_hz, new.step + len(new.rows) - self.step))
        rows = []
        for index, row in enumerate(new.rows):
            step = new.step + index
            done = min(max((step - played) / span, 0), 1)
            share, shared_step = 1 - done * done * (3 - 2 * done), min(step, old_end)
            was, now = old.at(shared_step), new.at(shared_step)
            rows.append({key: value + share * (was[key] - now[key]) for key, value in row.items()})
        return new._replace(rows=rows)
