"""The buyer's side: judge it at home, get a signed price, pay, order, and believe only a signed receipt."""

import asyncio
import secrets
from collections.abc import Coroutine
from typing import Annotated, TypeVar

from msgspec import Meta
from msgspec.structs import replace

from robotd.authority.budgets import Cost
from robotd.common.errors import Refusal
from robotd.common.schema import printable
from robotd.dispatch.handles import Hands
from robotd.dispatch.registry import Waitable
from robotd.dispatch.replies import FullReport
from robotd.envelope.messages import Outcome
from robotd.features.peers import papers
from robotd.features.peers.context import PeerContext
from robotd.features.peers.events import PeerChanged
from robotd.features.peers.papers import Ask, Card, Deal, Item, Key, Order, Quote
from robotd.features.peers.settings import MAX_OFFERS, Cents

_WATCH_S = 0.1  # between checks that the call may go on
_AGAIN_S = 0.5  # before an order with no receipt is sent again

T = TypeVar("T")


class Buying(Waitable, frozen=True, kw_only=True):
    peer: Annotated[Key, Meta(description="The seller's key, from list_peers.")]
    item: Annotated[Item, Meta(description="One of its offers.")]
    max_cents: Annotated[Cents, Meta(description="The most to pay. A higher price is refused.")]
    order: Annotated[
        str,
        Meta(
            pattern=r"^[A-Za-z0-9_.-]{1,40}$(?!\n)",
            description="Your own name for this purchase: new for a new one, and the same for a retry.",
        ),
    ]
    timeout_s: Annotated[float, Meta(ge=0, le=3600, description="How long to ask for a receipt.")] = 120.0


