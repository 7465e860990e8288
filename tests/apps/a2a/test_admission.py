"""Who gets an A2A session, judged on an injected clock."""

import json

import jwt
import pytest

from robotd.apps.a2a import allowlist
from robotd.apps.a2a.allowlist import Allowlist
from robotd.apps.a2a.authenticator import Authenticator
from robotd.apps.a2a.sessions import token_id
from robotd.bridges.a2a.caller import prove
from robotd.bridges.a2a.keys import PROOF_TYPE, Key
from robotd.common.errors import Refusal, SetupError
from tests.apps.kit import Agent

ROBOT = "r" * 43
FRIEND, STRANGER = Agent(), Agent()
LISTED = Allowlist(callers={"friend": FRIEND.thumbprint})


class Desk:
    def __init__(self):
        self.now_s = 1000.0
        self.admission = Authenticator(ROBOT, lambda: self.now_s)

    def proof(self, agent=FRIEND, robot=ROBOT, challenge=None, grant="observer"):
        return prove(agent.key, robot, challenge or self.admission.challenge(), grant)

    def admit(self, proof=None, card=FRIEND.card, callers=LISTED, body=None):
        body = body or json.dumps({"card": card, "proof": proof or self.proof()}).encode()
        try:
            return self.admission.admit(body, callers).name
        except Refusal as refusal:
            return refusal.code

    def forged(self, key, algorithm, typ=PROOF_TYPE):
        claims = {"aud": ROBOT, "nonce": self.admission.challenge(), "grant": "observer"}
        return jwt.encode(claims, key, algorithm, {"typ": typ, "jwk": Key(FRIEND.key).jwk})


def signed(protected):
    return FRIEND.card | {"signatures": [FRIEND.card["signatures"][0] | {"protected": protected}]}


REFUSALS = {
    "an empty list": ("session.stranger", lambda it: it.admit(callers=Allowlist())),
    "an unlisted key": ("session.stranger", lambda it: it.admit(it.proof(STRANGER), STRANGER.card)),
    "a copied card": ("session.stranger", lambda it: it.admit(it.proof(STRANGER))),
    "another's card": ("session.card", lambda it: it.admit(card=STRANGER.card)),
    "an altered card": ("session.card", lambda it: it.admit(card=FRIEND.card | {"name": "The owner"})),
    "an unsigned card": ("session.card", lambda it: it.admit(card=FRIEND.card | {"signatures": []})),
    "a garbled signature": ("session.card", lambda it: it.admit(card=signed("é!"))),
    "no card": ("session.card", lambda it: it.admit(card={"skills": 3})),
    "another's signature": ("session.proof", lambda it: it.admit(it.forged(STRANGER.key, "EdDSA"))),
    "no signature": ("session.proof", lambda it: it.admit(it.forged(None, "none"))),
    "a shared secret": ("session.proof", lambda it: it.admit(it.forged(Key(FRIEND.key).jwk["x"], "HS256"))),
    "another kind of JWT": ("session.proof", lambda it: it.admit(it.forged(FRIEND.key, "EdDSA", "dpop+jwt"))),
    "another robot's proof": ("session.proof", lambda it: it.admit(it.proof(robot="x" * 43))),
    "no JWT": ("session.proof", lambda it: it.admit("a.é.c")),
    "a made-up challenge": ("session.challenge", lambda it: it.admit(it.proof(challenge="é"))),
    "another door's challenge": ("session.challenge", lambda it: it.admit(Desk().proof())),
    "a typo in the grant": ("request.argument", lambda it: it.admit(it.proof(grant={"actuaton": {}}))),
    "a path for a grant": ("request.argument", lambda it: it.admit(it.proof(grant="../observer"))),
    "deep nesting": ("request.argument", lambda it: it.admit(body=b"[" * 60_000)),
    "a huge card": ("request.too_large", lambda it: it.admit(card={"name": "x" * 70_000})),
}


@pytest.mark.parametrize(("code", "attempt"), REFUSALS.values(), ids=REFUSALS)
def test_it_is_refused(code, attempt):
    desk = Desk()
    assert attempt(desk) == code
    assert desk.admit() == "friend"


def test_a_challenge_works_once_and_for_a_minute():
    desk = Desk()
    first, second, third = desk.proof(), desk.proof(), desk.proof()
    assert [desk.admit(first), desk.admit(first)] == ["friend", "session.challenge"]
    desk.now_s += 59
    assert [desk.admit(first), desk.admit(second)] == ["session.challenge", "friend"]
    desk.now_s += 2
    assert [desk.admit(first), desk.admit(third)] == ["session.challenge"] * 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[callers]\nfriend = "short"', "`callers.friend` is not a key's thumbprint"),
        (f'[callers]\n"a#b" = "{ROBOT}"', 'has the name "a#b"'),
        (f'[callers]\none = "{ROBOT}"\ntwo = "{ROBOT}"', "`one` and `two` have the same key"),
        ("[session]\nmax_comands = 1", "max_commands"),
        ("version = 2", "version"),
    ],
)
def test_a_bad_allowlist_is_named_with_its_fault(tmp_path, text, cause):
    (tmp_path / "a2a.toml").write_text(text)
    with pytest.raises(SetupError, match=r"allowlist .*a2a\.toml") as raised:
        allowlist.load(tmp_path / "a2a.toml")
    assert cause in str(raised.value)


@pytest.mark.parametrize("token", [None, "the-operators-token-is-no-jwt"])
def test_the_door_will_not_run_without_a_token_of_its_own(token):
    with pytest.raises(SetupError, match="a token of its own"):
        token_id(token)
