"""Each base goes where it is sent, in the physics, and one whose wheels are not stated only creeps."""

import json
import math

import pytest
from msgspec.structs import replace

from robotd.body.description import BUILT_IN
from robotd.body.description_file import load_description
from robotd.config.load import load_config
from robotd.envelope import messages as m
from robotd.envelope.robot import Robot
from robotd.envelope.route import CREEP_MPS, CREEP_RADPS
from robotd.motion.planner import Planner
from sim.found import Found
from sim.harness.files import write_config
from sim.harness.lockstep import Lockstep
from sim.layouts import LAYOUTS


def enabled(name, **world):
    robot = Lockstep(name, **world)
    assert robot.enable().outcome == "reached"
    return robot


def drive(robot, twist, seconds):
    """Returns how far the base truly went, and by how much odometry differs from that."""
    for _ in range(round(seconds / 0.1)):
        robot.begin("drive_velocity", *twist, False)
        robot.run(0.1)
    robot.run(1.2)
    base, pose = robot.rig.truth()["base"], robot.state.pose
    assert base["tilt_deg"] < 1
    went = (base["x"] - 1, base["y"] - 1, base["heading"])
    return went, (pose.x - base["x"], pose.y - base["y"], pose.heading - base["heading"])


@pytest.mark.parametrize("name", [name for name in BUILT_IN if LAYOUTS[name].wheels])
def test_each_description_agrees_with_its_simulated_robot(name):
    body, layout = load_description(name), LAYOUTS[name]
    assert [arm.mount_m for arm in body.arms.values()] == [pytest.approx(arm.mount_m) for arm in layout.arms]
    assert (body.base.wheel_radius_m, body.base.axle_x_m) == (layout.wheel_radius_m, layout.axle_x_m)
    assert body.base.kind == "omni" or body.base.track_m == layout.track_m
    if body.head:
        assert (body.head.mount_m, body.head.tilt_axis_m) == (layout.head.pan_m, layout.head.tilt_m)
        assert body.head.camera_m == layout.head.camera_m


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["lekiwi", "xlerobot-omni"])
@pytest.mark.parametrize("twist", [(0.2, 0, 0), (0, 0.2, 0), (0, 0, 0.6)], ids=["ahead", "left", "turn"])
def test_omniwheels_drive_slide_and_turn_truly(name, twist):
    went, off = drive(enabled(name), twist, 2)
    for asked, distance, error in zip(twist, went, off, strict=True):
        assert distance == pytest.approx(2 * asked, rel=0.2, abs=0.03)  # the wheels' servos lag unequally
        assert abs(error) < 0.004


@pytest.mark.heavy
def test_five_inch_wheels_on_a_leading_axle_arrive_where_they_are_sent():
    robot = enabled("xlerobot-0.4")
    assert robot.do("drive_to", 1.5, 1.2, 1.0).outcome == "reached"
    base = robot.rig.truth()["base"]
    assert (base["x"], base["y"], base["heading"]) == pytest.approx((1.5, 1.2, 1.0), abs=0.025)


@pytest.mark.parametrize("physics", [False, True])
def test_an_arm_whose_base_faces_outward_reaches_that_way(physics):
    found = Found(exact=True, mount_yaw_deg={"left": 90, "right": -90})
    robot = enabled("xlerobot-0.4", found=found, physics=physics)
    assert robot.config.description.arms == load_description("xlerobot-0.4", {"mount": "outward"}).arms
    assert robot.do("arm_to_point", "left", 0.25, 0, 0.15).outcome == "reached"
    arm = robot.rig.truth()["arms"]["left"]
    assert arm["gripper_m"] == pytest.approx((0.25, 0, 0.15), abs=0.01)
    assert arm["gripper_floor_m"] == pytest.approx((1.09, 1.36, 0.925), abs=0.012)


@pytest.mark.parametrize(
    ("robot", "body", "unstated"),
    [
        ("xlerobot", {}, ("wheel_radius_m", "track_m")),
        ("xlerobot", {"track_m": 0.45}, ("wheel_radius_m",)),
        ("xlerobot", {"track_m": 0.45, "wheel_radius_m": 0.05}, ()),
        ("xlerobot-0.4", {}, ()),
        ("xlerobot-omni", {}, ()),
    ],
)
def test_which_wheels_must_be_stated(robot, body, unstated):
    assert load_description(robot, body).base.unstated == unstated


def test_wheels_that_were_never_stated_only_creep_and_say_what_to_add():
    robot = Lockstep(physics=False)
    config = replace(robot.config, description=load_description("xlerobot", {"track_m": 0.45}))
    robot.robot, robot.planner = Robot(config), Planner(config)
    robot.restart()
    assert robot.enable().outcome == "reached"
    for plan, key in (
        (robot.plan("drive_to", 2, 1), "speed"),
        (robot.plan("drive_velocity", 0.2, 0, 0, False), "vx"),
    ):
        assert plan.clamped[key].applied == CREEP_MPS
        assert "add `wheel_radius_m` under [body]" in plan.clamped[key].limit
    assert robot.plan("drive_velocity", 0, 0, 1, False).clamped["omega"].applied == CREEP_RADPS
    for _ in range(10):  # past the planner
        robot.start(m.DriveVelocity(0.2, 0.0, 0.0))
        robot.run(0.1)
    assert robot.rig.truth()["base"]["speed_mps"] == pytest.approx(CREEP_MPS, abs=0.01)
    assert math.isclose(robot.snapshot().base.top_speed_mps, CREEP_MPS)


def test_the_config_warns_until_both_figures_are_stated(tmp_path):
    (tmp_path / "servos.json").write_text(json.dumps(LAYOUTS["xlerobot"].calibration()))
    path = write_config(tmp_path, {"left": "l", "right": "r"}, tmp_path / "servos.json")
    assert not load_config(path).warnings
    path.write_text(path.read_text().replace("track_m = 0.45", ""))
    (warning,) = load_config(path).warnings
    assert "only creeps" in warning and "add `track_m` under [body]" in warning


def test_an_arm_at_rest_slows_the_base_and_is_named_until_it_is_folded():
    robot = enabled("lekiwi", physics=False, found=Found())
    resting = robot.plan("drive_to", 2, 1, None, 1).clamped["speed"]
    assert robot.do("arm_to_joints", "left", {"wrist_flex": -85}).outcome == "reached"
    folded = robot.plan("drive_to", 2, 1, None, 1).clamped["speed"]
    assert folded.applied > 2 * resting.applied
    assert ("fold it" in resting.limit, "fold it" in folded.limit) == (True, False)
