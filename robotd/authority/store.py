"""Tokens, revocations and spending on disk (format 1): SQLite, written in groups by one thread.

Every row is also held in memory, so a file that is deleted under a running daemon is written again.
SQLite does not notice a flipped bit in a row, and silently drops a damaged tail of its log. Either could
undo a revocation, so the rows carry a checksum, and a second file counts the commits.
"""

import asyncio
import contextlib
import logging
import os
import sqlite3
import threading
import zlib
from collections.abc import Mapping
from concurrent.futures import Future
from pathlib import Path

from robotd.common.database import Database
from robotd.common.errors import Refusal, SetupError

STORE_FILE = "authority.db"
FORMAT = 1
RETRY_S = 1.0
# Several times an SD card's worst stall. Past it the caller is refused rather than left waiting.
PATIENCE_S = 5.0

Rows = Mapping[str, bytes | None]

_log = logging.getLogger(__name__)


class _Damaged(Exception):
    pass


class Store:
    """`failure` says why nothing can be saved now, and `warning` what was lost before this start."""

    def __init__(self, state_dir: Path) -> None:
        self._file = _File(state_dir / STORE_FILE)
        self.failure: str | None = None
        self.warning: str | None = None
        self._unread = False
        try:
            try:
                self._file.load()
            except _Damaged as damage:
                self._file.set_aside()
                self.warning = f"{self._file.path} {damage}. Every token is void; issue new ones."
        except SetupError as error:
            self._unread = True
            self.failure, self.warning = f"{STORE_FILE} is from a newer robotd", str(error)
        except (OSError, sqlite3.Error) as error:
            # The file may be sound, so it is left alone.
            self._unread = True
            self._file.close()
            self.failure = self.warning = f"{STORE_FILE} cannot be read ({_why(error)}); restart robotd"
        self._loaded = dict(self._file.rows)
        self._changed = threading.Condition()
        self._pending: dict[str, bytes | None] = {}
        self._waiting: list[tuple[int, Future[str | None]]] = []
        self._issued = self._saved = 0
        self._closing = False
        self._thread = threading.Thread(target=self._work, name="authority-store", daemon=True)
        self._thread.start()

    def take(self, prefix: str) -> dict[str, bytes]:
        """The rows under this prefix as they were at start, given out once."""
        keys = [key for key in self._loaded if key.startswith(prefix)]
        return {key.removeprefix(prefix): self._loaded.pop(key) for key in keys}

    def put(self, rows: Rows) -> int:
        """Queue rows to be saved together, None to delete. Never waits; gives a ticket for `saved`."""
        with self._changed:
            self._pending.update(rows)
            self._issued += 1
            self._changed.notify()
            return self._issued

    async def saved(self, ticket: int | None = None) -> None:
        """Wait until that ticket, or else everything so far, is on disk. Raises Refusal."""
        with self._changed:
            ticket = self._issued if ticket is None else ticket
            if ticket <= self._saved:
                return
            done: Future[str | None] = Future()
            self._waiting.append((ticket, done))
            self._changed.notify()
        try:
            async with asyncio.timeout(PATIENCE_S):
                failure = await asyncio.wrap_future(done)
        except TimeoutError:
            failure = f"the disk has not answered for {PATIENCE_S:g} s"
        if failure:
            raise Refusal(
                "authority.unsaved",
                f"Tokens and budgets cannot be saved: {failure}. The operator must mend the state folder.",
            )

    def close(self) -> None:
        """Make a last try at what is queued."""
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._thread.join(PATIENCE_S)

    def _work(self) -> None:
        last = False
        while not last:
            with self._changed:
                if self.failure:
                    self._changed.wait_for(lambda: self._closing or self._waiting, RETRY_S)
                self._changed.wait_for(lambda: self._closing or self._issued > self._saved)
                rows, self._pending = self._pending, {}
                ticket, last = self._issued, self._closing
            if ticket > self._saved and not self._unread:
                self._commit(rows)
            with self._changed:
                if not self.failure:
                    self._saved = ticket
                for wanted, done in self._waiting:
                    if wanted <= ticket and done.set_running_or_notify_cancel():
                        done.set_result(self.failure)
                self._waiting = [entry for entry in self._waiting if entry[0] > ticket]
        self._file.close()

    def _commit(self, rows: Rows) -> None:
        try:
            self._file.commit(rows)
        except (OSError, sqlite3.Error) as error:
            if not self.failure:
                _log.error("%s cannot be written: %s.", self._file.path, _why(error))
            self.failure = _why(error)
        else:
            self.failure = None


