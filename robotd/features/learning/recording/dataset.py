"""Adding one episode to a LeRobotDataset v3.0, with pyarrow and PyAV alone.

Each episode has files of its own, so no earlier one is ever rewritten. Everything is made in a staging
folder and then moved into place, `info.json` last: the episode exists once that counts it.
"""

import errno
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import Struct, to_builtins

from robotd.common import files
from robotd.common.errors import Refusal
from robotd.common.schema import printable
from robotd.features.learning.recording import statistics
from robotd.features.learning.recording.messages import Begin, End, Row
from robotd.features.learning.recording.video import VideoWriter

INFO, ORIGINS, STAGING = "meta/info.json", "meta/robotd.json", ".staging"
MOST_EPISODES = 4000  # so that the list of origins stays a file that robotd reads

_TASKS, _STATS = "meta/tasks.parquet", "meta/stats.json"
_CHUNK = 1000
_FILE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
_DATA, _EPISODES = f"data/{_FILE}.parquet", f"meta/episodes/{_FILE}.parquet"
_VIDEO = f"videos/{{video_key}}/{_FILE}.mp4"
_COUNTERS = ("frame_index", "episode_index", "index", "task_index")
# Without this, pandas would not take `task` for the index, and tasks would read back as numbers.
_TASKS_FOR_PANDAS = {
    "index_columns": ["task"],
    "columns": [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": numpy, "metadata": None}
        for name, kind, numpy in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ],
}


class Origin(Struct, frozen=True):
    episode_index: int
    trail_after: str
    trail_last: str


class Origins(Struct, frozen=True):
    """meta/robotd.json, which also marks a dataset as one that robotd may add to."""

    version: Literal[1]
    episodes: list[Origin]


