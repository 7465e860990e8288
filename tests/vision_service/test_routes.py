import asyncio
import base64
import re
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web

from tests.vision_service.kit import B64, JPEG, RED_BOX, Held, in_loop, mock, service, until
from vision_service import errors, metrics, requests
from vision_service.backends.chat import ChatModel
from vision_service.cli import parser

ROOT = Path(__file__).parents[2]


@in_loop
async def test_the_sidecars_routes_keep_their_shapes():
    async with service() as caller:
        health = (await caller.ask("GET", "/health"))[1]
        assert (health["ok"], health["model"], health["mock"]) == (True, "plain colour detector", False)
        for text in (B64, "data:image/jpeg;base64," + B64, base64.encodebytes(JPEG).decode()):
            _, reply = await caller.ask(
                "POST", "/vision/detect", json={"image_b64": text, "name": "a red cup"}
            )
            assert reply["found"] is True
            assert [reply[key] for key in ("cx", "cy", "w", "h")] == pytest.approx(RED_BOX, abs=0.01)
        status, reply = await caller.ask(
            "POST", "/vision/detect", json={"image_b64": B64, "name": "green cup"}
        )
        assert (status, reply["found"], set(reply)) == (200, False, {"found", "detail"})
        _, reply = await caller.ask("POST", "/vision/describe", json={"image_b64": B64})
        assert reply["items"] == ["red object", "blue object"]


@in_loop
async def test_a_backend_says_what_it_cannot_do():
    async with service() as caller:
        status, reply = await caller.ask("POST", "/vision/detect", json={"image_b64": B64, "name": "cup"})
        assert (status, reply["found"], reply["code"]) == (422, False, "backend.unsupported")
        status, reply = await caller.ask("POST", "/vision/judge", json={"image_b64": B64, "question": "Red?"})
        assert (status, reply["success"], reply["code"]) == (422, False, "backend.unsupported")


@in_loop
async def test_names_come_back_as_written_and_a_region_keeps_the_pictures_coordinates():
    names = ["The RED tasse à café & co", "blue ball"]
    async with service() as caller:
        _, reply = await caller.ask("POST", "/v1/detect", data=JPEG, params=[("name", n) for n in names])
        assert [(d["name"], d["colour"]) for d in reply["detections"]] == [
            (names[0], "red"),
            (names[1], "blue"),
        ]
        _, reply = await caller.detect(query="name=red+cup&name=blue+ball&region=0.5,0.5,1,1")
    (ball,) = reply["detections"]
    assert (ball["cx"], ball["cy"]) == pytest.approx((230 / 320, 170 / 240), abs=0.01)


@in_loop
async def test_malformed_requests_are_400():
    options = ["name=", "name=%00", "name=" + "x" * 101, "nmae=cup", "region=0,0,1", "region=1,0,0,1"]
    options += ["region=0,0,nan,1", "max_looks=0", "max_looks=9", "max_looks=1&max_looks=2"]
    options += ["min_confidence=0", "min_confidence=inf", "check_colours=no"]
    queries = ["", "&".join(f"name=red+{n}" for n in range(65)), *(f"name=red+cup&{o}" for o in options)]
    bodies = [b"", b"[]", b"\xff", b'{"x":' + b"[" * 100_000, b'{"name":"red cup"}']
    bodies += [b'{"name":"red cup","image_b64":%s}' % text for text in (b"7", b'"?"', '"é"'.encode())]
    async with service() as caller:
        for query in queries:
            assert (await caller.detect(query=query))[1].get("code") == "request.invalid", query
        for body in bodies:
            assert (await caller.ask("POST", "/vision/detect", data=body))[0] == 400, body[:40]
        assert (await caller.ask("GET", "/v1/detect"))[1]["code"] == "request.method"
        assert (await caller.ask("GET", "/detect"))[1]["code"] == "request.route"


@in_loop
async def test_only_health_and_readiness_need_no_token():
    async with service(tokens=["first", "second"]) as caller:
        for header in ("", "Bearer", "Bearer firs", "Basic first", "Bearer é"):
            assert (await caller.detect(headers={"Authorization": header}))[0] == 401
        for route, status in (("/health", 200), ("/ready", 200), ("/metrics", 401)):
            assert (await caller.ask("GET", route))[0] == status
        allowed = {"Authorization": "bearer second"}
        assert (await caller.detect(headers=allowed))[0] == 200
        _, page = await caller.ask("GET", "/metrics", headers=allowed)
    assert 'vision_requests_total{route="/v1/detect",status="401"}' in page


@in_loop
async def test_it_is_alive_but_not_ready_while_it_loads():
    async with service(loaded=False) as caller:
        assert (await caller.ask("GET", "/health"))[1]["ready"] is False
        assert (await caller.ask("GET", "/ready"))[0] == 503
        assert (await caller.detect())[1]["code"] == "service.loading"


