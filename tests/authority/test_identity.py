"""Who a request is from, and how much it may ask for."""

import pytest
from multidict import CIMultiDict, CIMultiDictProxy

from robotd.authority.identity import Identities, Unidentified, operator_token
from robotd.common.errors import SetupError
from robotd.dispatch.ports import Rejected
from robotd.dispatch.rates import BURST, REQUESTS_PER_S, Allowances
from robotd.envelope.grant import Grant
from robotd.gateway.http.locality import bearer_token, not_local

TOKEN = "a-token-long-enough-to-be-one"
CEILING = Grant("ceiling", frozenset({"move_arm", "read_base"}))
LOCAL = Grant("local", frozenset({"read_base", "move_base"}))


def headers(*pairs):
    return CIMultiDictProxy(CIMultiDict(pairs))


@pytest.mark.parametrize(
    "pairs",
    [
        [("Host", "127.0.0.1:8900")],
        [("Host", "LocalHost")],
        [("Host", "[::1]:8900")],
        [("Host", "robot.local:8900")],
        [("Host", "localhost:8900"), ("Origin", "http://localhost:8900"), ("Sec-Fetch-Site", "same-origin")],
    ],
)
@pytest.mark.parametrize("peer", ["127.0.0.1", "::1", "::ffff:127.0.0.1"])
def test_a_program_on_this_machine_is_local(peer, pairs):
    assert not_local(peer, headers(*pairs), ["robot.local"]) is None


@pytest.mark.parametrize(
    ("extra", "why"),
    [
        *(
            ((name, "192.0.2.1"), "proxy")
            for name in (
                "Forwarded",
                "X-Forwarded-For",
                "x-forwarded-host",
                "X-Real-IP",
                "Via",
                "CF-Connecting-IP",
            )
        ),
        (("Origin", "http://site.example"), "web page"),
        (("Origin", "http://localhost:3000"), "web page"),
        (("Origin", "null"), "web page"),
        (("Sec-Fetch-Site", "cross-site"), "web page"),
        (("Host", "localhost:8900"), "Host"),
    ],
)
def test_a_proxy_or_a_web_page_is_not(extra, why):
    assert why in not_local("127.0.0.1", headers(("Host", "localhost:8900"), extra), [])


@pytest.mark.parametrize(
    "host", ["site.example", "localhost.site.example", "127.0.0.1.site.example", "localhost@site.example", ""]
)
def test_a_rebound_name_is_not(host):
    assert "Host" in not_local("127.0.0.1", headers(("Host", host), ("Origin", f"http://{host}")), [])


@pytest.mark.parametrize("peer", ["192.0.2.1", "::ffff:192.0.2.1", "", None])
def test_another_machine_is_not(peer):
    assert "another machine" in not_local(peer, headers(("Host", "localhost")), [])


def test_the_local_caller_gets_no_more_than_the_ceiling():
    caller = Identities(TOKEN, CEILING, LOCAL).identify(None, None)
    assert (caller.id, caller.operator, caller.grant.skills) == ("local", False, {"read_base"})


def test_the_operator_is_known_from_anywhere():
    token = bearer_token(headers(("Authorization", f"bearer  {TOKEN}")))
    caller = Identities(TOKEN, CEILING, LOCAL).identify(token, "far away")
    assert (caller.operator, caller.grant) == (True, CEILING)


@pytest.mark.parametrize(
    "offered",
    ["", "Bearer", "Bearer wrong", f"Basic {TOKEN}", f"Bearer {TOKEN[:-1]}", "Bearer é\udcff", TOKEN],
)
@pytest.mark.parametrize("known", [TOKEN, None])
def test_a_bad_token_is_never_local(offered, known):
    with pytest.raises(Unidentified) as caught:
        Identities(known, CEILING, LOCAL).identify(bearer_token(headers(("Authorization", offered))), None)
    assert caught.value.code == "token.invalid"


def test_with_no_local_grant_nobody_is_local():
    with pytest.raises(Unidentified, match="local_grant"):
        Identities(TOKEN, CEILING, None).identify(None, None)


def test_the_operator_token_is_made_once_and_kept_private(tmp_path):
    token = operator_token(tmp_path / "state")
    path = tmp_path / "state" / "operator.token"
    assert path.stat().st_mode & 0o777 == 0o600
    path.write_bytes(b"\xef\xbb\xbf" + token.encode() + b"\r\n")
    path.chmod(0o644)
    assert operator_token(tmp_path / "state") == token != operator_token(tmp_path / "other")
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("contents", ["", "\n", "short"])
def test_a_damaged_token_file_is_no_token(tmp_path, contents):
    (tmp_path / "operator.token").write_text(contents)
    with pytest.raises(SetupError, match=r"operator\.token does not hold a token"):
        operator_token(tmp_path)


def test_a_streamer_and_a_poller_together_are_never_limited_and_a_flood_is():
    now = 0.0
    allowances = Allowances(REQUESTS_PER_S, BURST, clock=lambda: now)
    for _ in range(150 * 60):
        now += 1 / 150
        allowances.spend("steady")
    passed = 0
    with pytest.raises(Rejected) as caught:
        for passed in range(10_000):  # noqa: B007
            allowances.spend("flood")
    assert (passed, caught.value.status) == (BURST, 429)
    allowances.spend("steady")
    now += caught.value.retry_after_s * 1.01
    allowances.spend("flood")
