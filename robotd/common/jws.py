"""Ed25519 keys and what they sign, as compact JWS (RFC 7515). Whatever cannot be used raises ValueError."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import jwt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from jwt.algorithms import OKPAlgorithm
from jwt.utils import base64url_decode, base64url_encode

ALGORITHM = "EdDSA"
DPOP_TYPE = "dpop+jwt"  # the `typ` of a proof that a token's holder sends (RFC 9449)
_MAX_CHARS = 1 << 16

# Newer JOSE libraries write "Ed25519" where older ones write "EdDSA".
_JWS = jwt.PyJWS([ALGORITHM, "ES256"])
_JWS.register_algorithm("Ed25519", _JWS.get_algorithm_by_name(ALGORITHM))


class BadSignature(ValueError):
    """It is well formed, but that key did not sign it."""


def digest(text: str) -> str:
    """SHA-256, in base64url."""
    return base64url_encode(hashlib.sha256(text.encode()).digest()).decode()


def thumbprint(jwk: Mapping[str, Any]) -> str:
    """RFC 7638, for an OKP or EC key. Raises KeyError."""
    members = ("crv", "kty", "x", "y") if jwk["kty"] == "EC" else ("crv", "kty", "x")
    return digest(json.dumps({name: jwk[name] for name in members}, separators=(",", ":")))


def to_jwk(key: Ed25519PublicKey) -> dict[str, Any]:
    return OKPAlgorithm.to_jwk(key, as_dict=True)


def key_id(key: Ed25519PublicKey) -> str:
    """Its thumbprint, by which a robot or a caller is known."""
    return thumbprint(to_jwk(key))


def public_key(jwk: object) -> tuple[Ed25519PublicKey, str]:
    """Someone else's key, and its id."""
    if not (isinstance(jwk, dict) and isinstance(x := jwk.get("x"), str)):
        raise ValueError("it has no Ed25519 key")
    key = Ed25519PublicKey.from_public_bytes(base64url_decode(x))
    return key, key_id(key)


def private_key(pem: bytes) -> Ed25519PrivateKey:
    try:
        key = serialization.load_pem_private_key(pem, None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise ValueError("The key must be an Ed25519 private key in PEM, with no passphrase.")
    return key


def private_pem(key: Ed25519PrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def sign(payload: Mapping[str, Any] | bytes, key: Ed25519PrivateKey, typ: str, with_key: bool = False) -> str:
    """One key signs several kinds of thing, and `typ` keeps each from passing as another."""
    data = payload if isinstance(payload, bytes) else json.dumps(payload, separators=(",", ":")).encode()
    header = {"typ": typ, "jwk": to_jwk(key.public_key())} if with_key else {"typ": typ}
    return _JWS.encode(data, key, ALGORITHM, header)


def unverified(text: str, max_chars: int = _MAX_CHARS) -> tuple[dict[str, Any], dict[str, Any]]:
    """The header and the claims, which anyone may have written."""
    if len(text) > max_chars or not text.isascii():
        raise ValueError("it is too long, or not ASCII")
    with _as_value_error():
        parts = jwt.decode_complete(text, options={"verify_signature": False})
    return parts["header"], parts["payload"]


def verify(text: str, key: Any, algorithms: Sequence[str] = (ALGORITHM,)) -> bytes:
    """The payload, whose claims are not judged."""
    with _as_value_error():
        payload: bytes = _JWS.decode(text, key, algorithms)
    return payload


def verify_self_signed(text: str, typ: str, max_chars: int) -> tuple[bytes, Ed25519PublicKey, str]:
    """The payload, the key in the header that signed it, and that key's id."""
    header, _ = unverified(text, max_chars)
    if header.get("typ") != typ:
        raise ValueError(f"its `typ` is not {typ}")
    key, signer = public_key(header.get("jwk"))
    return verify(text, key), key, signer


@contextmanager
def _as_value_error() -> Iterator[None]:
    try:
        yield
    except jwt.InvalidSignatureError as error:
        raise BadSignature(str(error)) from None
    except (jwt.PyJWTError, TypeError, RecursionError) as error:
        raise ValueError(str(error)) from None
