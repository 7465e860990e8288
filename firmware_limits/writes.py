"""The one encoder of the daemon's writes. An import contract keeps the rest of the daemon from it."""

import struct
from collections.abc import Mapping

from firmware_limits.registers import BROADCAST, SYNC_WRITE

_RESET_TURNS = 0x0A
_COMMAND = struct.Struct("<HHHH")


def sync_write(address: int, rows: Mapping[int, bytes]) -> bytes:
    """Rows of equal length, by servo id."""
    out = bytearray((0xFF, 0xFF, BROADCAST, 0, SYNC_WRITE, address, 0))
    length = -1
    for servo_id, row in rows.items():
        # One short row would shift the rest, and send their bytes to the wrong servos and registers.
        if len(row) != length:
            if length >= 0:
                raise ValueError("the rows of a sync-write must be of equal length")
            length = len(row)
        out.append(servo_id)
        out += row
    out[3], out[6] = len(out) - 3, length
    out.append(~sum(out[2:]) & 0xFF)
    return bytes(out)


def reset_turns(servo_id: int) -> bytes:
    """It drops the servo's torque too, so it is never broadcast."""
    return bytes((0xFF, 0xFF, servo_id, 2, _RESET_TURNS, ~(servo_id + 2 + _RESET_TURNS) & 0xFF))


def encode_command(goal: int, speed: int, effort: int) -> bytes:
    """Registers 42 to 49 in one write: a second one could cancel it, and no goal lacks its effort.

    Register 41 is left out on purpose. It is set once, so finding it cleared reveals a restart.
    """
    return _COMMAND.pack(from_signed(goal, 15), 0, from_signed(speed, 15), effort)


def word(value: int) -> bytes:
    return value.to_bytes(2, "little")


def from_signed(value: int, sign_bit: int) -> int:
    if abs(value) >> sign_bit:
        raise ValueError(f"{value} does not fit in {sign_bit} bits and a sign")
    return value if value >= 0 else -value | 1 << sign_bit
