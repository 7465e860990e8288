"""Any vision model behind an OpenAI-compatible chat API, such as vLLM, Ollama or LiteLLM."""

import asyncio
import base64
import io
import json
import re
from collections.abc import Sequence
from typing import Annotated, Any, TypeVar

import aiohttp
import msgspec
from msgspec import Meta, Struct
from PIL import Image

from vision_service.backends import Detector
from vision_service.boxes import Box, Candidate
from vision_service.errors import Problem

T = TypeVar("T")

MAX_SIDE_PX = 1280
MAX_REPLY_BYTES = 1 << 18
_Fraction = Annotated[float, Meta(ge=0, le=1)]
_Size = Annotated[float, Meta(gt=0, le=1)]

_RULES = "You are a robot's eyes. Report only what the picture shows. Answer with one JSON object alone."
_DETECT = (
    "Find every object in the picture that has one of these names: {names}. Answer "
    '{{"objects": [{{"name": one of those names, "cx": , "cy": , "w": , "h": , "confidence": }}]}}, where '
    "cx and cy are the centre of its box, w and h its size, all as fractions from 0 to 1 of the picture "
    "from its top left, and confidence is from 0 to 1. Leave out what is not there."
)
_DESCRIBE = 'List the distinct objects in the picture, in a few words each. Answer {"items": [text]}.'
_JUDGE = (
    'Answer this question about the picture: {question}\nAnswer {{"success": true for yes or false for no '
    'or unsure, "confidence": from 0 to 1, "reason": one sentence}}.'
)


class _Object(Struct):
    name: str
    cx: _Fraction
    cy: _Fraction
    w: _Size
    h: _Size
    confidence: _Fraction


class _Objects(Struct):
    objects: Annotated[list[_Object], Meta(max_length=200)]


class _Items(Struct):
    items: Annotated[list[Annotated[str, Meta(max_length=200)]], Meta(max_length=200)]


class Verdict(Struct):
    success: bool
    confidence: _Fraction
    reason: Annotated[str, Meta(max_length=2000)] = ""


class _Message(Struct):
    content: str


class _Choice(Struct):
    message: _Message


class _Completion(Struct):
    choices: Annotated[list[_Choice], Meta(min_length=1)]


class ChatModel(Detector):
    kind, device = "openai", "remote"
    min_confidence = 0.3

    def __init__(self, url: str, models: Sequence[str], key: str | None) -> None:
        """The first of `models` answers, unless a question names another of them."""
        self.url, self.models, self.model = url.rstrip("/"), tuple(models), models[0]
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}

    async def start(self) -> None:
        self._session = aiohttp.ClientSession(headers=self._headers, cookie_jar=aiohttp.DummyCookieJar())

    async def close(self) -> None:
        if hasattr(self, "_session"):
            await self._session.close()

    async def look(self, image: Image.Image, names: Sequence[str]) -> list[Candidate]:
        prompt = _DETECT.format(names=json.dumps(list(names), ensure_ascii=False))
        found = []
        for item in (await self._ask(self.model, image, prompt, _Objects)).objects:
            meant = [name for name in names if name.strip().casefold() == item.name.strip().casefold()]
            if not meant:
                raise self._nonsense(f"nobody asked for {item.name[:40]!r}")
            box = Box.around(item.cx, item.cy, item.w, item.h)
            found += [Candidate(name, box, item.confidence) for name in meant]
        return found

    async def describe(self, image: Image.Image) -> list[str]:
        items = (await self._ask(self.model, image, _DESCRIBE, _Items)).items
        return list(dict.fromkeys(item.strip() for item in items if item.strip()))

    async def judge(self, image: Image.Image, question: str, model: str | None) -> Verdict:
        if model and model not in self.models:
            raise Problem(
                "backend.unsupported",
                f"This service does not offer {model!r}. Choose from {', '.join(self.models)}.",
            )
        return await self._ask(model or self.model, image, _JUDGE.format(question=question), Verdict)

    async def _ask(self, model: str, image: Image.Image, prompt: str, shape: type[T]) -> T:
        picture = {"type": "image_url", "image_url": {"url": await asyncio.to_thread(_data_url, image)}}
        body = await self._post(
            {
                "model": model,
                "temperature": 0,
                "max_tokens": 2048,
                "response_format": {"type": "json_object"},
                "messages": [
                    {"role": "system", "content": _RULES},
                    {"role": "user", "content": [picture, {"type": "text", "text": prompt}]},
                ],
            }
        )
        try:
            text = msgspec.json.decode(body, type=_Completion).choices[0].message.content
            # Models think aloud first, and put fences and remarks around their JSON.
            answer = re.match(r"[^{]*+(\{.*\})", text.rpartition("</think>")[2], re.DOTALL)
            return msgspec.json.decode(answer[1] if answer else text, type=shape)
        except (ValueError, RecursionError) as error:
            raise self._nonsense(str(error)[:200]) from None

    async def _post(self, payload: dict[str, Any]) -> bytes:
        body = bytearray()
        try:
            url = f"{self.url}/chat/completions"
            async with self._session.post(url, json=payload, allow_redirects=False) as reply:
                if reply.status != 200:
                    # Its text is not passed on: some servers quote the key that they refuse.
                    raise Problem(
                        "model.failed",
                        f"The chat model's server answered {reply.status}. Check its log, the key, and that "
                        f"it serves {payload['model']!r} with pictures.",
                    )
                async for chunk in reply.content.iter_any():
                    body += chunk
                    if len(body) > MAX_REPLY_BYTES:
                        raise self._nonsense(f"it is over {MAX_REPLY_BYTES} bytes")
        except aiohttp.ClientError as error:
            raise Problem(
                "model.failed",
                f"The chat model's server did not answer ({type(error).__name__}). Check that it runs.",
            ) from None
        return bytes(body)

    def _nonsense(self, fault: str) -> Problem:
        return Problem(
            "model.nonsense", f"The chat model's answer is unusable: {fault}. Try again, or another model."
        )


def _data_url(image: Image.Image) -> str:
    file = io.BytesIO()
    image.reduce(-(-max(image.size) // MAX_SIDE_PX)).save(file, "JPEG", quality=90)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
