"""Framing, timing, line faults and the wire log."""

import random

import pytest

from sim.layouts import LAYOUTS
from sim.rig import Rig, SimError
from sim.servo.bus import Bus
from sim.servo.sts3215 import Servo
from tests.sim.host import Host, packet, raw

PAN = "left_arm_shoulder_pan"
READ_ALL = packet(254, 0x82, 56, 2, *range(1, 9))
PING, PONG = packet(1, 1), packet(1, 0)


def answering(replies):
    return list(replies[2::8])


def test_documented_packets():
    servos = [Servo(saved={5: 1}), Servo(saved={5: 2}, ticks_at_zero=1023), Servo(saved={5: 3})]
    servos[1].forced_faults = 32
    bus = Bus("main", servos)
    assert bus.exchange(bytes.fromhex("FFFF03040238 02BC")) == bytes.fromhex("FFFF0304000008F0")
    replies = bus.exchange(bytes.fromhex("FFFFFE06823802 0102 3C"))
    assert replies == bytes.fromhex("FFFF0104000008F2 FFFF020420FF03D7")


def test_wire_time_includes_the_reply_delay(rig):
    bus = rig.buses["left"]
    bus.exchange(READ_ALL)
    assert bus.last_exchange_s == pytest.approx(1.54e-3)
    bus.exchange(packet(254, 3, 7, 0))
    bus.exchange(READ_ALL)
    assert bus.last_exchange_s == pytest.approx(1.04e-3)


def test_servos_after_a_mute_one_keep_their_slots(rig):
    bus = rig.buses["left"]
    rig.inject("mute", motor="left_arm_elbow_flex")
    replies = bus.transmit(READ_ALL, 0.0)
    assert [reply[2] for _, reply in replies] == [1, 2, 4, 5, 6, 7, 8]
    assert replies[2][0] - replies[1][0] == pytest.approx(22e-5)
    rig.inject("break_chain", bus="left", after_id=5)
    assert answering(bus.exchange(READ_ALL)) == [1, 2, 4, 5]
    rig.clear("mute", motor="left_arm_elbow_flex")
    assert answering(bus.exchange(READ_ALL)) == [1, 2, 3, 4, 5]
    rig.clear()
    assert len(answering(bus.exchange(READ_ALL))) == 8


@pytest.mark.parametrize("deaf", [True, False])
def test_a_mute_servo_obeys_unless_it_is_deaf_too(rig, host, deaf):
    rig.inject("mute", motor=PAN, deaf=deaf)
    assert host.write(PAN, 40, 1) == b""
    assert rig.servo(PAN).register(40) == rig.wire_log()[-1]["writes"][0]["heard"] == (not deaf)


def test_a_cut_packet_swallows_the_next_until_its_length_or_a_silence(rig):
    bus, write = rig.buses["left"], packet(254, 0x83, 42, 2, 1, 0, 8, 2, 0, 8, 3, 0, 8)
    for recover, answered in ((b"", False), (bytes(9), True), (None, True)):
        rig.inject("cut_write", bus="left")
        bus.exchange(write)
        if recover is None:
            rig.step(0.004)
        assert (bus.exchange((recover or b"") + PING) == PONG) == answered
        rig.step(0.004)
    assert rig.servo(PAN).register(42) == 0


def test_a_packet_may_arrive_a_byte_at_a_time_after_noise(rig):
    assert b"".join(rig.buses["left"].exchange(bytes([byte])) for byte in b"\x07\xff\xff" + PING) == PONG
    assert rig.buses["left"].exchange(PING[:-1] + b"\x00") == b""
    assert rig.wire_log()[-1]["op"] == "bad_packet"


def test_random_packets_never_break_the_emulator(rig):
    dice = random.Random(1)
    for _ in range(4000):
        op = dice.choice((1, 2, 3, 3, 3, 4, 5, 6, 9, 10, 11, 0x82, 0x83, 0x55))
        params = [dice.choice((dice.randrange(60), dice.randrange(256))) for _ in range(dice.randrange(9))]
        rig.buses["left"].exchange(packet(dice.choice((*range(1, 9), 254)), op, *params))
        rig.step(0.01)
        if dice.random() < 0.02:
            for servo in rig.buses["left"].servos:
                servo.table[5:7] = rig.joint(servo.name).id, 0
    assert len(rig.wire_log()) == 4000


