"""Framing, as the servos' end of the wire does it."""

from typing import NamedTuple

BYTE_S = 10e-6  # 8N1 at 1 Mbaud
IDLE_RESET_S = 0.003  # guess: the silence after which a servo gives up on an unfinished packet
BROADCAST = 254

PING, READ, WRITE, STAGE, RUN_STAGED, RESTORE, RESTART, BACK_UP = 1, 2, 3, 4, 5, 6, 8, 9
RESET_TURNS, REZERO, SYNC_READ, SYNC_WRITE = 0x0A, 0x0B, 0x82, 0x83


class Packet(NamedTuple):
    end_s: float
    id: int
    op: int
    params: bytes
    intact: bool


def frame(servo_id: int, op_or_status: int, params: bytes | bytearray = b"") -> bytes:
    length = len(params) + 2
    checksum = ~(servo_id + length + op_or_status + sum(params)) & 0xFF
    return b"\xff\xff%c%c%c%b%c" % (servo_id, length, op_or_status, bytes(params), checksum)


class Parser:
    """Trusts the length byte: after a truncated packet it swallows what follows, up to that length."""

    def __init__(self) -> None:
        self._held = b""
        self._last_byte_s = 0.0

    def feed(self, data: bytes, start_s: float) -> list[Packet]:
        stream = (self._held if start_s - self._last_byte_s < IDLE_RESET_S else b"") + data
        self._last_byte_s = start_s + len(data) * BYTE_S
        packets, at = [], 0
        while (header := stream.find(b"\xff\xff", at)) >= 0:
            at = header
            if len(stream) < at + 4:
                break
            if stream[at + 2] == 0xFF or stream[at + 3] < 2:
                at += 1
                continue
            end = at + 4 + stream[at + 3]
            if end > len(stream):
                break
            end_s = self._last_byte_s - (len(stream) - end) * BYTE_S
            intact = sum(stream[at + 2 : end]) & 0xFF == 0xFF
            packets.append(Packet(end_s, stream[at + 2], stream[at + 4], stream[at + 5 : end - 1], intact))
            at = end
        else:
            at = max(at, len(stream) - 1) if stream.endswith(b"\xff") else len(stream)
        self._held = stream[at:]
        return packets
