"""The real daemon, the simulator's cameras and the vision service, each in its own process."""

import base64
import http.client
import json
import math
import subprocess
import sys
from contextlib import closing

import cv2
import msgspec
import numpy as np
import pytest

from robotd.client import Client
from robotd.features.cameras.lens import Intrinsics, Transform, View
from robotd.features.navigation.settings import Marker
from sim.cameras.process import SimCameras
from sim.errors import SimError
from sim.harness.daemon import Daemon, running, wait_for
from sim.harness.files import capsule
from sim.harness.vision import VisionProcess
from sim.process import SimProcess
from tests.features.cameras.kit import marker_poster, poster

pytestmark = [pytest.mark.realtime, pytest.mark.heavy]

START = (1.8, 1.1, 0.0)
PAYLOAD = 'shelf 4: "error", "found", 20 \u20ac'
# Off to the left, so that they are seen only when a test looks there.
MARKERS = [Marker(1, 0.15, (1.5, 2.0, 1.0), -90), Marker(2, 0.15, (2.1, 2.0, 1.0), -90)]


@pytest.fixture(scope="module")
def scene(gl, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cameras")
    code = poster(
        folder / "qr.png", cv2.QRCodeEncoder.create().encode(PAYLOAD), 0.008, (1.9, 0.6, 1.2), (0, 0, 100)
    )
    with (
        SimProcess(folder / "servos", start_pose=START) as sim,
        SimCameras(sim, fps=20, posters=[code, *(marker_poster(folder, it) for it in MARKERS)]) as cameras,
        VisionProcess() as vision,
    ):
        tables = f'{cameras.config()}[vision]\nurls = ["{vision.url}"]\n'
        for marker in msgspec.to_builtins(MARKERS):
            tables += "[[markers]]\n" + "".join(f"{key} = {json.dumps(it)}\n" for key, it in marker.items())
        with Daemon(folder, sim, start_pose=START, local=capsule(["read_joints"]), extra=tables) as daemon:
            yield daemon, cameras, vision
            daemon.end()
    assert "Traceback" not in daemon.log()
    trail = robotd("trail", "show", daemon.state_dir, "--json").stdout
    assert "read_camera" in trail and "/9j/" not in trail and max(map(len, trail.splitlines())) < 8000
    assert robotd("trail", "verify", daemon.state_dir).returncode == 0


@pytest.fixture
def daemon(scene):
    if scene[0].client.health().state != "enabled":
        scene[0].recover()
    return scene[0]


def robotd(*arguments):
    return subprocess.run([sys.executable, "-m", "robotd", *arguments], capture_output=True, text=True)


def get(daemon, path, token=None):
    connection = http.client.HTTPConnection("127.0.0.1", daemon.port, timeout=30)
    connection.request("GET", path, headers={"Authorization": f"Bearer {token}"} if token else {})
    return closing(connection.getresponse())


def test_pictures_are_by_grant_and_a_revocation_ends_the_stream(daemon):
    with Client(daemon.url) as local:
        for skill in ("read_camera", "capture_image", "scan_qr", "list_visible_items"):
            assert local.call(skill)["code"] == "grant.skill"
    lent = daemon.client.issue_token("viewer", capsule(["read_camera"]), 600)
    for path, token, status in (
        ("/cameras/head", None, 403),
        ("/cameras/head", "nobody", 401),
        ("/cameras/tail", lent.token, 404),
        ("/cameras/head?fps=fast", lent.token, 400),
    ):
        with get(daemon, path, token) as response:
            assert response.status == status
    with get(daemon, "/cameras/right?max_frames=3", lent.token) as response:
        assert response.read().count(b"\r\n\r\n\xff\xd8") == 3
    with get(daemon, "/cameras/left", lent.token) as response:
        assert response.read(7) == b"--frame"
        daemon.client.revoke_token(lent.id)
        assert response.read().endswith(b"\xff\xd9\r\n")


def test_the_operator_gets_no_stream_that_the_ceiling_withholds(tmp_path):
    options = {
        "ceiling": capsule(["read_joints"]),
        "extra": '[cameras.head]\nsource = "a"',
    }
    with (
        running(tmp_path, world={"physics": False}, **options) as daemon,
        get(daemon, "/cameras/head", daemon.token) as response,
    ):
        assert (response.status, json.load(response)["code"]) == (403, "grant.skill")


def test_a_capture_tells_where_its_pixels_point_and_the_detector_finds_the_cup_there(daemon):
    robot = daemon.client
    robot.move_head(-5, 15).check()
    shot, found = robot.capture_image(), robot.detect_object("red cup")
    assert shot["still"] and [shot["head"]["pan"], shot["head"]["tilt"]] == pytest.approx([-5, 15], abs=1.5)
    assert cv2.imdecode(np.frombuffer(base64.b64decode(shot["jpeg_b64"]), np.uint8), 1).shape == (480, 640, 3)
    optics, base = shot["optics"], shot["base"]
    camera = Transform.of((base["x"], base["y"], 0), yaw=base["heading"]) @ Transform(
        optics["rotation"], optics["position_m"]
    )
    ray = View(msgspec.convert(optics["intrinsics"], Intrinsics), camera, 0).ray_at(found["cx"], found["cy"])
    cup = daemon.sim.truth()["cup"]["position_m"]
    assert math.dist(ray.at(math.dist(ray.origin, cup)), cup) < 0.01
    assert robot.call("detect_object", name="green cup").keys() == {"found", "detail", "source"}
    assert any("red" in item for item in robot.list_visible_items())


def test_a_qr_code_is_read_only_when_it_is_in_sight(daemon):
    assert daemon.client.scan_qr(timeout_s=0) == ""
    daemon.client.move_head(-70, 0).check()
    assert daemon.client.scan_qr() == PAYLOAD


def test_markers_correct_the_pose_and_a_wild_one_is_lost_until_the_operator_speaks(daemon):
    robot = daemon.client

    def after(result):
        def reading():
            base = robot.call("read_base")
            return base.get("marker", {}).get("result") == result and base

        return wait_for(f"the pose to be {result}", reading, 60, 0.05)

    robot.set_pose(1.87, 1.05, 0.03)
    robot.move_head(78, 10).check()
    wait_for("a correction", lambda: robot.read_base().uncertainty_m, 60)
    base, truth = robot.read_base(), daemon.sim.truth()["base"]
    assert math.hypot(base.x - truth["x"], base.y - truth["y"]) < min(0.015, base.uncertainty_m)
    assert after("confirmed")["marker"]["ids"] == [1, 2]

    robot.set_pose(1.0, 1.1, 0)
    assert after("disputed")["code"] == "pose.unknown"
    robot.move_head(70, 10).check()
    for _ in range(15):  # longer than a look takes
        assert robot.capture_image()["base"] is None
    robot.set_pose(*START)
    assert after("confirmed")["x"] == START[0]
    robot.move_head(0, 0).check()
    events = robotd("trail", "show", daemon.state_dir, "--json", "--type", "marker").stdout.splitlines()
    assert [json.loads(line)["event"]["change"] for line in events] == ["corrected", "disputed"]


def test_a_lost_camera_or_service_is_an_error_that_stops_nothing_and_mends_itself(daemon, scene):
    robot, (_, cameras, vision) = daemon.client, scene
    with get(daemon, "/cameras/left", daemon.token) as response:
        cameras.fault("left", "unplugged")
        response.read()
    assert robot.call("read_camera", name="left")["code"] == "camera.unavailable"
    with get(daemon, "/cameras/left", daemon.token) as response:
        assert response.status == 503
    assert robot.read_camera("right")
    cameras.kill()
    assert robot.call("detect_object", name="red cup")["code"] == "camera.unavailable"
    cameras.start()
    assert robot.read_camera("left")
    vision.kill()
    assert robot.call("detect_object", name="red cup")["code"] == "vision.unavailable"
    assert robot.health().state == "enabled"


def test_calibrating_names_a_mistake_and_writes_nothing(daemon, tmp_path):
    command = (
        "calibrate",
        "camera",
        "--config",
        daemon.config_path,
        "--output",
        tmp_path / "lens.json",
        "--json",
    )
    for more, status, code in ((["tail"], 1, "camera.unknown"), (["left", "--drive"], 2, "usage")):
        done = robotd(*command, *more)
        assert (done.returncode, json.loads(done.stdout)["code"]) == (status, code)
    assert list(tmp_path.iterdir()) == []


def test_without_a_gl_library_the_simulator_says_so(daemon, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "off")
    with pytest.raises(SimError, match="apt install libosmesa6"):
        SimCameras(daemon.sim).start()
