"""The speaker and the microphone, through PortAudio.

Only its blocking calls are used: a callback needs memory that is writable and executable, which the
service's sandbox forbids.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from robotd.common.schema import printable
from robotd.features.voice.messages import VoiceError

Samples = NDArray[np.float32]

# Enough to ride out a busy computer. A stop discards it, so it does not delay silence.
_BUFFER_S = 0.15


class Device:
    """Raises VoiceError. Making one opens nothing."""

    def __init__(self, kind: Literal["input", "output"], name: str | None) -> None:
        self._kind = kind
        self._what, self._key = ("microphone", "listen") if kind == "input" else ("speaker", "speak")
        try:
            import sounddevice
        except OSError:
            raise VoiceError("voice.library", "PortAudio is missing. Install libportaudio2.") from None
        self._library = sounddevice
        try:
            self._info = sounddevice.query_devices(name, kind)
        except (ValueError, sounddevice.PortAudioError):
            raise VoiceError("voice.device", self._absent(name)) from None

    def rate_for(self, wanted_hz: int) -> int:
        """A bare card takes only its own rates."""
        check = getattr(self._library, f"check_{self._kind}_settings")
        try:
            check(self._info["index"], channels=1, dtype="float32", samplerate=wanted_hz)
        except self._library.PortAudioError:
            return int(self._info["default_samplerate"])
        return wanted_hz

    @contextmanager
    def opened(self, rate_hz: int) -> Iterator[Any]:
        """A running mono stream. Leaving discards whatever it still holds."""
        make = self._library.InputStream if self._kind == "input" else self._library.OutputStream
        try:
            stream = make(rate_hz, device=self._info["index"], channels=1, dtype="float32", latency=_BUFFER_S)
            try:
                stream.start()
                yield stream
            finally:
                stream.close()
        except self._library.PortAudioError as error:
            raise VoiceError(
                "voice.device",
                f'The {self._what} "{printable(self._info["name"])}" failed: {printable(str(error), 200)}. '
                "Check that it is plugged in, and that no other program holds it.",
            ) from None

    def _absent(self, name: str | None) -> str:
        names = [it["name"] for it in self._library.query_devices() if it[f"max_{self._kind}_channels"]]
        if not names:
            return (
                f"There is no {self._what}. Plug one in, and check that robotd's user is in the group audio."
            )
        fault = (
            f'No single {self._what} is called "{printable(name)}"'
            if name
            else f"No {self._what} is the default"
        )
        known = ", ".join(f'"{printable(it)}"' for it in names[:12])
        return f"{fault}. Set `voice.{self._key}.device` to one of {known}."


def resampled(samples: Samples, from_hz: int, to_hz: int) -> Samples:
    """By its spectrum, so nothing folds over. Give it a whole utterance, as the two ends meet."""
    if from_hz == to_hz or not len(samples):
        return samples
    count = max(1, round(len(samples) * to_hz / from_hz))
    return (np.fft.irfft(np.fft.rfft(samples), count) * (count / len(samples))).astype(np.float32)
