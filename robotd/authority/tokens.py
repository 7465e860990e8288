"""Issuing, handing on, recognising and ending tokens.

A token counts only while its record is in the store, so losing the store voids tokens and revives none.
"""

import hashlib
import math
import re
import secrets
from collections.abc import Callable
from functools import reduce

import msgspec
from msgspec.structs import replace

from robotd.authority.clock import MARK_EVERY_S, ClockMark, Clocks, SteadyClock
from robotd.authority.identity import OPERATOR, Caller, Unidentified
from robotd.authority.records import Ending, Issued, Rank, TokenChange, TokenInfo, TokenRecord, outranks
from robotd.authority.signing import Signer, compact_capsule, forged
from robotd.authority.store import Store
from robotd.common.errors import Refusal, SetupError
from robotd.common.listeners import Listeners
from robotd.common.schema import printable
from robotd.envelope.capsule import grant_from_capsule
from robotd.envelope.grant import Grant
from robotd.envelope.intersection import intersect

# These sizes are choices. Together they bound the store, the memory and the time to start.
MAX_ISSUED = 128
MAX_CONSOLES = 32  # counted apart, and the oldest makes way, so that the owner can always sign in
MAX_HANDED_ON = 32  # below each of the operator's, so that no holder can use up another's room
MAX_DEPTH = 4
MAX_ENDED_KEPT = 256
MAX_TTL_S = 366 * 86400
MAX_SUBJECT_CHARS = 64
# A smaller change in the date is the noise of reading two clocks.
_STEP_S = 0.05

_ENDINGS = {
    "revoked": "The token has been revoked. Ask whoever issued it for another.",
    "expired": "The token has expired. Ask whoever issued it for another.",
}


def token_id(caller_id: str) -> str | None:
    """None for the operator and the local caller."""
    return caller_id.rpartition("#")[2] if "#" in caller_id else None


