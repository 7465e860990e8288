"""The guardian's only way to tell the time and to wait, so that tests can replace both."""

import select
import time
from collections.abc import Sequence
from typing import Any


class Clock:
    def now_s(self) -> float:
        return time.monotonic()

    def wait(self, watched: Sequence[Any], timeout_s: float) -> list[Any]:
        """Those of `watched` that are readable, as soon as one is, or none after the timeout."""
        return select.select(watched, (), (), timeout_s)[0]


MONOTONIC = Clock()
