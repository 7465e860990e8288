import base64
import hashlib
import hmac
import json
import random
import stat

import jwt
import msgspec
import pytest
from msgspec.structs import replace

from robotd.authority import tokens
from robotd.authority.identity import Unidentified
from robotd.authority.keys import public_pem
from robotd.authority.signing import MAX_TOKEN_CHARS
from robotd.envelope.grant import Grant, KeepOut
from robotd.envelope.ready import ready_grant
from tests.authority.desk import CEILING, DAY, Desk, refused


def encoded(part):
    raw = part if isinstance(part, bytes) else json.dumps(part).encode()
    return base64.urlsafe_b64encode(raw).rstrip(b"=").decode()


def claims_of(token):
    return jwt.decode(token, options={"verify_signature": False})


def test_the_public_key_alone_reads_a_token(desk):
    issued = desk.issue(ready_grant("observer"), subject="Zoë #1")
    public = (desk.folder / "robot.pub").read_text()
    claims = jwt.decode(
        issued.token, public, ["EdDSA"], {"verify_exp": False, "verify_iat": False}, audience=desk.robot
    )
    assert (claims["sub"], claims["jti"], claims["exp"]) == ("Zoë #1", issued.id, desk.date_s + 600)
    caller = desk.who(issued.token)
    assert caller.grant.skills == set(claims["grant"]["actuation"]["skills"])
    assert (caller.id, caller.operator, caller.expires_s) == (f"Zoë #1#{issued.id}", False, desk.up_s + 600)


def test_a_subject_cannot_pose_as_the_operator(desk):
    caller = desk.caller(subject="operator")
    assert caller.id != desk.operator.id and desk.tokens.rank(caller) == "agent"


def test_each_bad_token_has_its_own_code(desk, tmp_path):
    good = desk.issue().token
    desk.who(good)
    head, body, signature = good.split(".")
    keyed = f"{encoded({'alg': 'HS256', 'typ': 'robotd+jwt'})}.{body}"
    mac = hmac.digest(public_pem(desk.key.public_key()), keyed.encode(), hashlib.sha256)
    longer = claims_of(good) | {"exp": 2**40}
    with Desk(tmp_path / "other") as other:
        foreign = other.issue().token
    revoked, expired = desk.issue(), desk.issue(ttl_s=1)
    desk.who(revoked.token), desk.who(expired.token)
    desk.revoke(revoked.id)
    desk.up_s += 1
    ours = {"typ": "robotd+jwt"}
    for code, token in [
        ("forged", f"{head}.{encoded(longer)}.{signature}"),
        ("forged", f"{head}.{body}."),
        ("forged", jwt.encode(claims_of(good), other.key, "EdDSA", ours)),
        ("forged", jwt.encode(longer, desk.key, "EdDSA", ours)),
        ("unknown", jwt.encode(longer | {"jti": "0"}, desk.key, "EdDSA", ours)),
        ("wrong_algorithm", f"{encoded({'alg': 'none'})}.{body}."),
        ("wrong_algorithm", f"{encoded({'alg': ['EdDSA']})}.{body}.{signature}"),
        ("wrong_algorithm", f"{keyed}.{encoded(mac)}"),
        ("wrong_robot", foreign),
        ("revoked", revoked.token),
        ("expired", expired.token),
        ("invalid", jwt.encode(claims_of(good), desk.key, "EdDSA")),
        ("invalid", f"{head}.{encoded(b'[' * 4000)}.{signature}"),
        ("invalid", f"{encoded(b'[' * 4000)}.{body}.{signature}"),
        *(("invalid", junk) for junk in ("", "..", "\udc80", "é.é.é", good * 100)),
    ]:
        with refused(f"token.{code}"):
            desk.who(token)
    desk.who(good)


def test_no_altered_token_is_accepted(desk):
    token, rng = desk.issue(ready_grant("observer")).token, random.Random(1)
    for at in range(len(token)):
        with pytest.raises(Unidentified):
            desk.who(token[:at] + rng.choice("Aa0-_.= ".replace(token[at], "")) + token[at + 1 :])


def test_a_token_follows_the_ceiling_of_the_day(desk):
    token = desk.issue(Grant("g", frozenset({"move_to", "grasp"}))).token
    assert desk.who(token).grant.skills == {"move_arm", "grasp_arm"}
    desk.ceiling = replace(CEILING, skills=frozenset({"move_arm"}))
    desk.restart()
    assert desk.who(token).grant.skills == {"move_arm"}


