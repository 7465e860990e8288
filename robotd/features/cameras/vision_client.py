"""The vision service as the daemon sees it: a checked answer before the deadline, or a refusal.

The service is another machine, and no more trusted than a caller. Nothing unchecked leaves this module.
"""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from typing import Annotated, Literal, NamedTuple, Self, TypeVar
from urllib.parse import urlencode

import aiohttp
import msgspec
from msgspec import Meta, Struct

from robotd.common.errors import Refusal
from robotd.common.fetch import FetchError, Response, fetch
from robotd.common.remote_service import RemoteService, read_token, tls_context
from robotd.common.schema import printable

T = TypeVar("T")
Region = tuple[float, float, float, float]  # left, top, right and bottom, as fractions of the picture

MAX_REPLY_BYTES = 1 << 18
_ROUNDING = 1e-4  # how far a box may stick out of the picture
_Fraction = Annotated[float, Meta(ge=0, le=1)]
_Size = Annotated[float, Meta(ge=1e-5, le=1)]  # under a pixel of any picture, yet its edges are still apart
_Label = Annotated[str, Meta(min_length=1, max_length=200)]
_Side = Annotated[int, Meta(ge=1, le=1 << 16)]

# Why there is no answer, the most telling first. None of them means that the object is absent.
_REJECTED = "vision.rejected"  # the picture or the question is at fault, or the backend cannot answer it
_NONSENSE = "vision.nonsense"
_TIMEOUT = "vision.timeout"
_UNAVAILABLE = "vision.unavailable"  # out of reach, busy or failed, or it refused the token


class Detection(Struct, frozen=True):
    """A box's centre and size as fractions of the picture, from its top left. `name` is as it was asked."""

    name: str
    cx: _Fraction
    cy: _Fraction
    w: _Size
    h: _Size
    confidence: _Fraction
    colour: _Label | None = None


class Sighting(Struct, frozen=True):
    """`detections` are best first. With `backend` "colour", they are patches of colour of any shape."""

    version: Literal[1]
    backend: _Label
    model: Annotated[str, Meta(max_length=4096)]
    width: _Side
    height: _Side
    looks: Annotated[int, Meta(ge=1, le=100)]
    detections: Annotated[tuple[Detection, ...], Meta(max_length=1000)]

    def best(self, name: str) -> Detection | None:
        return next((found for found in self.detections if found.name == name), None)


class Judgement(Struct, frozen=True):
    """`success` is the answer, yes or no. `reason` is a model's own text."""

    success: bool
    confidence: _Fraction
    reason: Annotated[str, Meta(max_length=2000)] = ""


class _Items(Struct):
    items: Annotated[list[_Label], Meta(max_length=200)]


class _Failure(Struct):
    error: str | None = None
    code: str | None = None


class _Request(NamedTuple):
    route: str
    body: bytes
    content_type: str


