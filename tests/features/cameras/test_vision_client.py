"""The daemon's client, against the real service and against servers that misbehave."""

import asyncio
import json
from pathlib import Path

import pytest
from aiohttp import web

from robotd.common import files
from robotd.common.errors import Refusal, SetupError
from robotd.common.remote_service import RemoteService, checked
from robotd.common.tls import make_certificate
from robotd.features.cameras.vision_client import VisionClient
from sim.harness.vision import VisionProcess
from tests.vision_service.kit import JPEG, RED_BOX, in_loop, mock, service, until

CUP = {"name": "red cup", "cx": 0.5, "cy": 0.5, "w": 0.2, "h": 0.2, "confidence": 0.5}


def answer(cup=(), **changes):
    reply = {"version": 1, "backend": "b", "model": "m", "width": 320, "height": 240, "looks": 1}
    return json.dumps(reply | {"detections": [CUP | dict(cup)]} | changes)


def saying(text, status=200, headers=None):
    async def handler(request):
        await request.read()
        return web.Response(text=text, status=status, headers=headers)

    return handler


class Silent:
    calls = waiting = 0

    async def __call__(self, _):
        self.calls += 1
        self.waiting += 1
        try:
            await asyncio.Future()
        finally:
            self.waiting -= 1


async def detect(*urls, timeout_s=60, **settings):
    async with VisionClient(RemoteService(urls, timeout_s=timeout_s, **settings)) as client:
        return await client.detect(JPEG, ["red cup"])


@in_loop
async def test_over_tls_with_a_token_through_a_kill_and_a_restart(tmp_path):
    certificate, key, token = (str(tmp_path / name) for name in ("certificate", "key", "token"))
    make_certificate(Path(certificate), Path(key))
    Path(token).write_bytes(b"\xef\xbb\xbf# the kitchen robot\r\n0123456789abcdef\r\n")
    with VisionProcess(
        "colour", "--tls-certificate", certificate, "--tls-key", key, "--token-file", token
    ) as it:
        with pytest.raises(Refusal, match=r"vision\.unavailable: .*certificate"):
            await detect(it.url, token_file=token)
        with pytest.raises(Refusal, match=r"vision\.unavailable: .*token_file"):
            await detect(it.url, ca_file=certificate)
        async with VisionClient(RemoteService((it.url,), token, certificate, 60)) as client:
            cup = (await client.detect(JPEG, ["blue ball", "red cup"], region=(0, 0, 0.5, 1))).best("red cup")
            assert (cup.cx, cup.cy, cup.w, cup.h) == pytest.approx(RED_BOX, abs=0.01)
            with pytest.raises(Refusal, match=r"vision\.rejected: .*cut short"):
                await client.detect(JPEG[:-400], ["red cup"])
            it.kill()
            with pytest.raises(Refusal, match=r"vision\.unavailable: .*out of reach"):
                await client.describe(JPEG)
            it.start()
            assert await client.describe(JPEG) == ["red object", "blue object"]
        assert it.end(60) == 0


@in_loop
async def test_nonsense_is_never_an_answer():
    async with mock(saying(answer())) as url:
        assert (await detect(url)).best("red cup").cx == 0.5
    boxes = [{"cx": 320}, {"cx": 0.95}, {"w": 0}, {"h": -0.1}, {"cy": float("nan")}, {"confidence": True}]
    boxes += [{"confidence": 1.5}, {"cx": "0.5"}, {"name": "knife"}, {"w": 1e-30}]
    texts = ["", "<html>", "{}", answer()[:-9], answer(version=2), answer(width=0), answer(pad="x" * 300_000)]
    for text in (*texts, '{"x":' + "[" * 100_000, *map(answer, boxes)):
        async with mock(saying(text)) as url:
            with pytest.raises(Refusal, match=r"vision\.nonsense"):
                await detect(url)