def test_handing_on_never_widens_grant_life_or_rank(desk):
    parent = desk.caller(ready_grant("observer"), ttl_s=60)
    child = desk.issue(ttl_s=DAY, by=parent)
    assert (child.narrowed, child.expires_in_s) == (("grant", "ttl_s"), 60)
    assert claims_of(child.token)["grant"]["actuation"]["arms"] == {}
    assert desk.issue(ready_grant("observer"), 5, parent).narrowed == ()
    with refused("token.wider"):
        desk.issue(by=parent, rank="teleoperator")
    with refused("operator.required"):
        desk.issue(by=desk.who(None))
    human = desk.caller(rank="teleoperator")
    assert desk.tokens.rank(desk.caller(by=human, rank="teleoperator")) == "teleoperator"


def test_depth_and_count_are_bounded_for_each_family(desk, monkeypatch):
    monkeypatch.setattr(tokens, "MAX_ISSUED", 2)
    last = top = desk.caller()
    for _ in range(tokens.MAX_DEPTH - 1):
        last = desk.caller(by=last)
    assert desk.tokens.family(last) == top.id
    with refused("token.too_deep"):
        desk.issue(by=last)
    for _ in range(tokens.MAX_HANDED_ON - tokens.MAX_DEPTH + 1):
        desk.issue(by=top)
    with refused("token.too_many"):
        desk.issue(by=top)
    desk.issue(by=desk.caller())
    with refused("token.too_many"):
        desk.issue()


def test_revoking_ends_those_below_and_tells_listeners_before_the_disk(desk, monkeypatch):
    top, bystander = desk.issue(), desk.issue()
    middle = desk.issue(by=desk.who(top.token))
    holder = desk.who(middle.token)
    low = desk.issue(by=holder)
    for id in (top.id, bystander.id, "nonsense"):
        with refused("token.not_found"):
            desk.revoke(id, by=holder)
    heard = []
    desk.tokens.listeners.add(lambda _: 1 / 0)
    desk.tokens.listeners.add(lambda change: heard.append((change.kind, change.token.id)))

    async def saved():
        heard.append("disk")

    with monkeypatch.context() as patch:
        patch.setattr(desk.store, "saved", saved)
        desk.revoke(middle.id, by=desk.who(top.token))
    assert heard == [("revoked", middle.id), ("revoked", low.id), "disk"]
    with refused("token.revoked"):
        desk.issue(by=holder)
    desk.restart()
    for issued in (middle, low):
        with refused("token.revoked"):
            desk.who(issued.token)
    assert desk.run(desk.tokens.revoke_all(desk.who(top.token))) == [top.id]
    desk.who(bystander.token)


def test_no_secret_is_listed_or_stored(desk):
    top, other = desk.issue(), desk.issue()
    child = desk.issue(by=desk.who(top.token))
    assert [info.id for info in desk.tokens.listing(desk.who(top.token))] == [top.id, child.id]
    assert desk.tokens.listing(desk.who(None)) == []
    assert desk.tokens.show(desk.operator, child.id).parent == top.id
    files = list(desk.folder.glob("authority.*"))
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}
    seen = msgspec.json.encode(desk.tokens.listing(desk.operator)) + repr(top).encode()
    seen += b"".join(path.read_bytes() for path in files)
    for issued in (top, other, child):
        assert issued.id.encode() in seen and issued.token.rpartition(".")[2].encode() not in seen


def test_a_token_fits_a_header_or_is_not_issued(desk):
    zones = [KeepOut(f"keep-out {n}", "floor", (n + 0.25, 1.25, 0, n + 0.75, 2.75, 1.5)) for n in range(256)]
    house = ready_grant("household")
    assert len(desk.issue(replace(house, keep_out=tuple(zones[:50]))).token) <= MAX_TOKEN_CHARS
    with refused("token.too_large"):
        desk.issue(replace(house, keep_out=tuple(zones)))
    assert len(desk.tokens.listing(desk.operator)) == 1


def test_bad_requests_issue_nothing(desk):
    for bad in [
        *({"subject": text} for text in ("", " ", "a\nb", "x" * 65, "\udc80")),
        *({"ttl_s": n} for n in (0, -1, float("nan"), float("inf"), 367 * DAY)),
        {"rank": "operator"},
        {"holder": "short"},
    ]:
        with refused("request.argument"):
            desk.issue(**bad)
    assert desk.tokens.listing(desk.operator) == []


def test_rotating_replaces_only_the_operators_token(desk):
    path, lent = desk.folder / "operator.token", desk.issue().token
    old, new = path.read_text().strip(), desk.run(desk.rotate_operator())
    assert path.read_text().strip() == new and stat.S_IMODE(path.stat().st_mode) == 0o600
    with refused("token.invalid"):
        desk.who(old)
    assert desk.who(new).operator and not desk.who(lent).operator
