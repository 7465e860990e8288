"""One-time codes that sign a browser in as the owner's console. They live only in the gateway's memory."""

import hmac
import re
import secrets
from collections.abc import Callable
from typing import NamedTuple

from robotd.common.errors import Refusal
from robotd.common.listeners import Listeners

DEFAULT_TTL_S = 300.0
MAX_TTL_S = 86400.0
MAX_CODES = 8
# Crockford's base 32, which has no two letters that look alike. Twelve make 60 bits. No limit on guesses may
# keep the owner out, so the length is the defence: a day of 10,000 a second has one chance in 100 million.
_ALPHABET = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"
_GROUPS = 3
_LOOKALIKES = str.maketrans("OIL", "011")


class Offer(NamedTuple):
    """`code` is as a person reads it: `7K2M-9QXD-4HRT`. `until_s` is on the monotonic clock."""

    code: str
    until_s: float
    on_screen: bool

    def link(self, address: str) -> str:
        """For a QR code. A browser sends the part after `#` to no server, so no log holds it."""
        return f"{address.rstrip('/')}/#pair={self.code}"


class Pairing:
    """Whoever reads a code can become the operator. `listeners` hear `on_screen` each time it changes."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.listeners = Listeners[Offer | None]()
        self._clock = clock
        self._offers: list[Offer] = []

    @property
    def on_screen(self) -> Offer | None:
        """The code that the robot's own screen should show now."""
        return next((offer for offer in reversed(self._offers) if offer.on_screen), None)

    def offer(self, ttl_s: float = DEFAULT_TTL_S, on_screen: bool = False) -> Offer:
        """A new code. It voids the one that it displaces from the screen, or the oldest of too many."""
        code = "-".join("".join(secrets.choice(_ALPHABET) for _ in range(4)) for _ in range(_GROUPS))
        offer = Offer(code, self._clock() + ttl_s, on_screen)
        shown = [it for it in (*self._offers, offer) if it.on_screen]
        others = [it for it in (*self._offers, offer) if not it.on_screen]
        self._keep(others[-MAX_CODES:] + shown[-1:])
        return offer

    def redeem(self, typed: str) -> None:
        """Use a code up. Case, spaces and dashes do not matter. Raises Refusal."""
        self.tick()
        letters = re.sub(r"[\s-]", "", typed).upper().translate(_LOOKALIKES).encode(errors="replace")
        others = [
            it for it in self._offers if not hmac.compare_digest(it.code.replace("-", "").encode(), letters)
        ]
        if len(others) == len(self._offers):
            raise Refusal(
                "pair.wrong", "That code is wrong, used or out of date. Run `robotd pair` for a new one."
            )
        self._keep(others)

    def withdraw_from_screen(self) -> None:
        self._keep([offer for offer in self._offers if not offer.on_screen])

    def withdraw_all(self) -> None:
        self._keep([])

    def tick(self) -> None:
        self._keep([offer for offer in self._offers if offer.until_s > self._clock()])

    def _keep(self, offers: list[Offer]) -> None:
        before, self._offers = self.on_screen, offers
        if self.on_screen != before:
            self.listeners.tell(self.on_screen)
