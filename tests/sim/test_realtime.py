"""The real-time server, as Feetech's own SDK and a plain serial port meet it."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest
import scservo_sdk as sdk
import serial

from sim.errors import SimError
from sim.plant import Box
from sim.process import SimProcess
from tests.sim.host import packet

pytestmark = pytest.mark.realtime


def eventually(condition, deadline_s=20):
    give_up = time.monotonic() + deadline_s
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.02)


def ping(port):
    port.write(packet(1, 1))
    return port.read(6) == packet(1, 0)


def open_port(sim, bus="left"):
    return serial.Serial(str(sim.ports[bus]), 1_000_000, timeout=10)


@pytest.fixture
def sim(tmp_path):
    with SimProcess(tmp_path / ("deep" * 30), physics=False) as process:
        yield process


def patiently(call, succeeded):
    """The SDK waits 34 ms for a reply, which a busy machine can miss."""
    for _ in range(20):
        if succeeded(result := call()):
            return result
        time.sleep(0.2)
    raise AssertionError(result)


@pytest.mark.parametrize("reply_per_servo", [False, True])
def test_the_unmodified_sdk_drives_the_emulator(tmp_path, reply_per_servo):
    with SimProcess(tmp_path, reply_per_servo=reply_per_servo) as sim:
        port, handler = sdk.PortHandler(str(sim.ports["left"])), sdk.PacketHandler(0)
        assert port.openPort()

        def call(method, *args):
            def attempt():
                port.ser.reset_input_buffer()
                return method(port, *args)

            return patiently(attempt, lambda result: result[-2] == sdk.COMM_SUCCESS)

        calibration = json.loads(sim.calibration_path.read_text())
        assert call(handler.ping, 7) == (777, 0, 0)
        assert call(handler.read2ByteTxRx, 7, 9)[0] == calibration["head_motor_1"]["range_min"]
        call(handler.write2ByteTxRx, 7, 48, 600)
        assert sim.register("head_motor_1", 48) == 600

        goals = {7: 2400, 8: 1900}
        writer, reader = sdk.GroupSyncWrite(port, handler, 42, 2), sdk.GroupSyncRead(port, handler, 56, 2)
        for servo_id, goal in goals.items():
            writer.addParam(servo_id, list(goal.to_bytes(2, "little")))
            reader.addParam(servo_id)
        assert writer.txPacket() == sdk.COMM_SUCCESS
        eventually(
            lambda: (
                reader.txRxPacket() == sdk.COMM_SUCCESS
                and all(abs(reader.getData(i, 56, 2) - goal) < 8 for i, goal in goals.items())
            )
        )
        assert sim.truth()["joints_deg"]["head_motor_1"] > 20
        port.closePort()


def test_no_reply_comes_before_its_wire_time(sim):
    with open_port(sim) as port:
        began = time.monotonic()
        port.write(packet(254, 0x82, 40, 31, *range(1, 9)))
        assert len(port.read(8 * 37)) == 8 * 37
        assert time.monotonic() - began >= 0.00386


def test_the_wire_log_is_on_the_hosts_clock_and_pages(sim):
    with open_port(sim) as port:
        assert ping(port)
        began = time.monotonic()
        port.write(b"".join(packet(254, 0x83, 41, 1, 7, value) for value in range(250)))
        assert ping(port)
        log = sim.wire_log(began)
    assert [entry["writes"][0]["registers"] for entry in log[:-1]] == [{41: value} for value in range(250)]
    assert began < log[0]["time_s"] < log[-1]["time_s"] < time.monotonic()


def test_unplugging_fails_the_port_and_replugging_makes_a_new_one(sim):
    with open_port(sim) as port:
        sim.inject("unplug", bus="left")
        with pytest.raises(OSError, match="Input/output error"):
            os.write(port.fd, b"\0")
    assert not sim.ports["left"].is_symlink()
    sim.inject("replug", bus="left")
    with open_port(sim) as port:
        assert ping(port)


def test_a_stall_is_skipped_rather_than_replayed(sim):
    os.kill(sim.pid, signal.SIGSTOP)
    time.sleep(0.6)
    os.kill(sim.pid, signal.SIGCONT)
    eventually(lambda: sim.stats()["skipped_s"] > 0.4)


def test_bad_requests_and_a_host_that_never_reads_leave_it_serving(tmp_path):
    with SimProcess(tmp_path, physics=False) as sim, socket.socket(socket.AF_UNIX) as client:
        client.connect(str(tmp_path / "control.sock"))
        client.sendall(b'nonsense\n[]\n{"version":1,"op":"truth","args":{"x":1}}\n' + b"[" * 5000 + b"\n")
        with client.makefile() as replies:
            assert all("error" in json.loads(replies.readline()) for _ in range(4))
        with pytest.raises(SimError, match="no motor 'nose'"):
            sim.inject("mute", motor="nose")
        with open_port(sim) as port:
            port.write(packet(1, 2, 0, 250) * 400)
            eventually(lambda: len(sim.wire_log()) == 400)
        with open_port(sim, "right") as port:
            assert ping(port)


def test_options_reach_the_world_and_view_without_a_screen_carries_on(tmp_path, monkeypatch, capfd):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    zone = Box("zone", ((0, 1), (0, 1), (0, 1)), solid=False)
    with SimProcess(tmp_path, "so101", start_pose=(0.5, 0.2, 0), boxes=[zone], view=True) as sim:
        assert list(sim.ports) == ["main"]
        assert sim.truth()["base"]["y"] == pytest.approx(0.2)
        assert sim.penetration_m(zone.box_m) > 0.1
    assert "no screen" in capfd.readouterr().err


def test_a_second_simulator_cannot_take_the_folder(sim, capfd):
    with pytest.raises(SimError, match="did not start"), SimProcess(sim.directory, physics=False):
        pass
    assert "another simulator" in capfd.readouterr().err
    assert sim.ports["left"].exists()


def test_it_ends_with_its_parent(tmp_path):
    script = (
        "import os, sys; from sim.process import SimProcess;"
        "print(SimProcess(sys.argv[1], physics=False).__enter__().pid, flush=True);"
        "assert 'numpy' not in sys.modules; sys.stdin.read(); os._exit(0)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], **pipes) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
    assert parent.returncode == 0

    def ended():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    eventually(ended)
    assert not (tmp_path / "left").is_symlink()