class _File:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows: dict[str, bytes] = {}
        self._log = path.with_name(f"{path.name}-wal")
        self._count = path.with_name(f"{path.name}-count")
        self._db: Database | None = None
        self._inodes: list[int] = []
        self._commits = self._checksum = 0

    def load(self) -> None:
        counted = b""
        with contextlib.suppress(FileNotFoundError):
            counted = self._count.read_bytes()[:20]
        rows, commits, checksum = self._read() if self.path.exists() else ({}, 0, 0)
        if checksum != sum(_checksum(key, body) for key, body in rows.items()):
            raise _Damaged("is damaged: its checksum is wrong")
        if counted.isdigit() and int(counted) > commits:
            raise _Damaged("is missing, or has lost its latest changes")
        self.rows, self._commits, self._checksum = rows, commits, checksum
        if not commits:
            self.close()

    def _read(self) -> tuple[dict[str, bytes], int, int]:
        try:
            db = self._connect()
            if (version := db.value("PRAGMA user_version")) > FORMAT:
                self.close()
                raise SetupError(
                    f"{self.path} has format {version}, and this robotd reads {FORMAT}. "
                    "Upgrade robotd, or delete the file to void every token."
                )
            if db.is_empty():
                return {}, 0, 0
            if db.value("PRAGMA integrity_check(1)") != "ok":
                raise _Damaged("is damaged: it fails SQLite's check")
            rows = dict(db.execute("SELECT CAST(key AS BLOB), CAST(body AS BLOB) FROM rows"))
            commits, checksum = db.execute("SELECT commits, checksum FROM seal").fetchone()
            return {key.decode(): bytes(body) for key, body in rows.items()}, int(commits), int(checksum)
        except (sqlite3.Error, TypeError, ValueError, AttributeError) as error:
            if isinstance(error, sqlite3.Error) and not _is_damage(error):
                raise
            raise _Damaged(f"is damaged ({_why(error)})") from None

    def commit(self, changes: Rows) -> None:
        for key, body in changes.items():
            if key in self.rows:
                self._checksum -= _checksum(key, self.rows.pop(key))
            if body is not None:
                self.rows[key] = body
                self._checksum += _checksum(key, body)
        try:
            if self._db and self._inodes != self._find():
                self._discard()
            self._write(changes)
        except (OSError, sqlite3.Error) as error:
            if isinstance(error, sqlite3.Error) and _is_damage(error):
                self._discard()
            self.close()
            raise

    def _write(self, changes: Rows) -> None:
        afresh = self._db is None
        db = self._db or self._connect()
        with db.transaction():
            if afresh:
                changes = self.rows
                db.execute(f"PRAGMA user_version = {FORMAT}")
                for table in ("rows (key TEXT PRIMARY KEY, body BLOB)", "seal (commits INT, checksum INT)"):
                    db.execute(f"DROP TABLE IF EXISTS {table.split()[0]}")
                    db.execute(f"CREATE TABLE {table}")
            for key, body in changes.items():
                if body is None:
                    db.execute("DELETE FROM rows WHERE key = ?", (key,))
                else:
                    db.execute(
                        "INSERT INTO rows VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET body = excluded.body",
                        (key, body),
                    )
            self._commits += 1
            db.execute(
                "REPLACE INTO seal (rowid, commits, checksum) VALUES (1, ?, ?)",
                (self._commits, self._checksum),
            )
        if afresh or not all(self._inodes):
            self._inodes = self._find()
        # Written second and never synced, so a power cut can leave it behind but not ahead.
        # Unbuffered, since each system call here takes the interpreter from the event loop again.
        count = os.open(self._count, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            os.write(count, b"%020d\n" % self._commits)
        finally:
            os.close(count)

    def _connect(self) -> Database:
        # SQLite gives its log the mode of the main file.
        with contextlib.suppress(FileExistsError):
            self.path.touch(0o600, exist_ok=False)
        if self.path.stat().st_mode & 0o077:
            self.path.chmod(0o600)
        self._db = db = Database(self.path, lock_wait_s=2)
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA wal_autocheckpoint = 256")
        self._inodes = self._find()
        return db

    def _find(self) -> list[int]:
        return [_inode(self.path), _inode(self._log)]

    def set_aside(self) -> None:
        self.close()
        with contextlib.suppress(FileNotFoundError):
            self.path.replace(self.path.with_name(f"{self.path.name}.damaged"))
        self._discard()

    def _discard(self) -> None:
        self.close()
        for path in (self.path, self._log, self._count):
            path.unlink(missing_ok=True)

    def close(self) -> None:
        db, self._db = self._db, None
        if db:
            with contextlib.suppress(sqlite3.Error):
                db.close()


def _inode(path: Path) -> int:
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return 0


def _checksum(key: str, body: bytes) -> int:
    return zlib.crc32(body, zlib.crc32(key.encode()))


def _is_damage(error: sqlite3.Error) -> bool:
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF
    return code in (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _why(error: Exception) -> str:
    return error.strerror if isinstance(error, OSError) and error.strerror else ascii(str(error)[:80])[1:-1]
