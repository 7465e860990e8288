"""Traffic on open buses. Every bus is served at once, and all waiting is done asleep."""

import os
import select
import time
from collections.abc import Mapping, Sequence

from robotd.bus import packets
from robotd.bus.registers import FEEDBACK_LENGTH, TORQUE, Feedback, decode_feedback

# A second write within about 1 ms can cancel a goal or a speed (reported); this leaves twice that.
WRITE_GAP_S = 0.002
# The least time allowed for USB on top of the wire's own. Reported round trips add 1 to 3 ms.
USB_ALLOWANCE_S = 0.003
_READ_WIDTHS = 8


class Bus:
    """One serial port. After an I/O error it is `lost`: writes do nothing and no servo answers."""

    def __init__(self, fd: int | None, ids: Sequence[int]) -> None:
        self.fd = -1 if fd is None else fd
        self.lost = fd is None
        self.ids = tuple(ids)
        self.noise = packets.Noise()
        self.reads = 0
        self.missed_replies = 0
        self._may_write_at = 0.0
        self._length = 0
        self._asked: Sequence[int] = ()
        self._replies: dict[int, bytes] = {}
        self._tail = b""
        self._widen = 0
        self._feedback_requests = [
            packets.sync_read(ids, TORQUE - extra, FEEDBACK_LENGTH + extra) for extra in range(_READ_WIDTHS)
        ]

    def write(self, packet: bytes) -> None:
        """Send a write, first sleeping out the gap after the last one."""
        now = time.monotonic()
        if now < self._may_write_at:
            time.sleep(self._may_write_at - now)
            now = self._may_write_at
        self._send(packet)
        self._may_write_at = now + len(packet) * packets.BYTE_S + WRITE_GAP_S

    def _send(self, packet: bytes) -> None:
        if self.lost:
            return
        try:
            os.write(self.fd, packet)
        except BlockingIOError:
            pass  # the adapter has stopped draining, which shows as mute servos
        except OSError:
            self.lost = True

    def _take(self, expect_data: bool) -> None:
        try:
            data = os.read(self.fd, 4096)
        except BlockingIOError:
            return
        except OSError:
            data, expect_data = b"", True
        if data:
            self._tail = packets.take_replies(self._tail + data, self._length, self._replies, self.noise)
        elif expect_data:
            self.lost = True  # readable yet empty is how a tty reports that it was unplugged

    def _ask(self, request: bytes, ids: Sequence[int], length: int) -> float:
        """Discard whatever came too late for the last read, and ask. Returns the wire time."""
        if not self.lost:
            self._take(expect_data=False)
        self._tail, self._replies, self._asked, self._length = b"", {}, ids, length
        self._send(request)
        return packets.sync_read_s(len(ids), length)

    def _finished(self) -> bool:
        """Servos answer in the order asked, so once the last has, the others never will."""
        return self.lost or self._asked[-1] in self._replies


def _await_replies(buses: Sequence[Bus], wire_s: float, deadline_s: float) -> None:
    deadline_s = max(deadline_s, time.monotonic() + wire_s + USB_ALLOWANCE_S)
    waiting = {bus.fd: bus for bus in buses if not bus._finished()}
    nap_s = wire_s - 0.0005
    while waiting:
        left_s = deadline_s - time.monotonic()
        for fd in select.select(waiting, (), (), max(left_s, 0))[0]:
            bus = waiting[fd]
            bus._take(expect_data=True)
            if bus._finished():
                del waiting[fd]
            elif nap_s > 0:
                # USB hands replies over piecemeal. Sleep through the rest instead of waking for each.
                answered = len(bus._replies) + 1
                time.sleep(max(0, min(left_s, nap_s * (1 - answered / len(bus._asked)))))
                nap_s = 0
        if left_s <= 0:
            break


def read_registers(asked: Mapping[Bus, Sequence[int]], address: int, length: int) -> list[dict[int, bytes]]:
    """For each bus, these registers of those of its servos that answered."""
    wire_s = max(bus._ask(packets.sync_read(ids, address, length), ids, length) for bus, ids in asked.items())
    _await_replies(list(asked), wire_s, 0.0)
    return [{i: bus._replies[i][1:] for i in ids if i in bus._replies} for bus, ids in asked.items()]


def read_feedback(buses: Sequence[Bus], deadline_s: float = 0.0) -> list[dict[int, Feedback]]:
    """For each bus, the feedback of those of its servos that answered this very request.

    A reply does not say which request it answers. So after a read that timed out, the next one
    asks for one register more, and a late reply to the old read has the wrong length.
    """
    wire_s = 0.0
    for bus in buses:
        extra = bus._widen
        wire_s = max(wire_s, bus._ask(bus._feedback_requests[extra], bus.ids, FEEDBACK_LENGTH + extra))
    _await_replies(buses, wire_s, deadline_s)
    readings = []
    for bus in buses:
        replies = bus._replies
        readings.append({i: decode_feedback(replies[i]) for i in bus.ids if i in replies})
        bus._widen = 0 if bus._finished() else (bus._widen + 1) % _READ_WIDTHS
        bus.reads += 1
        bus.missed_replies += len(bus.ids) - len(readings[-1])
    return readings
