"""A leader arm."""

import itertools
import subprocess
import sys

from robotd.cli.teleop import Easing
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
