"""What the robot remembers of a token, and what it tells others. Neither holds the token itself."""

from typing import Any, Literal

from msgspec import Raw, Struct

Rank = Literal["agent", "teleoperator", "operator"]
RANKS: tuple[Rank, ...] = ("agent", "teleoperator", "operator")
Ending = Literal["revoked", "expired"]


def outranks(one: Rank, other: Rank) -> bool:
    return RANKS.index(one) > RANKS.index(other)


class TokenRecord(Struct):
    """A stored row. The token ends at `deadline_s` on the steady clock, which only ever moves earlier."""

    id: str
    subject: str
    parent: str | None
    rank: Rank
    holder: str | None
    grant_name: str
    capsule: Raw
    sha256: str
    issued_at: float
    expires_at: float
    deadline_s: float
    not_before: float | None = None  # a date that the robot had reached before it booted with an earlier one
    ended: Ending | None = None
    console: bool = False  # it acts as the operator, under the ceiling, whatever `capsule` says
    sponsor: str = ""  # the caller with no token for whom robotd issued it: the local one, or a peer

    @property
    def caller_id(self) -> str:
        return f"{self.subject}#{self.id}"


class TokenInfo(Struct, frozen=True):
    """`caller` is the `Caller.id` of its holder, and `grant` the capsule that it carries."""

    id: str
    subject: str
    caller: str
    parent: str | None
    rank: Rank
    holder: str | None
    state: Literal["active", "held", "revoked", "expired"]
    issued_at: float
    expires_in_s: float
    grant_name: str
    grant: dict[str, Any]
    console: bool


class Issued(Struct, frozen=True):
    """`narrowed` names what came out smaller than was asked: `grant`, `ttl_s`, both or neither."""

    id: str
    token: str
    expires_in_s: float
    narrowed: tuple[str, ...]

    def __repr__(self) -> str:
        return f"Issued(id={self.id!r})"


class TokenChange(Struct, frozen=True):
    """`by` is the caller who made the change, if one did."""

    kind: Literal["issued", "revoked", "expired"]
    token: TokenInfo
    by: str | None = None
