"""Robots whose zeros are off, from a call to the simulator's truth."""

import json
import math

import pytest

from robotd.cli.config_commands import check
from robotd.client.readings import readings
from robotd.envelope import messages as m
from sim import geometry
from sim.found import Found
from sim.harness.encoders import lerobot_deg
from sim.harness.files import write_config
from sim.harness.lockstep import Lockstep
from sim.harness.virtual import VirtualGateway, run

CROOKED = Found(seed=3, zeros_off_deg=25, residual_deg=0.1)
SHORT_PAN = Found(swept_deg={"left_arm_shoulder_pan": (-30, 120)})
SEAM = Found(seam=("left_arm_shoulder_lift",))
JOINTS = [link.joint for link in geometry.ARM[:5]]
RAISED = dict(zip(JOINTS, (0, -30, 20, 10, 0), strict=True))
START = {f"{arm}_arm_{joint}": angle for arm in ("left", "right") for joint, angle in RAISED.items()}


def robot_of(found, zeros):
    return Lockstep(physics=False, found=found, zeros=zeros, start_joints_deg=START)


def lerobots(robot, motor):
    """As LeRobot itself would read it."""
    entry, tick = robot.rig.calibration()[motor], robot.rig.truth()["servos"][motor]["position"]
    return lerobot_deg(entry, tick)


def true_tip(robot, arm):
    angles = robot.rig.truth()["joints_deg"]
    return geometry.to_arm_frame([math.radians(angles[f"{arm}_arm_{joint}"]) for joint in JOINTS])


def test_places_and_directions_are_true_and_joints_are_lerobots(tmp_path):
    robot, motors = (
        robot_of(CROOKED, True),
        [*(f"left_arm_{it}" for it in JOINTS), "head_motor_1", "head_motor_2"],
    )
    assert sum(abs(robot.rig.joint(motor).zero_error_deg) > 5 for motor in motors) >= 5

    async def main():
        async with VirtualGateway(robot, tmp_path) as gateway:
            reply = await gateway.call("move_arm", x=0.3, y=0.02, z=0.25, roll=10)
            assert reply["outcome"] == "reached" and f"{reply['doubt_mm']} mm further" in reply["detail"]
            assert math.dist(true_tip(robot, "left"), (0.3, 0.02, 0.25)) < 0.01
            assert (await gateway.call("move_head", pan=0, tilt=3))["outcome"] == "reached"
            truth = robot.rig.truth()["joints_deg"]
            assert [truth[it] for it in motors[4:]] == pytest.approx([10, 0, 3], abs=1.5)

            seen = readings(await gateway.call("observe"))
            assert [seen[f"{it}.pos"] for it in motors] == pytest.approx(
                [lerobots(robot, it) for it in motors], abs=0.2
            )
            goals = {joint: seen[f"left_arm_{joint}.pos"] - 4 for joint in JOINTS}
            assert (await gateway.call("move_arm_joints", joints=goals))["outcome"] == "reached"
            assert [lerobots(robot, it) for it in motors[:5]] == pytest.approx(list(goals.values()), abs=1.5)

            action = {f"{it}.pos": seen[f"{it}.pos"] + 2 for it in motors}
            for _ in range(12):
                reply = await gateway.call("apply_action", action=action)
                robot.run(0.08)
                gateway.link.publish()
            assert reply["applied"] == pytest.approx(action, abs=0.01)
            assert [lerobots(robot, it) for it in motors] == pytest.approx(list(action.values()), abs=2)

            entry = robot.rig.calibration()[motors[0]]
            end_deg = (entry["range_max"] - entry["range_min"]) * 180 / 4095
            refusal = await gateway.call("move_arm_joints", joints={"shoulder_pan": 170})
            low, high = map(float, refusal["detail"].split("range of ")[1].split(". ")[0].split(" to "))
            assert max(-low, high) == pytest.approx(end_deg, abs=0.2)

    run(main())


