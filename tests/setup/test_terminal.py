"""The commands themselves, through a real terminal."""

import contextlib
import io
import os
import select
import signal
import subprocess
import sys
import time

import pytest

from campaigns.harness.person import Person
from robotd.cli.app import invoke
from robotd.common.errors import SetupError
from robotd.common.processes import IMPORT_ROOT
from robotd.config.load import load_config
from robotd.setup.chain import Chain
from sim.harness.daemon import wait_for
from sim.harness.files import write_config

pytestmark = pytest.mark.realtime

ROBOTD = [sys.executable, "-m", "robotd"]


class Session:
    def __init__(self, master, process):
        self.master, self.process, self.unread = master, process, ""

    def expect(self, text):
        give_up_s = time.monotonic() + 60
        while text not in self.unread:
            assert select.select([self.master], (), (), max(0, give_up_s - time.monotonic()))[0], self.unread
            self.unread += os.read(self.master, 65536).decode(errors="replace")
        assert "Traceback" not in self.unread
        self.unread = self.unread.partition(text)[2]

    def answer(self, prompt, typed=""):
        if prompt:
            self.expect(prompt)
        os.write(self.master, f"{typed}\n".encode())


@contextlib.contextmanager
def terminal(*arguments):
    master, slave = os.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(
        [*ROBOTD, *arguments], cwd=IMPORT_ROOT, env=env, stdin=slave, stdout=slave, stderr=slave
    ) as process:
        try:
            yield Session(master, process)
        finally:
            process.kill()
            os.close(master)
            os.close(slave)


def test_an_owner_records_a_calibration_with_live_ranges(start, tmp_path):
    sim = start("so101")
    hands, config = Person(sim), tmp_path / "robotd.toml"
    with terminal("setup", "--config", config, "--ports-in", sim.directory) as screen:
        screen.answer("yes/no (Enter for yes): ", "perhaps")
        screen.expect("Type one of")
        screen.answer(": ", "Y")
        screen.answer("1-2: ", "12v")
        screen.answer("1-4: ", "none")
        screen.answer("(Enter for servos): ", "rec")
        screen.answer("yes/no (Enter for yes): ", "")  # although the servos hold one that can be used
        screen.expect("Press Enter when that is done. ")
        hands.wait("calibrate.middle.left", "")
        screen.answer("")
        screen.expect("Press Enter when done.")
        for joint in hands.layout.joints:
            for end in joint.stops_rad if joint.name != "wrist_roll" else ():
                sim.inject("move_joint", motor=joint.name, angle_deg=0 + 45 * (joint.name == "gripper"))
                time.sleep(0.05)
                sim.inject("move_joint", motor=joint.name, angle_deg=end * 57.2958)
                screen.unread = ""
                screen.expect(f"{round(end * 57.2958 - 45 * (joint.name == 'gripper')):+}°")
        screen.answer("")
        screen.answer("(Enter for tls): ", "3")
        screen.expect("robotd commission --config")
        assert screen.process.wait(30) == 0
    elbow = load_config(config).calibration["elbow_flex"]
    assert elbow.range_max - elbow.range_min == pytest.approx(2203, abs=2)


@pytest.mark.parametrize(
    ("part", "number"), [("wheels", signal.SIGHUP), ("wheels", signal.SIGKILL), ("stops", signal.SIGINT)]
)
def test_ctrl_c_a_dropped_connection_or_a_kill_stops_a_turning_wheel(start, tmp_path, part, number):
    sim = start("lekiwi")
    config = write_config(tmp_path, sim.ports, sim.calibration_path, robot="lekiwi")

    def fastest():
        return max(map(abs, sim.truth()["wheels_mps"].values()))

    with terminal("commission", "--config", config, "--only", part) as screen:
        screen.answer("Press Enter when that is done. ")
        wait_for("a wheel to turn", lambda: fastest() > 0.02, 60)
        for _ in range(200):  # a hang-up is passed on by the shell and by sudo, and a key repeats
            screen.process.send_signal(number)
            time.sleep(0.0001)
        if number == signal.SIGKILL:
            wait_for("the halt", lambda: fastest() < 0.001)
        else:
            screen.expect("cancelled")
            assert screen.process.wait(30) in (130, -number)
    assert not any(servo["goal_speed"] for name, servo in sim.truth()["servos"].items() if "wheel" in name)
    wait_for("the wheels to rest", lambda: fastest() < 0.001)

    def port_is_free():
        with contextlib.suppress(SetupError), Chain(str(sim.ports["main"])):
            return True

    wait_for("the port", port_is_free, 20 if number == signal.SIGKILL else 0)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["setup"], "Add --yes"),
        (["setup", "--yes"], "No USB serial adapter"),
        (["setup", "--yes", "--network", "wifi"], "Use one of: tls, http, local"),
        (["setup", "--yes", "--track-m", "nan"], "Give metres"),
        (["setup", "--yes", "--port", "left="], "needs a path"),
        (["setup", "--yes", "--restore", "no-such.json"], "does not exist"),
        (["commission"], "Run it in a terminal"),
    ],
)
def test_a_wrong_command_line_gets_a_sentence(tmp_path, capsys, monkeypatch, arguments, words):
    monkeypatch.setattr(sys, "stdin", io.StringIO())
    nowhere = ["--ports-in", str(tmp_path)] if arguments[0] == "setup" else []
    with pytest.raises(SystemExit) as ended:
        invoke([*arguments, "--config", str(tmp_path / "robotd.toml"), *nowhere])
    assert ended.value.code == 2 and words in capsys.readouterr().err
