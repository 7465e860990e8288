"""What is on the robot's screen, who put it there, and the taps that wait to be read."""

import asyncio
import math
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from robotd.authority.identity import Caller
from robotd.common.errors import Refusal
from robotd.common.schema import printable
from robotd.dispatch.rates import Allowances
from robotd.features.display.media import Media
from robotd.features.display.settings import DisplaySettings

Kind = Literal["blank", "text", "image", "video", "url", "report", "prompt", "qr"]
Fate = Literal["drawn", "failed", "replaced", "absent", "slow"]

DRAW_S = 8.0  # A Lex client hangs up at about 10.
MAX_WAITING = 8  # each holds a connection, and a stop may need one
_RETURN_S = 2.0  # a page that reloads, or loses its connection, is back within this
_LOOK_S = 0.25  # between checks that a caller's authority lasts


class Content(Struct, frozen=True, omit_defaults=True):
    """`content` is the text, the question or an address. `modules` are a QR code's rows, as 0 and 1."""

    kind: Kind
    content: str
    items: tuple[str, ...] | None = None
    caption: str | None = None
    options: tuple[str, ...] | None = None
    modules: tuple[str, ...] | None = None


BLANK = Content("blank", "")


@dataclass(eq=False)
class Showing:
    """`ticket` opens `media` to the screen's picture and video elements, which cannot send a header."""

    version: int
    what: Content
    by: Caller | None = None
    media: Media | None = None
    ticket: str = ""
    drawn: bool | None = None
    chosen: str | None = None


class Tap(NamedTuple):
    asker: Caller
    question: str
    option: str


class Screen:
    """`confirm` raises Refusal for a caller whose authority has ended. Its content and its taps end too."""

    def __init__(
        self, settings: DisplaySettings, confirm: Callable[[Caller], None], draw_s: float = DRAW_S
    ) -> None:
        self.settings = settings
        self.key: str | None = None  # without one, nothing is the screen
        self.panels = 0
        self.reserved = False  # for the sign-in code
        self._confirm, self._draw_s = confirm, draw_s
        # Random, so that a tap meant for an earlier run of the gateway matches nothing.
        self._showing = Showing(secrets.randbelow(1 << 30), BLANK)
        self._left_s = -math.inf
        self._waiting: Counter[str] = Counter()
        self._taps: dict[str, Tap] = {}
        self._news = asyncio.Event()
        # A choice: more than anyone can read.
        self._changes = Allowances(5.0, 100.0, "changes of the screen", "rate.display")

    def pace(self, caller: Caller) -> None:
        """Counts a change of the screen. Raises Rejected if they come too fast."""
        self._changes.spend(caller.id)

    def now(self) -> Showing:
        if self._showing.by and not self._stands(self._showing.by):
            self.withdraw(self._showing)
        return self._showing

    def show(self, by: Caller, what: Content, media: Media | None = None) -> Showing:
        """Raises Refusal."""
        self._confirm(by)
        if self.reserved and what is not BLANK:
            raise Refusal("display.busy", "Someone is signing in at the screen. Try again in a minute.")
        version, ticket = self._showing.version + 1, secrets.token_urlsafe(24)
        if media:
            what = replace(what, content=f"/display/content?v={version}&ticket={ticket}")
        self._showing = Showing(version, what, None if what is BLANK else by, media, ticket)
        self.announce()
        return self._showing

    def withdraw(self, showing: Showing) -> None:
        """Blank the screen, unless something else has taken it since."""
        if showing is self._showing:
            self._showing = Showing(showing.version + 1, BLANK)
            self.announce()

    async def fate(self, showing: Showing) -> Fate:
        """Only the screen's own word counts as drawn."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self._draw_s):
                while showing.drawn is None and showing is self.now() and self._is_expected():
                    await self.news()
        if showing.drawn is not None:
            return "drawn" if showing.drawn else "failed"
        return "replaced" if showing is not self.now() else "slow" if self.panels else "absent"

    def drew(self, version: int, well: bool) -> None:
        if (showing := self.now()).version == version:
            showing.drawn = well
            self.announce()

    def touch(self, version: int, option: str) -> Tap:
        """For the screen alone to call. Raises Refusal."""
        showing = self.now()
        if showing.by is None or showing.what.options is None or showing.version != version:
            raise Refusal("display.stale", "That question is no longer showing, so the tap was not counted.")
        if option not in showing.what.options:
            raise Refusal("display.option", f'"{printable(option)}" is not one of the options on show.')
        self._taps = {id: tap for id, tap in self._taps.items() if self._stands(tap.asker)}
        tap = self._taps[showing.by.id] = Tap(showing.by, showing.what.content, option)
        showing.chosen = option
        self.announce()
        return tap

    def is_asking(self, caller: Caller) -> bool:
        showing = self.now()
        return showing.what.kind == "prompt" and showing.by is not None and showing.by.id == caller.id

    def take(self, caller: Caller) -> Tap | None:
        """The unread tap on this caller's last question. Another caller can neither read nor drop it."""
        tap = self._taps.pop(caller.id, None)
        return tap if tap and self._stands(tap.asker) else None

    async def wait_for_tap(self, caller: Caller, timeout_s: float) -> Tap | None:
        """Raises Refusal."""
        if timeout_s and self._waiting[caller.id] >= MAX_WAITING:
            raise Refusal("display.busy", f"{MAX_WAITING} of your calls wait for a tap. Let one end first.")
        self._waiting[caller.id] += 1
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    while timeout_s and caller.id not in self._taps and self.is_asking(caller):
                        await self.news()
        finally:
            self._waiting -= Counter([caller.id])
        return self.take(caller)

    @contextmanager
    def panel(self) -> Iterator[None]:
        """For as long as a screen is connected."""
        self.panels += 1
        try:
            yield
        finally:
            self.panels -= 1
            self._left_s = time.monotonic()
            self.announce()

    def announce(self) -> None:
        self._news.set()
        self._news = asyncio.Event()

    async def news(self, within_s: float = _LOOK_S) -> None:
        """Returns at the next change, or after that long."""
        with suppress(TimeoutError):
            async with asyncio.timeout(within_s):
                await self._news.wait()

    def _is_expected(self) -> bool:
        return self.panels > 0 or time.monotonic() - self._left_s < _RETURN_S

    def _stands(self, caller: Caller) -> bool:
        try:
            self._confirm(caller)
        except Refusal:
            return False
        return True
