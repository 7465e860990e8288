"""Real Whisper on a card of another rate, hearing Piper, the vision service's Kokoro, and noise."""

import json
import subprocess
import sys
import threading
import urllib.error
import urllib.request

import numpy as np
import onnxruntime
import pytest

from robotd.common.processes import IMPORT_ROOT
from robotd.features.voice import engines
from robotd.features.voice.listener import Listener
from robotd.features.voice.messages import Hear
from robotd.features.voice.models import model_for
from robotd.features.voice.remote import SpeechClient
from robotd.features.voice.sound import resampled
from sim.harness.vision import serving
from tests.features.voice.kit import Card, settings, tone

pytestmark = [pytest.mark.realtime, pytest.mark.heavy]

RATE_HZ = 44100


@pytest.fixture(scope="module")
def hear(whisper):
    card = Card(RATE_HZ)
    recogniser = Listener(settings().listen, whisper, 1, card, lambda _: None)

    def hear(samples, rate_hz=RATE_HZ, after_s=0, wait_s=3, most_s=30):
        card.sound = np.pad(resampled(samples, rate_hz, RATE_HZ), (after_s * RATE_HZ, 0))
        return recogniser.hear(Hear(wait_s, most_s), threading.Event())

    return hear


@pytest.fixture(scope="module")
def clip(piper):
    onnxruntime.set_seed(0)  # Piper says nothing the same way twice.
    chosen = settings(models_dir=str(piper), speak={"engine": "piper"})
    return engines.piper(chosen.speak, *model_for("speak", chosen).paths(), 1)(
        "Please open the kitchen door."
    )


def test_a_recording_outlasts_the_wait_and_ends_at_the_pause(hear, clip):
    heard = hear(*clip, after_s=2)
    assert "kitchen" in heard.transcript.lower()
    assert 0.3 < heard.seconds - 2 - len(clip.samples) / clip.rate_hz < 1.3
    assert hear(*clip, after_s=4).transcript == ""


SANDBOXED = """
import ctypes, sys, threading, numpy
from robotd.features.voice import listener, messages, settings
from tests.features.voice.kit import Card
if ctypes.CDLL(None).prctl(65, 1, 0, 0, 0):  # PR_SET_MDWE, as MemoryDenyWriteExecute= does
    sys.exit(77)
card = Card(16000)
card.sound = numpy.frombuffer(sys.stdin.buffer.read(), numpy.float32)
recogniser = listener.Listener(settings.Listening(), sys.argv[1], 1, card, id)
print(recogniser.hear(messages.Hear(3, 30), threading.Event()))
"""


def test_under_the_units_memory_rule_whisper_works_or_says_what_to_change(whisper, clip):
    command, sound = [sys.executable, "-c", SANDBOXED, whisper], resampled(*clip, 16000).tobytes()
    done = subprocess.run(command, input=sound, capture_output=True, cwd=IMPORT_ROOT)
    if done.returncode == 77:
        pytest.skip("this kernel has no PR_SET_MDWE")
    assert b"kitchen" in done.stdout or b"add MemoryDenyWriteExecute=no" in done.stderr, done.stderr


def test_silence_and_noise_give_no_words(hear):
    hiss = np.random.default_rng(0).normal(0, 0.1, 5 * RATE_HZ).astype(np.float32)
    for sound in (0 * hiss, hiss, tone(5, RATE_HZ, 100)):
        heard = hear(sound, wait_s=2)
        assert (heard.transcript, heard.confidence, round(heard.seconds)) == ("", 0, 2)


def test_the_vision_service_speaks_for_a_robot_and_for_openais_client(hear, kokoro, tmp_path):
    import openai

    (tmp_path / "token").write_text(token := "sixteen-or-more-characters")
    flags = ("--speech", str(kokoro), "--token-file", str(tmp_path / "token"))
    with serving("colour", *flags) as url:
        remote = {"engine": "openai", "url": f"{url}/v1", "voice": "heart", "token_file": "token"}
        clip = SpeechClient(settings(tmp_path, speak=remote).speak, 60)("Good morning.")
        assert "good morning" in hear(*clip).transcript.lower()

        http = openai.DefaultHttpxClient(trust_env=False)
        speech = openai.OpenAI(base_url=f"{url}/v1", api_key=token, http_client=http).audio.speech
        pcm = speech.create(
            model="tts-1", voice="af_heart", input="No.", speed=2, response_format="pcm"
        ).read()
        assert np.frombuffer(pcm, "<i2").max() > 1000

        def refusal(body, key=token):
            request = urllib.request.Request(
                f"{url}/v1/audio/speech", json.dumps(body).encode(), {"Authorization": f"Bearer {key}"}
            )
            with pytest.raises(urllib.error.HTTPError) as caught:
                urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
            return caught.value.code, json.load(caught.value)["detail"]

        assert refusal({"input": "Hi."}, "wrong")[0] == 401
        assert refusal({"input": "a" * 70000})[0] == 413
        for body, named in (
            ({"input": "Hi.", "voice": "../x"}, "af_heart"),
            ({"input": "Hi.", "response_format": "mp3"}, "wav or pcm"),
            ({"input": "Hi.", "speed": 9}, "speed"),
            ({"input": "a" * 4097}, "input"),
            ({"input": " ... "}, "nothing that can be said"),
            ([], "object"),
        ):
            status, detail = refusal(body)
            assert status == 400 and named in detail
