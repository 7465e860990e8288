"""Each fault is put into the emulator, a file or the host, and must be named, with nothing else blamed."""

import contextlib
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from robotd.client import Client, Unreachable
from robotd.common.processes import IMPORT_ROOT
from robotd.setup import home, host
from robotd.setup.doctor import examine
from robotd.setup.home import Home
from sim.harness.daemon import Daemon, wait_for
from sim.harness.files import write_config
from sim.process import SimProcess
from sim.rig import Variation

pytestmark = pytest.mark.realtime


def no_daemon():
    raise Unreachable("client.unreachable", "Nothing answers.")


def problems(config, ask=no_daemon, sysfs=None, adapters=()):
    """What this machine's own disk and priority are like is left to their own tests."""
    findings = examine(Home(config), adapters, ask, sysfs or config.parent / "sys")
    wrong = [each for each in findings if each.level in ("warn", "fail")]
    assert all(each.fix or each.code in ("bus.swapped", "joint.out_of_range") for each in wrong)
    return {
        each.code: str(each)
        for each in wrong
        if each.code not in ("host.realtime", "host.disk", "host.fsync")
    }


def configured(sim, folder, robot="xlerobot"):
    return write_config(folder, sim.ports, sim.calibration_path, robot=robot)


WIRE_FAULTS = [
    ("bus.unpowered", "left bus", [("supply", {"volts": 0, "bus": "left"})]),
    (
        "bus.baud",
        "id 3 set to 115200",
        [("save_register", {"motor": "left_arm_elbow_flex", "address": 6, "value": 4})],
    ),
    (
        "bus.baud",
        "ids 1, 2, 3, 4, 5, 6, 9, 10 set to 250000",
        [("save_register", {"address": 6, "value": 2})],
    ),
    ("bus.duplicate_id", "id 1 on the left", [("factory_reset", {"motor": "left_arm_wrist_flex"})]),
    (
        "bus.duplicate_id",
        "Nothing has id 8",
        [("save_register", {"motor": "head_motor_2", "address": 5, "value": 7})],
    ),
    (
        "bus.chain_broken",
        "right bus is broken after id 4",
        [("break_chain", {"bus": "right", "after_id": 4})],
    ),
    ("bus.swapped", "swapped", [("swap_cables", {})]),
    ("servo.absent", "left_arm_elbow_flex (id 3", [("mute", {"motor": "left_arm_elbow_flex"})]),
    (
        "servo.faulted",
        "is there, but reports a fault: overload",
        [("fault_bits", {"motor": "head_motor_2", "bits": 32})],
    ),
    ("servo.voltage", "7.4 V, and must be 9 to 13 V", [("supply", {"volts": 7.4})]),
    ("servo.voltage", "Switch it off now", [("supply", {"volts": 19, "bus": "right"})]),
    ("servo.hot", "head_motor_1", [("temperature", {"motor": "head_motor_1", "celsius": 80})]),
    (
        "servo.firmware",
        "3.9 in head_motor_1",
        [("save_register", {"motor": "head_motor_1", "address": 1, "value": 9})],
    ),
    (
        "servo.multi_turn",
        "head_motor_2",
        [("save_register", {"motor": "head_motor_2", "address": 18, "value": 28})],
    ),
    (
        "calibration.stale",
        "head_motor_2",
        [("save_register", {"motor": "head_motor_2", "address": 31, "value": 5})],
    ),
    (
        "servo.model",
        "is model 1280",
        [("save_register", {"motor": "head_motor_2", "address": 3, "value": 1280})],
    ),
    ("port.missing", "/left is not there", [("unplug", {"bus": "left"})]),
]


@pytest.mark.parametrize(
    ("code", "words", "faults"), WIRE_FAULTS, ids=[f"{c}-{i}" for i, (c, *_) in enumerate(WIRE_FAULTS)]
)
def test_a_fault_on_the_wire_is_named_and_nothing_is_written(start, tmp_path, code, words, faults):
    sim = start()
    for kind, arguments in faults:
        sim.inject(kind, **arguments)
    found = problems(configured(sim, tmp_path))
    assert list(found) == [code] and words in found[code]
    assert {packet["op"] for packet in sim.wire_log()} == {"read"}


def test_an_unexpected_id_is_found_however_high(start, tmp_path):
    sim = start("so101")
    sim.inject("save_register", motor="elbow_flex", address=5, value=253)
    found = problems(configured(sim, tmp_path, "so101"))
    assert list(found) == ["bus.unexpected_id", "servo.absent"] and "id 253" in found["bus.unexpected_id"]


