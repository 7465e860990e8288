"""A taught motion holds LeRobot's degrees, whatever the true zeros are."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from robotd.features.teaching.recorder import MotionRecorder, Recording
from robotd.features.teaching.storage import TaughtMotion
from sim.harness.virtual import VirtualGateway, run
from tests.dispatch.test_zeros import CROOKED, JOINTS, lerobots, robot_of


def pose(robot):
    return [lerobots(robot, f"left_arm_{joint}") for joint in JOINTS]


def test_a_motion_is_recorded_in_lerobots_degrees(tmp_path):
    robot, recorder = robot_of(CROOKED, True), MotionRecorder(str(tmp_path), print)
    robot.run(0.02)
    draft, loose = TaughtMotion(1, "left", "", (), 0, 20, False, []), SimpleNamespace(over=False, began_s=-9)
    recorder.latest = Recording("nod", "owner", draft, loose)
    recorder.observe(robot.snapshot())
    assert recorder.latest.poses[0][:5] == pytest.approx(pose(robot), abs=0.5)


def test_a_motion_is_replayed_in_lerobots_degrees(tmp_path):
    robot = robot_of(CROOKED, True)

    async def main():
        async with VirtualGateway(robot, tmp_path) as gateway:
            goal = [angle - 4 for angle in pose(robot)]
            lesson = {"version": 1, "arm": "left", "task": "", "tags": [], "created_at": 0, "fps": 2}
            lesson |= {"gripper": False, "frames": [[*pose(robot), 0], [*goal, 0]]}
            (tmp_path / "taught").mkdir(exist_ok=True)
            (tmp_path / "taught/nod.json").write_text(json.dumps(lesson))
            replay = asyncio.create_task(gateway.call("teach_replay", name="nod"))
            while not (await asyncio.wait([replay], timeout=1e-4))[0]:
                robot.run(0.02)
                gateway.link.publish()
            assert replay.result()["outcome"] == "reached" and pose(robot) == pytest.approx(goal, abs=2.5)

    run(main())
