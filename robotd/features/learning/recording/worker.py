"""The process that writes one episode. It ends when the gateway does."""

import os
from pathlib import Path

from robotd.common import confinement
from robotd.common.errors import Refusal
from robotd.common.schema import printable
from robotd.common.worker import ParentPipe, Ready, serve
from robotd.features.learning.recording.messages import Begin, End, Row, Saved, Working

_NICENESS = 10


def _record(parent: ParentPipe) -> None:
    confinement.step_back()
    confinement.keep_offline()
    os.nice(_NICENESS)
    begin: Begin = parent.receive(Begin)
    try:
        Path(begin.folder).mkdir(parents=True, exist_ok=True)
        confinement.confine(map(Path, begin.secrets), (), Path(begin.folder), tcp=False)
        # After the confinement, which does not bind threads that were there before it.
        from robotd.features.learning.recording.dataset import Episode

        with Episode(begin) as episode:
            parent.send(Ready())
            while isinstance(message := parent.receive(Row | End), Row):
                episode.add(message)
            index = episode.save(message, lambda: parent.send(Working()))
    except OSError as error:
        where = printable(begin.folder, 400)
        detail = f"{where} cannot be written: {error.strerror}. Earlier episodes are safe."
        detail += " Free some space, or mend the disk."
        raise Refusal("recording.disk", detail) from None
    parent.send(Saved(index))


if __name__ == "__main__":
    serve("recording", "learn", _record)
