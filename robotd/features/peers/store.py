"""Peers, purchases, sales and counted runs (format 1).

They are rows of the authority's store, so they have its checksum, and reach the disk in order with spending.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from robotd.authority.store import Store
from robotd.common.errors import Refusal
from robotd.common.schema import printable
from robotd.features.peers.papers import Card

FORMAT = 1
# These sizes are choices. Together they bound the store and the time to start.
MAX_PEERS = 64
MAX_SALES = 32  # to each peer
MAX_PURCHASES = 1024
MAX_RUNS = 4096

R = TypeVar("R", bound=Struct)


class Peer(Struct, frozen=True):
    """`book` names this record, which has had `sales` in all, of which the last `MAX_SALES` are kept."""

    card: Card
    book: str
    sales: int = 0


class Sale(Struct, frozen=True):
    """It has no `receipt` while it is being delivered, or if the gateway died meanwhile."""

    buyer: str
    number: int
    order: str
    receipt: str | None = None


class Purchase(Struct, frozen=True):
    """It has cost the caller `cents`. With no `receipt`, its outcome is unknown."""

    caller: str
    number: int
    order: str
    cents: int
    receipt: str | None = None


class Run(Struct, frozen=True):
    key: str
    marks: tuple[str, ...]


class Rows(Mapping[str, R], Generic[R]):
    def __init__(self, store: Store, name: str, shape: type[R]) -> None:
        self._store, self._prefix = store, f"peers/{FORMAT}/{name}/"
        self._rows = {id: msgspec.json.decode(it, type=shape) for id, it in store.take(self._prefix).items()}

    def __getitem__(self, id: str) -> R:
        return self._rows[id]

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def put(self, id: str, row: R) -> None:
        self._rows[id] = row
        self._store.put({self._prefix + id: msgspec.json.encode(row)})

    def drop(self, id: str) -> None:
        if self._rows.pop(id, None):
            self._store.put({self._prefix + id: None})


class PeerStore:
    """A change is in force at once, and on disk after `saved`. Changes reach the disk in their order."""

    def __init__(self, store: Store) -> None:
        self.peers = Rows(store, "peer", Peer)
        self.sales = Rows(store, "sale", Sale)
        self.purchases = Rows(store, "purchase", Purchase)
        self._runs = Rows(store, "run", Run)
        self.saved = store.saved
        self.reputation = Counter(run.key for run in self._runs.values())
        self._marks = {mark for run in self._runs.values() for mark in run.marks}

    def peer(self, key: str) -> Peer:
        """Raises Refusal."""
        if key not in self.peers:
            detail = f"This robot is not paired with `{printable(key)}`. List its peers, or pair first."
            raise Refusal("peer.unknown", detail)
        return self.peers[key]

    def require_room(self, key: str) -> None:
        """Raises Refusal."""
        if key not in self.peers and len(self.peers) >= MAX_PEERS:
            raise Refusal("peer.full", f"This robot has {MAX_PEERS} peers. Its owner must forget one first.")

    def forget(self, key: str) -> None:
        self.peers.drop(key)
        for id in [id for id, sale in self.sales.items() if sale.buyer == key]:
            self.sales.drop(id)

    def add_sale(self, id: str, buyer: str, order: str) -> None:
        peer = self.peers[buyer]
        # Counted first, so that no power cut leaves a sale dropped and not counted.
        self.peers.put(buyer, replace(peer, sales=peer.sales + 1))
        self.sales.put(id, Sale(buyer, peer.sales, order))
        for old, sale in list(self.sales.items()):
            if sale.buyer == buyer and sale.number <= peer.sales - MAX_SALES:
                self.sales.drop(old)

    def has_all_sales_since(self, buyer: str, book: str, sales: int) -> bool:
        peer = self.peers[buyer]
        return peer.book == book and sales >= peer.sales - MAX_SALES

    def add_purchase(self, id: str, caller: str, order: str, cents: int) -> None:
        """Room is made at the cost of whoever has most, so that no caller can flush out another's."""
        rows = self.purchases
        if len(rows) >= MAX_PURCHASES:
            ((most, _),) = Counter(it.caller for it in rows.values()).most_common(1)
            rows.drop(min((id for id in rows if rows[id].caller == most), key=lambda id: rows[id].number))
        number = max((it.number for it in rows.values()), default=0) + 1
        rows.put(id, Purchase(caller, number, order, cents))

    def count_run(self, key: str, marks: tuple[str, ...]) -> bool:
        """False if any of its motions has been counted, for any key. Raises Refusal."""
        if not self._marks.isdisjoint(marks):
            return False
        if len(self._runs) >= MAX_RUNS:
            detail = (
                f"{MAX_RUNS} runs have been counted, and no more can be: a dropped one could count again."
            )
            raise Refusal("peer.full", detail)
        self._runs.put(marks[0], Run(key, marks))
        self._marks.update(marks)
        self.reputation[key] += 1
        return True
