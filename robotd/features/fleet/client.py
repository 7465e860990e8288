"""A robot's calls to its arbiter."""

import hmac
from typing import Generic, TypeVar

import aiohttp
import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec import Struct

from robotd.common.errors import Refusal
from robotd.common.fetch import FetchError, fetch
from robotd.common.remote_service import tls_context
from robotd.common.schema import printable
from robotd.features.fleet import protocol as p
from robotd.features.fleet.settings import FleetSettings

R = TypeVar("R", bound=Struct)

_TIMEOUT_S = 2.0
_ATTEMPTS = 2  # every method may be repeated, and a kept connection may have died with the arbiter
_MAX_REPLY_BYTES = 1 << 16


class _Error(Struct):
    message: str


class _Reply(Struct, Generic[R]):
    result: R | None = None
    error: _Error | None = None


def secret_of(key: Ed25519PrivateKey, settings: FleetSettings) -> str:
    """The same after every restart, and of no use at another arbiter.

    With the name in it, two robots that were copied from one disk are still kept apart.
    """
    purpose = f"robotd fleet 1 {settings.url} {settings.name}"
    return hmac.new(key.private_bytes_raw(), purpose.encode(), "sha256").hexdigest()


class ArbiterClient:
    def __init__(self, settings: FleetSettings) -> None:
        """Raises SetupError."""
        self._url, self._network, self._exposure = settings.url, settings.network, settings.exposure
        self._tls = tls_context(settings.service, "fleet") if self._url.startswith("https:") else None
        self._connector: aiohttp.TCPConnector | None = None

    async def call(self, method: str, params: p.Params, result: type[R]) -> R:
        """Raises Refusal, after which the arbiter may or may not have acted."""
        if self._exposure:
            raise Refusal("fleet.unreachable", f"The arbiter at {self._exposure}")
        body = msgspec.json.encode({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        for _ in range(_ATTEMPTS):
            try:
                reply = msgspec.json.decode(await self._post(body), type=_Reply[result])  # type: ignore[valid-type]
            except FetchError as error:
                if untrusted := error.distrust("fleet"):
                    raise Refusal("fleet.unreachable", f"The arbiter at {self._url} {untrusted}") from None
                why = f"no answer in {_TIMEOUT_S:g} s" if error.cause == "timeout" else str(error)
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                why = "its answer is not an arbiter's"
            else:
                if reply.result is not None:
                    return reply.result
                why = reply.error.message if reply.error else "its answer is not an arbiter's"
        # A server that echoes requests must not bring the secret into a reply or the trail.
        why = printable(why.replace(params.secret, "..."), 200).rstrip(".")
        raise Refusal(
            "fleet.unreachable",
            f"The arbiter at {self._url} cannot be used: {why}. Check that `robotd fleet serve` runs there.",
        )

    async def _post(self, body: bytes) -> bytes:
        self._connector = self._connector or aiohttp.TCPConnector()
        reply = await fetch(
            self._url,
            body,
            max_bytes=_MAX_REPLY_BYTES,
            timeout_s=_TIMEOUT_S,
            tls=self._tls or True,
            network=self._network,
            connector=self._connector,
        )
        return reply.body

    async def close(self) -> None:
        if self._connector:
            await self._connector.close()
