"""The process that writes, lists or deletes an episode. It ends when the gateway does."""

import os
import time
from pathlib import Path

from robotd.common import confinement
from robotd.common.errors import Refusal
from robotd.common.schema import printable
from robotd.common.worker import Message, ParentPipe, Ready, serve
from robotd.features.learning.recording import layout
from robotd.features.learning.recording.messages import (
    Begin,
    Delete,
    Deleted,
    End,
    Listed,
    Row,
    Saved,
    Show,
    Shown,
    Working,
)

_NICENESS = 10
_SIGN_OF_LIFE_S = 1.0


class _Job:
    """The libraries are imported after the confinement, which does not bind threads that came before it."""

    def __init__(self, parent: ParentPipe) -> None:
        self._parent, self._told_s = parent, 0.0

    def record(self, begin: Begin) -> Saved:
        from robotd.features.learning.recording.dataset import Episode

        with Episode(begin) as episode:
            self._parent.send(Ready())
            while isinstance(message := self._parent.receive(Row | End), Row):
                episode.add(message)
            return Saved(episode.save(message, self._working))

    def show(self, show: Show) -> Shown:
        from robotd.features.learning.recording.folder import DatasetFolder

        dataset = DatasetFolder(Path(show.folder))
        for index, origin in enumerate(dataset.origins):
            entry = dataset.entry(index)
            names = [layout.video_file(key, entry.video_number(key)) for key in dataset.video_keys]
            names += [layout.data_file(index), layout.entry_file(index)]
            self._parent.send(Listed(origin, entry.row["tasks"][0], entry.row["length"], names))
        return Shown(dataset.info.get("fps", 0))

    def delete(self, delete: Delete) -> Deleted:
        from robotd.features.learning.recording.deletion import delete_episode
        from robotd.features.learning.recording.folder import DatasetFolder

        dataset = DatasetFolder(Path(delete.folder))
        origin = delete_episode(dataset, delete.episode, delete.trail_last, self._working)
        return Deleted(origin, dataset.episodes - 1)

    def _working(self) -> None:
        if time.monotonic() - self._told_s > _SIGN_OF_LIFE_S:
            self._told_s = time.monotonic()
            self._parent.send(Working())


def _work(parent: ParentPipe) -> None:
    confinement.step_back()
    confinement.keep_offline()
    os.nice(_NICENESS)
    asked: Begin | Show | Delete = parent.receive(Begin | Show | Delete)
    job = _Job(parent)
    try:
        Path(asked.folder).mkdir(parents=True, exist_ok=True)
        confinement.confine(map(Path, asked.secrets), (), Path(asked.folder), tcp=False)
        if isinstance(asked, Begin):
            answer: Message = job.record(asked)
        else:
            answer = job.show(asked) if isinstance(asked, Show) else job.delete(asked)
    except OSError as error:
        where = printable(asked.folder, 400)
        detail = f"{where} cannot be read or written: {error.strerror or error}. Other episodes are safe."
        detail += " Free some space, or mend the disk."
        raise Refusal("recording.disk", detail) from None
    parent.send(answer)


if __name__ == "__main__":
    serve("recording", "learn", _work)
