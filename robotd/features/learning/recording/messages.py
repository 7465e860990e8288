"""What the gateway and the process that writes an episode say to each other."""

from robotd.common.worker import Message


class Begin(Message, frozen=True):
    """`sizes` has each camera's width and height, by its name in the dataset."""

    folder: str
    robot: str
    task: str
    fps: int
    keys: tuple[str, ...]
    sizes: dict[str, tuple[int, int]]
    keep_free_bytes: int
    secrets: tuple[str, ...] = ()


class Row(Message, frozen=True):
    state: list[float]
    action: list[float]
    jpegs: list[bytes]


class End(Message, frozen=True):
    """The episode came from the trail's lines after `trail_after`, up to `trail_last`."""

    trail_after: str
    trail_last: str


class Working(Message, frozen=True):
    pass


class Saved(Message, frozen=True):
    episode: int