@pytest.mark.parametrize(("found", "code"), [(SHORT_PAN, "calibration.zero"), (SEAM, "calibration.seam")])
def test_the_gateway_and_control_deny_a_doubtful_limb_and_the_rest_works(tmp_path, found, code):
    robot = robot_of(found, False)

    async def main():
        async with VirtualGateway(robot, tmp_path) as gateway:
            for skill, arguments in (
                ("move_arm", {"x": 0.3, "y": 0, "z": 0.2}),
                ("move_arm_joints", {"joints": {"wrist_flex": 0}}),
                ("apply_action", {"action": {"left_arm_wrist_flex.pos": 0}}),
            ):
                reply = await gateway.call(skill, gateway.operator, **arguments)
                assert (reply["outcome"], reply["code"]) == ("denied", code)
            assert "straight and level" in (await gateway.call("move_head", pan=0, tilt=0))["detail"]
            seen = await gateway.call("observe")
            assert seen["denied"].keys() == {"left_arm", "head"} and seen["arms"]["left"]["doubt_mm"] > 150
            assert (await gateway.call("set_gripper", position=30))["outcome"] == "reached"
            assert (await gateway.call("move_arm", arm="right", x=0.28, y=-0.05, z=0.3))[
                "outcome"
            ] == "reached"

    run(main())
    here = robot.snapshot().arms["left"].reference_rad[:5]
    for motion in (m.ArmPath("left", (here, here), (0, 1)), m.Follow("left_arm")):
        assert robot.wait(robot.start(motion)).code == code
    assert robot.wait(robot.start(m.HeadMove(0, 0, 1))).code == "calibration.zero"
    assert robot.wait(robot.start(m.Limp("left_arm"), timeout_s=0.1)).outcome == "timeout"
    robot.estop()
    robot.run(0.3)
    truth = robot.rig.truth()
    assert [truth["joints_deg"][f"left_arm_{it}"] for it in JOINTS] == pytest.approx(
        list(RAISED.values()), abs=2
    )
    assert truth["servos"]["left_arm_shoulder_lift"]["torque_on"]


def test_a_roll_saved_as_a_full_turn_denies_only_what_needs_it():
    robot = robot_of(Found(zeros_off_deg=0), False)
    robot.enable()
    refused = robot.do("arm_to_point", "left", 0.3, 0, 0.25, roll_deg=0)
    assert refused.code == "calibration.roll" and "robotd calibrate arm left" in refused.detail
    assert robot.plan("arm_to_joints", "left", {"wrist_roll": 40})
    assert robot.do("arm_to_point", "left", 0.3, 0, 0.25).outcome == "reached"
    seen = robot.snapshot().arms["left"]
    assert not seen.roll_known and math.dist(true_tip(robot, "left"), (0.3, 0, 0.25)) < seen.doubt_m < 0.07


def test_a_gripper_with_long_travel_opens_and_grips_within_its_force():
    found = Found(long_grippers=("gripper",))
    robot = Lockstep("so101", physics=False, found=found, start_joints_deg=RAISED)
    robot.enable()
    assert robot.do("gripper_to", "left", 90).outcome == "reached"
    seen = robot.snapshot().arms["left"]
    assert math.degrees(seen.joints_rad[5]) == pytest.approx(
        robot.rig.truth()["joints_deg"]["gripper"], abs=5
    )
    assert seen.gripper_percent == pytest.approx(90, abs=2)
    robot.rig.inject("hard_stop", motor="gripper", min_deg=60)
    assert robot.do("grasp", "left", 15).grip == "held"
    robot.run(0.3)
    # With no friction to lose it in, through a pinion that parts the fingers by 75 mm in 290 degrees.
    torque_nm = abs(robot.rig.truth()["servos"]["gripper"]["duty"]) * 2.94
    assert 5 < torque_nm / (0.075 / math.radians(290)) < 25.5
    assert robot.do("gripper_to", "left", 100, release=True).outcome == "reached"


def checked(tmp_path, found, zeros):
    layout = found.layout("xlerobot")
    path = tmp_path / "calibration.json"
    path.write_text(json.dumps({joint.name: joint.calibration() for joint in layout.joints}))
    config = write_config(tmp_path, {"left": "l", "right": "r"}, path, layout=layout, zeros=zeros)
    return check.__wrapped__(config)


def test_check_fails_on_the_seam_even_with_measured_zeros(tmp_path, capsys):
    assert checked(tmp_path, SEAM, True) == 2
    said = capsys.readouterr().err
    assert "left_arm_shoulder_lift was swept across" in said and "the left arm may not move" in said


def test_check_states_the_doubt_in_millimetres(tmp_path, capsys):
    assert checked(tmp_path, SHORT_PAN, True) == 0
    assert "the left gripper may be 5 mm from" in capsys.readouterr().out
