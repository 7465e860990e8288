"""Turned pictures, LeKiwi's names, ribbon cameras, and telling cameras apart in set-up."""

import asyncio
import itertools
import socket
import threading
from pathlib import Path

import cv2
import numpy as np
import pytest
from msgspec.structs import replace

from robotd.body.description_file import load_description
from robotd.common.errors import SetupError
from robotd.features.cameras import discovery, opencv, sources
from robotd.features.cameras.lens_file import encode_lens
from robotd.features.cameras.service import Cameras
from robotd.features.cameras.settings import CameraTable, load_cameras
from robotd.setup.cameras import find_cameras

LEKIWI, XLEROBOT = (load_description(name, {}, Path()) for name in ("lekiwi", "xlerobot"))


def loaded(tables, robot=LEKIWI):
    return load_cameras(tables, robot, lambda _, text: Path(text).absolute(), "config")


@pytest.fixture
def ribbon(tmp_path, monkeypatch):
    """Stands in for `rpicam-vid`. Its pictures are white at the top left. Gives the requests."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sources, "CSI_SOCKET", "csi")
    monkeypatch.setattr(sources, "_SETTLING_S", 0)
    asked, server = [], socket.socket(socket.AF_UNIX)
    server.bind("csi")
    server.listen()

    def serve():
        with server, server.accept()[0] as link, pytest.raises(ConnectionError):
            asked.append(link.recv(99))
            for shade in itertools.cycle((0, 20)):
                pixels = np.full((48, 64, 3), shade, np.uint8)
                pixels[:16, :16] = 255
                jpeg = opencv.encode(pixels)
                for piece in (jpeg[:-1], jpeg[-1:]):
                    link.sendall(piece)

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    yield asked
    thread.join(20)


@pytest.mark.parametrize(
    ("rotation", "size", "corner"),
    [(0, (64, 48), (0, 0)), (90, (48, 64), (0, -1)), (180, (64, 48), (-1, -1)), (270, (48, 64), (-1, 0))],
)
def test_a_ribbon_cameras_picture_is_turned_as_lerobot_turns_it(ribbon, rotation, size, corner):
    async def look():
        cameras = Cameras(loaded({"wrist": CameraTable("csi:1", *size, rotation=rotation)}), LEKIWI)
        try:
            assert cameras.find("left") is cameras.find("wrist")
            return await cameras.find("wrist").picture(0), cameras.settings["wrist"].lens.intrinsics
        finally:
            cameras.close()

    picture, lens = asyncio.run(look())
    pixels = cv2.imdecode(np.frombuffer(picture.jpeg, np.uint8), cv2.IMREAD_GRAYSCALE)
    assert pixels.shape[::-1] == (picture.width, picture.height) == (lens.width, lens.height) == size
    assert [at for at in itertools.product((0, -1), repeat=2) if pixels[at] > 128] == [corner]
    assert lens.fx == pytest.approx(24 / np.tan(np.radians(21.5)))
    assert ribbon == [b"1 64 48 30\n"]


def test_an_uncalibrated_head_camera_is_where_its_own_robot_has_it():
    head = loaded({"head": CameraTable("/dev/a")}, load_description("xlerobot-0.4"))["head"]
    assert head.lens.mount.position_m == (0.025, 0, 0.03)


def test_only_the_camera_that_looks_ahead_is_kept_open():
    cameras = loaded({"front": CameraTable("/dev/a"), "wrist": CameraTable("/dev/b")})
    assert [camera.keep_open for camera in cameras.values()] == [True, False]


@pytest.mark.parametrize(
    ("robot", "names", "words"),
    [
        (LEKIWI, ("left", "wrist"), "two names"),
        (XLEROBOT, ("wrist",), "neither"),
        (XLEROBOT, ("front",), "neither"),
    ],
)
def test_a_name_must_say_which_camera_it_is(robot, names, words):
    with pytest.raises(SetupError, match=words):
        loaded({name: CameraTable(f"/dev/{name}") for name in names}, robot)


def test_a_calibration_serves_only_the_rotation_that_it_was_made_with(tmp_path):
    table, path = CameraTable("/dev/a", rotation=180), tmp_path / "lens.json"
    path.write_bytes(encode_lens(loaded({"front": table})["front"].lens, "front"))
    assert loaded({"front": replace(table, calibration=str(path))})["front"].lens.calibrated
    with pytest.raises(SetupError, match="`rotation` of 180, not 0"):
        loaded({"front": CameraTable("/dev/a", calibration=str(path))})


class Coverer:
    """Misses the lens at the first try."""

    attended, covered = True, None

    def __init__(self, places):
        self._covers = iter((None, *places))

    def say(self, text, level=""):
        self.covered = None

    def wait(self, key, request):
        self.covered = next(self._covers)

    def choose(self, key, question, options, default=None):
        return default


def test_set_up_tells_identical_cameras_apart_and_a_second_run_adds_only_what_is_new(monkeypatch):
    owner = Coverer(["/dev/b"])
    monkeypatch.setattr(discovery, "attached", lambda: {"/dev/a": "Webcam", "/dev/b": "Webcam"})
    monkeypatch.setattr(discovery, "brightness", lambda source, _: 20 if source == owner.covered else 110)
    front = {("cameras", "front", "source"): "/dev/b", ("cameras", "front", "rotation"): 180}
    wrist = {("cameras", "wrist", "source"): "/dev/a", ("cameras", "wrist", "rotation"): 90}
    assert find_cameras(owner, LEKIWI, {}) == front | wrist
    assert find_cameras(owner, LEKIWI, {"cameras": {"head": {"source": "/dev/b"}}}) == wrist
    assert find_cameras(owner, LEKIWI, {"features": []}) == {}


def test_set_up_does_not_offer_a_camera_that_the_config_has_under_another_name(monkeypatch, tmp_path):
    (tmp_path / "by-path").symlink_to(device := tmp_path / "video0")
    monkeypatch.setattr(discovery, "attached", lambda: {str(tmp_path / "by-path"): "Webcam"})
    assert find_cameras(Coverer([]), LEKIWI, {"cameras": {"front": {"source": str(device)}}}) == {}


@pytest.mark.parametrize("source", ["csi", "CSI:0", "csi: 0", "csi0", "csi:10"])
def test_a_misspelt_ribbon_camera_is_not_taken_for_a_file_or_an_address(source):
    with pytest.raises(SetupError, match='Write "csi:0"'):
        loaded({"front": CameraTable(source)})
