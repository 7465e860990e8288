"""A camera on a stream that the test writes, byte by byte."""

import asyncio
import contextlib
import time

import cv2
import numpy as np
import pytest

from robotd.common.errors import Refusal
from robotd.features.cameras.camera import Camera
from robotd.features.cameras.settings import CameraSettings
from robotd.features.cameras.sources import jpeg_size
from tests.features.cameras.kit import LENSES

OK = b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace;boundary=b\r\n\r\n"
CHUNKED = OK.replace(b"1.0", b"1.1")[:-2] + b"Transfer-Encoding: chunked\r\n\r\n"


def jpeg(number):
    return cv2.imencode(".jpg", np.random.default_rng(number).integers(0, 256, (24, 32, 3), np.uint8))[
        1
    ].tobytes()


def part(data, headers=b""):
    return b"--b\r\n%bContent-Length: %d\r\n\r\n%b\r\n" % (headers, len(data), data)


def play(opening, each, scene, timeout_s=5.0, latency_s=0.0):
    """Runs `scene(camera)` on a server that sends `opening`, then `each(n)` every 10 ms."""

    async def serve(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError, asyncio.CancelledError):
            await reader.readuntil(b"\r\n\r\n")
            writer.write(opening)
            for number in range(10_000):
                if (data := each(number)) is None:
                    return
                writer.write(data)
                await writer.drain()
                await asyncio.sleep(0.01)

    async def main():
        server = await asyncio.start_server(serve, "127.0.0.1", 0)
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/secret"
        settings = CameraSettings(
            url, 32, 24, latency_ms=latency_s * 1000, timeout_s=timeout_s, name="head", lens=LENSES["head"]
        )
        with contextlib.closing(server), contextlib.closing(Camera(settings)) as camera:
            return await scene(camera)

    return asyncio.run(main())


async def two(camera):
    first = await camera.picture(time.monotonic())
    return first, await camera.picture(first.time_s)


@pytest.mark.parametrize(
    ("opening", "each"),
    [
        (OK, lambda n: part(jpeg(n))),
        (OK, lambda n: b"--b\r\nContent-Type: image/jpeg\r\n\r\n%b\r\n" % jpeg(n)),
        (OK, lambda n: b"\r\n----b\ncontent-length:%d\n\n%b" % (len(jpeg(n)) + 9, jpeg(n) + bytes(9))),
        (CHUNKED, lambda n: b"%x\r\n%b\r\n" % (len(part(jpeg(n))), part(jpeg(n)))),
        (OK, lambda n: part(jpeg(n)[: None if n % 2 else 300])),
        (OK, lambda n: part(jpeg(n)[:2] + b"\xff\xe1\x00\x08Exif\0\0" + jpeg(n)[2:])),
    ],
    ids=["plain", "no length", "sloppy and padded", "chunked", "every other one cut short", "with Exif"],
)
def test_pictures_arrive_whole_and_in_order(opening, each):
    sent = [jpeg(number) for number in range(500)]
    first, second = play(opening, each, two)
    assert sent.index(first.jpeg) < sent.index(second.jpeg)
    assert (second.width, second.height) == (32, 24)


@pytest.mark.parametrize(
    ("opening", "each", "why"),
    [
        (b"", lambda n: b"", "no new picture|timed out"),
        (OK, lambda n: b"" if n else part(jpeg(0)), "no new picture|stopped sending"),
        (OK, lambda n: part(jpeg(0)), "no new picture|frozen"),
        (OK, lambda n: part(jpeg(n)[:300]), "no new picture|damaged"),
        (OK, lambda n: None if n else part(jpeg(0)), "ended its stream"),
        (OK, lambda n: b"--b\r\nContent-Length: 99999999999\r\n\r\n", "over 8 MiB"),
        (OK, lambda n: b"--b\r\nContent-Length: many\r\n\r\n", "broke off"),
        (OK, lambda n: b"words\n" * 99, "not an MJPEG stream"),
        (b"HTTP/1.0 401 No\r\n\r\n", lambda n: None, "status 401"),
    ],
    ids=["mute", "silent", "frozen", "damaged", "ended", "huge", "garbled", "text", "refused"],
)
def test_a_bad_stream_gives_an_error_and_never_the_old_picture(opening, each, why):
    with pytest.raises(Refusal, match=why) as refusal:
        play(opening, each, two, timeout_s=0.3 if "|" in why else 5)
    assert refusal.value.code == "camera.unavailable"
    assert "127.0.0.1" not in refusal.value.detail and "secret" not in refusal.value.detail


def test_a_picture_is_as_old_as_the_stream_and_the_config_say():
    async def scene(camera):
        return time.monotonic(), await camera.picture(0), time.monotonic()

    asked_s, picture, got_s = play(OK, lambda n: part(jpeg(n), b"X-Frame-Age: 30\r\n"), scene, latency_s=10)
    assert asked_s - 40 <= picture.time_s <= got_s - 40


def test_only_a_whole_jpeg_of_a_safe_size_has_a_size():
    good = jpeg(0)
    at = good.index(b"\xff\xc0") + 5
    progressive = cv2.imencode(".jpg", np.zeros((24, 32), np.uint8), (cv2.IMWRITE_JPEG_PROGRESSIVE, 1))[1]
    assert jpeg_size(good) == jpeg_size(progressive.tobytes()) == (32, 24)
    assert jpeg_size(good[:at] + b"\xff\xf0\xff\xf0" + good[at + 4 :]) is None
    assert {jpeg_size(good[:length]) for length in range(len(good))} == {None}
    assert {jpeg_size(good[:length] + b"\xff\xd9") for length in range(at)} == {None}
