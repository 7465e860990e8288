"""Chooses what a full trail gives up: the oldest events of whoever holds the most."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping

from robotd.trail.shares import ROUTINE

_RECENT = "recent"  # the last day's routine events, so that callers long gone cannot crowd out today's
_WEIGHTS = {_RECENT: 2}  # they are sure of half of the room. Older ones and lasting ones each have a quarter

_Path = tuple[str, ...]


def drop_order(files: Iterable[tuple[int, Mapping[str, int], bool]]) -> Iterator[tuple[int, str, int]]:
    """Each share of each file, with its bytes, in the order in which they must go.

    `files` are oldest first, each with its number, the bytes of its shares and whether it is recent.
    """
    below: defaultdict[_Path, Counter[str]] = defaultdict(Counter)
    queues: defaultdict[_Path, deque[tuple[int, str, int]]] = defaultdict(deque)

    def charge(path: _Path, size: int) -> None:
        for depth, name in enumerate(path):
            held = below[path[:depth]]
            held[name] += size
            if not held[name]:
                del held[name]

    for number, shares, recent in files:
        for share, size in shares.items():
            span, *caller = share.split("/")
            # The empty name sets a caller's own events beside those of the tokens that it handed on.
            path = (_RECENT if recent and span == ROUTINE else span, *caller, "")
            queues[path].append((number, share, max(size, 1)))
            charge(path, max(size, 1))
    while spans := below[()]:
        path = (max(spans, key=lambda span: spans[span] / _WEIGHTS.get(span, 1)),)
        while held := below[path]:
            path += (held.most_common(1)[0][0],)
        loss = queues[path].popleft()
        charge(path, -loss[2])
        yield loss