def test_a_sound_robot_is_passed_even_through_an_adapter_that_echoes(start, tmp_path):
    sim = start()
    sim.inject("echo")
    assert problems(configured(sim, tmp_path)) == {}


def test_noise_is_not_taken_for_a_shared_id(start, tmp_path):
    sim = start("so101")
    sim.inject("corrupt_share", share=0.15)
    assert list(problems(configured(sim, tmp_path, "so101"))) == ["bus.noisy"]


def test_twelve_volts_on_the_smaller_servo_is_a_supply_fault_not_a_servo_fault(start, tmp_path):
    sim = start("so101", variation=Variation(variant="7.4V"))
    sim.inject("supply", volts=12)
    found = problems(configured(sim, tmp_path, "so101"))
    assert list(found) == ["servo.voltage"] and "12.0 V, and must be 4.5 to 8 V" in found["servo.voltage"]


def test_the_program_that_holds_a_port_is_named(start, tmp_path):
    sim = start("so101")
    config = configured(sim, tmp_path, "so101")
    port = os.open(sim.ports["main"], os.O_RDWR | os.O_NOCTTY)
    with subprocess.Popen(["sleep", "60"], pass_fds=[port]) as holder:
        os.close(port)
        try:
            other_daemon = {"processes": {"guardian": 1}}
            for ask in (no_daemon, lambda: other_daemon):
                assert f"held by process {holder.pid} ('sleep')" in problems(config, ask)["port.busy"]
        finally:
            holder.kill()


@contextlib.contextmanager
def unprivileged():
    root = os.geteuid() == 0
    if root:
        os.seteuid(65534)
    try:
        yield
    finally:
        if root:
            os.seteuid(0)


def test_a_port_that_this_user_may_not_open():
    with (
        tempfile.TemporaryDirectory() as name,
        SimProcess(Path(name) / "servos", "so101", physics=False) as sim,
    ):
        Path(name).chmod(0o755)
        config = configured(sim, Path(name), "so101")
        assert problems(config) == {}
        sim.ports["main"].chmod(0)
        with unprivileged():
            found = problems(config)
    assert list(found) == ["port.permission"] and "usermod -aG" in found["port.permission"]


def test_calibration_files_that_lerobot_leaves_behind(start, tmp_path):
    sim = start("so101")
    good = json.loads(sim.calibration_path.read_text())

    def verdict(named, written, content):
        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        (folder / written).write_text(json.dumps(content))
        return problems(write_config(folder, sim.ports, folder / named, robot="so101"))

    old = {"homing_offset": [0] * 6, "drive_mode": [0] * 6, "motor_names": list(good)}
    assert list(verdict("arm.json", "arm.json", old)) == ["calibration.old_format"]
    assert "overwrites it" in verdict("None.json", "None.json", good)["calibration.none_json"]
    assert "rename it to arm.json" in verdict("arm.json", "None.json", good)["calibration.none_json"]
    seam = good | {"elbow_flex": good["elbow_flex"] | {"range_min": 3, "range_max": 4090}}
    assert "elbow_flex" in verdict("arm.json", "arm.json", seam)["calibration.seam"]
    assert list(verdict("arm.json", "arm.json", [])) == ["calibration.invalid"]


def test_a_robot_that_is_sound_but_whose_daemon_cannot_start(start, tmp_path, systemd):
    sim, folder = start("so101"), home.INSTALLED_CONFIG.parent
    for key, value in (("ActiveState", "failed"), ("Result", "exit-code"), ("StatusText", "No grant.")):
        (systemd / key).write_text(value)
    config = configured(sim, folder, "so101")
    assert "cannot start. No grant." in problems(config)["service.failed"]
    (systemd / "ActiveState").write_text("inactive")
    assert problems(config) == {}
    config.write_text('tls_certificate = "gone.crt"\ntls_key = "gone.key"\n' + config.read_text())
    assert "gone.crt is missing" in problems(config)["config.invalid"]
    config = write_config(folder, {"main": config}, sim.calibration_path, robot="so101")
    assert list(problems(config)) == ["port.unusable"]


def test_without_a_config_it_says_what_is_plugged_in(start, tmp_path):
    sim = start("so101")
    findings = examine(Home(tmp_path / "robotd.toml"), [str(sim.ports["main"])], no_daemon, tmp_path)
    assert [each.code for each in findings[:2]] == ["config.missing", "port.found"]
    assert "ids 1, 2, 3, 4, 5, 6" in findings[1].cause
    assert list(problems(tmp_path / "robotd.toml")) == ["config.missing", "port.missing"]


