"""Traffic on open buses. Every bus is served at once, and all waiting is done asleep.

A reply does not say which request it answers, but it has that request's length. So while a request
may yet be answered, the next ones ask for a few registers more, and its late replies are refused.

A round trip through USB can take 4 ms, so a tick has room for only one. Settings are therefore asked
for at the end of a tick, and their reply is collected with the next tick's feedback.
"""

import functools
import os
import select
import termios
import time
from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from firmware_limits.registers import (
    FEEDBACK_LENGTH,
    SETTINGS_LENGTH,
    TORQUE,
    Feedback,
    decode_feedback,
    decode_replies,
)
from robotd.bus import packets

# A second write within about 1 ms can cancel a goal or a speed (reported); this leaves twice that.
WRITE_GAP_S = 0.002
# The least time allowed for USB on top of the wire's own. Owners report round trips of 0.3 to 4 ms.
USB_ALLOWANCE_S = 0.005
# The time allowed once a reply has come later than that. An FTDI adapter's own timer is 16 ms.
PATIENCE_S = 0.025
_TURNAROUND_S = 0.0005  # guess: how unevenly USB delays two requests, which must not meet on the wire
_LATENCY_READS = 20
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
        self.latencies_s: deque[float] = deque(maxlen=_LATENCY_READS)  # what USB added to the last reads
        self.settings: dict[int, bytes] = {}  # what `ask_settings` brought, after the next read
        self._awaited: _Request | None = None  # that request, until then
        self._early = b""  # what had arrived of its reply when the next request went out
        self._slow = False
        self._idle_at_s = 0.0  # when the last write will have left the wire
        self._answered_at_s = 0.0  # the soonest that every reply can have arrived
        self._asked = self._feedback = _request(self.ids, TORQUE, FEEDBACK_LENGTH)
        # Lengths that may yet be answered, oldest first. Whoever had the port before us was reading too.
        self._unanswered = [FEEDBACK_LENGTH]

    def write(self, packet: bytes) -> None:
        """Send a write, first sleeping out the gap after the last one."""
        self._wait_for_wire(self._idle_at_s + WRITE_GAP_S)
        self._send(packet)
        # Timed after the call, as the process may have been held up just before it.
        self._idle_at_s = time.monotonic() + len(packet) * packets.BYTE_S

    def ask_settings(self, servo_id: int) -> None:
        """Without waiting for the reply. `read_feedback` must be the next read."""
        self._ask(_request((servo_id,), 0, self._free_length(SETTINGS_LENGTH)))
        self._awaited = self._asked

    def _wait_for_wire(self, until_s: float) -> None:
        if self._awaited:
            until_s = max(until_s, self._answered_at_s + _TURNAROUND_S)
        if (early_s := until_s - time.monotonic()) > 0:
            time.sleep(early_s)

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
        if self._awaited:
            self._wait_for_wire(0.0)
            self._early = self._read()
        elif late := self._read():
            packets.take_replies(late, self._asked.length, {}, self.noise)
            self._notice_late(late)
        self._asked = request
        self._send(request.packet)
        now_s = time.monotonic()
        self._answered_at_s = (now_s if now_s > self._idle_at_s else self._idle_at_s) + request.wire_s

    def _listen(self, deadline_s: float, waited: bool) -> bytes:
        """What arrives until the last servo has had its turn. After a wait, it has most likely come."""
        last, size = self._asked.headers[-1], self._asked.reply_size
        deadline_s = max(deadline_s, self._answered_at_s + (PATIENCE_S if self._slow else USB_ALLOWANCE_S))
        data = self._read() if waited else b""
        while not (0 <= data.rfind(last) <= len(data) - size or self.lost or len(data) >= _MOST_BYTES):
            now_s = time.monotonic()
            if data and now_s < self._answered_at_s:
                # USB hands replies over piecemeal. Sleep through the rest instead of waking for each.
                time.sleep(self._answered_at_s - now_s)
            left_s = deadline_s - time.monotonic()
            if not select.select((self.fd,), (), (), max(left_s, 0))[0]:
                break
            if not (more := self._read()):
                # Readable yet empty: it was unplugged, and is no terminal any more, or another reader won.
                self.lost |= not os.isatty(self.fd)
                break
            data += more
            if left_s <= 0:
                break
        if last in data and self._asked.length not in self._unanswered:
            self.latencies_s.append(time.monotonic() - self._answered_at_s)
            self._slow = self.latencies_s[-1] > USB_ALLOWANCE_S
        else:
            self._slow = False  # a mute servo must not make every read a long one
            self._notice_late(self._early + data)
        return self._take_settings(self._awaited, data) if self._awaited else data

    def _notice_late(self, data: bytes) -> None:
        """A reply to a request that was given up shows that the adapter is slow, and no servo mute."""
        ids = self._asked.ids
        if any(packets.reply_header(i, n) in data for n in self._unanswered for i in (ids[0], ids[-1])):
            self._slow = True
            self.latencies_s.append(PATIENCE_S)

    def _take_settings(self, request: _Request, data: bytes) -> bytes:
        """Returns what came after both their reply and the last request."""
        early, data = len(self._early), self._early + data
        start = data.find(request.headers[0])
        end = early if start < 0 else max(early, start + request.reply_size)
        replies = self._sift(data[:end], request)
        self.settings = {i: reply[1 : 1 + SETTINGS_LENGTH] for i, reply in replies.items()}
        self._awaited, self._early = None, b""
        return data[end:]

    def _sift(self, data: bytes, request: _Request) -> dict[int, bytes]:
        """The status byte and data of each sound reply that can only be to this request."""
        unanswered = self._unanswered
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
        replies = bus._sift(bus._listen(deadline_s, waited=bool(found)), bus._asked)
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
        usual = request.length == FEEDBACK_LENGTH and not bus._unanswered
        if usual and packets.all_sound(data, request.headers, request.reply_size):
            readings = decode_replies(data)
        else:
            readings = {i: decode_feedback(reply) for i, reply in bus._sift(data, request).items()}
            bus.missed_replies += len(bus.ids) - len(readings)
        bus.reads += 1
        found.append(readings)
    return found[::-1]
