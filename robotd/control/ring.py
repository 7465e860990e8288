"""The flight recorder's memory: a ring of the latest steps, in a file that outlives its writer.

The guardian holds the file, control writes it and the gateway copies it out. There is no lock:
each record carries its place in the endless stream and a checksum, so one that was torn or
overwritten is simply not found. The layout is private to one running daemon.
"""

import contextlib
import mmap
import os
import struct
import time
import zlib
from typing import NamedTuple

import msgspec

from firmware_limits.latch import Cause
from robotd.control.state import Inputs, Outputs, State

RING_BYTES = 4 << 20  # about 35 s of an XLeRobot in motion, measured on the simulator
KEYFRAME_PERIOD_S = 1.0

# A keyframe is the state after the step before it. An opening is a state that no recorded step led to.
STEP, KEYFRAME, OPENING, MARK = range(4)

_HEADER_BYTES = mmap.PAGESIZE
_HEAD, _MARKED, _SAVED, _STOPPED = range(4)  # the header's words; only `_SAVED` is the gateway's to write
_MAGIC = b"\xc1FR\xc1"
_SEAL = struct.Struct("<4sI")  # magic, and the checksum of all that follows
_PREFIX = struct.Struct("<QIBd")  # place, length of the payload, kind, time


class Step(msgspec.Struct, array_like=True):
    """`outputs` is None if the tick raised. The rest is as the step left it."""

    inputs: Inputs
    outputs: Outputs | None
    state: str
    pose: tuple[float, float, float]


class Mark(msgspec.Struct, array_like=True):
    """The robot went into `stopped`. Further stops change nothing until a reset, and leave no mark."""

    cause: Cause
    wall_ns: int


class Record(NamedTuple):
    place: int
    end: int
    kind: int
    time_s: float
    payload: bytes


def _map(fd: int, length: int) -> mmap.mmap:
    """Every page is touched now, so that no tick has to wait for one."""
    os.ftruncate(fd, _HEADER_BYTES + RING_BYTES)
    return mmap.mmap(fd, length, mmap.MAP_SHARED | mmap.MAP_POPULATE)


class Writer:
    """Never waits and never raises: the robot matters more than its record."""

    def __init__(self, fd: int, state: State) -> None:
        try:
            memory = memoryview(_map(fd, _HEADER_BYTES + RING_BYTES))
        except OSError:  # the gateway fails likewise, and says so
            memory = memoryview(bytearray(_HEADER_BYTES + RING_BYTES))
        self._words, self._ring = memory[:_HEADER_BYTES].cast("Q"), memory[_HEADER_BYTES:]
        self._encode = msgspec.msgpack.Encoder().encode
        if not self._words[_HEAD]:  # a stop from before the daemon started has no history here
            self._words[_STOPPED] = state.latch.cause is not None
        self._keyframe(OPENING, state)
        self._mark(state)

    def record(self, state: State, inputs: Inputs, outputs: Outputs | None) -> None:
        pose = state.pose
        step = Step(inputs, outputs, state.latch.state, (pose.x, pose.y, pose.heading))
        if not self._append(STEP, inputs.now_s, step):
            self._keyframe(OPENING, state)
        elif outputs and inputs.now_s >= self._keyframe_due_s:
            self._keyframe(KEYFRAME, state)
        self._mark(state)

    def _keyframe(self, kind: int, state: State) -> None:
        self._keyframe_due_s = state.now_s + KEYFRAME_PERIOD_S
        self._append(kind, state.now_s, state)

    def _mark(self, state: State) -> None:
        cause, words = state.latch.cause, self._words
        if cause and not words[_STOPPED] and self._append(MARK, state.now_s, Mark(cause, time.time_ns())):
            words[_MARKED] = words[_HEAD]
        words[_STOPPED] = cause is not None

    def _append(self, kind: int, time_s: float, value: object) -> bool:
        try:
            payload = self._encode(value)
        except (OverflowError, TypeError, ValueError):
            return False
        if len(payload) > RING_BYTES // 4:
            return False
        place = self._words[_HEAD]
        body = _PREFIX.pack(place, len(payload), kind, time_s) + payload
        data = _SEAL.pack(_MAGIC, zlib.crc32(body)) + body
        at = place % RING_BYTES
        first = min(len(data), RING_BYTES - at)
        self._ring[at : at + first] = data[:first]
        self._ring[: len(data) - first] = data[first:]
        self._words[_HEAD] = place + len(data)
        return True


class Reader:
    """Places are byte counts since the daemon started. Raises OSError if the ring cannot be had."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._words = memoryview(_map(fd, _HEADER_BYTES)).cast("Q")

    @property
    def marked(self) -> int:
        """Where the latest mark ends."""
        return self._words[_MARKED]

    @property
    def saved(self) -> int:
        """Marks that end at or before this have been dealt with, by this gateway or an earlier one."""
        return self._words[_SAVED]

    @saved.setter
    def saved(self, place: int) -> None:
        self._words[_SAVED] = place

    def copy(self, since: int = 0) -> tuple[bytes, int]:
        """What is left of the stream from `since` on, and where it ends."""
        head = self._words[_HEAD]
        start = max(since, head - RING_BYTES)
        at, length = start % RING_BYTES, head - start
        first = min(length, RING_BYTES - at)
        pieces = ((first, _HEADER_BYTES + at), (length - first, _HEADER_BYTES))
        return b"".join(os.pread(self._fd, *piece) for piece in pieces), head


def records(copied: bytes) -> list[Record]:
    """The whole records in one or more successive copies. Where one is missing, `place` skips."""
    found: list[Record] = []
    at = copied.find(_MAGIC)
    with contextlib.suppress(struct.error):
        while at >= 0:
            place, length, kind, time_s = _PREFIX.unpack_from(copied, at + _SEAL.size)
            end = at + _SEAL.size + _PREFIX.size + length
            body = copied[at + _SEAL.size : end]
            if zlib.crc32(body) == _SEAL.unpack_from(copied, at)[1]:
                while found and found[-1].end > place:  # the writer's next lap got into the copy's start
                    found.pop()
                found.append(Record(place, place + end - at, kind, time_s, body[_PREFIX.size :]))
                at = copied.find(_MAGIC, end)
            else:
                at = copied.find(_MAGIC, at + 1)
    return found
