"""Pairing, a console's token, and the routes that the console is built on."""

import asyncio
import json
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest
from aiohttp import WSMsgType
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from robotd.audit.reading import entries
from robotd.authority.pairing import MAX_CODES, Pairing
from robotd.client import Client, NotAllowed
from robotd.common.errors import Refusal
from robotd.features.console import commands
from robotd.gateway.http import hold
from robotd.terminal.output import UsageError
from robotd.trail.events import Started
from sim.harness.daemon import wait_for


def sign_in(daemon):
    code = daemon.client.request("POST", "/pair", {})["code"]
    with Client(daemon.url) as browser:
        return browser.request("POST", "/sessions", {"code": code, "name": "phone"})["token"]


def socket_to(daemon, path, token, first="robotd"):
    url = f"ws://127.0.0.1:{daemon.port}{path}"
    return connect(url, subprotocols=[first, f"bearer.{token}"], proxy=None, max_queue=None)


def held(daemon, skill, arguments, answers=10_000):
    """The last word of a hold that is answered so many times, and then left open."""
    with socket_to(daemon, f"/hold/{skill}", daemon.token) as line:
        while "held" in (message := json.loads(line.recv(30))):
            if (answers := answers - 1) >= 0:
                line.send(json.dumps(arguments))
        return message


def test_a_code_works_once_until_it_expires_however_it_is_typed():
    now_s, shown = [0.0], []
    pairing = Pairing(lambda: now_s[0])
    pairing.listeners.add(shown.append)
    oldest, used, late, *_ = [pairing.offer(300) for _ in range(MAX_CODES + 1)]
    screen = pairing.offer(10, on_screen=True)
    pairing.redeem(f" {used.code.replace('-', ' ').replace('0', 'O').replace('1', 'L').lower()}\n")
    for wrong in (used.code, oldest.code, "", "码" * 8, late.code[:-1]):
        with pytest.raises(Refusal, match="wrong, used or out of date"):
            pairing.redeem(wrong)
    now_s[0] = 300
    with pytest.raises(Refusal):
        pairing.redeem(late.code)
    assert shown == [screen, None]


def test_the_link_leads_to_the_address_that_was_asked_for(operator, daemon):
    assert commands.offer(operator, False, None)["link"].startswith(f"{daemon.url}/#pair=")
    assert commands.offer(operator, False, "robot.home")["link"].startswith(
        f"http://robot.home:{daemon.port}/#"
    )
    assert commands.offer(operator, False, "https://[::1]:1/")["link"].startswith("https://[::1]:1/#pair=")
    with pytest.raises(UsageError):
        commands.offer(operator, False, "robot/path")


def test_a_console_is_the_operator_at_a_teleoperators_rank(daemon, operator):
    with Client(daemon.url, sign_in(daemon)) as console, Client(daemon.url, sign_in(daemon)) as other:
        (lease,) = console.request("POST", "/leases", {"limbs": ["head"], "ttl_s": 60})["leases"]
        assert lease["rank"] == "teleoperator"
        assert other.move_head(5, 0).code == "limb.busy"
        assert (operator.move_head(3, 0).outcome, console.move_head(0, 0).outcome) == ("reached",) * 2
        for path in ("/pair", "/operator/rotate"):
            with pytest.raises(NotAllowed, match="A console may not"):
                console.request("POST", path, {})

        lent = console.issue_token("guest", "observer", 60 * 86400)
        assert (operator.token(lent.id)["parent"], "ttl_s" in lent.narrowed) == (None, False)
        code = operator.request("POST", "/pair", {})["code"]
        operator.rotate_operator()
        with pytest.raises(NotAllowed, match="revoked"):
            console.state()
        with pytest.raises(NotAllowed, match="wrong, used"):
            operator.request("POST", "/sessions", {"code": code})
        assert operator.token(lent.id)["state"] == "active"


