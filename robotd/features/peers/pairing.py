"""Invitations, and the exchange of cards that one allows. They live only in the gateway's memory."""

import hmac
import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from robotd.authority.identity import Caller
from robotd.common.errors import Refusal
from robotd.features.peers import papers
from robotd.features.peers.context import PeerContext
from robotd.features.peers.events import PeerChanged
from robotd.features.peers.papers import Card
from robotd.features.peers.store import Peer

MAX_INVITATIONS = 8
# The key and the secret make one long word, which is a shape that the trail removes.
_INVITATION = re.compile(r"robotd-peer:1:([!-~]{1,64})#([\w-]{43})([\w-]{22})", re.ASCII)


@dataclass(eq=False)
class Invitation:
    """It ends with its maker's authority. `used` is called when it is taken up."""

    by: Caller
    until_s: float
    used: Callable[[], None] = lambda: None
    secret: str = field(default_factory=lambda: secrets.token_urlsafe(16))


class Pairing:
    """`confirm` raises Refusal for a caller whose authority has ended."""

    def __init__(self, context: PeerContext, confirm: Callable[[Caller], None]) -> None:
        self._context, self._confirm = context, confirm
        self._open: list[Invitation] = []

    def invite(self, by: Caller, ttl_s: float) -> tuple[Invitation, str]:
        """A new one, and its text. It voids the oldest of too many. Raises Refusal."""
        context = self._context
        if context.settings.address is None:
            detail = "No robot could find this one. The owner must give `peers.address` in the config."
            raise Refusal("peer.address", detail)
        invitation = Invitation(by, context.clock() + ttl_s)
        self._open = [*self._open, invitation][-MAX_INVITATIONS:]
        return invitation, f"robotd-peer:1:{context.settings.address}#{context.signer.key}{invitation.secret}"

    async def welcome(self, card: Card, key: str) -> str:
        """The inviter's side: take a stranger's card, and give this robot's. Raises Refusal."""
        context = self._context
        invitation = self._find(card, key)
        context.trail.require()
        context.store.require_room(key)
        self._open.remove(invitation)
        invitation.used()
        await self._keep(card, key, invitation.by)
        return context.signer.sign(self._card(key, invitation.secret))

    async def accept(self, text: str, by: Caller) -> str:
        """The reader's side. Gives the inviter's key. Raises Refusal."""
        context, parts = self._context, _INVITATION.fullmatch(text.strip())
        if parts is None or parts[2] == context.signer.key:
            detail = "That is not another robot's invitation. Nothing was sent. Ask it for one: invite_peer."
            raise Refusal("peer.invitation", detail)
        address, key, secret = parts.groups()
        context.trail.require()
        context.store.require_room(key)
        answer = await context.client.send(address, None, context.signer.sign(self._card(key, secret)))
        card = papers.expect(answer or "", Card, key, context.signer.key)
        if (
            not hmac.compare_digest(card.proof, _proof(secret, key, context.signer.key))
            or card.address != address
        ):
            raise papers.forged("the card does not answer this invitation")
        self._confirm(by)
        await self._keep(card, key, by)
        return key

    def _find(self, card: Card, key: str) -> Invitation:
        for invitation in self._open:
            proven = hmac.compare_digest(card.proof, _proof(invitation.secret, key, card.to))
            if proven and self._context.clock() < invitation.until_s:
                try:
                    self._confirm(invitation.by)
                except Refusal:
                    break
                return invitation
        raise Refusal("peer.invitation", "That invitation is wrong, used or out of date. Ask for a new one.")

    def _card(self, to: str, secret: str) -> Card:
        context, settings = self._context, self._context.settings
        proof = _proof(secret, context.signer.key, to)
        return Card(to, proof, settings.name, settings.address, context.certificate, context.offers())

    async def _keep(self, card: Card, key: str, by: Caller) -> None:
        """Pairing again renews the card and keeps the record of sales, so no old order sells twice."""
        context = self._context
        context.store.require_room(key)
        known = context.store.peers.get(key)
        context.store.peers.put(
            key, replace(known, card=card) if known else Peer(card, secrets.token_hex(16))
        )
        context.trail.append(PeerChanged("paired", key, by.id, card.name))
        await context.written()


def _proof(secret: str, signer: str, to: str) -> str:
    """The secret itself never crosses the network, so whoever listens there cannot use the invitation."""
    return hmac.new(secret.encode(), f"{signer} {to}".encode(), "sha256").hexdigest()
