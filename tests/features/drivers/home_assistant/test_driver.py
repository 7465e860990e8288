"""The driver in its real process, behind the real dispatch. `make test-home` runs these on a real house."""

import asyncio
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import replace

from robotd.audit.reading import entries
from robotd.audit.referee import Referee
from robotd.audit.verify import verify
from robotd.common.errors import Refusal
from robotd.driver import Call, Refused, Stopped
from robotd.envelope.capsule import grant_from_capsule
from robotd.features.drivers import conformance
from robotd.features.drivers.limits import Bounded, hold_measured
from robotd.features.drivers.manifest import load_manifest
from robotd.features.drivers.shipped.home_assistant.driver import HomeAssistant
from robotd.features.drivers.shipped.home_assistant.hub import Hub, Unanswered
from robotd.features.drivers.tables import SHIPPED, DriverSettings
from robotd.trail import events as ev
from sim.demos.story import Story
from sim.demos.wash import wash
from sim.harness.drivers import driving, granting
from sim.harness.files import capsule
from sim.harness.home import PRICE, ZONE

pytestmark = pytest.mark.realtime

WASHER, HEATER, GHOST = "switch.washer", "switch.heater", "switch.ghost"
CEILING = "max_price_cents_kwh"
APPLIANCES = dict.fromkeys((WASHER, GHOST, "switch.slow", "switch.unplugged"), "cycle_kwh = 1.1")
APPLIANCES[HEATER] = "cycle_kwh = 2, off_on_estop = true"
NAMED = {"entities": [*APPLIANCES, PRICE]}


def verdict(reply):
    return reply.get("outcome"), reply.get("code")


def robot(folder, house, appliances=APPLIANCES):
    tables = house.config(appliances, "confirm_s = 20")
    return driving(folder, tables, granting({"home_assistant": NAMED}), physics=False)


async def lend(gateway, ceiling=15, skills=("*",), **budget):
    grant = granting({"home_assistant": NAMED | {"max_price_cents_kwh": ceiling}}, capsule(skills), **budget)
    issued = await gateway.authority.tokens.issue(
        gateway.operator, "guest", grant_from_capsule(grant, "g"), 600
    )
    caller = gateway.authority.identify(issued.token, None)

    async def call(skill, entity=None, **more):
        return await gateway.call(skill, caller, **({"entity": entity} if entity else {}), **more)

    return call, lambda: gateway.authority.budgets.spent(issued.id).cents


def opened(house, **config):
    """In this process, to put something between a check and its action."""
    driver = HomeAssistant()
    driver.mock, appliance = False, {"cycle_kwh": 1, "off_on_estop": False}
    driver.config = {
        "url": house.url,
        "token_file": house.token_file.read_text().strip(),
        "price_entity": PRICE,
        "schedule_entities": [],
        "max_price_age_s": 7200,
        "confirm_s": 0.1,
        "appliances": dict.fromkeys((WASHER, "switch.jammed", "sensor.service_calls"), appliance),
    } | config
    driver.open()
    return driver


def start(entity=WASHER, cents=10, price=10.0):
    measured = {} if price is None else {CEILING: price}
    return Call("appliance_start", {"entity": entity}, {CEILING: 15}, cents=cents, measured=measured)


def test_the_demo_holds(tmp_path, house):
    wash(Story(), tmp_path, house)


