"""What pairing, buying and selling have in common."""

from collections.abc import Callable
from dataclasses import dataclass

from robotd.features.peers.client import PeerClient
from robotd.features.peers.papers import Offer, PaperSigner
from robotd.features.peers.settings import PeerSettings
from robotd.features.peers.store import PeerStore
from robotd.trail.writer import Trail


@dataclass(frozen=True)
class PeerContext:
    """`certificate` is the fingerprint of this robot's own, if it serves TLS."""

    settings: PeerSettings
    certificate: str | None
    signer: PaperSigner
    store: PeerStore
    client: PeerClient
    trail: Trail
    clock: Callable[[], float]

    def offers(self) -> dict[str, Offer]:
        return {item: Offer(it.summary, it.price_cents) for item, it in self.settings.offers.items()}

    async def written(self) -> None:
        """Wait until the store and the trail are on disk. Raises Refusal."""
        await self.store.saved()
        await self.trail.durable()
