"""OpenAI's `/v1/audio/speech`, spoken by Kokoro."""

import asyncio
import io
import os
import tempfile
import textwrap
import wave
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from aiohttp import web
from msgspec import Meta, Struct
from numpy.typing import NDArray

from vision_service.errors import Problem, SetupError
from vision_service.requests import read_body

RATE_HZ = 24000
_MAX_BODY_BYTES = 1 << 16
_WEIGHTS = ("onnx/model.onnx", "onnx/model_quantized.onnx")  # CUDA cannot run the second
# By a voice's first letter, as eSpeak names them.
_LANGUAGES = dict(
    zip("abefhijpz", ("en-us", "en-gb", "es", "fr-fr", "hi", "it", "ja", "pt-br", "cmn"), strict=True)
)
_PASS_CHARS = 300  # A caller that gives up costs at most one pass of this much.


class Asked(Struct):
    input: Annotated[str, Meta(max_length=4096)]
    voice: Annotated[str, Meta(max_length=100)] = "af_heart"
    speed: Annotated[float, Meta(ge=0.5, le=2)] = 1.0
    response_format: str = "wav"
    stream_format: Literal["audio"] = "audio"


class Speech:
    """`model` is a hub name or a folder. One pass runs at a time, and callers take turns."""

    def __init__(self, model: str, device: str, threads: int | None) -> None:
        self._name, self._device, self._threads = model, device, threads
        self._thread = ThreadPoolExecutor(1, "speech")
        self._styles: dict[str, NDArray[np.float32]] = {}
        self._kokoro: Any = None

    async def start(self) -> None:
        try:
            await asyncio.wrap_future(self._thread.submit(self._load))
        except ImportError as error:
            raise SetupError(
                f"--speech needs {error.name}. Install it with: pip install '.[voice]'"
            ) from None
        except Exception as error:
            why = str(error).strip().partition("\n")[0][:300]
            raise SetupError(
                f"--speech {self._name} cannot be loaded: {why}. Check the name or folder."
            ) from None

    async def answer(self, request: web.Request) -> web.Response:
        asked = await _read(request)
        voice = next((name for name in self._styles if asked.voice in (name, name[3:])), None)
        if voice is None:
            raise Problem(
                "request.invalid", f"There is no such `voice`. Choose from {', '.join(self._styles)}."
            )
        # eSpeak takes commands from control characters, and phonemes from between square brackets.
        text = "".join(char if char.isprintable() and char not in "[]" else " " for char in asked.input)
        pcm = b""
        for part in _passes(text):
            pcm += await asyncio.wrap_future(self._thread.submit(self._say, part, voice, asked.speed))
        if not pcm:
            raise Problem("request.invalid", "`input` holds nothing that can be said. Send some words.")
        if asked.response_format == "pcm":
            return web.Response(body=pcm, content_type="audio/pcm")
        file = io.BytesIO()
        with wave.open(file, "wb") as out:
            out.setparams((1, 2, RATE_HZ, 0, "NONE", ""))
            out.writeframes(pcm)
        return web.Response(body=file.getvalue(), content_type="audio/wav")

    def _load(self) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime
        from kokoro_onnx import Kokoro

        folder = Path(self._name)
        if not folder.is_dir():
            from huggingface_hub import snapshot_download

            folder = Path(snapshot_download(self._name, allow_patterns=[_WEIGHTS[0], "voices/??_*.bin"]))
        weights = [folder / name for name in _WEIGHTS if (folder / name).is_file()]
        for path in sorted(folder.glob(f"voices/[{''.join(_LANGUAGES)}][fm]_*.bin")):
            self._styles[path.stem] = np.fromfile(path, np.float32).reshape(510, 1, 256)
        if not (weights and self._styles):
            raise ValueError(f"it needs {_WEIGHTS[0]}, and a voice such as voices/af_heart.bin")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._threads or 0
        providers: list[object] = ["CPUExecutionProvider"]
        if self._device != "cpu" and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
            providers.insert(0, ("CUDAExecutionProvider", {"device_id": self._device.partition(":")[2] or 0}))
        session = onnxruntime.InferenceSession(str(weights[0]), options, providers=providers)
        with tempfile.NamedTemporaryFile(suffix=".npy") as unused:  # each call brings its own voice
            np.save(unused.name, np.zeros(1))
            self._kokoro = Kokoro.from_session(session, unused.name)

    def _say(self, text: str, voice: str, speed: float) -> bytes:
        if not (phonemes := self._kokoro.tokenizer.phonemize(text, _LANGUAGES[voice[0]])):
            return b""
        samples, _ = self._kokoro.create(phonemes, self._styles[voice], speed, is_phonemes=True)
        return bytes((samples.clip(-1, 1) * 32767).astype("<i2").tobytes())


def _passes(text: str) -> list[str]:
    """Whole sentences where they fit."""
    parts: list[str] = []
    for sentence in text.replace(". ", ".\n").split("\n"):
        for piece in textwrap.wrap(sentence, _PASS_CHARS):
            if parts and len(parts[-1]) + len(piece) < _PASS_CHARS:
                parts[-1] += f" {piece}"
            else:
                parts.append(piece)
    return [part for part in parts if any(map(str.isalnum, part))]


async def _read(request: web.Request) -> Asked:
    try:
        asked = msgspec.json.decode(await read_body(request, _MAX_BODY_BYTES), type=Asked)
    except (ValueError, RecursionError) as error:
        raise Problem(
            "request.invalid", f"The body is not a request for speech: {str(error)[:200]}."
        ) from None
    except Problem as problem:
        if problem.code != "request.too_large":
            raise
        raise Problem(problem.code, f"The body is over {_MAX_BODY_BYTES} bytes. Send less text.") from None
    if asked.response_format not in ("wav", "pcm"):
        raise Problem("request.invalid", "`response_format` must be wav or pcm. Ask for one of those.")
    return asked
