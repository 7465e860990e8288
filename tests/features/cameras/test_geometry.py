"""Lenses against OpenCV and MuJoCo, the pose at an exposure, and the config."""

import json
import math
import random

import cv2
import mujoco
import numpy as np
import pytest
from msgspec.structs import replace

from robotd.body.description_file import load_description
from robotd.common.errors import Refusal, SetupError
from robotd.config.load import load_config
from robotd.envelope.messages import HeadView, Pose
from robotd.features.cameras.lens import HEAD_MOUNT, Intrinsics, Mount, View, aim, on_head
from robotd.features.cameras.service import Past
from sim.cameras.optics import calibration
from sim.geometry import ARM
from sim.harness.files import write_config
from sim.harness.lockstep import Lockstep
from sim.rig import Rig
from tests.features.cameras.kit import ROBOT, Puppet, frame_of

BENT = Intrinsics(640, 480, 430, 432, 327, 233, (-0.25, 0.07, 0.001, -0.002, -0.01))
BLANK = np.zeros((480, 640), np.uint8)


def test_a_bent_lens_projects_as_opencv_does_and_back():
    matrix = np.array([[BENT.fx, 0, BENT.cx], [0, BENT.fy, BENT.cy], [0, 0, 1]])
    for pixel in ((0, 0), (639, 479), (320, 240), (600, 30)):
        x, y, z = BENT.direction(*pixel)
        theirs, _ = cv2.projectPoints(
            np.array([[-y, -z, x]]), np.zeros(3), np.zeros(3), matrix, np.array(BENT.distortion)
        )
        assert theirs.ravel() == pytest.approx(pixel, abs=0.01)
        assert BENT.pixel((x, y, z)) == pytest.approx(pixel, abs=0.01)
    assert BENT.pixel((-1, 0, 0)) is None
    assert BENT.pixel((1, 2.4, 0)) is None, "67 degrees aside, and folded back into the picture"


def test_every_camera_is_where_mujoco_has_it():
    world, chance = Rig().world, random.Random(0)
    for _ in range(20):
        base = Pose(chance.uniform(0, 3), chance.uniform(0, 3), chance.uniform(-3, 3), known=True)
        head = chance.uniform(-1.5, 1.5), chance.uniform(-0.7, 1.4)
        arms = {arm: tuple(chance.uniform(*link.limits_rad) for link in ARM) for arm in ROBOT.arms}
        names = (*ROBOT.head.motors, *ROBOT.arms["left"].motors, *ROBOT.arms["right"].motors)
        for motor, angle in zip(names, (*head, *arms["left"], *arms["right"]), strict=True):
            world.set_angle(motor, angle)
        world.data.joint("cart").qpos[:] = (
            base.x,
            base.y,
            0,
            math.cos(base.heading / 2),
            0,
            0,
            math.sin(base.heading / 2),
        )
        mujoco.mj_forward(world.model, world.data)
        for name in ("head", "left", "right"):
            ours, theirs = frame_of(BLANK, name, head, arms, base).view().camera, world.data.camera(name)
            right, up, back = theirs.xmat.reshape(3, 3).T
            assert ours.origin == pytest.approx(theirs.xpos, abs=1e-5)
            assert pytest.approx(np.array([-back, -right, up]), abs=1e-5) == np.array(ours.rotation).T


def test_the_ray_through_a_drawn_cup_passes_through_the_cup(gl):
    puppet, cup, head = Puppet(), (2.483, 1.2, 0.9), (-0.2, 0.2)
    puppet.world.place_cup(cup)
    puppet.place(1.7, 0.9, 0.3)
    puppet.turn(*head)
    frame = frame_of(puppet.pixels(), head=head, base=Pose(1.7, 0.9, 0.3, known=True))
    _, green, red = frame.pixels().astype(int).transpose(2, 0, 1)
    rows, columns = np.nonzero(red > 3 * green + 30)
    ray = frame.view().ray(columns.mean(), rows.mean())
    assert math.dist(ray.at(math.dist(ray.origin, cup)), cup) < 0.003


def test_aim_centres_a_point_for_a_crooked_camera_on_the_rear_mount():
    head, mount = (
        load_description("xlerobot", {"mount": "rear"}).head,
        Mount((0.05, 0.02, 0.03), (2, 9, -6), 4),
    )
    assert on_head(head, HEAD_MOUNT, 0, 0).origin == pytest.approx((-0.092, 0.02, 1.1905))
    for point in ((0.3, 0.2, 0.85), (2, -2, 0), (0.5, 0, 1.4)):
        view = View(BENT, on_head(head, mount, *aim(head, mount, point)), 0)
        assert view.pixel(point) == pytest.approx((BENT.cx, BENT.cy), abs=0.5)


