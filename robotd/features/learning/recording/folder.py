"""A dataset's folder: reading what it holds, and putting staged files in their place."""

import errno
import fcntl
import json
import os
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import Struct, to_builtins
from numpy.typing import NDArray

from robotd.common import files
from robotd.common.errors import Refusal
from robotd.common.schema import printable
from robotd.features.learning.recording import layout, statistics
from robotd.features.learning.recording.layout import INFO, ORIGINS, STAGING, TASKS, Origins

_PLAN = "plan.json"
_SHARES = b"robotd.pixel_shares"
# Without this, pandas would not take `task` for the index, and tasks would read back as numbers.
_TASKS_FOR_PANDAS = {
    "index_columns": ["task"],
    "columns": [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": numpy, "metadata": None}
        for name, kind, numpy in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ],
}


class Entry(NamedTuple):
    """An episode's row in `meta/episodes`, and each camera's share of pixels at each level."""

    row: dict[str, Any]
    shares: dict[str, NDArray[np.float64]]

    def video_number(self, key: str) -> int:
        return int(
            self.row[f"videos/{key}/chunk_index"] * layout.CHUNK + self.row[f"videos/{key}/file_index"]
        )

    def statistics(self, key: str) -> statistics.Statistics:
        prefix = f"stats/{key}/"
        return {name.removeprefix(prefix): it for name, it in self.row.items() if name.startswith(prefix)}

    def table(self) -> Any:
        shares = json.dumps({key: it.tolist() for key, it in self.shares.items()})
        return pa.Table.from_pylist([self.row], metadata={_SHARES: shares})


class _Plan(Struct, frozen=True):
    """Once it is on the disk the change is made, even if it must be finished after a power cut."""

    moves: list[str]
    removals: list[str]


class DatasetFolder:
    """Raises Refusal, SetupError or OSError."""

    def __init__(self, root: Path) -> None:
        self.root, self.staging = root, root / STAGING
        self._finish()
        if not (root / ORIGINS).exists():
            raise unfit(root, "was not recorded by robotd")
        self.info: dict[str, Any] = {"total_episodes": 0, "total_frames": 0, "total_tasks": 0, "features": {}}
        if (root / INFO).exists():
            self.info = files.load(root / INFO, dict[str, Any], "dataset")
        self.episodes: int = self.info["total_episodes"]
        origins = files.load(root / ORIGINS, Origins, "dataset").episodes
        # A crash leaves at most one episode more in the list than `info.json` counts.
        if len(origins) - self.episodes not in (0, 1):
            raise unfit(root, "has been changed by another program")
        self.origins = origins[: self.episodes]
        self.video_keys = [key for key, it in self.info["features"].items() if it["dtype"] == "video"]

    def tasks(self) -> list[str]:
        known = self.read(self.root / TASKS)["task"].to_pylist() if self.episodes else []
        return known[: self.info["total_tasks"]]

    def entry(self, episode: int) -> Entry:
        table = self.read(self.root / layout.entry_file(episode))
        shares = json.loads((table.schema.metadata or {}).get(_SHARES, "{}"))
        return Entry(table.to_pylist()[0], {key: np.array(it) for key, it in shares.items()})

    def read(self, path: Path, columns: list[str] | None = None) -> Any:
        try:
            return pq.ParquetFile(path).read(columns, use_threads=False)
        except (FileNotFoundError, pa.ArrowInvalid):
            detail = f"{printable(str(path), 400)} is missing or damaged. Restore it from a copy."
            raise Refusal("recording.invalid", f"{detail} Or record under another name.") from None

    def statistics(
        self, episodes: Sequence[tuple[Entry, Path]], features: Mapping[str, Any], working: Callable[[], None]
    ) -> dict[str, statistics.Statistics]:
        """Of a whole dataset, given each episode's entry and its file of rows."""
        found, frames = {}, sum(entry.row["length"] for entry, _ in episodes)
        for key, feature in features.items():
            if feature["dtype"] == "video":
                each = [(entry.statistics(key), entry.shares.get(key)) for entry, _ in episodes]
                found[key] = statistics.of_all_pictures(each)
                continue
            rows = np.empty((frames, *feature["shape"]), feature["dtype"])
            for entry, path in episodes:
                first, last = entry.row["dataset_from_index"], entry.row["dataset_to_index"]
                rows[first:last] = numbers(self.read(path, [key])[key])
                working()
            found[key] = statistics.of_rows(rows)
        return found

    def clear_staging(self) -> None:
        shutil.rmtree(self.staging, ignore_errors=True)

    def staged(self, name: str) -> Path:
        return self.staging / name.replace("/", "_")

    def stage_table(self, name: str, table: Any) -> None:
        pq.write_table(table, self.staged(name))

    def stage_tasks(self, tasks: Sequence[str]) -> None:
        named = pa.table({"task_index": range(len(tasks)), "task": tasks})
        self.stage_table(TASKS, named.replace_schema_metadata({"pandas": json.dumps(_TASKS_FOR_PANDAS)}))

    def stage_document(self, name: str, document: object) -> None:
        self.staged(name).write_bytes(as_json(document))

    def move_in(self, name: str) -> None:
        staged, target = self.staged(name), self.root / name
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
            files.sync(self.root / folder)

    def commit(self, moves: Iterable[str], removals: Iterable[str]) -> None:
        """Move these staged files in and remove those others: all of it, or none."""
        plan = _Plan(list(moves), list(removals))
        for name in plan.moves:
            files.sync(self.staged(name))
        files.sync(self.root)
        files.write_atomic(self.staging / _PLAN, as_json(plan))
        self._finish()

    def _finish(self) -> None:
        """Carry out any plan. Each step may be done twice."""
        lock = os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)  # a reader may open the folder beside a recording
            if not (self.staging / _PLAN).exists():
                return
            plan = files.load(self.staging / _PLAN, _Plan, "dataset")
            for name in plan.moves:
                if self.staged(name).exists():
                    self.move_in(name)
            for path in (*(self.root / name for name in plan.removals), self.staging / _PLAN):
                if path.exists():
                    path.unlink()
                    files.sync(path.parent)
            self.clear_staging()
        finally:
            os.close(lock)


