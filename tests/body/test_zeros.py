import json
import math

import pytest
from msgspec.structs import replace

from campaigns import arm_ranges
from robotd.body.calibration import MotorCalibration, scale_for, to_degrees
from robotd.body.description import Motor
from robotd.body.description_file import load_description
from robotd.body.so101 import JOINTS
from robotd.body.zeros import Zero, faults, shifted, zero_at, zeros_of
from robotd.body.zeros_file import load_zeros, save_zeros
from robotd.common.errors import SetupError

ROBOT = load_description("xlerobot")
FULL_DEG = {"pan": 240, "lift": 208, "elbow_flex": 194, "wrist_flex": 205, "gripper": 130}
PAN, ROLL, TILT = "left_arm_shoulder_pan", "left_arm_wrist_roll", "head_motor_2"
LEVEL = {"head_motor_1": Zero(2000, 5, "held by hand"), TILT: Zero(1800, 5, "held by hand")}


def swept(degrees, middle=2070):
    half = round(degrees * 4095 / 720)
    return middle - half, middle + half


def calibration(**ranges):
    found = {}
    for motor in ROBOT.motors:
        full = next((swept(span) for end, span in FULL_DEG.items() if motor.name.endswith(end)), (0, 4095))
        usual = swept(126) if motor.role == "head" else full
        found[motor.name] = MotorCalibration(motor.id, 0, 300, *ranges.get(motor.name, usual))
    return found


@pytest.mark.parametrize(
    ("motor", "ticks", "limb", "code", "words"),
    [
        (
            PAN,
            swept(150),
            "left_arm",
            "zero",
            "150 degrees, not about 239.*45 degrees off.*calibrate arm left",
        ),
        (PAN, swept(216), "left_arm", "zero", "calibrate arm left"),
        (PAN, swept(3), "left_arm", "unswept", "only 3 degrees.*robotd setup"),
        ("right_arm_shoulder_lift", (0, 4095), "right_arm", "seam", "robotd setup"),
        ("right_arm_elbow_flex", (35, 4050), "right_arm", "seam", "ticks 35 to 4050"),
        ("left_arm_shoulder_lift", (1730, 4095), "left_arm", "seam", "seam"),
        ("left_arm_wrist_flex", (0, 2330), "left_arm", "seam", "seam"),
        ("left_arm_gripper", (0, 4095), "left_gripper", "seam", "seam"),
        ("left_arm_gripper", swept(60), "left_gripper", "unswept", "only 60 degrees"),
        ("head_motor_1", (0, 4095), "head", "seam", "seam"),
    ],
)
def test_a_bad_sweep_names_its_joint_and_the_fix(motor, ticks, limb, code, words):
    (fault,) = faults(ROBOT, calibration(**{motor: ticks}), LEVEL)
    assert fault[:3] == (limb, motor, f"calibration.{code}")
    with pytest.raises(SetupError, match=f"{motor}.*{words}"):
        raise SetupError(fault.detail)


@pytest.mark.parametrize(
    ("motor", "degrees"),
    [(PAN, 220), (PAN, 245), ("left_arm_shoulder_lift", 225), (ROLL, 180), ("left_arm_gripper", 290)],
)
def test_a_sweep_that_real_arms_give_is_no_fault(motor, degrees):
    assert faults(ROBOT, calibration(**{motor: swept(degrees)}), LEVEL) == []


def test_the_doubt_holds_the_error_of_a_sweep_that_stops_short_at_one_end():
    for short_deg in range(0, 200, 7):
        low, high = swept(239)
        ranges = calibration(**{PAN: (low, high - round(short_deg * 4095 / 360))})
        zero = zeros_of(ROBOT, ranges, {})[PAN]
        error_deg = abs(zero.tick - 2070) * 360 / 4095
        assert error_deg <= zero.doubt_deg + 0.05 <= error_deg + 2.6


def test_a_roll_has_a_zero_only_if_it_was_swept_from_stop_to_stop():
    doubts = [
        zeros_of(ROBOT, calibration(**{ROLL: it}), {})[ROLL].doubt_deg
        for it in (swept(337), swept(180), (0, 4092))
    ]
    assert doubts[0] < 10 < doubts[1] < doubts[2] == 180


def test_a_measured_zero_cures_a_short_sweep_but_not_the_seam():
    measured = LEVEL | {PAN: Zero(1600, 1, "touches")}
    assert faults(ROBOT, calibration(**{PAN: swept(150)}), measured) == []
    assert faults(ROBOT, calibration(**{PAN: (0, 4095)}), measured)[0].code == "calibration.seam"
    (rough,) = faults(ROBOT, calibration(), LEVEL | {PAN: Zero(1600, 10.5, "touches")})
    assert "measured only roughly" in rough.detail


