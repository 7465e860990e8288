"""A SQLite file that one process holds, and whose commits survive a power cut."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


class Database(sqlite3.Connection):
    """It keeps the file locked from its first write until it is closed. Use it from one thread at a time.

    Everything here raises sqlite3.Error.
    """

    def __init__(self, path: Path, lock_wait_s: float) -> None:
        super().__init__(path, timeout=lock_wait_s, isolation_level=None, check_same_thread=False)
        try:
            self.execute("PRAGMA locking_mode = EXCLUSIVE")
            self.execute("PRAGMA synchronous = FULL")
        except sqlite3.Error:
            self.close()
            raise

    def value(self, query: str) -> Any:
        return self.execute(query).fetchone()[0]

    def is_empty(self) -> bool:
        return not self.value("SELECT count(*) FROM sqlite_master")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing, and on the disk once the block has ended."""
        with self:
            self.execute("BEGIN EXCLUSIVE")
            yield
