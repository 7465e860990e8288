"""What outlasts a run: the person's notes, lessons from failures, and what the grippers were left holding."""

import fcntl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from robotd.apps.assistant.folder import writing
from robotd.apps.assistant.plans import words
from robotd.common import files

# Choices. All notes and a few lessons go into each prompt.
MAX_NOTES, MAX_NOTE_CHARS, MAX_LESSONS = 50, 300, 100
_LESSONS_USED = 5
_FILLERS = frozenset(words("the a an and it on to up me my then please"))


class Lesson(Struct, frozen=True):
    run: str
    goal: str
    code: str
    text: str


class MemoryFile(Struct):
    """memory.json."""

    version: Literal[1]
    notes: list[str] = []
    lessons: list[Lesson] = []
    held: dict[str, str] = {}

    def learn(self, lessons: Sequence[Lesson]) -> None:
        latest = {(it.goal, it.code): it for it in lessons}
        older = [it for it in self.lessons if (it.goal, it.code) not in latest]
        self.lessons = [*older, *latest.values()][-MAX_LESSONS:]

    def lessons_for(self, goal: str) -> list[Lesson]:
        """Those whose goals share most words with this one, the newest first among equals."""
        wanted = set(words(goal)) - _FILLERS
        shared = [(len(wanted & set(words(it.goal))), it) for it in reversed(self.lessons)]
        return [it for count, it in sorted(shared, key=lambda pair: -pair[0]) if count][:_LESSONS_USED]


class Memory:
    """A damaged file raises SetupError, and is never written over."""

    def __init__(self, home: Path) -> None:
        self.home, self._path = home, home / "memory.json"

    def read(self) -> MemoryFile:
        with writing(self.home):
            exists = self._path.exists()
        return files.load(self._path, MemoryFile, "The planner's memory") if exists else MemoryFile(1)

    @contextmanager
    def changing(self) -> Iterator[MemoryFile]:
        with locked(self.home):
            kept = self.read()
            yield kept
            files.write_atomic(self._path, msgspec.json.format(msgspec.json.encode(kept)) + b"\n")


@contextmanager
def locked(home: Path) -> Iterator[None]:
    """Two commands may share a folder."""
    with writing(home):
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (home / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
