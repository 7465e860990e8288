"""The link and the saver, on an injected clock, with the test holding control's end of real sockets."""

import asyncio
import errno
import functools
import json
import socket
import threading
import time
from contextlib import suppress

import msgspec
import pytest

from firmware_limits.latch import Cause
from robotd.dispatch.ports import Rejected
from robotd.envelope import messages as m
from robotd.gateway import saver as saving
from robotd.gateway.link import FRESH_S, SILENT_S, Link
from robotd.gateway.saver import Saver
from robotd.gateway.switches import Switches


def in_loop(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(test(*args, **kwargs))

    return run


def snapshot(time_s=0.0, state="enabled", pid=1, x=0.0, moving=False, cause=None):
    base = m.BaseView(True, 0, 0, 0, moving, 0.2, 0.8)
    pose = m.Pose(x=x, known=True)
    return m.Snapshot(time_s, state, cause, 7, True, None, (), {}, {}, 0, {}, None, base, pose, pid)


def start(link):
    return m.Start(link.next_id(), 7, "local", b"", m.HeadMove(0, 0, 1), 9.0)


def drain(sock):
    taken = []
    with suppress(BlockingIOError):
        while True:
            taken.append(sock.recv(1 << 16, socket.MSG_DONTWAIT))
    return taken


class Wires:
    def __init__(self):
        self.now = 0.0
        self.near, self.far = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.near_stop, self.far_stop = socket.socketpair(type=socket.SOCK_SEQPACKET)

    def open(self):
        self.link = Link(self.near, self.near_stop, lambda: self.now)
        self.link.open()
        return self.link

    def say(self, event):
        self.far.send(msgspec.msgpack.encode(event))

    def intents(self):
        decoded = [msgspec.msgpack.decode(data, type=m.Intent) for data in drain(self.far)]
        return [intent for intent in decoded if not isinstance(intent, m.Ping)]


@pytest.fixture
def wires():
    made = Wires()
    yield made
    for sock in (made.near, made.far, made.near_stop, made.far_stop):
        sock.close()


async def eventually(condition):
    async with asyncio.timeout(10):
        while not (value := condition()):
            await asyncio.sleep(0.005)
    return value


@in_loop
async def test_what_was_meant_for_an_earlier_gateway_is_dropped_and_old_snapshots_expire(wires):
    wires.say(snapshot())
    link = wires.open()
    assert link.fresh() is None
    wires.say(snapshot())
    assert link.fresh().state == "enabled"
    wires.now += FRESH_S * 1.01
    assert link.fresh() is None


@in_loop
async def test_a_full_socket_denies_a_motion_but_keeps_a_cancel(wires):
    link = wires.open()
    while not (answer := link.request(start(link))).done():
        pass
    assert (answer.result().outcome, answer.result().code) == ("denied", "control.busy")
    link.cancel("local", None, "motion.cancelled", "")
    assert all(isinstance(intent, m.Start) for intent in wires.intents())
    assert link.request(start(link)).done(), "a motion overtook the cancel that came before it"
    (cancel,) = await eventually(wires.intents)
    assert isinstance(cancel, m.Cancel)


@in_loop
async def test_a_flood_of_stops_is_one_stop_unless_something_could_have_undone_it(wires):
    link = wires.open()
    assert len({link.stop("estop", "") for _ in range(1000)}) == 1
    assert [json.loads(data)["code"] for data in drain(wires.far_stop)] == ["estop"]
    link.request(m.Reset(link.next_id(), 7))
    link.stop("estop", "")
    assert len(drain(wires.far_stop)) == 1


@in_loop
async def test_a_cancel_is_never_shared_across_a_new_motion(wires):
    link = wires.open()
    link.cancel("local", None, "motion.cancelled", "")
    link.cancel("local", None, "motion.cancelled", "")
    link.request(start(link))
    link.cancel("local", None, "motion.cancelled", "")
    assert [type(intent) for intent in wires.intents()] == [m.Cancel, m.Start, m.Cancel]


@in_loop
async def test_a_new_control_process_kills_the_motions_of_the_old(wires):
    link = wires.open()
    wires.say(snapshot(pid=1))
    motion, enable = link.request(start(link)), link.request(m.Enable(link.next_id(), 7))
    wires.say(snapshot(pid=2, state="stopped"))
    assert ((await motion).outcome, (await enable).outcome) == ("killed", "denied")


@in_loop
async def test_silence_kills_and_cancels_a_motion_but_a_pause_of_the_machine_does_not(wires):
    link = wires.open()
    intent = start(link)
    motion = link.request(intent)
    wires.now += 5 * SILENT_S
    wires.say(snapshot(wires.now))
    link.check_silence()
    assert not motion.done()
    wires.now += SILENT_S
    link.check_silence()
    assert (motion.result().outcome, motion.result().code) == ("killed", "control.silent")
    assert wires.intents()[-1].motion == intent.id


@in_loop
async def test_the_last_snapshot_of_a_control_that_has_exited_is_still_read(wires):
    link = wires.open()
    wires.say(snapshot(state="disabled"))
    wires.far.close()
    assert await link.until(lambda seen: seen.state == "disabled", 0)


class Disk:
    def __init__(self):
        self.writes = []
        self.full = False
        self.awake = threading.Event()
        self.awake.set()

    def __call__(self, saved):
        self.awake.wait(20)
        if self.full:
            raise OSError(errno.ENOSPC, "No space left on device")
        self.writes.append(saved)


@in_loop
async def test_a_drive_costs_two_writes_and_idling_none():
    disk = Disk()
    saver = Saver(disk, None, m.Pose())
    idle = [snapshot(x=0.0001 * (step % 2)) for step in range(20)]
    driving = [snapshot(x=0.1 * step, moving=True) for step in range(10)]
    for seen in (*idle, *driving, snapshot(x=1.0), snapshot(x=1.0001), snapshot(x=1.5)):
        saver.observe(seen)
        assert await saver.flush(10)
    assert [(saved.driving, saved.pose.x) for saved in disk.writes] == [
        (False, 0.0),
        (True, 0.0),
        (False, 1.0),
        (False, 1.5),
    ]


@in_loop
async def test_a_stop_is_saved_though_control_never_confirms_it():
    disk = Disk()
    saver = Saver(disk, None, m.Pose())
    saver.stop_requested(Cause("estop", "first"))
    saver.stop_requested(Cause("estop", "second"))
    saver.observe(snapshot(time.monotonic()))
    assert await saver.flush(10)
    assert (disk.writes[-1].state, disk.writes[-1].cause.detail) == ("stopped", "first")


@in_loop
async def test_a_full_disk_refuses_enable_and_is_retried_by_itself(wires, monkeypatch):
    monkeypatch.setattr(saving, "RETRY_S", 0.01)
    disk, link = Disk(), wires.open()
    disk.full = True
    saver = Saver(disk, None, m.Pose())
    link.watch(saver.observe)
    wires.say(snapshot(state="disabled"))
    with pytest.raises(Rejected, match="No space left") as caught:
        await Switches(link, saver, ()).enable()
    assert (caught.value.status, wires.intents()) == (409, [])
    disk.full = False
    assert (await eventually(lambda: disk.writes))[-1].state == "disabled"


@in_loop
async def test_enabled_is_on_the_disk_before_control_is_asked_and_a_hung_disk_delays_no_stop(wires):
    disk, link = Disk(), wires.open()
    disk.awake.clear()
    saver = Saver(disk, None, m.Pose())
    link.watch(saver.observe)
    switches = Switches(link, saver, ())
    wires.say(snapshot(state="disabled"))
    enabling = asyncio.create_task(switches.enable())
    await asyncio.sleep(0.05)
    assert wires.intents() == []
    disk.awake.set()
    (enable,) = await eventually(wires.intents)
    assert disk.writes[-1].state == "enabled"
    wires.say(snapshot())
    wires.say(m.Result(enable.id, "reached", ""))
    assert await enabling == "enabled"

    disk.awake.clear()
    stopping = switches.estop("pressed")
    (stop,) = drain(wires.far_stop)
    wires.say(snapshot(state="stopped", cause=Cause("estop", "pressed")))
    wires.say(m.Result(json.loads(stop)["id"], "reached", ""))
    assert msgspec.to_builtins(await stopping) == {"state": "stopped"}
    disk.awake.set()
    assert await saver.flush(10)
    assert disk.writes[-1].cause.code == "estop"