class Tokens:
    """`canonical` resolves a grant's skill aliases. The ceiling has been through it already."""

    def __init__(
        self,
        signer: Signer,
        store: Store,
        clocks: Clocks,
        ceiling: Grant,
        canonical: Callable[[Grant], Grant],
    ) -> None:
        self.listeners = Listeners[TokenChange]()
        self._signer, self._store, self._ceiling, self._canonical = signer, store, ceiling, canonical
        mark = store.take("clock/").get("mark")
        self._clock = SteadyClock(clocks, msgspec.json.decode(mark, type=ClockMark) if mark else None)
        records = [msgspec.json.decode(row, type=TokenRecord) for row in store.take("token/").values()]
        records.sort(key=lambda record: record.deadline_s)
        self._live = {record.id: record for record in records if not record.ended}
        self._ended = {record.id: record for record in records if record.ended}
        self._digests = {record.sha256 for record in self._live.values()}
        self._verified: dict[str, str] = {}
        self._grants: dict[str, Grant] = {}
        self._date_lead_s = self._next_end_s = self._marked_s = -math.inf
        if (seen := self._clock.behind) is not None:
            for record in self._live.values():
                record.not_before = seen if record.not_before is None else max(seen, record.not_before)
            self._save(*self._live.values())

    def set_ceiling(self, ceiling: Grant) -> None:
        self._ceiling = ceiling
        self._grants.clear()

    def knows(self, token: str) -> bool:
        return _digest(token) in self._digests

    def identify(self, token: str) -> tuple[Caller, str | None]:
        """The caller, and the thumbprint of the key that it must prove. Raises Unidentified."""
        self._expire()
        digest = _digest(token)
        record = self._live.get(self._verified.get(digest, "")) or self._verify(token, digest)
        if self._held(record):
            raise Unidentified(
                "token.clock",
                "The robot booted with its clock behind, so it cannot tell whether this token has expired. "
                "Wait for the clock to be set, or ask the operator for a new token.",
            )
        expires_s = self._clock.to_monotonic(record.deadline_s)
        return Caller(record.caller_id, self._effective(record), record.console, expires_s), record.holder

    def _verify(self, token: str, digest: str) -> TokenRecord:
        claims = self._signer.verify(token)
        record = self._find(str(claims.get("jti")))
        if record is None:
            raise Unidentified(
                "token.unknown",
                "The robot has no record of this token: it ended long ago, or the records were lost. "
                "Ask the operator for another.",
            )
        if record.sha256 != digest:
            raise forged()
        if record.ended:
            raise Unidentified(f"token.{record.ended}", _ENDINGS[record.ended])
        self._verified[digest] = record.id
        return record

    def lineage(self, caller: Caller) -> list[tuple[str, Grant]]:
        """The id and effective grant of the caller's token, then of each above it.

        Empty for a caller with no token. Raises Refusal if the token has ended since it was identified.
        """
        return [(record.id, self._effective(record)) for record in self._chain(self._own(caller))]

    def rank(self, caller: Caller) -> Rank:
        if record := self._live.get(token_id(caller.id) or ""):
            return record.rank
        return "operator" if caller.id == OPERATOR else "agent"

    def family(self, caller: Caller) -> str:
        """The caller at the top of this one's chain. A limit kept by it is not multiplied by handing on."""
        chain = self._chain(self._live.get(token_id(caller.id) or ""))
        return chain[-1].caller_id if chain else caller.id

    def descent(self, caller_id: str) -> list[str]:
        """The ids of a caller's token and those above it, from the top, after its sponsor if it has one."""
        chain = self._chain(self._find(token_id(caller_id) or ""))[::-1]
        sponsors = [top.sponsor for top in chain[:1] if top.sponsor]
        return sponsors + [record.id for record in chain]

    def __contains__(self, id: str) -> bool:
        return self._find(id) is not None

    async def issue(
        self,
        by: Caller,
        subject: str,
        grant: Grant,
        ttl_s: float,
        rank: Rank = "agent",
        holder: str | None = None,
        console: bool = False,
    ) -> Issued:
        """Answers once the token is on disk. `holder` is a JWK thumbprint to bind it to. Raises Refusal."""
        _check_request(subject, ttl_s, rank, holder)
        self._expire()
        own = self._own(by)
        parent = None if by.operator else own
        sponsor = "" if own or by.id == OPERATOR else by.id
        if not console:
            self._check_issuer(by, parent, rank, sponsor)
        now_s, wall_s = self._clock.now(), self._clock.wall()
        asked = carried = self._canonical(grant)
        deadline_s = now_s + ttl_s
        if parent:
            carried = replace(intersect(asked, self._carried(parent)), name=asked.name)
            deadline_s = min(deadline_s, parent.deadline_s)
        id, capsule, life_s = secrets.token_hex(8), compact_capsule(carried), deadline_s - now_s
        claims = {"jti": id, "sub": subject, "iat": int(wall_s), "exp": math.ceil(wall_s + life_s)}
        optional = {"parent": parent and parent.id, "cnf": holder and {"jkt": holder}}
        token = self._signer.sign(
            claims
            | {"rank": rank, "grant": capsule}
            | {key: value for key, value in optional.items() if value}
        )
        record = TokenRecord(
            id=id,
            subject=subject,
            parent=parent.id if parent else None,
            rank=rank,
            holder=holder,
            grant_name=asked.name,
            capsule=msgspec.Raw(msgspec.json.encode(capsule)),
            sha256=_digest(token),
            issued_at=wall_s,
            expires_at=wall_s + life_s,
            deadline_s=deadline_s,
            console=console,
            sponsor=sponsor,
        )
        try:
            effective = self._effective(record)
        except SetupError as error:
            raise Refusal("token.too_large", f"No token was issued: {error}") from None
        if console:
            consoles = [other for other in self._live.values() if other.console]
            self._end(consoles[: 1 - MAX_CONSOLES], "revoked", OPERATOR)
        self._live[id] = record
        self._digests.add(record.sha256)
        self._next_end_s = min(self._next_end_s, deadline_s)
        ticket = self._save(record)
        self.listeners.tell(TokenChange("issued", self._info(record), by.id))
        try:
            await self._store.saved(ticket)
        except BaseException:
            self.take_back(id)
            raise
        cut = {
            "grant": not console and _reach(effective) != _reach(asked),
            "ttl_s": deadline_s < now_s + ttl_s,
        }
        return Issued(id, token, round(life_s, 3), tuple(name for name in cut if cut[name]))

    def take_back(self, id: str) -> None:
        """End a token that was never handed over."""
        if id in self._live:
            self._end([self._live[id]], "revoked", None)

    def sign_out_consoles(self) -> None:
        self._end([record for record in self._live.values() if record.console], "revoked", OPERATOR)

    def _check_issuer(self, by: Caller, parent: TokenRecord | None, rank: Rank, sponsor: str) -> None:
        if parent is None:
            if not by.operator:
                raise Refusal("operator.required", "Only the operator or a token's holder may issue a token.")
            lent = [record for record in self._live.values() if not (record.parent or record.console)]
            room = MAX_ISSUED - sum(record.sponsor == sponsor for record in lent)
            full = f"The operator has {MAX_ISSUED} tokens in force"
        else:
            chain = self._chain(parent)
            if outranks(rank, parent.rank):
                raise Refusal("token.wider", f"Your rank is {parent.rank}, so you cannot hand on {rank}.")
            if len(chain) >= MAX_DEPTH:
                raise Refusal("token.too_deep", f"A chain holds {MAX_DEPTH} tokens, and yours is the last.")
            room = MAX_HANDED_ON + 1 - len(self._below([chain[-1]]))
            full = f"{MAX_HANDED_ON} tokens handed on from {chain[-1].id} are in force"
        if room <= 0:
            raise Refusal("token.too_many", f"{full}. Revoke one first.")

    async def revoke(self, by: Caller, id: str) -> list[str]:
        """End a token and those below it at once, and give their ids when that is on disk.

        Raises Refusal. After `authority.unsaved` they are revoked all the same, and saving is retried.
        """
        return await self._revoke(by, [self._visible(by, id)])

    async def revoke_all(self, by: Caller) -> list[str]:
        """The same for every token that the caller can list."""
        return await self._revoke(by, [r for r in self._live.values() if self._governs(by, r)])

    async def _revoke(self, by: Caller, records: list[TokenRecord]) -> list[str]:
        ids = self._end(records, "revoked", by.id)
        try:
            await self._store.saved()
        except Refusal as refusal:
            detail = f"The revocation is in force, but a restart could undo it. {refusal.detail}"
            raise Refusal(refusal.code, detail) from None
        return ids

    def listing(self, by: Caller) -> list[TokenInfo]:
        """The operator sees every token, and a holder its own and those below. Oldest first."""
        self._expire()
        records = [r for r in (*self._live.values(), *self._ended.values()) if self._governs(by, r)]
        return [self._info(record) for record in sorted(records, key=lambda record: record.issued_at)]

    def show(self, by: Caller, id: str) -> TokenInfo:
        """Raises Refusal."""
        return self._info(self._visible(by, id))

    def effective(self, id: str) -> Grant | None:
        """What the token allows under today's ceiling, or None once it has ended."""
        return self._effective(self._live[id]) if id in self._live else None

    def lent(self) -> dict[str, Grant]:
        """By caller, what each token that the operator has lent allows. Those handed on allow no more."""
        self._expire()
        lent = [record for record in self._live.values() if not (record.parent or record.console)]
        return {record.caller_id: self._effective(record) for record in lent}

    def tick(self, closing: bool = False) -> None:
        self._expire()
        if self._live and (closing or self._clock.now() - self._marked_s >= MARK_EVERY_S):
            self._save()

    def _expire(self) -> None:
        """A date that steps forward shortens lives for good. One that steps back changes nothing."""
        now_s = self._clock.now()
        lead_s = self._clock.wall() - now_s
        if lead_s > self._date_lead_s + _STEP_S:
            self._date_lead_s, self._next_end_s = lead_s, -math.inf
            by_date = {
                record.id: min(above.expires_at for above in self._chain(record)) - lead_s
                for record in self._live.values()
            }
            moved = [r for r in self._live.values() if by_date[r.id] < r.deadline_s - _STEP_S]
            for record in moved:
                record.deadline_s = by_date[record.id]
            if moved:
                self._save(*moved)
        self._date_lead_s = min(self._date_lead_s, lead_s)
        if now_s >= self._next_end_s:
            self._next_end_s = min(
                (r.deadline_s for r in self._live.values() if r.deadline_s > now_s), default=math.inf
            )
            self._end([r for r in self._live.values() if r.deadline_s <= now_s], "expired", None)

    def _end(self, records: list[TokenRecord], ending: Ending, by: str | None) -> list[str]:
        ended = self._below(records)
        for record in ended:
            record.ended, record.deadline_s = ending, min(record.deadline_s, self._clock.now())
            self._ended[record.id] = self._live.pop(record.id)
            self._digests.discard(record.sha256)
            self._verified.pop(record.sha256, None)
            self._grants.pop(record.id, None)
        if ended:
            self._save(*ended)
        for id in list(self._ended)[:-MAX_ENDED_KEPT]:
            del self._ended[id]
            self._store.put({f"token/{id}": None})
        for record in ended:
            self.listeners.tell(TokenChange(ending, self._info(record), by))
        return [record.id for record in ended]

    def _save(self, *records: TokenRecord) -> int:
        mark = self._clock.mark()
        self._marked_s = mark.steady_s
        rows = {f"token/{record.id}": msgspec.json.encode(record) for record in records}
        return self._store.put(rows | {"clock/mark": msgspec.json.encode(mark)})

    def _find(self, id: str) -> TokenRecord | None:
        return self._live.get(id) or self._ended.get(id)

    def _own(self, caller: Caller) -> TokenRecord | None:
        id = token_id(caller.id)
        if id is None:
            return None
        self._expire()
        if id not in self._live:
            ending = (id in self._ended and self._ended[id].ended) or "revoked"
            raise Refusal(f"token.{ending}", _ENDINGS[ending])
        return self._live[id]

    def _chain(self, record: TokenRecord | None) -> list[TokenRecord]:
        chain = []
        while record:
            chain.append(record)
            record = self._find(record.parent) if record.parent else None
        return chain

    def _below(self, tops: list[TokenRecord]) -> list[TokenRecord]:
        """Those of `tops` that are in force, and every token in force below them."""
        ids = {record.id for record in tops}
        return [r for r in self._live.values() if any(above.id in ids for above in self._chain(r))]

    def _governs(self, by: Caller, record: TokenRecord) -> bool:
        return by.operator or any(above.caller_id == by.id for above in self._chain(record))

    def _visible(self, by: Caller, id: str) -> TokenRecord:
        self._expire()
        record = self._find(id)
        if record is None or not self._governs(by, record):
            # The id is not repeated, since a token pasted in its place must not reach a log.
            raise Refusal("token.not_found", "You have no token with that id. List them to see their ids.")
        return record

    def _held(self, record: TokenRecord) -> bool:
        return record.not_before is not None and self._clock.booted_at() < record.not_before

    def _carried(self, record: TokenRecord) -> Grant:
        return self._canonical(grant_from_capsule(msgspec.json.decode(record.capsule), record.grant_name))

    def _effective(self, record: TokenRecord) -> Grant:
        if record.console:
            return self._ceiling
        if record.id not in self._grants:
            parts = [*map(self._carried, self._chain(record)), self._ceiling]
            self._grants[record.id] = reduce(intersect, parts)
        return self._grants[record.id]

    def _info(self, record: TokenRecord) -> TokenInfo:
        return TokenInfo(
            id=record.id,
            subject=record.subject,
            caller=record.caller_id,
            parent=record.parent,
            rank=record.rank,
            holder=record.holder,
            state=record.ended or ("held" if self._held(record) else "active"),
            issued_at=record.issued_at,
            expires_in_s=round(max(0.0, record.deadline_s - self._clock.now()), 3),
            grant_name=record.grant_name,
            grant=msgspec.json.decode(record.capsule),
            console=record.console,
        )


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _reach(grant: Grant) -> Grant:
    return replace(grant, name="", not_enforced=(), keep_out=tuple(sorted(grant.keep_out, key=repr)))


def check_subject(subject: str, field: str = "subject") -> None:
    if not (subject.strip() and subject.isprintable() and len(subject) <= MAX_SUBJECT_CHARS):
        fault = f"`{field}` must be 1 to {MAX_SUBJECT_CHARS} printable characters"
        raise Refusal("request.argument", f"{fault}. No token was issued.")


def _check_request(subject: str, ttl_s: float, rank: str, holder: str | None) -> None:
    check_subject(subject)
    if not 0 < ttl_s <= MAX_TTL_S:
        fault = f"`ttl_s` must be above 0 and at most {MAX_TTL_S}, which is 366 days"
    elif rank not in ("agent", "teleoperator"):
        fault = f'`rank` is "{printable(rank)}", and must be agent or teleoperator'
    elif holder is not None and not re.fullmatch(r"[A-Za-z0-9_-]{43}", holder):
        fault = "`holder` must be a key's SHA-256 JWK thumbprint, 43 characters of base64url"
    else:
        return
    raise Refusal("request.argument", f"{fault}. No token was issued.")
