"""One controller for each limb. Leases last only as long as the gateway, as motions do."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from robotd.authority.identity import Caller
from robotd.authority.records import Rank, outranks
from robotd.common.errors import Refusal
from robotd.common.listeners import Listeners
from robotd.common.schema import printable
from robotd.envelope.grant import Grant

DEFAULT_TTL_S = 5.0
# A holder that dies keeps others out for no longer than this.
MAX_TTL_S = 60.0


class LeaseInfo(Struct, frozen=True):
    """`expires_in_s` is None for a lease that lasts only as long as a motion."""

    limb: str
    holder: str
    rank: Rank
    expires_in_s: float | None


class LeaseChange(Struct, frozen=True):
    """`explicit` is whether it was ever asked for by name, and `by` who displaced its holder."""

    kind: Literal["taken", "released", "lapsed", "displaced"]
    limb: str
    holder: str
    explicit: bool
    by: str | None = None


@dataclass
class _Lease:
    holder: str
    rank: Rank
    explicit: bool = False
    motions: int = 0
    stream_until_s: float = -math.inf
    until_s: float = -math.inf


def limbs_of(grant: Grant) -> list[str]:
    """The limbs that a grant names, as control calls them."""
    limbs = [f"{arm}_arm" for arm in grant.arms] + [f"{arm}_gripper" for arm in grant.grippers]
    return limbs + ["head"] * bool(grant.head) + ["base"] * bool(grant.base)


class Leases:
    def __init__(self, rank: Callable[[Caller], Rank], clock: Callable[[], float]) -> None:
        self.listeners = Listeners[LeaseChange]()
        self._rank, self._clock = rank, clock
        self._leases: dict[str, _Lease] = {}

    def check(self, caller: Caller, limb: str) -> str | None:
        """Whom taking the limb would displace, if anyone. Takes nothing. Raises Refusal."""
        self.tick()
        lease = self._leases.get(limb)
        if lease is None or lease.holder == caller.id:
            return None
        if outranks(self._rank(caller), lease.rank):
            return lease.holder
        until = "it gives up its lease" if lease.until_s > self._clock() else "that motion has ended"
        raise Refusal(
            "limb.busy",
            f"The {limb.replace('_', ' ')} is held by `{lease.holder}` ({lease.rank}). "
            f"Your command was not started; send it again when {until}.",
        )

    def hold(self, caller: Caller, limb: str, stream_s: float = 0.0) -> Callable[[], None]:
        """Take the limb for one motion, and for at least `stream_s`. Raises Refusal.

        Call what it returns when the motion is over. That does no harm twice, or after a takeover.
        """
        self.check(caller, limb)
        lease = self._take(caller, limb, explicit=False)
        lease.motions += 1
        lease.stream_until_s = self._clock() + stream_s
        held = [lease]

        def let_go() -> None:
            if held:
                held.pop().motions -= 1
                self.tick()

        return let_go

    def acquire(self, caller: Caller, limbs: Collection[str], ttl_s: float = DEFAULT_TTL_S) -> None:
        """Keep limbs between motions: all of them, or none. Raises Refusal."""
        _check_ttl(ttl_s)
        for limb in limbs:
            if limb not in (granted := limbs_of(caller.grant)):
                raise Refusal(
                    "grant.limb",
                    f'Grant "{caller.grant.name}" does not name the limb "{printable(limb)}". '
                    f"Nothing was leased. It names: {', '.join(granted) or 'none'}.",
                )
            self.check(caller, limb)
        for limb in limbs:
            self._take(caller, limb, explicit=True).until_s = self._clock() + ttl_s

    def renew(self, caller: Caller, limbs: Collection[str], ttl_s: float = DEFAULT_TTL_S) -> None:
        """Never takes a limb back, so that a holder learns it lost one. Raises Refusal."""
        _check_ttl(ttl_s)
        now_s = self._clock()
        for limb in limbs:
            lease = self._leases.get(limb)
            if lease is None or lease.holder != caller.id or lease.until_s <= now_s:
                taken = f" `{lease.holder}` holds it." if lease and lease.holder != caller.id else ""
                raise Refusal(
                    "lease.lost", f'You have no lease on "{printable(limb)}".{taken} Ask for it afresh.'
                )
        for limb in limbs:
            self._leases[limb].until_s = now_s + ttl_s

    def release(self, holder: str | None, limbs: Collection[str] | None = None) -> None:
        """Give up a holder's leases, or with None everyone's. A limb still moving is kept until it rests."""
        for limb, lease in self._leases.items():
            if holder in (None, lease.holder) and (limbs is None or limb in limbs):
                lease.until_s = -math.inf
        self.tick()

    def end_streams(self, holder: str | None) -> None:
        """For when a holder's streams, or with None everyone's, were cancelled before they lapsed."""
        for lease in self._leases.values():
            if holder in (None, lease.holder):
                lease.stream_until_s = -math.inf
        self.tick()

    def listing(self) -> list[LeaseInfo]:
        self.tick()
        now_s = self._clock()
        return [
            LeaseInfo(limb, it.holder, it.rank, round(it.until_s - now_s, 3) if it.until_s > now_s else None)
            for limb, it in self._leases.items()
        ]

    def tick(self) -> None:
        now_s = self._clock()
        over = [
            (limb, lease)
            for limb, lease in self._leases.items()
            if not lease.motions and now_s >= max(lease.until_s, lease.stream_until_s)
        ]
        for limb, _ in over:
            del self._leases[limb]
        for limb, lease in over:
            lapsed = lease.until_s > -math.inf
            self.listeners.tell(
                LeaseChange("lapsed" if lapsed else "released", limb, lease.holder, lease.explicit)
            )

    def _take(self, caller: Caller, limb: str, explicit: bool) -> _Lease:
        lease = before = self._leases.get(limb)
        if lease is None or lease.holder != caller.id:
            lease = self._leases[limb] = _Lease(caller.id, self._rank(caller))
        news = lease is not before or (explicit and not lease.explicit)
        lease.explicit |= explicit
        # Pinned, or a listener that looks at the leases would find this one empty and end it.
        lease.motions += 1
        if before and before is not lease:
            self.listeners.tell(LeaseChange("displaced", limb, before.holder, before.explicit, caller.id))
        if news:
            self.listeners.tell(LeaseChange("taken", limb, caller.id, explicit))
        lease.motions -= 1
        return lease


def _check_ttl(ttl_s: float) -> None:
    if not 0 < ttl_s <= MAX_TTL_S:
        raise Refusal(
            "request.argument",
            f"`ttl_s` must be above 0 and at most {MAX_TTL_S:g}. Renew a lease to keep it.",
        )
