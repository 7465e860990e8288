"""Text, settings, the player and the remote voice, with no model and no waiting."""

import json
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as trials
from hypothesis import strategies as st

from robotd.common.errors import SetupError
from robotd.features.voice import sentences
from robotd.features.voice.engines import Clip
from robotd.features.voice.messages import VoiceError
from robotd.features.voice.models import model_for
from robotd.features.voice.remote import SpeechClient
from robotd.features.voice.speaker import Speaker
from sim.harness.daemon import free_port
from tests.features.voice.kit import Card, serving, settings, tone, wav


@pytest.mark.parametrize(
    ("text", "pieces"),
    [
        ('It is 3.5 m away. "Is it?" Yes!', ["It is 3.5 m away.", '"Is it?"', "Yes!"]),
        ("Ask Dr. J. Lee, e.g. now. So do I. Go", ["Ask Dr. J. Lee, e.g. now.", "So do I.", "Go"]),
        ("你好。杯子在桌上", ["你好。", "杯子在桌上"]),
        ("milk\r\neggs\n...\n", ["milk", "eggs"]),
        ("say [[h@l'oU]] \x01200S\x00 cu\u00adp", ["say h@l'oU 200S cup"]),
        ("word " * 30 + "and, " + "more " * 19 + "end", ["word " * 30 + "and,", "more " * 19 + "end"]),
        (" ?! \U0001f916", []),
    ],
)
def test_text_is_cut_where_a_reader_would_pause(text, pieces):
    assert sentences.split(text) == pieces


@trials(derandomize=True, max_examples=60, deadline=None)
@given(st.text("ab Z9.,!\n杯。[", max_size=60), st.integers(1, 40))
def test_cutting_loses_no_word_and_leaves_nothing_long(text, times):
    pieces = sentences.split(text * times)
    assert [*filter(str.isalnum, "".join(pieces))] == [*filter(str.isalnum, text * times)]
    assert all(len(piece) <= sentences.LONGEST for piece in pieces)


@pytest.mark.parametrize(
    ("tables", "named"),
    [
        ({"speak": {"engin": "piper"}}, "Did you mean `engine`"),
        ({"speak": {"engine": "piper", "voice": "af_heart"}}, "en_US-ljspeech-medium"),
        ({"speak": {"voice": "af_../../x"}}, "`voice.speak.voice`"),
        ({"speak": {"engine": "openai"}}, "needs a `url`"),
        ({"speak": {"url": "http://127.0.0.1:1"}}, 'engine = "openai"'),
        ({"speak": {"engine": "openai", "url": "gpu-box"}}, "`voice.speak.url`"),
        (
            {"speak": {"engine": "openai", "url": "http://127.0.0.1:1", "token_file": "x"}},
            "voice.speak.token_file",
        ),
        ({"listen": {"model": "base"}}, "OWNER/NAME"),
        ({"listen": {"language": "English"}}, "language"),
    ],
)
def test_a_wrong_setting_is_named(tables, named):
    with pytest.raises(SetupError, match=named):
        settings(**tables)


def test_a_model_is_the_hubs_or_the_owners():
    hubs = model_for("listen", settings())
    assert (hubs.name, str(hubs.folder)) == (
        "Systran/faster-whisper-base",
        "/robot/state/models/Systran--faster-whisper-base",
    )
    own = model_for("speak", settings(speak={"engine": "piper", "model": "./mine"}))
    assert (own.name, str(own.folder / own.files[-1])) == (None, "/robot/mine/en_US-ljspeech-medium.onnx")


def test_a_sentence_plays_before_the_next_is_made_and_at_the_cards_own_rate():
    card, sounding = Card(44100), threading.Event()

    def engine(sentence):
        assert sentence == "One." or sounding.wait(20)
        return Clip(tone(0.5), 24000)

    mouth = Speaker(engine, card, lambda _: card.played and sounding.set())
    assert mouth.say(["One.", "Two."], threading.Event()).seconds == 1.0 and card.drained
    first = np.concatenate(card.played)[:22050]
    assert first == pytest.approx(tone(0.5, 44100), abs=0.001)


def test_a_cancel_discards_the_rest_and_leaves_the_next_text_whole():
    card, cancelled = Card(24000), threading.Event()
    mouth = Speaker(lambda _: Clip(tone(2), 24000), card, lambda _: card.played and cancelled.set())
    mouth.say(["One.", "Two."], cancelled)
    assert sum(map(len, card.played)) <= 0.05 * 24000 and not card.drained
    assert mouth.say(["Three."], threading.Event()).seconds == 2


def server(url, folder=None, **more):
    tables = {"speak": {"engine": "openai", "url": f"{url}/v1/", **more}}
    return SpeechClient((settings(folder, **tables) if folder else settings(**tables)).speak, 20)


def test_the_remote_voice_asks_as_openai_documents_and_takes_a_streamed_wav(tmp_path):
    (tmp_path / "key").write_text("secret\n")
    whole, seen = wav(tone(0.1, 48000), 48000, channels=2), []
    streamed = whole[:4] + b"\xff" * 4 + whole[8:40] + b"\xff" * 4 + whole[44:]

    def answer(request, body):
        seen.extend((request.path, request.headers["Authorization"], json.loads(body)))
        return 200, streamed

    with serving(answer) as url:
        clip = server(url, tmp_path, token_file="key")("Hi.")
    asked = {"model": "tts-1", "voice": "alloy", "input": "Hi.", "speed": 1, "response_format": "wav"}
    assert seen == ["/v1/audio/speech", "Bearer secret", asked]
    assert (clip.rate_hz, clip.samples) == (48000, pytest.approx(tone(0.1, 48000), abs=0.001))


@pytest.mark.parametrize(
    ("reply", "named"),
    [
        ((401, b""), "refused the token"),
        ((400, b'{"error":{"message":"no such\\nvoice"}}'), "400: no such"),
        ((404, b"<html>"), "ends in /v1"),
        ((307, b"", {"Location": "/elsewhere"}), "answered 307"),
        ((200, b"ID3 an mp3, and not a WAV"), "no usable WAV"),
        ((200, b""), "cut short"),
        ((200, wav(tone(1))[:999], {"Content-Length": 48044}), "out of reach"),
        ((200, wav(tone(61, 8000), 8000)), "over 60 s"),
        ((200, wav(tone(1), 1)), "8 to 96 kHz"),
        ((200, bytes(13 << 20)), "bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_answer_is_never_played(reply, named):
    with serving(lambda *_: reply) as url, pytest.raises(VoiceError, match=named) as caught:
        server(url)("Hi.")
    assert caught.value.code == "voice.service" and caught.value.detail.isprintable()


def test_a_server_that_is_off_is_named():
    with pytest.raises(VoiceError, match="/v1 is out of reach"):
        server(f"http://127.0.0.1:{free_port()}")("Hi.")
