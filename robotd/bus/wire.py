"""Traffic on open buses. Every bus is served at once, and all waiting is done asleep.

A reply does not say which request it answers, but it has that request's length. So while a request
may yet be answered, the next ones ask for a few registers more, and its late replies are refused.
"""

import functools
import os
import select
import termios
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from firmware_limits.registers import FEEDBACK_LENGTH, TORQUE, Feedback, decode_feedback, decode_replies
from robotd.bus import packets

# A second write within about 1 ms can cancel a goal or a speed (reported); this leaves twice that.
WRITE_GAP_S = 0.002
# The least time allowed for USB on top of the wire's own. Reported round trips add 1 to 3 ms.
USB_ALLOWANCE_S = 0.003
_READ_WIDTHS = 8
_MOST_BYTES = 4096  # a terminal's input buffer; more than this in answer to one request is noise


class _Request(NamedTuple):
    packet: bytes
    ids: tuple[int, ...]
    length: int
    headers: tuple[bytes, ...]
    reply_size: int
    wire_s: float


@functools.lru_cache(maxsize=256)
def _request(ids: tuple[int, ...], address: int, length: int) -> _Request:
    return _Request(
        packets.sync_read(ids, address, length),
        ids,
        length,
        tuple(packets.reply_header(servo_id, length) for servo_id in ids),
        length + packets.REPLY_FRAME_BYTES,
        packets.sync_read_s(len(ids), length),
    )


class Bus:
    """One serial port. After an I/O error it is `lost`: writes do nothing and no servo answers."""

    def __init__(self, fd: int | None, ids: Sequence[int]) -> None:
        self.fd = -1 if fd is None else fd
        self.lost = fd is None
        self.ids = tuple(ids)
        self.noise = packets.Noise()
        self.reads = 0
        self.missed_replies = 0
        self._idle_at_s = 0.0  # when the last write will have left the wire
        self._answered_at_s = 0.0  # the soonest that every reply can have arrived
        self._asked = self._feedback = _request(self.ids, TORQUE, FEEDBACK_LENGTH)
        # Lengths that may yet be answered, oldest first. Whoever had the port before us was reading too.
        self._unanswered = [FEEDBACK_LENGTH]

    def write(self, packet: bytes) -> None:
        """Send a write, first sleeping out the gap after the last one."""
        now_s = time.monotonic()
        if (early_s := self._idle_at_s + WRITE_GAP_S - now_s) > 0:
            time.sleep(early_s)
        self._send(packet)
        # Timed after the call, as the process may have been held up just before it.
        self._idle_at_s = time.monotonic() + len(packet) * packets.BYTE_S

    def _send(self, packet: bytes) -> None:
        if self.lost:
            return
        try:
            if not _offer(self.fd, packet):
                # The adapter has stopped draining. Should it resume, a stop must not queue behind old goals.
                termios.tcflush(self.fd, termios.TCOFLUSH)
                _offer(self.fd, packet)
        except (OSError, termios.error):
            self.lost = True

    def _read(self) -> bytes:
        try:
            return b"" if self.lost else os.read(self.fd, _MOST_BYTES)
        except BlockingIOError:
            return b""
        except OSError:
            self.lost = True
            return b""

    def _free_length(self, least: int) -> int:
        """A length that no late reply can have; failing that, the last one asked."""
        widths = range(least, least + _READ_WIDTHS)
        for length in widths:
            if length not in self._unanswered:
                return length
        return max(widths, key=self._unanswered.index)

    def _ask(self, request: _Request) -> None:
        if late := self._read():
            packets.take_replies(late, self._asked.length, {}, self.noise)
        self._asked = request
        self._send(request.packet)
        now_s = time.monotonic()
        self._answered_at_s = (now_s if now_s > self._idle_at_s else self._idle_at_s) + request.wire_s

    def _listen(self, deadline_s: float, waited: bool) -> bytes:
        """What arrives until the last servo has had its turn. After a wait, it has most likely come."""
        last, size = self._asked.headers[-1], self._asked.reply_size
        data = self._read() if waited else b""
        while not (0 <= data.rfind(last) <= len(data) - size or self.lost or len(data) >= _MOST_BYTES):
            now_s = time.monotonic()
            if data and now_s < self._answered_at_s:
                # USB hands replies over piecemeal. Sleep through the rest instead of waking for each.
                time.sleep(self._answered_at_s - now_s)
            left_s = max(deadline_s, self._answered_at_s + USB_ALLOWANCE_S) - time.monotonic()
            if not select.select((self.fd,), (), (), max(left_s, 0))[0]:
                break
            if not (more := self._read()):
                # Readable yet empty: it was unplugged, and is no terminal any more, or another reader won.
                self.lost |= not os.isatty(self.fd)
                break
            data += more
            if left_s <= 0:
                break
        return data

    def _sift(self, data: bytes) -> dict[int, bytes]:
        """The status byte and data of each sound reply that can only be to the last request."""
        request, unanswered = self._asked, self._unanswered
        found: dict[int, bytes] = {}
        packets.take_replies(data, request.length, found, self.noise)
        replies = {i: found[i] for i in request.ids if i in found}
        doubtful = request.length in unanswered
        if not doubtful:
            unanswered.append(request.length)
        if replies:
            # The wire keeps order, so nothing that was asked before can still be on its way.
            del unanswered[: unanswered.index(request.length)]
        if doubtful:
            return {}
        if request.ids[-1] in replies:
            unanswered.clear()
        return replies


def _offer(fd: int, packet: bytes) -> bool:
    try:
        return os.write(fd, packet) == len(packet)
    except BlockingIOError:
        return False


def read_registers(
    asked: Mapping[Bus, Sequence[int]], address: int, length: int, deadline_s: float = 0.0
) -> list[dict[int, bytes]]:
    """For each bus, these registers of those of its servos that answered this very request."""
    for bus, ids in asked.items():
        bus._ask(_request(tuple(ids), address, bus._free_length(length)))
    found: list[dict[int, bytes]] = []
    for bus in reversed(list(asked)):
        replies = bus._sift(bus._listen(deadline_s, waited=bool(found)))
        found.append({i: reply[1 : 1 + length] for i, reply in replies.items()})
    return found[::-1]


def read_feedback(buses: Sequence[Bus], deadline_s: float = 0.0) -> list[dict[int, Feedback]]:
    """For each bus, the feedback of those of its servos that answered this very request."""
    for bus in buses:
        if bus._unanswered:
            length = bus._free_length(FEEDBACK_LENGTH)
            bus._ask(_request(bus.ids, TORQUE + FEEDBACK_LENGTH - length, length))
        else:
            bus._ask(bus._feedback)
    found: list[dict[int, Feedback]] = []
    # The bus asked last answers last, so waiting for it first costs one wake-up for all.
    for bus in buses[::-1]:
        data, request = bus._listen(deadline_s, bool(found)), bus._asked
        if not bus._unanswered and packets.all_sound(data, request.headers, request.reply_size):
            readings = decode_replies(data)
        else:
            readings = {i: decode_feedback(reply) for i, reply in bus._sift(data).items()}
            bus.missed_replies += len(bus.ids) - len(readings)
        bus.reads += 1
        found.append(readings)
    return found[::-1]
