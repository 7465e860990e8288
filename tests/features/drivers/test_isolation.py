"""A fault in one listener, driver or service keeps no stop from another."""

import asyncio
from unittest.mock import AsyncMock, Mock

from robotd.common.listeners import Listeners
from robotd.features.drivers.feature import DriversFeature
from robotd.features.drivers.service import DriverHost
from robotd.gateway.assembly import Gateway
from tests.gateway.test_link import in_loop, snapshot, wires  # noqa: F401


def host_of(**devices):
    host = DriverHost(Mock(secrets=(), buses={}, table=lambda *_: {}), lambda: None, Mock(), Mock())
    host.devices = devices
    return host


def device(fault=None):
    confirmed = asyncio.get_running_loop().create_future()
    confirmed.set_result(True)
    return Mock(stop=Mock(return_value=confirmed, side_effect=fault), close=AsyncMock(side_effect=fault))


@in_loop
async def test_the_drivers_are_stopped_though_a_state_listener_raises(wires):  # noqa: F811
    link, lamp = wires.open(), device()
    link.watch(Mock(side_effect=RuntimeError))
    link.watch(host_of(lamp=lamp).observe)
    wires.say(snapshot(state="stopped"))
    link.read()
    lamp.stop.assert_called_once_with("estop")


@in_loop
async def test_a_driver_whose_stop_raises_is_unconfirmed_and_the_next_is_stopped():
    stops = host_of(broken=device(RuntimeError), lamp=device()).estop()
    assert {name: stop.result() for name, stop in stops.items()} == {"broken": False, "lamp": True}


@in_loop
async def test_the_drivers_are_closed_though_the_arbiter_and_one_of_them_fail():
    drivers, lamp = DriversFeature(Mock()), device()
    drivers.host = host_of(broken=device(RuntimeError), lamp=lamp)
    await Gateway.close_features(Mock(features=[device(RuntimeError), drivers]))
    lamp.close.assert_awaited_once()


def test_listeners_that_stop_something_run_first():
    listeners, order = Listeners(), []
    listeners.add(lambda _: order.append("record"))
    listeners.add(lambda _: order.append("stop"), stops=True)
    listeners.tell(None)
    assert order == ["stop", "record"]
