"""What robots say to each other (format 1): each paper is an EdDSA JWS that carries its signer's key."""

from typing import Annotated, Literal, TypeVar

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec import Meta, Struct

from robotd.common import jws
from robotd.common.errors import Refusal
from robotd.features.peers.settings import ITEM, MAX_OFFERS, Cents, Name, Summary

MAX_PAPER_CHARS = 15_000
MAX_QUOTE_CHARS = 2000
_MAX_KEPT_CHARS = 4000  # of an order or a receipt, which the trail holds whole
MAX_CODE = 64
# The key signs tokens and the trail too. The type keeps a paper from passing as either, and they as one.
PAPER_TYPE = "robotd-peer-v1+jws"

Key = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{43}$(?!\n)")]
Item = Annotated[str, Meta(pattern=ITEM)]
Id = Annotated[str, Meta(pattern=r"^[0-9a-f]{32}$(?!\n)")]
_Digest = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}$(?!\n)")]
Result = Literal["delivered", "declined", "failed"]


class Offer(Struct, frozen=True):
    summary: Summary
    price_cents: Cents


class Paper(Struct, frozen=True, tag_field="kind"):
    """It means nothing to any robot but the one whose key is `to`."""

    to: Key


class Card(Paper, frozen=True, tag="card"):
    """`proof` shows that the signer knows an invitation's secret. `certificate` is its TLS fingerprint."""

    proof: _Digest
    name: Name
    address: Annotated[str, Meta(max_length=64)] | None
    certificate: _Digest | None
    offers: Annotated[dict[Item, Offer], Meta(max_length=MAX_OFFERS)]


class Ask(Paper, frozen=True, tag="ask"):
    id: Id
    item: Item


class Terms(Struct, frozen=True):
    """The seller's own note of when it quoted: by `book` and `sales`, and by its `run` and clock."""

    book: Id
    sales: int
    run: Id
    until_s: float


class Quote(Paper, frozen=True, tag="quote"):
    id: Id
    item: Item
    offer: Offer
    terms: Terms


class Order(Paper, frozen=True, tag="order"):
    """It holds the seller's own quote, so both have signed one price."""

    quote: Annotated[str, Meta(max_length=MAX_QUOTE_CHARS)]


class Receipt(Paper, frozen=True, tag="receipt"):
    """`cents` is the quoted price, or 0 if it was `declined`, which means that nothing began."""

    id: Id
    result: Result
    cents: Cents
    code: Annotated[str, Meta(max_length=MAX_CODE)] | None = None


class Deal(Struct, frozen=True):
    """An order whose two signatures have been checked."""

    buyer: str
    seller: str
    quote: Quote

    @property
    def cents(self) -> int:
        return self.quote.offer.price_cents

    @property
    def words(self) -> str:
        return f"{self.quote.item} for {self.cents} cents"

    def due(self, result: Result) -> int:
        return 0 if result == "declined" else self.cents


P = TypeVar("P", bound=Paper)

_decode = msgspec.json.Decoder(Card | Ask | Quote | Order | Receipt).decode


class PaperSigner:
    """Signs as this robot. `key` is its id."""

    def __init__(self, private: Ed25519PrivateKey) -> None:
        self._private = private
        self.key = jws.key_id(private.public_key())

    def sign(self, paper: Paper) -> str:
        return jws.sign(msgspec.json.encode(paper), self._private, PAPER_TYPE, with_key=True)


def read(text: str) -> tuple[Paper, str]:
    """A paper, and the id of the key that signed it. Raises Refusal."""
    try:
        payload, _, signer = jws.verify_self_signed(text, PAPER_TYPE, MAX_PAPER_CHARS)
        return _decode(payload), signer
    except (msgspec.MsgspecError, ValueError, RecursionError):
        raise forged("it was altered, or is not a signed paper of format 1") from None


def expect(text: str, kind: type[P], signer: str, to: str) -> P:
    """Raises Refusal."""
    paper, key = read(text)
    if key != signer:
        raise forged("another robot's key signed it")
    if not isinstance(paper, kind) or paper.to != to:
        raise forged(f"it is not a {kind.__name__.lower()} for this robot")
    return paper


def deal_of(order: str) -> Deal:
    """Raises Refusal."""
    paper, buyer = read(order)
    if not isinstance(paper, Order) or len(order) > _MAX_KEPT_CHARS:
        raise forged("it is not an order")
    return Deal(buyer, paper.to, expect(paper.quote, Quote, paper.to, buyer))


def receipt_of(text: str, deal: Deal) -> Receipt:
    """Raises Refusal unless it is the seller's, for this order and at its price."""
    receipt = expect(text, Receipt, deal.seller, deal.buyer)
    agreed = (receipt.id, receipt.cents) == (deal.quote.id, deal.due(receipt.result))
    if not agreed or len(text) > _MAX_KEPT_CHARS:
        raise forged("it is a receipt for another order, or at another price")
    return receipt


def forged(why: str) -> Refusal:
    return Refusal("peer.forged", f"A message between the robots was not accepted: {why}.")
