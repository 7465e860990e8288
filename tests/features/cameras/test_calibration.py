"""`robotd calibrate camera` on rendered boards, through a lens and a bracket that it is not told of."""

import base64
import math
import random
import re
import subprocess
import sys

import cv2
import msgspec
import mujoco
import numpy as np
import pytest

from robotd.body.description_file import load_description
from robotd.client import Result
from robotd.client.results import BasePose
from robotd.common.errors import SetupError
from robotd.envelope.messages import Pose
from robotd.features.cameras import sheets
from robotd.features.cameras.calibration import Calibrator
from robotd.features.cameras.charuco import find_board, fit_head_mount
from robotd.features.cameras.lens import HEAD_MOUNT, Intrinsics, Mount, View, on_head
from robotd.features.cameras.lens_file import encode_lens, load_lens
from robotd.features.cameras.skills import capture
from robotd.features.navigation.markers import find_corners
from tests.features.cameras.kit import ROBOT, Puppet, frame_of, poster

TRUE = Intrinsics(640, 480, 430, 432, 327, 233, (-0.2, 0.06, 0.001, -0.002, 0))
MOUNT = Mount((0.062, 0.012, 0.03), (1.5, 4.0, -2.5), pan_zero_deg=3.0)
PLAY_RAD = math.radians(0.1)


class Robot:
    """Answers as the daemon's client does. Its wheels are 2% larger than it thinks.

    Markers, read through the old lens, shift its pose as the head turns.
    """

    def __init__(self, folder, mount=MOUNT, seed=0, board_at=(1.45, 1.02, 1.08), robot="xlerobot"):
        cell_m = sheets.SQUARE_MM / 8000
        self.puppet = Puppet(
            [poster(folder / "board.png", sheets.board_cells(), cell_m, board_at, (0, -25, 170))], robot=robot
        )
        self.body = load_description(robot)
        self.mount, self.random, self.x, self.head = mount, random.Random(seed), 1.0, (0.0, 0.0)
        camera, place = self.puppet.renderer.model.camera("head"), mount.transform()
        forward, left, up = np.array(place.rotation).T
        mujoco.mju_mat2Quat(camera.quat, np.stack([-left, up, -forward], axis=1).ravel())
        camera.pos[:] = place.origin
        pixels = np.mgrid[:480, :640][::-1].reshape(2, -1).T.astype(float)
        lens = np.array([[TRUE.fx, 0, TRUE.cx], [0, TRUE.fy, TRUE.cy], [0, 0, 1]])
        straight = cv2.undistortPoints(pixels[:, None], lens, np.array(TRUE.distortion)).reshape(480, 640, 2)
        self.bend = (straight * 480 / math.tan(math.radians(35)) + (639.5, 479.5)).astype(np.float32)

    def move_head(self, pan, tilt):
        if not -25 <= tilt <= 70:
            return Result.from_json({"outcome": "denied", "detail": "", "code": "grant.head"})
        self.head = math.radians(pan), math.radians(tilt)
        return self.dry_run("move_head")

    def move_base(self, x, y, **_):
        self.x = x
        return self.dry_run("move_base")

    def dry_run(self, skill, **_):
        return Result.from_json({"outcome": "reached", "detail": ""})

    def read_base(self):
        return BasePose(self.x, 1.0, 0, 0, 0, 0, 0, 0, False)

    def capture_image(self, name):
        pan, tilt = (angle + self.random.gauss(0, PLAY_RAD) for angle in self.head)
        self.puppet.place(1 + (self.x - 1) * 1.02, 1, 0)
        self.puppet.turn(pan + math.radians(self.mount.pan_zero_deg), tilt)
        large = self.puppet.renderer.pixels(name, self.puppet.world.data.qpos)
        pixels = cv2.remap(cv2.GaussianBlur(large, (0, 0), 1.2), self.bend, None, cv2.INTER_LINEAR)
        frame = frame_of(
            pixels, head=self.head, base=Pose(self.x, 1 + 0.1 * pan, 0, known=True), robot=self.body
        )
        return msgspec.to_builtins(capture(frame))


def worst_ray_deg(lens, mount=MOUNT):
    """Over most of the picture and of the head's travel, for points 0.6 m away."""
    errors = []
    for head in ((0, 0), (0.6, 0.7), (-0.6, 0.4)):
        true, found = (View(i, on_head(ROBOT.head, m, *head), 0) for i, m in ((TRUE, mount), lens))
        for u in (100, 320, 540):
            for v in (80, 240, 400):
                errors.append(math.dist(true.ray(u, v).at(0.6), found.ray(u, v).at(0.6)) / 0.6)
    return math.degrees(max(errors))


