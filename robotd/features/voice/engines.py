"""From a sentence to sound, by a model on the robot. Each library is imported only if it is chosen."""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from robotd.features.voice.settings import Speaking
from robotd.features.voice.sound import Samples


class Clip(NamedTuple):
    samples: Samples
    rate_hz: int


Engine = Callable[[str], Clip]

# A Kokoro voice's first letter gives its language, here as eSpeak names it.
_LANGUAGES = {"a": "en-us", "b": "en-gb", "e": "es", "f": "fr-fr", "h": "hi", "j": "ja", "p": "pt-br"}
_LANGUAGES |= {"i": "it", "z": "cmn"}


def kokoro(settings: Speaking, voice: Path, weights: Path, threads: int) -> Engine:
    from kokoro_onnx import SAMPLE_RATE, Kokoro

    style = np.fromfile(voice, np.float32).reshape(510, 1, 256)
    # The library insists on a file of voices, though each call may bring its own.
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.save(file.name, style)
        model = Kokoro.from_session(_session(weights, threads), file.name)

    def say(sentence: str) -> Clip:
        phonemes = model.tokenizer.phonemize(sentence, _LANGUAGES[settings.voice[0]])
        if not phonemes:
            return Clip(np.zeros(0, np.float32), SAMPLE_RATE)
        return Clip(*model.create(phonemes, style, settings.speed, is_phonemes=True))

    return say


def piper(settings: Speaking, config: Path, weights: Path, threads: int) -> Engine:
    from piper import PiperConfig, PiperVoice, SynthesisConfig

    about = PiperConfig.from_dict(json.loads(config.read_bytes()))
    model = PiperVoice(session=_session(weights, threads), config=about)
    pace = SynthesisConfig(length_scale=about.length_scale / settings.speed)

    def say(sentence: str) -> Clip:
        parts = [chunk.audio_float_array for chunk in model.synthesize(sentence, pace)]
        return Clip(np.concatenate([np.zeros(0, np.float32), *parts]), about.sample_rate)

    return say


def _session(weights: Path, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # An idle thread would otherwise spin, on a core that the robot has better uses for.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(str(weights), options, providers=["CPUExecutionProvider"])
