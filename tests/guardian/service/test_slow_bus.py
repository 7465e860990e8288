"""A halt that knows nothing of the robot, as at a start, on a bus that is slow to answer."""

import itertools
import os

from robotd.bus.port import open_port
from robotd.guardian import halt
from tests.guardian.stopping.test_restarts import WHEELS, assert_parked, spin_wheels


def test_a_silent_bus_is_waited_for(idle, monkeypatch):
    monkeypatch.setattr(halt, "_PATIENCE_S", 30.0)
    spin_wheels(idle.sim)
    for wheel in WHEELS:
        idle.sim.inject("mute", motor=wheel)
    rounds = itertools.count()

    def wake_late(_):
        if next(rounds) == 15:
            idle.sim.clear("mute")

    servos = [halt.Servo(wheel, "right", 9 + index, "wheel") for index, wheel in enumerate(WHEELS)]
    port = open_port("right", str(idle.sim.ports["right"]))
    try:
        assert halt.halt(halt.open_buses({"right": port}, servos), servos, (), wake_late) == []
    finally:
        os.close(port)
    assert_parked(idle.sim)
