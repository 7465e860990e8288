"""A token as it travels (format 1): an EdDSA JWT, and the reason when one is not this robot's."""

from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from robotd.authority.identity import Unidentified
from robotd.common import jws
from robotd.common.errors import Refusal
from robotd.envelope.capsule import to_capsule
from robotd.envelope.grant import Grant

# aiohttp and nginx refuse a header line of about 8,190 bytes.
MAX_TOKEN_CHARS = 8000
# The key signs the trail too. The type keeps anything else that it signs from passing as a token.
TOKEN_TYPE = "robotd+jwt"


class Signer:
    def __init__(self, key: Ed25519PrivateKey) -> None:
        self._key = key
        self._public = key.public_key()
        self.robot = jws.key_id(self._public)

    def sign(self, claims: dict[str, Any]) -> str:
        """Raises Refusal."""
        claims = {"ver": 1, "iss": self.robot, "aud": self.robot} | claims
        token = jws.sign(claims, self._key, TOKEN_TYPE)
        if len(token) > MAX_TOKEN_CHARS:
            raise Refusal(
                "token.too_large",
                f"The token would have {len(token)} characters, and an HTTP header holds {MAX_TOKEN_CHARS}. "
                "None was issued. Move keep-outs to the ceiling, where they bind every token.",
            )
        return token

    def verify(self, token: str) -> dict[str, Any]:
        """The claims of a token that this robot signed. Times are not judged. Raises Unidentified."""
        try:
            header, claims = jws.unverified(token, MAX_TOKEN_CHARS)
            if header.get("alg") != jws.ALGORITHM:
                raise Unidentified(
                    "token.wrong_algorithm", "Only EdDSA tokens are accepted. Ask the operator for one."
                )
            if claims.get("aud", self.robot) != self.robot:
                raise Unidentified(
                    "token.wrong_robot",
                    "The token is for another robot, or this one's key was replaced. Ask for a new one.",
                )
            jws.verify(token, self._public)
            if header.get("typ") != TOKEN_TYPE or claims.get("ver") != 1:
                raise ValueError
        except jws.BadSignature:
            raise forged() from None
        except ValueError:
            raise Unidentified(
                "token.invalid",
                "This robot does not know that token. Send one of its own as `Authorization: Bearer TOKEN`.",
            ) from None
        return claims


def forged() -> Unidentified:
    return Unidentified(
        "token.forged", "This robot did not sign that token, or it was altered. Ask the operator for one."
    )


def compact_capsule(grant: Grant) -> dict[str, Any]:
    """The grant's capsule, with each range as a pair to save room in the header."""

    def shorten(value: Any) -> Any:
        if isinstance(value, list):
            return [shorten(item) for item in value]
        if not isinstance(value, dict):
            return value
        if value.keys() == {"min", "max"} and isinstance(value["min"], int | float):
            return [value["min"], value["max"]]
        return {key: shorten(item) for key, item in value.items()}

    capsule: dict[str, Any] = shorten(to_capsule(grant))
    return capsule
