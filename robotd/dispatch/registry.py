"""A skill is declared once. Validation, OpenAPI, `/skills` and the CLI's help derive from that."""

import inspect
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar, Concatenate, Literal, ParamSpec, TypeVar, get_type_hints

import msgspec
from msgspec import Meta, Struct

from robotd.authority.identity import Caller
from robotd.common.schema import suggest
from robotd.dispatch.handles import Brakes, Hands, Payer, Senses, Signs
from robotd.dispatch.ports import Rejected
from robotd.dispatch.replies import Report
from robotd.dispatch.validation import quoted
from robotd.envelope.grant import Grant

Effect = Literal["sense", "actuate", "inform"]
Limb = Literal["arm", "gripper", "head", "base"]
# No skill's names. The operator is asked about the first two, the trail names a draft by the third, and
# the MCP and A2A servers offer `estop` beside the skills.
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
P = ParamSpec("P")  # the services that a handler asks its feature for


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
    moves: Limb | None = field(default=None, kw_only=True)  # if it moves only limbs of one kind
    driver: str = field(default="", kw_only=True)  # whose table of the grant bounds it
    listed_before: str = field(default="stop_motion", kw_only=True)  # so that a family of skills is together


@dataclass(frozen=True)
class SenseSkill(_Declared):
    effect = "sense"
    handler: Callable[Concatenate[Senses, Any, ...], Awaitable[Struct]]


@dataclass(frozen=True)
class ActuateSkill(_Declared):
    effect = "actuate"
    handler: Callable[Concatenate[Hands, Any, ...], Awaitable[Report]]


@dataclass(frozen=True)
class RecipeSkill(ActuateSkill):
    """The owner's. A grant allows it by allowing all that it `uses`, through any depth of recipes."""

    uses: tuple["Skill", ...]
    digest: str


@dataclass(frozen=True)
class BrakeSkill(_Declared):
    """Only ever ends motion, so it needs no grant, works in any state and is never limited."""

    effect = "actuate"
    handler: Callable[Concatenate[Brakes, Any, ...], Awaitable[Report]]


@dataclass(frozen=True)
class InformSkill(_Declared):
    """Shows or says something. It works in any state, and spends no budget."""

    effect: ClassVar[Effect] = "inform"
    handler: Callable[Concatenate[Signs, Any, ...], Awaitable[Struct]]


@dataclass(frozen=True)
class ShutoffSkill(InformSkill):
    """Only ever turns a driver's device off. It needs the grant, but no budget, lease or enabled robot."""

    effect = "actuate"


@dataclass(frozen=True)
class LookupSkill(_Declared):
    """Asks an outside service. It works in any state, and each request is paid for."""

    effect = "inform"
    handler: Callable[Concatenate[Payer, Any, ...], Awaitable[Struct]]
    digest: str


Skill = SenseSkill | ActuateSkill | BrakeSkill | InformSkill | LookupSkill
Answering = SenseSkill | LookupSkill  # whose reply is a reading, or else a `NoReading`


def sense(handler: Callable[Concatenate[Senses, A, P], Awaitable[Struct]]) -> SenseSkill:
    """Declare a skill from its handler's name, docstring and annotations."""
    return SenseSkill(*_describe(handler), (), handler)


def actuate(
    *aliases: str, moves: Limb | None = None, explain: Callable[[Grant], list[str]] | None = None
) -> Callable[[Callable[Concatenate[Hands, M, P], Awaitable[Report]]], ActuateSkill]:
    return lambda handler: ActuateSkill(*_describe(handler), aliases, handler, moves=moves, explain=explain)


def brake(handler: Callable[[Brakes, A], Awaitable[Report]]) -> BrakeSkill:
    return BrakeSkill(*_describe(handler), (), handler)


def inform(handler: Callable[Concatenate[Signs, A, P], Awaitable[Struct]]) -> InformSkill:
    return InformSkill(*_describe(handler), (), handler)


def listed_before(name: str, *skills: Skill) -> tuple[Skill, ...]:
    return tuple(replace(skill, listed_before=name) for skill in skills)


def _describe(handler: Callable[..., object]) -> tuple[str, str, type[Arguments], type[Struct]]:
    _, arguments, *_, reply = get_type_hints(handler).values()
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

    @property
    def names(self) -> Collection[str]:
        """With the aliases."""
        return self._by_name.keys()


def permits(grant: Grant, skill: Skill) -> bool:
    if isinstance(skill, RecipeSkill):
        return all(permits(grant, step) for step in skill.uses)
    return isinstance(skill, BrakeSkill) or any(map(grant.allows, (skill.name, *skill.aliases)))


def needs_approval(caller: Caller, skill: Skill) -> bool:
    return not (caller.operator or isinstance(skill, BrakeSkill)) and caller.grant.needs_approval(skill.name)
