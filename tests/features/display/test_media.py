"""What a caller may name as a picture: nothing outside the media folder, and nothing but pictures."""

import asyncio
import base64
import os

import pytest

from robotd.common.errors import Refusal
from robotd.features.display.media import find

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(40))


@pytest.fixture
def media(tmp_path):
    folder = tmp_path / "media"
    (folder / "album").mkdir(parents=True)
    (tmp_path / "media-private").mkdir()
    for path in (folder / "album/猫 1.png", tmp_path / "outside.png", tmp_path / "media-private/a.png"):
        path.write_bytes(PNG)
    (folder / "inner.png").symlink_to("album/猫 1.png")
    (folder / "escape.png").symlink_to(tmp_path / "outside.png")
    (folder / "up").symlink_to(tmp_path)
    (folder / "loop").symlink_to("loop")
    (folder / "drawing.png").write_text("<svg xmlns='http://www.w3.org/2000/svg'><script/></svg>")
    os.mkfifo(folder / "pipe.png")
    return folder


def found(source, folder, medium="image"):
    return asyncio.run(find(source, medium, folder and str(folder)))


def refusal(*arguments):
    with pytest.raises(Refusal) as caught:
        found(*arguments)
    assert caught.value.detail.isprintable()
    return caught.value.code


@pytest.mark.parametrize(
    "source",
    [
        "album/猫 1.png",
        "{}/album/猫 1.png",
        "inner.png",
        f"data:text/html;base64,{base64.b64encode(PNG).decode()}",
    ],
)
def test_a_picture_is_known_by_its_bytes(media, source):
    picture = found(source.format(media), media)
    assert (picture.type, picture.size) == ("image/png", len(PNG))
    assert asyncio.run(picture.read(8, 4)) == PNG[8:12]


@pytest.mark.parametrize(
    ("source", "code"),
    [
        *(
            (name, "display.no_file")
            for name in (
                *("../outside.png", "{}/../outside.png", "../media-private/a.png", "escape.png"),
                *("up/outside.png", "absent.png", "album", "pipe.png", "loop", "a\0.png", "a" * 9000),
                "javascript:alert(1)",
            )
        ),
        *(
            (address, "display.source")
            for address in (
                *("file://{}/inner.png", "ftp://localhost/a", "http://", "http://me:pw@localhost/"),
                *("http://localhost/a b", "http://localhost:x/", "http://localhost\\a", "http://[/"),
                *("http://localhost/" + "a" * 2048, "data:image/png,abc", "data:;base64,é!"),
            )
        ),
        ("drawing.png", "display.format"),
        ("data:image/png;base64,PHN2Zy8+", "display.format"),
    ],
    ids=lambda text: text[:30],
)
def test_what_is_refused(media, source, code):
    assert refusal(source.format(media), media) == code


def test_a_picture_is_no_video_and_no_folder_means_no_files(media):
    assert refusal("inner.png", media, "video") == "display.format"
    assert refusal(str(media / "inner.png"), None) == "display.no_file"


def test_a_link_that_is_turned_outward_after_the_check_gives_nothing(media):
    picture = found("inner.png", media)
    (media / "escape.png").replace(media / "inner.png")
    with pytest.raises(Refusal):
        asyncio.run(picture.read(0, 8))
