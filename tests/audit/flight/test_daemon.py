import os
import signal
import time
import zlib

import pytest

from robotd.audit.flight.read import open_recording
from robotd.client import Client
from sim.harness.daemon import running, wait_for
from tests.audit.flight.kit import channels, run_json

pytestmark = pytest.mark.realtime

WORLD = {"physics": False}


def drive(daemon):
    def rolling():
        daemon.client.set_base_velocity(vx=0.1)
        return daemon.sim.truth()["base"]["speed_mps"] > 0.08

    wait_for("the base to roll", rolling)


def recordings(daemon, count):
    folder = daemon.state_dir / "flight"
    wait_for(f"{count} recordings", lambda: len(list(folder.glob("0*.mcap"))) >= count, 90)
    return sorted(folder.iterdir())


def check(path, code):
    """It replays exactly, and shows the base rolling before the stop."""
    status, report = run_json(path)
    assert (status, report["recording"]["code"]) == (0, code), report["replay"]
    assert path.name.endswith(f"Z-{code}.mcap") and path.stat().st_mode & 0o777 == 0o600
    servos = channels(path, validate_every=40)["/servos"]
    assert any(rows.get("base_left_wheel", {}).get("speed_dps") for at_s, rows in servos if at_s < 0)
    return report


def test_each_stop_is_recorded_once_whoever_dies(tmp_path):
    with running(tmp_path, WORLD) as daemon:
        drive(daemon)
        with Client(daemon.url) as stranger:
            until_s = time.monotonic() + 2.5
            while time.monotonic() < until_s:
                stranger.estop()
        for victim in ("control", "gateway"):
            recordings(daemon, 1 + (victim == "gateway"))
            daemon.recover()
            pid = daemon.pids()[victim]
            drive(daemon)
            os.kill(pid, signal.SIGKILL)
            daemon.await_state("stopped")
        flooded, control, gateway = recordings(daemon, 3)
    assert check(flooded, "estop")["to_s"] > 1.5
    (gap,) = [event for event in check(control, "control.died")["events"] if event["kind"] == "gap"]
    assert gap["time_s"] > 0
    check(gateway, "gateway.died")
    assert "not recorded" not in daemon.log()
    recording = open_recording(flooded)
    assert daemon.token not in repr(recording.events)
    assert daemon.token.encode() not in flooded.read_bytes() + zlib.decompress(recording.packed_tape)


def test_a_disk_that_fails_only_logs_and_the_guardians_death_is_still_recorded(tmp_path):
    with running(tmp_path, WORLD) as daemon:
        (daemon.state_dir / "flight").write_text("in the way")
        pids = daemon.pids()
        daemon.client.estop()
        wait_for("the warning", lambda: "A stop was not recorded in" in daemon.log(), 90)
        (daemon.state_dir / "flight").unlink()
        daemon.recover()
        assert daemon.pids() == pids
        drive(daemon)
        os.kill(pids["guardian"], signal.SIGKILL)
        (path,) = recordings(daemon, 1)
    code = open_recording(path).about.code
    assert code.startswith("guardian.")
    check(path, code)
