"""What each route answers, once a request has been let in."""

import asyncio
from dataclasses import dataclass
from typing import Any

from aiohttp import web
from PIL import Image

from vision_service import colours, images, requests
from vision_service.backends import Detector
from vision_service.backends.chat import ChatModel
from vision_service.boxes import SAME_OBJECT_IOU, Candidate
from vision_service.errors import Problem
from vision_service.search import Query, search

Reply = dict[str, Any]

VERSION = 1


@dataclass(frozen=True)
class Limits:
    max_bytes: int = 8 << 20
    max_pixels: int = 4096 * 3072
    max_queue: int = 32
    timeout_s: float = 60.0


@dataclass(frozen=True)
class Routes:
    detector: Detector
    chat: ChatModel | None
    limits: Limits

    async def detect_many(self, request: web.Request) -> Reply:
        query = requests.read_query(request)
        image = await self._decode(await requests.read_body(request, self.limits.max_bytes))
        findings = await search(self.detector, image, query)
        return {
            "version": VERSION,
            "backend": self.detector.kind,
            "model": self.detector.model,
            "width": image.width,
            "height": image.height,
            "looks": findings.looks,
            "detections": [{"name": found.name, **_place(found, image)} for found in findings.candidates],
        }

    async def detect(self, request: web.Request) -> Reply:
        asked = await requests.read_json(request, requests.Named, self.limits.max_bytes)
        query, image = Query(requests.checked_names([asked.name])), await self._picture(asked)
        found = (await search(self.detector, image, query)).candidates
        if not found:
            return {"found": False, "detail": f"{self.detector.model} saw nothing like {asked.name!r}."}
        return {"found": True, **_place(found[0], image), "detail": f"Seen by {self.detector.model}."}

    async def describe(self, request: web.Request) -> Reply:
        image = await self._picture(
            await requests.read_json(request, requests.Picture, self.limits.max_bytes)
        )
        if self.chat:
            return {"items": await self.chat.describe(image), "model": self.chat.model}
        objects: list[Candidate] = []
        for found in (await search(self.detector, image, Query(self.detector.vocabulary))).candidates:
            if all(better.box.iou(found.box) < SAME_OBJECT_IOU for better in objects):
                objects.append(found)
        return {"items": list(dict.fromkeys(found.name for found in objects)), "model": self.detector.model}

    async def judge(self, request: web.Request) -> Reply:
        asked = await requests.read_json(request, requests.Question, self.limits.max_bytes)
        image = await self._picture(asked)
        if self.chat is None:
            raise Problem(
                "backend.unsupported",
                f"{self.detector.model} finds objects, but cannot answer questions. Start the service with "
                "--chat-url and --chat-model.",
            )
        verdict = await self.chat.judge(image, asked.question, asked.model)
        return {
            "success": verdict.success,
            "confidence": verdict.confidence,
            "reason": verdict.reason,
            "detail": f"Judged by {asked.model or self.chat.model}.",
        }

    async def _picture(self, asked: requests.Picture) -> Image.Image:
        return await self._decode(requests.picture_bytes(asked, self.limits.max_bytes))

    async def _decode(self, data: bytes) -> Image.Image:
        return await asyncio.to_thread(images.decode, data, self.limits.max_pixels)


def _place(found: Candidate, image: Image.Image) -> Reply:
    cx, cy = found.box.centre
    numbers = {"cx": cx, "cy": cy, "w": found.box.w, "h": found.box.h, "confidence": found.confidence}
    rounded = {key: round(number, 6) for key, number in numbers.items()}
    return {**rounded, "colour": colours.colour_of(image, found.box)}
