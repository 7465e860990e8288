"""New grants for a running daemon."""

import json
import os
import signal
from pathlib import Path

import msgspec
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from robotd.audit.reading import entries
from robotd.audit.verify import verify
from robotd.client import Client, NotAllowed
from robotd.control.state import Inputs, State
from robotd.control.tick import Tick
from robotd.envelope.capsule import grant_from_capsule
from robotd.trail import events as ev
from robotd.trail.writer import Trail
from sim.harness.daemon import running, wait_for
from sim.harness.files import capsule
from tests.guardian.service.rigs import robotd
from tests.guardian.stopping.rigs import assert_holds, enabled, moving


def offer(robot, grant):
    robot._apply(Inputs(robot.now_s, ceiling=grant_from_capsule(grant, "new")))


def test_control_brakes_every_limb_under_a_ceiling_that_covers_none():
    robot = moving()
    offer(robot, {"version": 1, "actuation": {"skills": []}})
    late = robot.begin("head_to", 0, 0)
    for motion in (*robot.motions, late):
        assert robot.wait(motion, 2).code == "grant.reloaded"
    robot.run(0.2)
    assert_holds(robot)
    assert robot.state.latch.state == "enabled"
    # These are planned and sent under the old grant, as by a gateway that was never told.
    assert robot.do("drive_to", 1.25, 1.0).code == "grant.limb"
    assert robot.do("arm_to_point", "left", 0.25, 0.1, 0.2).code == "grant.limb"


def test_control_takes_a_wider_ceiling_too_and_a_recorded_state_carries_it():
    robot = enabled(ceiling=capsule(base_mps=0.05))
    offer(robot, capsule(base_mps=0.2))
    robot.tick = Tick(robot.robot)
    robot.state = msgspec.msgpack.decode(msgspec.msgpack.encode(robot.state), type=State)
    robot.begin("drive_to", 2.5, 1.0, grant=grant_from_capsule(capsule(), "wide"))
    robot.run(2)
    assert 0.1 < robot.rig.truth()["base"]["speed_mps"] < 0.21


def test_later_files_of_the_trail_open_with_the_new_ceiling(tmp_path):
    old, new = (grant_from_capsule(capsule(), name) for name in ("old", "new"))
    trail = Trail(tmp_path, Ed25519PrivateKey.generate(), enabled().robot.body, old, file_bytes=1)
    trail.reloaded(new, None)
    trail.append(ev.StateChanged("enabled"))
    assert trail.close(30)
    events = [entry.event for entry in entries(tmp_path)]
    names = [event.ceiling.name for event in events if isinstance(event, ev.Segment | ev.Reloaded)]
    assert (names[0], names[-2:]) == ("old", ["new", "new"])


def top_speed(client):
    return client.read_grant()["bases"]["base"]["max_speed_mps"]


@pytest.mark.realtime
def test_a_reload_from_the_owners_side(tmp_path):
    options = {"ceiling": capsule(base_mps=0.05), "local": capsule()}
    with running(tmp_path, {"physics": False}, **options) as daemon:
        config = daemon.config_path

        def reload(ceiling, *flags):
            (tmp_path / "ceiling.json").write_text(json.dumps(ceiling))
            return robotd("reload", "--config", config, *flags)

        def reaches(speed_mps):
            daemon.client.set_pose(1, 1, 0)
            job = daemon.client.job(daemon.client.move_base(3.5, 1.0, wait=False).check())
            wait_for("that speed", lambda: daemon.sim.truth()["base"]["speed_mps"] > speed_mps)
            return job

        local = Client(daemon.url)
        holder = Client(daemon.url, daemon.client.issue_token("guest", capsule(), ttl_s=600).token)
        pids, job = daemon.pids(), reaches(0.03)
        (tmp_path / "local.json").write_text(json.dumps(capsule(base_mps=0.1)))
        status, said = reload(capsule(base_mps=0.2))
        assert (status, "Reloaded" in said, "restart" in said) == (0, True, False)
        ended = job.wait(10)
        assert (ended.outcome, ended.code) == ("killed", "grant.reloaded")
        assert [top_speed(client) for client in (daemon.client, holder, local)] == [0.2, 0.2, 0.1]
        assert (daemon.pids(), daemon.client.health().state) == (pids, "enabled")
        reaches(0.12).cancel()

        status, said = reload({"version": 1, "actuation": {"skils": []}})
        assert (status, "skils" in said, "old grants stay" in said) == (2, True, True)
        for child in ("control", "gateway"):
            os.kill(pids[child], signal.SIGKILL)
            wait_for("its successor", lambda c=child: daemon.pids()[c] not in (None, pids[c]))
        daemon.recover()
        assert top_speed(daemon.client) == 0.2
        reaches(0.12)

        daemon.client.estop()
        text = config.read_text().replace('local_grant = "local.json"', "rate_hz = 50")
        config.write_text(text)
        status, said = reload(capsule(base_mps=0.07), "--json")
        assert (status, json.loads(said)["needs_restart"]) == (0, ["rate_hz"])
        assert daemon.await_state("stopped")["cause"]["code"] == "estop"
        with pytest.raises(NotAllowed):
            Client(daemon.url).read_grant()

        configs = [
            fd
            for fd in Path(f"/proc/{daemon.pids()['gateway']}/fd").iterdir()
            if fd.exists() and "robotd-config" in str(fd.readlink())
        ]
        with pytest.raises(PermissionError), configs[0].open("r+b", buffering=0) as file:
            file.write(b"x")

    trail = daemon.state_dir / "trail"
    reloads = [entry.event for entry in entries(trail) if isinstance(entry.event, ev.Reloaded)]
    assert [event.ceiling.base.max_speed_mps for event in reloads] == [0.2, 0.07]
    verdict = verify(trail)
    assert verdict.ok, verdict
    status, said = robotd("reload", "--config", config)
    assert (status, "No daemon is running" in said) == (1, True)
