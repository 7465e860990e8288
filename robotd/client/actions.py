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

_TEXT, _CLOSE, _PING, _PONG = 1, 8, 9, 10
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
        length = bytes([0x80 | size]) if size < 126 else struct.pack("!BH", 0x80 | 126, size)
        masked = int.from_bytes(data) ^ int.from_bytes((mask * (size // 4 + 1))[:size])
        self._socket.sendall(bytes([0x80 | kind]) + length + mask + masked.to_bytes(size))

    def _take(self, size: int) -> bytes:
        data = self._reader.read(size)
        if len(data) < size:
            raise ConnectionResetError
        return data

    def _read(self) -> Json:
        """The daemon neither fragments nor compresses, and none of its replies nears 64 KiB."""
        while True:
            first, size = self._take(2)
            if size > 126:
                raise ValueError("not robotd's frame")
            data = self._take(int.from_bytes(self._take(2)) if size == 126 else size)
            if first == 0x80 | _PING:
                self._write(_PONG, data)
            elif first == 0x80 | _TEXT and isinstance(reply := json.loads(data), dict):
                return reply
            else:
                raise ConnectionResetError


def _result(reply: Json) -> Result:
    if "error" in reply:
        kind = TooFast if reply.get("code") == "rate.requests" else BadRequest
        raise kind(str(reply.get("code")), str(reply["error"]))
    result = Result.from_json(reply)
    if not result and result.code not in _DROPPED:
        raise StreamEnded(result.code or result.outcome, result.detail)
    return result
