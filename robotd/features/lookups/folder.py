"""The folder of lookups. A robot that has none never imports what reads and runs them."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from robotd.authority.identity import Caller
from robotd.common import skill_files
from robotd.config.model import Config
from robotd.dispatch.ports import Rejected
from robotd.dispatch.registry import LookupSkill, Registry
from robotd.features.lookups.settings import LookupSettings
from robotd.gateway.skill_folder import Forbidden, SkillFolder

if TYPE_CHECKING:
    from robotd.features.lookups.call import LookupClient
    from robotd.features.lookups.format import Lookup

_CALLERS_ASKED = 8  # a choice: the question must have room for the text


class LookupInfo(Struct, frozen=True, omit_defaults=True):
    """`reaches` has each scheme, host and port that it may, and `secret` is a name.

    `callers`, in the operator's reply to installing it, is who else may call it.
    """

    name: str
    summary: str
    digest: str
    reaches: list[str]
    secret: str | None
    text: str
    callers: list[str] | None = None


class LookupFolder(SkillFolder["Lookup", LookupInfo]):
    kind = "lookup"

    def __init__(self, config: Config) -> None:
        self._settings, self._port = config.table("lookups", LookupSettings), config.port
        super().__init__(Path(self._settings.folder or Path(config.state_dir) / "lookups"))

    def make_skills(self, earlier: Registry) -> tuple[list[LookupSkill], dict[str, LookupInfo]]:
        skills, infos = [], {}
        for name, (lookup, text) in sorted(self.texts.items()):
            from robotd.features.lookups.skills import skill

            infos[name] = _info(lookup, text)
            skills.append(skill(lookup, infos[name].digest, self._client))
        return skills, infos

    @cached_property
    def _client(self) -> "LookupClient":
        """All lookups share one pace and one cache, whatever is installed meanwhile."""
        from robotd.features.lookups.bounds import Bounds
        from robotd.features.lookups.call import LookupClient

        return LookupClient(Bounds(self._settings, self._port))

    async def install(self, caller: Caller, text: str, replaces: str | None) -> LookupInfo:
        info = await super().install(caller, text, replaces)
        return (
            replace(info, callers=self._daemon.authority.callers_of(info.name)) if caller.operator else info
        )

    def _parse(self, text: str, label: str) -> "Lookup":
        from robotd.features.lookups.bounds import Bounds
        from robotd.features.lookups.format import parse

        lookup = parse(text, label)
        if why := Bounds(self._settings, self._port).overstep(lookup):
            raise Forbidden(f"{label}: {why}")
        return lookup

    def _vet(self, caller: Caller, item: "Lookup", text: str) -> None:
        if not (caller.operator or caller.grant.allows(item.name)):
            detail = f'Grant "{caller.grant.name}" does not name {item.name}, so it cannot propose it.'
            raise Rejected(403, "grant.skill", f"{detail} Nothing was installed.")

    def _question(self, item: "Lookup", text: str, old: str | None) -> dict[str, object]:
        """Never a diff, which could leave out where it goes. A yes lends it to more than the asker."""
        info, callers = _info(item, text), self._daemon.authority.callers_of(item.name)
        if len(callers) > _CALLERS_ASKED:
            callers[_CALLERS_ASKED:] = [f"and {len(callers) - _CALLERS_ASKED} more"]
        return {"reaches": info.reaches, "secret": info.secret, "callers": callers, "text": text}


def _info(lookup: "Lookup", text: str) -> LookupInfo:
    reaches, secret = [*map(str, lookup.origins())], lookup.request.secret if lookup.request else None
    return LookupInfo(lookup.name, lookup.summary, skill_files.digest(text), reaches, secret, text)
