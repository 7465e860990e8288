import math
from importlib.resources import files

import msgspec
import pytest

from robotd.body.description import BUILT_IN, Description
from robotd.body.description_file import load_description
from robotd.body.so101 import JOINTS
from robotd.common.errors import SetupError


def arm(prefix, bus):
    return [(prefix + joint, bus, index + 1) for index, joint in enumerate(JOINTS)]


def omni(bus):
    return [(f"base_{side}_wheel", bus, 7 + index) for index, side in enumerate(["left", "back", "right"])]


ARMS = arm("left_arm_", "left") + arm("right_arm_", "right")
HEAD = [("head_motor_1", "left", 7), ("head_motor_2", "left", 8)]
LAYOUTS = {
    "xlerobot": [*ARMS, *HEAD, ("base_left_wheel", "right", 9), ("base_right_wheel", "right", 10)],
    "xlerobot-0.4": [*ARMS, *HEAD, ("base_left_wheel", "right", 9), ("base_right_wheel", "right", 10)],
    "xlerobot-omni": ARMS + HEAD + omni("right"),
    "lekiwi": arm("arm_", "main") + omni("main"),
    "so101": arm("", "main"),
    "so101-dual": ARMS,
}


def edited(tmp_path, old, new, robot="xlerobot"):
    text = files("robotd.body").joinpath(f"robots/{robot}.toml").read_text()
    assert old in text
    (tmp_path / "mine.toml").write_text(text.replace(old, new, 1))
    return load_description("mine.toml", {}, tmp_path)


@pytest.mark.parametrize("name", BUILT_IN)
def test_built_ins_have_lerobots_names_and_ids_and_cross_a_pipe(name):
    robot = load_description(name)
    assert robot.name == name
    assert [(motor.name, motor.bus, motor.id) for motor in robot.motors] == LAYOUTS[name]
    for motor in robot.motors:
        assert motor.role == next((w for w in ("gripper", "head", "wheel") if w in motor.name), "joint")
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(robot), type=Description) == robot


def test_the_two_xlerobots_differ_only_in_their_wheels():
    for overrides in ({}, {"mount": "rear"}):
        a, b = load_description("xlerobot", overrides), load_description("xlerobot-omni", overrides)
        assert (a.arms, a.head, a.boxes, a.posts) == (b.arms, b.head, b.boxes, b.posts)


def test_front_is_the_default_and_rear_moves_the_mast_with_the_arms():
    front, rear = load_description("xlerobot"), load_description("xlerobot", {"mount": "rear"})
    assert front == load_description("xlerobot", {"mount": "front"})
    assert front.buses == ("left", "right")
    assert (front.arms["right"].mount_m, front.posts[0].a_m[0]) == ((0.065, -0.133, 0.76), 0.022)
    assert (rear.arms["right"].mount_m, rear.posts[0].a_m[0]) == ((-0.135, -0.133, 0.76), -0.178)


def test_overrides_apply_on_top_of_a_mount():
    arms = {"left": {"mount_yaw_deg": 90}, "right": {"mount_m": [0, -0.1, 0.8]}}
    robot = load_description(
        "xlerobot", {"mount": "rear", "arms": arms, "axle_x_m": -0.15, "signs": {"left_arm_elbow_flex": -1}}
    )
    assert (robot.arms["left"].mount_m[0], robot.arms["left"].mount_yaw_rad) == (-0.135, math.pi / 2)
    assert robot.arms["right"].mount_m == (0, -0.1, 0.8)
    assert robot.base.axle_x_m == -0.15
    assert [m.name for m in robot.motors if m.sign < 0] == ["left_arm_elbow_flex", "base_left_wheel"]


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("xlerobto", {}, "Did you mean `xlerobot`"),
        ("absent.toml", {}, "absent.toml does not exist"),
        ("xlerobot", {"track": 0.3}, "`body.track`. Did you mean `track_m`"),
        ("xlerobot", {"track_m": 450}, "`body.track_m` is 450"),
        ("xlerobot", {"mount": "back"}, "front, rear"),
        ("xlerobot", {"arms": {"lfet": {}}}, "`body.arms.lfet` is not an arm"),
        ("xlerobot", {"signs": {"base_left_wheel": 0}}, "base_left_wheel` is 0. Expected -1 or 1"),
        ("xlerobot", {"signs": {"base_left_wheel": True}}, "base_left_wheel` is true"),
        ("xlerobot", {"signs": {"left_wheel": 1}}, "Did you mean `base_left_wheel`"),
        ("xlerobot", {"signs": {"left_arm_gripper": -1}}, "drive_mode"),
        ("xlerobot-omni", {"track_m": 0.3}, "omni wheels"),
        ("so101", {"axle_x_m": 0}, "no wheels"),
    ],
)
def test_a_bad_name_or_override_is_explained(name, overrides, message):
    with pytest.raises(SetupError, match=message):
        load_description(name, overrides)


def test_an_owners_file_can_renumber_and_reverse_motors(tmp_path):
    extra = 'bus = "main"\nids = [11, 12, 13, 14, 15, 16]\nsigns = [1, -1, 1, 1, 1]'
    robot = edited(tmp_path, 'bus = "main"', extra, "so101")
    assert [motor.id * motor.sign for motor in robot.motors] == [11, -12, 13, 14, 15, 16]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 2", "`version` is 2. Expected 1"),
        ("version = 1", "", "`version` is missing"),
        ("id = 9", "id = 6", 'right_arm_gripper and base_left_wheel both have id 6 on bus "right"'),
        ("id = 9", "id = 254", r"base.motors\[0\].id` is 254"),
        ('"right_arm_"', '"left_arm_"', "two motors are named left_arm_shoulder_pan"),
        ('"right_arm_"', '"Right arm "', "cannot name"),
        ("[arms.left]", "[arms.base]", "another limb"),
        ("track_m = 0.45", "", "add `base.track_m`"),
        ("track_m = 0.45", "track_m = 0.45\nomni_radius_m = 0.1", "remove `base.omni_radius_m`"),
        ('{ name = "base_right_wheel", id = 10 },', "", "lists 1 wheels"),
        ("[-90, 90]", "[90, -90]", "pan_limits_deg"),
        ("0.2295, 0.775]", "0.2295, -1]", 'box "cart"'),
        ('"cart"', '"\\u001b[2J"', r"\\x1b\[2J"),
    ],
)
def test_a_bad_description_is_explained(tmp_path, old, new, message):
    with pytest.raises(SetupError, match=f"mine.toml.*{message}"):
        edited(tmp_path, old, new)


def test_omniwheels_that_cannot_steer_and_a_robot_with_no_motors_are_refused(tmp_path):
    with pytest.raises(SetupError, match="too alike"):
        edited(tmp_path, "[150, -90, 30]", "[150, 30, 30]", "lekiwi")
    with pytest.raises(SetupError, match="no motors"):
        edited(tmp_path, '[arms.left]\nbus = "main"\nmount_m = [0, 0, 0]', "", "so101")
