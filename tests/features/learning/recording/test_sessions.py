"""Recording a whole dataset on the real daemon, from the terminal and from Python."""

import json
import signal
import subprocess
import sys
import time

import pytest

from robotd.audit.verify import verify
from robotd.client import Client, Conflict, NotAllowed, NotFound
from sim.harness.daemon import running, wait_for
from sim.harness.files import capsule
from tests.features.learning.recording.kit import record, rows_of, stored

pytestmark = pytest.mark.realtime


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    options = {"robot": "so101", "local": capsule(), "extra": "[learning]\nkeep_free_mib = 16"}
    with running(tmp_path_factory.mktemp("sessions"), {"physics": False}, **options) as daemon:
        yield daemon
        daemon.end()
        assert "Traceback" not in daemon.log() and verify(daemon.state_dir).ok


def command(daemon, *words):
    return [sys.executable, "-m", "robotd", "dataset", *map(str, words), "--config", daemon.config_path]


def run(daemon, *words):
    return subprocess.run(command(daemon, *words), stdin=subprocess.DEVNULL, capture_output=True, text=True)


def under_way(robot):
    def long_enough():
        now = robot.recording()
        return now["phase"] == "recording" and now["recorded_s"] > 0.1

    wait_for("an episode", long_enough, 60)


def two_episodes(daemon, name):
    (folder := daemon.state_dir / "datasets" / name).mkdir(parents=True)
    record(folder, "first", [10, 20])
    record(folder, "second", [30, 40, 50])
    return folder


def test_the_terminal_starts_redoes_keeps_deletes_and_discards_on_ctrl_c(daemon):
    words = command(daemon, "record", "cups", "--task", "Lift the cup.", "--pause", "0")
    words.insert(1, "-u")
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as terminal:

        def press(line, awaited):
            print(line, file=terminal.stdin, flush=True)
            assert any(awaited in said for said in terminal.stdout)

        try:
            press("", "Recording.")
            press("r", "Discarded.")
            under_way(daemon.client)
            press("n", "Saved episode 0 of cups")
            under_way(daemon.client)
            press("", "Saved episode 1 of cups")
            press("d", 'Delete episode 1, "Lift the cup."')
            press("y", "Deleted episode 1.")
            press("", "Recording.")
            under_way(daemon.client)
        finally:
            terminal.send_signal(signal.SIGINT)
        assert terminal.stdout.read().splitlines() == ["Discarded.", "Kept 1 episode."]
    assert terminal.returncode == 0
    (episode,) = daemon.client.dataset("cups")["episodes"]
    assert episode["frames"] == len(rows_of(daemon.state_dir / "datasets/cups")["index"])
    assert episode["began_at"] == pytest.approx(time.time(), abs=180)


def test_a_download_is_the_whole_dataset_and_overwrites_nothing(daemon, tmp_path):
    folder, copy = two_episodes(daemon, "pair"), tmp_path / "copy"
    wanted = {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    (folder / "data/chunk-000/file-002.parquet").write_text("left by a failed save")
    assert run(daemon, "download", "pair", "--to", copy).returncode == 0
    assert {path.relative_to(copy): path.read_bytes() for path in copy.rglob("*") if path.is_file()} == wanted
    with pytest.raises(FileExistsError):
        daemon.client.download_dataset("pair", copy)
    for name in ("pear", "../state", ".staging"):
        with pytest.raises(NotFound):
            daemon.client.download_dataset(name, tmp_path / "none")
    assert list(tmp_path.iterdir()) == [copy]


def test_only_the_operator_deletes_or_downloads_and_the_trail_has_both(daemon, tmp_path):
    folder = two_episodes(daemon, "owned")
    with Client(daemon.url) as local:
        assert {"name": "owned", "episodes": 2, "frames": 5, "fps": 10} in local.datasets()
        with pytest.raises(NotAllowed):
            local.delete_episode("owned", 0)
        with pytest.raises(NotAllowed):
            local.download_dataset("owned", tmp_path / "copy")
    unasked = run(daemon, "delete", "owned", 0)
    assert unasked.returncode == 2 and "--yes" in unasked.stderr
    assert daemon.client.delete_episode("owned", 0)["episodes_left"] == 1
    assert stored(folder, "info")["total_frames"] == 3
    daemon.client.download_dataset("owned", tmp_path / "copy")

    def handled():
        lines = [json.loads(line) for path in daemon.state_dir.glob("trail/*.jsonl") for line in path.open()]
        return [it["event"]["what"] for it in lines if it["event"].get("dataset") == "owned"]

    wait_for("the trail", lambda: handled() == ["deleted", "downloaded"])


def test_an_episode_is_its_callers_own_and_tells_how_much_of_the_stream_was_limited(daemon, tmp_path):
    robot = daemon.client
    job = robot.job(robot.record_episode("held", "Reach too far.", 60, wait=False))
    with Client(daemon.url) as local:
        assert local.recording() == {"phase": "recording"}
        with pytest.raises(Conflict, match="no episode"):
            local.discard_episode()
    with pytest.raises(Conflict, match="being recorded into"):
        robot.download_dataset("held", tmp_path / "copy")
    with robot.stream() as stream:
        for _ in range(10):
            stream.send({"ee.x": 0.25, "ee.y": 0.9, "ee.z": 0.2})
    under_way(robot)
    robot.keep_episode()
    with pytest.raises(Conflict):
        robot.discard_episode()
    assert "`actuation.arms.left.workspace_m`" in job.wait(60).check().detail
    assert robot.recording()["last"]["outcome"] == "reached"


def test_a_task_of_only_spaces_is_refused_before_anything_is_recorded(daemon):
    result = daemon.client.record_episode("blank", "   ", 0.2)
    assert (result.outcome, result.code) == ("denied", "request.argument")
    assert not (daemon.state_dir / "datasets/blank").exists()
