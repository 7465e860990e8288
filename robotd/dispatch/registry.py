"""A skill is declared once. Validation, OpenAPI, `/skills` and the CLI's help derive from that."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, TypeVar, get_type_hints

import msgspec
from msgspec import Meta, Struct

from robotd.common.schema import suggest
from robotd.dispatch.errand import Errand
from robotd.dispatch.handles import Brakes, Hands, Senses, Signs
from robotd.dispatch.ports import Rejected
from robotd.dispatch.replies import Report
from robotd.dispatch.validation import quoted
from robotd.envelope.grant import EVERY_SKILL, Grant

Effect = Literal["sense", "actuate", "inform"]
# No skill's names. The operator is asked about the first two, the trail names a draft by the third, and other
# doors offer `estop` beside the skills.
RESERVED = ("install_recipe", "install_lookup", "draft_recipe", "estop", "reload")
# In m/s or degrees a second. Far below one encoder tick a control period, and safe to divide by.
SLOWEST = 0.001
Side = Annotated[
    str, Meta(pattern=r"^\w{1,48}$(?!\n)", description="left or right. A lone arm is called left.")
]


class Arguments(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Moving(Arguments, frozen=True, kw_only=True):
    """The arguments of a skill that moves the robot."""

    dry_run: Annotated[bool, Meta(description="Only say what would happen. Nothing moves or is spent.")] = (
        False
    )


class Waitable(Moving, frozen=True, kw_only=True):
    """The arguments of a skill that takes a while."""

    wait: Annotated[bool, Meta(description="False answers at once, with a job to poll or cancel.")] = True


A = TypeVar("A", bound=Arguments)
M = TypeVar("M", bound=Moving)


@dataclass(frozen=True)
class _Declared:
    effect: ClassVar[Effect]
    name: str
    summary: str
    arguments: type[Arguments]
    reply: type[Struct]
    aliases: tuple[str, ...]
    # For a skill whose bounds are no limb's: those that a grant gives it, in words.
    explain: Callable[[Grant], list[str]] | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class SenseSkill(_Declared):
    effect = "sense"
    handler: Callable[[Senses, Any], Awaitable[Struct]]


@dataclass(frozen=True)
class ActuateSkill(_Declared):
    effect = "actuate"
    handler: Callable[[Hands, Any], Awaitable[Report]]


@dataclass(frozen=True)
class RecipeSkill(ActuateSkill):
    """The owner's. A grant allows it by allowing all that it `uses`, through any depth of recipes."""

    uses: tuple["Skill", ...]
    digest: str


@dataclass(frozen=True)
class BrakeSkill(_Declared):
    """Only ever ends motion, so it needs no grant, works in any state and is never limited."""

    effect = "actuate"
    handler: Callable[[Brakes, Any], Awaitable[Report]]


@dataclass(frozen=True)
class InformSkill(_Declared):
    """Shows or says something. It works in any state, and spends no budget."""

    effect: ClassVar[Effect] = "inform"
    handler: Callable[[Signs, Any], Awaitable[Struct]]


@dataclass(frozen=True)
class ShutoffSkill(InformSkill):
    """Only ever turns a driver's device off. It needs the grant, but no budget, lease or enabled robot."""

    effect = "actuate"


@dataclass(frozen=True)
class LookupSkill(_Declared):
    """Asks an outside service. It works in any state, and each request is paid for."""

    effect = "inform"
    handler: Callable[[Errand, Any], Awaitable[Struct]]
    digest: str


Skill = SenseSkill | ActuateSkill | BrakeSkill | InformSkill | LookupSkill


def sense(handler: Callable[[Senses, A], Awaitable[Struct]]) -> SenseSkill:
    """Declare a skill from its handler's name, docstring and annotations."""
    return SenseSkill(*_describe(handler), (), handler)


def actuate(*aliases: str) -> Callable[[Callable[[Hands, M], Awaitable[Report]]], ActuateSkill]:
    return lambda handler: ActuateSkill(*_describe(handler), aliases, handler)


def brake(handler: Callable[[Brakes, A], Awaitable[Report]]) -> BrakeSkill:
    return BrakeSkill(*_describe(handler), (), handler)


def inform(handler: Callable[[Signs, A], Awaitable[Struct]]) -> InformSkill:
    return InformSkill(*_describe(handler), (), handler)


def _describe(handler: Callable[..., object]) -> tuple[str, str, type[Arguments], type[Struct]]:
    _, arguments, reply = get_type_hints(handler).values()
    return handler.__name__, " ".join((inspect.getdoc(handler) or "").split()), arguments, reply


class Registry:
    def __init__(self, skills: Iterable[Skill]) -> None:
        self._skills = tuple(skills)
        self._by_name: dict[str, Skill] = {}
        for skill in self._skills:
            for name in (skill.name, *skill.aliases):
                if self._by_name.setdefault(name, skill) is not skill:
                    raise ValueError(f"two skills are called {name}")

    def __iter__(self) -> Iterator[Skill]:
        return iter(self._skills)

    def get(self, name: str) -> Skill | None:
        return self._by_name.get(name)

    def find(self, name: str) -> Skill:
        skill = self.get(name)
        if skill is None:
            raise Rejected(
                404, "skill.unknown", f"unknown skill: {quoted(name)}. {suggest(name, self._by_name)}"
            )
        return skill

    def granted(self, grant: Grant) -> list[Skill]:
        return [skill for skill in self._skills if permits(grant, skill)]

    def canonical(self, grant: Grant) -> Grant:
        """The grant with each alias as its skill's own name. Do this before intersecting two grants."""

        def rename(names: frozenset[str]) -> frozenset[str]:
            return frozenset(skill.name if (skill := self.get(name)) else name for name in names)

        return msgspec.structs.replace(grant, skills=rename(grant.skills), approval=rename(grant.approval))

    def warnings(self, *grants: Grant | None) -> list[str]:
        """A line for each skill that a grant names and robotd lacks, unless the catalogue offers it."""
        lines = []
        for grant in filter(None, grants):
            for name in sorted((grant.skills | grant.approval) - self._by_name.keys() - {EVERY_SKILL}):
                from robotd.features.lookups.shipped import CATALOGUE

                if name in CATALOGUE:
                    continue
                hint = suggest(name, [*self._by_name, *CATALOGUE])
                hint = f" {hint}" if hint.endswith("?") else ""
                lines.append(
                    f'grant "{grant.name}" names the skill {quoted(name)}, which robotd lacks.{hint}'
                )
        return list(dict.fromkeys(lines))


def permits(grant: Grant, skill: Skill) -> bool:
    if isinstance(skill, RecipeSkill):
        return all(permits(grant, step) for step in skill.uses)
    return isinstance(skill, BrakeSkill) or any(map(grant.allows, (skill.name, *skill.aliases)))