def test_it_finds_a_bent_lens_on_a_crooked_head(gl, tmp_path):
    found = Calibrator(Robot(tmp_path), "head", 0.035, print).by_head(drive=True)
    (tmp_path / "head.json").write_bytes(encode_lens(found.lens, "head"))
    lens = load_lens(tmp_path / "head.json", "head")
    assert lens.intrinsics.fx == pytest.approx(TRUE.fx, rel=0.01)
    assert lens.intrinsics.distortion[0] == pytest.approx(-0.2, abs=0.02)
    assert lens.mount.position_m == pytest.approx(MOUNT.position_m, abs=0.005)
    assert lens.mount.pan_zero_deg == pytest.approx(3, abs=1)
    worst_deg = worst_ray_deg((lens.intrinsics, lens.mount))
    print(f"focal length {lens.intrinsics.fx / TRUE.fx - 1:+.2%}, worst ray {worst_deg:.2f} degrees")
    assert worst_deg < 1.5 * lens.error_deg < 1


def test_the_fit_uses_this_robots_own_neck(gl, tmp_path):
    mount = Mount((0.03, -0.005, 0.035), (1.5, 4.0, 0.0))
    robot = Robot(tmp_path, mount, board_at=(1.48, 1.02, 1.08), robot="xlerobot-0.4")
    lens = Calibrator(robot, "head", 0.035, print).by_head(drive=False).lens
    assert lens.mount.position_m == pytest.approx(mount.position_m, abs=0.005)


def test_a_board_that_is_moved_by_hand_gives_the_intrinsics_alone(gl, tmp_path):
    robot, chance = Robot(tmp_path), random.Random(0)
    shoot, shots = robot.capture_image, []

    def hold_still_for_two(name):
        if not shots:
            robot.move_head(chance.uniform(-25, 25), chance.uniform(-5, 25))
            shots.extend([shoot(name)] * 2)
        return shots.pop()

    robot.capture_image = hold_still_for_two
    lens = Calibrator(robot, "head", 0.035, print).by_hand().lens
    assert lens.intrinsics.fy == pytest.approx(TRUE.fy, rel=0.01)
    assert (lens.mount, lens.error_deg) == (HEAD_MOUNT, 5)


def test_a_head_that_counts_backwards_is_named_and_not_calibrated(gl, tmp_path):
    robot, shots = Robot(tmp_path), []
    for pan, tilt in ((0, 15), (15, 25), (-15, 5), (-15, 25), (15, 5)):
        robot.move_head(pan, tilt)
        jpeg = np.frombuffer(base64.b64decode(robot.capture_image("head")["jpeg_b64"]), np.uint8)
        shots.append(find_board(cv2.imdecode(jpeg, 0), 0.035)._replace(head=robot.head))
    assert fit_head_mount(shots, TRUE, ROBOT.head)[1] < 0.3
    with pytest.raises(SetupError, match="counts backwards"):
        fit_head_mount(
            [shot._replace(head=(-shot.head[0], shot.head[1])) for shot in shots], TRUE, ROBOT.head
        )


def test_with_no_board_it_says_how_to_get_one(gl, tmp_path):
    with pytest.raises(SetupError, match="robotd calibrate board"):
        Calibrator(Robot(tmp_path, board_at=(0, 0, 1)), "head", 0.035, print).by_head(drive=False)


def printed(tmp_path, *arguments):
    """The page's rectangles, drawn at four pixels a millimetre."""
    path = tmp_path / f"{arguments[0]}.pdf"
    command = [sys.executable, "-m", "robotd", "calibrate", *arguments, path]
    subprocess.run(command, check=True)
    page = np.full((840, 1118), 255, np.uint8)
    for box in re.findall(r"(?m)^(\S+) (\S+) (\S+) (\S+) re$", path.read_text()):
        x, y, width, height = (4 * float(each) for each in box)
        page[round(y) : round(y + height), round(x) : round(x + width)] = 0
    return np.ascontiguousarray(page[::-1])


def test_the_printed_pages_are_true_to_size(tmp_path):
    shot = find_board(printed(tmp_path, "board"), 0.035)
    assert shot.pixels - shot.pixels.mean(axis=0) == pytest.approx(shot.points[:, :2] * 4000, abs=1)
    top_left, top_right, *_ = find_corners(printed(tmp_path, "marker", "7"))[7]
    assert top_right - top_left == pytest.approx((600, 0), abs=1)
    outlines, ids, _ = cv2.aruco.ArucoDetector(sheets.small_markers()).detectMarkers(
        printed(tmp_path, "card")
    )
    corners = np.concatenate(outlines)[np.argsort(np.ravel(ids))]
    assert corners - corners.mean(axis=(0, 1)) == pytest.approx(sheets.card_corners() * (4000, -4000), abs=1)
