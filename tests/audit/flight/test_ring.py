import os
import random
from itertools import pairwise

import msgspec
import pytest

from firmware_limits.latch import Cause
from robotd.control import ring_writer
from robotd.control.state import Inputs, Outputs, Stop
from robotd.envelope import ring
from robotd.trail.flight import ring_reader
from sim.harness.lockstep import Lockstep

NOTHING = Outputs({}, {}, [])


@pytest.fixture
def state():
    return Lockstep("so101", physics=False).state


@pytest.fixture
def fd():
    yield (fd := os.memfd_create("ring"))
    os.close(fd)


def write(writer, state, numbers, size=10):
    for number in numbers:
        writer.record(state, Inputs(0.0, stops=[Stop("x", "y" * size, number)]), NOTHING)


def numbers(records):
    steps = [msgspec.msgpack.decode(r.payload, type=ring_writer.Step) for r in records if r.kind == ring.STEP]
    return [step.inputs.stops[0].id for step in steps]


def marks(fd):
    return [r for r in ring_reader.records(ring_reader.Reader(fd).copy()[0]) if r.kind == ring.MARK]


def test_after_many_laps_the_newest_records_are_whole_and_in_order(fd, state):
    write(ring_writer.Writer(fd, state), state, range(3000), size=5003)
    records = ring_reader.records(ring_reader.Reader(fd).copy()[0])
    assert numbers(records) == list(range(3000 - len(records), 3000))
    assert records[-1].end - records[0].place > ring.RING_BYTES - 5200


def test_a_damaged_byte_costs_one_record_and_the_gap_shows(fd, state):
    write(ring_writer.Writer(fd, state), state, range(50), size=100)
    copied = ring_reader.Reader(fd).copy()[0]
    whole, chance = ring_reader.records(copied), random.Random(1)
    for victim in whole[2:-1]:
        damaged = bytearray(copied)
        damaged[chance.randrange(victim.place, victim.end)] ^= 1 << chance.randrange(8)
        found = ring_reader.records(bytes(damaged))
        assert found == [record for record in whole if record != victim]
        assert sum(a.end != b.place for a, b in pairwise(found)) == 1


def test_a_copy_that_the_writer_overtook_holds_no_record_out_of_order(fd, state):
    writer, reader = ring_writer.Writer(fd, state), ring_reader.Reader(fd)
    write(writer, state, range(1000), size=5003)
    early, place = reader.copy()
    write(writer, state, range(1000, 1010), size=5003)
    late = reader.copy(place)[0]
    found = numbers(ring_reader.records(late + early[len(late) :] + late))
    assert found == list(range(found[0], 1010)) and len(found) > ring.RING_BYTES // 5300


def test_a_new_writer_carries_on_and_marks_only_a_new_stop(fd, state):
    write(ring_writer.Writer(fd, state), state, range(3))
    state.latch.stop(Cause("control.died", "It died."))
    write(ring_writer.Writer(fd, state), state, range(3, 6))
    write(ring_writer.Writer(fd, state), state, range(6, 9))
    assert numbers(ring_reader.records(ring_reader.Reader(fd).copy()[0])) == list(range(9))
    assert [mark.end for mark in marks(fd)] == [ring_reader.Reader(fd).marked]


def test_a_stop_from_before_the_daemon_started_is_not_marked(fd, state):
    state.latch.stop(Cause("estop", "Yesterday."))
    write(ring_writer.Writer(fd, state), state, range(3))
    assert not marks(fd)


def test_what_cannot_be_recorded_does_not_raise_and_leaves_an_opening(fd, state):
    writer = ring_writer.Writer(fd, state)
    write(writer, state, [1 << 70])
    write(writer, state, [1], size=ring.RING_BYTES)
    assert [record.kind for record in ring_reader.records(ring_reader.Reader(fd).copy()[0])] == [
        ring.OPENING
    ] * 3
    write(ring_writer.Writer(-1, state), state, range(3))