def test_a_head_must_have_been_held_level():
    imported = faults(ROBOT, calibration(), {})
    assert [fault.motor for fault in imported] == list(LEVEL) and "straight and level" in imported[0].detail
    as_first_set_up = calibration(head_motor_1=swept(160, 2047), head_motor_2=swept(80, 2047))
    assert faults(ROBOT, as_first_set_up, {}) == []


@pytest.mark.parametrize("sign", [1, -1])
def test_a_zero_moves_the_true_angle_and_leaves_lerobots(sign):
    motor, entry = Motor("pan", "left", 1, "joint", sign), MotorCalibration(1, 0, 0, 1000, 3000)
    scale = scale_for(motor, entry, zero_at(motor, 2500, 0.3, 1, "touches").tick)
    assert scale.to_rad(2500) == pytest.approx(0.3)
    assert to_degrees([scale.to_rad(2500)], [scale.offset_rad]) == pytest.approx([sign * 500 * 360 / 4095])
    assert scale_for(motor, entry, shifted(motor, entry, 0.2, 1, "touches").tick).offset_rad == pytest.approx(
        0.2
    )


@pytest.mark.parametrize("drive_mode", [0, 1])
def test_a_gripper_with_long_travel_has_a_jaws_angles_and_lerobots_percent(drive_mode):
    low, high = swept(290)
    scale = scale_for(Motor("gripper", "left", 6, "gripper"), MotorCalibration(6, drive_mode, 0, low, high))
    assert [math.degrees(scale.from_percent(it)) for it in (0, 100)] == pytest.approx([-10, 120], abs=0.1)
    assert scale.to_percent(scale.to_rad(low + (high - low) / 4)) == pytest.approx(75 if drive_mode else 25)


def test_saving_keeps_the_other_joints(tmp_path):
    path, pan = tmp_path / "zeros.json", Zero(1987.25, 1.5, "head camera", 0.5)
    assert load_zeros(path, ROBOT, calibration()) == ({}, [])
    save_zeros(path, LEVEL, calibration())
    save_zeros(path, {PAN: pan}, calibration())
    assert load_zeros(path, ROBOT, calibration()) == (LEVEL | {PAN: pan}, [])


@pytest.mark.parametrize("change", [{"homing_offset": 301}, {"range_min": 900}, {"range_max": 3000}])
def test_a_new_lerobot_calibration_never_pairs_with_an_old_zero(tmp_path, change):
    path, old = tmp_path / "zeros.json", calibration()
    save_zeros(path, LEVEL | {PAN: Zero(2000, 1, "touches")}, old)
    new = old | {PAN: replace(old[PAN], **change)}
    zeros, (warning,) = load_zeros(path, ROBOT, new)
    assert zeros == LEVEL and PAN in warning and "robotd calibrate arm" in warning
    save_zeros(path, {}, new)
    assert load_zeros(path, ROBOT, new) == (LEVEL, [])


def test_what_could_not_be_loaded_is_not_saved(tmp_path):
    path = tmp_path / "zeros.json"
    save_zeros(path, LEVEL, calibration())
    with pytest.raises(SetupError, match="not credible"):
        save_zeros(path, {PAN: Zero(math.nan, 1, "touches")}, calibration())
    assert load_zeros(path, ROBOT, calibration())[0] == LEVEL
    with pytest.raises(SetupError, match="cannot be written"):
        save_zeros(tmp_path / "absent" / "zeros.json", LEVEL, calibration())


@pytest.mark.parametrize(
    ("old", "new"), [('"version": 1', '"version": 2'), ("5.0", "-5.0"), ("tick", "tock")]
)
def test_a_damaged_or_newer_file_is_refused(tmp_path, old, new):
    path = tmp_path / "zeros.json"
    save_zeros(path, LEVEL, calibration())
    path.write_text(json.dumps(json.loads(path.read_text())).replace(old, new))
    with pytest.raises(SetupError, match=r"zeros\.json"):
        load_zeros(path, ROBOT, calibration())


def test_the_campaign_passes_a_right_verdict_and_catches_a_wrong_one(monkeypatch):
    full = dict(zip(JOINTS, map(swept, (238, 207, 195, 204, 338, 131)), strict=True))
    seam = full | {"elbow_flex": (0, 4095)}
    assert [bool(it.faults) for it in map(arm_ranges.judge, (full, seam)) if not it.wrong] == [False, True]
    monkeypatch.setattr(arm_ranges, "faults", lambda *_: [])
    assert arm_ranges.judge(seam).wrong == ["elbow_flex meets the seam unnoticed"]
