"""From a sentence to sound, by an OpenAI-compatible `/audio/speech`. No proxy or redirect is followed."""

import http.client
import io
import json
import wave
from contextlib import closing
from urllib.parse import urlsplit

import numpy as np

from robotd.common.remote_service import distrust, read_token, tls_context
from robotd.common.schema import printable
from robotd.features.voice.engines import Clip
from robotd.features.voice.messages import VoiceError
from robotd.features.voice.settings import Speaking

# No sentence takes this long, so a server cannot hold the speaker or fill the memory.
LONGEST_S = 60
MAX_REPLY_BYTES = 12 << 20
_CONNECT_S = 5.0


class Server:
    def __init__(self, settings: Speaking, timeout_s: float) -> None:
        """Raises SetupError for a token or certificate that cannot be read."""
        self._settings, self._timeout_s = settings, timeout_s
        self._url = urlsplit(settings.url or "")
        token = read_token(settings.service, "voice.speak")
        self._headers = {"Content-Type": "application/json"}
        self._headers |= {"Authorization": f"Bearer {token}"} if token else {}
        self._tls = tls_context(settings.service, "voice.speak") if self._url.scheme == "https" else None

    def __call__(self, sentence: str) -> Clip:
        """Raises VoiceError."""
        it = self._settings
        if it.exposure:
            raise VoiceError("voice.service", it.exposure)
        asked = {"model": it.model, "voice": it.voice, "speed": it.speed, "response_format": "wav"}
        try:
            status, body = self._post(json.dumps(asked | {"input": sentence}).encode())
        except (OSError, http.client.HTTPException) as error:
            lost = f"is out of reach: {printable(str(error), 200)}. Check that it runs."
            raise self._fault(distrust(error, "voice.speak") or lost) from None
        if status in (401, 403):
            raise self._fault("refused the token. Check `voice.speak.token_file`.")
        if status != 200:
            raise self._fault(f"answered {status}: {_complaint(body)}")
        try:
            return _decoded(body)
        except (wave.Error, EOFError, RuntimeError, ValueError) as error:
            raise self._fault(f"gave no usable WAV: {printable(str(error) or 'it is cut short')}.") from None

    def _post(self, body: bytes) -> tuple[int, bytes]:
        connection = (
            http.client.HTTPSConnection(self._url.netloc, timeout=_CONNECT_S, context=self._tls)
            if self._tls
            else http.client.HTTPConnection(self._url.netloc, timeout=_CONNECT_S)
        )
        with closing(connection):
            connection.connect()
            connection.sock.settimeout(2 * self._timeout_s)  # the gateway's deadline comes first
            connection.request("POST", f"{self._url.path}/audio/speech", body, self._headers)
            reply = connection.getresponse()
            answer = reply.read(MAX_REPLY_BYTES + 1)
            if reply.length and len(answer) <= MAX_REPLY_BYTES:
                raise http.client.IncompleteRead(answer, reply.length)
            return reply.status, answer

    def _fault(self, what: str) -> VoiceError:
        return VoiceError("voice.service", f"{self._settings.url} {what}")


def _decoded(body: bytes) -> Clip:
    """A server that streams cannot know the length, and writes the largest there is."""
    if len(body) > MAX_REPLY_BYTES:
        raise ValueError(f"it is over {MAX_REPLY_BYTES} bytes")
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