def test_the_watch_has_the_past_then_the_present_and_ends_with_its_token(daemon, operator):
    token = sign_in(daemon)
    with pytest.raises(InvalidStatus, match="401"):
        socket_to(daemon, "/watch", "wrong").__enter__()
    with socket_to(daemon, "/watch", token, first="misspelt") as feed:
        first = json.loads(feed.recv(30))
        assert set(first) == {"t", "now", "leases", "approvals", "events", "state", "features"}
        assert len(first["now"]["links"]["left"]) == 6
        caller = [event["id"] for event in first["events"] if event.get("subject") == "phone"][-1]
        operator.move_arm(9, 0, 0)

        def refusals():
            return [
                it["code"] for it in json.loads(feed.recv(30)).get("events", ()) if it["type"] == "refusal"
            ]

        assert wait_for("the refusal", refusals) == ["grant.workspace"]
        operator.revoke_token(caller.partition("#")[2])
        wait_for("it to close", lambda: feed.close_code == 1008)
    assert token not in daemon.log()


def test_a_hold_ends_with_its_answers(daemon, operator, web):
    assert held(daemon, "move_head", {"pan": 70, "tilt": 0, "speed": 2}, answers=4)["code"] == "hold.lapsed"
    assert held(daemon, "set_base_velocity", {"vx": 0.05}, answers=4)["code"] == "hold.lapsed"
    wait_for("the robot to rest", lambda: not operator.state()["busy"], 10)
    assert operator.state()["head"]["pan"] < 35

    for arguments, code in (
        ({"pan": 500, "tilt": 0}, "grant.head"),
        ({"pan": 0, "tilt": 0, "wait": False}, "request.argument"),
        ([], "request.argument"),
        ({"pan": 0, "tilt": 0}, None),
    ):
        # A stalled machine ends a hold, as it should.
        wait_for(str(code), lambda a=arguments, c=code: held(daemon, "move_head", a).get("code") == c)
    assert web("GET", "/hold/observe").refusal == (400, "request.argument")


def test_a_drive_that_is_accepted_just_as_its_hold_ends_is_stopped(monkeypatch):
    monkeypatch.setattr(hold, "ANSWER_S", 60)
    called, released = [], asyncio.Event()

    async def call(caller, skill, arguments):
        called.append(skill)
        await released.wait()
        return {"outcome": "accepted"}

    async def receive():
        if not called:
            return SimpleNamespace(type=WSMsgType.TEXT, data="{}")
        released.set()
        await asyncio.sleep(0)
        return SimpleNamespace(type=WSMsgType.CLOSE)

    exchange = Mock(parameter="set_base_velocity", **{"services.dispatch.call": call})
    assert asyncio.run(hold._while_held(exchange, AsyncMock(receive=receive))) is None
    assert called == ["set_base_velocity", "stop_motion"]


def test_files_come_under_a_strict_policy_and_only_by_name(web):
    page = web("GET", "/", who="stranger")
    policy = page.headers["Content-Security-Policy"]
    assert ("default-src 'none'" in policy, "unsafe" in policy) == (True, False)
    assert web("GET", "/", who="stranger", headers={"If-None-Match": page.headers["ETag"]}).status == 304
    for path in ("../pages.py", "%2e%2e/pages.py", "console/index.html", "three/build.sh", ""):
        assert web("GET", f"/web/{path}").refusal == (404, "route.unknown")


def test_state_gives_the_oldest_time_that_the_trail_keeps(operator, daemon):
    oldest = next(entry for entry in entries(daemon.state_dir) if isinstance(entry.event, Started))
    records = operator.state()["records"]
    assert records["oldest_at"] == pytest.approx(oldest.at, abs=5) and records["whole_since"] is None


def test_guessing_is_soon_refused_and_does_not_keep_the_owner_out(operator, web):
    def attempt(code, **more):
        return web("POST", "/sessions", {"code": code, **more}, "stranger")

    code = operator.request("POST", "/pair", {})["code"]
    assert attempt(code, name="\n").refusal == (400, "request.argument")
    assert attempt("A" * 2000).refusal == (413, "request.too_large")
    assert attempt("AAAA-AAAA").refusal == (403, "pair.wrong")
    assert (429, "rate.pairing") in [attempt("AAAA-AAAA").refusal for _ in range(8)]
    wait_for("a long wait", lambda: int(attempt("AAAA-AAAA").headers.get("Retry-After", 0)) > 4, 60)
    assert attempt(code).status == 200
    assert len(code.replace("-", "")) * 5 >= 60, "only its length now stands against guessing"
