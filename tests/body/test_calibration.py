import json
import math

import pytest

from robotd.body.calibration import MotorCalibration, scale_for
from robotd.body.calibration_file import calibration_warnings, load_calibration
from robotd.body.description import BUILT_IN, Motor
from robotd.body.description_file import load_description
from robotd.common.errors import SetupError

ROBOT = load_description("xlerobot")
ENTRY = {"drive_mode": 0, "homing_offset": -436, "range_min": 800, "range_max": 3301}


def entries(robot=ROBOT, prefix="", strip=False):
    motors = [motor for motor in robot.motors if motor.name.startswith(prefix)]
    return {m.name.removeprefix(prefix if strip else ""): {"id": m.id, **ENTRY} for m in motors}


def save(tmp_path, document, name="calibration"):
    path = tmp_path / f"{name}.json"
    path.write_text(json.dumps(document))
    return path


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_whole_robots_file_loads_as_it_is(tmp_path, name):
    robot = load_description(name)
    found = load_calibration(save(tmp_path, entries(robot)), robot)
    assert found == {motor.name: MotorCalibration(motor.id, 0, -436, 800, 3301) for motor in robot.motors}


@pytest.mark.parametrize("strip", [True, False])
def test_one_file_per_part_with_or_without_prefixes_and_wheels(tmp_path, strip):
    parts = {
        side: save(tmp_path, entries(prefix=f"{side}_arm_", strip=strip), side) for side in ("left", "right")
    }
    parts["head"] = save(tmp_path, entries(prefix="head_"), "head")
    whole = load_calibration(save(tmp_path, entries()), ROBOT)
    no_wheels = save(tmp_path, {name: entry for name, entry in entries().items() if "wheel" not in name})
    assert load_calibration(parts, ROBOT) == load_calibration(no_wheels, ROBOT)
    assert len(load_calibration(parts, ROBOT)) == 14
    assert load_calibration(parts | {"base": save(tmp_path, entries(prefix="base_"))}, ROBOT) == whole


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"id": 4}, 'has id 4, but on xlerobot it is id 3 of bus "right"'),
        ({"range_min": 3301}, "both 3301"),
        ({"range_min": 3400}, "range_min 3400 above range_max 3301"),
        ({"range_min": -1}, "range_min -1, outside 0-4095"),
        ({"range_max": 4096}, "range_max 4096, outside 0-4095"),
        ({"homing_offset": -2048}, "homing_offset -2048"),
        ({"drive_mode": 2}, "drive_mode 2"),
        ({"drive_mode": True}, "drive_mode` is true. Expected a whole number"),
        ({"range_min": "800"}, 'range_min` is "800"'),
        ({"range_mn": 800}, "Did you mean `range_min`"),
    ],
)
def test_a_bad_entry_names_the_file_and_the_joint(tmp_path, change, message):
    document = entries()
    document["right_arm_elbow_flex"] |= change
    with pytest.raises(SetupError, match=f"calibration.json.*right_arm_elbow_flex.*{message}"):
        load_calibration(save(tmp_path, document), ROBOT)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (entries(load_description("so101-dual")), "no entry for head_motor_1, head_motor_2"),
        (entries(load_description("so101")), "`shoulder_pan` is not a motor.*single arms"),
        (entries(load_description("xlerobot-omni")), "base_left_wheel has id 7.*Check `robot`"),
        ({"homing_offset": [1], "drive_mode": [0], "motor_names": ["gripper"]}, "old format"),
        ([], "Expected a table"),
    ],
)
def test_the_wrong_file_is_recognised(tmp_path, document, message):
    with pytest.raises(SetupError, match=message):
        load_calibration(save(tmp_path, document), ROBOT)


def test_faults_in_a_table_of_parts(tmp_path):
    left = save(tmp_path, entries(prefix="left_arm_"), "left")
    twice = save(tmp_path, entries(prefix="left_arm_") | {"gripper": {"id": 6, **ENTRY}})
    for parts, message in [
        ({"lefty": left}, "Did you mean `left`"),
        ({"left": left}, "`calibration.right` is missing"),
        ({"left": left, "right": left}, "`left_arm_shoulder_pan` is not a motor"),
        ({"left": twice}, "left_arm_gripper is given twice"),
    ]:
        with pytest.raises(SetupError, match=message):
            load_calibration(parts, ROBOT)


@pytest.mark.parametrize("role", ["joint", "head"])
@pytest.mark.parametrize("drive_mode", [0, 1])
@pytest.mark.parametrize("sign", [1, -1])
def test_angles_are_lerobots_degrees_times_the_sign(role, drive_mode, sign):
    scale = scale_for(Motor("m", "main", 1, role, sign), MotorCalibration(1, drive_mode, 500, 800, 3301))
    assert (scale.min_tick, scale.max_tick) == (800, 3301)
    for tick in range(0, 4096, 7):
        assert math.degrees(scale.to_rad(tick)) == pytest.approx(sign * (tick - 2050.5) * 360 / 4095)
        assert scale.to_tick(scale.to_rad(tick)) == tick


@pytest.mark.parametrize(
    ("drive_mode", "shut", "wide", "quarter"), [(0, 2000, 3200, 2300), (1, 3200, 2000, 2900)]
)
def test_a_gripper_is_shut_at_zero_percent_and_minus_ten_degrees(drive_mode, shut, wide, quarter):
    scale = scale_for(Motor("g", "main", 6, "gripper", 1), MotorCalibration(6, drive_mode, 0, 2000, 3200))
    assert math.degrees(scale.to_rad(shut)) == pytest.approx(-10)
    assert math.degrees(scale.to_rad(wide)) == pytest.approx(-10 + 1200 * 360 / 4095)
    ticks = [scale.to_tick(scale.from_percent(percent)) for percent in (-5, 0, 25, 100, 105)]
    assert ticks == [shut, shut, quarter, wide, wide]
    assert [scale.to_percent(rad) for rad in (-1, scale.to_rad(quarter), 3)] == pytest.approx([0, 25, 100])


def test_drive_mode_on_a_joint_is_a_warning_until_its_sign_is_set(tmp_path):
    document = entries()
    document["left_arm_gripper"]["drive_mode"] = document["left_arm_wrist_flex"]["drive_mode"] = 1
    calibration = load_calibration(save(tmp_path, document), ROBOT)
    (warning,) = calibration_warnings(calibration, ROBOT)
    assert "signs = { left_arm_wrist_flex = -1 }" in warning
    signed = load_description("xlerobot", {"signs": {"left_arm_wrist_flex": -1}})
    assert calibration_warnings(calibration, signed) == []
