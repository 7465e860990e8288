"""`robotd sim` and `robotd demo`."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from robotd.client import Client
from sim.harness.daemon import free_port, wait_for
from sim.process import SimClient

ROOT = Path(__file__).parents[2]
ROBOTD = [sys.executable, "-m", "robotd"]

pytestmark = [pytest.mark.realtime, pytest.mark.heavy]


def robotd(*arguments, cwd=ROOT):
    return subprocess.run([*ROBOTD, *arguments], capture_output=True, text=True, cwd=cwd)


@contextmanager
def simulator(state_dir, *options):
    port = free_port()
    command = [*ROBOTD, "sim", "--port", str(port), "--state-dir", state_dir, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT) as process:
        try:
            yield process, f"http://127.0.0.1:{port}", process.stdout.readline()
        finally:
            process.send_signal(signal.SIGINT)


def test_the_simulator_signs_a_browser_in_moves_for_a_local_caller_and_status_shows_it(tmp_path):
    with simulator(tmp_path) as (process, url, greeting):
        assert "is enabled" in greeting
        code = next(line for line in process.stdout if f"{url}/#pair=" in line).partition("=")[2].strip()
        with Client(url) as browser:
            assert browser.request("POST", "/sessions", {"code": code})["token"]
        with Client(url) as local:
            assert local.move_arm(0.25, 0.1, 0.15).outcome == "reached"
            assert local.move_arm(0.9, 0.1, 0.15).outcome == "denied"
        truth = SimClient(tmp_path / "simulator").truth()
        assert truth["arms"]["left"]["gripper_m"] == pytest.approx([0.25, 0.1, 0.15], abs=0.006)
        status = json.loads(robotd("status", "--url", url, "--state-dir", tmp_path, "--json").stdout)
        assert status["arms"]["left"]["x"] == pytest.approx(0.25, abs=0.006)
    assert process.returncode == 0


def test_a_stop_outlasts_the_simulator_and_nothing_outlasts_its_killing(tmp_path):
    with simulator(tmp_path, "--no-physics") as (_, url, _), Client(url) as anyone:
        anyone.estop()
    with simulator(tmp_path, "--no-physics", "--no-calibrated") as (process, url, greeting):
        assert "still stopped" in greeting
        with Client(url) as local:  # the last run's zeros are gone
            assert list(local.observe()["denied"]) == ["head"]
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    wait_for("its processes to end", lambda: not any(map(is_alive, children)))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.timeout(400)
def test_the_fetch_demo_holds_and_saves_its_animation(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    done = robotd("demo", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("denied (") == 5
    if os.environ.get("CI") or "GL library" not in done.stdout:
        assert (tmp_path / "robotd-fetch.gif").read_bytes().startswith(b"GIF89a")


@pytest.mark.timeout(400)
def test_the_physics_demo_holds_and_draws_its_plot(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    done = robotd("demo", "physics", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert (tmp_path / "robotd-physics.png").read_bytes().startswith(b"\x89PNG")


def test_a_demo_whose_claim_fails_exits_1(monkeypatch, capsys):
    from sim.demos import fetch, run

    monkeypatch.setattr(fetch, "play", lambda story, _: story.check(False, "the cup fell."))
    assert run(None) == 1
    assert "NOT hold: the cup fell." in capsys.readouterr().out


def test_an_unknown_demo_is_named_with_the_known_ones():
    done = robotd("demo", "fecth")
    assert done.returncode == 2
    assert "fetch" in done.stderr
