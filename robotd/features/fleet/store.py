"""The arbiter's SQLite file (format 1). It is read once, at the start; decisions are made in memory."""

import sqlite3
from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import msgspec

from robotd.common.database import Database
from robotd.common.errors import SetupError
from robotd.common.files import describe
from robotd.features.fleet.protocol import Cell

FORMAT = 1
_APPLICATION_ID = 0x72626466  # "rbdf"
_TABLES = (
    """CREATE TABLE claims (
        number INTEGER PRIMARY KEY, claimant BLOB NOT NULL, id TEXT NOT NULL, request BLOB NOT NULL,
        name TEXT NOT NULL, address TEXT NOT NULL, parked INTEGER NOT NULL,
        start_s REAL NOT NULL, end_s REAL NOT NULL, cells TEXT NOT NULL
    )""",
    "CREATE TABLE clock (now_s REAL NOT NULL)",
    "INSERT INTO clock VALUES (0)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)


@dataclass(slots=True, eq=False)
class Claim:
    """`claimant` is a digest of the secret, and `request` one of what was asked. Times are the arbiter's."""

    number: int
    claimant: bytes
    id: str
    request: bytes
    name: str
    address: str
    parked: bool
    start_s: float
    end_s: float
    cells: tuple[Cell, ...]


class Store:
    """Holds the file's lock until it is closed, since two arbiters would each grant the same cells."""

    def __init__(self, path: Path) -> None:
        """Raises SetupError, and never replaces a file that it cannot read."""
        label = describe("The arbiter's database", path)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with ExitStack() as on_failure:
                self._db = on_failure.enter_context(closing(Database(path, lock_wait_s=0.2)))
                self.saved_s, self.claims = self._load(label)
                on_failure.pop_all()
        except (OSError, sqlite3.Error, msgspec.DecodeError, TypeError, ValueError) as error:
            name = getattr(error, "sqlite_errorname", "")
            if isinstance(error, OSError) or name.startswith("SQLITE_CANTOPEN"):
                raise SetupError(
                    f"{label} cannot be opened: {error}. Name another with --database."
                ) from None
            if name == "SQLITE_BUSY":
                raise SetupError(f"{label} is in use by another arbiter. One floor has one.") from None
            raise SetupError(
                f"{label} cannot be used: {error}. Check the path and the disk. If the file is damaged, "
                "stop every robot before you delete it."
            ) from None

    def _load(self, label: str) -> tuple[float, list[Claim]]:
        db = self._db
        with db.transaction():
            for statement in _TABLES if db.is_empty() else ():
                db.execute(statement)
        if db.value("PRAGMA application_id") != _APPLICATION_ID:
            raise SetupError(f"{label} is another program's. Name a new file with --database.")
        if (found := db.value("PRAGMA user_version")) != FORMAT:
            raise SetupError(f"{label} has format {found}, and this robotd reads {FORMAT}. Upgrade robotd.")
        db.execute("PRAGMA journal_mode = WAL")
        cells = msgspec.json.Decoder(tuple[Cell, ...]).decode
        claims = [
            Claim(number, who, id, request, name, address, bool(parked), start_s, end_s, cells(text))
            for number, who, id, request, name, address, parked, start_s, end_s, text in db.execute(
                "SELECT * FROM claims"
            )
        ]
        return float(db.value("SELECT now_s FROM clock")), claims

    def write(self, added: Iterable[Claim], removed: Iterable[int], now_s: float) -> None:
        """All or nothing, and on the disk when it returns. Raises sqlite3.Error."""
        rows = [
            (
                *(it.number, it.claimant, it.id, it.request, it.name, it.address, it.parked),
                *(it.start_s, it.end_s, msgspec.json.encode(it.cells).decode()),
            )
            for it in added
        ]
        with (db := self._db).transaction():
            db.executemany("INSERT INTO claims VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
            db.executemany("DELETE FROM claims WHERE number = ?", [(number,) for number in removed])
            db.execute("UPDATE clock SET now_s = ?", (now_s,))

    def close(self) -> None:
        self._db.close()
