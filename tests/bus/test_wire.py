"""Reading and writing on real pseudo-terminals."""

import os
import random
import resource
import select
import threading
import time

import pytest

from firmware_limits import registers, writes
from robotd.bus import packets, wire
from robotd.bus.port import open_port
from robotd.bus.wire import Bus, read_feedback, read_registers
from sim.harness.daemon import wait_for
from sim.process import SimProcess
from tests.bus.far_end import IDS, Request

GOALS = writes.sync_write(registers.GOAL, dict.fromkeys(IDS, writes.encode_command(2048, 100, 500)))


@pytest.fixture
def end(plug):
    end = plug()
    assert end.read() == end.fresh()
    return end


def unheard(end, reads):
    """Reads that the far end receives and does not answer. Returns its requests."""
    end.script, before = lambda request: b"", len(end.requests)
    for _ in range(reads):
        assert end.read(0) == {}
    wait_for("the requests", lambda: len(end.requests) == before + reads, every_s=0.001)
    return end.requests[before:]


@pytest.mark.parametrize(
    "noise", [b"\x00\x55", b"\xff", b"\xff\xff", b"\xff\xff\x02", b"\xff\xff\x02\x21\x00"]
)
def test_it_resynchronises_after_noise(end, noise):
    end.script = lambda request: noise + request.replies()
    assert end.read() == end.fresh()
    assert end.bus.noise.stray_bytes == len(noise)


@pytest.mark.parametrize("spoiled", IDS)
def test_a_corrupt_reply_is_counted_and_costs_one_reading(end, spoiled):
    def script(request):
        data = bytearray(request.replies())
        data[spoiled * 37 - 10] ^= 4
        return data

    end.script = script
    assert end.read() == end.fresh(without=[spoiled])
    assert (end.bus.noise.corrupt_replies, end.bus.missed_replies) == (1, 1)
    end.script = Request.replies
    assert end.read() == end.fresh()


def test_an_adapters_echo_is_dropped_and_counted(end):
    end.script = lambda request: GOALS + request.packet + request.replies()
    assert end.read() == end.fresh()
    assert end.bus.noise == packets.Noise(echoes=2)
    end.script = lambda request: request.packet
    assert end.read(0.05) == {}


@pytest.mark.parametrize("mute", IDS)
def test_a_mute_servo_leaves_the_others_readings(end, mute):
    end.script = lambda request: request.replies(without=[mute])
    wait_for("a read of the rest", lambda: end.read(0.05) == end.fresh(without=[mute]))
    assert end.bus.missed_replies >= 1


def test_with_its_last_servo_mute_a_read_grows_by_one_register_at_most(end, monkeypatch):
    # The far end is given all the time it needs; the host then finds nothing more to wait for.
    real = select.select

    def until_answered(readers, writers, errors, timeout_s):
        if threading.current_thread() is threading.main_thread() and waits.pop():
            timeout_s = 20
        return real(readers, writers, errors, timeout_s)

    end.script = lambda request: request.replies(without=[IDS[-1]])
    monkeypatch.setattr(select, "select", until_answered)
    for _ in range(20):
        waits = [False, True]
        assert end.read(0) == end.fresh(without=[IDS[-1]])
    assert {request.length for request in end.requests} == {31, 32}


def test_a_reply_that_is_waiting_before_the_request_is_not_fresh(end):
    end.send(end.requests[0].replies() + Request(999, packets.sync_read(IDS, 40, 31)).replies())
    assert select.select([end.bus.fd], (), (), 20)[0]
    assert end.read() == end.fresh()


@pytest.mark.parametrize("silent_reads", range(1, 19))
def test_replies_held_up_for_any_number_of_reads_are_not_fresh(end, silent_reads):
    held = unheard(end, silent_reads)
    end.script = lambda request: b"".join(late.replies() for late in held)
    assert end.read(0.02) == {}
    wait_for("the late replies", lambda: len(end.requests) == silent_reads + 2, every_s=0.001)
    end.script = Request.replies
    for _ in range(3):
        readings = end.read()
        assert readings in ({}, end.fresh())
    assert readings


