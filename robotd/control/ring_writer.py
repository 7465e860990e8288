"""Control's side of the flight recorder's ring."""

import time
import zlib

import msgspec

from firmware_limits.latch import Cause
from robotd.control.state import Inputs, Outputs, State
from robotd.envelope.ring import (
    HEAD,
    HEADER_BYTES,
    KEYFRAME,
    MAGIC,
    MARK,
    MARKED,
    OPENING,
    PREFIX,
    RING_BYTES,
    SEAL,
    STEP,
    STOPPED,
    map_file,
)

KEYFRAME_PERIOD_S = 1.0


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


class Writer:
    """Never waits and never raises: the robot matters more than its record."""

    def __init__(self, fd: int, state: State) -> None:
        try:
            memory = memoryview(map_file(fd, HEADER_BYTES + RING_BYTES))
        except OSError:  # the gateway fails likewise, and says so
            memory = memoryview(bytearray(HEADER_BYTES + RING_BYTES))
        self._words, self._ring = memory[:HEADER_BYTES].cast("Q"), memory[HEADER_BYTES:]
        self._encode = msgspec.msgpack.Encoder().encode
        if not self._words[HEAD]:  # a stop from before the daemon started has no history here
            self._words[STOPPED] = state.latch.cause is not None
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
        if cause and not words[STOPPED] and self._append(MARK, state.now_s, Mark(cause, time.time_ns())):
            words[MARKED] = words[HEAD]
        words[STOPPED] = cause is not None

    def _append(self, kind: int, time_s: float, value: object) -> bool:
        try:
            payload = self._encode(value)
        except (OverflowError, TypeError, ValueError):
            return False
        if len(payload) > RING_BYTES // 4:
            return False
        place = self._words[HEAD]
        body = PREFIX.pack(place, len(payload), kind, time_s) + payload
        data = SEAL.pack(MAGIC, zlib.crc32(body)) + body
        at = place % RING_BYTES
        first = min(len(data), RING_BYTES - at)
        self._ring[at : at + first] = data[:first]
        self._ring[: len(data) - first] = data[first:]
        self._words[HEAD] = place + len(data)
        return True
