"""A limp arm in the tick, taught motions on disk, and a leader arm."""

import itertools
import json
import subprocess
import sys

import pytest

from robotd.cli.teleop import Easing
from robotd.envelope import messages as m
from robotd.features.teaching.storage import evenly
from sim.harness.daemon import wait_for
from sim.harness.files import capsule
from sim.harness.lockstep import Lockstep
from sim.process import SimProcess
from sim.rig import Variation
from tests.streaming.test_socket import lend
from tests.streaming.test_tick import ready

PAN = "left_arm_shoulder_pan"


def angle(robot, motor):
    return robot.rig.truth()["joints_deg"][motor]


def turn_by_hand(robot, torque_nm):
    before = angle(robot, PAN)
    robot.rig.inject("torque", motor=PAN, torque_nm=torque_nm)
    robot.run(0.25)
    robot.rig.clear("torque")
    robot.run(0.6)
    return abs(angle(robot, PAN) - before)


def test_an_arm_holds_through_the_warning_and_only_then_sinks():
    robot = ready(physics=True)
    robot.do("arm_to_joints", "left", {"shoulder_lift": -60, "elbow_flex": 60})
    held = angle(robot, "left_arm_elbow_flex")
    robot.start(m.Limp("left_arm"))
    robot.run(m.LIMP_WARNING_S)
    assert angle(robot, "left_arm_elbow_flex") == pytest.approx(held, abs=0.5)
    robot.run(m.LIMP_EASING_S + 0.3)
    assert angle(robot, "left_arm_elbow_flex") > held + 10


def test_during_the_warning_an_arm_does_not_wind_up_against_the_hand_that_takes_it():
    robot = ready()
    robot.do("arm_to_joints", "left", {"shoulder_lift": -60, "elbow_flex": 60})
    goal = robot.state.servos[PAN].goal
    robot.start(m.Limp("left_arm"))
    robot.rig.inject("torque", motor=PAN, torque_nm=0.9)
    robot.run(2)
    assert abs(robot.state.servos[PAN].goal - goal) < 20


@pytest.mark.parametrize("ending", ["cancel", "stop"])
def test_a_limp_arm_stays_where_the_hand_puts_it_however_that_ends(ending):
    robot = ready()
    limp = robot.start(m.Limp("left_arm"))
    robot.run(m.LIMP_WARNING_S + m.LIMP_EASING_S + 0.1)
    assert robot.wait(robot.start(m.DriveVelocity(0.1, 0, 0))).code == "limb.busy"
    assert not robot.rig.truth()["servos"][PAN]["torque_on"]
    assert turn_by_hand(robot, 0.2) > 5 and robot.state.latch.state == "enabled"
    if ending == "stop":
        robot.estop()
        assert turn_by_hand(robot, -0.2) > 5
    put = robot.rig.truth()["joints_deg"]
    if ending == "stop":
        assert robot.reset().outcome == robot.enable().outcome == "reached"
    else:
        robot.send(m.Cancel, "test", None, "teach.ended", "Ended.")
    assert robot.wait(limp).outcome == "killed"
    robot.run(0.5)
    assert robot.rig.truth()["joints_deg"] == pytest.approx(put, abs=0.3)
    assert turn_by_hand(robot, 0.2) < 2


def test_an_arm_and_its_jaw_take_hold_again_where_a_goal_gives_no_torque():
    robot = Lockstep(physics=False, variation=Variation(goal_turns_torque_on=False))
    robot.enable()
    limps = [robot.start(m.Limp(limb), 5.7) for limb in ("left_arm", "left_gripper")]
    robot.run(5.65)
    assert sum(not servo["torque_on"] for servo in robot.rig.truth()["servos"].values()) == 6
    assert [robot.wait(limp).code for limp in limps] == ["motion.deadline"] * 2
    assert (
        robot.do("gripper_to", "left", 20).outcome
        == "reached"
        == robot.do("arm_to_joints", "left", {"wrist_roll": -80}).outcome
    )


