import base64
import hashlib
import json

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from jwt.algorithms import ECAlgorithm

from robotd.authority.proofs import NONCE_LIFE_S, NONCE_USES, Signed
from robotd.client.holder import Holder
from robotd.common.jws import key_id
from tests.authority.desk import refused

URL = "https://robot.test/skill/move_arm"


def sign(holder, token, method="POST", url=URL):
    return Signed("POST", URL, [holder.headers(token, method, url)["DPoP"]])


def digest(text):
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")


def greet(desk, holder, token):
    with refused("proof.nonce") as caught:
        desk.who(token, sign(holder, token))
    assert 'error="use_dpop_nonce"' in caught.value.headers["WWW-Authenticate"]
    holder.nonce = caught.value.headers["DPoP-Nonce"]


@pytest.fixture
def bound(desk):
    holder = Holder()
    token = desk.issue(holder=holder.thumbprint).token
    greet(desk, holder, token)
    return holder, token


def test_a_key_keeps_its_thumbprint_through_a_file():
    key = ed25519.Ed25519PrivateKey.generate()
    assert Holder.from_pem(Holder(key).to_pem()).thumbprint == key_id(key.public_key())
    with pytest.raises(ValueError, match="Ed25519"):
        Holder.from_pem(b"nonsense")


def test_a_proof_works_once_whatever_the_date_and_never_after_a_restart(desk, bound):
    holder, token = bound
    desk.date_s = 0
    signed = sign(holder, token, url="HTTPS://Robot.test:443/skill/move%5Farm?x=1")
    desk.who(token, signed)
    with refused("proof.replayed"):
        desk.who(token, signed)
    desk.restart()
    with refused("proof.nonce"):
        desk.who(token, signed)


def test_each_bad_proof_is_refused(desk, bound):
    holder, token = bound
    (proof,) = sign(holder, token).proofs
    thief, unbound = Holder(), desk.issue().token
    thief.nonce = holder.nonce
    resigned = f"{proof.rpartition('.')[0]}.{sign(thief, token).proofs[0].rpartition('.')[2]}"
    claims, header = jwt.decode(proof, options={"verify_signature": False}), jwt.get_unverified_header(proof)
    key = holder._key
    malformed = [
        *("", "a.b.c", "\udc80", proof * 20, resigned, token),
        jwt.encode(claims, None, "none", header | {"alg": "none"}),
        jwt.encode(claims, header["jwk"]["x"], "HS256", header | {"alg": "HS256"}),
        *(
            jwt.encode(claims, key, "EdDSA", header | {"jwk": jwk})
            for jwk in (1, [], {}, header["jwk"] | {"d": ""})
        ),
        *(
            jwt.encode(claims | {name: None}, key, "EdDSA", header)
            for name in ("jti", "iat", "htm", "htu", "ath")
        ),
    ]
    for code, signed in [
        ("missing", None),
        ("missing", Signed("POST", URL, [])),
        ("wrong_key", sign(thief, token)),
        ("invalid", sign(holder, token, method="GET")),
        ("invalid", sign(holder, token, url="https://robot.test/skill/observe")),
        ("invalid", sign(holder, token, url="https://other.test/skill/move_arm")),
        ("invalid", sign(holder, token, url="https://[/")),
        ("invalid", sign(holder, unbound)),
        ("invalid", Signed("POST", URL, [proof, proof])),
        *(("invalid", Signed("POST", URL, [bad])) for bad in malformed),
    ]:
        with refused(f"proof.{code}"):
            desk.who(token, signed)
    with refused("proof.unbound"):
        desk.who(unbound, sign(holder, unbound))
    desk.who(token, Signed("POST", URL, [proof]))


def test_a_browsers_es256_key_works(desk):
    key = ec.generate_private_key(ec.SECP256R1())
    jwk = ECAlgorithm.to_jwk(key.public_key(), as_dict=True)
    issued = desk.issue(holder=digest(json.dumps(jwk, sort_keys=True, separators=(",", ":"))))
    nonce = desk.proofs.nonce(f"agent#{issued.id}")
    claims = {"jti": "1", "htm": "POST", "htu": URL, "iat": 0, "ath": digest(issued.token), "nonce": nonce}
    proof = jwt.encode(claims, key, "ES256", {"typ": "dpop+jwt", "jwk": jwk | {"ext": True}})
    assert desk.who(issued.token, Signed("POST", URL, [proof])).id.endswith(issued.id)


def test_a_holder_that_follows_the_nonce_is_never_refused_and_old_proofs_stay_dead(desk, bound):
    holder, token = bound
    first = signed = sign(holder, token)
    for _ in range(NONCE_USES + 1):
        holder.nonce = desk.proofs.nonce(desk.who(token, signed).id)
        signed = sign(holder, token)
    with refused("proof.nonce"):
        desk.who(token, first)
    desk.up_s += NONCE_LIFE_S
    greet(desk, holder, token)


def test_one_nonce_cannot_be_made_to_remember_without_end(desk, bound):
    holder, token = bound
    for _ in range(NONCE_USES):
        desk.who(token, sign(holder, token))
    greet(desk, holder, token)
