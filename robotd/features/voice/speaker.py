"""Plays each sentence while the next is being made."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from robotd.features.voice.engines import Clip, Engine
from robotd.features.voice.messages import Done, Feeding, News, VoiceError, Waiting
from robotd.features.voice.sound import Device, Samples, resampled

_BLOCK_S = 0.025  # a cancel is noticed between two blocks
_PAUSE_S = 0.2  # after each sentence


class Speaker:
    def __init__(self, engine: Engine, speaker: Device, tell: Callable[[News], None]) -> None:
        self._engine, self._speaker, self._tell = engine, speaker, tell
        self._maker = ThreadPoolExecutor(1)

    def say(self, sentences: list[str], cancelled: threading.Event) -> Done:
        """Raises VoiceError."""
        coming = self._maker.submit(self._engine, sentences[0])
        while not wait([coming], _BLOCK_S).done:
            if cancelled.is_set():
                coming.cancel()
                return Done()
        rate_hz, played = coming.result().rate_hz, 0
        self._tell(Waiting("device"))
        rate_hz = self._speaker.rate_for(rate_hz)
        with self._speaker.opened(rate_hz) as stream:
            for following in [*sentences[1:], None]:
                self._await(coming, stream, rate_hz, cancelled)
                if cancelled.is_set():
                    coming.cancel()
                    return Done(played / rate_hz)
                samples = resampled(*coming.result(), rate_hz)
                if following:
                    coming = self._maker.submit(self._engine, following)
                played += len(samples)
                for block in _blocks(samples, rate_hz):
                    if cancelled.is_set():
                        break
                    self._tell(Waiting("device"))
                    stream.write(block)
            if not cancelled.is_set():
                stream.stop()
        if not played:
            raise VoiceError("voice.no_words", "This voice made no sound of the text. Check its language.")
        return Done(played / rate_hz)

    def _await(self, coming: Future[Clip], stream: Any, rate_hz: int, cancelled: threading.Event) -> None:
        """A stream that runs dry clicks, so it is fed silence."""
        self._tell(Waiting("model"))
        while not (coming.done() or cancelled.is_set()):
            self._tell(Feeding())
            stream.write(np.zeros(int(_BLOCK_S * rate_hz), np.float32))


def _blocks(samples: Samples, rate_hz: int) -> Iterator[Samples]:
    pause = np.zeros(int(_PAUSE_S * rate_hz), np.float32)
    padded, size = np.concatenate([np.nan_to_num(samples).clip(-1, 1), pause]), int(_BLOCK_S * rate_hz)
    return (padded[start : start + size] for start in range(0, len(padded), size))
