"""Unpacking a download."""

import http.client
import io
import tarfile
from types import SimpleNamespace

import pytest

from robotd.client import Unreachable
from robotd.client.archive import unpack


def reply(names, cut_at=None):
    body = io.BytesIO()
    with tarfile.open(fileobj=body, mode="w") as archive:
        for name in names:
            member = tarfile.TarInfo(name)
            member.size = 4
            archive.addfile(member, io.BytesIO(b"data"))
    sent = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (body.tell(), body.getvalue()[:cut_at])
    response = http.client.HTTPResponse(SimpleNamespace(makefile=lambda _: io.BytesIO(sent)))
    response.begin()
    return response


def test_the_archives_folder_becomes_the_target(tmp_path):
    unpack(reply(["cups/meta/info.json", "cups/b"]), tmp_path / "mine")
    assert (tmp_path / "mine/meta/info.json").read_text() == (tmp_path / "mine/b").read_text() == "data"


@pytest.mark.parametrize("cut_at", [0, 514, 1024, 1100])
def test_a_download_that_breaks_off_leaves_nothing(tmp_path, cut_at):
    with pytest.raises(Unreachable, match="broke off"):
        unpack(reply(["cups/a", "cups/b"], cut_at), tmp_path / "mine")
    assert not list(tmp_path.iterdir())


def test_no_file_is_written_outside_the_target(tmp_path):
    with pytest.raises(Unreachable, match="more than a dataset"):
        unpack(reply(["cups/../../beside"]), tmp_path / "mine")
    assert not list(tmp_path.iterdir())
