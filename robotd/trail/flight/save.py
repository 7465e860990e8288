"""The process that saves recordings. It is given a copy of the ring, and prints lines for the log."""

import contextlib
import fcntl
import os
import re
import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from robotd.common.errors import SetupError
from robotd.common.files import write_atomic
from robotd.common.processes import read_all
from robotd.control import ring_writer
from robotd.envelope import ring
from robotd.trail.flight import ring_reader
from robotd.trail.flight.layout import Setup
from robotd.trail.flight.write import to_mcap, window

CAP_BYTES = 100 << 20
# Numbered, because a Pi's clock can go back. A file under any other name is the owner's, and is left alone.
_NAME = re.compile(r"(\d{6,})-(\d{8}T\d{6}\.\d{3}Z-[\w.]*\.mcap)")


class _Where(msgspec.Struct):
    state_dir: str


def save(
    folder: Path,
    setup: Setup,
    records: Sequence[ring_reader.Record],
    mark: ring_reader.Record,
    cap_bytes: int = CAP_BYTES,
) -> Path:
    """Raises OSError or SetupError. Older recordings go only once this one is on the disk."""
    stop = msgspec.msgpack.decode(mark.payload, type=ring_writer.Mark)
    when = datetime.fromtimestamp(stop.wall_ns / 1e9, UTC).strftime("%Y%m%dT%H%M%S.%f")[:-3]
    name = f"{when}Z-{re.sub(r'[^A-Za-z0-9.]', '_', stop.cause.code)[:40]}.mcap"
    if not (chosen := window(records, mark)):
        raise SetupError("its steps had been overwritten")
    folder.mkdir(mode=0o700, exist_ok=True)
    with contextlib.ExitStack() as held:
        # A replaced gateway asks again for what its predecessor's child may be saving.
        lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        held.callback(os.close, lock)
        fcntl.flock(lock, fcntl.LOCK_EX)
        for unfinished in folder.glob(".*.mcap.*"):
            unfinished.unlink()
        kept = sorted((int(m[1]), m[2], p) for p in folder.iterdir() if (m := _NAME.fullmatch(p.name)))
        for _, other, path in kept:
            if other == name:
                return path
        path = folder / f"{kept[-1][0] + 1 if kept else 1:06}-{name}"
        write_atomic(path, to_mcap(setup, chosen, mark))
        room = cap_bytes - path.stat().st_size
        for _, _, older in reversed(kept):
            room -= older.stat().st_size
            if room < 0:
                older.unlink()
    return path


def main() -> int:
    config_fd, since, until = map(int, sys.argv[1:])
    config = read_all(config_fd)
    folder = Path(msgspec.msgpack.decode(config, type=_Where).state_dir) / "flight"
    setup = msgspec.msgpack.decode(config, type=Setup)
    records = ring_reader.records(sys.stdin.buffer.read())
    marks = [record for record in records if record.kind == ring.MARK and since < record.end <= until]
    lines, failed = [] if marks else ["A stop was not recorded: its steps had been overwritten."], not marks
    for mark in marks:
        try:
            lines.append(f"The stop is recorded in {save(folder, setup, records, mark)}")
        except (OSError, SetupError) as error:
            lines.append(f"A stop was not recorded in {folder}: {getattr(error, 'strerror', None) or error}.")
            failed = True
    with contextlib.suppress(BrokenPipeError):  # the gateway has gone
        os.write(1, "\n".join(lines).encode(errors="backslashreplace"))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
