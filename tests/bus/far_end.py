"""Scripted servos on the far side of a real pseudo-terminal."""

import os
import select
import threading
import time
from typing import NamedTuple

from robotd.bus.port import open_port
from robotd.bus.wire import Bus, read_feedback

IDS = (1, 2, 3, 4)


def reply(servo_id, data, status=0):
    body = bytes((servo_id, len(data) + 2, status)) + data
    return b"\xff\xff" + body + bytes((~sum(body) & 0xFF,))


class Request(NamedTuple):
    """A sync-read. Each reply carries its `number` as the position, so a test can tell what it answers."""

    number: int
    packet: bytes

    @property
    def length(self):
        return self.packet[6]

    def replies(self, without=()):
        table = bytearray(128)
        table[56:58] = self.number.to_bytes(2, "little")
        data = bytes(table[self.packet[5] :][: self.length])
        return b"".join(reply(i, data) for i in self.packet[7:-1] if i not in without)


class FarEnd:
    """`script(request)` gives the bytes to send back at once. Every other packet goes to `writes`."""

    def __init__(self, script=None):
        self.script = script or Request.replies
        self.requests, self.writes = [], []
        self.master, slave = os.openpty()
        self.bus = Bus(open_port("left", os.ttyname(slave), share=True), IDS)
        os.close(slave)
        self._serving = True
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()

    def _serve(self):
        data = b""
        while self._serving:
            if select.select([self.master], (), (), 0.01)[0]:
                data += os.read(self.master, 4096)
            while len(data) > 3 and len(data) >= data[3] + 4:
                packet, data = data[: data[3] + 4], data[data[3] + 4 :]
                if packet[4] == 0x82:
                    script = self.script  # a test may set the next one as soon as it sees the request
                    self.requests.append(Request(len(self.requests), packet))
                    self.send(script(self.requests[-1]))
                else:
                    self.writes.append(packet)

    def send(self, data):
        os.write(self.master, data)

    def stall(self):
        self._serving = False
        self._thread.join()

    def unplug(self):
        self.stall()
        os.close(self.master)
        self.master = None

    def close(self):
        if self.master is not None:
            self.unplug()
        os.close(self.bus.fd)

    def read(self, patience_s=20.0):
        """For each servo that was heard, the number of the request that it answered."""
        (readings,) = read_feedback([self.bus], time.monotonic() + patience_s)
        return {i: reading.position for i, reading in readings.items()}

    def fresh(self, without=()):
        return {i: len(self.requests) - 1 for i in IDS if i not in without}
