"""Ed25519 keys, and the cards that they sign. A key is known by its RFC 7638 thumbprint."""

import os
from pathlib import Path

from a2a.types import AgentCard
from a2a.utils.signing import SignatureVerificationError, create_agent_card_signer, create_signature_verifier
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from jwt import PyJWK, PyJWTError
from jwt.algorithms import OKPAlgorithm

from robotd.client.holder import Holder, thumbprint
from robotd.client.results import Json
from robotd.common import files
from robotd.common.errors import SetupError

ALGORITHM = "EdDSA"
PROOF_TYPE = "robotd-session+jwt"


class Key:
    """Raises ValueError unless `pem` is an Ed25519 private key, as `robotd token keygen` makes."""

    def __init__(self, pem: bytes) -> None:
        self.pem, self.thumbprint = pem, Holder.from_pem(pem).thumbprint
        public = load_pem_private_key(pem, None).public_key()
        self.jwk: Json = OKPAlgorithm.to_jwk(public, as_dict=True)  # type: ignore[call-overload]

    def sign(self, card: AgentCard, keys_url: str | None = None) -> AgentCard:
        header = {"kid": self.thumbprint, "alg": ALGORITHM, "typ": "JOSE"} | (
            {"jku": keys_url} if keys_url else {}
        )
        return create_agent_card_signer(self.pem, header)(card)  # type: ignore[arg-type]


def read_key(path: Path, make: bool = False) -> Key:
    """With `make`, one that is absent is made. Raises SetupError."""
    if make and not os.path.lexists(path):
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            files.write_atomic(path, Holder().to_pem())
        except OSError as error:
            raise SetupError(f"The key {path} cannot be made: {error.strerror}. Name another.") from None
    try:
        return Key(files.read_text(path, "key").encode())
    except ValueError:
        raise SetupError(
            f"{files.describe('key', path)} is not an Ed25519 private key in PEM, with no passphrase. "
            "`robotd token keygen FILE` makes one."
        ) from None


def public_key(jwk: object) -> tuple[PyJWK, str]:
    """Someone else's key, and its thumbprint. Raises ValueError."""
    if not (isinstance(jwk, dict) and isinstance(x := jwk.get("x"), str)):
        raise ValueError("it has no Ed25519 key")
    bare = {"kty": "OKP", "crv": "Ed25519", "x": x}
    try:
        return PyJWK(bare, ALGORITHM), thumbprint(bare)
    except PyJWTError:
        raise ValueError("its key is not an Ed25519 key") from None


def is_signed_by(card: AgentCard, key: PyJWK) -> bool:
    """No address that a signature names is ever fetched."""
    try:
        create_signature_verifier(lambda *_: key, [ALGORITHM])(card)
    except (SignatureVerificationError, ValueError, RecursionError):
        return False
    return True
