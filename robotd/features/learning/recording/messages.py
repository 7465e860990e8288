"""What the gateway and the process that reads and writes datasets say to each other."""

from robotd.common.worker import Message
from robotd.features.learning.recording.layout import Origin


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
    began_at: float | None = None


class Working(Message, frozen=True):
    pass


class Saved(Message, frozen=True):
    episode: int


class Show(Message, frozen=True):
    """It is answered with a `Listed` for each episode, and then `Shown`."""

    folder: str
    secrets: tuple[str, ...]


class Listed(Message, frozen=True):
    origin: Origin
    task: str
    frames: int
    files: list[str]


class Shown(Message, frozen=True):
    fps: int


class Delete(Message, frozen=True):
    folder: str
    secrets: tuple[str, ...]
    episode: int
    trail_last: str | None


class Deleted(Message, frozen=True):
    origin: Origin
    left: int
