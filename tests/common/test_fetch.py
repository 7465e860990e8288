import asyncio
import io

import aiohttp
import pytest
from aiohttp import test_utils, web

from robotd.common.fetch import FetchError, fetch


def fetched(path, **options):
    async def answer(request):
        if request.path == "/moved":
            return web.Response(status=302, headers={"Location": "/whole?signed=a%2Fb%7E"})
        if request.path == "/silent":
            await asyncio.Future()
        return web.Response(text=request.rel_url.raw_query_string or "x" * 100, headers={"Retry-After": "7"})

    async def ask():
        async with test_utils.RawTestServer(answer) as server:
            return await fetch(server.make_url(path), **{"max_bytes": 100, "timeout_s": 60} | options)

    return asyncio.run(ask())


def test_a_reply_at_the_limit_is_read_into_memory_or_a_file():
    reply, file = fetched("/whole"), io.BytesIO()
    assert (reply.status, reply.body, reply.retry_after_s) == (200, b"x" * 100, 7)
    assert (fetched("/whole", into=file).body, file.getvalue()) == (b"", b"x" * 100)


def test_a_redirect_is_followed_only_if_asked_and_as_it_was_written():
    assert fetched("/moved").status == 302
    assert fetched("/moved", redirects=True).body == b"signed=a%2Fb%7E"


@pytest.mark.parametrize(
    ("path", "options", "cause"),
    [("/whole", {"max_bytes": 99}, "too_large"), ("/silent", {"timeout_s": 0.05}, "timeout")],
)
def test_a_failure_names_its_cause_and_not_the_url(path, options, cause):
    with pytest.raises(FetchError) as failed:
        fetched(f"{path}?key={'s' * 96}", **options)
    assert failed.value.cause == cause and "sss" not in str(failed.value)


def test_plain_http_stays_on_this_computer_by_default():
    async def ask():
        connector = aiohttp.TCPConnector()
        await connector.close()  # so that nothing could leave, even if the rule failed
        await fetch("http://hub.test/", b"{}", max_bytes=1, timeout_s=60, connector=connector)

    with pytest.raises(FetchError, match="not encrypted"):
        asyncio.run(ask())