def test_no_refusal_reaches_a_service_or_costs_anything(tmp_path, house):
    async def scene():
        async with robot(tmp_path, house) as gateway:
            (call, spent), asked = await lend(gateway), house.service_calls()
            for entity, code in (
                (GHOST, "home.unknown_entity"),
                ("switch.unplugged", "home.unavailable"),
                ("switch.freezer", "grant.name"),
                (PRICE, "home.not_appliance"),
            ):
                assert verdict(await call("appliance_start", entity)) == ("denied", code)
            assert verdict(await call("appliance_stop", "switch.freezer")) == ("denied", "grant.name")
            assert verdict(await call("read_state", "switch.freezer"))[1] == "grant.name"
            assert verdict(await call("appliance_stop", PRICE)) == ("denied", "home.not_appliance")
            assert verdict(await call("appliance_stop", WASHER, dry_run=True)) == ("accepted", None)
            assert (await call("appliance_start", WASHER, dry_run=True))["cents"] == 11
            ghost = await call("read_state", GHOST)
            assert (ghost["state"], ghost["code"], "error" in ghost) == ("", "home.unknown_entity", True)

            house.set_price("0.150001")
            dear = await call("appliance_start", WASHER)
            assert (*verdict(dear), dear["price_cents_kwh"]) == ("denied", "grant.price", 16)
            assert "next_window" not in dear
            for state, unit in (
                ("unavailable", "EUR/kWh"),
                ("nan", "EUR/kWh"),
                ("0.1", "EUR/m³"),
                ("0.1", None),
            ):
                house.set_price(state, unit)
                assert verdict(await call("appliance_start", WASHER)) == ("denied", "home.no_price")
                assert (await call("read_tariff"))["code"] == "home.no_price"
            house.request("DELETE", f"states/{PRICE}")
            assert verdict(await call("appliance_start", WASHER)) == ("denied", "home.no_price")

            observer, _ = await lend(gateway, skills=["read_state"])
            assert (await observer("read_state", WASHER))["state"] == "off"
            assert verdict(await observer("appliance_stop", WASHER)) == ("denied", "grant.skill")
            assert (house.service_calls(), spent()) == (asked, 0)
            # Home Assistant answers 200 to this one.
            assert verdict(await call("appliance_stop", GHOST)) == ("stalled", "home.unconfirmed")

    asyncio.run(scene())