def test_line_faults(rig):
    bus = rig.buses["left"]
    rig.inject("corrupt_reply", bus="left")
    assert [bus.exchange(PING) == PONG for _ in range(2)] == [False, True]
    rig.inject("stray_bytes", hex="ff ff 01")
    assert [bus.exchange(PING) for _ in range(2)] == [b"\xff\xff\x01" + PONG, PONG]
    rig.inject("echo", bus="left")
    assert bus.exchange(PING) == PING + PONG
    rig.clear("echo")
    rig.inject("corrupt_share", share=0.1)
    assert 70 < sum(bus.exchange(PING) != PONG for _ in range(1000)) < 130


def test_sending_over_the_replies_loses_bytes_only_when_asked(rig):
    bus = rig.buses["left"]
    bus.transmit(READ_ALL, 0.0)
    assert bus.transmit(PING, 0.0005)
    rig.inject("collisions")
    bus.transmit(READ_ALL, 1.0)
    assert not bus.transmit(PING, 1.0005)


def test_servo_faults(rig, host):
    true = host.read(PAN, 56)
    rig.inject("position_jump", motor=PAN, ticks=500)
    assert [host.read(PAN, 56) for _ in range(2)] == [true + 500, true]
    rig.inject("position_reading", motor=PAN, value=-9, once=False)
    assert [host.read(PAN, 56) for _ in range(2)] == [-9, -9]
    rig.inject("fault_bits", motor=PAN, bits=2)
    rig.inject("write_register", motor=PAN, address=11, value=3000)
    assert (host.read(PAN, 65), host.read(PAN, 11)) == (2, 3000)
    rig.clear()
    assert (host.read(PAN, 56), host.read(PAN, 65)) == (true, 0)


def test_the_log_shows_a_goal_reaching_a_restarted_servo_at_full_torque(rig, host):
    host.write(PAN, 48, 300)
    rig.step(1)
    rig.inject("restart", motor=PAN)
    rig.buses["left"].exchange(packet(254, 0x83, 41, 3, 1, 9, *raw(42, -5)))
    (entry,) = rig.wire_log(since_s=1)
    assert (entry["bus"], entry["op"], entry["ids"]) == ("left", "sync_write", [1])
    expected = {"motor": PAN, "registers": {41: 9, 42: -5}, "torque_was_on": False, "torque_limit": 1000}
    assert entry["writes"][0] == entry["writes"][0] | expected | {"restarts": 1}


@pytest.mark.parametrize("robot", LAYOUTS)
def test_every_layout_answers_and_stops_at_a_hard_stop(robot):
    host = Host(Rig(robot, physics=False))
    assert all(host.read(motor, 5) == entry["id"] for motor, entry in host.calibration.items())
    gripper = next(motor for motor in host.calibration if motor.endswith("gripper"))
    host.rig.inject("hard_stop", motor=gripper, max_deg=30)
    host.write(gripper, 42, host.ticks(gripper, 90))
    host.rig.step(1)
    assert host.read(gripper, 56) == pytest.approx(host.ticks(gripper, 30), abs=1)


def test_omniwheels_carry_the_base_sideways():
    host = Host(Rig("lekiwi", physics=False))
    for side, speed in (("left", 500), ("back", -1000), ("right", 500)):
        host.write(f"base_{side}_wheel", 33, 1)
        host.write(f"base_{side}_wheel", 46, speed)
    host.rig.step(2)
    base = host.rig.truth()["base"]
    assert (base["vx"], base["vy"], base["omega"]) == pytest.approx((0, 0.0767, 0), abs=1e-3)


@pytest.mark.parametrize(
    ("kind", "args", "names"),
    [
        ("melt", {}, "no fault 'melt'"),
        ("mute", {"motor": "elbow"}, "no motor 'elbow'"),
        ("mute", {"servo": PAN}, "it takes motor, deaf"),
        ("supply", {"volts": float("nan")}, "volts"),
        ("write_register", {"motor": PAN, "address": 56, "value": 1}, "writable"),
        ("push", {"arm": "left", "force_n": [1, 0, 0]}, "without physics"),
    ],
)
def test_a_bad_fault_is_refused_by_name(rig, kind, args, names):
    with pytest.raises(SimError, match=names):
        rig.inject(kind, **args)
