"""Takes a paper to another robot and brings back its answer, only where the owner's config allows."""

import msgspec
from msgspec import Struct

from robotd.common.errors import Refusal
from robotd.common.fetch import FetchError, fetch
from robotd.common.network import pinned
from robotd.common.schema import printable
from robotd.features.peers.papers import MAX_PAPER_CHARS
from robotd.features.peers.settings import PeerSettings

PATH = "/peer"
HOLD_S = 2.0  # a seller waits this long for a delivery before it answers "not yet"
_PATIENCE_S = HOLD_S + 13  # a choice: room for a slow disk at the other end


class _Answer(Struct):
    paper: str | None = None
    code: str = ""
    detail: str = ""


class PeerClient:
    def __init__(self, settings: PeerSettings) -> None:
        self._settings = settings

    def require(self, address: str | None) -> str:
        """Raises Refusal unless it may be contacted."""
        if address is None:
            raise Refusal(
                "peer.address", "That robot gave no address, so it sells nothing. Nothing was sent."
            )
        if not self._settings.may_contact(address):
            raise Refusal(
                "peer.address",
                f"{printable(address)} is not within `peers.networks` and `peers.ports`. Nothing was sent. "
                "The owner can add it to the config.",
            )
        return address

    async def send(self, address: str | None, certificate: str | None, paper: str) -> str | None:
        """The answer, unchecked, or None for "not yet". Raises Refusal."""
        address = self.require(address)
        try:
            status, _, body = await fetch(
                address + PATH,
                msgspec.json.encode({"paper": paper}),
                max_bytes=2 * MAX_PAPER_CHARS,
                timeout_s=_PATIENCE_S,
                # Signatures say who answered. A robot signs its own certificate, which its card pins.
                tls=pinned([certificate]) if certificate else False,
                network="http",
            )
        except FetchError as error:
            why = f"does not answer ({error})"
            if error.cause == "certificate":
                why = "has another TLS certificate than its card names, so pair again"
            raise Refusal("peer.unreachable", f"The robot at {address} {why}.") from None
        try:
            answer = msgspec.json.decode(body, type=_Answer)
        except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
            answer = None
        if answer and status == 200:
            return answer.paper
        if answer and answer.code.startswith(("peer.", "rate.", "trail.", "authority.")):
            said = f'{printable(answer.code)}: "{printable(answer.detail, 200)}"'
            raise Refusal("peer.refused", f"The robot at {address} said, unsigned, {said}")
        raise Refusal(
            "peer.unreachable", f"What answers at {address} is not a robot's peer route (status {status})."
        )
