"""The charger driver in its own process, between a lockstep arm and the OCPP charge point."""

import asyncio
import os
import signal
import ssl
import tomllib
from contextlib import asynccontextmanager, contextmanager
from types import SimpleNamespace

import pytest
from msgspec.structs import replace
from websockets.exceptions import InvalidStatus
from websockets.headers import build_authorization_basic
from websockets.sync.client import connect

from robotd.audit.verify import verify
from robotd.authority.keys import robot_key
from robotd.common.errors import SetupError
from robotd.common.tls import make_certificate
from robotd.driver import Call, Refused
from robotd.features.drivers.feature import DriversFeature
from robotd.features.drivers.shipped.charger.connector import DOUBT_S, Connector
from robotd.features.drivers.shipped.charger.driver import Charger
from robotd.gateway.catalog import built_in_routes
from robotd.gateway.http.exchange import Exchange
from sim.demos import run
from sim.demos.depot import ASKED_N, GRANTED_N
from sim.harness.daemon import wait_for
from sim.harness.depot import CHARGE_POINT, SCENE, SEATED_M, Depot, grant
from sim.harness.drivers import driving, until
from sim.harness.gauges import steady
from sim.harness.lockstep import Lockstep

pytestmark = pytest.mark.realtime


@asynccontextmanager
async def parked(folder, force_n=15):
    depot = Depot(folder)
    async with driving(folder, depot.table, grant(force_n=force_n), "xlerobot", scene=SCENE) as gateway:
        with depot.charge_point(gateway.robot.rig.world.pilot) as charger:
            await until("the charge point", lambda: charger.online)
            yield gateway, charger


def verdict(reply):
    return reply.get("outcome"), reply.get("code")


async def restart(gateway):
    def status():
        return gateway.state()["drivers"]["charger"]

    before = status()
    os.kill(before.pid, signal.SIGKILL)
    await until("a new driver", lambda: status().restarts > before.restarts and status().state == "ready")


def test_power_flows_only_through_a_seated_plug_and_no_live_one_is_pulled(tmp_path):
    async def story():
        async with parked(tmp_path) as (gateway, charger):
            call, world = gateway.call, gateway.robot.rig.world
            assert verdict(await call("start_charging")) == ("denied", "charger.unseated")
            inlet = await call("read_inlet")
            assert inlet == {"x": 0.25, "y": 0, "z": 0.15, "rx": 0, "ry": 0, "rz": 0, "arm": "left"}

            # A miss, with less force than the grant's: control holds the arm to that.
            world.shift_inlet((0, 0.03, 0))
            forces = []
            gateway.robot.watchers.append(
                lambda *_: forces.append(world.truth()["arms"]["left"]["contact_n"])
            )
            assert verdict(await call("connect_charger", force=5)) == ("stalled", "charger.unseated")
            assert max(forces) > 2 and steady(forces, 0.01) <= 1.2 * 5
            assert (forces[-1], charger.events) == (0, [])
            gateway.robot.watchers.clear()
            world.shift_inlet((0, 0, 0))

            first = await call("connect_charger", force=99)
            assert (first["outcome"], first["clamped"]["force"]["applied"]) == ("reached", 15)
            assert first["transaction_id"] == charger.transaction_id == 1
            assert (await call("connect_charger"))["transaction_id"] == 1

            # The sidecar's routes give a caller nothing that its grant does not.
            watcher = replace(gateway.caller, grant=gateway.robot.narrow(grant("read_charger")))
            asking = Exchange(gateway, SimpleNamespace(path=""), watcher, "", {})
            served = gateway.routes[len(built_in_routes()) :]
            assert [(await route.handler(asking)).status for route in served] == [200, 403, 403]
            assert not any(route.path.startswith("/v1/") for route in built_in_routes())

            # The link is lost, and then the driver too. The plug stays in, and so does the order to stop.
            charger.quirks.add("offline")
            await until("the link to drop", lambda: not charger.online)
            for _ in range(2):
                assert verdict(await call("disconnect_charger")) == ("stalled", "charger.offline")
                assert verdict(await call("move_arm", x=0.25, y=0, z=0.15)) == ("denied", "limb.held")
                assert verdict(await call("move_base", x=0.8, y=1)) == ("denied", "limb.held")
                assert (world.pilot(), charger.live) == (True, True)
                if not gateway.state()["drivers"]["charger"].restarts:
                    await restart(gateway)
            assert gateway.state()["drivers"]["charger"].unconfirmed
            charger.quirks.clear()
            await until("the stop", lambda: charger.transaction_id is None)
            await until(
                "the hold to end unasked",
                lambda: not gateway.catalog.feature(DriversFeature).host.holder("base"),
            )

            # A card at the reader is not the grant.
            charger.start_locally("card")
            await until("its refusal", lambda: len(charger.events) == 4 and charger.transaction_id is None)

            # With no record at all, the transaction's id comes from a meter reading.
            assert (await call("start_charging"))["transaction_id"] == 3
            (tmp_path / "state/drivers/charger/transactions.json").unlink()
            await restart(gateway)
            await until("the stop", lambda: charger.transaction_id is None)

            charger.quirks.add("no_trigger")
            assert (await call("start_charging"))["transaction_id"] == 4
            assert verdict(await call("disconnect_charger")) == ("reached", None)
            assert (world.pilot(), charger.events) == (False, ["on", "off"] * 4)

            charger.quirks.clear()
            assert (await call("connect_charger"))["transaction_id"] == 5
            gateway.robot.estop()
            gateway.link.publish()
            await until("the e-stop", lambda: not charger.live)
            gateway.robot.run(0.5)
            assert (world.pilot(), charger.events) == (True, ["on", "off"] * 5)

    asyncio.run(story())
    verified = verify(tmp_path / "state" / "trail", robot_key(tmp_path / "state").public_key())
    assert verified.ok, verified


