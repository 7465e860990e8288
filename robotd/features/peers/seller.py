"""The seller's side: quote, take each order once, deliver it under the owner's grant, and sign for it."""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from robotd.authority.identity import Caller, Unidentified
from robotd.authority.service import Authority
from robotd.common.errors import Refusal
from robotd.common.schema import suggest
from robotd.dispatch.ports import Rejected
from robotd.dispatch.rates import Allowances
from robotd.dispatch.replies import Reply
from robotd.features.peers import papers
from robotd.features.peers.client import HOLD_S
from robotd.features.peers.context import PeerContext
from robotd.features.peers.events import PeerChanged
from robotd.features.peers.papers import Ask, Deal, Quote, Receipt, Result, Terms
from robotd.features.peers.settings import OfferSettings

QUOTE_S = 60.0  # so that an order which was held up on the way moves nothing
DELIVERY_S = 3600.0  # a choice: the life of the token under which it is delivered
# An order is written whole in the trail, and each needs a quote. A choice.
_QUOTES = (1 / 60, 30.0, "quotes", "rate.peers")
_DAY_S = 86400

Calling = Callable[[Caller, str, object], Awaitable[Reply]]

_log = logging.getLogger(__name__)


class Seller:
    def __init__(self, context: PeerContext, authority: Authority, call: Calling) -> None:
        self._context, self._authority, self._call = context, authority, call
        self._run = secrets.token_hex(16)
        self._quotes = Allowances(*_QUOTES, clock=context.clock)
        self._stock = {
            item: Allowances(it.max_per_day / _DAY_S, it.max_per_day, clock=context.clock)
            for item, it in context.settings.offers.items()
        }
        self._selling: dict[str, asyncio.Task[None]] = {}
        self._delivering: tuple[str, str] | None = None  # to whom, and under which token
        self._lasting: tuple[str, str] | None = None  # likewise, for what was delivered and goes on

    def quote(self, ask: Ask, buyer: str) -> str:
        """Nothing is kept of it. Raises Refusal, or Rejected."""
        context, offers = self._context, self._context.offers()
        peer = context.store.peer(buyer)
        self._quotes.spend(buyer)
        if ask.item not in offers:
            hint = suggest(ask.item, offers) if offers else "It sells nothing."
            raise Refusal("peer.no_offer", f"This robot does not sell {ask.item}. {hint}")
        terms = Terms(peer.book, peer.sales, self._run, round(context.clock() + QUOTE_S, 3))
        return context.signer.sign(Quote(buyer, ask.id, ask.item, offers[ask.item], terms))

    async def take(self, order: str) -> str | None:
        """Its receipt, the same however often it is sent, or None while it is under way. Raises Refusal."""
        context, store, deal = self._context, self._context.store, papers.deal_of(order)
        id, terms = f"{deal.buyer}/{deal.quote.id}", deal.quote.terms
        store.peer(deal.buyer)
        if id not in store.sales:
            # It may have been delivered, so it cannot be declined either.
            if not store.has_all_sales_since(deal.buyer, terms.book, terms.sales):
                raise Refusal(
                    "peer.stale", "That order is older than this robot's records. Nothing was done."
                )
            context.trail.require()
            store.add_sale(id, deal.buyer, order)
            # A task of its own, so that a buyer who hangs up does not leave it half done.
            task = self._selling[id] = asyncio.create_task(self._sell(id, order, deal))
            task.add_done_callback(lambda _: self._selling.pop(id, None))
        if id in self._selling:
            await asyncio.wait([self._selling[id]], timeout=HOLD_S)
        elif (cut := store.sales[id]).receipt is None:
            self._sign(id, cut.order, papers.deal_of(cut.order), "failed", "daemon.died")
        receipt = store.sales[id].receipt if id in store.sales else None
        await context.written()
        return receipt

    def abandon(self, buyer: str) -> None:
        """Brake whatever is being delivered to it."""
        for sale in (self._delivering, self._lasting):
            if sale and sale[0] == buyer:
                self._authority.tokens.take_back(sale[1])

    async def _sell(self, id: str, order: str, deal: Deal) -> None:
        result: Result
        try:
            # The store is first: an order that a crash left only in the trail could be taken again.
            await self._context.store.saved()
            self._context.trail.append(PeerChanged("ordered", deal.buyer, detail=deal.words, papers=(order,)))
            await self._context.trail.durable()
            result, code = await self._deliver(deal)
        except (Refusal, Rejected, Unidentified) as refusal:
            _log.warning("An order for %s was declined: %s", deal.quote.item, refusal.detail)
            result, code = "declined", refusal.code
        except Exception:
            _log.exception("The delivery of %s failed inside robotd.", deal.quote.item)
            result, code = "failed", "daemon.fault"
        self._sign(id, order, deal, result, code)

    def _sign(self, id: str, order: str, deal: Deal, result: Result, code: str | None) -> None:
        """Only the code leaves the robot, since a `detail` can describe someone's home."""
        context, code = self._context, code and code[: papers.MAX_CODE]
        receipt = context.signer.sign(Receipt(deal.buyer, deal.quote.id, result, deal.due(result), code))
        if id in context.store.sales:
            context.store.sales.put(id, replace(context.store.sales[id], receipt=receipt))
        context.trail.append(PeerChanged("settled", deal.buyer, detail=result, papers=(order, receipt)))

    async def _deliver(self, deal: Deal) -> tuple[Result, str | None]:
        """Raises Refusal, Rejected or Unidentified if it never began."""
        context, terms, item = self._context, deal.quote.terms, deal.quote.item
        if terms.run != self._run or context.clock() > terms.until_s:
            raise Refusal("peer.expired", "Its quote had run out.")
        if self._delivering or (self._lasting and self._authority.tokens.effective(self._lasting[1])):
            raise Refusal("peer.busy", "Another order is being delivered.")
        try:
            self._stock[item].spend("")
        except Rejected:
            raise Refusal("peer.sold_out", "Its `max_per_day` have been sold.") from None
        self._delivering = deal.buyer, ""
        result: Result = "declined"
        try:
            result, code = await self._perform(deal.buyer, context.settings.offers[item])
        finally:
            self._delivering = None
            if result == "declined":
                self._stock[item].spend("", -1)
        return result, code

    async def _perform(self, buyer: str, offer: OfferSettings) -> tuple[Result, str | None]:
        """The token never leaves this process. Its end stops whatever the call has left going."""
        authority = self._authority
        sponsor = Caller(f"peer {buyer[:12]}", offer.grant, operator=True)
        ttl_s, lasts_s = DELIVERY_S + offer.lasts_s, 0.0
        issued = await authority.tokens.issue(sponsor, sponsor.id, offer.grant, ttl_s)
        try:
            self._context.store.peer(buyer)
            self._delivering = buyer, issued.id
            # Only what ends in an outcome takes `wait`, so a reading or a stream is refused unbegun.
            arguments = offer.args | {"wait": True}
            reply = await self._call(authority.identify(issued.token, None), offer.skill, arguments)
            # `killed` is also said of a call that never began, which its token has not paid for.
            unspent = (
                authority.tokens.effective(issued.id) and not authority.budgets.spent(issued.id).commands
            )
            lasts_s = offer.lasts_s if reply["outcome"] == "reached" else 0.0
        finally:
            if lasts_s:
                self._lasting = buyer, issued.id
                asyncio.get_running_loop().call_later(lasts_s, authority.tokens.take_back, issued.id)
            else:
                authority.tokens.take_back(issued.id)
        outcome, code = reply["outcome"], reply.get("code")
        if outcome == "denied" or (outcome == "killed" and unspent):
            return "declined", code
        return "delivered" if outcome == "reached" else "failed", code
