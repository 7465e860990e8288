"""A folder of skills that are added while robotd runs, and the owner's say in each change to it."""

import asyncio
import difflib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, ClassVar, Generic, Protocol, TypeVar

from msgspec import Meta

from robotd.authority.identity import Caller
from robotd.common import skill_files
from robotd.common.errors import Refusal, SetupError
from robotd.common.files import read_text, write_atomic
from robotd.common.schema import printable
from robotd.common.skill_files import Named
from robotd.dispatch.ports import Rejected
from robotd.dispatch.rates import Allowances
from robotd.dispatch.registry import Arguments, Registry, Skill, permits
from robotd.gateway.skill_folders import Daemon, SkillFolders
from robotd.trail.events import Operated

# A draft can cost the planner as much as 256 dry runs, and a question is written whole in the trail.
_DRAFTS = (0.5, 30.0)


class _Edition(Protocol):
    @property
    def digest(self) -> str: ...

    @property
    def text(self) -> str: ...


T = TypeVar("T", bound=Named)
Info = TypeVar("Info", bound=_Edition)
Texts = dict[str, tuple[T, str]]
Text = Annotated[str, Meta(description="The file, as TOML.")]


class Installing(Arguments, frozen=True, kw_only=True):
    text: Text
    replaces: Annotated[str, Meta(max_length=64, description="The installed one's digest.")] | None = None


class Forbidden(SetupError):
    """A good file, which the owner's config does not allow."""


