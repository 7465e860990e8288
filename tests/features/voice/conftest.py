import os

import pytest

from campaigns.harness import speech_models
from campaigns.harness.loopback import Loopback
from robotd.features.voice.messages import VoiceError
from sim.errors import SimError

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Some tests load a model themselves, as a worker would.


def _have(get):
    try:
        return get()
    except Exception as error:
        if os.environ.get("CI") or not isinstance(error, SimError | OSError | VoiceError):
            raise
        pytest.skip(f"`make speech` has not worked here: {error}")


@pytest.fixture(scope="module")
def loopback():
    card = _have(Loopback().__enter__)
    yield card
    card.__exit__()


@pytest.fixture(scope="session")
def kokoro():
    return _have(speech_models.kokoro)


@pytest.fixture(scope="session")
def whisper():
    return _have(speech_models.whisper)


@pytest.fixture(scope="session")
def piper():
    return _have(speech_models.piper)
