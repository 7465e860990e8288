"""What peers write to the trail. This is a stored format."""

from collections.abc import Callable
from typing import Literal

from robotd.trail.events import FeatureEvent

_PEER_CHARS = 12  # of a peer's key, as in the subject of the token that its order runs under


class PeerChanged(FeatureEvent, frozen=True, tag="peer"):
    """A dealing with the robot whose key is `peer`. `papers` are a signed order, and then its receipt."""

    change: Literal["paired", "forgotten", "credited", "ordered", "settled"]
    peer: str
    caller: str = ""
    detail: str = ""
    papers: tuple[str, ...] = ()

    def payer(self, payer_of: Callable[[str], str]) -> str:
        return payer_of(self.caller) if self.caller else f"peer {self.peer[:_PEER_CHARS]}"

    def words(self) -> str:
        return " ".join(filter(None, (self.caller, self.change, self.peer, self.detail)))


EVENTS = (PeerChanged,)
