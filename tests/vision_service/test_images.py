"""Every picture gets the right answer or a clear 4xx."""

import random
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.vision_service.kit import JPEG, RED_BOX, in_loop, picture, saved, service
from vision_service import images
from vision_service.errors import Problem

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL")

PNG = saved(picture(), "PNG")


def turned(orientation, kind="JPEG"):
    """As a camera stores it: the pixels turned, and a tag that says how to turn them back."""
    undo = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE", 6: "ROTATE_90"}
    undo |= {7: "TRANSVERSE", 8: "ROTATE_270"}
    exif = Image.Exif()
    exif[0x0112] = orientation
    return saved(picture().transpose(Image.Transpose[undo[orientation]]), kind, exif=exif)


def turned_with_a_mistyped_tag():
    """The resolution is stored as text, where a fraction belongs."""
    tags = struct.pack("<HHHII", 2, 0x0112, 3, 1, 6) + struct.pack("<HHI4sI", 0x011A, 2, 3, b"72", 0)
    return saved(picture().transpose(Image.Transpose.ROTATE_90), exif=b"Exif\0\0II*\0\x08\0\0\0" + tags)


def jpeg_claiming(width, height):
    at = JPEG.index(b"\xff\xc0") + 5
    return JPEG[:at] + struct.pack(">HH", height, width) + JPEG[at + 4 :]


def png_claiming(width, height):
    header = b"IHDR" + struct.pack(">II", width, height) + PNG[24:29]
    return PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:]


def hidden_red():
    image = picture().convert("RGBA")
    image.paste((255, 0, 0, 0), (120, 0, 190, 240))
    return saved(image, "PNG")


GOOD = {
    "jpeg": JPEG,
    "progressive": saved(picture(), progressive=True),
    "cmyk": saved(picture().convert("CMYK")),
    "bytes after the end": JPEG + bytes(500),
    "broken exif": saved(picture(), exif=b"Exif\0\0II*\0\xff\xff\xff\x7f"),
    "mistyped exif": turned_with_a_mistyped_tag(),
    "png": PNG,
    "palette": saved(picture().quantize(8), "PNG"),
    "transparent": hidden_red(),
    "turned png": turned(6, "PNG"),
    **{f"exif {orientation}": turned(orientation) for orientation in range(2, 9)},
}
BAD = {
    "empty": (b"", 400, "request.invalid"),
    "text": (b"a red cup", 415, "image.format"),
    "gif": (saved(picture(), "GIF"), 415, "image.format"),
    "noise": (JPEG[:4] + random.Random(0).randbytes(3000), 400, "image.corrupt"),
    "cut in the header": (JPEG[:100], 400, "image.corrupt"),
    "cut in the pixels": (JPEG[:-400], 400, "image.corrupt"),
    "cut, with an end marker": (JPEG[:-800] + b"\xff\xd9", 400, "image.corrupt"),
    "cut png": (PNG[:-200], 400, "image.corrupt"),
    "huge jpeg": (jpeg_claiming(60000, 60000), 413, "image.too_large"),
    "large jpeg": (jpeg_claiming(4097, 3072), 413, "image.too_large"),
    "huge png": (png_claiming(1 << 30, 1 << 30), 413, "image.too_large"),
    "many bytes": (JPEG + bytes(8 << 20), 413, "request.too_large"),
    "endless scans": (JPEG[:-2] + b"\xff\xda" * 100, 413, "image.too_large"),
    "one pixel": (saved(Image.new("RGB", (1, 1))), 400, "request.invalid"),
    "a strip": (saved(Image.new("RGB", (4000, 16))), 400, "request.invalid"),
}


@pytest.mark.parametrize("kind", GOOD)
@in_loop
async def test_the_box_is_where_a_viewer_would_show_it(kind):
    async with service() as caller:
        status, reply = await caller.detect(GOOD[kind])
    assert (status, reply["width"], reply["height"]) == (200, 320, 240)
    (found,) = reply["detections"]
    assert [found[key] for key in ("cx", "cy", "w", "h")] == pytest.approx(RED_BOX, abs=0.015)


@pytest.mark.parametrize("kind", BAD)
@in_loop
async def test_a_bad_picture_is_refused_and_the_next_is_answered(kind):
    data, status, code = BAD[kind]
    async with service() as caller:
        answered, reply = await caller.detect(data)
        assert (answered, reply.get("code")) == (status, code)
        assert (await caller.detect())[0] == 200


@in_loop
async def test_a_grey_picture_has_no_red_cup():
    async with service() as caller:
        status, reply = await caller.detect(saved(ImageOps.grayscale(picture())))
    assert (status, reply["detections"]) == (200, [])


def test_deep_grey_keeps_its_brightness():
    deep = Image.fromarray(np.full((16, 16), 0x4000, np.uint16))
    assert images.decode(saved(deep, "PNG"), 1000).getpixel((0, 0)) == (64, 64, 64)


@in_loop
async def test_a_body_of_unstated_length_is_cut_off_at_the_limit():
    async def chunks():
        for _ in range(20):
            yield bytes(1000)

    async with service(max_bytes=10_000) as caller:
        assert (await caller.detect(chunks()))[1]["code"] == "request.too_large"


def test_damage_anywhere_is_a_picture_or_a_4xx():
    dice, statuses = random.Random(1), set()
    for _ in range(600):
        data = bytearray(dice.choice([GOOD["exif 6"], GOOD["turned png"], GOOD["progressive"]]))
        for _ in range(dice.randint(1, 4)):
            data[int(dice.random() ** 3 * len(data))] = dice.randrange(256)
        try:
            assert images.decode(bytes(data), 200_000).mode == "RGB"
            statuses.add(200)
        except Problem as problem:
            statuses.add(problem.status)
    assert {200, 400} <= statuses <= {200, 400, 413, 415}
