"""Streaming actions. The client needs only the standard library, so it frames its own WebSocket messages."""

import json
import os
import socket
import struct
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Self

from robotd.client.errors import BadRequest, RobotError, StreamEnded, TooFast, Unreachable
from robotd.client.results import Json, Result
from robotd.client.transport import MAX_REPLY_BYTES

_CONTINUED, _TEXT, _CLOSE, _PING, _PONG = 0, 1, 8, 9, 10
_FINAL = _MASKED = 0x80  # the top bits of a frame's first and second byte
_MAX_FRAME_BYTES = 4096
_CLOSING_S = 3.0
_DROPPED = ("stream.late", "stream.order", "stream.superseded", "motion.expired", "control.busy")


class ActionStream:
    """Limbs follow what is sent, and brake when nothing is or the stream is closed."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket, self._reader = connection, connection.makefile("rb")
        self._seq = 0
        self._ended: RobotError | None = None
        self._lock = threading.Lock()
        # This shows the daemon how long a frame takes, and shows us at once if the robot is not enabled.
        self.send({})

    def send(self, action: Mapping[str, float], ttl_s: float = 0.25) -> Result:
        """Waits for the tick that takes it. The result is false if the frame was dropped as late.

        Raises StreamEnded on a stop, a takeover or a refusal, as does every later call.
        """
        values = {key: float(value) for key, value in action.items()}
        with self._lock:
            if self._ended:
                raise self._ended
            self._seq += 1
            frame = {"seq": self._seq, "sent_s": time.monotonic(), "ttl_s": ttl_s, "action": values}
            data = json.dumps(frame, separators=(",", ":")).encode()
            if len(data) > _MAX_FRAME_BYTES:
                raise BadRequest("request.too_large", f"A frame is at most {_MAX_FRAME_BYTES} bytes.")
            try:
                with suppress(ConnectionError):  # the daemon's last word may be waiting to be read
                    self._write(_TEXT, data)
                return _result(self._read())
            except BaseException as error:
                detail = "The stream broke off. The robot brakes by itself; open another to go on."
                broken = Unreachable("client.disconnected", detail)
                self._end(error if isinstance(error, RobotError) else broken)
                if isinstance(error, OSError | ValueError):
                    raise broken from error
                raise

    def close(self) -> None:
        """Never raises: a stream that cannot be closed lapses."""
        with self._lock:
            if self._ended is None:
                with suppress(OSError):
                    self._write(_CLOSE, struct.pack("!H", 1000))
                    self._socket.settimeout(_CLOSING_S)
                    self._reader.read(2)
                self._end(StreamEnded("stream.closed", "The stream was closed."))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _end(self, why: RobotError) -> None:
        self._ended = why
        self._reader.close()
        self._socket.close()

    def _write(self, kind: int, data: bytes) -> None:
        size, mask = len(data), os.urandom(4)
        length = bytes([_MASKED | size]) if size < 126 else struct.pack("!BH", _MASKED | 126, size)
        masked = int.from_bytes(data) ^ int.from_bytes((mask * (size // 4 + 1))[:size])
        self._socket.sendall(bytes([_FINAL | kind]) + length + mask + masked.to_bytes(size))

    def _take(self, size: int) -> bytes:
        data = self._reader.read(size)
        if len(data) < size:
            raise ConnectionResetError
        return data

    def _read(self) -> Json:
        """The next message. A proxy may have split it into frames, and put pings between them."""
        message, expected = bytearray(), _TEXT
        while True:
            first, size = self._take(2)
            if size & _MASKED:
                raise ValueError("a server masks no frame")
            if size >= 126:
                size = int.from_bytes(self._take(2 if size == 126 else 8))
            if len(message) + size > MAX_REPLY_BYTES:
                raise ValueError("the message is too large")
            kind, data = first & ~_FINAL, self._take(size)
            if kind == _PING and size < 126:
                self._write(_PONG, data)
            elif kind == expected:
                message += data
                expected = _CONTINUED
                if first & _FINAL:
                    break
            elif kind != _PONG:
                raise ConnectionResetError
        if not isinstance(reply := json.loads(message), dict):
            raise ValueError("the message is not robotd's")
        return reply


def _result(reply: Json) -> Result:
    if "error" in reply:
        kind = TooFast if reply.get("code") == "rate.requests" else BadRequest
        raise kind(str(reply.get("code")), str(reply["error"]))
    result = Result.from_json(reply)
    if not result and result.code not in _DROPPED:
        raise StreamEnded(result.code or result.outcome, result.detail)
    return result