def test_an_unclamped_miss_presses_harder_than_the_demo_allows(tmp_path):
    async def story():
        async with parked(tmp_path, ASKED_N) as (gateway, _):
            world, forces = gateway.robot.rig.world, []
            world.shift_inlet((0, 0.03, 0))
            gateway.robot.watchers.append(
                lambda *_: forces.append(world.truth()["arms"]["left"]["contact_n"])
            )
            assert "clamped" not in await gateway.call("connect_charger", force=ASKED_N)
            assert steady(forces, 0.01) > GRANTED_N

    asyncio.run(story())


def test_a_driver_that_has_never_opened_holds_the_limbs(tmp_path):
    async def story():
        depot = Depot(tmp_path)
        (tmp_path / "charger.password").write_text("")
        async with driving(tmp_path, depot.table, grant(), "xlerobot", scene=SCENE) as gateway:
            assert gateway.state()["drivers"]["charger"].state == "failed"
            assert verdict(await gateway.call("move_arm", x=0.25, y=0, z=0.15)) == ("denied", "limb.held")
            assert verdict(await gateway.call("move_base", x=0.8, y=1)) == ("denied", "limb.held")

    asyncio.run(story())


def test_a_hold_that_begins_between_calls_brakes_a_drive(tmp_path):
    async def story():
        depot = Depot(tmp_path)
        async with driving(tmp_path, depot.table, grant(), "xlerobot", scene=SCENE) as gateway:
            link, holder = gateway.link, gateway.catalog.feature(DriversFeature).host.holder
            tick, frozen = link._tick, asyncio.Event()

            async def once_held():
                frozen.set()
                await until("the hold", lambda: holder("base"))
                await tick()

            link._tick = once_held
            drive = asyncio.create_task(gateway.call("move_base", x=0.5, y=1))
            await frozen.wait()
            with depot.charge_point(lambda: True) as charger:
                await until("the charge point", lambda: charger.online)  # its plug is in, and then it leaves
            assert verdict(await drive) == ("killed", "limb.held")
            assert (await gateway.call("move_base", gateway.operator, x=1.1, y=1))["outcome"] == "reached"

    asyncio.run(story())


def test_the_demo_holds(capsys):
    assert run("depot") == 0, capsys.readouterr().out


@contextmanager
def opened(folder, mock=False, **more):
    """The driver in this process, with no arm."""
    depot, driver = Depot(folder), Charger()
    config = tomllib.loads(depot.table)["drivers"]["charger"]["config"] | {"password": depot.password}
    defaults = {"host": "127.0.0.1", "connector_id": 1, "reply_s": 10, "arm": "left", "standoff_m": 0.05}
    driver.config, driver.mock, driver.folder = defaults | config | more, mock, folder
    driver.open()
    try:
        yield driver, depot
    finally:
        driver.close()


class SeatedArm(Call):
    def step(self, skill, /, **args):
        assert skill == "read_arm_pose", "the arm must not move"
        return dict(zip("xyz", SEATED_M, strict=True), pitch=0)


