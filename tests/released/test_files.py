"""Each file of the release opens whole."""

import io
import json
from collections import Counter
from contextlib import closing

import msgspec
import pytest
from typer.testing import CliRunner

from robotd.apps.assistant.folder import read_record, runs
from robotd.apps.assistant.memory import Memory
from robotd.apps.workspace.records import Records
from robotd.audit.flight.read import open_recording
from robotd.audit.reading import entries
from robotd.authority.keys import robot_key
from robotd.cli.app import build
from robotd.features.cameras.lens_file import encode_lens, load_lens
from robotd.features.display import screen_file
from robotd.features.fleet.store import Store
from robotd.features.learning.policies.manifest import load_manifest
from robotd.features.teaching.storage import MotionFolder
from robotd.gateway.saved_state import recall
from robotd.setup import backup
from tests.released.kit import KEY, RELEASED, assert_holds, restored, stored


@pytest.fixture
def disk(tmp_path):
    return restored(tmp_path)


def robotd(*words):
    result = CliRunner().invoke(build(words[0]), [*map(str, words), "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


def test_no_private_key_is_stored():
    assert [it for it in RELEASED.rglob("*") if it.is_file() and b"PRIVATE KEY" in it.read_bytes()] == []


def test_the_robot_keeps_its_key(disk):
    assert robot_key(disk / "robot/state").public_key() == KEY.public_key()


@pytest.mark.parametrize(
    ("folder", "checkpoint", "events", "actions"),
    [
        (
            "robot/state/trail",
            "113:155fce32fd1b0c972c1addee133da839e251e19133621b2a4ac92ade9a2c552e",
            113,
            10,
        ),
        ("rotated-trail", "30:44bb4f8a0d64144006c2418369a4592795f6b15470dc36c148a3200d946d7783", 30, 3),
    ],
)
def test_a_trail_verifies_and_every_field_of_it_is_read(disk, folder, checkpoint, events, actions):
    key = disk / "robot/state/robot.pub"
    verdict = robotd("trail", "verify", disk / folder, "--key", key, "--checkpoint", checkpoint)
    assert_holds(verdict, {"ok": True, "checkpoint_matched": True, "events": events, "actions": actions})
    files = sorted((RELEASED / folder).glob("*.jsonl"))
    lines = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    assert_holds(json.loads(msgspec.json.encode(list(entries(disk / folder)), order="deterministic")), lines)


def test_the_trail_shows_the_events_of_features(disk):
    shown = CliRunner().invoke(build("trail"), ["trail", "show", str(disk / "robot/state")]).stdout
    assert len(shown.splitlines()) == 97  # all but the grants, checkpoints and segment
    for words in ("corrected", "Tea?", "mock_arm", "depot"):
        assert words in shown


def test_a_flight_recording_has_every_tick_servo_and_event():
    """Its attachment is no public format, so the verdict of the replay is not judged."""
    (path,) = (RELEASED / "robot/state/flight").iterdir()
    recording, report = open_recording(path), robotd("replay", path)
    assert_holds(report, {"recording": {"robot": "xlerobot", "code": "estop"}, "steps": 616})
    assert len(recording.ticks) == len(recording.servos) == 616
    assert set(recording.servos[-1][1]) == set(stored(RELEASED / "robot/calibration.json"))
    kinds = Counter(event["kind"] for event in report["events"])
    assert kinds == {
        "stream": 1,
        "accepted": 1,
        "motion": 2,
        "reached": 3,
        "request": 1,
        "stop": 1,
        "killed": 1,
    }


def test_the_stop_outlasts_the_upgrade(disk, monkeypatch):
    saved = stored(disk / "robot/state/runtime.json")
    monkeypatch.setattr("robotd.gateway.saved_state.boot_id", lambda: saved["boot_id"])
    assert_holds(recall(disk / "robot/state", None), [saved["cause"], saved["pose"]])


def test_a_camera_calibration():
    path = RELEASED / "robot/camera-head.json"
    assert_holds(json.loads(encode_lens(load_lens(path, "head"), "head")), stored(path))


@pytest.mark.parametrize(
    ("name", "load"),
    [
        ("robot/state/taught/wave.json", lambda path: MotionFolder(path.parent).load("wave")),
        ("robot/state/screen.json", screen_file.read),
        ("robot/policies/reach/policy.toml", lambda path: load_manifest(path.parent)),
        ("robot/servo-backups/001-2027-01-02.json", backup.load),
        ("assistant/memory.json", lambda path: Memory(path.parent).read()),
        ("assistant/runs/20270102-161952-839468/run.json", lambda path: read_record(*runs(path.parents[2]))),
    ],
)
def test_every_value_of_a_document_is_read(disk, name, load):
    assert_holds(load(disk / name), stored(RELEASED / name))


def test_a_workspace_keeps_its_results_and_what_has_run(disk):
    summary = robotd("inspect", disk / "workspace")
    assert_holds(summary, {"actions": {"pending": 2}, "problems": [{"code": "workspace.ended"}]})
    with closing(Records(disk / "workspace.db")) as records:
        assert records.id == "wfa1bbbabba03"
        assert {id: tuple(row) for id, row in records.rows.items()} == {
            "a1": ("move_head", "987180100c20b295", "completed"),
            "a2": ("move_arm", "af770c89e3449065", "failed"),
        }
        assert records.results == summary["results"]
    assert [it["reply"]["outcome"] for it in summary["results"]] == ["denied", "reached"]


def test_the_arbiter_keeps_its_claims(disk):
    with closing(Store(disk / "arbiter.db")) as store:
        claims = {it.id: (it.name, len(it.cells), round(it.end_s - it.start_s)) for it in store.claims}
        assert claims == {"ca34515663c97093c": ("red", 51, 900), "cc1813aa8e63e383f": ("red", 44, 900)}
        assert store.saved_s == pytest.approx(22.693, abs=0.001)


def test_a_dataset_takes_another_episode_and_keeps_the_first(disk):
    import pyarrow.parquet as pq
    from PIL import Image

    from robotd.features.learning.recording.dataset import Episode
    from robotd.features.learning.recording.messages import Begin, End, Row

    old, new = (root / "robot/datasets/cups" for root in (RELEASED, disk))
    keys, jpeg = stored(old / "meta/info.json")["features"]["action"]["names"], io.BytesIO()
    Image.new("RGB", (640, 480)).save(jpeg, "JPEG")
    begin = Begin(str(new), "xlerobot", "Put it down.", 4, tuple(keys), {"head": (640, 480)}, 0)
    with Episode(begin) as episode:
        for _ in range(2):
            episode.add(Row([0.0] * len(keys), [0.0] * len(keys), [jpeg.getvalue()]))
        assert episode.save(End("1:a", "2:b"), lambda: None) == 1

    assert_holds(stored(new / "meta/info.json"), {"total_episodes": 2, "total_frames": 6, "total_tasks": 2})
    assert stored(new / "meta/stats.json")["action"]["count"] == [6]
    assert stored(new / "meta/robotd.json")["episodes"][:1] == stored(old / "meta/robotd.json")["episodes"]
    assert pq.read_table(new / "meta/tasks.parquet")["task"].to_pylist() == ["Lift the cup.", "Put it down."]
    for path in old.rglob("file-000.*"):
        assert (new / path.relative_to(old)).read_bytes() == path.read_bytes()
