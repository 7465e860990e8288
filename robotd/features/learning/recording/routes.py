"""The routes that steer the episode under way, and that list, prune and download the datasets."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct

from robotd.common.errors import Refusal
from robotd.dispatch.ports import Rejected
from robotd.dispatch.registry import Arguments
from robotd.dispatch.validation import validate
from robotd.features.learning.recording.library import DatasetSummary, Library
from robotd.features.learning.recording.service import EpisodeRecorder, RecordingStatus
from robotd.gateway.http.exchange import Exchange, Route, json_response

_NEEDS = ("record_episode",)
_STALLED_S = 30.0  # a download that takes nothing for this long must not keep its dataset from others


class DatasetList(Struct, frozen=True):
    datasets: list[DatasetSummary]


class EpisodeSummary(Struct, frozen=True):
    """`began_at` is Unix time. `trail_last` stays the same when the episode is numbered anew."""

    episode: int
    task: str
    frames: int
    began_at: float | None
    trail_last: str


class EpisodeList(Struct, frozen=True):
    name: str
    fps: int
    episodes: list[EpisodeSummary]


class Deleting(Arguments, frozen=True, kw_only=True):
    episode: Annotated[int, Meta(ge=0, le=1 << 30, description="The later ones are numbered anew.")]
    trail_last: Annotated[str, Meta(max_length=100, description="Refuse if it has another.")] | None = None


class EpisodeDeleted(Struct, frozen=True):
    name: str
    deleted: int
    episodes_left: int


async def _status(exchange: Exchange, recorder: EpisodeRecorder) -> web.Response:
    return json_response(recorder.status(exchange.caller))


async def _keep(exchange: Exchange, recorder: EpisodeRecorder) -> web.Response:
    validate(exchange.body, Arguments, "/recording/keep")
    recorder.keep(exchange.caller)
    return await _status(exchange, recorder)


async def _discard(exchange: Exchange, recorder: EpisodeRecorder) -> web.Response:
    validate(exchange.body, Arguments, "/recording/discard")
    await recorder.discard(exchange.caller)
    return await _status(exchange, recorder)


async def _list(exchange: Exchange, library: Library) -> web.Response:
    return json_response(DatasetList(await library.summaries()))


async def _show(exchange: Exchange, library: Library) -> web.Response:
    with _unknown_is_404():
        listed, fps = await library.episodes(exchange.parameter)
    episodes = [
        EpisodeSummary(index, it.task, it.frames, it.origin.began_at, it.origin.trail_last)
        for index, it in enumerate(listed)
    ]
    return json_response(EpisodeList(exchange.parameter, fps, episodes))


async def _delete(exchange: Exchange, library: Library) -> web.Response:
    asked, name = validate(exchange.body, Deleting, "delete_episode"), exchange.parameter
    with _unknown_is_404():
        left = await library.delete(exchange.caller.id, name, asked.episode, asked.trail_last)
    return json_response(EpisodeDeleted(name, asked.episode, left))


async def _download(exchange: Exchange, library: Library) -> web.StreamResponse:
    caller, request, name = exchange.caller, exchange.request, exchange.parameter
    with _unknown_is_404():
        async with library.archive(caller.id, name) as archive:
            headers = {
                "Content-Type": "application/x-tar",
                "Content-Length": str(archive.size_bytes),
                "Content-Disposition": f'attachment; filename="{name}.tar"',
                "Cache-Control": "no-store",
                "X-Content-Type-Options": "nosniff",
            }
            response = web.StreamResponse(headers=headers)
            response.force_close()
            await response.prepare(request)
            try:
                while (piece := await asyncio.to_thread(next, archive.pieces, None)) is not None:
                    exchange.services.authority.confirm(caller)
                    async with asyncio.timeout(_STALLED_S):
                        await response.write(piece)
            except (OSError, Refusal):
                # The caller sees that it is shorter than its length.
                if request.transport:
                    request.transport.abort()
            return response


@contextmanager
def _unknown_is_404() -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        if refusal.code == "recording.unknown":
            raise Rejected(404, refusal.code, refusal.detail) from None
        raise


ROUTES = (
    Route("GET", "/recording", "caller", _status, "The episode under way.", RecordingStatus, needs=_NEEDS),
    Route(
        "POST", "/recording/keep", "caller", _keep, "End it now, and save it.", RecordingStatus, needs=_NEEDS
    ),
    Route("POST", "/recording/discard", "caller", _discard, "End it unsaved.", RecordingStatus, needs=_NEEDS),
    Route("GET", "/datasets", "caller", _list, "The recorded datasets.", DatasetList, needs=_NEEDS),
    Route("GET", "/datasets/{name}", "caller", _show, "One dataset's episodes.", EpisodeList, needs=_NEEDS),
    Route("GET", "/datasets/{name}/archive", "operator", _download, "The whole dataset, as a tar file."),
    Route(
        "POST",
        "/datasets/{name}/delete_episode",
        "operator",
        _delete,
        "Delete one episode for good.",
        EpisodeDeleted,
        Deleting,
    ),
)
