"""The command line, as a person or a script runs it."""

import codecs
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from robotd import __version__
from robotd.cli import stop
from robotd.cli.menu import menu
from robotd.client import Client
from robotd.common.features import available
from robotd.terminal.target import Options
from sim.harness.daemon import free_port, wait_for

pytestmark = pytest.mark.realtime

ROOT = Path(__file__).parents[2]


class Shell:
    """Runs robotd in an empty folder, with no settings but the address of the test's own server."""

    def __init__(self, folder, url):
        self.folder = folder
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("ROBOTD_")}
        self.env |= {"ROBOTD_URL": url, "XDG_STATE_HOME": str(folder), "PYTHONPATH": str(ROOT)}
        self.env |= {"COLUMNS": "80", "TERM": "dumb"}

    def start(self, *arguments, **env):
        command = [sys.executable, "-m", "robotd", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, cwd=self.folder, env=self.env | env, text=True, **pipes)

    def __call__(self, status, *arguments, **env):
        """What it printed: the JSON object with `--json`, and otherwise both streams."""
        process = self.start(*arguments, **env)
        out, err = process.communicate(timeout=90)
        assert process.returncode == status, out + err
        assert "Traceback" not in out + err
        return json.loads(out) if "--json" in arguments else out + err


@pytest.fixture
def robotd(daemon, tmp_path):
    return Shell(tmp_path, daemon.url)


@pytest.fixture
def silent_url():
    """A port that is ours, and on which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture
def other_server():
    """Not a robot: it answers everything with 200, and keeps the tokens that it is shown."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.tokens.append(self.headers.get("Authorization"))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"state":"fine"}')

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.tokens, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def config(daemon, tmp_path):
    """A copy of the daemon's files, to spoil."""
    for name in ("ceiling.json", "local.json", "zeros.json"):
        (tmp_path / name).write_bytes((daemon.config_path.parent / name).read_bytes())
    (tmp_path / "calibration.json").write_bytes(daemon.sim.calibration_path.read_bytes())
    path = tmp_path / "copy.toml"
    path.write_text(
        daemon.config_path.read_text().replace(str(daemon.sim.calibration_path), "calibration.json")
    )
    return path


def test_help_and_version(robotd):
    text, long = robotd(0, "--help"), robotd(0, "--help-all")
    assert len(text.splitlines()) < 24 and max(map(len, text.splitlines())) < 80
    for aim, commands in menu(available()).items():
        assert aim in text and all(name in text.split() and f" {name} " in long for name in commands)
    assert robotd(2) == text
    assert "status" in robotd(2, "stauts")
    assert robotd(0, "--version") == f"robotd {__version__}\n"


def test_stop_reset_enable_disable_and_pose(robotd, daemon, operator):
    assert daemon.url in robotd(0, "stop")
    assert operator.health().state == "stopped"
    text = robotd(0, "status", "--config", daemon.config_path)
    assert all(part in text for part in ("stopped", "(estop)", "robotd reset", "base_right_wheel"))
    assert "-0.0 " not in text
    assert robotd(1, "reset", "--json")["code"] == "operator.required"
    assert "state.stopped" in robotd(1, "enable", ROBOTD_TOKEN=daemon.token)
    assert robotd(0, "reset", "--json", "--state-dir", daemon.state_dir) == {"state": "disabled"}
    assert "is enabled" in robotd(0, "enable", "--token-file", daemon.state_dir / "operator.token")
    assert "heading -0.5 rad" in robotd(0, "pose", 1, 1.5, -0.5, "-c", daemon.config_path)
    assert operator.read_base().y == pytest.approx(1.5, abs=0.01)
    assert robotd(0, "disable", "--json", "-c", daemon.config_path) == {"state": "disabled"}


def test_status_shows_each_caller_what_it_may_see(robotd, daemon):
    assert len(robotd(0, "status", "--json", "-c", daemon.config_path)["servos"]) == 16
    assert set(robotd(0, "status", "--json")) == {"ok", "state", "operator", "joints", "arms", "base"}
    assert robotd(1, "status", "--json", ROBOTD_TOKEN="wrong")["code"] == "token.invalid"


def test_call_and_skills(robotd, daemon):
    assert "[arm=left]" in robotd(0, "skills")
    assert robotd(0, "call", "move_head", "pan=+12", "tilt=.5").startswith("reached: ")
    assert daemon.sim.truth()["joints_deg"]["head_motor_1"] == pytest.approx(12, abs=2)
    nested = ("call", "move_arm_joints", "joints.wrist_roll=-80", "wait=false", "--json")
    assert robotd(0, *nested, ROBOTD_TOKEN=daemon.token)["outcome"] == "accepted"
    assert "\n  left:\n    names: " in robotd(0, "call", "observe", ROBOTD_TOKEN=daemon.token)
    assert robotd(1, "call", "move_head", "pan=89", "tilt=0").startswith("denied (grant.head): ")
    assert "no \\xe9 arm" in robotd(1, "call", "read_joints", "arm=é", PYTHONIOENCODING="ascii")


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["call", "move_head", "pan=NaN", "tilt=0"], "request.argument"),
        (["call", "move_arn"], "skill.unknown"),
        (["call", "move_head", "pan"], "usage"),
        (["pose", "1"], "usage"),
        (["status", "--token-file", "absent"], "usage"),
    ],
)
def test_a_wrong_command_line_is_exit_2_and_json(robotd, arguments, code):
    assert robotd(2, *arguments, "--json")["code"] == code


