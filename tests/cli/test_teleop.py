"""A leader arm."""

import itertools
import subprocess
import sys

import pytest

from robotd.cli.teleop import Easing, paired
from robotd.terminal.output import UsageError
from sim.harness.daemon import wait_for
from sim.process import SimProcess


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


def test_two_leaders_lead_left_and_right_unless_told_otherwise():
    assert paired(["a", "b"], ["A", "B"], []) == {"left": ("a", "A"), "right": ("b", "B")}
    assert paired(["a", "b"], ["A", "B"], ["right", "left"]) == {"right": ("a", "A"), "left": ("b", "B")}


@pytest.mark.parametrize(
    ("ports", "calibrations", "arms", "said"),
    [
        ("ab", "A", [], "one --calibration for each"),
        ("ab", "AB", ["right"], "likewise any --arm"),
        ("ab", "AB", ["left", "left"], "both lead the left"),
        ("aa", "AB", [], "same --port"),
        ("abc", "ABC", [], "at most two"),
    ],
)
def test_leaders_that_cannot_be_paired_with_arms_are_refused(ports, calibrations, arms, said):
    with pytest.raises(UsageError, match=said):
        paired(ports, calibrations, arms)


def test_two_leaders_move_both_arms_and_a_limited_run_says_so(daemon, tmp_path):
    def pose(arm):
        joints = daemon.client.read_joints(arm)
        return {
            name.removeprefix(f"{arm}_"): at for name, at in zip(joints.names, joints.positions, strict=True)
        }

    daemon.client.move_arm(0.2, 0.335, 0.2).check()
    left, right = (
        {name: at for name, at in pose(arm).items() if name != "gripper"} for arm in ("left", "right")
    )
    left["shoulder_pan"] *= 1.3  # which is out through the side of its box
    left["wrist_roll"] -= 8
    right["wrist_roll"] += 8
    with (
        SimProcess(tmp_path / "one", "so101", physics=False, start_joints_deg=left) as one,
        SimProcess(tmp_path / "other", "so101", physics=False, start_joints_deg=right) as other,
    ):
        command = [sys.executable, "-m", "robotd", "teleop", "--seconds", "3", "--config", daemon.config_path]
        for leader in (one, other):
            command += ["--port", leader.ports["main"], "--calibration", leader.calibration_path]
        done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    rolls = [pose(arm)["wrist_roll"] for arm in ("left", "right")]
    assert rolls == pytest.approx([left["wrist_roll"], right["wrist_roll"]], abs=1.5)
    assert "`actuation.arms.left.workspace_m`" in done.stdout
