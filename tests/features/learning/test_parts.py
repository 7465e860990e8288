import errno
import json
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pyarrow.parquet as pq
import pytest

from robotd.client.readings import readings
from robotd.client.units import Units
from robotd.common.errors import Refusal, SetupError
from robotd.envelope.capsule import grant_from_capsule
from robotd.features.learning.policies import inference, steps
from robotd.features.learning.policies.evidence import Evidence
from robotd.features.learning.policies.manifest import Manifest, Success, load_manifest
from robotd.features.learning.policies.messages import Connect
from robotd.features.learning.policies.supervisor import narrowed, without_secrets
from sim.harness.files import capsule
from tests.features.learning.recording.kit import record

PAN, GRIPPER = "left_arm_shoulder_pan.pos", "left_arm_gripper.pos"
AT_GOAL, CUP = '[success]\nevidence = "at_goal"\n', '[object]\nname = "cup"\n'
MANIFEST = f"""version = 1
kind = "onnx"
model = "policy.onnx"
rate_hz = 30
observation = ["{PAN}"]
action = ["{GRIPPER}"]
"""


def manifest(**fields):
    usual = {
        "version": 1,
        "kind": "onnx",
        "model": "m",
        "rate_hz": 30,
        "observation": (PAN,),
        "action": (PAN,),
    }
    return Manifest(**usual | fields)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("version = 1", "version = 2", "`version` is 2"),
        ("rate_hz", "rate", "Did you mean `rate_hz`"),
        ("shoulder_pan", "sholder_pan", f"Did you mean `{PAN}`"),
        (GRIPPER, "left_arm_tip.x", "`action` cannot have"),
        (PAN, "object.x", r"under \[object\]"),
        ("policy.onnx", "../policy.onnx", "inside the policy's folder"),
        ("rate_hz = 30", f'rate_hz = 30\nrelative = ["{PAN}"]', "`relative` cannot have"),
        (f'{GRIPPER}"]', f'{GRIPPER}"]\n{AT_GOAL}arm = "right"', "does not move"),
        (f'{GRIPPER}"]', f'{GRIPPER}"]\n{AT_GOAL}{CUP}arm = "right"', "different arms"),
        (f'{GRIPPER}"]', f'x.vel"]\n{AT_GOAL}{CUP}', "located only once"),
    ],
)
def test_a_wrong_manifest_is_refused_by_name(tmp_path, old, new, said):
    (tmp_path / "policy.toml").write_text(MANIFEST.replace(old, new))
    with pytest.raises(SetupError, match=said):
        load_manifest(tmp_path)


def test_relative_actions_start_where_the_manifest_says():
    now, applied = {PAN: 10.0, GRIPPER: 50.0}, {PAN: 14.0}
    both = {"action": (PAN, GRIPPER), "relative": (PAN,)}
    assert steps.action(manifest(**both), [1, 5], now, applied) == {PAN: 11, GRIPPER: 5}
    assert steps.action(manifest(**both, relative_to="applied"), [1, 5], now, applied)[PAN] == 15
    with pytest.raises(Refusal, match="no such reading"):
        steps.observation(manifest(), {}, {}, {}, 0)


def test_a_lift_counts_only_while_held_and_from_where_it_was_taken():
    evidence = Evidence(Success("lifted", lift_m=0.05, hold_s=0.5), {})

    def shown(time_s, z, held):
        now = {"left_arm_tip.x": 0.3, "left_arm_tip.y": 0, "left_arm_tip.z": z, "left_arm_gripper.held": held}
        return evidence.shown(now, time_s)

    story = [
        (0, 0.1, 0),
        (1, 0.3, 0),
        (2, 0.3, 0),
        (3, 0.1, 1),
        (4, 0.2, 1),
        (4.4, 0.2, 0),
        (5, 0.2, 1),
        (6, 0.2, 1),
    ]
    assert not any(shown(*moment) for moment in story)
    assert [shown(7, 0.26, 1), shown(7.6, 0.26, 1)] == [False, True]


@pytest.mark.parametrize(
    ("granted", "fast", "given"),
    [
        ((0.8, 220), False, (0.25, 60)),
        ((0.8, 220), True, (0.8, 220)),
        ((0.1, 220), False, (0.1, 60)),
        ((0.5, None), False, (0.5, 60)),
        ((0.2, 30), True, (0.2, 30)),
    ],
)
def test_a_policy_has_the_speed_of_a_hand_only_if_that_is_both_granted_and_asked(granted, fast, given):
    grant = grant_from_capsule(capsule(arm_mps=granted[0], joint_dps=granted[1]), "all")
    arm = narrowed(grant, manifest(), "p", moving=True, fast=fast).arms["left"]
    assert (arm.max_velocity_mps, arm.max_joint_speed_dps) == given


