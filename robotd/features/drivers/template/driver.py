"""A robotd driver. Write `connect` for the real device, and keep the mock for `robotd driver test`."""

import threading
import time
from typing import Any

from robotd.driver import Call, Driver, Outcome, Refused, Why, reached


class Mock:
    """Behaves as the device does, and touches nothing."""

    def __init__(self) -> None:
        self._from = self._to = self._speed = self._since_s = 0.0

    def level(self) -> float:
        gone = self._speed * (time.monotonic() - self._since_s)
        return self._from + max(-gone, min(gone, self._to - self._from))

    def go(self, level: float, speed: float) -> None:
        self._from, self._to, self._speed, self._since_s = self.level(), level, speed, time.monotonic()

    def halt(self) -> None:
        self.go(self.level(), 0.0)


def connect(port: str) -> Mock:
    """Return something with the mock's methods."""
    raise Refused("driver.unwritten", f"`connect` in driver.py cannot open {port} yet. Set `mock = true`.")


class Gadget(Driver):
    def open(self) -> None:
        # Readings and `stop` come on other threads. Never wait while holding this.
        self.lock = threading.Lock()
        self.device = Mock() if self.mock else connect(self.config["port"])

    def stop(self, why: Why) -> None:
        with self.lock:
            self.device.halt()

    def read_gadget(self, call: Call) -> dict[str, Any]:
        with self.lock:
            return {"level": round(self.device.level(), 2)}

    def set_gadget(self, call: Call) -> Outcome:
        with self.lock:
            call.wait()  # raises once the call is stopped, so no command follows a stop
            self.device.go(call.args["level"], call.args["speed"])
        while abs((level := self.read_gadget(call)["level"]) - call.args["level"]) > 0.01:
            call.wait(0.02)
        return reached("It is at that level.", level=level)
