"""The person beside the robot. Each question has a stable key, so that a script can stand in for them."""

import contextlib
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Protocol

from robotd.common.errors import SetupError

Rows = Sequence[Sequence[str]]  # the first row is the heading
YES_NO = {"yes": "", "no": ""}
ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_UNWIND_S = 3.0


class Owner(Protocol):
    attended: bool

    def step(self, title: str) -> None: ...

    def say(self, text: str, level: str = "") -> None:
        """`level` is "ok", "note", "warn", "fail", or empty for an explanation."""

    def pause(self) -> None:
        """Long enough to look up from the screen."""

    def wait(self, key: str, request: str) -> None:
        """Until they have done something with their hands."""

    def choose(self, key: str, question: str, options: Mapping[str, str], default: str | None = None) -> str:
        """One of the options' names. The values explain them."""

    def text(self, key: str, question: str) -> str: ...

    def number(self, key: str, question: str, low: float, high: float, default: float | None) -> float: ...

    def watch(self, key: str, request: str, sample: Callable[[], Rows]) -> None:
        """Call `sample` again and again, showing its rows, until they say that they are done."""


def confirm(owner: Owner, key: str, question: str, default: bool | None = None) -> bool:
    return owner.choose(key, question, YES_NO, {None: None, True: "yes", False: "no"}[default]) == "yes"


class Unattended:
    """Takes every default, and refuses whatever needs hands or eyes."""

    attended = False

    def __init__(self, screen: Owner) -> None:
        self._screen = screen

    def step(self, title: str) -> None:
        self._screen.step(title)

    def say(self, text: str, level: str = "") -> None:
        self._screen.say(text, level)

    def pause(self) -> None:
        pass

    def wait(self, key: str, request: str) -> None:
        raise _needs_person(request)

    def choose(self, key: str, question: str, options: Mapping[str, str], default: str | None = None) -> str:
        if default is None:
            raise _needs_person(question)
        return default

    def text(self, key: str, question: str) -> str:
        raise _needs_person(question)

    def number(self, key: str, question: str, low: float, high: float, default: float | None) -> float:
        if default is None:
            raise _needs_person(question)
        return default

    def watch(self, key: str, request: str, sample: Callable[[], Rows]) -> None:
        raise _needs_person(request)


def _needs_person(what: str) -> SetupError:
    return SetupError(f'This step needs a person: "{what}" Run the command in a terminal, without --yes.')


@contextlib.contextmanager
def _handling(handler: Callable[[int, object], None], numbers: Sequence[int]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = [(number, signal.signal(number, handler)) for number in numbers]
    try:
        yield
    finally:
        for number, previous in before:
            signal.signal(number, previous)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """For a stop or a write that must not be left half done. Ctrl-C takes effect afterwards.

    While an error is on its way out, Ctrl-C is dropped: the error may say that a wheel is still turning.
    """
    caught: list[int] = []
    with _handling(lambda number, _: caught.append(number), ENDING_SIGNALS):
        yield
    if caught and not sys.exception():
        signal.raise_signal(caught[0])


@contextlib.contextmanager
def orderly_exit() -> Iterator[None]:
    """A dropped connection or a `kill` unwinds like Ctrl-C. Ctrl-Z would leave a wheel turning.

    A hang-up comes from the kernel, the shell and sudo in turn, and the repeats must not cut the stop short.
    """
    deaf_until_s = 0.0

    def interrupt(number: int, _: object) -> None:
        nonlocal deaf_until_s
        if number != signal.SIGTSTP and time.monotonic() > deaf_until_s:
            deaf_until_s = time.monotonic() + _UNWIND_S
            raise KeyboardInterrupt

    with _handling(interrupt, (*ENDING_SIGNALS, signal.SIGTSTP)):
        yield
