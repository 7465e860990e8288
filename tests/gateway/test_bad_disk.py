"""A state folder that fails leaves a robot that stops, and does not move."""

import asyncio
import errno
import os
import subprocess
import threading
import time
from contextlib import suppress

import pytest
from msgspec.structs import replace

from campaigns.authority_bench import Bench
from robotd.audit.reading import entries
from robotd.audit.verify import verify
from robotd.authority import store
from robotd.client import Client, Conflict
from robotd.envelope.grant import Budget
from robotd.trail import events as ev
from sim.demos import watch
from sim.harness.daemon import wait_for

pytestmark = pytest.mark.realtime


@pytest.fixture
def small_disk(tmp_path):
    (folder := tmp_path / "state" / "trail").mkdir(parents=True)
    mount = ["mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", folder]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a small tmpfs needs root")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_with_the_trail_full_nothing_starts_and_everything_stops(launch, small_disk):
    with launch(state_dir=small_disk.parent) as daemon:
        operator, sim = daemon.client, daemon.sim
        issued = operator.issue_token("agent", "household", 600)
        with Client(daemon.url, issued.token) as agent:
            drive = operator.job(agent.move_base(3.5, 1, speed=0.03, wait=False))
        turn = operator.job(operator.move_head(70, 0, speed=1, wait=False))
        with suppress(OSError):
            (small_disk / "filler").write_bytes(bytes(1 << 20))
        wait_for("its last page to fill", lambda: operator.set_gripper(50).code == "trail.unwritable")
        assert "No space" in operator.state()["records"]["trail_failure"]
        with pytest.raises(Conflict, match=r"trail\.unwritable"):
            operator.issue_token("late", "observer", 60)

        with pytest.raises(Conflict, match="revocation is in force"):
            operator.revoke_token(issued.id)
        assert drive.wait(20).code == "token.revoked"
        assert operator.stop_motion() and turn.wait(20).outcome == "killed"
        watch.await_rest(sim)
        result, _, speeds = watch.without_motion(sim, lambda: operator.set_base_velocity(0.1))
        assert (result.outcome, result.code, speeds) == ("denied", "trail.unwritable", 0)
        assert operator.estop() == "stopped"

        (small_disk / "filler").unlink()
        daemon.recover()
        wait_for("the trail to resume", lambda: operator.move_head(0, 0))

        daemon.end()
        (daemon.state_dir / "robot.key").write_text("damaged")
        daemon.start()
        daemon.recover()
        assert daemon.client.move_head(9, 0).code == "trail.unwritable"
        assert daemon.client.estop() == "stopped"
    verdict = verify(small_disk)
    assert (verdict.ok, verdict.lost, verdict.actions > 2) == (True, 0, True)


@pytest.mark.parametrize(
    ("meanwhile", "code"), [(None, None), ("stop", "motion.cancelled"), ("revoke", "token.revoked")]
)
def test_a_motion_waits_for_its_decision_and_a_stop_does_not(tmp_path, monkeypatch, meanwhile, code):
    syncing, answered, sync = threading.Event(), threading.Event(), os.fdatasync

    def stalled(descriptor):
        syncing.set()
        answered.wait(20)
        sync(descriptor)

    async def scene():
        bench = Bench(tmp_path)
        issued = await bench.issue()
        await bench.dispatch.written()
        monkeypatch.setattr(os, "fdatasync", stalled)
        call = asyncio.create_task(bench.call(issued.token, "move_head", {"pan": 9, "tilt": 0}))
        while not (syncing.is_set() and bench.log.authority.leases.listing()):
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.05)
        if meanwhile == "stop":
            assert (await bench.call(issued.token, "stop_motion", {}))["outcome"] == "reached"
        elif meanwhile == "revoke":
            await bench.log.authority.tokens.revoke(bench.operator, issued.id)
        assert (bench.control.started, call.done()) == (0, False)
        answered.set()
        assert ((await call).get("code"), bench.control.started) == (code, int(code is None))
        assert bench.log.authority.budgets.spent(issued.id).commands == int(code is None)
        bench.log.close()

    asyncio.run(scene())


def on_the_bench(folder, scene, **budget):
    """Plays `scene(bench, issued)` through the dispatch, and gives the events of its trail."""

    async def play():
        bench = Bench(folder)
        grant = replace(bench.grant, budget=Budget(**budget))
        await scene(bench, await bench.log.authority.tokens.issue(bench.operator, "agent", grant, 600))
        bench.log.close()

    asyncio.run(play())
    return [entry.event for entry in entries(folder)]


def test_a_stream_command_replaced_while_it_waits_for_the_disk_still_pays_for_its_successor(tmp_path):
    async def scene(bench, issued):
        both = [bench.call(issued.token, "set_base_velocity", {"vx": 0.1}) for _ in range(2)]
        assert [reply.get("code") for reply in await asyncio.gather(*both)] == ["motion.replaced", None]
        assert bench.log.authority.budgets.spent(issued.id).commands == 1

    on_the_bench(tmp_path, scene, max_commands=5)


@pytest.mark.parametrize("full", [False, True])
def test_a_decision_is_written_beside_its_spending_and_the_motion_waits_for_both(tmp_path, monkeypatch, full):
    answered, commit = threading.Event(), store._File.commit

    def stalled(*arguments):
        answered.wait(20)
        if full:
            raise OSError(errno.ENOSPC, "No space left on device")
        commit(*arguments)

    async def scene(bench, issued):
        monkeypatch.setattr(store._File, "commit", stalled)
        call = asyncio.create_task(bench.call(issued.token, "move_head", {"pan": 9, "tilt": 0}))
        await bench.dispatch.written()
        while not (call.done() or any(isinstance(it.event, ev.Decision) for it in entries(tmp_path))):
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.05)
        assert (bench.control.started, call.done()) == (0, False)
        answered.set()
        again = bench.call(issued.token, "move_head", {"pan": 9, "tilt": 0})
        assert [(await it).get("code") for it in (call, again)] == ["authority.unsaved" if full else None] * 2
        assert bench.control.started == (0 if full else 2)

    events = on_the_bench(tmp_path, scene, max_commands=5)
    # Once the store is known to fail, a call is a refusal, and those are rationed.
    assert sum(isinstance(event, ev.Decision) for event in events) == (1 if full else 2)


def test_a_request_whose_caller_hangs_up_before_any_decision_is_recorded(tmp_path):
    async def scene(bench, issued):
        call = asyncio.create_task(bench.call(issued.token, "set_gripper", {"position": 40}))
        await asyncio.sleep(0)
        call.cancel()
        await asyncio.wait([call])

    refused = [event for event in on_the_bench(tmp_path, scene) if isinstance(event, ev.Refused)]
    assert [(it.skill, it.code, it.args["position"]) for it in refused] == [
        ("set_gripper", "caller.gone", 40)
    ]


@pytest.mark.parametrize(
    ("skill", "arguments"), [("set_base_velocity", {"vx": 0.1}), ("apply_action", {"action": {"x.vel": 0.1}})]
)
def test_a_drive_frame_that_outlives_its_deadline_on_a_slow_disk_never_sets_off(
    tmp_path, monkeypatch, skill, arguments
):
    async def scene(bench, issued):
        monkeypatch.setattr(os, "fdatasync", lambda _: time.sleep(0.3))
        reply = await bench.call(issued.token, skill, arguments)
        assert (reply.get("code"), bench.control.started) == ("stream.late", 0)
        assert bench.log.authority.budgets.spent(issued.id).commands == 0

    on_the_bench(tmp_path, scene, max_commands=5)
