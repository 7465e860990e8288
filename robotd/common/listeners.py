"""Telling the rest of the gateway that something changed. No listener's fault keeps it from another."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

_Change = TypeVar("_Change")
_log = logging.getLogger(__name__)


@contextmanager
def isolated(what: str) -> Iterator[None]:
    """Log a fault in the block and go on, since the next step may be the one that stops something."""
    try:
        yield
    except Exception:
        _log.exception("%s failed inside robotd.", what)


class Listeners(Generic[_Change]):
    """Called in order, at once, after the change has taken effect."""

    def __init__(self) -> None:
        self._listeners: list[Callable[[_Change], object]] = []

    def add(self, listener: Callable[[_Change], object], *, stops: bool = False) -> None:
        """One that `stops` anything is called ahead of those that do not."""
        self._listeners.insert(0 if stops else len(self._listeners), listener)

    def tell(self, change: _Change) -> None:
        for listener in self._listeners:
            with isolated("A listener"):
                listener(change)