def unfit(root: Path, why: str) -> Refusal:
    return Refusal(
        "recording.dataset", f"The dataset {printable(root.name)} {why}. Record under another name."
    )


def as_json(document: object) -> bytes:
    return json.dumps(to_builtins(document)).encode() + b"\n"


def totals(episodes: int, frames: int, tasks: int) -> dict[str, Any]:
    """The part of `info.json` that changes."""
    counts = {"total_episodes": episodes, "total_frames": frames, "total_tasks": tasks}
    return counts | {"splits": {"train": f"0:{episodes}"}}


def numbering(episode: int, first: int, length: int, task: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """The columns that say where an episode stands in its dataset, and the same fields of its entry."""
    frames = np.arange(length)
    counters = frames, np.full(length, episode), first + frames, np.full(length, task)
    columns = dict(zip(layout.COUNTERS, counters, strict=True))
    row = {"episode_index": episode, "dataset_from_index": first, "dataset_to_index": first + length}
    for part in ("data", "meta/episodes"):
        row |= {f"{part}/{name}": value for name, value in layout.place(episode).items()}
    return columns, row


def flattened(stats: Mapping[str, statistics.Statistics]) -> dict[str, Any]:
    """As an entry holds them."""
    return {f"stats/{key}/{name}": value for key, own in stats.items() for name, value in own.items()}


def column(rows: NDArray[Any]) -> Any:
    """LeRobot takes a feature of one number for a scalar."""
    flat = pa.array(rows.ravel())
    return flat if rows.size == len(rows) else pa.FixedSizeListArray.from_arrays(flat, rows.shape[1])


def numbers(stored: Any) -> NDArray[Any]:
    """A column as one row a frame."""
    values = stored.combine_chunks()
    flat = values.flatten() if pa.types.is_fixed_size_list(values.type) else values
    return np.asarray(flat).reshape(len(values), -1)
