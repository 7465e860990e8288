"""`robotd workspace`: keep a folder until told to end, or take a person's word for looser limits."""

import logging
import signal
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from robotd.apps.workspace.action_token import identify
from robotd.apps.workspace.folder import Folder
from robotd.apps.workspace.loop import ROUND_S, WorkspaceLoop
from robotd.apps.workspace.markdown import FileError, parse
from robotd.apps.workspace.pages import SAFETY, problem_of
from robotd.apps.workspace.records import Records, records_path
from robotd.apps.workspace.safety import Safety, read_safety
from robotd.client import Client
from robotd.client.results import Json
from robotd.common import files
from robotd.common.errors import SetupError, os_errors

_log = logging.getLogger(__name__)


@contextmanager
def open_workspace(
    path: Path, records: Path | None, token: str, connect: Callable[[str], Client]
) -> Iterator[WorkspaceLoop]:
    """Raises SetupError."""
    identify(token)
    where = records_path(path, records)
    with os_errors(f"{files.describe('workspace', path)} cannot be made", "Name a folder."):
        path.mkdir(parents=True, exist_ok=True)
    with closing(Folder(path)) as folder:
        folder.claim()
        with _opened(where) as kept, closing(WorkspaceLoop(folder, kept, token, connect)) as loop:
            yield loop


def serve(path: Path, records: Path | None, token: str, connect: Callable[[str], Client]) -> None:
    """Until SIGINT, SIGTERM or SIGHUP. Raises SetupError."""
    signalled: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: signalled.append(received))
    with open_workspace(path, records, token, connect) as loop:
        _log.info("Keeping %s. Point the agent at its ACTIONS.md.", files.describe("workspace", path))
        while not signalled:
            loop.round()
            time.sleep(ROUND_S)


def accept_safety(path: Path, records: Path | None, agrees: Callable[[Json, Json], bool]) -> bool:
    """`agrees` is shown the limits in force, and those that would replace them. Raises SetupError."""
    where = records_path(path, records)
    if not where.exists():
        raise SetupError(
            f"{files.describe('records folder', where.parent)} has nothing on that workspace. Run this as "
            "the user that keeps it, with the same --records."
        )
    with closing(Folder(path)) as folder, _opened(where) as kept:
        try:
            written, _ = read_safety(parse(folder.read(SAFETY)))
        except FileError as fault:
            raise SetupError(str(problem_of(SAFETY, fault))) from None
        if agreed := agrees((kept.safety or Safety()).plain(), written.plain()):
            kept.set_safety(written)
        return agreed


@contextmanager
def _opened(where: Path) -> Iterator[Records]:
    label = files.describe("records file", where)
    try:
        with os_errors(f"{label} cannot be made", "Give other --records."):
            records = Records(where)
        with closing(records):
            yield records
    except sqlite3.Error as error:
        raise SetupError(
            f"{label} cannot be used: {error}. No action runs without it. Mend the disk, or move the file "
            "away; the actions now in ACTIONS.md will then not run."
        ) from None
