"""What must hold for any bytes that arrive on a servo bus."""

import re
from collections.abc import Iterator
from pathlib import Path

from campaigns.fuzz import Target
from firmware_limits import registers
from robotd.bus import packets

_LENGTHS = (registers.FEEDBACK_LENGTH, registers.SETTINGS_LENGTH, 0, 2)
_SEPARATOR = b"\xa5\x5a"


def _stream(script: bytes, length: int) -> bytes:
    """Raw bytes mixed with sound packets, since a fuzzer seldom hits on a checksum by itself."""
    stream = b""
    for piece in filter(None, script.split(_SEPARATOR)):
        kind, body = piece[0] % 4, piece[1:].ljust(length + 2, b"\0")
        if kind == 0:
            stream += piece[1:]
        elif kind == 1:
            stream += packets.packet(registers.BROADCAST, packets.SYNC_READ + body[0] % 2, piece[2:200])
        else:
            reply = packets.packet(body[0], body[1], body[2 : 2 + length])
            stream += reply if kind == 2 else reply[: body[-1] % len(reply)]
    return stream


def _sound_packets(stream: bytes) -> Iterator[tuple[int, int]]:
    """The span of every packet with a right checksum, at any offset, overlapping or not."""
    for match in re.finditer(rb"(?s)(?=\xff\xff[^\xff](.))", stream):
        start, end = match.start(), match.start() + 4 + match[1][0]
        if (
            start + 6 <= end <= len(stream)
            and stream[end - 1] == 255 - sum(stream[start + 2 : end - 1]) % 256
        ):
            yield start, end


def _take(stream: bytes, length: int, chunk: int) -> tuple[dict[int, bytes], bytes]:
    replies: dict[int, bytes] = {}
    tail = b""
    for at in range(0, len(stream), chunk):
        tail = packets.take_replies(tail + stream[at : at + chunk], length, replies, packets.Noise())
        assert len(tail) < length + 6 and stream[: at + chunk].endswith(tail), "the tail is wrong"
    return replies, tail


def _check_replies(data: bytes) -> bool:
    if len(data) < 2:
        return False
    length = _LENGTHS[data[0] % len(_LENGTHS)]
    stream = _stream(data[2:], length)
    replies, tail = _take(stream, length, len(stream) + 1)
    spans = list(_sound_packets(stream))
    echoes = [(start, end) for start, end in spans if stream[start + 2] == registers.BROADCAST]
    sound = [(start, end) for start, end in spans if end - start == length + 6 and (start, end) not in echoes]
    genuine = {(stream[start + 2], stream[start + 4 : end - 1]) for start, end in sound}
    assert replies.items() <= genuine, "a reply was accepted without a valid checksum"
    # With a header inside it and none after it, a reply may be two run together, and may be dropped.
    doubtful = [
        (start, end)
        for start, end in sound
        if b"\xff\xff" in stream[start + 4 : end + 1] and stream[end : end + 2].strip(b"\xff")
    ]
    for start, end in set(sound) - set(doubtful):
        alone = sum(a < end and start < b for a, b in spans) == 1
        assert stream[start + 2] in replies or not alone or end > len(stream) - len(tail), "a reply was lost"

    # An echo that arrives in pieces is searched like noise, and robotd sends none with a header inside it.
    nested = any(re.search(rb"\xff\xff[^\xff]", stream[start + 2 : end + 2]) for start, end in echoes)
    for chunk in (1, 2 + data[1]):
        pieces, _ = _take(stream, length, chunk)
        assert pieces.items() <= genuine, "a reply was accepted without a valid checksum"
        assert nested or doubtful or pieces == replies, f"the result differs in chunks of {chunk}"
    if length == registers.FEEDBACK_LENGTH:
        for reply in replies.values():
            _check_feedback(reply)
    return bool(replies)


def _check_feedback(reply: bytes) -> None:
    def byte(address: int) -> int:
        return reply[1 + address - 40]

    def word(address: int) -> int:
        return byte(address) + 256 * byte(address + 1)

    def signed(address: int) -> int:
        return word(address) % 32768 * (-1 if word(address) >= 32768 else 1)

    seen = registers.decode_feedback(reply)
    assert (seen.torque, seen.acceleration, seen.voltage_dv, seen.temperature_c) == (
        *map(byte, (40, 41, 62, 63)),
    )
    assert (seen.goal, seen.goal_speed, seen.position, seen.speed, seen.target) == (
        *map(signed, (42, 46, 56, 58, 67)),
    )
    assert (seen.effort, seen.load, seen.current) == (word(48), word(60) % 1024, word(69) % 32768)
    assert seen.status == reply[0] | byte(65), "a fault bit was lost"
    assert len(registers.fault_names(seen.status)) == seen.status.bit_count()


def replies(_: Path) -> Target:
    pieces = [b"\x01\x00\x28\x1f\x01\x02", b"\x02\x01\x00" + bytes(range(200, 240)), b"\x00\xff\xff\xff"]
    pieces += [b"\x03\x03\x00\x11", b"\x02\x02\x20" + b"\xff" * 40]
    return Target(_check_replies, [bytes((i, 5)) + _SEPARATOR.join(pieces) for i in range(4)], text=False)
