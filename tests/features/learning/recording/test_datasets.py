"""A dataset's statistics, and deleting an episode."""

import errno
import shutil
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from robotd.common.errors import Refusal
from robotd.features.learning.recording.dataset import Episode
from robotd.features.learning.recording.deletion import delete_episode
from robotd.features.learning.recording.folder import DatasetFolder
from robotd.features.learning.recording.messages import Begin, End, Row
from tests.features.learning.recording.kit import record, rows_of, stored

RELEASED = Path(__file__).parents[3] / "released/60082c5/robot/datasets/cups"
QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
HEAD = "observation.images.head"
EPISODES = [("first", [10, 20, 30]), ("second", [100, 110]), ("third", [200, 210, 220, 230])]


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    folder = tmp_path_factory.mktemp("three")
    for task, values in EPISODES:
        record(folder, task, values)
    return folder


@pytest.fixture
def folder(three, tmp_path):
    return Path(shutil.copytree(three, tmp_path / "cups"))


def delete(folder, episode, trail_last=None):
    return delete_episode(DatasetFolder(folder), episode, trail_last, lambda: None)


def contents(folder):
    """All that LeRobot would read, with each video as its first frame's red."""
    entries, reds = rows_of(folder, "meta/episodes"), []
    for number in entries.pop(f"videos/{HEAD}/file_index"):
        with av.open(str(folder / f"videos/{HEAD}/chunk-000/file-{number:03d}.mp4")) as video:
            reds.append(next(video.decode(video=0)).to_ndarray(format="rgb24")[..., 0].mean())
    documents = [stored(folder, name) for name in ("info", "stats", "robotd")]
    files = sum(path.is_file() for path in folder.rglob("*"))
    return rows_of(folder), entries, reds, documents, DatasetFolder(folder).tasks(), files


def test_quantiles_are_those_of_all_frames_and_not_the_episodes_own_averaged(three):
    stats, rows = stored(three, "stats"), rows_of(three)
    for key, values in rows.items():
        for name, share in QUANTILES.items():
            assert stats[key][name] == pytest.approx(np.ravel(np.quantile(values, share, axis=0))), key
    reds = [stats[HEAD][name][0][0][0] * 255 for name in QUANTILES]
    assert reds == pytest.approx([10, 10, 110, 230, 230], abs=2)


def test_the_first_releases_episodes_count_toward_them_and_can_be_deleted(tmp_path):
    folder = Path(shutil.copytree(RELEASED, tmp_path / "cups"))
    before, keys = stored(folder, "stats")[HEAD], tuple(stored(folder, "info")["features"]["action"]["names"])
    white = cv2.imencode(".jpg", np.full((480, 640, 3), 255, np.uint8))[1].tobytes()
    with Episode(Begin(str(folder), "xlerobot", "Rest.", 4, keys, {"head": (640, 480)}, 0)) as episode:
        episode.add(Row([500.0] * len(keys), [500.0] * len(keys), [white]))
        episode.save(End("1:a", "2:b"), lambda: None)
    stats = stored(folder, "stats")
    assert stats["action"]["q50"] == pytest.approx(np.median(rows_of(folder)["action"], axis=0))
    assert np.all(np.array(stats[HEAD]["q10"]) <= before["q50"]) and np.min(stats[HEAD]["q90"]) == 1
    delete(folder, 0)
    assert stored(folder, "stats")["action"]["min"] == [500] * len(keys)


@pytest.mark.parametrize("episode", range(3))
def test_after_a_deletion_it_is_as_if_that_episode_had_never_been_recorded(folder, tmp_path, episode):
    never = tmp_path / "never"
    never.mkdir()
    for task, values in EPISODES[:episode] + EPISODES[episode + 1 :]:
        record(never, task, values)
    delete(folder, episode)
    assert contents(folder) == contents(never)
    assert record(folder, "first", [50, 60]) == record(never, "first", [50, 60]) == 2
    assert contents(folder) == contents(never)


def test_a_dataset_whose_episodes_were_all_deleted_takes_any_other(folder):
    for _ in EPISODES:
        delete(folder, 0)
    assert [path.name for path in folder.rglob("*") if path.is_file()] == ["robotd.json"]
    assert record(folder, "anew", [1, 2], fps=30) == 0


def test_a_deletion_that_is_cut_short_anywhere_is_finished_or_has_changed_nothing(three, folder, monkeypatch):
    whole = contents(folder)
    delete(folder, 1)
    pruned, outcomes = contents(folder), []
    for steps in range(30):
        shutil.rmtree(folder)
        shutil.copytree(three, folder)
        left = iter(range(steps))

        def failing(step, left=left):
            def run(*arguments, **options):
                if next(left, None) is None:
                    raise OSError(errno.EIO, "The power went")
                return step(*arguments, **options)

            return run

        with monkeypatch.context() as patch:
            for name in ("replace", "unlink"):
                patch.setattr(Path, name, failing(getattr(Path, name)))
            try:
                delete(folder, 1)
                break
            except OSError:
                pass
        DatasetFolder(folder).clear_staging()
        outcomes.append([whole, pruned].index(contents(folder)))
    assert outcomes == [0] + [1] * 10


@pytest.mark.parametrize(
    ("episode", "trail_last", "code"), [(3, None, "recording.unknown"), (1, "9:first10", "recording.changed")]
)
def test_an_episode_that_is_not_the_one_meant_is_not_deleted(three, folder, episode, trail_last, code):
    with pytest.raises(Refusal) as refused:
        delete(folder, episode, trail_last)
    assert refused.value.code == code and contents(folder) == contents(three)


def test_a_lost_file_is_told_before_recording_and_its_episode_can_be_deleted(folder):
    (folder / "data/chunk-000/file-001.parquet").unlink()
    with pytest.raises(Refusal, match=r"has lost data/chunk-000/file-001\.parquet"):
        record(folder, "more", [1])
    with pytest.raises(Refusal, match="missing or damaged"):
        delete(folder, 0)
    delete(folder, 1)
    assert record(folder, "more", [1]) == 2
