"""How much of the gateway one caller may take."""

import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from robotd.dispatch.ports import Rejected

# Twice what a 100 Hz streamer and a 50 Hz poller use together, with two seconds' worth in hand.
REQUESTS_PER_S = 300.0
BURST = 600.0
FRAMES = (REQUESTS_PER_S, BURST, "streamed frames", "rate.requests")
# Strangers have only /health to ask for.
STRANGER_REQUESTS_PER_S = 100.0
STRANGER_BURST = 200.0
# These are written whole in the trail, where a flood of them would rotate history away. All are choices.
DELEGATIONS = (0.1, 64.0, "tokens handed on", "rate.tokens")
LEASINGS = (1.0, 120.0, "limbs leased", "rate.leases")
QUESTIONS = (0.5, 60.0, "requests for approval", "rate.approvals")


class Allowances:
    """A token bucket for each key. Past `max_keys`, the longest unused is forgotten."""

    def __init__(
        self,
        per_s: float,
        burst: float,
        what: str = "requests",
        code: str = "rate.requests",
        max_keys: int = 4096,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._per_s = per_s
        self._burst = burst
        self._what, self._code = what, code
        self._max_keys = max_keys
        self._clock = clock
        self._buckets: OrderedDict[str, tuple[float, float]] = OrderedDict()

    def spend(self, key: str, cost: float = 1.0) -> None:
        """Raises Rejected, and spends nothing, if the allowance is used up."""
        now = self._clock()
        left, then = self._buckets.pop(key, (self._burst, now))
        left = min(self._burst, left + (now - then) * self._per_s)
        self._buckets[key] = (left - cost if left >= cost else left, now)
        if len(self._buckets) > self._max_keys:
            self._buckets.popitem(last=False)
        if left < cost:
            detail = f"More than {self._per_s:g} {self._what} a second. Nothing was done; slow down."
            raise Rejected(429, self._code, detail, (cost - left) / self._per_s)


class AtOnce:
    """How many calls may each hold something large, such as a picture, at one time."""

    PER_CALLER, IN_ALL = 8, 32  # both are choices

    def __init__(self, what: str, code: str) -> None:
        self._what, self._code = what, code
        self._held: Counter[str] = Counter()

    @contextmanager
    def counting(self, caller: str) -> Iterator[None]:
        """Raises Rejected."""
        if self._held[caller] >= self.PER_CALLER or self._held.total() >= self.IN_ALL:
            detail = f"Too many {self._what} at once: {self.PER_CALLER} a caller, {self.IN_ALL} in all."
            raise Rejected(429, self._code, f"{detail} Wait for one to end.", retry_after_s=1.0)
        self._held[caller] += 1
        try:
            yield
        finally:
            self._held -= Counter([caller])
