"""Where a camera points, on a robot whose zeros are off."""

import json
import math

import pytest

from robotd.common.errors import Refusal
from robotd.features.cameras.aiming import carried
from robotd.features.cameras.frame import Frame, Stance
from robotd.features.cameras.lens import HEAD_MOUNT, Intrinsics, Lens, Mount, on_head
from robotd.features.cameras.lens_file import encode_lens, load_lens
from robotd.features.cameras.skills import capture
from robotd.skills import readings
from sim.found import Found
from sim.harness.lockstep import Lockstep

PLAIN = Lens(Intrinsics.ideal(640, 480, 70), HEAD_MOUNT, 5.0)


def frame_of(camera, zeros):
    robot = Lockstep(
        physics=False, found=Found(zeros_off_deg=3), zeros=zeros, start_joints_deg={"head_motor_2": 0}
    )
    robot.run(0.02)
    lens, now = carried(PLAIN, robot.robot, camera), robot.snapshot()
    return Frame(camera, b"", 640, 480, 0, 0, Stance.of(now), lens, robot.robot.body), now


def test_a_level_head_looks_level_and_a_capture_has_lerobots_degrees():
    frame, now = frame_of("head", True)
    assert math.degrees(frame.robot_view().camera.angles()[1]) == pytest.approx(0, abs=0.5)
    seen = capture(frame)
    assert seen.head.positions[1] == pytest.approx(-20, abs=1)
    assert seen.joints["left"] == readings.joints(now, "left").positions[:5]


@pytest.mark.parametrize(("camera", "code"), [("head", "calibration.zero"), ("left", "calibration.roll")])
def test_a_camera_on_a_joint_with_no_zero_gives_pictures_but_no_pose(camera, code):
    frame, _ = frame_of(camera, False)
    assert capture(frame).optics is None
    with pytest.raises(Refusal) as refusal:
        frame.robot_view()
    assert refusal.value.code == code


@pytest.mark.parametrize("then_deg", [None, (4.0, 17.0)])
def test_a_mount_that_was_fitted_under_other_zeros_still_points_the_same_way(tmp_path, then_deg):
    robot = Lockstep(physics=False, found=Found(zeros_off_deg=10)).robot
    mount, path = Mount((0.05, 0.02, 0.01), (0.4, 19.0, -0.7), 3.0), tmp_path / "lens.json"
    path.write_bytes(encode_lens(Lens(PLAIN.intrinsics, mount, 0.5, True, then_deg), "head"))
    assert ("head_offsets_deg" in json.loads(path.read_text())) == bool(then_deg)
    lerobots = (0.3, 0.2)
    then = on_head(
        robot.body.head,
        mount,
        *(a + math.radians(b) for a, b in zip(lerobots, then_deg or (0, 0), strict=True)),
    )
    true = (a + b for a, b in zip(lerobots, robot.offsets_rad["head"], strict=True))
    now = on_head(robot.body.head, carried(load_lens(path, "head"), robot, "head").mount, *true)
    assert now.apply((1, 0.2, 0.1)) == pytest.approx(then.apply((1, 0.2, 0.1)))
