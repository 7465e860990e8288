"""Taking one episode out of a dataset. LeRobot allows no gaps, so the later ones are numbered anew."""

from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from robotd.common.errors import Refusal
from robotd.common.schema import printable
from robotd.features.learning.recording import folder, layout, statistics
from robotd.features.learning.recording.folder import DatasetFolder, Entry
from robotd.features.learning.recording.layout import INFO, ORIGINS, STATS, TASKS, Origin, Origins


def delete_episode(
    dataset: DatasetFolder, episode: int, trail_last: str | None, working: Callable[[], None]
) -> Origin:
    """Raises Refusal, SetupError or OSError. With `trail_last`, it must be that episode's."""
    name = printable(dataset.root.name)
    if episode >= dataset.episodes:
        detail = f"The dataset {name} has {dataset.episodes} episodes, numbered from 0. Nothing was deleted."
        raise Refusal("recording.unknown", detail)
    deleted = dataset.origins[episode]
    if trail_last not in (None, deleted.trail_last):
        detail = f"Episode {episode} of {name} is another one now. Nothing was deleted. List them again."
        raise Refusal("recording.changed", detail)

    entry = dataset.entry(episode)
    removals = [layout.video_file(key, entry.video_number(key)) for key in dataset.video_keys]
    # The one after the last is what a failed save may have left.
    for last in (dataset.episodes - 1, dataset.episodes):
        removals += [layout.data_file(last), layout.entry_file(last)]
    kept = [origin for index, origin in enumerate(dataset.origins) if index != episode]
    dataset.clear_staging()
    dataset.staging.mkdir()
    try:
        origins = [replace(origin, episode_index=index) for index, origin in enumerate(kept)]
        dataset.stage_document(ORIGINS, Origins(1, origins))
        moves = _stage_without(dataset, episode, working) if kept else []
    except BaseException:
        dataset.clear_staging()
        raise
    dataset.commit([ORIGINS, *moves], removals if kept else [INFO, STATS, TASKS, *removals])
    return deleted


def _stage_without(dataset: DatasetFolder, episode: int, working: Callable[[], None]) -> list[str]:
    """Gives the names of what it has staged."""
    entries = {}
    for was in range(dataset.episodes):
        if was != episode:
            entries[was] = dataset.entry(was)
            working()
    known, used = dataset.tasks(), {entry.row["tasks"][0] for entry in entries.values()}
    tasks = [task for task in known if task in used]
    episodes: list[tuple[Entry, Path]] = []
    moves, first = [], 0
    for index, (was, entry) in enumerate(entries.items()):
        task, length, path = entry.row["tasks"][0], entry.row["length"], dataset.root / layout.data_file(was)
        if index != was or tasks.index(task) != known.index(task):
            columns, row = folder.numbering(index, first, length, tasks.index(task))
            table = dataset.read(path)
            for key, values in columns.items():
                table = table.set_column(table.schema.get_field_index(key), key, folder.column(values))
            row |= folder.flattened({key: statistics.of_rows(values) for key, values in columns.items()})
            entry, path = Entry(entry.row | row, entry.shares), dataset.staged(layout.data_file(index))
            dataset.stage_table(layout.data_file(index), table)
            dataset.stage_table(layout.entry_file(index), entry.table())
            moves += [layout.data_file(index), layout.entry_file(index)]
            working()
        episodes.append((entry, path))
        first += length
    dataset.stage_tasks(tasks)
    dataset.stage_document(STATS, dataset.statistics(episodes, dataset.info["features"], working))
    dataset.stage_document(INFO, dataset.info | folder.totals(len(episodes), first, len(tasks)))
    return [*moves, TASKS, STATS, INFO]
