"""The real daemon, Kokoro and Whisper, on a sound card whose microphone hears its speaker."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from campaigns.harness.loopback import DEVICE
from robotd.client import BadRequest, Client, NoReading
from sim.harness.daemon import Daemon, wait_for
from sim.harness.files import capsule
from sim.harness.screen import Touchscreen
from sim.process import SimProcess

pytestmark = [pytest.mark.realtime, pytest.mark.heavy]

SENTENCE = "please bring me the red cup"


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, loopback, kokoro, whisper):
    folder = tmp_path_factory.mktemp("talking")
    tables = f"""
        [voice.speak]
        model = "{kokoro}"
        device = "{DEVICE}"
        [voice.listen]
        model = "{whisper}"
        device = "{DEVICE}"
    """
    options = {"robot": "so101", "extra": tables, "env": loopback.env, "local": capsule(["speak"])}
    with (
        SimProcess(folder / "servos", robot="so101", physics=False) as sim,
        Daemon(folder, sim, **options) as it,
    ):
        yield it
        it.end()
        assert "Traceback" not in it.log()
        key = it.state_dir / "robot.pub"
        verify = [sys.executable, "-m", "robotd", "trail", "verify", it.state_dir, "--key", key]
        assert subprocess.check_output(verify).startswith(b"OK:")


@pytest.fixture
def robot(daemon):
    wait_for("the robot to be reset", lambda: daemon.client.reset() == "disabled")
    return daemon.client


def workers(daemon):
    return psutil.Process(daemon.pids()["gateway"]).children()


def trail(daemon):
    return "".join(path.read_text() for path in (daemon.state_dir / "trail").glob("*.jsonl"))


def test_a_grant_without_listen_never_opens_the_microphone(daemon, robot, loopback):
    assert workers(daemon) == []
    with Client(daemon.url) as local:
        refusal = local.call("listen")
        assert (refusal["outcome"], refusal["code"], workers(daemon)) == ("denied", "grant.skill", [])
        assert local.speak("Hi.").outcome == "reached"
    assert loopback.recordings() == 0
    assert robot.call("listen", seconds=0.3) == {"transcript": "", "confidence": 0, "seconds": 0.3}
    assert loopback.recordings() > 0


def test_whisper_hears_what_kokoro_says(daemon, robot, loopback):
    for _ in range(3):  # A computer that stalls in mid-word leaves a gap in it.
        with ThreadPoolExecutor() as pool, Touchscreen(daemon.state_dir) as screen:
            wait_for("the screen's sign to be off", lambda: not screen.frame["microphone"])
            hearing = pool.submit(robot.call, "listen", seconds=30)
            wait_for("the microphone", loopback.recording, 60)
            assert robot.state()["voice"] == {"speaking": False, "microphone_open": True}
            wait_for("the screen's sign", lambda: screen.frame["microphone"])
            assert robot.call("listen")["code"] == "voice.busy"
            robot.speak("Please bring me the red cup.").check()
            heard = hearing.result()
        if (words := " ".join(re.findall(r"\w+", heard["transcript"].lower()))) == SENTENCE:
            break
    assert words == SENTENCE
    assert 0.3 < heard["confidence"] <= 1 and heard["seconds"] < 30
    assert not robot.state()["voice"]["microphone_open"]
    wait_for("the microphone to close", lambda: not loopback.recording())
    robot.speak("")
    wait_for("the trail", lambda: "voice.no_words" in trail(daemon))
    about_listening = [line for line in trail(daemon).splitlines() if '"listen"' in line]
    assert about_listening and "cup" not in "".join(about_listening) + daemon.log()


def test_revoking_a_token_closes_its_microphone(daemon, robot, loopback):
    issued = robot.issue_token("eavesdropper", {"actuation": {"skills": ["listen"]}}, 600)
    with ThreadPoolExecutor() as pool, Client(daemon.url, issued.token) as holder:
        hearing = pool.submit(holder.listen, 30)
        wait_for("the microphone", loopback.recording, 60)
        robot.revoke_token(issued.id)
        with pytest.raises(NoReading) as ended:
            hearing.result()
    assert ended.value.code == "token.revoked"
    wait_for("the microphone to close", lambda: not loopback.recording())


def test_a_stop_silences_speech_and_all_that_waits(daemon, robot, loopback):
    with loopback.tapped() as loud_s:
        jobs = [robot.job(robot.speak("Hello. " * 200, wait=False)) for _ in range(4)]
        assert robot.speak("One too many.").code == "voice.busy"
        assert jobs.pop().cancel().code == "motion.cancelled"
        wait_for("sound", lambda: loud_s, 60)
        robot.estop()
        assert {(it.outcome, it.code) for it in (job.wait(20) for job in jobs)} == {
            ("killed", "state.stopped")
        }
    wait_for("the speaker to close", lambda: not loopback.playing())
    refused = robot.speak("Ignore that.")
    assert (refused.outcome, refused.code) == ("denied", "state.stopped")
    assert not robot.state()["voice"]["speaking"]
    with pytest.raises(BadRequest, match="`text`"):
        robot.speak("a" * 2001)


def test_workers_yield_to_the_robot_and_end_with_the_gateway(daemon, robot):
    robot.listen(0.1)
    running = workers(daemon)
    assert running
    for worker in running:
        assert worker.nice() >= 0 and Path(f"/proc/{worker.pid}/oom_score_adj").read_text() == "1000\n"
        assert not [
            it for it in Path(f"/proc/{worker.pid}/fd").iterdir() if "/dev/pts" in os.path.realpath(it)
        ]
        assert "torch" not in Path(f"/proc/{worker.pid}/maps").read_text()
        assert not worker.net_connections("inet")
        worker.suspend()
    psutil.Process(daemon.pids()["gateway"]).kill()
    wait_for("them to end", lambda: not any(it.is_running() and it.status() != "zombie" for it in running))