class Episode:
    """Raises Refusal, SetupError or OSError. Unless it is saved, the dataset stays as it was."""

    def __init__(self, begin: Begin) -> None:
        self._begin, self._root = begin, Path(begin.folder)
        self._staging = self._root / STAGING
        self._states: list[list[float]] = []
        self._actions: list[list[float]] = []
        self._videos: dict[str, VideoWriter] = {}
        shutil.rmtree(self._staging, ignore_errors=True)
        self._require_room()
        if not (self._root / ORIGINS).exists():
            if any(path.is_file() for path in self._root.rglob("*") if path.suffix != ".tmp"):
                raise self._unfit("was not recorded by robotd")
            (self._root / "meta").mkdir(exist_ok=True)
            files.write_atomic(self._root / ORIGINS, _json(Origins(1, [])), 0o644)
        self._before: dict[str, Any] = {"total_episodes": 0, "total_frames": 0, "total_tasks": 0}
        if (self._root / INFO).exists():
            self._before = files.load(self._root / INFO, dict[str, Any], "dataset")
        self._index: int = self._before["total_episodes"]
        self._origins = files.load(self._root / ORIGINS, Origins, "dataset").episodes
        # A crash leaves at most one episode more in the list than `info.json` counts.
        if len(self._origins) - self._index not in (0, 1):
            raise self._unfit("has been changed by another program")
        if self._index >= MOST_EPISODES:
            raise self._unfit(f"has {MOST_EPISODES} episodes, the most that robotd puts in one")

    def __enter__(self) -> Self:
        self._staging.mkdir()
        try:
            for name, size in self._begin.sizes.items():
                self._videos[f"observation.images.{name}"] = VideoWriter(
                    name, size, self._staging / f"{name}.mjpeg"
                )
            wanted = self._begin.fps, self._features()
            if self._index and (self._before["fps"], self._before["features"]) != wanted:
                raise self._unfit("has another rate, or other limbs, cameras or picture sizes")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for writer in self._videos.values():
            writer.close()
        shutil.rmtree(self._staging, ignore_errors=True)

    def add(self, row: Row) -> None:
        if len(self._states) % self._begin.fps == 0:
            self._require_room()
        self._states.append(row.state)
        self._actions.append(row.action)
        for writer, jpeg in zip(self._videos.values(), row.jpegs, strict=True):
            writer.add(jpeg)

    def save(self, end: End, working: Callable[[], None]) -> int:
        """Gives the episode's index."""

        def each_second() -> None:
            self._require_room()
            working()

        begin, index, length = self._begin, self._index, len(self._states)
        first, tasks = self._before["total_frames"], self._tasks()
        frames = np.arange(length)
        counters = frames, np.full(length, index), first + frames, np.full(length, tasks.index(begin.task))
        columns: dict[str, Any] = {
            "action": np.array(self._actions, np.float32),
            "observation.state": np.array(self._states, np.float32),
            "timestamp": (frames / begin.fps).astype(np.float32),
            **dict(zip(_COUNTERS, counters, strict=True)),
        }
        stats = {key: statistics.of_episode(rows, length) for key, rows in columns.items()}
        entry = {"episode_index": index, "tasks": [begin.task], "length": length}
        entry |= {"dataset_from_index": first, "dataset_to_index": first + length}
        for part in ("data", "meta/episodes", *(f"videos/{key}" for key in self._videos)):
            entry |= {f"{part}/{name}": value for name, value in _place(index).items()}
        made = [_VIDEO.format(video_key=key, **_place(index)) for key in self._videos]
        for (key, writer), name in zip(self._videos.items(), made, strict=True):
            pixels = writer.encode(self._staged(name), begin.fps, each_second)
            stats[key] = statistics.of_episode(pixels, length, (3, 1, 1))
            entry |= {f"videos/{key}/from_timestamp": 0.0, f"videos/{key}/to_timestamp": length / begin.fps}
        entry |= {f"stats/{key}/{name}": value for key in stats for name, value in stats[key].items()}

        named = pa.table({"task_index": range(len(tasks)), "task": tasks})
        tables = {
            _TASKS: named.replace_schema_metadata({"pandas": json.dumps(_TASKS_FOR_PANDAS)}),
            _DATA.format(**_place(index)): pa.table({key: _column(rows) for key, rows in columns.items()}),
            _EPISODES.format(**_place(index)): pa.Table.from_pylist([entry]),
        }
        documents = {
            _STATS: self._with_earlier(stats, working),
            ORIGINS: Origins(1, [*self._origins[:index], Origin(index, end.trail_after, end.trail_last)]),
            INFO: self._info(first + length, len(tasks)),
        }
        for name, table in tables.items():
            pq.write_table(table, self._staged(name))
        for name, document in documents.items():
            self._staged(name).write_bytes(_json(document))
        # A failed save may have left an entry, which LeRobot would take to describe these files.
        (self._root / _EPISODES.format(**_place(index))).unlink(missing_ok=True)
        for name in (*made, *tables, *documents):
            self._move_in(name)
        return index

    def _tasks(self) -> list[str]:
        known = pq.ParquetFile(self._root / _TASKS).read()["task"].to_pylist() if self._index else []
        return list(dict.fromkeys([*known[: self._before["total_tasks"]], self._begin.task]))

    def _with_earlier(self, stats: dict[str, Any], working: Callable[[], None]) -> dict[str, Any]:
        every = {key: [own] for key, own in stats.items()}
        for index in range(self._index):
            entry = pq.ParquetFile(self._root / _EPISODES.format(**_place(index))).read().to_pylist()[0]
            for key, own in stats.items():
                every[key].append({name: entry[f"stats/{key}/{name}"] for name in own})
            working()
        return {key: statistics.together(episodes) for key, episodes in every.items()}

    def _features(self) -> dict[str, Any]:
        keys = list(self._begin.keys)
        features: dict[str, Any] = {
            name: {"dtype": "float32", "shape": [len(keys)], "names": keys}
            for name in ("action", "observation.state")
        }
        for key, writer in self._videos.items():
            video = {"height": writer.height, "width": writer.width, "codec": "h264", "pix_fmt": "yuv420p"}
            video |= {"is_depth_map": False, "fps": self._begin.fps, "channels": 3}
            features[key] = {
                "dtype": "video",
                "shape": [writer.height, writer.width, 3],
                "names": ["height", "width", "channels"],
                "info": {f"video.{name}": value for name, value in video.items()} | {"has_audio": False},
            }
        scalars = {"timestamp": "float32"} | dict.fromkeys(_COUNTERS, "int64")
        return features | {key: {"dtype": kind, "shape": [1], "names": None} for key, kind in scalars.items()}

    def _info(self, frames: int, tasks: int) -> dict[str, Any]:
        return {
            "codebase_version": "v3.0",
            "robot_type": self._begin.robot,
            "total_episodes": self._index + 1,
            "total_frames": frames,
            "total_tasks": tasks,
            "chunks_size": _CHUNK,
            "fps": self._begin.fps,
            "splits": {"train": f"0:{self._index + 1}"},
            "data_path": _DATA,
            "video_path": _VIDEO if self._videos else None,
            "features": self._features(),
        }

    def _staged(self, name: str) -> Path:
        return self._staging / name.replace("/", "_")

    def _move_in(self, name: str) -> None:
        staged, target = self._staged(name), self._root / name
        files.sync(staged)
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            staged.replace(target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            # Before Linux 5.19, a confined process cannot move a file to another folder.
            copy = Path(shutil.copyfile(staged, target.with_suffix(".tmp")))
            files.sync(copy)
            copy.replace(target)
        for folder in Path(name).parents:
            files.sync(self._root / folder)

    def _require_room(self) -> None:
        if shutil.disk_usage(self._root).free < self._begin.keep_free_bytes:
            reserve = f"{self._begin.keep_free_bytes >> 20} MiB"
            raise OSError(errno.ENOSPC, f"less than the {reserve} of `learning.keep_free_mib` is free")

    def _unfit(self, why: str) -> Refusal:
        name = printable(self._root.name)
        return Refusal("recording.dataset", f"The dataset {name} {why}. Record under another name.")


def _place(episode: int) -> dict[str, int]:
    return {"chunk_index": episode // _CHUNK, "file_index": episode % _CHUNK}


def _column(rows: Any) -> Any:
    """LeRobot takes a feature of one number for a scalar."""
    flat = pa.array(rows.ravel())
    return flat if rows.size == len(rows) else pa.FixedSizeListArray.from_arrays(flat, rows.shape[1])


def _json(document: object) -> bytes:
    return json.dumps(to_builtins(document)).encode() + b"\n"
