"""The harness that the demos and `robotd sim` start a daemon with."""

import os
import signal
from types import SimpleNamespace

import pytest

from robotd.client import Conflict
from sim.harness import daemon as harness
from sim.process import SimProcess

pytestmark = pytest.mark.realtime


def test_enabling_waits_for_an_emulator_that_lost_its_core_and_for_nothing_else(tmp_path, monkeypatch):
    with (
        SimProcess(tmp_path / "servos", robot="so101", physics=False) as sim,
        harness.Daemon(tmp_path, sim, robot="so101", start_pose=None) as daemon,
    ):
        os.kill(sim.pid, signal.SIGSTOP)
        with pytest.raises(Conflict, match=r"servo\.mute"):
            daemon.enable(timeout_s=0)

        pauses = []
        sleep = harness.time.sleep

        def resume(seconds):
            pauses.append(seconds)
            os.kill(sim.pid, signal.SIGCONT)
            sleep(seconds)

        monkeypatch.setattr(harness, "time", SimpleNamespace(monotonic=harness.time.monotonic, sleep=resume))
        daemon.enable()
        assert pauses
        assert daemon.client.health().state == "enabled"

        pauses.clear()
        daemon.client.estop()
        with pytest.raises(Conflict):
            daemon.enable()
        assert not pauses
