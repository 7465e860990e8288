"""gpiod on a folder, for kernels without gpio-sim. A line is a locked file, and its edges are a FIFO."""

import errno
import fcntl
import os
import select
import time
from pathlib import Path
from types import SimpleNamespace

from gpiod.line import Bias, Edge, Value


def LineSettings(direction, edge_detection=Edge.NONE, bias=Bias.AS_IS):
    return SimpleNamespace(direction=direction, edge=edge_detection, bias=bias)


class Chip:
    def __init__(self, path):
        self._folder = Path(path)
        self._folder.stat()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def get_info(self):
        return SimpleNamespace(num_lines=4)

    def request_lines(self, config, consumer):
        ((line, settings),) = config.items()
        return LineRequest(self._folder, line, settings)


class LineRequest:
    def __init__(self, folder, line, settings):
        self._folder, self._settings = folder, settings
        self._file = (folder / f"{line}.written").open("a", buffering=1)
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OSError(errno.EBUSY, "Device or resource busy") from None
        self.fd = os.open(folder / "edges", os.O_RDWR)

    def _present(self):
        if (self._folder / "removed").exists():
            raise OSError(errno.ENODEV, "No such device")

    def wait_edge_events(self, timeout):
        return self._settings.edge == Edge.RISING and bool(select.select([self.fd], (), (), timeout)[0])

    def read_edge_events(self):
        return list(os.read(self.fd, 64))

    def get_value(self, line):
        self._present()
        return Value((self._folder / "open").exists() and self._settings.bias == Bias.PULL_UP)

    def set_value(self, line, value):
        self._present()
        self._file.write(f"{time.monotonic()} {value.value} {os.getpid()}\n")

    def release(self):
        self._file.close()
        os.close(self.fd)
