"""A motion that was taught from where a limp arm lies, and back to there, replays."""

import asyncio
import json

import pytest

from sim.found import Found
from sim.harness.lockstep import Lockstep
from sim.harness.virtual import VirtualGateway, run


@pytest.mark.heavy
@pytest.mark.parametrize("zeros", [True, False], ids=["calibrated", "only swept"])
def test_a_motion_from_rest_and_back_replays(tmp_path, zeros):
    robot = Lockstep("so101", found=Found(1), zeros=zeros)
    joints = robot.rig.layout.joints[:5]
    rest = [joint.rest_deg + joint.zero_error_deg for joint in joints]
    assert rest[1] < -101
    frames = [[*pose, 0] for pose in (rest, [rest[0], -70, 50, 40, rest[4]], rest)]
    lesson = {"version": 1, "arm": "left", "task": "", "tags": [], "created_at": 0, "fps": 1}
    (tmp_path / "taught").mkdir()
    (tmp_path / "taught/wave.json").write_text(json.dumps(lesson | {"gripper": False, "frames": frames}))
    lifts = []
    robot.watchers.append(lambda *_: lifts.append(robot.rig.servo("shoulder_lift").shaft.angle_rad))

    async def main():
        async with VirtualGateway(robot, tmp_path) as gateway:
            replay = asyncio.create_task(gateway.call("teach_replay", name="wave"))
            while not (await asyncio.wait([replay], timeout=1e-4))[0]:
                robot.run(0.02)
                gateway.link.publish()
            return replay.result()

    reply = run(main())
    assert reply["outcome"] == "reached", reply
    assert max(lifts) - lifts[0] > 0.4 and lifts[-1] == pytest.approx(lifts[0], abs=0.06)
