"""`robotd inspect`: how a workspace stands, from its files alone. It changes nothing."""

from collections import Counter
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from robotd.apps.workspace import pages
from robotd.apps.workspace.actions import read_actions
from robotd.apps.workspace.folder import MAX_BYTES, MAX_KEPT_BYTES, Folder
from robotd.apps.workspace.markdown import Document, FileError, parse
from robotd.apps.workspace.pages import Problem, problem_of
from robotd.apps.workspace.safety import read_safety
from robotd.client.results import Json
from robotd.common.errors import SetupError

T = TypeVar("T")

_NEWEST = 5


class _Result(Struct, omit_defaults=True):
    id: str
    skill: str
    status: str
    at: str
    reply: dict[str, Any]
    allowed: list[str] = []
    artifacts: list[str] = []


class _Feedback(Struct):
    ready: bool = False
    running: str | None = None
    queued: list[str] = []
    problems: list[Problem] = []
    results: list[_Result] = []


def summarise(path: Path) -> Json:
    """Raises SetupError for a folder that is no workspace."""
    problems: list[Problem] = []
    with closing(Folder(path)) as folder:
        if not (folder.mark(pages.ACTIONS) or folder.mark(pages.FEEDBACK)):
            raise SetupError(f"{folder.label} has no {pages.ACTIONS}. `robotd workspace DIR` makes one.")

        def read(name: str, reader: Callable[[Document], T], limit: int = MAX_BYTES) -> T | None:
            try:
                return reader(parse(folder.read(name, limit)))
            except FileError as fault:
                problems.append(problem_of(name, fault))
                return None

        safety, actions = read(pages.SAFETY, read_safety), read(pages.ACTIONS, read_actions)
        notes = {name: read(name, lambda it: it.prose) for name in pages.NOTES}
        feedback = read(pages.FEEDBACK, lambda it: _block(it, _Feedback), MAX_KEPT_BYTES) or _Feedback()
        world = read(pages.WORLD, lambda it: (it.front.value.get("at"), _block(it, dict[str, Any])))
    found = {it.file for it in problems}
    problems += [it for it in feedback.problems if it.file not in found and not it.code.endswith("malformed")]
    return {
        "ok": not problems,
        "ready": feedback.ready,
        "state": world and world[1].get("state"),
        "seen_at": world and world[0],
        "task": notes["TASK.md"],
        "safety": safety and safety[0].plain(),
        "actions": actions
        and {key: len(getattr(actions, key)) for key in ("pending", "completed", "cancelled")},
        "running": feedback.running,
        "queued": feedback.queued,
        "statuses": dict(Counter(it.status for it in feedback.results)),
        "results": msgspec.to_builtins(feedback.results[:_NEWEST]),
        "problems": msgspec.to_builtins(problems),
    }


def describe(summary: Json) -> list[str]:
    def listed(table: Json | None, none: str) -> str:
        return "unreadable" if table is None else ", ".join(f"{k} {v}" for k, v in table.items()) or none

    task = " ".join(line for line in (summary["task"] or "").splitlines() if line and line[0] != "#")
    lines = [
        f"Task: {task[:300] or 'none'}",
        f"Robot: {summary['state'] or 'not seen'} at {summary['seen_at']}, "
        f"and {'ready' if summary['ready'] else 'not ready'} for actions",
        f"Limits in SAFETY.md: {listed(summary['safety'], 'none')}",
        f"Listed in ACTIONS.md: {listed(summary['actions'], 'none')}",
        f"Running: {summary['running'] or 'none'}. Queued: {', '.join(summary['queued']) or 'none'}",
        f"Recent results: {listed(summary['statuses'], 'none')}",
    ]
    for it in summary["results"]:
        lines.append(f"  {it['id']} ({it['skill']}) {it['status']}. {it['reply'].get('detail', '')}".rstrip())
    return lines + [f"Problem: {Problem(**it)} ({it['code']})" for it in summary["problems"]]


def _block(document: Document, shape: type[T]) -> T:
    if not document.blocks:
        raise FileError("It has no ```yaml block. A running `robotd workspace` writes it again.", 1)
    return document.blocks[0].as_type(shape)
