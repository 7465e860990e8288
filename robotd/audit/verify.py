"""Checks a trail's hashes and signatures and has it refereed, in one pass and in constant memory."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from robotd.audit.referee import Referee
from robotd.common.errors import SetupError, os_errors
from robotd.envelope.grant import Grant
from robotd.trail import lines
from robotd.trail.events import Entry, Rotated, Segment
from robotd.trail.integrity import IntegrityCheck, Verdict


def _folder_of(path: Path) -> Path:
    return path / "trail" if os.path.isdir(path / "trail") else path  # noqa: PTH112


def files_of(path: Path) -> list[Path]:
    """The files of a trail folder, of a state folder's trail, or the one file. Raises SetupError."""
    with os_errors(f"{path} cannot be read"):
        if path.is_dir():
            if files := lines.segments(_folder_of(path)):
                return files
            raise SetupError(f"{path} holds no trail files. A robot's are in <state_dir>/trail.")
        if path.is_file():
            return [path]
    raise SetupError(f"{path} is not a file or a folder. Name a trail folder or one of its files.")


@contextmanager
def held(path: Path) -> Iterator[list[Path]]:
    """`files_of`, for reading while a daemon rotates them."""
    with lines.reading(_folder_of(path)):
        yield files_of(path)


def scan(files: list[Path]) -> Iterator[tuple[bytes, Entry | None, int]]:
    """Each line, its entry if it parses, and the size of an unfinished write if one begins there."""
    joined = 0
    for path in files:
        with os_errors(f"{path} cannot be read"):
            if not path.is_file():
                raise SetupError(f"{path} is gone or is no ordinary file. If it was rotated, try again.")
            with path.open("rb") as file:
                for line in lines.read_lines(file):
                    entry = lines.parse(line)
                    event = entry and entry.event
                    if isinstance(event, Rotated):
                        joined = max(joined, event.file)
                    elif isinstance(event, Segment) and event.number <= joined and path != files[-1]:
                        break  # a power cut left it behind, once it had been joined to an earlier file
                    torn = lines.torn_bytes(line, file) if entry is None and path == files[-1] else 0
                    yield line, entry, torn
                    if torn:
                        return


def verify(
    path: Path,
    key: Ed25519PublicKey | None = None,
    checkpoint: str | None = None,
    *,
    referee: bool = True,
    rules: Grant | None = None,
    watch: Callable[[Entry], None] | None = None,
) -> Verdict:
    """Without `key`, the trail's own is used. Raises SetupError if there is nothing to read."""
    check, judge = IntegrityCheck(key, checkpoint), Referee(rules)
    verdict = check.verdict
    with held(path) as files:
        for line, entry, torn in scan(files):
            if torn:
                verdict.torn_bytes = torn
            elif entry is None:
                check.unreadable()
                if not verdict.events:
                    break
            else:
                check.take(line, entry)
                if referee:
                    judge.take(entry)
                if watch:
                    watch(entry)
    check.finish(whole=path.is_dir())
    judge.finish()
    verdict.actions, verdict.violations, verdict.excursions = (
        judge.actions,
        judge.violations,
        judge.excursions,
    )
    return verdict
