"""The vision service as the daemon sees it: a checked answer before the deadline, or a typed error.

The service is another machine, and no more trusted than a caller. Nothing unchecked leaves this module.
"""

import asyncio
import base64
import contextlib
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeVar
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
_Sentence = Annotated[str, Meta(max_length=2000)]
_Side = Annotated[int, Meta(ge=1, le=1 << 16)]


class VisionError(Refusal):
    """There is no answer. That never means that the object is absent."""

    CODE: str

    def __init__(self, detail: str) -> None:
        super().__init__(self.CODE, detail)


class VisionUnavailable(VisionError):
    """No service could be reached, or it was busy, failed or refused the token."""

    CODE = "vision.unavailable"


class VisionTimeout(VisionError):
    CODE = "vision.timeout"


class VisionRejected(VisionError):
    """The picture or the question is at fault, or the service's backend cannot answer such a question."""

    CODE = "vision.rejected"


class VisionNonsense(VisionError):
    CODE = "vision.nonsense"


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


class Verdict(Struct, frozen=True):
    success: bool
    confidence: _Fraction
    reason: _Sentence = ""
    detail: _Sentence = ""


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
    """Use it from one event loop, and `close` it. Each method raises VisionError, and may be cancelled."""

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
        timeout_s: float | None = None,
    ) -> Sighting:
        """Boxes are fractions of the whole picture, even where only `region` of it is searched.

        Each look is one pass of the model. `max_looks=1` forbids a second, closer one.
        """
        names = [names] if isinstance(names, str) else names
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
        return await self._call(request, read, timeout_s)

    async def describe(self, jpeg: bytes, *, timeout_s: float | None = None) -> list[str]:
        request = _json_request("/vision/describe", jpeg)
        return await self._call(request, lambda body: msgspec.json.decode(body, type=_Items).items, timeout_s)

    async def judge(
        self, jpeg: bytes, question: str, *, model: str | None = None, timeout_s: float | None = None
    ) -> Verdict:
        request = _json_request("/vision/judge", jpeg, question=question, model=model)
        return await self._call(request, lambda body: msgspec.json.decode(body, type=Verdict), timeout_s)

    async def _call(self, request: _Request, read: Callable[[bytes], T], timeout_s: float | None) -> T:
        """The next URL is tried when one fails, or has had its share of the time. The first answer wins."""
        timeout_s = self.settings.timeout_s if timeout_s is None else timeout_s
        untried, share_s = list(self._urls), timeout_s / len(self._urls)
        running: dict[asyncio.Task[T], str] = {}
        news = asyncio.Event()
        faults: dict[str, VisionError] = {}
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
                        except VisionError as error:
                            faults[url] = error
                            continue
                        self._urls.sort(key=lambda other: other != url)
                        return answer
        except TimeoutError:
            for url in running.values():
                late = f"{url} did not answer within {timeout_s:g} s. Check it, or raise `vision.timeout_s`."
                faults.setdefault(url, VisionTimeout(late))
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
        faults: dict[str, VisionError],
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
            raise VisionUnavailable(why)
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
            raise VisionUnavailable(f"{url} {error.distrust('vision') or lost}") from None


def _json_request(route: str, jpeg: bytes, **fields: Any) -> _Request:
    given = {key: value for key, value in fields.items() if value is not None}
    body = msgspec.json.encode({"image_b64": base64.b64encode(jpeg).decode(), **given})
    return _Request(route, body, "application/json")


def _failure(body: bytes) -> _Failure:
    try:
        return msgspec.json.decode(body, type=_Failure)
    except (ValueError, RecursionError):
        return _Failure()


def _nonsense(url: str, fault: str) -> VisionNonsense:
    return VisionNonsense(f"The answer from {url} is unusable: {printable(fault, 200)}. Check that service.")


def _fault(url: str, status: int, failure: _Failure) -> VisionError:
    if status in (401, 403):
        return VisionUnavailable(f"{url} refused the token. Check `vision.token_file`.")
    said = f"{url} answered {status}: {printable(failure.error or 'Check that it is robotd-vision.', 400)}"
    if failure.code == "model.nonsense":
        return VisionNonsense(said)
    if status in (400, 413, 415, 422):
        return VisionRejected(said)
    return VisionTimeout(said) if status == 504 else VisionUnavailable(said)


def _summary(faults: Sequence[VisionError]) -> VisionError:
    """One error that tells of every URL, of the kind that says most."""
    kinds = (VisionRejected, VisionNonsense, VisionTimeout, VisionUnavailable)
    kind = next((kind for kind in kinds if any(isinstance(fault, kind) for fault in faults)), VisionTimeout)
    return kind(" ".join(fault.detail for fault in faults))
