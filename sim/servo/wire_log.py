"""What the host put on the wire. Rows are cheap to keep and to send; `decode` makes them readable."""

import bisect
from collections import deque
from collections.abc import Sequence
from itertools import islice
from typing import Any

from sim.servo import packets
from sim.servo import registers as reg

MAX_ROWS = 60_000  # about two minutes of a 100 Hz loop on two buses

# id, motor, heard, address, data as hex, torque before, then torque, mode, torque limit and restarts after.
Write = tuple[int, str | None, bool, int, str, bool, bool, int, int, int]
# sequence number, time, bus, op, ids, writes. A packet that failed its checksum has op -1.
Row = tuple[int, float, str, int, tuple[int, ...], tuple[Write, ...]]
BAD_PACKET = -1

_OP_NAMES = {
    BAD_PACKET: "bad_packet",
    packets.PING: "ping",
    packets.READ: "read",
    packets.WRITE: "write",
    packets.STAGE: "stage",
    packets.RUN_STAGED: "run_staged",
    packets.RESTORE: "restore",
    packets.RESTART: "restart",
    packets.BACK_UP: "back_up",
    packets.RESET_TURNS: "reset_turns",
    packets.REZERO: "rezero",
    packets.SYNC_READ: "sync_read",
    packets.SYNC_WRITE: "sync_write",
}


class WireLog:
    def __init__(self) -> None:
        self._rows: deque[Row] = deque(maxlen=MAX_ROWS)
        self.count = 0

    def add(self, time_s: float, bus: str, op: int, ids: tuple[int, ...], writes: tuple[Write, ...]) -> None:
        self._rows.append((self.count, time_s, bus, op, ids, writes))
        self.count += 1

    def first_since(self, time_s: float) -> int:
        """A sequence number before which no row is as late as `time_s`."""
        # Two buses interleave, so rows are out of order by up to one exchange.
        index = bisect.bisect_left(self._rows, time_s - 0.1, key=lambda row: row[1])
        return self.count - len(self._rows) + index

    def rows(self, first: int, limit: int = MAX_ROWS) -> list[Row]:
        wanted = min(max(self.count - first, 0), len(self._rows))
        return list(islice(reversed(self._rows), max(wanted - limit, 0), wanted))[::-1]


def decode(row: Sequence[Any]) -> dict[str, Any]:
    _, time_s, bus, op, ids, writes = row
    return {
        "time_s": time_s,
        "bus": bus,
        "op": _OP_NAMES.get(op, "unknown"),
        "ids": list(ids),
        "writes": [
            {
                "id": servo_id,
                "motor": motor,
                "heard": heard,
                "registers": reg.decode_span(address, bytes.fromhex(data)),
                "torque_was_on": was_on,
                "torque_on": on,
                "mode": mode,
                "torque_limit": limit,
                "restarts": restarts,
            }
            for servo_id, motor, heard, address, data, was_on, on, mode, limit, restarts in writes
        ],
    }
