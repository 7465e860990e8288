"""The gateway's dealings with other robots, joined up."""

from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec import Struct

from robotd.authority.keys import robot_key
from robotd.authority.service import Authority
from robotd.config.model import Config
from robotd.dispatch.rates import Allowances
from robotd.features.peers import papers
from robotd.features.peers.buyer import Buyer
from robotd.features.peers.client import PeerClient
from robotd.features.peers.context import PeerContext
from robotd.features.peers.events import PeerChanged
from robotd.features.peers.pairing import Pairing
from robotd.features.peers.papers import Ask, Card, Offer, Order, PaperSigner
from robotd.features.peers.seller import Calling, Seller
from robotd.features.peers.settings import PeerSettings
from robotd.features.peers.store import PeerStore
from robotd.trail.writer import Trail

_PAIRINGS = (0.1, 30.0, "invitations made or taken up", "rate.peers")  # a choice: each is kept in the trail


class PeerInfo(Struct, frozen=True):
    """`peer` is its key. Its name and offers are a stranger's text, as they were last heard."""

    peer: str
    name: str
    address: str | None
    reputation: int
    offers: dict[str, Offer]


class PeerList(Struct, frozen=True):
    """`key` is this robot's own."""

    key: str
    peers: list[PeerInfo]


class Credited(Struct, frozen=True):
    counted: int
    reputation: int


class Peers:
    """Raises SetupError if the robot's key or certificate cannot be read."""

    def __init__(
        self,
        config: Config,
        authority: Authority,
        trail: Trail,
        call: Calling,
        clock: Callable[[], float],
    ) -> None:
        settings, certificate = config.table("peers", PeerSettings), None
        if config.tls:
            from robotd.common.tls import certificate_fingerprint

            certificate = certificate_fingerprint(Path(config.tls[0]))
        signer, store = PaperSigner(robot_key(Path(config.state_dir))), PeerStore(authority.store)
        context = PeerContext(settings, certificate, signer, store, PeerClient(settings), trail, clock)
        self._context = context
        self.pairings = Allowances(*_PAIRINGS, clock=clock)
        self.pairing = Pairing(context, authority.confirm)
        self.buyer = Buyer(context)
        self._seller = Seller(context, authority, call)

    async def answer(self, text: str) -> str | None:
        """All that another robot can ask of this one. Raises Refusal, or Rejected."""
        paper, signer = papers.read(text)
        if paper.to != self._context.signer.key or signer == paper.to:
            raise papers.forged("it is for another robot")
        if isinstance(paper, Card):
            return await self.pairing.welcome(paper, signer)
        if isinstance(paper, Ask):
            return self._seller.quote(paper, signer)
        if isinstance(paper, Order):
            return await self._seller.take(text)
        raise papers.forged("it asks for nothing")

    def listing(self) -> PeerList:
        return PeerList(self._context.signer.key, [*map(self.info, self._context.store.peers)])

    def info(self, key: str) -> PeerInfo:
        """Raises Refusal."""
        card = self._context.store.peer(key).card
        return PeerInfo(key, card.name, card.address, self._context.store.reputation[key], card.offers)

    async def forget(self, key: str, by: str) -> PeerInfo:
        """Its reputation stays, or its runs could be counted again. Raises Refusal."""
        info = self.info(key)
        self._context.store.forget(key)
        self._seller.abandon(key)
        self._context.trail.append(PeerChanged("forgotten", key, by))
        await self._context.written()
        return info

    async def credit(self, key: str, runs: Iterable[tuple[str, ...]], by: str) -> Credited:
        """For runs that the referee has passed. Raises Refusal."""
        context, counted = self._context, 0
        context.trail.require()
        for marks in runs:
            if context.store.count_run(key, marks):
                counted += 1
                context.trail.append(PeerChanged("credited", key, by, marks[0]))
        await context.written()
        return Credited(counted, context.store.reputation[key])