def test_a_start_is_paid_once_and_a_stop_needs_no_budget_price_or_enabled_robot(tmp_path, house):
    async def scene():
        async with robot(tmp_path, house) as gateway:
            call, spent = await lend(gateway, max_money_cents=17, max_commands=3)
            house.set_price(15, "Öre/kWh")
            started = await call("appliance_start", "switch.slow")
            assert (started["outcome"], started["cents"], house.state("switch.slow")) == ("reached", 17, "on")
            house.set_price(9)
            assert verdict(await call("appliance_start", "switch.slow")) == ("reached", None)
            house.set_price("-42.5", "EUR/MWh")
            assert (await call("read_tariff"))["price_cents_kwh"] == -4
            choosy, _ = await lend(gateway, ceiling=-5)
            assert verdict(await choosy("appliance_start", WASHER)) == ("denied", "grant.price")
            assert verdict(await call("appliance_start", WASHER)) == ("reached", None)
            assert verdict(await call("appliance_start", HEATER)) == ("killed", "budget.commands")
            assert spent() == 17

            house.turn(HEATER, "on")
            house.set_price("unavailable")
            assert await gateway.estop()["home_assistant"]
            assert (house.state(HEATER), house.state(WASHER)) == ("off", "on")
            assert verdict(await call("appliance_stop", WASHER)) == ("reached", None)
            assert (house.state(WASHER), spent()) == ("off", 17)

    asyncio.run(scene())
    assert verify(tmp_path / "state").ok
    honest = list(entries(tmp_path / "state"))
    measured = [it.event.measured for it in honest if isinstance(it.event, ev.Paid)]
    assert measured == [{CEILING: 15}, {}, {CEILING: -4.25}]
    for price, codes in ((-20.0, set()), (15.01, {"grant.amount"})):
        referee = Referee()
        for it in honest:
            paid = isinstance(it.event, ev.Paid)
            referee.take(replace(it, event=replace(it.event, measured={CEILING: price})) if paid else it)
        assert {fault.code for fault in referee.violations.first} == codes
    token = house.token_file.read_bytes().strip()
    assert not any(token in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_an_estop_that_cannot_be_confirmed_says_so_and_leaves_the_rest_stoppable(tmp_path, house):
    async def scene():
        appliances = APPLIANCES | {GHOST: "cycle_kwh = 1, off_on_estop = true"}
        async with robot(tmp_path, house, appliances) as gateway:
            house.turn(HEATER, "on")
            assert not await gateway.estop()["home_assistant"]
            assert house.state(HEATER) == "off"
            assert verdict(await gateway.call("appliance_stop", entity=WASHER)) == ("reached", None)

    asyncio.run(scene())


def test_what_changes_after_the_check_is_neither_started_unpaid_nor_paid_for_twice(house):
    driver, asked = opened(house), house.service_calls()
    for price, call, code in (
        (0.11, start(), "home.changed"),
        (0.095, start(), "home.changed"),
        (-0.1, start(cents=0, price=None), "home.changed"),
        (0.2, start(cents=20, price=20), "grant.price"),
    ):
        house.set_price(price)
        with pytest.raises(Refused) as no:
            driver.appliance_start(call)
        assert no.value.code == code
    house.set_price(0.1)
    (ended := start())._end()
    with pytest.raises(Stopped):
        driver.appliance_start(ended)
    assert house.service_calls() == asked
    house.turn(WASHER, "on")
    with pytest.raises(Refused, match="changed"):
        driver.appliance_start(start())


def test_the_gateway_holds_what_a_check_measured_to_the_limit():
    manifest, bounded = load_manifest(SHIPPED / "home_assistant/driver.toml"), Bounded(limits={CEILING: -5})
    hold_measured("home", manifest, bounded, {CEILING: -6})
    for name, code in (
        (CEILING, "grant.amount"),
        ("entities", "driver.malformed"),
        ("x", "driver.malformed"),
    ):
        with pytest.raises(Refusal) as no:
            hold_measured("home", manifest, bounded, {name: -4})
        assert no.value.code == code


def test_a_stop_recalls_a_start_that_is_checked_and_not_yet_sent(house):
    driver = opened(house)
    driver.check_appliance_start(start())
    assert driver.appliance_stop(Call("appliance_stop", {"entity": WASHER})).outcome == "reached"
    with pytest.raises(Refused, match="stopped"):
        driver.appliance_start(start())
    driver.check_appliance_start(start())
    assert driver.appliance_start(start()).outcome == "reached"


@pytest.mark.parametrize("estop", [False, True])
def test_a_start_on_its_way_is_not_paid_for_again_and_does_not_outlive_a_stop(house, monkeypatch, estop):
    driver = opened(house, confirm_s=20, appliances={WASHER: {"cycle_kwh": 1, "off_on_estop": True}})
    turn, read, call, looks = Hub.turn, Hub.entity, start(), []
    monkeypatch.setattr(Hub, "turn", lambda *_: call._end())  # it is held up, and the caller hangs up
    with pytest.raises(Stopped):
        driver.appliance_start(call)
    monkeypatch.setattr(Hub, "turn", turn)
    with pytest.raises(Refused) as no:
        driver.check_appliance_start(start())
    assert no.value.code == "home.starting"

    def landing(hub, entity):
        looks.append(read(hub, entity))
        if len(looks) == 1:
            house.turn(WASHER, "on")
        return looks[-1]

    monkeypatch.setattr(Hub, "entity", landing)
    if estop:
        with suppress(Refused):  # on a stalled machine, the cut goes on by itself
            driver.stop("estop")
        assert driver._cuts[WASHER].result() is None
    else:
        assert driver.appliance_stop(Call("appliance_stop", {"entity": WASHER})).outcome == "reached"
    assert ([it.state for it in looks[:2]], house.state(WASHER)) == (["off", "on"], "off")


def test_a_flat_tariff_in_a_helper_is_never_too_old_and_a_sensor_says_what_to_do(house, monkeypatch):
    state = {"state": "0.1", "attributes": {"unit_of_measurement": "EUR/kWh"}}
    house.request("POST", "states/input_number.price", state)
    read = Hub.entity
    monkeypatch.setattr(Hub, "entity", lambda *args: read(*args)._replace(age=timedelta(days=90)))
    assert opened(house, price_entity="input_number.price").check_appliance_start(start()).cents == 10
    with pytest.raises(Refused, match="flat or two-rate"):
        opened(house).check_appliance_start(start())


def test_an_appliance_that_does_not_turn_on_is_not_reached(house):
    outcome = opened(house).appliance_start(start("switch.jammed"))
    assert (outcome.outcome, outcome.code) == ("stalled", "home.unconfirmed")


def test_a_request_whose_answer_is_lost_is_judged_by_the_state_and_not_refunded(house, monkeypatch):
    def lost(hub, entity, state):
        turn(hub, entity, state)
        raise Unanswered("home.unreachable", "It timed out.")

    driver, turn = opened(house, confirm_s=20), Hub.turn
    monkeypatch.setattr(Hub, "turn", lost)
    assert driver.appliance_start(start()).outcome == "reached"


def test_a_coming_price_may_be_listed_by_another_entity(house):
    soon = datetime.now(UTC).replace(second=0, microsecond=0) + timedelta(hours=3)
    rate = {"start": soon.isoformat(), "end": (soon + timedelta(hours=2)).isoformat(), "value_inc_vat": 0.075}
    house.request("POST", "states/event.rates", {"state": "unknown", "attributes": {"rates": [rate]}})
    house.set_price(0.3, "GBP/kWh")
    driver = opened(house, schedule_entities=["event.missing", "event.rates"])
    at = f"{(soon + timedelta(hours=1)).astimezone(ZoneInfo(ZONE)):%H:%M}"
    reading = driver.read_tariff(Call("read_tariff", {"at": at}))
    assert reading == {"price_cents_kwh": 8, "period": "scheduled", "at": at}
    with pytest.raises(Refused) as no:
        driver.check_appliance_start(start())
    assert datetime.fromisoformat(no.value.fields["next_window"]["start"]) == soon
    with pytest.raises(Refused, match="HH:MM"):
        driver.read_tariff(Call("read_tariff", {"at": "24:00"}))


def test_bad_settings_are_named(house):
    for config, words in (
        ({"token_file": "expired"}, "401"),
        ({"token_file": "two\nlines"}, "more than a token"),
        ({"url": house.url.removeprefix("http://")}, "plain address"),
        ({"url": f"{house.url}/lovelace"}, "not Home Assistant"),
        ({"price_entity": "all"}, "no entity id"),
    ):
        with pytest.raises(Refused, match=words):
            opened(house, **config)
    with pytest.raises(Refused, match="400") as no:
        opened(house).appliance_stop(Call("appliance_stop", {"entity": "sensor.service_calls"}))
    assert not isinstance(no.value, Unanswered)


@contextmanager
def answering(status, body=b"", **headers):
    paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            self.send_response_only(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield Hub(f"http://127.0.0.1:{server.server_port}", "secret"), paths
        finally:
            server.shutdown()


def test_a_redirect_is_not_followed_and_junk_is_no_state():
    with answering(307, Location="/elsewhere") as (hub, paths), pytest.raises(Refused, match="redirect"):
        hub.entity(WASHER)
    assert paths == [f"/api/states/{WASHER}"]
    for junk in (b"<html>", b"[]", b'{"state":1}', b"[" * 100_000, b"{}" + b" " * (1 << 20)):
        with answering(200, junk) as (hub, _), pytest.raises(Refused, match="`url`"):
            hub.entity(WASHER)


def test_a_states_age_is_by_the_houses_clock_and_not_the_robots():
    state = b'{"state":"1","attributes":{},"last_reported":"2001-02-03T04:00:00+00:00"}'
    with answering(200, state, Date="Sat, 03 Feb 2001 04:05:00 GMT") as (hub, _):
        assert hub.entity(PRICE).age == timedelta(minutes=5)


def test_it_passes_the_conformance_kit():
    manifest = load_manifest(SHIPPED / "home_assistant/driver.toml")
    config = {"schedule_entities": [], "max_price_age_s": 60, "confirm_s": 1, "price_entity": PRICE}
    config["appliances"] = {WASHER: {"cycle_kwh": 1, "off_on_estop": False}}
    findings = conformance.conform(
        DriverSettings("home", str(SHIPPED / "home_assistant"), manifest, config=config)
    )
    assert [finding for finding in findings if not finding.passed] == []
    assert any("appliance_stop" in finding.check for finding in findings)
