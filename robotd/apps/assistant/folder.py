"""The folder that a run leaves: run.json, plan.md, trace.jsonl, summary.md and review.md."""

import os
import re
import shutil
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from robotd.apps.assistant.plans import Author, Step, Verdict
from robotd.common import files
from robotd.common.errors import os_errors
from robotd.common.schema import printable

MAX_RUNS = 500  # A choice: about 10 MB, on a robot's small card.
_NAME = re.compile(r"\d{8}-\d{6}-\d{6}")


class RunRecord(Struct, frozen=True):
    """run.json. `steps` are the actions that reached the goal, or a dry run's plan.

    A run that was killed stays `running`.
    """

    version: Literal[1]
    run: str
    goal: str
    verdict: Verdict | Literal["running"] = "running"
    reason: str = ""
    planner: Author | None = None
    attempts: int = 0
    missing_skills: list[str] = []
    steps: list[Step] = []


def writing(path: Path) -> AbstractContextManager[None]:
    advice = "Make room, or give another --agent-dir."
    return os_errors(files.describe("The planner cannot write", path), advice)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def stamp() -> str:
    """A name that sorts by time."""
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"


def plain(text: object) -> str:
    """One line of Markdown that can hold no link, picture or HTML."""
    return re.sub(r"([\\<\[])", r"\\\1", printable(" ".join(str(text).split()), 4000))


def code(text: object) -> str:
    return "`" + printable(str(text), 4000).replace("`", "\\u0060") + "`"


class RunFolder:
    """Raises SetupError for what it cannot write, so that nothing moves unrecorded."""

    def __init__(self, home: Path) -> None:
        self.path = home / "runs" / stamp()
        with writing(self.path):
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path.mkdir(mode=0o700, parents=True)
            older = [it for it in runs(home) if it != self.path]
            for old in older[: max(0, len(older) + 1 - MAX_RUNS)]:
                shutil.rmtree(old, ignore_errors=True)

    def record(self, record: RunRecord) -> None:
        self.replace("run.json", msgspec.json.format(msgspec.json.encode(record)).decode())

    def replace(self, name: str, *lines: str) -> None:
        with writing(self.path):
            files.write_atomic(self.path / name, "\n".join([*lines, ""]).encode())

    def append(self, name: str, *lines: str) -> None:
        with writing(self.path), (self.path / name).open("a", encoding="utf-8") as file:
            file.write("\n".join([*lines, ""]))
            file.flush()
            os.fsync(file.fileno())


def runs(home: Path) -> list[Path]:
    """Oldest first."""
    return sorted(path for path in (home / "runs").glob("*") if _NAME.fullmatch(path.name))


def read_record(folder: Path) -> RunRecord:
    return files.load(folder / "run.json", RunRecord, "run")
