"""What is known of one connector and its transaction. Any thread may use it, and it outlasts a restart."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from robotd.common.files import write_atomic

# Either suspension is within a transaction, and may end at any moment.
LIVE = ("Charging", "SuspendedEV", "SuspendedEVSE")
PLUGGED = ("Preparing", "Finishing")
# Not Faulted, which may be a contactor that has stuck.
DEAD = (*PLUGGED, "Available", "Reserved", "Unavailable")
# OCPP cannot take back a start. A charge point drops one after its ConnectionTimeOut (guess).
DOUBT_S = 120.0


class Transaction(Struct, frozen=True, forbid_unknown_fields=True):
    id: int
    wanted: bool
    began: str = ""  # by the charge point's clock


class _Record(Struct, frozen=True, forbid_unknown_fields=True):
    version: Literal[1]
    last_id: int = 0
    open: Transaction | None = None
    asked: bool = False  # a start was sent, and has been neither refused nor begun
    plug: Literal["out", "in", "live"] = "out"  # by the last status that said


class Connector:
    """`status` is the last that came over the present connection, and `reports` counts them."""

    def __init__(self, number: int, path: Path, clock: Callable[[], float] = time.monotonic) -> None:
        """Raises OSError, or ValueError for a damaged record."""
        self.id, self.online, self.reports = number, False, 0
        self.status: str | None = None
        self._path, self._clock, self._lock = path, clock, threading.RLock()
        self._record = msgspec.json.decode(path.read_bytes(), type=_Record) if path.exists() else _Record(1)
        self._asked_s, self._doubted = clock(), False
        self.on_end: Callable[[], None] = lambda: None
        self._id_tag: str | None = None

    @property
    def transaction(self) -> Transaction | None:
        return self._record.open

    def is_live(self) -> bool:
        return self.transaction is not None or self._record.plug == "live"

    def is_running(self) -> bool:
        """Whether a transaction that was asked for has begun, by both its message and the status."""
        transaction = self.transaction
        return bool(transaction and transaction.wanted and self.status in LIVE)

    def may_be_live(self) -> bool:
        """A charge point that is away or faulted may be feeding any plug that is in."""
        unknown = self._record.plug == "in" and self.status not in DEAD
        return self.is_live() or unknown or (self.doubt_s() > 0 and self.status != "Available")

    def doubt_s(self) -> float:
        """For how much longer a start that was asked for may yet begin."""
        return max(0.0, self._asked_s + DOUBT_S - self._clock()) if self._record.asked else 0.0

    def expect(self, id_tag: str) -> None:
        """Call it before a start is sent. Raises OSError, and then none may be."""
        with self._lock:
            record = replace(self._record, asked=True)
            write_atomic(self._path, msgspec.json.encode(record))
            self._doubted = self.doubt_s() > 0
            self._record, self._id_tag, self._asked_s = record, id_tag, self._clock()

    def expects(self, id_tag: str) -> bool:
        return self._id_tag is not None and self._id_tag.casefold() == id_tag.casefold()

    def refused(self) -> None:
        with self._lock:
            self._id_tag = None
            self._keep(asked=self._doubted)

    def end(self) -> None:
        """Want no transaction: neither the open one, nor one that begins later."""
        with self._lock:
            self._id_tag = None
            if self.transaction and self.transaction.wanted:
                self._keep(open=replace(self.transaction, wanted=False))
        self.on_end()

    def unwanted(self) -> int | None:
        transaction = self.transaction
        return transaction.id if transaction and not transaction.wanted else None

    def linked(self, online: bool) -> None:
        self.online, self.status = online, None

    def reported(self, status: str) -> None:
        with self._lock:
            plug = before = self._record.plug
            if status in LIVE:
                plug = "live"
            elif status == "Available":
                plug = "out"
            elif status in PLUGGED or (status in DEAD and before == "live"):
                plug = "in"
            if plug != before:
                self._keep(plug=plug)
            self.status = status
            self.reports += 1

    def started(self, connector_id: int, id_tag: str, began: str) -> tuple[int, bool]:
        """Its id, and whether it may go on. One that is sent again, for a lost answer, gets the same."""
        with self._lock:
            number, known = self._record.last_id + 1, self.transaction
            if connector_id != self.id:
                self._keep(last_id=number)
                return number, False
            if known and known.began == began:
                return known.id, known.wanted
            wanted = self.expects(id_tag)
            self._keep(last_id=number, open=Transaction(number, wanted, began), asked=False)
            self._id_tag = None
            return number, wanted

    def stopped(self, number: int) -> None:
        with self._lock:
            if self.transaction and self.transaction.id == number:
                self._keep(open=None)

    def disowned(self, number: int) -> None:
        """The charge point would not stop it. Unless it may be live, that is because it has forgotten it."""
        if self.status in DEAD:
            self.stopped(number)

    def metered(self, number: int) -> None:
        """A meter reading is the only message that names a transaction of which there is no record."""
        with self._lock:
            if self.transaction is None and self.status in LIVE:
                self._keep(last_id=max(number, self._record.last_id), open=Transaction(number, wanted=False))

    def _keep(self, **changes: object) -> None:
        """A full disk must not keep a transaction from being stopped."""
        self._record = replace(self._record, **changes)
        with suppress(OSError):
            write_atomic(self._path, msgspec.json.encode(self._record))