@in_loop
async def test_items_must_be_names_and_a_failure_is_not_an_empty_list():
    cases = {'{"items":[false]}': "vision.nonsense"}
    cases['{"items":[],"error":"no\\u001b[2Jmodel"}'] = "vision.unavailable"
    for text, code in cases.items():
        async with mock(saying(text)) as url, VisionClient(RemoteService((url,))) as client:
            with pytest.raises(Refusal, match=code) as raised:
                await client.describe(JPEG)
            assert raised.value.detail.isprintable()


@in_loop
async def test_only_a_plain_yes_or_no_is_a_judgement():
    async with (
        mock(saying('{"success":true,"confidence":0.8}')) as url,
        VisionClient(RemoteService((url,))) as client,
    ):
        assert (await client.judge(JPEG, "Is it in?")).success
    for text in ('{"success":"no","confidence":1}', '{"success":true,"confidence":80}', "{}"):
        async with mock(saying(text)) as url, VisionClient(RemoteService((url,))) as client:
            with pytest.raises(Refusal, match=r"vision\.nonsense"):
                await client.judge(JPEG, "Is it in?")


@in_loop
async def test_any_failure_moves_on_to_the_next_url():
    async def hang_up(request):
        request.transport.close()
        return web.Response()

    busy = saying("", 503, {"Retry-After": "3600"})
    async with service() as good:
        for handler in (hang_up, busy, saying("", 500), saying("", 401), saying("{}")):
            async with mock(handler) as url:
                assert (await detect(url, good.url, timeout_s=300)).backend == "colour"
        async with mock(saying("", 307, {"Location": f"{good.url}/v1/detect?name=red+cup"})) as url:
            with pytest.raises(Refusal, match=r"vision\.unavailable: .*307"):
                await detect(url)


@in_loop
async def test_a_silent_service_has_its_share_of_the_time_and_is_then_passed_over():
    silent = Silent()
    async with mock(silent) as url, mock(saying(answer())) as good:
        with pytest.raises(Refusal, match=f"vision.timeout: {url}"):
            await detect(url, timeout_s=0.1)
        async with VisionClient(RemoteService((url, good), timeout_s=4)) as client:
            assert (await client.detect(JPEG, ["red cup"])).detections
            calls = silent.calls
            assert (await client.detect(JPEG, ["red cup"])).detections
            assert silent.calls == calls > 0
            await until(lambda: not silent.waiting)


@in_loop
async def test_cancelling_a_call_hangs_up():
    silent = Silent()
    async with mock(silent) as url, VisionClient(RemoteService((url,), timeout_s=300)) as client:
        call = asyncio.create_task(client.describe(JPEG))
        await until(lambda: silent.waiting)
        call.cancel()
        await until(lambda: call.cancelled() and not silent.waiting)


@in_loop
async def test_a_busy_service_is_asked_again_even_if_it_was_not_the_last_tried():
    replies = [saying(answer()), saying("", 503, {"Retry-After": "0"})]
    async with mock(lambda request: replies.pop()(request)) as url, mock(saying("", 500)) as broken:
        assert (await detect(url, broken)).detections


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"urls": []}, "urls"),
        ({"urls": "http://box"}, "a list"),
        ({"urls": ["box:8901"]}, "Give a URL"),
        ({"urls": ["http://box:99999"]}, "Give a URL"),
        ({"urls": ["http://box/?x"]}, "Give a URL"),
        ({"urls": ["http://me:secret@box"]}, "user name"),
        ({"urls": ["http://box"], "timeout": 3}, "timeout_s"),
        ({"urls": ["http://box"], "token_file": "absent"}, "does not exist"),
        ({"urls": ["http://box"], "token_file": "words"}, "holds no token"),
        ({"urls": ["http://box"], "ca_file": "words"}, "no PEM"),
    ],
)
def test_a_bad_table_names_its_fault(tmp_path, table, words):
    (tmp_path / "words").write_text("a secret")
    with pytest.raises(SetupError, match=words) as raised:
        checked(files.convert(table, RemoteService, "config"), tmp_path, "config")
    assert "secret" not in str(raised.value).replace(str(tmp_path), "")