def test_a_policy_gets_only_its_own_limbs_and_skills():
    zone = {"name": "stove", "frame": "floor", "box_m": [[0, 1], [0, 1], [0, 1]]}
    grant = grant_from_capsule(capsule(keep_out=[zone]), "all")
    own = narrowed(grant, manifest(), "p", moving=True)
    assert (own.skills, list(own.arms), own.keep_out) == (
        {"observe", "apply_action"},
        ["left"],
        grant.keep_out,
    )
    assert not (own.grippers or own.base or own.head)
    watching = narrowed(grant, manifest(), "p", moving=False)
    assert (watching.skills, watching.arms) == ({"observe"}, {})
    with pytest.raises(Refusal, match="moves head"):
        narrowed(own, manifest(action=("head_motor_1.pos",)), "p", moving=True)


def test_a_policy_inherits_no_keys():
    kept = dict.fromkeys(("PATH", "CUDA_VISIBLE_DEVICES", "TOKENIZERS_PARALLELISM"), "x")
    keys = dict.fromkeys(("ROBOTD_URL", "OPENAI_API_KEY", "HF_TOKEN", "AWS_SECRET_ACCESS_KEY"), "x")
    assert without_secrets(kept | keys) == kept


def test_range_mode_is_bounded_but_hides_no_nan():
    units = Units({"own": {PAN: "shoulder_pan.pos"}, "degrees_at_100": {PAN: -110.0}}, degrees=False)
    assert units.to_robot({PAN: 150, GRIPPER: 30}) == pytest.approx({"shoulder_pan.pos": -110, GRIPPER: 30})
    assert units.from_robot({"shoulder_pan.pos": 55}) == pytest.approx({PAN: -50})
    assert np.isnan(units.to_robot({PAN: float("nan")})["shoulder_pan.pos"])


def test_a_full_disk_at_any_point_of_saving_loses_only_that_episode(tmp_path, monkeypatch):
    record(tmp_path, "first", [10, 20, 30])
    first = {path: path.read_bytes() for path in tmp_path.rglob("file-000.*")}
    move = Path.replace
    for moves in (*range(7), 3):
        left = iter(range(moves))

        def failing(path, target, left=left):
            if next(left, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")
            return move(path, target)

        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
            patch.setattr(Path, "replace", failing)
            record(tmp_path, "lost", range(moves + 1))
        assert json.loads((tmp_path / "meta/info.json").read_text())["total_frames"] == 3
        for entry in tmp_path.glob("meta/episodes/*/*"):  # LeRobot reads them all, counted or not
            frames = pq.read_table(tmp_path / "data/chunk-000" / entry.name)
            assert pq.read_table(entry)["length"].to_pylist() == [len(frames)]

    assert record(tmp_path, "second", [100, 200]) == 1
    assert {path: path.read_bytes() for path in first} == first and not (tmp_path / ".staging").exists()
    rows = pq.read_table(sorted(map(str, tmp_path.glob("data/*/*")))).to_pydict()
    assert (rows["index"], rows["task_index"]) == ([0, 1, 2, 3, 4], [0, 0, 0, 1, 1])
    assert pq.read_table(tmp_path / "meta/tasks.parquet")["task"].to_pylist() == ["first", "second"]
    stats = json.loads((tmp_path / "meta/stats.json").read_text())["action"]
    every = np.array([11, 21, 31, 101, 201])
    assert (stats["mean"][0], stats["std"][0]) == pytest.approx((every.mean(), every.std()))
    with av.open(str(tmp_path / "videos/observation.images.head/chunk-000/file-001.mp4")) as video:
        reds = [frame.to_ndarray(format="rgb24")[..., 0].mean() for frame in video.decode(video=0)]
    assert reds == pytest.approx([100, 200], abs=6)


def test_a_dataset_that_does_not_fit_is_left_alone(tmp_path):
    record(tmp_path, "first", [10, 20])
    with pytest.raises(Refusal, match="another rate"):
        record(tmp_path, "first", [10], fps=30)
    (tmp_path / "meta/robotd.json").unlink()
    with pytest.raises(Refusal, match="not recorded by robotd"):
        record(tmp_path, "first", [10])


def test_a_policy_waits_out_a_lost_reading_but_not_a_lasting_one(monkeypatch):
    lost = {"joints": {"left": {}}, "arms": {}, "head": None, "base": None}
    read = lost | {"joints": {"left": {"positions": [7.0] * 6, "velocities": [0.0] * 6}}}
    replies = iter([lost, lost, read, *[lost] * 4])
    echo = SimpleNamespace(history=1, trusted_steps=None, predict=lambda seen, _: [seen[-1].state])
    monkeypatch.setattr(inference, "_NEXT_READING_S", 0)
    model = inference.Inference(manifest(), echo, Connect("", {}, ""), lambda: readings(next(replies)), {})
    assert model.fresh_chunk(lambda: (0, {})).rows == [{PAN: 7.0}]
    with pytest.raises(Refusal, match="no such reading"):
        model.fresh_chunk(lambda: (1, {}))
