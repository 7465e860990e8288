"""Taught motions on disk."""

import json

from robotd.features.teaching.storage import evenly
from sim.harness.files import capsule
from tests.skills.test_streaming import lend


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
