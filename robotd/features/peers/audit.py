"""The referee's judgement of a trail's orders and receipts."""

from collections.abc import Iterable, Iterator

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from robotd.common.errors import Refusal
from robotd.common.jws import key_id
from robotd.common.recent import Recent
from robotd.features.peers import papers
from robotd.features.peers.events import PeerChanged
from robotd.trail import events as ev

_REMEMBERED = 4096  # forgetting one can only acquit


class Judge:
    """The referee finds it by name, and its `FeatureJudge` describes the arguments."""

    def __init__(self) -> None:
        self._orders: Recent[tuple[str, str, papers.Terms], None] = Recent(_REMEMBERED)
        self._claimed: Recent[int, None] = Recent(_REMEMBERED)

    def judge(
        self, event: ev.FeatureEvent, key: str, unsettled: Iterable[tuple[int, ev.Paid]] | None
    ) -> Iterator[tuple[str, str]]:
        if not isinstance(event, PeerChanged) or event.change not in ("ordered", "settled"):
            return
        try:
            deal = papers.deal_of(event.papers[0])
            if event.change == "settled":
                papers.receipt_of(event.papers[1], deal)
        except Refusal:
            yield "peer.forged", "this order or receipt does not bear the right signatures and price"
            return
        own = key_id(Ed25519PublicKey.from_public_bytes(bytes.fromhex(key)))
        if own not in (deal.buyer, deal.seller):
            yield "peer.forged", "this order is between two other robots"
        if event.change != "ordered":
            return
        # The buyer chooses the id, and can use it again for a new quote.
        if (quoted := (deal.buyer, deal.quote.id, deal.quote.terms)) in self._orders:
            yield "peer.repeated", "this order had been taken already"
        self._orders[quoted] = None
        if deal.buyer == own and unsettled is not None:
            for seq, paid in unsettled:
                same = (paid.skill, paid.actor.id, paid.cost.cents) == ("buy", event.caller, deal.cents)
                if same and seq not in self._claimed:
                    self._claimed[seq] = None
                    return
            yield "peer.unpaid", f"`{event.caller}` had not paid this order's {deal.cents} cents"
