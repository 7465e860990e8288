"""ACTIONS.md. Only the agent writes it, so there is no second writer whose text could be lost."""

import hashlib
import json
import re
from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta, Struct

from robotd.apps.workspace.markdown import Block, Document, FileError
from robotd.common.schema import printable

_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_Id = str | int


class _Entry(Struct):
    id: _Id
    skill: Annotated[str, Meta(pattern=r"^\w{1,64}$(?!\n)")]
    args: dict[str, Any] | None = None
    after: Annotated[list[_Id], Meta(max_length=64)] | _Id | None = None
    robot: str | None = None
    note: Any = None


class _Lists(Struct):
    pending: list[_Entry] | None = None
    completed: list[_Id | dict[str, Any]] | None = None
    cancelled: list[_Id | dict[str, Any]] | None = None


@dataclass(frozen=True)
class Action:
    id: str
    skill: str
    args: dict[str, Any]
    after: tuple[str, ...]
    robot: str | None
    line: int

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps([self.skill, self.args], sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Actions:
    """`completed` and `cancelled` give the line of each id."""

    pending: list[Action]
    completed: dict[str, int]
    cancelled: dict[str, int]


def read_actions(document: Document) -> Actions:
    """The lists of all its blocks, joined. Raises FileError."""
    for line, text in document.unread:
        if re.search(r"\b(pending|cancelled)\W?:", text):
            raise FileError("This block has actions but is not marked. Open it with ```yaml.", line)
    document.forbid_stray(("pending", "cancelled"))
    if not document.blocks:
        raise FileError("It has no ```yaml block. If the file is whole, add one with `pending: []`.", 1)
    robot = document.front.value.get("robot")
    actions = Actions([], {}, {})
    for block in document.blocks:
        lists = block.as_type(_Lists)
        for index, it in enumerate(lists.pending or ()):
            key = f"pending[{index}]"
            after = it.after if isinstance(it.after, list) else [] if it.after is None else [it.after]
            action = Action(
                _id(it.id, block, f"{key}.id"),
                it.skill,
                it.args or {},
                tuple(_id(other, block, f"{key}.after") for other in after),
                robot if it.robot is None else it.robot,
                block.line_of(key),
            )
            actions.pending.append(action)
        for name, given, ids in (
            ("completed", lists.completed, actions.completed),
            ("cancelled", lists.cancelled, actions.cancelled),
        ):
            for index, item in enumerate(given or ()):
                key = f"{name}[{index}]"
                ids[_id(item.get("id") if isinstance(item, dict) else item, block, key)] = block.line_of(key)
    return actions


def _id(given: object, block: Block, key: str) -> str:
    if type(given) not in (str, int) or not _ID.fullmatch(str(given)):
        raise FileError(
            f'`{key}` has the id "{printable(str(given))}". Use up to 64 letters, digits, `_`, `.` and `-`.',
            block.line_of(key),
        )
    return str(given)
