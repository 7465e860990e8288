"""From new servos to a robot that drives straight."""

import contextlib
import json
import math
import ssl
import subprocess
import sys
import urllib.request

import pytest

from campaigns.harness.person import Person, daemons_in_real_time
from robotd.common.processes import IMPORT_ROOT
from robotd.config.load import load_config
from robotd.setup import config_file
from robotd.setup.commission import commission
from robotd.setup.home import Home
from sim.harness.daemon import Daemon, free_port, wait_for
from tests.setup.running import eeprom, set_up

pytestmark = pytest.mark.realtime


@pytest.mark.timeout(400)
def test_new_servos_a_mirrored_wheel_and_swapped_cables_end_in_a_robot_that_works(bench, tmp_path):
    sim, home = bench(), Home(tmp_path / "robot" / "robotd.toml")
    mirrored = ("base_right_wheel", "left_arm_elbow_flex", "head_motor_2", "right_arm_gripper")
    for motor in mirrored:
        sim.inject("mirror", motor=motor)
    sim.inject("factory_reset")
    sim.inject("save_register", motor="head_motor_1", address=6, value=4)
    sim.inject("save_register", motor="left_arm_wrist_flex", address=18, value=28)
    owner = Person(sim, answers={"robot": "xlerobot"}, adapters={"left": "right", "right": "left"})

    config = set_up(home.folder, sim, owner)

    assert config.buses == {"left": str(sim.ports["right"]), "right": str(sim.ports["left"])}
    assert "crossed the encoder's 0/4095 seam" in owner.transcript
    saved = eeprom(sim)
    for motor in config.description.motors:
        entry, held = config.calibration[motor.name], saved[motor.name]
        assert (held[5], held[6], held[18], held[33]) == (motor.id, 0, 12, 0)
        assert (held[31], held[9], held[11]) == (entry.homing_offset, entry.range_min, entry.range_max)
        assert held[16] <= 720

    with daemons_in_real_time(sim):
        report = commission(home, owner)

    assert report.passed, owner.transcript
    levels = {check.code: check.level for check in report.checks}
    assert {
        code.partition(".")[2] for code, level in levels.items() if "direction" in code and level != "ok"
    } == {*mirrored}
    stops = ("stream", "estop", "control_killed", "control_frozen", "gateway_killed", "halt")
    assert {f"stop.{way}" for way in stops} | {
        "bus_round_trip",
        "loop_timing",
        "restart_shows",
    } <= levels.keys()
    text = (home.folder / "commission-report.md").read_text()
    assert "Result: passed" in text and str(tmp_path) not in text
    assert "# The ceiling" in home.config.read_text()

    assert (load_config(home.config).wheel_control, levels["wheel_track"]) == ("lead", "ok")
    daemon = Daemon(tmp_path / "unused", sim, state_dir=home.folder / "state")
    config_file.change(home, {("listen",): f"127.0.0.1:{daemon.port}"})
    daemon.config_path = home.config
    with sim.real_time(), daemon:
        daemon.recover()
        robot, before = daemon.client, sim.truth()["base"]
        robot.set_pose(0, 0, 0)
        drive = robot.job(robot.move_base(0.3, 0, wait=False))
        robot.move_head(20, 25).check()
        robot.set_gripper(80, arm="right").check()
        drive.wait().check()
        robot.move_arm(0.25, 0.1, 0.2).check()
        truth = sim.truth()
    after = truth["base"]
    ahead = before["x"] + 0.3 * math.cos(before["heading"]), before["y"] + 0.3 * math.sin(before["heading"])
    assert math.dist((after["x"], after["y"]), ahead) < 0.02
    assert abs(after["heading"] - before["heading"]) < 0.03
    assert math.dist(truth["arms"]["left"]["gripper_m"], (0.25, 0.1, 0.2)) < 0.01
    assert truth["joints_deg"]["head_motor_2"] == pytest.approx(25, abs=2)
    assert truth["joints_deg"]["right_arm_gripper"] == pytest.approx(78, abs=3)


def test_the_network_is_opened_with_tls_unless_the_owner_chooses_otherwise(start, tmp_path):
    sim, home = start("so101"), Home(tmp_path / "robot" / "robotd.toml")
    owner = Person(sim)
    config = set_up(home.folder, sim, owner, network=None)
    assert config.host == "0.0.0.0"
    assert (home.folder / "tls.key").stat().st_mode & 0o777 == 0o600
    certificate = (home.folder / "tls.crt").read_bytes()

    port = free_port()
    config_file.change(home, {("listen",): f"127.0.0.1:{port}"})
    trusting = ssl.create_default_context(cafile=home.folder / "tls.crt")
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trusting)
    )

    def health():
        with (
            contextlib.suppress(OSError),
            opener.open(f"https://127.0.0.1:{port}/health", timeout=5) as reply,
        ):
            return json.load(reply)["ok"]

    command = [sys.executable, "-m", "robotd"]
    with subprocess.Popen([*command, "run", "--config", home.config], cwd=IMPORT_ROOT) as daemon:
        try:
            wait_for("an answer over TLS", health, 60)
            doctor = [*command, "doctor", "--config", home.config, "--ports-in", sim.directory]
            assert (
                "so it was asked"
                in subprocess.run(doctor, cwd=IMPORT_ROOT, capture_output=True, text=True).stdout
            )
        finally:
            daemon.terminate()

    set_up(home.folder, sim, owner, network="http")
    assert (load_config(home.config).host, load_config(home.config).port) == ("0.0.0.0", port)
    assert "tls_key" not in config_file.read(home.config)
    set_up(home.folder, sim, owner, network="tls")
    assert (home.folder / "tls.crt").read_bytes() == certificate
