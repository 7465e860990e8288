"""Whether a caller is who it says: a fresh challenge, signed by the key that signed its card."""

import hmac
import json
import secrets
import time
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

from a2a.types import AgentCard
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from google.protobuf.json_format import ParseDict, ParseError
from msgspec import Meta, Struct

from robotd.apps.a2a.allowlist import Allowlist
from robotd.bridges.a2a.keys import PROOF_TYPE, is_signed_by
from robotd.common import files, jws
from robotd.common.errors import Refusal, SetupError
from robotd.envelope.capsule import grant_from_capsule
from robotd.envelope.grant import Grant
from robotd.envelope.ready import ready_grant

CHALLENGE_S = 60.0
MAX_REQUEST_BYTES = 1 << 16
_MAX_SIGNATURES = 4


class _Request(Struct):
    card: dict[str, Any]
    proof: str


class _Claims(Struct):
    aud: str
    nonce: str
    grant: str | dict[str, Any]
    ttl_s: Annotated[float, Meta(gt=0)] | None = None
    iat: float | None = None  # many libraries add it; the challenge is what shows freshness


class VerifiedCaller(NamedTuple):
    """`name` is the owner's for it. What its card calls it counts for nothing."""

    name: str
    thumbprint: str
    grant: Grant
    ttl_s: float | None


class Authenticator:
    """`robot` is the thumbprint of the server's key, so that a proof is of no use at another server.

    A challenge carries its own seal and is not stored, so that strangers cannot crowd one out.
    """

    def __init__(self, robot: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._robot, self._clock, self._began_s = robot, clock, clock()
        self._secret = secrets.token_bytes(32)
        self._used: dict[str, float] = {}

    def challenge(self) -> str:
        text = f"{int((self._clock() - self._began_s) * 1000)}.{secrets.token_urlsafe(16)}"
        return f"{text}.{self._seal(text)}"

    def admit(self, body: bytes, allowlist: Allowlist) -> VerifiedCaller:
        """Raises Refusal."""
        if len(body) > MAX_REQUEST_BYTES:
            raise Refusal("request.too_large", "A card and its proof may take 64 KiB. Send a smaller card.")
        try:
            request = files.parse(body, "json", _Request, "The request for a session")
            signed, key, thumbprint = self._proof(request.proof)
            if (name := allowlist.name_of(thumbprint)) is None:
                raise Refusal(
                    "session.stranger",
                    f"The key {thumbprint} is not on this robot's allowlist. Ask its owner to add it.",
                )
            claims = files.parse(signed, "json", _Claims, "The proof")
            if claims.aud != self._robot:
                raise Refusal("session.proof", f"The proof is for another robot. This one is {self._robot}.")
            self._spend(claims.nonce)
            _check_card(request.card, key)
            asked = claims.grant
            grant = ready_grant(asked) if isinstance(asked, str) else grant_from_capsule(asked, name)
        except SetupError as error:
            raise Refusal("request.argument", str(error)) from None
        return VerifiedCaller(name, thumbprint, grant, claims.ttl_s)

    def _proof(self, proof: str) -> tuple[bytes, Ed25519PublicKey, str]:
        try:
            return jws.verify_self_signed(proof, PROOF_TYPE, MAX_REQUEST_BYTES)
        except ValueError as error:
            detail = f"The proof does not hold: {str(error)[:200]}. Sign it with the key in its `jwk` header."
            raise Refusal("session.proof", detail) from None

    def _spend(self, challenge: str) -> None:
        text, _, seal = challenge.rpartition(".")
        now_s = self._clock() - self._began_s
        self._used = {used: at_s for used, at_s in self._used.items() if now_s - at_s <= CHALLENGE_S}
        genuine = hmac.compare_digest(seal.encode(), self._seal(text).encode())
        if not genuine or now_s - int(text.partition(".")[0]) / 1000 > CHALLENGE_S or text in self._used:
            detail = f"The challenge is not this door's, is over {CHALLENGE_S:g} s old, or has been used."
            raise Refusal("session.challenge", f"{detail} Ask for another.")
        self._used[text] = now_s

    def _seal(self, text: str) -> str:
        return hmac.new(self._secret, text.encode(), "sha256").hexdigest()


def _check_card(fields: dict[str, Any], key: Ed25519PublicKey) -> None:
    try:
        card = ParseDict(fields, AgentCard(), ignore_unknown_fields=True)
    except (ParseError, TypeError, ValueError) as error:
        raise Refusal(
            "session.card", f"`card` is not an agent card: {json.dumps(str(error)[:200])}."
        ) from None
    if len(card.signatures) > _MAX_SIGNATURES or not is_signed_by(card, key):
        detail = "The card is unsigned, was altered, or was not signed by the key that signed the proof."
        raise Refusal("session.card", f"{detail} `robotd a2a card` makes one.")