def test_ctrl_c_cancels_the_move(robotd, operator):
    process = robotd.start("call", "move_head", "pan=-70", "tilt=0", "speed=1")
    wait_for("the head to turn", lambda: operator.state()["busy"], 60)
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in "".join(process.communicate(timeout=60))
    assert process.returncode == 130
    wait_for("the head to rest", lambda: not operator.state()["busy"])


def test_neither_a_typo_nor_a_broken_config_prevents_a_stop(robotd, daemon, operator, config):
    config.write_text(config.read_text() + "[[[")
    assert "ignored: now --fast" in robotd(2, "stop", "now", "--fast", "-c", config)
    assert operator.health().state == "stopped"
    assert stop.find_url(Options(config=config)) == daemon.url


def test_with_no_config_at_all_stop_tries_the_usual_address(daemon, operator, tmp_path, monkeypatch):
    monkeypatch.setattr(stop, "DEFAULT_URL", daemon.url)
    assert stop.stop(Options(config=tmp_path / "absent.toml"), as_json=True) == 0
    assert operator.health().state == "stopped"


def test_no_daemon_is_exit_1_and_a_stop_says_that_it_failed(tmp_path, silent_url):
    robotd = Shell(tmp_path, silent_url)
    assert robotd(1, "status", "--json")["code"] == "client.unreachable"
    assert "NOT confirmed" in robotd(1, "stop")


def test_another_server_is_not_taken_for_the_robot_nor_shown_its_token(robotd, daemon, other_server):
    (robotd.folder / "robotd.toml").write_text(daemon.config_path.read_text())
    assert "servos" in robotd(0, "status", "--json")
    assert "not robotd's" in robotd(1, "status", "--url", other_server.url)
    assert "NOT confirmed" in robotd(1, "stop", "--url", other_server.url)
    assert other_server.tokens == [None, None]


def test_check_reads_files_saved_on_windows(robotd, config):
    plain = robotd(0, "check", "--config", config, "--json")
    assert plain == {
        "ok": True,
        "robot": "xlerobot",
        "servos": 16,
        "warnings": [],
        "doubt_mm": {"left": 0, "right": 0},
    }
    for path in (config, *config.parent.glob("*.json")):
        path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))
    assert robotd(0, "check", "--config", config, "--json") == plain
    assert "servos" in robotd(0, "status", "--config", config, "--json")


@pytest.mark.parametrize(
    ("command", "name", "old", "new", "named"),
    [
        (["check"], "copy.toml", "local_grant", "local_grnt", "local_grnt"),
        (["check", "--json"], "ceiling.json", "max_speed_mps", "max_sped_mps", "max_sped_mps"),
        (["check"], "calibration.json", "{", "", "calibration.json"),
        (["run"], "copy.toml", "ceiling.json", "absent.json", "absent.json"),
        ([], "copy.toml", "robot =", "robot", "copy.toml"),
        (["halt"], "copy.toml", "[buses]", "[busses]", "buses"),
    ],
)
def test_a_bad_file_is_exit_2_and_named(robotd, config, command, name, old, new, named):
    path = config.with_name(name)
    path.write_text(path.read_text().replace(old, new, 1))
    assert named in str(robotd(2, *command, "--config", config))


def test_status_finds_the_simulators_token_by_itself(tmp_path):
    port = free_port()
    robotd = Shell(tmp_path, f"http://127.0.0.1:{port}")
    with robotd.start("sim", "--no-physics", "--port", port) as process:
        try:
            with Client(robotd.env["ROBOTD_URL"]) as robot:
                wait_for("the simulator", lambda: robot.health().state == "enabled", 60)
            assert len(robotd(0, "status", "--json")["servos"]) == 16
            assert "called by: operator." in robotd(0, "lookup", "install", "convert_units")
            assert '"*"' not in next(tmp_path.rglob("ceiling.json")).read_text()
        finally:
            process.terminate()
        assert "Traceback" not in "".join(process.communicate(timeout=60))


def test_halt_is_for_when_no_daemon_runs(robotd, daemon):
    assert "already in use" in robotd(1, "halt", "--config", daemon.config_path)
    assert daemon.end() == 0
    try:
        assert "Halted" in robotd(0, "halt", "--config", daemon.config_path)
    finally:
        daemon.start()