def test_a_joint_that_was_turned_past_its_seam_while_limp_stops_the_robot():
    robot, motor = ready(), "left_arm_wrist_roll"
    limp, before = robot.start(m.Limp("left_arm"), 5.7), angle(robot, motor)
    robot.run(5.65)
    robot.rig.servo(motor).drive.zero_ticks += 4096
    robot.wait(limp)
    robot.run(0.5)
    assert robot.state.latch.cause.code == "servo.lurched" and abs(angle(robot, motor) - before) < 5
    assert not robot.rig.truth()["servos"][motor]["torque_on"]


def test_the_waiting_at_either_end_is_left_out_unless_it_is_wanted():
    times_s, poses = [0, 1, 2, 3], [(pan, 0, 0, 0, 0, 0) for pan in (0, 0, 20, 20)]
    assert [frame[0] for frame in evenly(times_s, poses, 2, False)] == [0, 10, 20]
    assert len(evenly(times_s, poses, 2, True)) == 7
    assert evenly(times_s[:2], poses[:2], 2, False) == []


def test_a_taught_motion_is_refused_whole_if_it_leaves_the_grant_or_its_file_is_damaged(daemon):
    folder = daemon.state_dir / "taught"
    folder.mkdir(exist_ok=True)
    lesson = {
        "version": 1,
        "arm": "left",
        "task": "",
        "tags": [],
        "created_at": 0,
        "fps": 20,
        "gripper": False,
    }
    frames = [[0, -95, 90, -66, 0, 0], [0, 0, 0, 0, 0, 0]]
    (folder / "far.json").write_text(json.dumps(lesson | {"frames": frames}))
    (folder / "torn.json").write_text('{"version": 1, "arm"')
    with lend(daemon, capsule(workspace_m=((0, 0.3), (-0.3, 0.3), (0, 0.5))))[1] as robot:
        far = robot.call("teach_replay", name="far")
        assert (far["outcome"], far["code"]) == ("denied", "grant.workspace") and "frame 1" in far["detail"]
        assert [it["ok"] for it in robot.call("teach_list")["recordings"]] == [True, False]
        for skill, name, code in (
            ("replay", "torn", "damaged"),
            ("replay", "none", "unknown"),
            ("start", "far", "exists"),
        ):
            assert robot.call(f"teach_{skill}", name=name)["code"] == f"teach.{code}"
        assert robot.call("teach_stop")["code"] == "teach.idle"
        assert robot.call("teach_delete", name="torn")["ok"] and not (folder / "torn.json").exists()


def test_easing_starts_at_the_follower_and_ends_at_the_leader_at_20_degrees_a_second():
    easing = Easing([0, 50], [90, 40])
    path = [easing.target([90, 40], step / 10)[0] for step in range(80)]
    assert (path[0], path[-1]) == (0, 90)
    assert 1.9 < max(b - a for a, b in itertools.pairwise(path)) <= 2


def test_teleop_follows_a_leader_which_it_only_reads_and_ends_when_that_goes_mute(daemon, tmp_path):
    joints = daemon.client.read_joints("right")
    pose = dict(
        zip((name.removeprefix("right_") for name in joints.names[:5]), joints.positions, strict=False)
    )
    pose["wrist_roll"] += 6
    with SimProcess(tmp_path, "so101", physics=False, start_joints_deg=pose) as leader:
        command = [sys.executable, "-m", "robotd", "teleop", "--arm", "right", "--config", daemon.config_path]
        command += ["--port", leader.ports["main"], "--calibration", leader.calibration_path]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as teleop:
            try:
                wait_for(
                    "the wrist",
                    lambda: abs(daemon.client.read_joints("right").positions[4] - pose["wrist_roll"]) < 1,
                )
            finally:
                leader.inject("mute", motor="elbow_flex")
            assert "teleop.mute" in teleop.communicate(timeout=30)[1] and teleop.returncode == 1
        assert not any(packet["writes"] for packet in leader.wire_log())
