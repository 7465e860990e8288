"""Stand-ins on loopback that misbehave. Every name resolves to them, by an injected resolver."""

import asyncio
import gzip
import json
import threading
import time
from urllib.parse import quote

import pytest

from robotd.common.tls import make_certificate, server_context
from robotd.dispatch.ports import Rejected
from robotd.features.lookups.settings import Secret
from tests.features.lookups.kit import HIGH, HIGHS, SECRET, Bench, Provider, tide

GZIP = {"Content-Encoding": "gzip"}


def high(time="14:05", height=4.2):
    return {"highs": [{"time": time, "height": height}]}


def endless(connection):
    connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
    while True:
        connection.sendall(b" " * 65536)


def dripping(connection):
    connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
    while True:
        connection.sendall(b" ")
        time.sleep(0.02)


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (endless, "over 256 KiB"),
        ((200, GZIP, gzip.compress(b" " * (8 << 20))), "over 256 KiB"),
        ((200, GZIP, gzip.compress(json.dumps(HIGHS).encode())[:-4]), "broken gzip"),
        ((200, {"Content-Encoding": "br"}, b"{}"), "encoding"),
        (b"[" * 100_000, "over 32 levels"),
        *[(body, "not JSON") for body in (b"", b"<html>", b'"\xff"', b'"\\ud800"', b"NaN", b"1e999")],
        *[(high(height=it), "no number") for it in (None, True, "high", "nan", 1e300, [1])],
        (high(time={"outcome": "reached"}), "no string"),
        (lambda connection: None, "broke off"),
        (lambda connection: connection.sendall(b"SSH-2.0\r\n\r\n"), "does not speak HTTP"),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_a_bad_reply_is_no_answer_and_one_request(reply, said):
    with Provider(reply) as provider:
        bench = Bench(provider)
        assert said in bench(tide(provider.url), harbour="a").detail
    assert len(provider.seen) == len(bench.paid) == 1


def test_a_reply_that_never_ends_has_a_deadline():
    with Provider(dripping) as provider:
        assert Bench(provider)(tide(provider.url, "timeout_s = 0.2"), harbour="a").code == "lookup.timeout"


def test_text_is_cut_and_cleaned_and_gzip_is_read():
    reply = gzip.compress(json.dumps(high("\x1b[2J\u202e\U000e0041$x " + "é" * 5000)).encode())
    with Provider((200, GZIP, reply)) as provider:
        assert Bench(provider)(tide(provider.url), harbour="a")["time"] == "[2J$x " + "é" * 3994 + "..."


def test_a_name_is_judged_by_its_address_which_is_then_the_one_used(monkeypatch):
    with Provider(HIGHS) as provider, Provider(HIGHS) as proxy:
        for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
            monkeypatch.setenv(name, proxy.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        text, barred, allowed = tide(f"http://tides.invalid:{provider.port}"), Bench(proxy), Bench(provider)
        assert barred(text, harbour="a").code == "lookup.forbidden"
        assert (provider.connections, barred.paid) == (0, [])
        assert allowed(text, harbour="a") == HIGH
    assert (allowed.resolved, proxy.connections) == (["tides.invalid"], 0)
    assert provider.seen[0].headers["Host"] == f"tides.invalid:{provider.port}"


def test_an_untrusted_certificate_is_sent_nothing_and_costs_nothing(tmp_path):
    make_certificate(tmp_path / "crt", tmp_path / "key")
    with Provider(HIGHS, tls=server_context(tmp_path / "crt", tmp_path / "key")) as provider:
        bench = Bench(provider)
        assert "no certificate" in bench(tide(f"https://{provider.address}"), harbour="a").detail
    assert provider.seen == bench.paid == []


def test_a_redirect_is_followed_only_to_a_listed_host_and_is_paid_for():
    with Provider(HIGHS) as other, Provider() as first:
        text = tide(first.url)
        listing = text.replace("hosts = [", f'hosts = ["{other.address}", ')

        def ask(text, location, *allowed):
            first.replies, bench = [(302, {"Location": location}, b"")], Bench(first, *allowed)
            answer = bench(text, harbour="a")
            return getattr(answer, "code", answer), len(bench.paid)

        assert ask(text, other.url, other) == ("lookup.redirect", 1)
        assert ask(text, f"//{other.address}/", other) == ("lookup.redirect", 1)
        assert ask(listing, f"https://{other.address}/", other) == ("lookup.redirect", 1)
        assert ask(listing, other.url) == ("lookup.forbidden", 1)
        assert ask(text, "/again") == ("lookup.redirect", 4)
        assert other.connections == 0
        assert ask(listing, f"{other.url}/moved?a=1", other) == (HIGH, 2)
        assert (other.seen[0].path, other.seen[0].query) == ("/moved", {"a": "1"})


@pytest.mark.parametrize("place", ["header", "query", "body"])
def test_a_secret_goes_where_the_owner_says_and_never_comes_back(place, tmp_path):
    echo = json.dumps(high(f"{SECRET} {quote(SECRET, safe='')}")).replace("/", "\\/").encode()
    broken = lambda connection: connection.sendall(f"{SECRET}\r\n\r\n".encode())  # noqa: E731
    with Provider(echo, (401, {}, {"why": SECRET}), broken, (307, {"Location": "/"}, b"")) as provider:
        bench = Bench(
            provider, secrets={"key": Secret(str(tmp_path / "key"), (provider.url,), **{place: "k"})}
        )
        request = 'secret = "key"\n' + 'method = "POST"\nbody = {k = "{days}"}' * (place == "body")
        text = tide(provider.url, request).replace("[reply.fields]", '[reply]\nerror = "why"\n[reply.fields]')
        assert bench(text, harbour="a").code == "lookup.secret"
        (tmp_path / "key").write_text(SECRET)
        assert bench(text, harbour="a")["time"] == "[removed] [removed]"
        refusals = [bench(text, harbour="a") for _ in range(3)]
    assert [it.code for it in refusals] == ["lookup.failed", "lookup.unreachable", "lookup.redirect"]
    assert "s3cret" not in str(refusals) and len(provider.seen) == 4
    assert getattr(provider.seen[0], "headers" if place == "header" else place)["k"] == SECRET


def test_a_crowd_is_turned_away_and_a_hang_up_frees_its_place():
    release = threading.Event()

    async def crowd(bench, text):
        calls = [asyncio.create_task(bench.ask(text, harbour="a")) for _ in range(4)]
        while not provider.seen:
            await asyncio.sleep(0.005)
        with pytest.raises(Rejected, match="at once"):
            await bench.ask(text, harbour="a")
        for call in calls:
            call.cancel()
        await asyncio.wait(calls)
        assert await bench.ask(text.replace("[request]", "[request]\ninterval_s = 60"), harbour="a") == HIGH
        with pytest.raises(Rejected, match="for 60 s"):
            await bench.ask(text, harbour="a")

    with Provider(lambda _: release.wait(60), HIGHS) as provider:
        asyncio.run(crowd(Bench(provider), tide(provider.url)))
        release.set()
    assert len(provider.seen) == 2
