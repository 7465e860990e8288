"""Pictures, and servers that run inside a test's own event loop."""

import asyncio
import base64
import functools
import io
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web
from PIL import Image, ImageDraw

from vision_service.app import Service
from vision_service.backends import Detector
from vision_service.backends.colour import ColourDetector
from vision_service.routes import Limits, Routes

RED_BOX = (0.25, 0.375, 0.125, 0.25)  # centre and size


def picture():
    image = Image.new("RGB", (320, 240), (150, 150, 155))
    ImageDraw.Draw(image).rectangle((60, 60, 99, 119), fill=(210, 25, 25))
    ImageDraw.Draw(image).ellipse((200, 140, 259, 199), fill=(25, 60, 215))
    return image


def saved(image, kind="JPEG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


JPEG = saved(picture(), quality=90)
B64 = base64.b64encode(JPEG).decode()


def in_loop(test):
    @functools.wraps(test)
    def run(*args, **named):
        asyncio.run(test(*args, **named))

    return run


async def until(probe):
    async with asyncio.timeout(20):
        while not probe():
            await asyncio.sleep(0.005)


class Held(Detector):
    """Sees nothing, and only once it is released."""

    kind, model, min_confidence = "held", "held", 0.1

    def __init__(self):
        self.looking, self.release = 0, asyncio.Event()

    async def look(self, image, names):
        self.looking += 1
        try:
            await self.release.wait()
        finally:
            self.looking -= 1
        return []


class Caller:
    def __init__(self, runner, session):
        self.url, self.session = f"http://127.0.0.1:{runner.addresses[0][1]}", session

    async def ask(self, method, route, **options):
        async with self.session.request(method, self.url + route, **options) as reply:
            self.headers = reply.headers
            return reply.status, await (reply.json() if "json" in reply.content_type else reply.text())

    async def detect(self, data=JPEG, query="name=red+cup", **options):
        data = io.BytesIO(data) if isinstance(data, bytes) else data
        return await self.ask("POST", f"/v1/detect?{query}", data=data, **options)


@asynccontextmanager
async def service(detector=None, chat=None, tokens=(), loaded=True, **limits):
    it = Service(Routes(detector or ColourDetector(), chat, Limits(**limits)), tokens)
    await it.runner.setup()
    try:
        await web.TCPSite(it.runner, "127.0.0.1", 0).start()
        if loaded:
            await it.load()
        async with aiohttp.ClientSession() as session:
            yield Caller(it.runner, session)
    finally:
        await it.close()


@asynccontextmanager
async def mock(handler):
    """The URL of a server that answers every request with `handler`."""
    runner = web.ServerRunner(web.Server(handler, handler_cancellation=True), shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
