"""The loop on adapters with a real USB latency."""

import json
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from robotd.bus import rate
from robotd.bus.port import open_port
from robotd.bus.wire import Bus, read_feedback
from robotd.client import RobotError
from robotd.control.loop import Loop
from sim.harness.bench import Bench
from sim.harness.daemon import Daemon, wait_for
from sim.process import SimProcess
from sim.rig import Rig


def test_the_rate_holds_up_to_4_ms_on_the_longest_bus_and_then_falls():
    rates = [rate.rate_for(rate.tick_s(9, ms / 1000)) for ms in (0, 4, 5, 7, 8, 16)]
    assert rates == [100, 100, 75, 75, 50, 50]


@pytest.mark.parametrize("slow", ["left", "right"])
def test_of_two_adapters_the_slow_one_is_named(tmp_path, slow):
    with Bench(tmp_path, Rig(physics=False)) as bench:
        bench.rig.buses[slow].latency_s = 0.012
        buses = {
            name: Bus(open_port(name, str(bench.ports[name])), [servo.id for servo in bus.servos])
            for name, bus in bench.rig.buses.items()
        }
        for _ in range(30):
            read_feedback(list(buses.values()))
            time.sleep(0.005)
        for bus in buses.values():
            os.close(bus.fd)
    assert f"The {slow} bus's" in Loop._too_slow(SimpleNamespace(_buses=buses, _period_s=0.01)).detail


@pytest.fixture
def sim(tmp_path):
    with SimProcess(tmp_path / "servos", physics=False) as sim:
        yield sim


@pytest.mark.realtime
@pytest.mark.parametrize(("latency_ms", "rate_hz"), [(3.5, 100), (10, 50)])
def test_the_daemon_chooses_a_rate_that_fits_and_moves(sim, tmp_path, latency_ms, rate_hz):
    sim.inject("usb_latency", seconds=latency_ms / 1000)
    with Daemon(tmp_path, sim) as daemon:
        daemon.enable()
        assert daemon.client.call("move_head", pan=10, tilt=10)["outcome"] == "reached"
        state = daemon.client.state()
        assert state["loop"]["rate_hz"] == rate_hz
        assert state["buses"]["left"]["latency_s"] >= latency_ms / 1000
        assert ("USB latency is" in daemon.log()) == (rate_hz < 100)
        reload = [sys.executable, "-m", "robotd", "reload", "--config", daemon.config_path, "--json"]
        assert json.loads(subprocess.check_output(reload))["needs_restart"] == []


@pytest.mark.realtime
def test_latency_that_appears_later_is_named_and_no_cable_is_blamed(sim, tmp_path):
    with Daemon(tmp_path, sim) as daemon:
        daemon.enable()
        for seconds, words in ((0.012, "`rate_hz = 50`"), (0.04, "over 25 ms")):
            sim.inject("usb_latency", seconds=seconds)
            wait_for(words, lambda words=words: words in str(daemon.client.state()["problem"]))
            assert daemon.client.state()["cause"]["code"] == "bus.slow"
        with pytest.raises(RobotError, match="latency"):
            daemon.client.reset()