def test_a_frame_refuses_a_view_that_it_cannot_know():
    known = Pose(known=True)
    for frame, code in (
        (frame_of(BLANK), "pose.unknown"),
        (frame_of(BLANK, head=None, base=known), "reading.stale"),
        (frame_of(BLANK, "left", base=known), "reading.stale"),
        (frame_of(BLANK[:360], base=known), "camera.uncalibrated"),
    ):
        with pytest.raises(Refusal, match=code):
            frame.view()
    small, large = (frame_of(it, base=known).view().ray_at(0.1, 0.9) for it in (BLANK[::2, ::2], BLANK))
    assert small.direction == pytest.approx(large.direction)


def test_the_pose_at_an_exposure_lies_between_the_snapshots_around_it():
    robot, past = Lockstep(physics=False), Past()
    robot.enable()
    for time_s, pan, heading in ((1, 0.1, 3.1), (1.05, 0.2, -3.1), (1.1, 0.2, -3.1), (2, 0.5, -3.1)):
        pose = Pose(1, 1, heading, True, wheel_ticks=(round(heading), 0))
        past.add(replace(robot.snapshot(), time_s=time_s, head=HeadView(True, pan, 0), pose=pose))
    turning = past.at(1.0125)
    assert (turning.head[0], turning.base.heading) == pytest.approx((0.125, 3.1208), abs=1e-4)
    assert (turning.moving, past.at(1.07).moving) == ({"head", "base"}, set())
    assert [past.at(time_s) for time_s in (0.9, 1.5, 2.1)] == [None] * 3


HEAD = '[cameras.head]\nsource = "/dev/v4l/by-path/a"\n'
MARKER = "[[markers]]\nid = 1\nsize_m = 0.15\nposition_m = [0, 0, 1]\nfacing_deg = 0\n"


def loaded(folder, tables):
    files = {name: calibration(name) for name in ("head", "left")}
    files |= {"future": files["head"] | {"version": 2}, "servos": Rig(physics=False).calibration()}
    files["resized"] = files["head"] | {"width": 1280, "height": 960}
    for name, document in files.items():
        (folder / f"{name}.json").write_text(json.dumps(document))
    return load_config(
        write_config(folder, {"left": "l", "right": "r"}, folder / "servos.json", extra=tables)
    )


@pytest.mark.parametrize(
    ("tables", "why"),
    [
        ('[cameras.lefft]\nsource = "a"', "Did you mean `left`"),
        ('[cameras.head]\nsource = "0"', "is a number"),
        ('[cameras.head]\nsource = "rtsp://camera/1"', "not the address of an MJPEG stream"),
        ('[cameras.head]\nsource = "http://me:pass@camera/1"', "user or password"),
        ('[cameras.head]\nsource = "camera.local:8080/stream"', "Give http://"),
        (HEAD + "latency_ms = 300\ntimeout_s = 0.2", "no new picture could come"),
        (HEAD + 'calibration = "resized.json"', "far from the middle of 1280x960"),
        (HEAD + HEAD.replace("head", "left"), "the same source"),
        (HEAD + "widht = 640", "Did you mean `width`"),
        (HEAD + 'calibration = "left.json"', 'for the camera "left"'),
        (HEAD + 'calibration = "future.json"', "`version` is 2"),
        (HEAD + MARKER, "need `cameras.head.calibration`"),
        (HEAD + 'calibration = "head.json"\n' + MARKER * 2, "the id 1 twice"),
        (HEAD + 'calibration = "head.json"\n' + MARKER.replace("0.15", "150"), r"markers\[0\].size_m"),
    ],
)
def test_a_mistake_in_the_config_is_named(tmp_path, tables, why):
    with pytest.raises(SetupError, match=why):
        loaded(tmp_path, tables)


def test_a_camera_that_may_change_or_cannot_use_its_lens_gets_a_warning(tmp_path):
    assert not loaded(tmp_path, HEAD + 'calibration = "head.json"\nwidth = 320\nheight = 240').warnings
    tables = '[cameras.head]\nsource = "/dev/video0"\ncalibration = "head.json"\nheight = 360'
    unstable, misshapen = loaded(tmp_path, tables).warnings
    assert "by-path" in unstable and "asks for 640x360, and was calibrated at 640x480" in misshapen
