"""What anyone can cause without limit is rate-limited, so a flood costs the disk little."""

from collections import Counter

from robotd.trail.events import Called, Concluded, RateLimited, Refused, Summary

WINDOW_S = 10.0
WHOLE_PER_WINDOW = 20
MAX_ROWS = 16
_MOST_PAYERS = 256  # past this, those with nothing to report are forgotten
_LINE_BYTES = 450  # a line's hash and times, and the checkpoint that it may bring about
_YEAR_S = 365 * 86400


class Allowance:
    """An allowance of bytes for one caller's events of one kind. What is not written whole is counted.

    It starts at 1/64 of the size cap, and gains 1/16 of the cap a year and 1/8 of what its motions take.
    Whole events may use only its upper half, which keeps the rest for summaries.
    """

    def __init__(self, kind: str, cap_bytes: int, now_s: float) -> None:
        self._kind = kind
        self._full = self._bytes = cap_bytes / 64
        self._bytes_per_s = cap_bytes / 16 / _YEAR_S
        self._window_s = self._since_s = now_s
        self._whole = self._others = 0
        self._rows: Counter[tuple[str, str, str]] = Counter()

    @property
    def idle(self) -> bool:
        return not (self._whole or self._rows)

    def has_room(self) -> bool:
        return self._whole < WHOLE_PER_WINDOW and self._bytes > self._full / 2

    def spend(self, size: int) -> None:
        self._whole += 1
        self._bytes -= size + _LINE_BYTES

    def earn(self, history_bytes: int) -> None:
        self._bytes = min(self._full, self._bytes + history_bytes / 8)

    def count(self, event: RateLimited, now_s: float) -> None:
        if isinstance(event, Called):
            row = (event.actor.id[:64], event.skill[:64], "")
        elif isinstance(event, Refused):
            row = (event.caller[:64], event.skill[:64], event.code[:64])
        elif isinstance(event, Concluded):
            row = (event.caller[:64], event.skill[:64], (event.code or event.outcome)[:64])
        else:
            row = (event.caller[:64], event.how[:64], "")
        if not self._rows:
            self._since_s = now_s
        if row in self._rows or len(self._rows) < MAX_ROWS:
            self._rows[row] += 1
        else:
            self._others += 1

    def summary(self, now_s: float, closing: bool) -> Summary | None:
        """The counts, once their window has passed and the allowance has room for them."""
        if now_s - self._window_s < WINDOW_S and not closing:
            return None
        self._bytes = min(self._full, self._bytes + (now_s - self._window_s) * self._bytes_per_s)
        self._window_s, self._whole = now_s, 0
        if not self._rows or (self._bytes <= 0 and not closing):
            return None
        rows = tuple((*row, count) for row, count in self._rows.most_common())
        summary = Summary(self._kind, round(self._since_s, 3), rows, self._others)
        self._rows, self._others = Counter(), 0
        return summary


class Allowances:
    """Each payer has its own, so that one's flood does not reduce another's events to a count."""

    def __init__(self, cap_bytes: int) -> None:
        self._cap_bytes = cap_bytes
        self._payers: dict[str, dict[str, Allowance]] = {}

    def of(self, payer: str, kind: str, now_s: float) -> Allowance:
        own = self._payers.setdefault(payer, {})
        if kind not in own:
            own[kind] = Allowance(kind, self._cap_bytes, now_s)
        return own[kind]

    def earn(self, payer: str, history_bytes: int) -> None:
        for allowance in self._payers.get(payer, {}).values():
            allowance.earn(history_bytes)

    def each(self) -> list[tuple[str, Allowance]]:
        if len(self._payers) > _MOST_PAYERS:
            self._payers = {
                payer: own for payer, own in self._payers.items() if not all(it.idle for it in own.values())
            }
        return [(payer, allowance) for payer, own in self._payers.items() for allowance in own.values()]
