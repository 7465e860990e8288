"""What a workspace must never forget (format 1). It lies outside the folder, out of the agent's reach."""

import hashlib
import json
import os
import secrets
import sqlite3
from pathlib import Path
from typing import NamedTuple

import msgspec

from robotd.apps.workspace.safety import Safety
from robotd.client.results import Json
from robotd.common import files
from robotd.common.errors import SetupError

FORMAT = 1
# Choices. An id is remembered for good, and its result while it is among the newest.
MAX_ACTIONS = 100_000
RESULTS_KEPT = 100
QUEUED, RUNNING = "queued", "running"

_TABLES = f"""
BEGIN;
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE actions (id TEXT PRIMARY KEY, skill TEXT, fingerprint TEXT, status TEXT NOT NULL);
CREATE TABLE results (number INTEGER PRIMARY KEY, result TEXT NOT NULL);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Row(NamedTuple):
    skill: str
    fingerprint: str
    status: str


def records_path(workspace: Path, records: Path | None) -> Path:
    """One file for each folder, by its real path. Raises SetupError."""
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
    folder, workspace = (records or Path(home, "robotd", "workspaces")).resolve(), workspace.resolve()
    if folder.is_relative_to(workspace):
        raise SetupError(
            f"{files.describe('records folder', folder)} is inside the workspace, where the agent could "
            "change it. Give another with --records."
        )
    return folder / f"{hashlib.sha256(os.fsencode(workspace)).hexdigest()[:16]}.db"


class Records:
    """Nothing is on disk until `commit`. Each method raises sqlite3.Error if the file fails."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._db = sqlite3.connect(path)
        self._db.execute("PRAGMA synchronous = EXTRA")
        found = self._db.execute("PRAGMA user_version").fetchone()[0]
        if found == 0:
            self._db.executescript(_TABLES)
        elif found != FORMAT:
            raise sqlite3.DatabaseError(f"its format is {found}, and this robotd reads {FORMAT}")
        self.id = self.fact("id") or f"w{secrets.token_hex(6)}"
        self.note("id", self.id)
        self.commit()
        self.rows = {id: Row(*rest) for id, *rest in self._db.execute("SELECT * FROM actions")}
        kept = self._db.execute("SELECT number, result FROM results ORDER BY number DESC").fetchall()
        self.results: list[Json] = [json.loads(result) for _, result in kept]  # newest first
        self.finished: int = kept[0][0] if kept else 0

    def close(self) -> None:
        self._db.close()

    def commit(self) -> None:
        self._db.commit()

    def fact(self, name: str) -> str | None:
        found = self._db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return found and str(found[0])

    def note(self, name: str, value: str) -> None:
        if self.fact(name) != value:
            self._db.execute("REPLACE INTO facts VALUES (?, ?)", (name, value))

    @property
    def safety(self) -> Safety | None:
        """The limits in force. None before SAFETY.md has ever been read."""
        text = self.fact("safety")
        return msgspec.json.decode(text, type=Safety) if text else None

    def set_safety(self, safety: Safety) -> None:
        self.note("safety", json.dumps(safety.plain()))
        self.commit()

    def status(self, id: str) -> str | None:
        return row.status if (row := self.rows.get(id)) else None

    def put(self, id: str, row: Row) -> None:
        if self.rows.get(id) != row:
            self._db.execute("REPLACE INTO actions VALUES (?, ?, ?, ?)", (id, *row))
            self.rows[id] = row

    def forget(self, id: str) -> None:
        self._db.execute("DELETE FROM actions WHERE id = ?", (id,))
        del self.rows[id]

    def add_result(self, result: Json) -> Json | None:
        """Gives the old result that this one has displaced."""
        self.finished += 1
        self._db.execute("INSERT INTO results VALUES (?, ?)", (self.finished, json.dumps(result)))
        self._db.execute("DELETE FROM results WHERE number <= ?", (self.finished - RESULTS_KEPT,))
        self.results.insert(0, result)
        return self.results.pop() if len(self.results) > RESULTS_KEPT else None
