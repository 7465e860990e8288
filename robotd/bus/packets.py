"""Feetech packets: `FF FF id length op params checksum`, with little-endian words.

The loop uses sync-read and sync-write. Both go to the broadcast id, which no servo replies from, so
an adapter's echo of them can never pass for a reply. Its one other packet, a reset of turns, is too short to.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from firmware_limits.registers import BROADCAST, SYNC_WRITE

PING, READ, WRITE, RESET_TURNS, SYNC_READ = 0x01, 0x02, 0x03, 0x0A, 0x82
BYTE_S = 10e-6  # ten bits at 1 Mbaud
REPLY_FRAME_BYTES = 6
_HEADER = b"\xff\xff"
_HEADER_SUM = sum(_HEADER)  # which checksums leave out


def packet(servo_id: int, op: int, params: bytes = b"") -> bytes:
    body = bytes((servo_id, len(params) + 2, op)) + params
    return _HEADER + body + bytes((~sum(body) & 0xFF,))


def sync_read(ids: Iterable[int], address: int, length: int) -> bytes:
    return packet(BROADCAST, SYNC_READ, bytes((address, length, *ids)))


def sync_read_s(count: int, length: int) -> float:
    """Wire time of a sync-read: the request, then a timed slot for each servo, mute or not."""
    return (8 + count + count * (length + 9)) * BYTE_S


@dataclass(slots=True)
class Noise:
    corrupt_replies: int = 0
    stray_bytes: int = 0
    echoes: int = 0


def reply_header(servo_id: int, length: int) -> bytes:
    return bytes((0xFF, 0xFF, servo_id, length + 2))


def all_sound(data: bytes, headers: Sequence[bytes], size: int) -> bool:
    """Whether this is exactly one sound reply of this size under each header, as it nearly always is."""
    if len(data) != size * len(headers):
        return False
    at = 0
    for header in headers:
        reply = data[at : at + size]
        if (sum(reply) - _HEADER_SUM) & 0xFF != 0xFF or reply[:4] != header:
            return False
        at += size
    return True


def take_replies(data: bytes, length: int, replies: dict[int, bytes], noise: Noise) -> bytes:
    """Put each sound reply of this data length into `replies`, as its status byte and data.

    Returns the unfinished tail. A damaged packet is left one byte at a time, since its length
    cannot be trusted and a sound reply may begin inside it.
    """
    at, size = 0, len(data)
    while at < size:
        start = data.find(_HEADER, at)
        if start < 0:
            start = size - 1 if data[-1] == 0xFF else size
        noise.stray_bytes += start - at
        if start + 4 > size:
            return data[start:]
        servo_id, declared = data[start + 2], data[start + 3]
        end = start + 4 + declared
        sound = declared >= 2 and end <= size and sum(data[start + 2 : end]) & 0xFF == 0xFF
        expected = servo_id < BROADCAST and declared == length + 2
        if expected and end > size:
            return data[start:]
        # A reply that lost bytes runs on into the next, and one in 256 of those passes the checksum.
        if not _HEADER.startswith(data[end : end + 2]) and _HEADER in data[start + 4 : end + 1]:
            sound = sound and not expected
        if sound and expected:
            replies[servo_id] = data[start + 4 : end - 1]
            at = end
        elif sound and servo_id == BROADCAST and data[start + 4] in (SYNC_READ, SYNC_WRITE):
            noise.echoes += 1
            at = end
        elif sound and declared == 2:  # a wheel acknowledges the reset of its turns
            at = end
        else:
            noise.corrupt_replies += expected
            noise.stray_bytes += 1
            at = start + 1
    return b""