class VisionClient:
    """Use it from one event loop, and `close` it. Each method raises Refusal, and may be cancelled."""

    def __init__(self, settings: RemoteService) -> None:
        """Opens no connection. Raises SetupError for a token or certificate that cannot be read."""
        self.settings, self._urls = settings, list(settings.urls)
        token = read_token(settings)
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._tls = tls_context(settings) if any(url.startswith("https:") for url in self._urls) else None
        self._connector: aiohttp.TCPConnector | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        connector, self._connector = self._connector, None
        if connector:
            await connector.close()

    async def detect(
        self,
        jpeg: bytes,
        names: Sequence[str],
        *,
        region: Region | None = None,
        max_looks: int | None = None,
        min_confidence: float | None = None,
    ) -> Sighting:
        """Boxes are fractions of the whole picture, even where only `region` of it is searched.

        Each look is one pass of the model. `max_looks=1` forbids a second, closer one.
        """
        options = {
            "region": region and ",".join(f"{edge:.6f}" for edge in region),
            "max_looks": max_looks,
            "min_confidence": min_confidence,
        }
        query = [("name", name) for name in names]
        query += [(key, str(value)) for key, value in options.items() if value is not None]

        def read(body: bytes) -> Sighting:
            sighting = msgspec.json.decode(body, type=Sighting)
            for found in sighting.detections:
                if found.name not in names:
                    raise ValueError(f"nobody asked for {found.name!r}")
                if (
                    max(abs(found.cx - 0.5) + found.w / 2, abs(found.cy - 0.5) + found.h / 2)
                    > 0.5 + _ROUNDING
                ):
                    raise ValueError("a box lies outside the picture")
            ranked = sorted(sighting.detections, key=lambda found: -found.confidence)
            return msgspec.structs.replace(sighting, detections=tuple(ranked))

        request = _Request(f"/v1/detect?{urlencode(query)}", jpeg, "image/jpeg")
        return await self._call(request, read)

    async def describe(self, jpeg: bytes) -> list[str]:
        asked = msgspec.json.encode({"image_b64": jpeg})  # which writes bytes as base64
        request = _Request("/vision/describe", asked, "application/json")
        return await self._call(request, lambda body: msgspec.json.decode(body, type=_Items).items)

    async def judge(self, jpeg: bytes, question: str) -> Judgement:
        asked = msgspec.json.encode({"image_b64": jpeg, "question": question})
        request = _Request("/vision/judge", asked, "application/json")
        return await self._call(request, lambda body: msgspec.json.decode(body, type=Judgement))

    async def _call(self, request: _Request, read: Callable[[bytes], T]) -> T:
        """The next URL is tried when one fails, or has had its share of the time. The first answer wins."""
        timeout_s = self.settings.timeout_s
        untried, share_s = list(self._urls), timeout_s / len(self._urls)
        running: dict[asyncio.Task[T], str] = {}
        news = asyncio.Event()
        faults: dict[str, Refusal] = {}
        try:
            async with asyncio.timeout(timeout_s):
                while untried or running:
                    if untried:
                        url = untried.pop(0)
                        task = asyncio.create_task(self._ask(url, request, read, faults, news))
                        task.add_done_callback(lambda _: news.set())
                        running[task] = url
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(share_s):
                            await news.wait()
                    news.clear()
                    for task in [task for task in running if task.done()]:
                        url = running.pop(task)
                        try:
                            answer = task.result()
                        except Refusal as error:
                            faults[url] = error
                            continue
                        self._urls.sort(key=lambda other: other != url)
                        return answer
        except TimeoutError:
            for url in running.values():
                late = f"{url} did not answer within {timeout_s:g} s. Check it, or raise `vision.timeout_s`."
                faults.setdefault(url, Refusal(_TIMEOUT, late))
        finally:
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)
        raise _summary(list(faults.values()))

    async def _ask(
        self,
        url: str,
        request: _Request,
        read: Callable[[bytes], T],
        faults: dict[str, Refusal],
        news: asyncio.Event,
    ) -> T:
        """A busy service is asked again when it says. `news` has the next URL tried meanwhile."""
        while True:
            reply = await self._post(url, request)
            failure = _failure(reply.body)
            if reply.status == 200 and failure.error is None:
                try:
                    return read(reply.body)
                except (ValueError, RecursionError) as error:
                    raise _nonsense(url, str(error)) from None
            fault = _fault(url, reply.status, failure)
            if reply.status != 503 or reply.retry_after_s is None:
                raise fault
            faults[url] = fault
            news.set()
            await asyncio.sleep(max(0.1, reply.retry_after_s))
            del faults[url]

    async def _post(self, url: str, request: _Request) -> Response:
        if why := self.settings.exposure(url, "the pictures and the token", "vision"):
            raise Refusal(_UNAVAILABLE, why)
        # A connection kept from before the service restarted would fail a good call.
        self._connector = self._connector or aiohttp.TCPConnector(force_close=True)
        try:
            return await fetch(
                url + request.route,
                request.body,
                max_bytes=MAX_REPLY_BYTES,
                timeout_s=None,
                headers=self._headers | {"Content-Type": request.content_type},
                tls=self._tls or True,
                network=self.settings.network,
                connector=self._connector,
            )
        except FetchError as error:
            if error.cause == "too_large":
                raise _nonsense(url, str(error)) from None
            lost = f"is out of reach: {error}. Check that robotd-vision runs."
            raise Refusal(_UNAVAILABLE, f"{url} {error.distrust('vision') or lost}") from None


def _failure(body: bytes) -> _Failure:
    try:
        return msgspec.json.decode(body, type=_Failure)
    except (ValueError, RecursionError):
        return _Failure()


def _nonsense(url: str, fault: str) -> Refusal:
    return Refusal(
        _NONSENSE, f"The answer from {url} is unusable: {printable(fault, 200)}. Check that service."
    )


def _fault(url: str, status: int, failure: _Failure) -> Refusal:
    if status in (401, 403):
        return Refusal(_UNAVAILABLE, f"{url} refused the token. Check `vision.token_file`.")
    said = f"{url} answered {status}: {printable(failure.error or 'Check that it is robotd-vision.', 400)}"
    if failure.code == "model.nonsense":
        return Refusal(_NONSENSE, said)
    if status in (400, 413, 415, 422):
        return Refusal(_REJECTED, said)
    return Refusal(_TIMEOUT if status == 504 else _UNAVAILABLE, said)


def _summary(faults: Sequence[Refusal]) -> Refusal:
    """One error that tells of every URL, of the kind that says most."""
    codes = {fault.code for fault in faults}
    code = next((it for it in (_REJECTED, _NONSENSE, _TIMEOUT, _UNAVAILABLE) if it in codes), _TIMEOUT)
    return Refusal(code, " ".join(fault.detail for fault in faults))
