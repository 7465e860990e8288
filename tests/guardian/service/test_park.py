"""`robotd park`, judged by what the simulator's arms do when they lose their torque."""

import json
import math
from types import SimpleNamespace

import pytest

from robotd.body import kinematics
from robotd.cli import park
from robotd.common.errors import Refusal
from sim.found import Found
from sim.harness.daemon import running
from sim.harness.files import capsule
from tests.guardian.service.rigs import robotd
from tests.guardian.stopping.rigs import TORQUE, enabled

pytestmark = pytest.mark.realtime


def refusal(robot, arm, joints):
    try:
        robot.plan("arm_to_joints", arm, joints)
    except Refusal as refused:
        return refused
    return SimpleNamespace(code=None)


def fall_m(pose_deg):
    robot = enabled("so101", physics=True, found=Found())
    assert robot.do("arm_to_point", "left", 0.38, 0.0, 0.22).outcome == "reached"
    if pose_deg:
        client = SimpleNamespace(dry_run=lambda _, arm, joints: refusal(robot, arm, joints))
        pose = {joint: park._nearest(client, "left", joint, angle) for joint, angle in pose_deg.items()}
        assert robot.do("arm_to_joints", "left", pose).outcome == "reached"
    motors = robot.robot.body.arms["left"].motors

    def tip():
        return kinematics.tip([math.radians(robot.rig.truth()["joints_deg"][motor]) for motor in motors])

    before = tip()
    for motor in motors:
        robot.rig.inject("write_register", motor=motor, address=TORQUE, value=0)
    robot.rig.advance(2.0)
    return math.dist(before, tip())


def test_a_folded_arm_barely_moves_when_it_goes_limp():
    folded_m, reaching_m = fall_m(park._FOLDED_DEG), fall_m(None)
    print(f"folded {folded_m * 1000:.1f} mm, reaching {reaching_m * 1000:.0f} mm")
    assert folded_m < 0.02
    assert reaching_m > 0.1


def test_parking_says_what_prevents_it_then_folds_and_disables(tmp_path):
    narrow = capsule(workspace_m=((0.2, 0.47), (-0.35, 0.35), (0, 0.5)))
    extra = "[floors]\nmin_joint_margin_deg = 3"
    with running(tmp_path, {"physics": False}, ceiling=narrow, extra=extra) as daemon:
        robot, command = daemon.client, ("park", "--config", daemon.config_path)
        for arm in ("left", "right"):
            robot.move_arm(0.25, 0.0, 0.25, arm=arm).check()
        status, said = robotd(*command)
        assert status == 1
        assert all(part in said for part in ("left arm is not folded", "grant.workspace", "needs a grant"))

        (tmp_path / "ceiling.json").write_text(json.dumps(capsule()))
        assert robotd("reload", "--config", daemon.config_path)[0] == 0
        robot.set_gripper(60, arm="right").check()
        daemon.sim.inject("hard_stop", motor="right_arm_gripper", min_deg=30)
        assert robot.grasp_arm(5, arm="right").grip == "held"
        status, said = robotd(*command, "--json")
        assert (status, json.loads(said)["code"]) == (1, "park.holding")
        assert abs(robot.read_arm_pose("left").x - 0.25) < 0.01

        robot.set_gripper(60, arm="right").check()
        status, said = robotd(*command)
        assert (status, robot.health().state) == (0, "disabled"), said
        truth = daemon.sim.truth()
        for arm in ("left", "right"):
            assert truth["joints_deg"][f"{arm}_arm_shoulder_lift"] < -94
            assert truth["joints_deg"][f"{arm}_arm_elbow_flex"] > 91
        assert all(servo["torque_on"] for servo in truth["servos"].values())
        status, said = robotd(*command)
        assert (status, "state.disabled" in said) == (1, True)
