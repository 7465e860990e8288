"""From a sentence to sound, by an OpenAI-compatible `/audio/speech`. No proxy or redirect is followed."""

import asyncio
import io
import json
import wave

import numpy as np

from robotd.common.fetch import FetchError, fetch
from robotd.common.remote_service import read_token, tls_context
from robotd.common.schema import printable
from robotd.features.voice.engines import Clip
from robotd.features.voice.messages import VoiceError
from robotd.features.voice.settings import Speaking

# No sentence takes this long, so a server cannot hold the speaker or fill the memory.
LONGEST_S = 60
MAX_REPLY_BYTES = 12 << 20
_CONNECT_S = 5.0


class SpeechClient:
    def __init__(self, settings: Speaking, timeout_s: float) -> None:
        """Raises SetupError for a token or certificate that cannot be read."""
        self._settings, self._timeout_s = settings, timeout_s
        token = read_token(settings.service, "voice.speak")
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        secure = (settings.url or "").startswith("https:")
        self._tls = tls_context(settings.service, "voice.speak") if secure else None

    def __call__(self, sentence: str) -> Clip:
        """Raises VoiceError."""
        it = self._settings
        if it.exposure:
            raise VoiceError("voice.service", it.exposure)
        asked = {"model": it.model, "voice": it.voice, "speed": it.speed, "response_format": "wav"}
        asking = fetch(
            f"{it.url}/audio/speech",
            json.dumps(asked | {"input": sentence}).encode(),
            max_bytes=MAX_REPLY_BYTES,
            timeout_s=2 * self._timeout_s,  # the gateway's deadline comes first
            connect_s=_CONNECT_S,
            headers=self._headers,
            tls=self._tls or True,
            network=it.network if self._headers else "http",
        )
        try:
            status, _, body = asyncio.run(asking)
        except FetchError as error:
            if error.cause == "too_large":
                raise self._fault(f"gave no usable WAV: {error}.") from None
            lost = f"is out of reach: {error}. Check that it runs."
            raise self._fault(error.distrust("voice.speak") or lost) from None
        if status in (401, 403):
            raise self._fault("refused the token. Check `voice.speak.token_file`.")
        if status != 200:
            raise self._fault(f"answered {status}: {_complaint(body)}")
        try:
            return _decoded(body)
        except (wave.Error, EOFError, RuntimeError, ValueError) as error:
            raise self._fault(f"gave no usable WAV: {printable(str(error) or 'it is cut short')}.") from None

    def _fault(self, what: str) -> VoiceError:
        return VoiceError("voice.service", f"{self._settings.url} {what}")


def _decoded(body: bytes) -> Clip:
    """A server that streams cannot know the length, and writes the largest there is."""
    with wave.open(io.BytesIO(body)) as file:
        channels, rate_hz = file.getnchannels(), file.getframerate()
        if file.getsampwidth() != 2 or channels > 2 or not 8000 <= rate_hz <= 96000:
            raise ValueError("it is not 16-bit mono or stereo at 8 to 96 kHz")
        frames = np.frombuffer(file.readframes(len(body)), np.int16).reshape(-1, channels)
    if len(frames) > LONGEST_S * rate_hz:
        raise ValueError(f"it lasts over {LONGEST_S} s")
    return Clip((frames.mean(axis=1) / 32768).astype(np.float32), rate_hz)


def _complaint(body: bytes) -> str:
    try:
        error = json.loads(body[: 1 << 16])["error"]
        return printable(str(error["message"] if isinstance(error, dict) else error), 300)
    except (ValueError, LookupError, TypeError, RecursionError):
        return "Check that `voice.speak.url` is an OpenAI-compatible API, which usually ends in /v1."
