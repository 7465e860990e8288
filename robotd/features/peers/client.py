"""Takes a paper to another robot and brings back its answer, only where the owner's config allows."""

import asyncio

import aiohttp
import msgspec
from msgspec import Struct

from robotd.common.errors import Refusal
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
            async with asyncio.timeout(_PATIENCE_S):
                status, body = await _post(address + PATH, certificate, paper)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            why = f"does not answer ({type(error).__name__})"
            if isinstance(error, aiohttp.ServerFingerprintMismatch):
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


async def _post(url: str, certificate: str | None, paper: str) -> tuple[int, bytes]:
    """Signatures say who answered. A robot signs its own certificate, which is pinned by its card."""
    pin = (
        aiohttp.Fingerprint(bytes.fromhex(certificate)) if certificate and url.startswith("https") else False
    )
    body = bytearray()
    async with (
        aiohttp.ClientSession(auto_decompress=False, skip_auto_headers=["Accept-Encoding"]) as session,
        session.post(url, json={"paper": paper}, allow_redirects=False, ssl=pin) as response,
    ):
        while len(body) <= 2 * MAX_PAPER_CHARS and (chunk := await response.content.readany()):
            body += chunk
        return response.status, bytes(body)