def test_however_an_adapter_delays_replies_none_passes_as_fresh(end):
    chance, queue = random.Random(0), []

    def script(request):
        whole = request.replies()
        size = len(whole) // len(IDS)
        queue.extend(whole[at : at + size] for at in range(0, len(whole), size))
        stalled = request.number % 40 < request.number // 40 * 3
        count = 0 if stalled else chance.choice([0, 2, 4, 4, 9, 30])
        data, queue[:count] = b"".join(queue[:count]), []
        return data

    end.script, heard = script, 0
    for number in range(1, 240):
        readings = end.read(0)
        assert set(readings.values()) <= {number}
        heard += len(readings)
    assert heard


def test_late_settings_are_not_fresh_either(end, monkeypatch):
    end.script = lambda request: b""
    assert read_registers({end.bus: [2]}, 56, 2) == [{}]
    wait_for("the request", lambda: len(end.requests) == 2)
    end.script = lambda request: end.requests[1].replies()
    monkeypatch.setattr(wire, "USB_ALLOWANCE_S", 0.05)
    assert read_registers({end.bus: [2]}, 56, 2) == [{}]
    wait_for("the request", lambda: len(end.requests) == 3)
    end.script = Request.replies
    monkeypatch.setattr(wire, "USB_ALLOWANCE_S", 20)
    assert read_registers({end.bus: [2]}, 56, 2) == [{2: b"\x03\x00"}]


def test_the_reply_to_a_killed_process_is_not_fresh_to_its_successor(plug):
    theirs = Request(999, packets.sync_read(IDS, 40, 31))
    assert plug(lambda request: theirs.replies()).read(0.05) == {}


def test_both_buses_are_asked_before_either_is_awaited(plug):
    both = threading.Barrier(2, timeout=10)

    def script(request):
        both.wait()
        return request.replies()

    ends = [plug(script), plug(script)]
    readings = read_feedback([end.bus for end in ends], time.monotonic() + 20)
    assert [tuple(found) for found in readings] == [IDS, IDS]


@pytest.mark.parametrize("dead", [0, 1])
def test_a_silent_bus_leaves_the_others_readings(plug, dead):
    ends = [plug(), plug()]
    ends[dead].script = lambda request: b""
    readings = wait_for(
        "a read", lambda: (r := read_feedback([e.bus for e in ends], time.monotonic() + 0.05))[1 - dead] and r
    )
    assert (readings[dead], tuple(readings[1 - dead])) == ({}, IDS)


@pytest.mark.parametrize("answered", [0, 50])
def test_waiting_is_done_asleep(end, monkeypatch, answered):
    calls = []

    def counted(real):
        def call(*args):
            calls.append(threading.get_ident())
            return real(*args)

        return call

    for module, name in (os, "read"), (select, "select"), (time, "sleep"), (time, "monotonic"):
        monkeypatch.setattr(module, name, counted(getattr(module, name)))
    end.script = lambda request: request.replies()[:answered]
    slept = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
    end.read(0.2)
    assert calls.count(threading.get_ident()) < 20
    assert resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw > slept


def test_a_babbling_adapter_cannot_keep_a_read_from_ending(end):
    end.script = lambda request: b"\xff\xff\x01" * 2000
    assert end.read(600) == {}


def test_a_second_write_waits_until_it_cannot_cancel_the_first(end):
    began_s = time.monotonic()
    end.bus.write(GOALS)
    end.bus.write(GOALS)
    assert time.monotonic() - began_s >= len(GOALS) * 10e-6 + 0.002
    wait_for("both writes", lambda: end.writes == [GOALS, GOALS])


def test_a_stop_reaches_an_adapter_that_had_stopped_draining(end, monkeypatch):
    monkeypatch.setattr(wire, "WRITE_GAP_S", -1)
    end.stall()
    stop = writes.sync_write(registers.GOAL_SPEED, {4: bytes(2)})
    for packet in [GOALS] * 5000 + [stop]:
        end.bus.write(packet)
    data = b""
    while not data.endswith(stop):
        assert select.select([end.master], (), (), 10)[0]
        data += os.read(end.master, 4096)
    assert not end.bus.lost


