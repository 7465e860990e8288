"""Opening a recording. This needs nothing from the tick, so it works whichever release made the file."""

import io
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
import zstandard
from mcap.records import Attachment, Channel, Chunk, McapRecord, Message, Metadata
from mcap.stream_reader import StreamReader, breakup_chunk

from robotd.common import files
from robotd.common.errors import SetupError, os_errors
from robotd.trail.flight import layout
from robotd.trail.flight.layout import About, Event, ServoRow, TickRow

MAX_FILE_BYTES, MAX_UNPACKED_BYTES = 32 << 20, 64 << 20  # ten times what a recording takes
_MAGIC = b"\x89MCAP0\r\n"


@dataclass
class Recording:
    """Times are seconds after the stop."""

    about: About
    ticks: list[tuple[float, TickRow]]
    servos: list[tuple[float, dict[str, ServoRow]]]
    events: list[tuple[float, Event]]
    packed_tape: bytes


def open_recording(path: Path) -> Recording:
    """Raises SetupError."""
    label = files.describe("recording", path)
    with os_errors(f"{label} cannot be read", "Check its name and owner."):
        if not stat.S_ISREG(path.stat().st_mode):
            raise SetupError(f"{label} is not a file. Name one .mcap file from <state_dir>/flight/.")
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise SetupError(f"{label} is larger than 32 MiB, which no recording is. Check the file's name.")
    if not data.startswith(_MAGIC):
        raise SetupError(f"{label} is not an MCAP file. Name one from <state_dir>/flight/.")
    if not data[len(_MAGIC) :].endswith(_MAGIC):
        raise SetupError(f"{label} is cut short. Copy it from the robot again.")
    try:
        return _parse(list(_records(data)), label)
    except SetupError:
        raise
    except Exception as error:  # the library lets through whatever its parsers and decompressors raise
        reason = str(error)[:200] or type(error).__name__
        raise SetupError(f"{label} is damaged ({reason}). Copy it from the robot again.") from None


def _records(data: bytes) -> Iterator[McapRecord]:
    room = MAX_UNPACKED_BYTES
    reader = StreamReader(io.BytesIO(data), emit_chunks=True, validate_crcs=True, record_size_limit=len(data))
    for record in reader.records:
        if not isinstance(record, Chunk):
            yield record
            continue
        if record.compression not in ("", "zstd"):
            raise ValueError("it is not compressed with zstd")
        framed = zstandard.frame_content_size(record.data) if record.compression else 0
        room -= max(record.uncompressed_size, framed)
        if room < 0:
            raise ValueError("it unpacks to more than 64 MiB")
        yield from breakup_chunk(record, validate_crc=True)


def _parse(records: list[McapRecord], label: str) -> Recording:
    found = [r.metadata for r in records if isinstance(r, Metadata) and r.name == layout.METADATA]
    if not found:
        raise SetupError(f"{label} is MCAP, but not robotd's. Name a file from <state_dir>/flight/.")
    if (version := int(found[0]["format"])) > layout.FORMAT:
        raise SetupError(f"{label} has format {version}, from a newer robotd. Upgrade robotd to open it.")
    about = msgspec.convert(found[0], About, strict=False)
    topics = {r.id: r.topic for r in records if isinstance(r, Channel)}

    def on(topic: str) -> Iterator[tuple[float, bytes]]:
        for record in records:
            if isinstance(record, Message) and topics[record.channel_id] == topic:
                yield (record.log_time - about.stopped_ns) / 1e9, record.data

    decode = msgspec.json.decode
    recording = Recording(
        about,
        [(at_s, decode(data, type=TickRow)) for at_s, data in on(layout.TICK)],
        [(at_s, decode(data, type=dict[str, ServoRow])) for at_s, data in on(layout.SERVOS)],
        [(at_s, decode(data, type=Event)) for at_s, data in on(layout.EVENTS)],
        next((r.data for r in records if isinstance(r, Attachment) and r.name == layout.ATTACHMENT), b""),
    )
    if not recording.ticks:
        raise SetupError(f"{label} holds no steps. Its stop was `{about.code}`.")
    return recording
