"""The holder's side of a bound token: signing each request (RFC 9449). It needs nothing else of robotd's."""

import base64
import hashlib
import json
import secrets
import time
from collections.abc import Mapping
from typing import Any

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from jwt.algorithms import OKPAlgorithm

PROOF_TYPE = "dpop+jwt"


def sha256_url(text: str) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).rstrip(b"=").decode()


def thumbprint(jwk: Mapping[str, Any]) -> str:
    """RFC 7638, for an OKP or EC key. Raises KeyError."""
    members = ("crv", "kty", "x", "y") if jwk["kty"] == "EC" else ("crv", "kty", "x")
    return sha256_url(json.dumps({name: jwk[name] for name in members}, separators=(",", ":")))


class Holder:
    """Keep `nonce` at the latest `DPoP-Nonce` that the robot sent. A token is bound to `thumbprint`."""

    def __init__(self, key: Ed25519PrivateKey | None = None) -> None:
        self._key = key or Ed25519PrivateKey.generate()
        self._jwk = OKPAlgorithm.to_jwk(self._key.public_key(), as_dict=True)
        self.thumbprint = thumbprint(self._jwk)
        self.nonce: str | None = None

    @classmethod
    def from_pem(cls, pem: bytes) -> "Holder":
        """Raises ValueError."""
        try:
            key = serialization.load_pem_private_key(pem, None)
        except (ValueError, TypeError):
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            raise ValueError("A holder's key must be an Ed25519 private key in PEM, with no passphrase.")
        return cls(key)

    def to_pem(self) -> bytes:
        return self._key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )

    def headers(self, token: str, method: str, url: str) -> dict[str, str]:
        """Good for one request."""
        claims = {
            "jti": secrets.token_urlsafe(16),
            "htm": method,
            "htu": url.partition("#")[0].partition("?")[0],
            "iat": int(time.time()),
            "ath": sha256_url(token),
        }
        if self.nonce:
            claims["nonce"] = self.nonce
        proof = jwt.encode(claims, self._key, "EdDSA", {"typ": PROOF_TYPE, "jwk": self._jwk})
        return {"Authorization": f"DPoP {token}", "DPoP": proof}
