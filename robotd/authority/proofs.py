"""Checking that a request comes from a bound token's holder, and only once (RFC 9449).

Freshness comes from nonces that the robot makes, never from the date. They live in memory, so no proof
outlasts a restart, and a proof need be remembered only while its nonce is good. Each caller has its own.
"""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import jwt

from robotd.authority.identity import Unidentified
from robotd.common import jws
from robotd.common.jws import DPOP_TYPE

MAX_PROOF_CHARS = 4096
NONCE_LIFE_S = 120.0
# A nonce is succeeded halfway through its life or its uses, so requests in flight are not refused.
NONCE_USES = 512

_CURVES = {"EdDSA": "Ed25519", "Ed25519": "Ed25519", "ES256": "P-256"}


class Signed(NamedTuple):
    """A request that came with `Authorization: DPoP`. `proofs` holds each of its `DPoP` headers."""

    method: str
    url: str
    proofs: Sequence[str]


class Unproven(Unidentified):
    """`headers` go on the 401."""

    def __init__(self, kind: str, detail: str, nonce: str | None = None) -> None:
        super().__init__(f"proof.{kind}", detail)
        error = {"nonce": "use_dpop_nonce", "invalid": "invalid_dpop_proof", "replayed": "invalid_dpop_proof"}
        challenge = f'DPoP error="{error.get(kind, "invalid_token")}", algs="{" ".join(_CURVES)}"'
        self.headers = {"WWW-Authenticate": challenge} | ({"DPoP-Nonce": nonce} if nonce else {})


@dataclass
class _Nonce:
    made_s: float
    value: str = field(default_factory=lambda: secrets.token_urlsafe(16))
    used: set[int] = field(default_factory=set)


class Proofs:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._nonces: dict[str, list[_Nonce]] = {}

    def nonce(self, caller_id: str) -> str:
        """For the `DPoP-Nonce` header of a reply to this caller."""
        now_s = self._clock()
        nonces = self._nonces.get(caller_id, [])
        if (
            not nonces
            or now_s - nonces[-1].made_s >= NONCE_LIFE_S / 2
            or len(nonces[-1].used) >= NONCE_USES / 2
        ):
            nonces = self._nonces[caller_id] = [*nonces[-1:], _Nonce(now_s)]
        return nonces[-1].value

    def check(self, caller_id: str, token: str, holder: str | None, signed: Signed | None) -> None:
        """`holder` is the thumbprint that the token is bound to. Raises Unproven."""
        if holder is None:
            if signed:
                raise Unproven("unbound", "The token is bound to no key. Send it as `Authorization: Bearer`.")
            return
        if signed is None or not signed.proofs:
            raise Unproven(
                "missing",
                "The token is bound to a key. Send it as `Authorization: DPoP`, with a proof in `DPoP`.",
                self.nonce(caller_id),
            )
        claims = _verified(signed.proofs, holder)
        jti, htu = claims.get("jti"), claims.get("htu")
        for name, right in (
            ("jti", isinstance(jti, str) and jti),
            ("iat", type(claims.get("iat")) in (int, float)),
            ("htm", claims.get("htm") == signed.method),
            ("htu", isinstance(htu, str) and (target := _target(htu)) and target == _target(signed.url)),
            ("ath", claims.get("ath") == jws.digest(token)),
        ):
            if not right:
                raise Unproven("invalid", f"The proof's `{name}` is missing or is not this request's.")
        for nonce in self._nonces.get(caller_id, ()):
            if nonce.value == claims.get("nonce") and self._clock() - nonce.made_s < NONCE_LIFE_S:
                if hash(jti) in nonce.used:
                    raise Unproven("replayed", "That proof has been used. Sign a new one for each request.")
                if len(nonce.used) < NONCE_USES:
                    nonce.used.add(hash(jti))
                    return
        raise Unproven(
            "nonce",
            "Nothing was done. Sign it again, with this reply's `DPoP-Nonce` as the proof's `nonce`.",
            self.nonce(caller_id),
        )

    def forget(self, caller_id: str) -> None:
        self._nonces.pop(caller_id, None)

    def tick(self) -> None:
        stale_s = self._clock() - NONCE_LIFE_S
        for caller_id in [id for id, nonces in self._nonces.items() if nonces[-1].made_s <= stale_s]:
            self.forget(caller_id)


def _verified(proofs: Sequence[str], holder: str) -> dict[str, Any]:
    try:
        (proof,) = proofs
        header, claims = jws.unverified(proof, MAX_PROOF_CHARS)
        jwk, algorithm = header["jwk"], header["alg"]
        if header["typ"] != DPOP_TYPE or jwk["crv"] != _CURVES[algorithm] or "d" in jwk:
            raise ValueError
        if jws.thumbprint(jwk) != holder:
            raise Unproven("wrong_key", "The proof's key is not the one that the token is bound to.")
        key = jwt.PyJWK(jwk, "ES256" if algorithm == "ES256" else "EdDSA").key
        jws.verify(proof, key, [algorithm])
    except (jwt.PyJWTError, KeyError, TypeError, ValueError, RecursionError):
        raise Unproven(
            "invalid", f"Send one `DPoP` header: a {DPOP_TYPE} signed by its own `jwk`, with EdDSA or ES256."
        ) from None
    return claims


def _target(url: str) -> tuple[object, ...] | None:
    """What two spellings of one address share. A WebSocket opens with an HTTP request."""
    try:
        parts = urlsplit(url)
        scheme = {"ws": "http", "wss": "https"}.get(parts.scheme, parts.scheme)
        port = parts.port or {"http": 80, "https": 443}[scheme]
    except (ValueError, KeyError):
        return None
    return scheme, parts.hostname, port, unquote(parts.path) or "/"