@pytest.mark.parametrize(
    ("files", "level"),
    [
        ({"class/hwmon/hwmon1/name": "rpi_volt", "class/hwmon/hwmon1/in0_lcrit_alarm": "1"}, "fail"),
        ({"class/hwmon/hwmon1/name": "rpi_volt", "class/hwmon/hwmon1/in0_lcrit_alarm": "0"}, "ok"),
        ({"devices/platform/soc/soc:firmware/get_throttled": "50005"}, "fail"),
        ({"devices/platform/soc/soc:firmware/get_throttled": "50000"}, "warn"),
        ({"class/hwmon/hwmon0/name": "other", "class/hwmon/hwmon0/in0_lcrit_alarm": "1"}, None),
    ],
)
def test_the_pis_supply(tmp_path, files, level):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    findings = examine(Home(tmp_path / "robotd.toml"), [], no_daemon, tmp_path)
    assert [each.level for each in findings if each.code == "host.under_voltage"] == [level] * bool(level)


def test_no_real_time_priority(tmp_path):
    before = resource.getrlimit(resource.RLIMIT_RTPRIO)
    resource.setrlimit(resource.RLIMIT_RTPRIO, (0, before[1]))
    try:
        with unprivileged():
            findings = examine(
                Home(Path(tempfile.gettempdir()) / tmp_path.name / "robotd.toml"),
                [],
                no_daemon,
                Path(os.devnull),
            )
    finally:
        resource.setrlimit(resource.RLIMIT_RTPRIO, before)
    assert [each.level for each in findings if each.code == "host.realtime"] == ["warn"]
    host.may_take_priority()
    assert os.sched_getscheduler(0) == os.SCHED_OTHER


@pytest.mark.parametrize(("free_mb", "level"), [(0, "fail"), (100, "warn"), (5000, "ok")])
def test_a_full_disk(tmp_path, monkeypatch, free_mb, level):
    usage = shutil.disk_usage(tmp_path)._replace(free=free_mb << 20)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    findings = examine(Home(tmp_path / "robotd.toml"), [], no_daemon, tmp_path)
    assert [each.level for each in findings if each.code == "host.disk"] == [level]


def test_while_the_daemon_has_the_ports_it_is_asked(start, tmp_path):
    sim = start()
    with Daemon(tmp_path, sim) as daemon:

        def named(*codes):
            def found():
                wrong = problems(daemon.config_path, daemon.client.state)
                wrong.pop("daemon.stopped", None)
                return [wrong] if sorted(wrong) == sorted(codes) else None

            return wait_for(f"the doctor to name {codes}", found)[0]

        began_s = time.monotonic()
        command = [sys.executable, "-m", "robotd", "doctor", "--json", "--config", daemon.config_path]
        done = subprocess.run([*command, "--ports-in", sim.directory], cwd=IMPORT_ROOT, capture_output=True)
        assert done.returncode == 0 and json.loads(done.stdout)["ok"], done.stdout
        assert "read" not in {packet["op"] for packet in sim.wire_log(began_s)}
        assert list(problems(daemon.config_path, Client(daemon.url).state)) == ["daemon.no_access"]
        assert list(problems(daemon.config_path, lambda: daemon.client.state() | {"ok": False})) == [
            "daemon.silent"
        ]
        daemon.client.estop()
        assert "estop" in problems(daemon.config_path, daemon.client.state)["daemon.stopped"]
        sim.inject("position_jump", motor="head_motor_2", ticks=2000, once=False)
        named("joint.out_of_range")
        sim.clear()

        sim.inject("break_chain", bus="right", after_id=6)
        assert "after id 6" in named("bus.chain_broken")["bus.chain_broken"]
        sim.clear()
        sim.inject("supply", volts=0, bus="left")
        sim.inject("supply", volts=7, bus="right")
        named("bus.unpowered", "servo.voltage")
        sim.clear()
        sim.inject("fault_bits", motor="left_arm_gripper", bits=32)
        for address, value in ((1, 9), (18, 28), (31, 5)):
            sim.inject("save_register", motor="head_motor_1", address=address, value=value)
        named("servo.faulted", "servo.firmware", "servo.multi_turn", "calibration.stale")
        sim.inject("factory_reset", motor="head_motor_1")
        assert "id 1 on the left" in named("servo.faulted", "bus.duplicate_id")["bus.duplicate_id"]
