"""Adding one episode to a LeRobotDataset v3.0, with pyarrow and PyAV alone.

Each episode has files of its own, so no earlier one is ever rewritten. Everything is made in a staging
folder and then moved into place, `info.json` last: the episode exists once that counts it.
"""

import errno
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from robotd.common import files
from robotd.features.learning.recording import folder, layout, statistics
from robotd.features.learning.recording.folder import DatasetFolder, Entry, unfit
from robotd.features.learning.recording.layout import (
    INFO,
    MOST_EPISODES,
    ORIGINS,
    STATS,
    TASKS,
    Origin,
    Origins,
)
from robotd.features.learning.recording.messages import Begin, End, Row
from robotd.features.learning.recording.video import VideoWriter


class Episode:
    """Raises Refusal, SetupError or OSError. Unless it is saved, the dataset stays as it was."""

    def __init__(self, begin: Begin) -> None:
        self._begin, self._root = begin, Path(begin.folder)
        self._states: list[list[float]] = []
        self._actions: list[list[float]] = []
        self._videos: dict[str, VideoWriter] = {}
        if not any(path.is_file() for path in self._root.rglob("*") if path.suffix != ".tmp"):
            (self._root / "meta").mkdir(exist_ok=True)
            files.write_atomic(self._root / ORIGINS, folder.as_json(Origins(1, [])), 0o644)
        self._dataset = dataset = DatasetFolder(self._root)
        dataset.clear_staging()
        self._require_room()
        self._index = dataset.episodes
        if self._index >= MOST_EPISODES:
            raise unfit(self._root, f"has {MOST_EPISODES} episodes, the most that robotd puts in one")
        # Saving reads them all. Found missing only then, they would cost the episode.
        for index in range(self._index):
            for name in (layout.data_file(index), layout.entry_file(index)):
                if not (self._root / name).exists():
                    raise unfit(self._root, f"has lost {name}")

    def __enter__(self) -> Self:
        dataset = self._dataset
        dataset.staging.mkdir()
        try:
            for name, size in self._begin.sizes.items():
                self._videos[f"observation.images.{name}"] = VideoWriter(
                    name, size, dataset.staging / f"{name}.mjpeg"
                )
            wanted = self._begin.fps, self._features()
            if self._index and (dataset.info["fps"], dataset.info["features"]) != wanted:
                raise unfit(self._root, "has another rate, or other limbs, cameras or picture sizes")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for writer in self._videos.values():
            writer.close()
        self._dataset.clear_staging()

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

        begin, dataset, index, length = self._begin, self._dataset, self._index, len(self._states)
        episodes = []
        for earlier in range(index):
            episodes.append((dataset.entry(earlier), self._root / layout.data_file(earlier)))
            working()
        first, tasks = dataset.info["total_frames"], list(dict.fromkeys([*dataset.tasks(), begin.task]))
        counters, row = folder.numbering(index, first, length, tasks.index(begin.task))
        columns = {
            "action": np.array(self._actions, np.float32),
            "observation.state": np.array(self._states, np.float32),
            "timestamp": (np.arange(length) / begin.fps).astype(np.float32),
            **counters,
        }
        stats = {key: statistics.of_rows(rows) for key, rows in columns.items()}
        row |= {"tasks": [begin.task], "length": length}
        videos, shares = [], {}
        for key, writer in self._videos.items():
            number = episodes[-1][0].video_number(key) + 1 if episodes else 0
            videos.append(layout.video_file(key, number))
            shares[key] = writer.encode(dataset.staged(videos[-1]), begin.fps, each_second)
            stats[key] = statistics.of_pictures(shares[key], length)
            row |= {f"videos/{key}/{name}": value for name, value in layout.place(number).items()}
            row |= {f"videos/{key}/from_timestamp": 0.0, f"videos/{key}/to_timestamp": length / begin.fps}
        entry = Entry(row | folder.flattened(stats), shares)

        data_file, entry_file = layout.data_file(index), layout.entry_file(index)
        dataset.stage_tasks(tasks)
        dataset.stage_table(data_file, pa.table({key: folder.column(it) for key, it in columns.items()}))
        dataset.stage_table(entry_file, entry.table())
        episodes.append((entry, dataset.staged(data_file)))
        origin = Origin(index, end.trail_after, end.trail_last, end.began_at)
        dataset.stage_document(STATS, dataset.statistics(episodes, self._features(), working))
        dataset.stage_document(ORIGINS, Origins(1, [*dataset.origins, origin]))
        dataset.stage_document(INFO, self._info() | folder.totals(index + 1, first + length, len(tasks)))
        # A failed save may have left an entry, which LeRobot would take to describe these files.
        (self._root / entry_file).unlink(missing_ok=True)
        for name in (*videos, TASKS, data_file, entry_file, STATS, ORIGINS, INFO):
            dataset.move_in(name)
        return index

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
        scalars = {"timestamp": "float32"} | dict.fromkeys(layout.COUNTERS, "int64")
        return features | {key: {"dtype": kind, "shape": [1], "names": None} for key, kind in scalars.items()}

    def _info(self) -> dict[str, Any]:
        return {
            "codebase_version": "v3.0",
            "robot_type": self._begin.robot,
            "chunks_size": layout.CHUNK,
            "fps": self._begin.fps,
            "data_path": layout.DATA,
            "video_path": layout.VIDEO if self._videos else None,
            "features": self._features(),
        }

    def _require_room(self) -> None:
        if shutil.disk_usage(self._root).free < self._begin.keep_free_bytes:
            reserve = f"{self._begin.keep_free_bytes >> 20} MiB"
            raise OSError(errno.ENOSPC, f"less than the {reserve} of `learning.keep_free_mib` is free")
