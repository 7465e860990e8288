"""How handlers reach the dealings with other robots, which a robot may lack."""

from typing import TYPE_CHECKING

from robotd.common.errors import Refusal
from robotd.dispatch.ports import Rejected

if TYPE_CHECKING:
    from robotd.features.peers.service import PeerList, Peers


class PeerAccess:
    def __init__(self, peers: "Peers | None") -> None:
        self._peers = peers

    def for_route(self) -> "Peers":
        """Raises Rejected."""
        if self._peers is None:
            detail = "This robot deals with no others: its config has no [peers]."
            raise Rejected(404, "peer.unconfigured", detail)
        return self._peers

    def for_skill(self) -> "Peers":
        """Raises Refusal."""
        if self._peers is None:
            raise Refusal("peer.unconfigured", "This gateway could not set up [peers]. Its log says why.")
        return self._peers


class PeerReader:
    """All that a reading may do. Answering another robot can move this one."""

    def __init__(self, access: PeerAccess) -> None:
        self._access = access

    def listing(self) -> "PeerList":
        return self._access.for_skill().listing()