class SkillFolder(ABC, Generic[T, Info]):
    """`texts` is what the folder holds, and `infos` what is in force. `unread` says what was left out."""

    kind: ClassVar[str]
    among: SkillFolders

    def __init__(self, folder: Path) -> None:
        self.texts: Texts[T] = {}
        self.infos: dict[str, Info] = {}
        self.unread: list[str] = []
        self._folder = folder
        self._drafts = Allowances(*_DRAFTS, f"drafts of {self.kind}s", f"rate.{self.kind}s")

    @abstractmethod
    def make_skills(self, earlier: Registry) -> tuple[Sequence[Skill], dict[str, Info]]:
        """Each of `texts` as a skill, and as it is listed. Blocks."""

    @abstractmethod
    def _parse(self, text: str, label: str) -> T:
        """Blocks. Raises SetupError, or Forbidden."""

    @abstractmethod
    def _vet(self, caller: Caller, item: T, text: str) -> None:
        """Raises Rejected or Refusal if this caller could not install it as things stand."""

    def read(self) -> tuple[Texts[T], list[str]]:
        """Blocks."""
        return skill_files.read_folder(self._folder, self.kind, self._parse, self._taken)

    def faults(self) -> list[str]:
        """A sentence for each that is in force, and cannot run as it is written."""
        return []

    @property
    def _daemon(self) -> Daemon:
        return self.among.daemon

    def _taken(self, name: str) -> bool:
        return self.among.taken(name, self)

    def _question(self, item: T, text: str, old: str | None) -> dict[str, object]:
        if old is None:
            return {"text": text}
        lines = difflib.unified_diff(old.splitlines(), text.splitlines(), "old", "new", lineterm="")
        return {"diff": "\n".join(lines)}

    def listing(self, caller: Caller) -> tuple[list[Info], list[str]]:
        shown = [info for name, info in self.infos.items() if self._shown(caller, name)]
        return shown, self.unread if caller.operator else []

    def show(self, caller: Caller, name: str) -> Info:
        if name not in self.infos or not self._shown(caller, name):
            detail = f"You have no {self.kind} `{printable(name)}`. See /{self.kind}s."
            raise Rejected(404, f"{self.kind}.unknown", detail)
        return self.infos[name]

    async def install(self, caller: Caller, text: str, replaces: str | None) -> Info:
        """For anyone but the operator, it waits for the operator's yes to this very change."""
        item = await self._draft(caller, text)
        self._admit(caller, item, text, replaces)
        record: dict[str, object] = {
            "name": item.name,
            "digest": skill_files.digest(text),
            "replaces": replaces,
        }
        if not caller.operator:
            question = record | self._question(item, text, self.infos[item.name].text if replaces else None)
            approvals = self._daemon.authority.approvals
            record["approval"] = await approvals.ask(caller, f"install_{self.kind}", question)
        # Shielded, or a hang-up could leave one edition on disk and another in force.
        return await asyncio.shield(self._install(caller, item, text, replaces, record))

    async def remove(self, caller: Caller, name: str) -> Info:
        return await asyncio.shield(self._remove(caller, name))

    async def reread(self) -> None:
        await asyncio.shield(self._reread())

    async def _install(
        self, caller: Caller, item: T, text: str, replaces: str | None, record: dict[str, object]
    ) -> Info:
        async with self._daemon.changing:
            self._daemon.authority.confirm(caller)
            self._admit(caller, item, text, replaces)
            await asyncio.to_thread(self._write, item.name, text, replaces)
            texts = self.texts | {item.name: (item, text)}
            await self._change(texts, f"install_{self.kind}", record | {"by": caller.id})
            return self.infos[item.name]

    async def _remove(self, caller: Caller, name: str) -> Info:
        async with self._daemon.changing:
            info = self.show(caller, name)
            self._daemon.trail.require()
            await asyncio.to_thread(self._write, name, None, info.digest)
            texts = {other: it for other, it in self.texts.items() if other != name}
            await self._change(texts, f"remove_{self.kind}", {"name": name, "digest": info.digest})
        return info

    async def _reread(self) -> None:
        async with self._daemon.changing:
            self._daemon.trail.require()
            texts, self.unread = await asyncio.to_thread(self.read)
            await self._change(texts, f"reread_{self.kind}s", {"count": len(texts)})

    async def _draft(self, caller: Caller, text: str) -> T:
        if not caller.operator:
            self._drafts.spend(self._daemon.authority.tokens.family(caller))
        try:
            item = await asyncio.to_thread(self._parse, text, self.kind)
        except Forbidden as error:
            raise Rejected(403, f"{self.kind}.forbidden", f"{error} Nothing was installed.") from None
        except SetupError as error:
            raise Rejected(400, f"{self.kind}.malformed", str(error)) from None
        self._require_free(item.name)
        return item

    def _require_free(self, name: str) -> None:
        if self._taken(name):
            detail = f"`{name}` is the name of another skill. Choose another name."
            raise Rejected(400, f"{self.kind}.malformed", detail)

    def _admit(self, caller: Caller, item: T, text: str, replaces: str | None) -> None:
        """Raises for a change that could not be made, so that nobody is asked about it."""
        name, kind, present = item.name, self.kind, self.infos.get(item.name)
        self._require_free(name)
        if present and not self._shown(caller, name):
            detail = f'Grant "{caller.grant.name}" does not allow the {kind} {name} that is installed.'
            raise Rejected(403, "grant.skill", f"{detail} Nothing was installed.")
        self._vet(caller, item, text)
        if replaces != (present and present.digest):
            now = f"is installed, with the digest {present.digest}" if present else "is not installed"
            detail = f"{kind.title()} {name} {now}. Read it, and set `replaces` to match."
            raise Refusal(f"{kind}.changed", detail)
        if not present and len(self.texts) >= skill_files.MAX_FILES:
            raise Refusal(
                f"{kind}.too_large", f"There are {skill_files.MAX_FILES} {kind}s. Remove one first."
            )
        self._daemon.trail.require()

    def _write(self, name: str, text: str | None, replaces: str | None) -> None:
        """What the owner has typed since the folder was read is never overwritten."""
        path, kind = self._folder / f"{name}.toml", self.kind
        try:
            if path.exists() and skill_files.digest(read_text(path, kind)) != replaces:
                detail = (
                    f"{path.name} is not as robotd read it. The operator must run `robotd {kind} reload`, "
                    "and mend or delete the file if that leaves it out."
                )
                raise Refusal(f"{kind}.changed", detail)
            if text is None:
                path.unlink(missing_ok=True)
            else:
                self._folder.mkdir(mode=0o755, parents=True, exist_ok=True)
                write_atomic(path, text.encode(), 0o644)
        except (OSError, SetupError) as error:
            why = getattr(error, "strerror", None) or "it is not readable text"
            detail = f"{path.name} cannot be changed: {why}. The owner must mend the `{kind}s` folder."
            raise Refusal(f"{kind}.unsaved", detail) from None

    async def _change(self, texts: Texts[T], what: str, record: dict[str, object]) -> None:
        self.texts = texts
        await self.among.refresh()
        self._daemon.trail.append(Operated(what, record))
        await self._daemon.dispatch.written()

    def _shown(self, caller: Caller, name: str) -> bool:
        return caller.operator or permits(caller.grant, self._daemon.dispatch.registry.find(name))
