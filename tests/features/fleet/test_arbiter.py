"""The arbiter on a clock of the test's, and once as a real process."""

import asyncio
import json
import random
import sqlite3
import urllib.error
import urllib.request
from contextlib import closing

import pytest

from robotd.common.errors import SetupError
from robotd.features.fleet import arbiter as arbiters
from robotd.features.fleet import protocol as p
from robotd.features.fleet.arbiter import Arbiter
from robotd.features.fleet.server import Server
from robotd.features.fleet.store import Store
from sim.harness.fleet import ArbiterProcess


class Bench:
    def __init__(self, path):
        self.path, self.now_s, self.store = path, 5000.0, None
        self.restart()

    def restart(self, max_claims=1000, max_per_address=1000):
        if self.store:
            self.store.close()
        self.store = Store(self.path)
        self.arbiter = Arbiter(self.store, max_claims, max_per_address, lambda: self.now_s)

    def claim(self, who, id, cells, duration_s=60, start_in_s=0, address="here"):
        asked = p.ClaimParams(
            secret=who * 16, id=id, name=who, cells=tuple(cells), duration_s=duration_s, start_in_s=start_in_s
        )
        return self.arbiter.claim(asked, address)

    def release(self, who, id):
        return self.arbiter.release(p.ReleaseParams(secret=who * 16, id=id)).released

    def check(self, who, cells=(), **window):
        return self.arbiter.check(p.CheckParams(secret=who * 16, cells=tuple(cells), **window))

    def post(self, body, server=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        return asyncio.run((server or Server(self.arbiter)).answer(body, "here"))


@pytest.fixture
def bench(tmp_path):
    made = Bench(tmp_path / "fleet.db")
    yield made
    made.store.close()


def rpc(method="fleet/claim", **params):
    usual = {"secret": "s" * 16, "id": "one", "name": "red", "cells": [[0, 0]], "duration_s": 600}
    keys = {"fleet/release": ("secret", "id"), "fleet/check": ("secret", "cells")}.get(method, usual)
    return {"jsonrpc": "2.0", "id": 7, "method": method, "params": {key: usual[key] for key in keys} | params}


def test_it_decides_as_a_plain_list_of_claims_would(bench):
    dice, held, answers = random.Random(1), {}, []
    for number in range(1500):
        bench.now_s += dice.choice((0, 0, 1))
        held = {key: it for key, it in held.items() if it[2] > bench.now_s}
        who = dice.choice("abcdef")
        if dice.random() < 0.3 and held:
            id = dice.choice(list(held))[1]
            assert bench.release(who, id) == (held.pop((who, id), None) is not None)
            continue
        cells = {(dice.randrange(-4, 4), dice.randrange(-4, 4)) for _ in range(3)}
        after_s, duration_s = dice.choice((0, dice.randrange(20))), dice.randrange(1, 20)
        start_s, end_s = bench.now_s + after_s, bench.now_s + after_s + duration_s
        others = [it for key, it in held.items() if key[0] != who and it[1] < end_s and start_s < it[2]]
        taken = cells & set().union(*(it[0] for it in others))
        assert bench.check(who, cells, start_in_s=after_s, duration_s=duration_s).free == (not taken)
        answer = bench.claim(who, str(number), cells, duration_s, after_s)
        assert (answer.granted, set(answer.taken)) == (not taken, taken)
        answers.append(answer.granted)
        if answer.granted:
            held[who, str(number)] = (cells, start_s, end_s)
    assert 200 < sum(answers) < len(answers) - 200
    bench.arbiter.save()
    bench.restart()
    assert {(who, id) for who in "abcdef" for id in bench.check(who).claims} == held.keys()


def test_a_repeat_is_the_same_claim_and_lasts_no_longer(bench):
    assert bench.claim("a", "one", [(0, 0), (0, 1)]).granted
    bench.now_s += 50
    assert bench.claim("a", "one", [(0, 1), (0, 0)]).granted
    assert bench.claim("a", "one", [(5, 5)]).code == "claim.id_used"
    assert bench.claim("b", "one", [(0, 0)]).conflicts == (p.Conflict("a", False, 10.0),)
    assert [bench.release(who, "one") for who in "baa"] == [False, True, False]


@pytest.mark.parametrize("clock_s", [0.0, 1e6])
def test_time_spent_down_does_not_count_and_a_booking_blocks_at_once(bench, clock_s):
    bench.claim("a", "now", [(0, 0)])
    bench.claim("a", "later", [(1, 1)], start_in_s=100)
    bench.arbiter.save()
    bench.now_s += 20
    bench.arbiter.save()
    assert bench.check("b", [(1, 1)]).free
    bench.now_s = clock_s
    bench.restart()
    assert bench.check("b", [(0, 0)]).conflicts == (p.Conflict("a", False, 40.0),)
    assert not bench.check("b", [(1, 1)]).free
    bench.now_s += 40
    assert bench.claim("b", "one", [(0, 0)]).granted


def test_each_cap_refuses_and_lifts(bench, monkeypatch):
    bench.restart(max_claims=41, max_per_address=40)
    assert all(bench.claim("a", str(n), [(n, 0)]).granted for n in range(p.MAX_PER_CLAIMANT))
    assert "32 claims for one claimant" in bench.claim("a", "more", [(0, 1)]).detail
    assert all(bench.claim("b", str(n), [(n, 1)]).granted for n in range(8))
    assert "40 claims from one address" in bench.claim("c", "one", [(0, 2)]).detail
    assert bench.claim("c", "one", [(0, 2)], address="there").granted
    assert "41 claims in all" in bench.claim("c", "two", [(0, 3)], address="there").detail
    bench.release("a", "0")
    monkeypatch.setattr(arbiters, "MAX_CELLS_IN_ALL", 42)
    assert "42 cells in all" in bench.claim("a", "more", [(0, 4), (0, 5), (0, 6)]).detail
    assert bench.claim("a", "more", [(0, 4), (0, 5)]).granted


@pytest.mark.parametrize(
    ("body", "code", "said"),
    [
        (b"", -32700, "not JSON"),
        (b'{"jsonrpc": "2.0", "method": "\xff"}', -32700, "not JSON"),
        (b"[" * 60000, -32700, "not JSON"),
        (b"[]", -32600, "1 to 32"),
        ([rpc()] * 33, -32600, "1 to 32"),
        (rpc() | {"jsonrpc": "1.0"}, -32600, "jsonrpc"),
        (rpc("fleet/clam"), -32601, "fleet/claim"),
        (rpc(cells=[]), -32602, "cells"),
        (rpc(cells=[[n, 0] for n in range(1025)]), -32602, "1024"),
        (rpc(cells=[[0.5, 0]]), -32602, "cells"),
        (rpc(duration_s=901), -32602, "900"),
        (rpc(start_in_s=121), -32602, "120"),
        (rpc(secret="short"), -32602, "secret"),
        (rpc(name="a\x1b[2J"), -32602, "name"),
        (rpc(duration=5), -32602, "duration"),
    ],
    ids=lambda it: str(it)[:20],
)
def test_bad_input_is_named_and_claims_nothing(bench, body, code, said):
    error = bench.post(body)["error"]
    assert (error["code"], said in error["message"], len(bench.arbiter)) == (code, True, 0)


def test_batches_and_notifications(bench):
    notification = {key: value for key, value in rpc().items() if key != "id"}
    assert bench.post(notification) is None
    check, junk = bench.post([notification, rpc("fleet/check"), 5])
    assert (check["id"], check["result"].claims, junk["error"]["code"]) == (7, ("one",), -32600)


def test_nothing_is_granted_that_the_disk_did_not_take(bench):
    server = Server(bench.arbiter)
    bench.store._db.execute("PRAGMA query_only = ON")
    assert [bench.post(rpc(), server)["error"]["code"] for _ in range(2)] == [-32603] * 2
    assert server.leaving.is_set()


def test_a_file_that_is_not_this_arbiters_is_refused_and_kept(bench, tmp_path):
    with pytest.raises(SetupError, match="in use by another arbiter"):
        Store(bench.path)
    bench.store._db.execute("PRAGMA user_version = 2")
    with pytest.raises(SetupError, match="has format 2"):
        bench.restart()
    (tmp_path / "notes").write_text("words " * 100)
    with closing(sqlite3.connect(tmp_path / "other")) as other:
        other.execute("CREATE TABLE things (name)")
    for name, said in (("notes", "not a database"), ("other", "another program's")):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(SetupError, match=said):
            Store(tmp_path / name)
        assert (tmp_path / name).read_bytes() == before


def test_a_real_arbiter_has_a_grant_on_disk_when_it_answers(tmp_path):
    def post(body, **headers):
        request = urllib.request.Request(arbiter.url, json.dumps(body).encode(), headers)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as error:
            with error:
                return error.code

    with ArbiterProcess(tmp_path) as arbiter:
        assert post(rpc(), Origin="http://page.example") == 403
        assert post(rpc(name="x" * 70000)) == 413
        assert post(rpc()) == {"jsonrpc": "2.0", "id": 7, "result": {"granted": True}}
    assert not any(b"s" * 16 in path.read_bytes() for path in tmp_path.iterdir())
    with closing(Store(arbiter.database)) as store:
        assert [(it.name, it.id, it.cells) for it in store.claims] == [("red", "one", ((0, 0),))]
