"""Telling the rest of the gateway that something changed."""

import logging
from collections.abc import Callable
from typing import Generic, TypeVar

_Change = TypeVar("_Change")
_log = logging.getLogger(__name__)


class Listeners(Generic[_Change]):
    """Called in order, at once, after the change has taken effect."""

    def __init__(self) -> None:
        self._listeners: list[Callable[[_Change], object]] = []

    def add(self, listener: Callable[[_Change], object]) -> None:
        self._listeners.append(listener)

    def tell(self, change: _Change) -> None:
        for listener in self._listeners:
            try:
                listener(change)
            except Exception:
                # The next listener may be the one that brakes a motion.
                _log.exception("A listener failed inside robotd.")
