"""Our packets against feetech-servo-sdk's, and our parser against damaged replies."""

import random

import pytest
import scservo_sdk as sdk

from firmware_limits import registers, writes
from robotd.bus import packets
from tests.bus.far_end import reply


class Recorder(sdk.PortHandler):
    """The SDK's port, keeping what is sent instead of opening a device. No servo answers."""

    def __init__(self):
        super().__init__("")
        self.sent = b""

    def clearPort(self):
        pass

    def writePort(self, packet):
        self.sent += bytes(packet)
        return len(packet)

    def readPort(self, length):
        return b""

    def isPacketTimeout(self):
        return True


def sent_by(method, *args):
    port = Recorder()
    getattr(sdk.PacketHandler(0), method)(port, *args)
    return port.sent


def sdk_sync_write(address, rows):
    port = Recorder()
    writer = sdk.GroupSyncWrite(port, sdk.PacketHandler(0), address, len(next(iter(rows.values()))))
    for servo_id, row in rows.items():
        assert writer.addParam(servo_id, list(row))
    assert writer.txPacket() == sdk.COMM_SUCCESS
    return port.sent


def sdk_word(value):
    sdk.PacketHandler(0)  # sets the SDK's byte order
    return [sdk.SCS_LOBYTE(value), sdk.SCS_HIBYTE(value)]


def parse(*pieces, length=31):
    replies, noise, tail = {}, packets.Noise(), b""
    for piece in pieces:
        tail = packets.take_replies(tail + piece, length, replies, noise)
    return replies, noise


def test_ping_read_and_write_equal_the_sdks():
    chance = random.Random(0)
    for servo_id in range(253):
        address, length, value = chance.randrange(87), chance.randint(1, 40), chance.randrange(1 << 16)
        assert packets.packet(servo_id, packets.PING) == sent_by("ping", servo_id)
        read = packets.packet(servo_id, packets.READ, bytes((address, length)))
        assert read == sent_by("readTx", servo_id, address, length)
        write = packets.packet(servo_id, packets.WRITE, bytes((address,)) + writes.word(value))
        assert write == sent_by("write2ByteTxOnly", servo_id, address, value)


def test_sync_read_and_sync_write_equal_the_sdks():
    chance = random.Random(1)
    for _ in range(300):
        ids = chance.sample(range(253), chance.randint(1, 12))
        address, length = chance.randrange(87), chance.randint(1, 16)
        port = Recorder()
        reader = sdk.GroupSyncRead(port, sdk.PacketHandler(0), address, length)
        for servo_id in ids:
            reader.addParam(servo_id)
        reader.txPacket()
        assert packets.sync_read(ids, address, length) == port.sent
        rows = {servo_id: chance.randbytes(length) for servo_id in ids}
        assert writes.sync_write(address, rows) == sdk_sync_write(address, rows)


@pytest.mark.parametrize("speed", [0, 1, -1, 1000, -1000, 32767, -32767])
def test_a_command_with_a_signed_speed_equals_the_sdks(speed):
    row = [*sdk_word(2048), 0, 0, *sdk_word(sdk.SCS_TOSCS(speed, 15)), *sdk_word(500)]
    ours = writes.sync_write(registers.GOAL, {9: writes.encode_command(2048, speed, 500)})
    assert ours == sdk_sync_write(42, {9: row})


@pytest.mark.parametrize("bit", [10, 11, 15])
def test_signed_values_equal_the_sdks(bit):
    for value in range(1 - (1 << bit), 1 << bit):
        word = writes.from_signed(value, bit)
        assert word == sdk.SCS_TOSCS(value, bit)
        assert registers.to_signed(word, bit) == sdk.SCS_TOHOST(word, bit) == value


@pytest.mark.parametrize("speed", [32768, -32768, 70000])
def test_a_speed_too_large_is_refused_rather_than_reversed(speed):
    with pytest.raises(ValueError, match="does not fit"):
        writes.encode_command(0, speed, 0)


@pytest.mark.parametrize(
    "rows", [{}, {1: b"ab", 2: b"a"}, {1: b"a", 2: b"ab"}, dict.fromkeys(range(30), bytes(8))]
)
def test_a_sync_write_that_would_be_misread_is_refused(rows):
    with pytest.raises(ValueError):
        writes.sync_write(42, rows)


def test_each_field_comes_from_its_register():
    chance = random.Random(2)
    for _ in range(300):
        table, flags, extra = chance.randbytes(71), chance.randrange(256), chance.randrange(8)
        word = {at: int.from_bytes(table[at : at + 2], "little") for at in range(70)}
        signed = {at: sdk.SCS_TOHOST(value, 15) for at, value in word.items()}
        expected = registers.Feedback(
            torque=table[40],
            acceleration=table[41],
            goal=signed[42],
            goal_speed=signed[46],
            effort=word[48],
            position=signed[56],
            speed=signed[58],
            load=word[60] % 1024,
            voltage_dv=table[62],
            temperature_c=table[63],
            status=table[65] | flags,
            target=signed[67],
            current=abs(signed[69]),
        )
        assert registers.decode_replies(reply(5, table[40:], flags)) == {5: expected}
        assert registers.decode_feedback(bytes((flags,)) + table[40 - extra :]) == expected


ROWS = {servo_id: bytes(range(servo_id, servo_id + 31)) for servo_id in (1, 2, 3)}
SOUND = {servo_id: b"\0" + row for servo_id, row in ROWS.items()}
STREAM = b"".join(reply(servo_id, row) for servo_id, row in ROWS.items())
HEADERS = [packets.reply_header(servo_id, 31) for servo_id in ROWS]


def test_replies_may_be_split_anywhere():
    for at in range(len(STREAM)):
        assert parse(STREAM[:at], STREAM[at:]) == (SOUND, packets.Noise())


def test_any_flipped_bit_loses_that_reply_and_no_other():
    assert packets.all_sound(STREAM, HEADERS, 37)
    for at in range(len(STREAM)):
        for bit in range(8):
            spoiled = STREAM[:at] + bytes((STREAM[at] ^ 1 << bit,)) + STREAM[at + 1 :]
            assert parse(spoiled)[0] == {i: row for i, row in SOUND.items() if i != at // 37 + 1}
            assert not packets.all_sound(spoiled, HEADERS, 37)


def test_the_quick_check_refuses_replies_that_are_missing_extra_or_out_of_order():
    for data in STREAM[:-37], STREAM + STREAM[:37], STREAM[37:] + STREAM[:37], STREAM[:-1], b"":
        assert not packets.all_sound(data, HEADERS, 37)


def test_a_reply_that_lost_bytes_is_refused_even_if_its_checksum_passes():
    for lost in range(1, 30):
        for value in range(256):  # one of these makes the checksum pass
            short = reply(9, bytes((value,)) + bytes(30))[:6] + bytes(31 - lost)
            assert parse(short + STREAM)[0] == SOUND


def test_noise_between_replies_never_invents_or_hides_one():
    chance = random.Random(3)
    for _ in range(2000):
        noise = [
            bytes(chance.choices(b"\xff\xff\xff\xfe\x00\x01\x21\x82", k=chance.randrange(8))) for _ in ROWS
        ]
        data = b"".join(before + reply(i, row) for before, (i, row) in zip(noise, ROWS.items(), strict=True))
        assert parse(data)[0] == SOUND