@in_loop
async def test_a_full_queue_answers_503_and_a_caller_that_leaves_makes_room():
    held = Held()
    async with service(held, max_queue=2) as caller:
        first, second = (asyncio.create_task(caller.detect()) for _ in range(2))
        await until(lambda: held.looking == 2)
        status, reply = await caller.detect()
        assert (status, reply["code"], caller.headers["Retry-After"]) == (503, "service.busy", "1")
        assert (await caller.ask("GET", "/ready"))[0] == 503
        first.cancel()
        await until(lambda: held.looking == 1)
        assert (await caller.ask("GET", "/ready"))[0] == 200
        held.release.set()
        assert (await second)[0] == 200


@in_loop
async def test_neither_a_stuck_model_nor_a_stalled_upload_keeps_its_place(monkeypatch):
    async def stalled():
        yield JPEG[:100]
        await asyncio.Future()

    async with service(Held(), max_queue=1, timeout_s=0.05) as caller:
        assert [(await caller.detect())[0] for _ in range(2)] == [504, 504]
    monkeypatch.setattr(requests, "UPLOAD_S", 0.05)
    async with service(max_queue=1) as caller:
        assert (await caller.detect(stalled()))[0] == 408
        assert (await caller.ask("GET", "/ready"))[0] == 200


@in_loop
async def test_a_chat_models_answers_are_used_only_when_they_make_sense():
    asked, script = [], []

    async def completions(request):
        asked.append((request.path, request.headers["Authorization"], await request.json()))
        if isinstance(text := script.pop(), int):
            return web.Response(status=text, text="bad key: secret")
        return web.json_response({"choices": [{"message": {"role": "assistant", "content": text}}]})

    async def say(text, route, **fields):
        script.append(text)
        return await caller.ask("POST", f"/vision/{route}", json={"image_b64": B64, **fields})

    box = '{"objects": [{"name": "%s", "cx": %s, "cy": 0.375, "w": 0.12, "h": 0.25, "confidence": 0.9}]}'
    async with mock(completions) as url:
        chat = ChatModel(f"{url}/v1/", ["small", "large"], "secret")
        async with service(chat, chat) as caller:
            fenced = f"<think>{{hm}}</think>Here:\n```json\n{box % ('Red Cup', 0.25)}\n```"
            assert (await say(fenced, "detect", name="red cup"))[1]["cx"] == 0.25
            assert (await say(box % ("blue cup", 0.25), "detect", name="blue cup"))[1]["found"] is False
            assert (await say('{"items": ["cup", "cup ", "ball"]}', "describe"))[1]["items"] == [
                "cup",
                "ball",
            ]
            _, reply = await say(
                '{"success": true, "confidence": 0.8}', "judge", question="Up?", model="large"
            )
            assert (reply["success"], reply["confidence"]) == (True, 0.8)
            path, key, sent = asked[-1]
            assert (path, key, sent["model"]) == ("/v1/chat/completions", "Bearer secret", "large")
            assert sent["messages"][1]["content"][0]["image_url"]["url"].startswith(
                "data:image/jpeg;base64,/9j/"
            )

            for text in ("A cup!", None, "{}", box % ("cup", 80), box % ("cup", "NaN"), box % ("dog", 0.2)):
                status, reply = await say(text, "detect", name="cup")
                assert (status, reply["code"], reply["found"]) == (502, "model.nonsense", False)
            _, reply = await say('{"success": "no", "confidence": 1}', "judge", question="Up?")
            assert (reply["success"], reply["code"]) == (False, "model.nonsense")
            _, reply = await say(401, "describe")
            assert reply["code"] == "model.failed" and "secret" not in reply["error"]
            assert (await say("", "judge", question="Up?", model="costly"))[0] == 422


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--listen 192.0.2.1:8901", "--token-file"),
        ("--listen 8901", "a host and a port"),
        ("--token-file short", "16 or more"),
        ("--backend openai", "--chat-url"),
        pytest.param("--backend transformers --model ./absent", "neither a folder", marks=pytest.mark.heavy),
    ],
)
def test_a_bad_command_line_exits_2_with_the_cause(tmp_path, monkeypatch, arguments, words):
    (tmp_path / "short").write_text("abc\n")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    command = [sys.executable, "-m", "vision_service", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, words in done.stderr, "Traceback" in done.stderr) == (2, True, False), (
        done.stderr
    )


def test_the_page_has_every_code_flag_and_metric():
    page = (ROOT / "docs/reference/vision-service.md").read_text()
    flags = set(re.findall(r"--[a-z-]+", parser().format_usage()))
    measures = [m.name for m in metrics.REGISTRY.collect() if m.name.startswith("vision_")]
    assert flags and measures
    assert [word for word in (*errors.STATUS, *flags, *measures) if f"`{word}" not in page] == []