def test_a_charge_point_that_says_yes_and_does_nothing_keeps_the_plug_in(tmp_path):
    with opened(tmp_path) as (driver, depot), depot.charge_point(lambda: True) as charger:
        wait_for("the charge point", lambda: charger.online)
        call = SeatedArm("", {"id_tag": "test"})

        def hurried(skill):
            """Only what never comes is waited for briefly."""
            status, driver._status = driver._status, lambda _: charger.status
            require, driver._require_seated = driver._require_seated, lambda _: None
            driver.config["reply_s"] = 0.1
            outcome = skill(call)
            driver._status, driver._require_seated, driver.config["reply_s"] = status, require, 10
            return outcome.code, outcome.fields

        charger.quirks = {"ignores_start"}
        assert hurried(driver.start_charging) == ("charger.unstarted", {})
        assert hurried(driver.disconnect_charger) == ("charger.live", {})
        charger.quirks = {"ignores_stop"}
        assert driver.start_charging(call).outcome == "reached"
        assert hurried(driver.disconnect_charger) == ("charger.live", {})
        assert (driver.holding(), charger.events) == (("left_arm", "base"), ["on"])


def test_only_the_charge_point_with_its_password_gets_in_over_tls_too(tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    make_certificate(certificate, key, ["127.0.0.1"])
    trusting = ssl.create_default_context(cafile=certificate)
    with opened(tmp_path, tls=key.read_text() + certificate.read_text()) as (_, depot):

        def dial(name, password):
            headers = {"Authorization": build_authorization_basic(name, password)} if password else {}
            url = f"{depot.url.replace('ws', 'wss')}/ocpp/{name}"
            with connect(url, ssl=trusting, subprotocols=["ocpp1.6"], additional_headers=headers, proxy=None):
                pass

        for wrong in ((CHARGE_POINT, "wrong"), ("other", depot.password), (CHARGE_POINT, None)):
            with pytest.raises(InvalidStatus, match="401"):
                dial(*wrong)
        dial(CHARGE_POINT, depot.password)


@pytest.mark.parametrize("bad", [{"password": "short"}, {"charge_point": "a/b"}, {"tls": "no key"}])
def test_a_bad_config_is_named(tmp_path, bad):
    with pytest.raises(Refused, match=f"`{next(iter(bad))}`"), opened(tmp_path, **bad):
        pass


def test_two_chargers_have_a_route_each_and_may_not_share_an_id(tmp_path):
    table = Depot(tmp_path).table
    second = '[drivers.spare]\nsource = "charger"\nprefix = "spare_"' + table.replace(".charger.", ".spare.")
    with pytest.raises(SetupError, match=r"`drivers\.charger` and `drivers\.spare` have the same"):
        Lockstep("so101", extra=table + second, physics=False)
    config = Lockstep("so101", extra=table + second.replace(CHARGE_POINT, "yard"), physics=False).config
    stops = [
        route.path
        for route in DriversFeature(config).configured_routes()
        if route.path.startswith("/v1/chargers/")
    ][1::2]
    assert stops == [f"/v1/chargers/{CHARGE_POINT}/stop", "/v1/chargers/yard/stop"]


def test_the_mock_charges_without_a_step(tmp_path):
    with opened(tmp_path, mock=True) as (driver, _):
        call = Call("", {"force": 10})
        driver.check_connect_charger(call)
        assert driver.connect_charger(call).fields["transaction_id"] == 1
        assert driver.disconnect_charger(call).outcome == "reached"
        assert driver.read_charger(call)["status"] == "Available"
    assert not (tmp_path / "transactions.json").exists()


@pytest.mark.parametrize(
    ("statuses", "held"),
    [
        ([], False),
        (["Available", "Faulted"], False),
        (["Charging", "Finishing", "Available", None], False),
        (["Charging", "Finishing"], False),
        (["Charging", None], True),
        (["Charging", "Faulted"], True),
        (["Charging", "Unavailable", None], True),
        (["Preparing", None], True),
    ],
)
def test_a_plug_is_held_until_the_charge_point_says_that_it_is_dead(tmp_path, statuses, held):
    """None is a restart, after which the charge point has not dialled in."""
    connector = Connector(1, tmp_path / "transactions.json")
    for status in statuses:
        if status:
            connector.reported(status)
        else:
            connector = Connector(1, tmp_path / "transactions.json")
    assert connector.may_be_live() == held


def test_the_record_outlasts_a_restart_and_a_repeated_start_is_one_transaction(tmp_path):
    now_s, path = [0.0], tmp_path / "transactions.json"
    Connector(1, path).expect("robotd")
    connector = Connector(1, path, lambda: now_s[0])
    connector.reported("Preparing")
    assert connector.may_be_live()
    now_s[0] = DOUBT_S
    assert not connector.may_be_live()
    connector.expect("robotd")
    assert connector.started(2, "robotd", "noon") == (1, False)
    assert connector.started(1, "ROBOTD", "noon") == connector.started(1, "ROBOTD", "noon") == (2, True)
    connector.reported("SuspendedEV")
    connector.disowned(2)
    connector.stopped(1)
    assert Connector(1, path).transaction.id == 2
    path.write_text('{"version": 2}')
    with pytest.raises(ValueError, match="version"):
        Connector(1, path)