@pytest.mark.parametrize("during_a_read", [False, True])
def test_an_unplugged_bus_is_lost_at_once_and_the_other_carries_on(plug, during_a_read):
    gone, other = plug(lambda request: b""), plug()
    unplugging = threading.Timer(0.05 if during_a_read else 0, gone.unplug)
    unplugging.start()
    if not during_a_read:
        unplugging.join()
    readings = read_feedback([other.bus, gone.bus], time.monotonic() + 600)
    unplugging.join()
    assert [tuple(found) for found in readings] == [IDS, ()]
    assert (gone.bus.lost, other.bus.lost) == (True, False)
    gone.bus.write(GOALS)
    assert read_registers({gone.bus: IDS}, 0, 40) == [{}]


def test_a_bus_with_no_port_is_lost_and_silent():
    bus = Bus(None, IDS)
    bus.write(GOALS)
    assert bus.lost
    assert read_feedback([bus], time.monotonic() + 600) == [{}]


@pytest.mark.realtime
@pytest.mark.parametrize("reply_per_servo", [False, True])
def test_the_emulators_registers_are_read_and_written_through_echo_and_noise(tmp_path, reply_per_servo):
    with SimProcess(tmp_path, physics=False, reply_per_servo=reply_per_servo) as sim:
        bus = Bus(open_port("left", str(sim.ports["left"])), range(1, 9))
        sim.inject("echo")
        sim.inject("stray_bytes", bus="left")
        sim.inject("mute", motor="left_arm_elbow_flex")
        bus.write(writes.sync_write(registers.GOAL, {7: writes.encode_command(2100, 1000, 400)}))
        (readings,) = read_feedback([bus], time.monotonic() + 20)
        os.close(bus.fd)
        assert list(readings) == [1, 2, 4, 5, 6, 7, 8]
        assert (readings[7].goal, readings[7].goal_speed, readings[7].effort) == (2100, 1000, 400)
        assert readings[8].position == sim.register("head_motor_2", 56)
        assert (bus.noise.echoes, bus.noise.stray_bytes) == (2, 5)


@pytest.mark.parametrize("early_bytes", [0, 3, 20, 46])
def test_settings_arrive_with_the_next_feedback_however_usb_splits_them(end, early_bytes):
    end.script = lambda request: request.replies()[:early_bytes]
    end.bus.ask_settings(2)
    wait_for("the request", lambda: len(end.requests) == 2, every_s=0.001)
    assert not early_bytes or select.select([end.bus.fd], (), (), 20)[0]
    end.script = lambda request: end.requests[1].replies()[early_bytes:] + request.replies()
    assert end.read() == end.fresh()
    assert (end.bus.settings, end.bus.noise) == ({2: bytes(40)}, packets.Noise())


def test_settings_may_be_the_first_answer_after_a_silence(end):
    unheard(end, 1)
    end.script = Request.replies
    end.bus.ask_settings(2)
    assert (end.read(), end.bus.settings) == (end.fresh(), {2: bytes(40)})


def test_settings_that_were_given_up_do_not_pass_for_the_next(end):
    end.script = lambda request: b""
    end.bus.ask_settings(2)
    assert (end.read(0), end.bus.settings) == ({}, {})
    end.bus.ask_settings(2)
    wait_for("the requests", lambda: len(end.requests) == 4, every_s=0.001)
    end.script = lambda request: end.requests[1].replies() + request.replies()
    assert (end.read(), end.bus.settings) == (end.fresh(), {})


def test_a_late_reply_earns_one_patient_read_and_a_mute_servo_earns_none(end, monkeypatch):
    monkeypatch.setattr(wire, "PATIENCE_S", 20)
    (held,) = unheard(end, 1)
    end.send(held.replies())
    assert select.select([end.bus.fd], (), (), 20)[0]
    end.script = lambda request: time.sleep(2 * wire.USB_ALLOWANCE_S) or request.replies()
    assert end.read(0) == end.fresh()
    assert end.bus.latencies_s[-1] > wire.USB_ALLOWANCE_S
    monkeypatch.setattr(wire, "PATIENCE_S", 0)
    unheard(end, 1)
    monkeypatch.setattr(wire, "PATIENCE_S", 600)
    unheard(end, 2)
