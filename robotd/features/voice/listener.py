"""Records until a pause, then transcribes. The sound exists only in this process's memory."""

import math
import threading
from collections.abc import Callable
from pathlib import Path

import numpy as np

from robotd.common.confinement import may_write_code
from robotd.features.voice.messages import Closed, Done, Hear, News, VoiceError, Waiting
from robotd.features.voice.settings import Listening
from robotd.features.voice.sound import Device, Samples, resampled

RATE_HZ = 16000
_FRAME = 512  # samples that the Silero voice detector judges at once
_BLOCK_FRAMES, _CONTEXT_FRAMES = 4, 48
_BLOCK_S = _BLOCK_FRAMES * _FRAME / RATE_HZ
_VOICED = 0.5  # Silero's own threshold


class Listener:
    def __init__(
        self,
        settings: Listening,
        folder: Path,
        threads: int,
        microphone: Device,
        tell: Callable[[News], None],
    ) -> None:
        """Raises VoiceError."""
        from faster_whisper import WhisperModel
        from faster_whisper.vad import get_vad_model

        self._settings, self._microphone, self._tell = settings, microphone, tell
        self._whisper = WhisperModel(str(folder), "cpu", compute_type="int8", cpu_threads=threads)
        self._detector = get_vad_model()
        if settings.language not in ("auto", *self._whisper.supported_languages):
            detail = f'This Whisper does not know "{settings.language}". Change `voice.listen.language`.'
            raise VoiceError("voice.model", detail)

    def hear(self, order: Hear, cancelled: threading.Event) -> Done:
        """Raises VoiceError."""
        self._tell(Waiting("device"))
        rate_hz = self._microphone.rate_for(RATE_HZ)
        size, most = round(_BLOCK_S * rate_hz), math.ceil(order.most_s * rate_hz)
        blocks: list[Samples] = []
        count, heard, give_up_s = 0, False, order.wait_s
        with self._microphone.opened(rate_hz) as stream:
            while not cancelled.is_set():
                blocks.append(stream.read(min(size, max(1, most - count)))[0][:, 0])
                count += len(blocks[-1])
                self._tell(Waiting("device"))
                if self._voiced(blocks, rate_hz):
                    heard, give_up_s = True, count / rate_hz + self._settings.pause_s
                if count / rate_hz >= min(give_up_s, order.most_s):
                    break
        self._tell(Closed())
        # Given silence, Whisper makes words up.
        if cancelled.is_set() or not heard:
            return Done(count / rate_hz)
        self._tell(Waiting("model"))
        return Done(count / rate_hz, *self._transcribe(resampled(np.concatenate(blocks), rate_hz, RATE_HZ)))

    def _voiced(self, blocks: list[Samples], rate_hz: int) -> bool:
        """Whether the newest block holds speech. The detector keeps no state, so it is shown what led up."""
        recent = resampled(np.concatenate(blocks[-_CONTEXT_FRAMES // _BLOCK_FRAMES :]), rate_hz, RATE_HZ)
        chances = self._detector(np.pad(recent, (-len(recent) % _FRAME, 0)))
        return bool(chances[-_BLOCK_FRAMES:].mean() > _VOICED)

    def _transcribe(self, samples: Samples) -> tuple[str, float]:
        """The confidence is the geometric mean of the tokens' probabilities."""
        language = self._settings.language
        try:
            found, _ = self._whisper.transcribe(
                samples,
                None if language == "auto" else language,
                temperature=0,
                vad_filter=True,
                without_timestamps=True,
                condition_on_previous_text=False,
            )
            segments = list(found)
        except RuntimeError:
            if may_write_code():
                raise
            # On x86, CTranslate2 writes machine code as it runs, and does not say so when that is forbidden.
            raise VoiceError(
                "voice.library",
                "On this processor Whisper must make executable memory, which the sandbox forbids. The owner "
                "can add MemoryDenyWriteExecute=no under [Service] with `systemctl edit robotd`, and restart "
                "it.",
            ) from None
        if not (text := "".join(segment.text for segment in segments).strip()):
            return "", 0.0
        return text, math.exp(sum(segment.avg_logprob for segment in segments) / len(segments))
