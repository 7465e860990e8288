"""Real worker processes whose model, device or server is missing or hangs, and fetching their models."""

import asyncio
import hashlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading

import psutil
import pytest
from msgspec.structs import replace

from campaigns.harness.loopback import DEVICE
from robotd.features.voice import process
from robotd.features.voice.messages import Hear, Load, Say, VoiceError
from robotd.features.voice.models import model_for
from tests.features.voice.kit import serving, settings, tone, wav
from tests.vision_service.kit import in_loop, until

pytestmark = [pytest.mark.realtime, pytest.mark.heavy]


@pytest.fixture
def worker(tmp_path, loopback, monkeypatch):
    """Makes one. Its `held` lists what the gateway was told of its device."""
    monkeypatch.setenv("PULSE_SERVER", loopback.env["PULSE_SERVER"])
    (tmp_path / "state").mkdir()

    def make(role, **table):
        held = []
        chosen = settings(tmp_path, **{role: {"device": DEVICE, **table}})
        made = process.VoiceWorker(Load(role, chosen, str(tmp_path / "state")), held.append)
        made.held = held
        return made

    return make


async def failure(worker, order=None):
    with pytest.raises(VoiceError) as caught:
        await worker.run(order or Say(["Hi."]))
    assert worker.held[-1] is False
    return caught.value


@in_loop
async def test_a_missing_part_is_named_with_its_remedy(worker, tmp_path, monkeypatch):
    ear = worker("listen")
    error = await failure(ear, Hear(1, 1))
    assert (error.code, True in ear.held) == ("voice.model", False) and "robotd models pull" in error.detail

    (tmp_path / "mine").mkdir()
    for name in ("en_US-ljspeech-medium.onnx", "en_US-ljspeech-medium.onnx.json"):
        (tmp_path / "mine" / name).write_text("damaged")
    error = await failure(worker("speak", engine="piper", model="./mine"))
    assert error.code == "voice.model" and "cannot be loaded" in error.detail

    error = await failure(worker("speak", engine="piper", model="./mine", device="absent card"))
    assert (error.outcome, error.code) == ("stalled", "voice.device") and f'"{DEVICE}"' in error.detail

    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['piper'] = None")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    error = await failure(worker("speak", engine="piper"))
    assert error.code == "voice.library" and "[piper]" in error.detail


@in_loop
async def test_whatever_hangs_is_given_up_and_the_next_call_starts_afresh(worker, loopback, monkeypatch):
    release = threading.Event()

    def answer(_, body):
        text = json.loads(body)["input"]
        return (text != "Never." or release.wait(60)) and (200, wav(tone(50 if text == "Long." else 0.05)))

    async def sounding():
        speech = asyncio.create_task(mouth.run(Say(["Long."])))
        await until(lambda: not loopback.playing())
        await until(loopback.playing)
        return speech

    def child():
        (found,) = (
            it for it in psutil.Process().children() if "robotd.features.voice.worker" in it.cmdline()
        )
        return found

    with serving(answer) as url:
        mouth = worker("speak", engine="openai", url=url)
        speech = await sounding()
        with monkeypatch.context() as patch:
            patch.setattr(process, "DEVICE_S", 0.3)
            await asyncio.sleep(0.3)
            loopback.process.send_signal(signal.SIGSTOP)
            try:
                with pytest.raises(VoiceError, match="speaker hung") as caught:
                    await speech
            finally:
                loopback.process.send_signal(signal.SIGCONT)
        assert (caught.value.outcome, caught.value.code) == ("timeout", "voice.timeout")

        await until(lambda: not loopback.playing())
        speech = await sounding()
        (frozen := child()).suspend()
        speech.cancel()
        await asyncio.wait([speech])
        await until(lambda: not (frozen.is_running() or mouth.held[-1]))

        assert (await mouth.run(Say(["Hi."]))).seconds == pytest.approx(0.05)
        mouth._load = replace(mouth._load, settings=replace(mouth._load.settings, timeout_s=0.5))
        assert f"{url} gave no speech" in (await failure(mouth, Say(["Hi.", "Never."]))).detail
        release.set()


CONFINED = """
import ctypes, os, socket, sys
from pathlib import Path
from robotd.common.confinement import confine
state, port = Path(sys.argv[1]), sys.argv[2]
if not confine([state], [state / "models"], state / "scratch", False):
    sys.exit(77)
def opens(path, flags):
    try:
        return os.open(path, flags) and True
    except PermissionError:
        return False
read, write = os.O_RDONLY, os.O_WRONLY | os.O_CREAT
print([opens(state / "models/model", read), opens(state / "scratch/new", write), opens(sys.executable, read)])
print({opens(state / "token", read), opens(state.parent / "link/token", read), opens(state / "new", write),
       opens(state / "models/model", write), opens(state.parent / "new", write), opens(port, os.O_RDWR)})
if ctypes.CDLL(None).syscall(444, None, 0, 1) >= 4:  # the first Landlock that knows of TCP
    assert socket.socket().connect_ex(("127.0.0.1", int(sys.argv[3]))) == 13
"""


def test_a_confined_worker_reaches_its_model_but_no_token_port_or_server(tmp_path):
    for name in ("models/model", "scratch/old", "token"):
        (tmp_path / "state" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "state" / name).touch()
    (tmp_path / "link").symlink_to("state")
    ends = os.openpty()
    command = [sys.executable, "-c", CONFINED, tmp_path / "state", os.ttyname(ends[1])]
    with socket.create_server(("127.0.0.1", 0)) as door:
        done = subprocess.run([*command, str(door.getsockname()[1])], capture_output=True, text=True)
    for end in ends:
        os.close(end)
    if done.returncode == 77:
        pytest.skip("this kernel has no Landlock")
    assert done.stdout.splitlines() == ["[True, True, True]", "{False}"] and not done.returncode, done.stderr


def test_pull_fetches_what_is_missing_with_a_bar_and_half_a_model_is_none(tmp_path):
    hub = {name: name.encode() * 9 for name in ("config.json", "tokenizer.json", "vocabulary.txt")}
    fetched, state = [], tmp_path / "state"

    def answer(request, _):
        name = request.path.removeprefix("/Systran/faster-whisper-base/resolve/main/")
        if name not in hub:
            return 404, b"", {"X-Error-Code": "EntryNotFound"}
        fetched.extend([name] * (request.command == "GET"))
        return 200, hub[name], {"ETag": hashlib.sha256(hub[name]).hexdigest(), "X-Repo-Commit": "a" * 40}

    def pull(*more):
        command = [sys.executable, "-m", "robotd", "models", "pull", "listen", "--state-dir", state, *more]
        own = {
            "HF_ENDPOINT": url,
            "HF_HOME": str(tmp_path),
            "NO_PROXY": "*",
            "no_proxy": "*",
            "TQDM_POSITION": "-1",
        }
        return subprocess.run(command, env=os.environ | own, capture_output=True, text=True, umask=0o077)

    model = model_for("listen", settings(tmp_path))
    with serving(answer) as url:
        done = pull("--json")
        assert (done.returncode, json.loads(done.stdout)["code"]) == (1, "models.unavailable"), done.stderr
        assert "has no model.bin" in done.stdout and model.missing() == ["model.bin"]
        hub["model.bin"] = bytes(100_000)
        done = pull()
    assert done.returncode == 0 and "100%" in done.stderr, done.stderr
    assert sorted(fetched) == sorted(hub) and model.paths()[-1].read_bytes() == hub["model.bin"]
    assert [path.stat().st_mode & 0o777 for path in (state, model.folder, model.paths()[-1])] == [
        0o700,
        0o755,
        0o644,
    ]
