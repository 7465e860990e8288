"""Copying the flight recorder's ring, and finding the whole records in the copy."""

import contextlib
import os
import struct
import zlib
from typing import NamedTuple

from robotd.envelope.ring import (
    HEAD,
    HEADER_BYTES,
    MAGIC,
    MARKED,
    PREFIX,
    RING_BYTES,
    SAVED,
    SEAL,
    map_file,
)


class Record(NamedTuple):
    place: int
    end: int
    kind: int
    time_s: float
    payload: bytes


class Reader:
    """Places are byte counts since the daemon started. Raises OSError if the ring cannot be had."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._words = memoryview(map_file(fd, HEADER_BYTES)).cast("Q")

    @property
    def marked(self) -> int:
        """Where the latest mark ends."""
        return self._words[MARKED]

    @property
    def saved(self) -> int:
        """Marks that end at or before this have been dealt with, by this gateway or an earlier one."""
        return self._words[SAVED]

    @saved.setter
    def saved(self, place: int) -> None:
        self._words[SAVED] = place

    def copy(self, since: int = 0) -> tuple[bytes, int]:
        """What is left of the stream from `since` on, and where it ends."""
        head = self._words[HEAD]
        start = max(since, head - RING_BYTES)
        at, length = start % RING_BYTES, head - start
        first = min(length, RING_BYTES - at)
        pieces = ((first, HEADER_BYTES + at), (length - first, HEADER_BYTES))
        return b"".join(os.pread(self._fd, *piece) for piece in pieces), head


def records(copied: bytes) -> list[Record]:
    """The whole records in one or more successive copies. Where one is missing, `place` skips."""
    found: list[Record] = []
    at = copied.find(MAGIC)
    with contextlib.suppress(struct.error):
        while at >= 0:
            place, length, kind, time_s = PREFIX.unpack_from(copied, at + SEAL.size)
            end = at + SEAL.size + PREFIX.size + length
            body = copied[at + SEAL.size : end]
            if zlib.crc32(body) == SEAL.unpack_from(copied, at)[1]:
                while found and found[-1].end > place:  # the writer's next lap got into the copy's start
                    found.pop()
                found.append(Record(place, place + end - at, kind, time_s, body[PREFIX.size :]))
                at = copied.find(MAGIC, end)
            else:
                at = copied.find(MAGIC, at + 1)
    return found
