"""Readings and writes, against the bytes in the servo's manual."""

import struct

import pytest

from firmware_limits import registers, writes
from firmware_limits.registers import Feedback

WORDS = ("goal", "goal_speed", "position", "speed", "target")


def table(seen, load_sign=0):
    """Registers 40 to 70."""
    data = bytearray(b"\xee" * 31)
    signed = {name: writes.from_signed(getattr(seen, name), 15) for name in WORDS}
    seen = seen._replace(**signed, load=seen.load | load_sign << 10, current=seen.current | load_sign << 15)
    for address, value in zip((40, 41, 42, 46, 48, 56, 58, 60, 62, 63, 65, 67, 69), seen, strict=True):
        struct.pack_into("B" if address in (40, 41, 62, 63, 65) else "<H", data, address - 40, value)
    return bytes(data)


USUAL = Feedback(1, 122, 2001, 1350, 300, 2002, 50, 1023, 120, 25, 4, 2003, 0x7FFF)


@pytest.mark.parametrize("name", WORDS)
@pytest.mark.parametrize("value", [0, 1, -1, 32767, -32767])
def test_each_signed_word_reads_back(name, value):
    for others in (0, 7, -7):
        seen = USUAL._replace(**dict.fromkeys(WORDS, others) | {name: value})
        assert registers.decode_feedback(b"\0" + table(seen, 1)) == seen


@pytest.mark.parametrize("address", [42, 46, 56, 58, 67])
def test_minus_zero_is_zero(address):
    seen = USUAL._replace(**dict.fromkeys(WORDS, 0))
    data = bytearray(table(seen))
    data[address - 39] = 0x80
    assert registers.decode_feedback(b"\0" + data) == seen


def test_a_reply_may_begin_with_earlier_registers_and_its_status_byte_counts():
    assert registers.decode_feedback(b"\x24abc" + table(USUAL)) == USUAL._replace(status=0x24)
    assert registers.decode_feedback(b"\x20" + table(USUAL)).status == 0x24
    replies = b"".join(bytes((255, 255, i, 33, 0)) + table(USUAL) + b"?" for i in (3, 9))
    assert registers.decode_replies(replies) == {3: USUAL, 9: USUAL}


def test_offsets_and_faults():
    for low, high, offset in ((0x55, 0, 85), (0xFF, 0x07, 2047), (0xFF, 0x0F, -2047), (0, 8, 0), (1, 8, -1)):
        assert registers.homing_offset(bytes(31) + bytes((low, high, 0xFF))) == offset
    assert registers.fault_names(0b10100001) == ("voltage", "overload", "bit 7")
    assert registers.fault_names(0x100) == ()


def test_a_sync_write_is_the_manuals():
    rows = {7: writes.word(writes.from_signed(-1000, 15)), 9: writes.word(1000)}
    assert writes.sync_write(46, rows).hex(" ") == "ff ff fe 0a 83 2e 02 07 e8 83 09 e8 03 de"
    for uneven in ({1: b"ab", 2: b"c"}, {1: b"", 2: b"c"}):
        with pytest.raises(ValueError, match=r"^the rows of a sync-write must be of equal length$"):
            writes.sync_write(46, uneven)


def test_a_command_leaves_the_duty_register_at_zero_and_refuses_a_speed_that_does_not_fit():
    assert writes.encode_command(258, -3, 772).hex(" ") == "02 01 00 00 03 80 04 03"
    assert writes.encode_command(0, 0, 0) == bytes(8)
    for speed in (32768, -32768):
        with pytest.raises(ValueError, match="does not fit"):
            writes.encode_command(0, speed, 0)
