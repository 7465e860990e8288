"""Ed25519 keys, and the cards that they sign. A key is known by its RFC 7638 thumbprint."""

import os
from pathlib import Path

from a2a.types import AgentCard
from a2a.utils.signing import SignatureVerificationError, create_agent_card_signer, create_signature_verifier
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from jwt import PyJWK

from robotd.common import files, jws
from robotd.common.errors import SetupError, os_errors

PROOF_TYPE = "robotd-session+jwt"


class Key:
    """Raises ValueError unless `pem` is an Ed25519 private key, as `robotd token keygen` makes."""

    def __init__(self, pem: bytes) -> None:
        public = jws.private_key(pem).public_key()
        self.pem, self.thumbprint, self.jwk = pem, jws.key_id(public), jws.to_jwk(public)

    def sign(self, card: AgentCard, keys_url: str | None = None) -> AgentCard:
        header = {"kid": self.thumbprint, "alg": jws.ALGORITHM, "typ": "JOSE"} | (
            {"jku": keys_url} if keys_url else {}
        )
        return create_agent_card_signer(self.pem, header)(card)  # type: ignore[arg-type]


def read_key(path: Path, make: bool = False) -> Key:
    """With `make`, one that is absent is made. Raises SetupError."""
    if make and not os.path.lexists(path):
        with os_errors(f"The key {path} cannot be made", "Name another."):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            files.write_atomic(path, jws.private_pem(Ed25519PrivateKey.generate()))
    try:
        return Key(files.read_text(path, "key").encode())
    except ValueError:
        raise SetupError(
            f"{files.describe('key', path)} is not an Ed25519 private key in PEM, with no passphrase. "
            "`robotd token keygen FILE` makes one."
        ) from None


def is_signed_by(card: AgentCard, key: Ed25519PublicKey) -> bool:
    """No address that a signature names is ever fetched."""
    try:
        create_signature_verifier(lambda *_: PyJWK(jws.to_jwk(key)), [jws.ALGORITHM])(card)
    except (SignatureVerificationError, ValueError, RecursionError):
        return False
    return True
