"""The holder's side of a bound token: signing each request (RFC 9449)."""

import secrets
import time

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from robotd.common import jws


class Holder:
    """Keep `nonce` at the latest `DPoP-Nonce` that the robot sent. A token is bound to `thumbprint`."""

    def __init__(self, key: Ed25519PrivateKey | None = None) -> None:
        self._key = key or Ed25519PrivateKey.generate()
        self.thumbprint = jws.key_id(self._key.public_key())
        self.nonce: str | None = None

    @classmethod
    def from_pem(cls, pem: bytes) -> "Holder":
        """Raises ValueError."""
        return cls(jws.private_key(pem))

    def to_pem(self) -> bytes:
        return jws.private_pem(self._key)

    def headers(self, token: str, method: str, url: str) -> dict[str, str]:
        """Good for one request."""
        claims = {
            "jti": secrets.token_urlsafe(16),
            "htm": method,
            "htu": url.partition("#")[0].partition("?")[0],
            "iat": int(time.time()),
            "ath": jws.digest(token),
        }
        if self.nonce:
            claims["nonce"] = self.nonce
        proof = jws.sign(claims, self._key, jws.DPOP_TYPE, with_key=True)
        return {"Authorization": f"DPoP {token}", "DPoP": proof}
