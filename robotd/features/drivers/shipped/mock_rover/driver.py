"""A rover that exists only in memory. Copy it for a device that keeps going until it is told not to."""

import math
import threading
import time
from typing import Any

from robotd.driver import Call, Driver, Outcome, Why, reached


class Wheels:
    """Stands in for a maker's SDK. Like most, it is not safe to use from two threads."""

    def __init__(self) -> None:
        self.x = self.y = self.heading = self.speed = self.turn = 0.0
        self._then_s = time.monotonic()

    def command(self, speed: float, turn: float) -> None:
        self.update()
        self.speed, self.turn = speed, turn

    def update(self) -> None:
        now_s = time.monotonic()
        passed_s, self._then_s = now_s - self._then_s, now_s
        half_rad = self.turn * passed_s / 2
        chord_m = self.speed * passed_s * (math.sin(half_rad) / half_rad if half_rad else 1.0)
        self.x += chord_m * math.cos(self.heading + half_rad)
        self.y += chord_m * math.sin(self.heading + half_rad)
        self.heading = math.remainder(self.heading + 2 * half_rad, math.tau)


class MockRover(Driver):
    def open(self) -> None:
        # Held for one command at a time and never while waiting, so that `stop` always gets its turn.
        self.lock, self.wheels = threading.Lock(), Wheels()

    def stop(self, why: Why) -> None:
        with self.lock:
            self.wheels.command(0.0, 0.0)

    def read_rover(self, call: Call) -> dict[str, Any]:
        with self.lock:
            self.wheels.update()
            return {
                key: round(getattr(self.wheels, key), 4) for key in ("x", "y", "heading", "speed", "turn")
            }

    def drive_rover(self, call: Call) -> Outcome:
        with self.lock:
            call.wait()  # under the lock, so that no command follows a stop
            self.wheels.command(call.args["speed"], call.args["turn"])
        call.wait(call.args["seconds"])
        with self.lock:
            self.wheels.command(0.0, 0.0)
        return reached("It drove, and has halted.", **self.read_rover(call))