class Buyer:
    def __init__(self, context: PeerContext) -> None:
        self._context = context
        self._under_way: set[str] = set()

    async def buy(self, hands: Hands, args: Buying) -> FullReport:
        """Raises Refusal if no order has left."""
        id = f"{hands.caller.id}/{args.order}"
        if id in self._under_way:
            raise Refusal("peer.order", f"Your order {args.order} is under way. Wait for its answer.")
        self._under_way.add(id)
        try:
            return await (self._repeat if id in self._context.store.purchases else self._place)(
                hands, args, id
            )
        finally:
            self._under_way.remove(id)

    async def _place(self, hands: Hands, args: Buying, id: str) -> FullReport:
        context, store, caller = self._context, self._context.store, hands.caller.id
        card = self._trusted(args.peer)
        listed = card.offers.get(args.item)
        expected = min(args.max_cents, listed.price_cents) if listed else args.max_cents
        hands.afford(Cost(commands=1, cents=expected))
        if hands.begin((), moves=False):
            detail = f"A dry run: {expected} cents are within the budget. The seller was not asked."
            return _report("accepted", detail, None, 0)
        quote, cents = await _watched(hands, self._quote(card, args))
        order = context.signer.sign(Order(args.peer, quote))
        async with hands.paying(Cost(commands=1, cents=cents)) as payment:
            store.add_purchase(id, caller, order, cents)
            context.trail.append(
                PeerChanged("ordered", args.peer, caller, papers.deal_of(order).words, (order,))
            )
            try:
                await context.written()
                hands.go_on()
                self._trusted(args.peer)
            except BaseException:
                store.purchases.drop(id)
                raise
            payment.begun = True
            payment.report = report = await self._collect(hands, args, id, refunding=True)
            payment.begun = report.code != "peer.declined"
        await hands.written()
        return report

    async def _repeat(self, hands: Hands, args: Buying, id: str) -> FullReport:
        """It has been paid for, so nothing here spends."""
        purchase = self._context.store.purchases[id]
        deal = papers.deal_of(purchase.order)
        if (deal.seller, deal.quote.item) != (args.peer, args.item):
            detail = f"Your order {args.order} was for something else. Give this purchase a new `order`."
            raise Refusal("peer.order", detail)
        if hands.begin((), spends=False, moves=False):
            return _report("accepted", "A dry run: that order has been placed already.", None, purchase.cents)
        if purchase.receipt:
            report = _told(deal, purchase.receipt, purchase.cents)
            return replace(
                report, detail=f"That order was settled before; nothing new was bought. {report.detail}"
            )
        return await self._collect(hands, args, id, refunding=False)

    def _trusted(self, key: str) -> Card:
        """Raises Refusal unless the owner lets this robot buy from it."""
        context = self._context
        card, has, needs = (
            context.store.peer(key).card,
            context.store.reputation[key],
            context.settings.min_reputation,
        )
        context.client.require(card.address)
        if has < needs:
            raise Refusal(
                "peer.reputation",
                f"That robot's reputation is {has}, and `peers.min_reputation` is {needs}. Nothing was sent. "
                "The owner can count its runs with `robotd peer credit`.",
            )
        return card

    async def _quote(self, card: Card, args: Buying) -> tuple[str, int]:
        """The signed quote, and its price. Raises Refusal."""
        context, ask = self._context, Ask(args.peer, secrets.token_hex(16), args.item)
        text = await context.client.send(card.address, card.certificate, context.signer.sign(ask)) or ""
        quote = papers.expect(text, Quote, args.peer, context.signer.key)
        if (quote.id, quote.item) != (ask.id, ask.item) or len(text) > papers.MAX_QUOTE_CHARS:
            raise papers.forged("the quote does not answer this request")
        peer, cents = context.store.peer(args.peer), quote.offer.price_cents
        offers = peer.card.offers | {quote.item: quote.offer}
        if offers != peer.card.offers and len(offers) <= MAX_OFFERS:
            context.store.peers.put(args.peer, replace(peer, card=replace(peer.card, offers=offers)))
        if cents > args.max_cents:
            detail = (
                f"The seller asks {cents} cents, and `max_cents` is {args.max_cents}. Nothing was ordered."
            )
            raise Refusal("peer.price", detail)
        return text, cents

    async def _collect(self, hands: Hands, args: Buying, id: str, refunding: bool) -> FullReport:
        context, purchase = self._context, self._context.store.purchases[id]
        deal = papers.deal_of(purchase.order)
        kept = f"The {deal.cents} cents stay spent. Send the same `order` to learn what became of it."
        try:
            receipt, why = await _watched(hands, self._ask(purchase.order, deal, args.timeout_s))
        except Refusal as refusal:
            return _report(
                "killed", f"{refusal.detail} The seller may go on. {kept}", refusal.code, deal.cents
            )
        if receipt is None:
            return _report("timeout", f"There is no receipt. {why} {kept}", "peer.unsettled", deal.cents)
        result = papers.receipt_of(receipt, deal).result
        cents = deal.due(result) if refunding else deal.cents
        if id in context.store.purchases:
            context.store.purchases.put(id, replace(purchase, cents=cents, receipt=receipt))
        context.trail.append(
            PeerChanged("settled", deal.seller, purchase.caller, result, (purchase.order, receipt))
        )
        return _told(deal, receipt, cents)

    async def _ask(self, order: str, deal: Deal, timeout_s: float) -> tuple[str | None, str]:
        """A receipt that verifies, or why there is none. Anyone can make an error, so none settles it."""
        context, loop = self._context, asyncio.get_running_loop()
        give_up_s = loop.time() + timeout_s
        while True:
            why, final = "It is still being delivered.", False
            try:
                card = context.store.peer(deal.seller).card
                if receipt := await context.client.send(card.address, card.certificate, order):
                    papers.receipt_of(receipt, deal)
                    return receipt, ""
            except Refusal as refusal:
                why, final = refusal.detail, refusal.code in ("peer.unknown", "peer.address")
            if final or loop.time() >= give_up_s:
                return None, why
            await asyncio.sleep(_AGAIN_S)


async def _watched(hands: Hands, work: Coroutine[None, None, T]) -> T:
    """Raises Refusal once the call may not go on."""
    task = asyncio.create_task(work)
    try:
        while not task.done():
            hands.go_on()
            await asyncio.wait([task], timeout=_WATCH_S)
        return task.result()
    finally:
        task.cancel()


def _told(deal: Deal, text: str, cents: int) -> FullReport:
    receipt, item = papers.receipt_of(text, deal), deal.quote.item
    if receipt.result == "delivered":
        return _report(
            "reached", f"The seller has signed that it delivered {item}, for {cents} cents.", None, cents
        )
    code = printable(receipt.code or "no reason")
    if receipt.result == "failed":
        detail = f"The seller began to deliver {item}, and failed ({code}). The {cents} cents stay spent."
        return _report("stalled", detail, "peer.failed", cents)
    cost = f"That was learnt too late to refund its {cents} cents" if cents else "It cost nothing"
    detail = f"The seller declined {item} ({code}). {cost}. To try again, use a new `order`."
    return _report("denied", detail, "peer.declined", cents)


def _report(outcome: Outcome, detail: str, code: str | None, cents: int) -> FullReport:
    return FullReport(outcome, detail, code, extra={"cents": cents})
