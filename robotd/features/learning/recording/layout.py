"""Where things lie in a LeRobotDataset v3.0 that robotd records, and robotd's own file in it."""

from typing import Literal

from msgspec import Struct

INFO, ORIGINS, TASKS, STATS = "meta/info.json", "meta/robotd.json", "meta/tasks.parquet", "meta/stats.json"
STAGING = ".staging"
MOST_EPISODES = 4000  # so that the list of origins stays a file that robotd reads

CHUNK = 1000
_FILE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
DATA, ENTRY = f"data/{_FILE}.parquet", f"meta/episodes/{_FILE}.parquet"
VIDEO = f"videos/{{video_key}}/{_FILE}.mp4"
COUNTERS = ("frame_index", "episode_index", "index", "task_index")


class Origin(Struct, frozen=True, omit_defaults=True):
    """`began_at` is the first frame's Unix time. The first release did not store it."""

    episode_index: int
    trail_after: str
    trail_last: str
    began_at: float | None = None


class Origins(Struct, frozen=True):
    """meta/robotd.json, which also marks a dataset as one that robotd may change."""

    version: Literal[1]
    episodes: list[Origin]


def place(number: int) -> dict[str, int]:
    return {"chunk_index": number // CHUNK, "file_index": number % CHUNK}


def data_file(episode: int) -> str:
    return DATA.format(**place(episode))


def entry_file(episode: int) -> str:
    return ENTRY.format(**place(episode))


def video_file(key: str, number: int) -> str:
    """A video keeps its number when an earlier episode is deleted."""
    return VIDEO.format(video_key=key, **place(number))
