"""The folders of skills that features keep, composed into one registry."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from robotd.authority.service import Authority
from robotd.dispatch.registry import Registry, Skill
from robotd.dispatch.sequence import Dispatch
from robotd.trail.writer import Trail


class Folder(Protocol):
    """See `SkillFolder`, which only a feature that has one imports."""

    among: "SkillFolders"
    texts: dict[str, Any]
    infos: dict[str, Any]
    unread: list[str]

    def read(self) -> tuple[dict[str, Any], list[str]]: ...

    def make_skills(self, earlier: Registry) -> tuple[Sequence[Skill], dict[str, Any]]: ...

    def faults(self) -> list[str]: ...


@dataclass(frozen=True)
class Daemon:
    """What a change to a folder needs of a running gateway. `fixed` has the skills that no folder holds."""

    dispatch: Dispatch
    authority: Authority
    trail: Trail
    fixed: Registry
    changing: asyncio.Lock = field(default_factory=asyncio.Lock)


class SkillFolders:
    """Every folder. Each one's skills may use those of the folders before it, and no two share a name."""

    daemon: Daemon

    def __init__(self, folders: Sequence[Folder], is_robotds: Callable[[str], bool]) -> None:
        self._folders, self._is_robotds = folders, is_robotds
        for folder in folders:
            folder.among = self

    def taken(self, name: str, asking: Folder) -> bool:
        return self._is_robotds(name) or any(name in it.texts for it in self._folders if it is not asking)

    def read(self) -> list[str]:
        """Blocks. Returns a sentence for each file that is left out."""
        for folder in self._folders:
            folder.texts, folder.unread = folder.read()
        return [line for folder in self._folders for line in folder.unread]

    def faults(self) -> list[str]:
        return [line for folder in self._folders for line in folder.faults()]

    def put_in_force(self, fixed: Registry) -> Registry:
        return self._adopt(*self._compose(fixed))

    async def refresh(self) -> None:
        composed = await asyncio.to_thread(self._compose, self.daemon.fixed)
        self.daemon.dispatch.registry = self._adopt(*composed)

    def _compose(self, skills: Registry) -> tuple[Registry, list[dict[str, Any]]]:
        listings = []
        for folder in self._folders:
            made, infos = folder.make_skills(skills)
            skills = Registry((*skills, *made))
            listings.append(infos)
        return skills, listings

    def _adopt(self, skills: Registry, listings: list[dict[str, Any]]) -> Registry:
        for folder, infos in zip(self._folders, listings, strict=True):
            folder.infos = infos
        return skills
