"""The real daemon and the real OpenCV, on emulated V4L2 devices."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from robotd.client import NoReading
from sim.harness.daemon import running, wait_for

pytestmark = pytest.mark.realtime

CAMERAS = "".join(
    f'[cameras.{name}]\nsource = "{name}"\ntimeout_s = 10\n' for name in ("head", "left", "right")
)


def test_a_robot_without_cameras_never_loads_opencv_or_numpy():
    loaded = "import sys, robotd.gateway.process; sys.exit(bool({'cv2', 'numpy'} & sys.modules.keys()))"
    subprocess.run([sys.executable, "-c", loaded], check=True)


def test_webcams_give_what_they_can_and_come_back_when_plugged_in(tmp_path):
    if not shutil.which("cc"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("The emulated webcam needs a C compiler.")
    library, head = tmp_path / "fake_uvc.so", tmp_path / "head"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("fake_uvc.c")], check=True
    )
    jpeg = cv2.imencode(".jpg", np.full((240, 320, 3), (200, 30, 30), np.uint8))[1].tobytes()
    (tmp_path / "seen.jpg").write_bytes(jpeg)
    head.symlink_to("/dev/zero")
    (tmp_path / "left").symlink_to("/dev/null")
    env = {
        "LD_PRELOAD": str(library),
        "FAKE_UVC_JPEG": str(tmp_path / "seen.jpg"),
        "FAKE_UVC_PLUG": str(head),
    }

    with running(tmp_path, {"physics": False}, extra=CAMERAS, env=env) as daemon:
        robot = daemon.client
        passed_on = robot.read_camera("head")
        assert (passed_on[: len(jpeg) - 2], len(passed_on)) == (jpeg[:-2], len(jpeg) + 8)
        encoded = cv2.imdecode(np.frombuffer(robot.read_camera("left"), np.uint8), cv2.IMREAD_COLOR)
        assert encoded.shape == (240, 320, 3) and 90 < encoded.min() <= encoded.max() < 130
        with pytest.raises(NoReading, match="right camera is not plugged in"):
            robot.read_camera("right")
        modes = {
            n: [it[k] for k in ("state", "width", "format", "fps")]
            for n, it in robot.state()["cameras"].items()
        }
        assert modes == {
            "head": ["streaming", 320, "MJPG", 15],
            "left": ["streaming", 320, "YUYV", 15],
            "right": ["failed", None, None, None],
        }

        head.unlink()
        wait_for("the loss", lambda: robot.state()["cameras"]["head"]["state"] == "failed")
        assert robot.call("read_camera")["code"] == "camera.unavailable"
        assert robot.read_camera("left")
        head.symlink_to("/dev/zero")
        wait_for("its return", lambda: robot.state()["cameras"]["head"]["state"] == "streaming")
        assert robot.capture_image()["width"] == 320
        assert daemon.log().count("right camera") == 1
        wait_for("the wrist to close", lambda: robot.state()["cameras"]["left"]["state"] == "idle")
        for device, words in (("/dev/full", "no bandwidth"), ("/dev/random", "depth")):
            (tmp_path / "right").symlink_to(device)
            wait_for(words, lambda words=words: words in robot.call("read_camera", name="right")["detail"])
            (tmp_path / "right").unlink()
        for name, pid in daemon.pids().items():
            assert ("/cv2/" in Path(f"/proc/{pid}/maps").read_text()) == (name == "gateway")

    for name, device in {"usb-1": "zero", "usbv2-1": "zero", "usb-2-0": "random", "usb-2-4": "null"}.items():
        (tmp_path / name).symlink_to(f"/dev/{device}")
    listing = "from robotd.features.cameras import discovery as d; d.BY_PATH = d.Path(); print(d.attached())"
    said = subprocess.check_output(
        [sys.executable, "-c", listing], cwd=tmp_path, env=os.environ | env, text=True
    )
    assert said.strip() == str({"usb-1": "Webcam", "usb-2-4": "Webcam"})
