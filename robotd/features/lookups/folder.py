"""The folder of lookups. A robot that has none never imports what reads and runs them."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from robotd import recipes
from robotd.authority.identity import Caller
from robotd.common.errors import SetupError
from robotd.config.load import Config
from robotd.dispatch.ports import Rejected
from robotd.dispatch.registry import LookupSkill
from robotd.gateway.skill_folder import Keeper, SkillFolder, Texts

if TYPE_CHECKING:
    from robotd.features.lookups.call import Asker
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


class _Overstep(SetupError):
    """A good file, which the owner's config does not allow."""


def read_lookups(config: Config, taken: Callable[[str], bool]) -> tuple[Texts["Lookup"], list[str]]:
    return recipes.read_folder(config.lookups_folder, "lookup", partial(_admitted, config), taken)


class LookupBuilder:
    """Makes skills of lookups. They all share one pace and one cache, whatever is installed meanwhile."""

    def __init__(self, config: Config) -> None:
        self._config = config

    def stock(self, texts: Texts["Lookup"]) -> tuple[list[LookupSkill], dict[str, LookupInfo]]:
        skills, infos = [], {}
        for name, (lookup, text) in sorted(texts.items()):
            from robotd.features.lookups.skills import skill

            infos[name] = _info(lookup, text)
            skills.append(skill(lookup, infos[name].digest, self._asker))
        return skills, infos

    @cached_property
    def _asker(self) -> "Asker":
        from robotd.features.lookups.bounds import Bounds
        from robotd.features.lookups.call import Asker

        return Asker(Bounds(self._config.lookups, self._config.port))


class LookupFolder(SkillFolder["Lookup", LookupInfo]):
    kind = "lookup"

    def __init__(self, config: Config, keeper: Keeper, taken: Callable[[str], bool]) -> None:
        super().__init__(config.lookups_folder, keeper, taken)
        self._config = config

    def read(self) -> tuple[Texts["Lookup"], list[str]]:
        return read_lookups(self._config, self._taken)

    async def install(self, caller: Caller, text: str, replaces: str | None) -> LookupInfo:
        info = await super().install(caller, text, replaces)
        return (
            replace(info, callers=self._keeper.authority.callers_of(info.name)) if caller.operator else info
        )

    def _parse(self, text: str) -> "Lookup":
        try:
            return _admitted(self._config, text, "lookup")
        except _Overstep as error:
            raise Rejected(403, "lookup.forbidden", f"{error} Nothing was installed.") from None

    def _vet(self, caller: Caller, item: "Lookup", text: str) -> None:
        if not (caller.operator or caller.grant.allows(item.name)):
            detail = f'Grant "{caller.grant.name}" does not name {item.name}, so it cannot propose it.'
            raise Rejected(403, "grant.skill", f"{detail} Nothing was installed.")

    def _question(self, item: "Lookup", text: str, old: str | None) -> dict[str, object]:
        """Never a diff, which could leave out where it goes. A yes lends it to more than the asker."""
        info, callers = _info(item, text), self._keeper.authority.callers_of(item.name)
        if len(callers) > _CALLERS_ASKED:
            callers[_CALLERS_ASKED:] = [f"and {len(callers) - _CALLERS_ASKED} more"]
        return {"reaches": info.reaches, "secret": info.secret, "callers": callers, "text": text}


def _admitted(config: Config, text: str, label: str) -> "Lookup":
    from robotd.features.lookups.bounds import Bounds
    from robotd.features.lookups.format import parse

    lookup = parse(text, label)
    if why := Bounds(config.lookups, config.port).overstep(lookup):
        raise _Overstep(f"{label}: {why}")
    return lookup


def _info(lookup: "Lookup", text: str) -> LookupInfo:
    reaches, secret = [*map(str, lookup.origins())], lookup.request.secret if lookup.request else None
    return LookupInfo(lookup.name, lookup.summary, recipes.digest(text), reaches, secret, text)
